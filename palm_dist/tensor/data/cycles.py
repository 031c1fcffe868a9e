"""A trend and cycles in time, as columns of a regression; and which of them are real."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.special

from palm_dist.arrays import Array
from palm_dist.errors import InputError
from palm_dist.io.axes.dates import local_days, year_length
from palm_dist.stats.series import PERIODS

HARMONICS = 3  # they span the days of the week, and follow a skewed day or year
# "auto" tries a cycle once the data span it this often: a few weeks of weather can mimic a weekly
# one, while little mimics the seasons. It tries nothing on fewer times than this.
LEAST_REPEATS, FEWEST_TIMES = {"daily": 3.0, "weekly": 8.0, "yearly": 0.9}, 24
# The noise at a candidate's frequency is read off this many frequencies around it.
NEIGHBOURS = 8
# A candidate stays if noise reaches its power this seldom, and it has this many times that of
# any frequency around it: real spectra have bends and humps, which many entries make significant.
SIGNIFICANCE, LEAST_RATIO = 1e-3, 1.5
# Real noise comes in episodes, so that its power varies about twice as much as a Gaussian's.
OVERDISPERSION = 2.0
# Spectra fall no faster than an integrated random walk's, with this power of the frequency.
STEEPEST = -4.0
# A column with less than this mean square, once the others are taken out, cannot be estimated.
LEAST_VARIANCE = 1e-3
ROUNDING = 1e-10


class Wave(NamedTuple):
    """One harmonic of the cycle `name`: a cosine and a sine. At frequency 0, a straight line."""

    name: str
    frequency: float


@dataclass(frozen=True)
class Cycles:
    """Two columns for each wave, in times whose middle is `origin` and whose range is `span`.

    Attributes
    ----------
    is_dated
        Whether times are days. Otherwise they are the samples' numeric labels, or positions.
    centre
        The columns' means in the training data, which are taken off.
    """

    waves: tuple[Wave, ...]
    origin: float
    span: float
    is_dated: bool
    centre: Array | float = 0.0

    @property
    def width(self) -> int:
        return 2 * len(self.waves)

    def clock(self, labels: Array | None) -> Array | None:
        """The times of `labels`, if they are of the kind that these cycles were found in."""
        return local_days(labels) if self.is_dated else _numbers(labels)

    def columns(self, times: Array) -> Array:
        """Shape (*times.shape, width)."""
        frequencies = np.array([wave.frequency for wave in self.waves])
        elapsed = (times - self.origin)[..., np.newaxis]
        angles, is_trend = 2 * np.pi * frequencies * elapsed, frequencies == 0
        pairs = np.stack([np.cos(angles), np.sin(angles)], axis=-1)
        pairs[..., is_trend, 0] = elapsed / self.span
        return np.asarray(pairs.reshape(*times.shape, self.width) - self.centre)

    def describe(self) -> str:
        names = dict.fromkeys(wave.name for wave in self.waves)
        *others, last = (f"a {name}" for name in names)
        return f"{', '.join(others)} and {last}" if others else last


class Candidates(NamedTuple):
    """The waves that may be removed, and for each, the frequencies around it to compare it with.

    `neighbours` is empty if the user chose the waves.
    """

    cycles: Cycles
    neighbours: list[Array]

    def columns(self, times: Array) -> Array:
        """Those of the waves, then those of all the neighbours."""
        around = (Wave("", f) for frequencies in self.neighbours for f in frequencies)
        return replace(self.cycles, waves=(*self.cycles.waves, *around)).columns(times)

    def real(self, gram: Array, products: Array, known: int) -> list[int]:
        """The positions of the waves to remove.

        `gram` and `products` are those of `known` other columns, followed by `columns`, with
        themselves and with some entries of the samples.
        """
        pairs = np.arange(known, len(gram)).reshape(-1, 2).tolist()
        taken, distinct = list(range(known)), list[int]()
        for k in range(len(self.cycles.waves)):
            if len(_scores(gram, _residuals(gram, taken)[pairs[k]])):
                taken, distinct = taken + pairs[k], [*distinct, k]
        if not self.neighbours:
            return distinct
        starts = np.cumsum([len(self.cycles.waves), *map(len, self.neighbours)])

        # Each entry counts in units of its own noise, or of its rounding if it has none.
        rest = _residuals(gram, taken)
        noise = _scores(gram, rest[known + self.cycles.width :]) @ products
        units = np.hypot.reduce(noise, initial=0.0) + ROUNDING * np.abs(products[0])
        products = products / np.where(units > 0, units, 1.0)
        # A faint wave that all the entries share shows only in their mean.
        views = (products, products.mean(axis=1, keepdims=True))

        def stands_out(k: int) -> bool:
            own = _scores(gram, _residuals(gram, [c for c in taken if c not in pairs[k]])[pairs[k]])
            around = [_scores(gram, rest[pair]) for pair in pairs[starts[k] : starts[k + 1]]]
            # A straight line has the noise of half a cycle over the span.
            frequency = self.cycles.waves[k].frequency or 0.5 / self.cycles.span
            distances = np.log(self.neighbours[k] / frequency)
            return any(_exceeds_noise(own @ v, [a @ v for a in around], distances) for v in views)

        return list(filter(stands_out, distinct))


def candidates(setting: Any, labels: Array | None, count: int) -> tuple[Candidates, Array] | None:
    """What the setting `cycles` asks of `count` samples with these labels, and their times."""
    is_auto = isinstance(setting, str) and setting == "auto"
    times = local_days(labels)
    if setting is False or (is_auto and times is None):
        return None
    is_dated = times is not None
    times = times_of_labels(labels, count)
    distinct = np.unique(times)
    if len(distinct) < (FEWEST_TIMES if is_auto else 3):
        if is_auto:
            return None
        raise InputError(f"cycles need samples at three times or more; there are {len(distinct)}.")
    step, span, highest = _extent(distinct)
    named = PERIODS if labels is None else PERIODS | {"yearly": year_length(labels)}
    waves = []
    for entry in ["trend", *named] if is_auto else np.atleast_1d(np.asarray(setting, object)):
        if entry == "trend":
            waves.append(Wave("trend", 0.0))
            continue
        name, period = _period(entry, named, step, is_dated)
        harmonics = [Wave(name, k / period) for k in range(1, HARMONICS + 1)]
        if not is_auto and 1 / period > highest:
            raise InputError(f"cycles holds {entry!r}, which is shorter than two steps of time.")
        if not is_auto or span >= LEAST_REPEATS[entry] * period:
            waves += [wave for wave in harmonics if wave.frequency <= highest]
    cycles = Cycles(tuple(waves), float(distinct[[0, -1]].mean()), span, is_dated)
    around = [_neighbours(wave.frequency, cycles, highest) for wave in waves] if is_auto else []
    return Candidates(cycles, around), times


def candidates_at(periods: Array, labels: Array | None, count: int) -> tuple[Candidates, Array]:
    """Like `candidates`, for the `periods`, in steps, that undated samples seem to have."""
    distinct, waves = np.unique(times := times_of_labels(labels, count)), list[Wave]()
    step, span, highest = _extent(distinct)

    def is_new(frequency: float) -> bool:
        return frequency <= highest and all(abs(frequency - f) * span > 1 for _, f in waves)

    for period in periods.tolist():
        if is_new(first := 1 / (period * step)):  # or it is a harmonic, or was found twice
            harmonics = filter(is_new, (k * first for k in range(1, HARMONICS + 1)))
            waves += [Wave(f"cycle of {period:.5g} steps", frequency) for frequency in harmonics]
    cycles = Cycles(tuple(waves), float(distinct[[0, -1]].mean()), span, False)
    return Candidates(cycles, [_neighbours(f, cycles, highest) for _, f in waves]), times


def times_of_labels(labels: Array | None, count: int) -> Array:
    """Days, or else numeric labels, or else positions."""
    choices = local_days(labels), _numbers(labels), np.arange(float(count))
    return next(times for times in choices if times is not None)


def usual_step(distinct: Array) -> float:
    gaps = np.diff(distinct)
    return float(gaps[gaps < 1.5 * np.median(gaps)].mean())  # months differ in length


def _extent(distinct: Array) -> tuple[float, float, float]:
    """The step of these sorted times, their span, and the highest frequency that they show."""
    step = usual_step(distinct)
    return step, float(distinct[-1] - distinct[0] + step), 0.5 / step * (1 + 1e-2)


def _numbers(labels: Array | None) -> Array | None:
    return labels.astype(float) if labels is not None and labels.dtype.kind in "iuf" else None


def _period(entry: Any, named: dict[str, float], step: float, is_dated: bool) -> tuple[str, float]:
    """The name and the length of one of the user's cycles."""
    steps = pd.to_numeric(str(entry), errors="coerce")
    if 0 < steps < np.inf:
        return f"cycle of {steps:g} steps", steps * step
    period = named.get(entry) or pd.to_timedelta(str(entry), errors="coerce") / pd.Timedelta(days=1)
    if not period > 0:
        raise InputError(
            "cycles must be 'auto', False, or periods: 'trend', 'daily', 'weekly', 'yearly', a "
            f"number of steps, or a span such as '12h'; got {entry!r}."
        )
    if not is_dated:
        raise InputError(
            f"cycles holds {entry!r}, but the samples have no dates. Give a number of steps."
        )
    return f"{entry} cycle" if entry in named else f"cycle of {entry}", period


