"""The second stage of a table's fit: what is taken out of it, and which peaks that leaves."""

from dataclasses import replace
from typing import Any

import numpy as np

from palm_dist.engine.passes import Passes
from palm_dist.errors import InputError
from palm_dist.io.source import Axis
from palm_dist.model.settings import is_auto
from palm_dist.nuisance.covariates import LazyDesign
from palm_dist.nuisance.cycles import Clock, Cycles
from palm_dist.nuisance.periodogram import narrow_peaks
from palm_dist.nuisance.selection import FEWEST_STEPS, select_terms
from palm_dist.nuisance.terms import Trend
from palm_dist.sqr.adjustment.design import Adjustment
from palm_dist.sqr.adjustment.phase import Phases
from palm_dist.sqr.adjustment.size_factors import FEWEST_COLUMNS
from palm_dist.sqr.adjustment.splines import Splines
from palm_dist.sqr.families import FAMILIES
from palm_dist.sqr.fit.summary import Summary
from palm_dist.sqr.noise.measure import Peaks


def clock_of(rows: Axis) -> Clock:
    """Numbers that label a table's rows are identifiers, and no times."""
    clock = Clock.of(rows)
    return clock if clock.calendar else Clock.of(Axis(rows.size))


def choose_design(
    passes: Passes, summary: Summary, clock: Clock, cycles: Any, depth: bool | str
) -> Adjustment:
    """It takes a pass only for cycles in rows that have no dates."""
    source, family, probe = passes.source, FAMILIES[summary.surveyed], summary.probe
    given = source.aligned.get("design")
    # Given a trend along rows that are sorted by their own values, the columns would be joined.
    may_trend = bool(clock.calendar) or not summary.is_sorted
    terms = select_terms(probe, clock, may_trend) if is_auto(cycles) else clock.terms(cycles)
    held = (replace(term, is_held=True) if isinstance(term, Trend) else term for term in terms)
    adjustment = Adjustment(
        typical=np.empty((0, 2 if given is None else given.covariates.width + 2)),
        cycles=(in_time := Cycles.of(held, clock)),
        splines=Splines.of(probe, given) if isinstance(given, LazyDesign) else None,
        skips_empty=summary.skips_empty,
    )
    if in_time is not None and not in_time.is_dated:
        gappy = (
            None
            if summary.cells is None
            else np.flatnonzero(summary.cells.n_observed < len(source))
        )
        phases = passes.cached("phases", Phases, lambda: Phases.of(passes, in_time, gappy))
        adjustment = replace(adjustment, phases=phases)
    roots, depth = family.root(summary.sample), _depth_sought(summary, depth, source.aligned)
    return adjustment.completed(source, summary.positions, roots, depth, summary.cells is not None)


def remaining_peaks(summary: Summary, clock: Clock, adjustment: Adjustment) -> Peaks | None:
    """Those in the spectrum of the probe that the design leaves, for the noise to allow for."""
    probe = summary.probe
    if len(rows := probe.positions[probe.views[0]]) < FEWEST_STEPS:
        return None
    residuals = probe.residuals(probe.views[0])
    if adjustment.cycles is not None:
        if 2 * adjustment.cycles.width > len(rows):  # too little of the spectrum is left
            return None
        residuals = residuals.without(adjustment.cycles.columns(clock.times[rows]))
    return Peaks(rows, cosines) if len(cosines := narrow_peaks(residuals)) else None


def _depth_sought(summary: Summary, depth: bool | str, aligned: Any) -> bool | str:
    family, sample = FAMILIES[summary.surveyed], summary.sample
    are_counts = not (family.signed or family.binary) and (sample == np.rint(sample)).all()
    if depth is True and (not are_counts or "exposure" in aligned):
        raise InputError(
            "depth=True estimates each row's depth from its counts, so it needs whole numbers, the "
            "poisson, exponential or copula family, and no exposure."
        )
    return bool(are_counts and (depth is True or sample.shape[1] >= FEWEST_COLUMNS)) and depth
