"""`cycles="auto"`: forward selection of terms in time, each by the one test of a term."""

import functools
import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
from scipy.fft import idct

from palm_dist.arrays import Array
from palm_dist.engine.blas import blas_threads
from palm_dist.nuisance.cycles import MOST_HARMONICS, Clock
from palm_dist.nuisance.periodogram import refined, strongest_peak
from palm_dist.nuisance.probe import MOST_STEPS, Probe
from palm_dist.nuisance.significance import NO_SUPPORT, Residuals, Support
from palm_dist.nuisance.terms import Harmonics, Term, Trend

USUAL_SIZE = 8  # of a term when it is first tested
FEWEST_STEPS = 20  # for a spectrum
STEPS_PER_COLUMN = 4  # so that most of the spectrum is left to show the noise
# Each costs about as much as a small fit. What is left raises the measured noise.
MOST_PERIODS, SWEEPS = 6, 2

Terms = tuple[Term, ...]


def select_terms(probe: Probe, clock: Clock, may_trend: bool = True) -> Terms:
    """The terms that the probe shows.

    A sweep tries the calendar's cycles, the periodogram's peaks and a trend. A second one tests
    each term given all the others, which may have hidden it or stood in for it.
    """
    terms: Terms = ()
    if len(probe.positions) < FEWEST_STEPS or not np.ptp(clock.times):
        return terms
    with blas_threads(1):  # the matrices are small
        for view in probe.views:
            search = _Search(probe.residuals(view), clock.times[probe.positions[view]], clock)
            terms = tuple(search.sharpened(term, terms) for term in terms)
            trend = [clock.term("trend", 1)] if may_trend and view is probe.views[-1] else []
            for _ in range(SWEEPS):
                terms = search.swept([*search.calendar_terms(), *filter(_is_found, terms)], terms)
                terms = search.swept(trend, search.with_periods(terms))
    return terms


