"""The setting `cycles`, and the terms in time that it names."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from palm_dist.arrays import Array
from palm_dist.errors import InputError
from palm_dist.io.source import Axis
from palm_dist.io.times.dates import local_days, year_length
from palm_dist.nuisance.terms import Harmonics, Term, Trend, Weekends

USUAL_HARMONICS = 3  # they span the days of the week, and follow a skewed day or year
MOST_HARMONICS = 128  # each is two columns of every regression
_KINDS: dict[str, Any] = {"trend": Trend, "harmonics": Harmonics, "weekends": Weekends}


class Clock(NamedTuple):
    """The samples' times: days if they are dated, or else their numeric labels or positions.

    Attributes
    ----------
    step
        The usual distance between two times.
    calendar
        In days, the periods that have names. It is empty without dates.
    """

    times: Array
    step: float
    calendar: Mapping[str, float]

    @classmethod
    def of(cls, axis: Axis) -> "Clock":
        times, calendar = local_days(axis.labels, axis.name), {}
        if times is not None and axis.labels is not None:
            calendar = {"daily": 1.0, "weekly": 7.0, "yearly": year_length(axis.labels)}
        elif (times := _numbers(axis.labels)) is None:
            times = np.arange(float(axis.size))
        return cls(times, usual_step(np.unique(times)), calendar)

    def term(self, name: str, size: int) -> Term:
        """The term that `cycles` calls `name`."""
        start, stop = float(self.times.min()), float(self.times.max())
        if name == "trend":
            return Trend(start, stop).resized(size)
        steps = pd.to_numeric(name, errors="coerce")
        if 0 < steps < np.inf:
            return Harmonics(name, float(steps * self.step), size, start)
        period = pd.to_timedelta(name, errors="coerce") / pd.Timedelta(days=1)
        if not (name in ("daily", "weekly", "yearly", "weekends") or period > 0):
            raise InputError(
                "cycles must be 'auto', False, or periods: 'trend', 'daily', 'weekends', 'weekly', "
                f"'yearly', a number of steps, or a span such as '12h'; got {name!r}."
            )
        if not self.calendar:
            raise InputError(
                f"cycles holds {name!r}, but the samples have no dates. Give a number of steps."
            )
        if name == "weekends":
            return Weekends(size)
        return Harmonics(name, self.calendar.get(name, period), size, start)

    def terms(self, setting: Any) -> list[Term]:
        """Those of a `setting` other than "auto"."""
        entries = [] if setting is False else np.atleast_1d(np.asarray(setting, object)).tolist()
        if entries and (count := len(np.unique(self.times))) < 3:
            raise InputError(f"cycles need samples at three times or more; there are {count}.")
        return [self._entry(str(entry)) for entry in entries]

    def _entry(self, entry: str) -> Term:
        name, _, size = entry.partition(":")
        if size.isdecimal() and 0 < int(size) <= MOST_HARMONICS:
            return self.term(name, int(size))
        if size.isdecimal():
            raise InputError(f"cycles holds {entry!r}, but a size is from 1 to {MOST_HARMONICS}.")
        term = self.term(entry, 1)
        if isinstance(term, Trend):
            return term
        period = term.period if isinstance(term, Harmonics) else 1.0
        visible = min(USUAL_HARMONICS, int(1.01 * period / (2 * self.step)))
        if not visible and isinstance(term, Harmonics):
            raise InputError(f"cycles holds {entry!r}, which is shorter than two steps of time.")
        return term.resized(visible + isinstance(term, Weekends))


@dataclass(frozen=True)
class Cycles:
    """Terms in time: first the harmonics, whose columns are the `waves`, and then any others.

    Attributes
    ----------
    is_dated
        Whether times are days. Otherwise they are the samples' numeric labels, or positions.
    centre
        What is taken off the columns: their means in the training data.
    """

    terms: tuple[Term, ...]
    is_dated: bool
    centre: Array | float = 0.0

    @classmethod
    def of(cls, terms: Iterable[Term], clock: Clock) -> Self | None:
        ordered = sorted(terms, key=lambda term: not isinstance(term, Harmonics))
        return cls(tuple(ordered), bool(clock.calendar)) if ordered else None

    @property
    def width(self) -> int:
        return sum(term.width for term in self.terms)

    @property
    def frequencies(self) -> Array:
        """One for each cosine and sine among the `waves`."""
        harmonics = (term for term in self.terms if isinstance(term, Harmonics))
        return np.concatenate([np.empty(0), *(term.frequencies for term in harmonics)])

    @property
    def waves(self) -> slice:
        return slice(2 * len(self.frequencies))

    def times_of(self, labels: Array | None) -> Array | None:
        """None unless `labels` are of the kind that these cycles were found in."""
        return local_days(labels) if self.is_dated else _numbers(labels)

    def columns(self, times: Array) -> Array:
        """Shape (*times.shape, width)."""
        columns = np.concatenate([term.columns(times) for term in self.terms], axis=-1)
        return np.asarray(columns - self.centre)

    def describe(self) -> str:
        *others, last = dict.fromkeys(map(_described, self.terms))
        return f"{', '.join(others)} and {last}" if others else last

    def to_plain(self) -> dict[str, Any]:
        """As saved models hold it."""
        names = {kind: name for name, kind in _KINDS.items()}
        terms: Any = self.terms
        return {
            "terms": [{"kind": names[type(term)]} | asdict(term) for term in terms],
            "dated": self.is_dated,
            "centre": np.asarray(self.centre).tolist(),
        }

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any] | None) -> Self | None:
        if plain is None:
            return None
        terms = (_KINDS[fields.pop("kind")](**fields) for fields in map(dict, plain["terms"]))
        return cls(tuple(terms), plain["dated"], np.array(plain["centre"]))


def as_setting(terms: Iterable[Term]) -> list[str]:
    """The value of `cycles` that names just these."""
    return [f"{term.name}:{term.size}" for term in terms]


def usual_step(distinct: Array) -> float:
    """Between these sorted times, leaving out any gaps."""
    gaps = np.diff(distinct) if len(distinct) > 1 else np.ones(1)
    return float(gaps[gaps < 1.5 * np.median(gaps)].mean())  # months differ in length


def _numbers(labels: Array | None) -> Array | None:
    if labels is None or labels.dtype.kind not in "iuf" or not np.isfinite(labels).all():
        return None
    return labels.astype(float)


def _described(term: Term) -> str:
    if isinstance(term, Trend):
        return "a trend" if term.size == 1 else "a curved trend"
    if isinstance(term, Weekends):
        return "an effect of weekends"
    if term.name.isalpha():
        return f"a {term.name} cycle"
    steps = pd.to_numeric(term.name, errors="coerce")
    return f"a cycle of {steps:.5g} steps" if steps > 0 else f"a cycle of {term.name}"