def _neighbours(frequency: float, cycles: Cycles, highest: float) -> Array:
    """The nearest frequencies whose waves are orthogonal to it, and are no candidate."""
    offsets = np.arange(1, 4 * NEIGHBOURS).repeat(2) * np.tile([1, -1], 4 * NEIGHBOURS - 1)
    near = frequency + offsets / cycles.span
    taken = np.array([wave.frequency for wave in cycles.waves])
    is_free = np.abs(near[:, np.newaxis] - taken).min(axis=1) * cycles.span > 0.5
    return np.asarray(near[is_free & (near > 0) & (near < highest)][:NEIGHBOURS])


def _residuals(gram: Array, others: list[int]) -> Array:
    """Each column less its regression on `others`, as a row of weights on the columns."""
    weights = np.eye(len(gram))
    weights[:, others] -= np.linalg.lstsq(gram[np.ix_(others, others)], gram[others], 1e-10)[0].T
    return weights


def _scores(gram: Array, residuals: Array) -> Array:
    """An orthonormal basis of what `residuals` span, as rows of weights on the columns."""
    squares, directions = np.linalg.eigh(residuals @ gram @ residuals.T)
    kept = squares > LEAST_VARIANCE * gram[0, 0]
    return np.asarray((directions[:, kept] / np.sqrt(squares[kept])).T @ residuals)