class _Search:
    """In one view of the probe. No question is worked out twice."""

    def __init__(self, residuals: Residuals, times: Array, clock: Clock) -> None:
        self._residuals, self._times, self._clock = residuals, times, clock
        self._tests: dict[tuple[str, frozenset[Term]], tuple[Term, Support]] = {}
        self._given = functools.cache(self._without)
        self._period = functools.cache(self._strongest_period)

    def calendar_terms(self) -> Iterator[Term]:
        """The calendar's cycles that the times span and resolve, from the simplest."""
        span = np.ptp(self._times)
        step = max(self._clock.step, span / MOST_STEPS)
        for name, period in self._clock.calendar.items():
            if 2 * step < 1.01 * period and span + step > 0.9 * period:
                if name == "weekly" and step < 1:
                    yield self._clock.term("weekends", USUAL_SIZE)
                yield self._clock.term(name, min(USUAL_SIZE, math.ceil(span / period)))

    def swept(self, candidates: list[Term], terms: Terms) -> Terms:
        """`terms`, in which each candidate in turn is added, resized or dropped."""
        for candidate in candidates:
            others = tuple(term for term in terms if term.name != candidate.name)
            found, support = self._tested(candidate, others)
            terms = (*others, found) if support.is_significant(len(candidates)) else others
        return terms

    def with_periods(self, terms: Terms) -> Terms:
        """`terms`, and the periodogram's peaks as long as they are significant."""
        for _ in range(MOST_PERIODS):
            if (found := self._period(frozenset(terms))) is None:
                break
            terms = (*(term for term in terms if term.name != found.name), found)
            if found.name.isdigit():  # if that is a day, the days of a week may differ
                week = self._clock.term(str(7 * int(found.name)), 7 * found.size)
                terms = self.swept([week], terms)
        return terms

    def sharpened(self, term: Term, terms: Terms) -> Term:
        """A period that was found in the first steps, refined over ever longer stretches."""
        if not (isinstance(term, Harmonics) and _is_found(term)):
            return term
        series = idct(self._given(frozenset(terms) - {term}).series, norm="ortho").T
        span, elapsed = MOST_STEPS * self._clock.step, self._times - self._times[0]
        while (span := 4 * span) < 4 * elapsed[-1]:
            if (within := elapsed <= span).sum() >= STEPS_PER_COLUMN * (
                term.width + series.shape[1]
            ):
                some, doubt = Residuals.of(series[within]), 0.5 / (term.size * elapsed[within][-1])
                term = replace(term, period=refined(term, some, self._times[within], doubt))
        return self._rounded(term.period / self._clock.step, term.size, ())

    def _strongest_period(self, terms: frozenset[Term]) -> Term | None:
        rest, step = self._given(terms), self._clock.step
        if (
            not self._largest_size(rest)
            or (peak := strongest_peak(rest, self._times, step)) is None
        ):
            return None
        rough = Harmonics("", peak.period, peak.harmonics)
        steps = (
            refined(rough, rest, self._times, 0.5 / (peak.harmonics * np.ptp(self._times))) / step
        )
        found, support = self._tested(
            self._rounded(steps, peak.harmonics, terms).resized(max(USUAL_SIZE, peak.harmonics)),
            terms,
        )
        return found if support.is_significant(peak.trials) else None

    def _rounded(self, steps: float, size: int, terms: Iterable[Term]) -> Term:
        """A whole period, if it slips by under half a step in all, or misses nothing of note.

        Most periods are whole numbers of steps, and any error in one grows beyond the data.
        """
        size = max(1, min(size, self._largest_size(self._given(frozenset(terms)))))
        exact, whole = (self._clock.term(f"{x:.10g}", size) for x in (steps, max(2, round(steps))))
        if abs(steps / float(whole.name) - 1) * np.ptp(self._times) < self._clock.step / 2:
            return whole
        missed = self._given(frozenset({*terms, whole})).support(*self._nested(exact))
        return exact if missed.is_significant() else whole

    def _tested(self, term: Term, others: Iterable[Term]) -> tuple[Term, Support]:
        if (key := (term.name, frozenset(others))) not in self._tests:
            self._tests[key] = self._supported(term, self._given(key[1]))
        return self._tests[key]

    def _supported(self, term: Term, given: Residuals) -> tuple[Term, Support]:
        """`term` at the size that the data support. It doubles while its later half counts."""
        size, most, tests = term.size, self._largest_size(given), list[Support]()
        if not most or not given.may_support(
            *self._nested(term.resized(min(max(size, USUAL_SIZE), most)))
        ):
            return term, NO_SUPPORT
        while not tests or term.resized(min(size, most)) != term:
            term = term.resized(min(size, most))
            tests.append(given.support(*self._nested(term)))
            if size >= USUAL_SIZE and 2 * tests[-1].size <= term.size:
                break
            size *= 2
        term = term.resized(max((t.size for t in tests if t.is_significant()), default=1))
        if isinstance(term, Trend) and term.size > 1:  # forecasts follow any bend: it must be real
            line = term.resized(1)
            bend = given.without(line.columns(self._times)).support(*self._nested(term))
            term = term if bend.is_significant() else line
        return term, max(tests)

    def _largest_size(self, given: Residuals) -> int:
        room = len(self._times) - 2 * len(given.basis[1:])
        return max(0, min(MOST_HARMONICS, room // (2 * STEPS_PER_COLUMN)))

    def _nested(self, term: Term) -> tuple[Array, Array]:
        ends = [term.resized(size + 1).width for size in range(term.size)]
        return term.columns(self._times), np.array(ends)

    def _without(self, terms: frozenset[Term]) -> Residuals:
        columns = [term.columns(self._times) for term in sorted(terms, key=lambda t: t.name)]
        return self._residuals.without(np.hstack(columns)) if terms else self._residuals


def _is_found(term: Term) -> bool:
    """Whether its period is the periodogram's, and not the calendar's."""
    return term.name[0].isdigit()