def _exceeds_noise(own: Array, around: list[Array], log_distances: Array) -> bool:
    """An F test of a wave's power against a power law through the frequencies around it."""
    usable = [k for k, scores in enumerate(around) if np.square(scores).sum() > 0]
    if not len(own) or len(usable) < 3:
        return False
    powers = np.array([np.square(around[k]).sum() / len(around[k]) for k in usable])
    # Entries that move together count as fewer: the mean squared cosine is one over their number.
    rows = np.vstack(around)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True) + np.finfo(float).tiny
    squared_cosines = np.square(rows @ rows.T)[np.triu_indices(len(rows), 1)]
    entries = 1 / max(squared_cosines.mean(), 1 / rows.shape[1])
    # In doubt, the noise is taken to be redder, by two standard errors of the slope.
    distances = log_distances[usable]
    centred = distances - distances.mean()
    doubt = 2 * np.sqrt(scipy.special.polygamma(1, entries) / (centred @ centred))
    slope = centred @ np.log(powers) / (centred @ centred)
    slope = np.clip(slope - doubt * (distances.min() > 0), STEEPEST, 0.0)
    power, levels = np.square(own).sum() / len(own), powers * np.exp(-slope * distances)
    degrees = max(1.0, entries / OVERDISPERSION)
    chance = scipy.special.fdtrc(len(own) * degrees, len(rows) * degrees, power / levels.mean())
    return bool(power > LEAST_RATIO * levels.max() and chance < SIGNIFICANCE)
