"""A few series over a bounded number of the samples, on which the design's terms are chosen."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from palm_dist.arrays import Array
from palm_dist.nuisance.regression import residuals_of
from palm_dist.nuisance.significance import Residuals

# In a longer series, so many first steps show its fast cycles, and as many others the rest.
MOST_STEPS = 2**14
# So many values are searched, in this range of numbers of series: a test then takes milliseconds.
SEARCHED_VALUES, SERIES = 2**16, (8, 32)
STEPS_PER_SERIES = 8


@dataclass(frozen=True)
class Series:
    """Shape (steps, k). Adding two joins them in time."""

    values: Array

    def __add__(self, later: "Series") -> "Series":
        return Series(np.vstack([self.values, later.values]))


@dataclass(frozen=True)
class Probe:
    """The `series` (m, k) at the samples `positions`, and which rows of those each view has.

    A view is in the order of time. The first has no sample left out; the last spans them all.
    """

    positions: Array
    views: list[Array]
    series: Array

    @classmethod
    def planned(cls, times: Array) -> Self:
        """With no series yet."""
        order = np.argsort(times, kind="stable")
        views = [order[:MOST_STEPS]]
        if len(order) > MOST_STEPS:
            views.append(order[spread_positions(len(order), MOST_STEPS)])
        positions = np.unique(np.concatenate(views))
        views = [np.searchsorted(positions, view) for view in views]
        return cls(positions, views, np.empty((len(positions), 0)))

    @property
    def width(self) -> int:
        """How many series it should have."""
        steps = len(self.views[0])
        return max(
            1, min(int(np.clip(SEARCHED_VALUES // steps, *SERIES)), steps // STEPS_PER_SERIES)
        )

    def filled(self, series: Array, design: Any = None) -> "Probe":
        """With these series, less their regression on the covariates' whole `design`.

        Gaps are bridged by straight lines, and too many series are added up in groups.
        """
        is_known = np.isfinite(series)
        series, is_known = series[:, is_known.any(axis=0)], is_known[:, is_known.any(axis=0)]
        series = series / np.abs(series).max(axis=0, where=is_known, initial=np.finfo(float).tiny)
        for k in np.flatnonzero(~is_known.all(axis=0)):
            rows = self.positions[is_known[:, k]]
            series[:, k] = np.interp(self.positions, rows, series[is_known[:, k], k])
        series = _standardised(series)
        if design is not None:
            series = residuals_of(series, np.asarray(design[self.positions]))
        groups = np.arange(series.shape[1]) % self.width == np.c_[: self.width]
        return Probe(self.positions, self.views, _standardised(series @ groups.T))

    def residuals(self, view: Array) -> Residuals:
        return Residuals.of(self.series[view])


def spread_positions(n: int, count: int) -> Array:
    """One at random from each of `count` equal stretches of `n`, so that no cycle is missed."""
    ends = np.linspace(0, n, min(n, count) + 1).round().astype(int)
    return np.random.default_rng(0).integers(ends[:-1], ends[1:])


def _standardised(series: Array) -> Array:
    """Those that vary by more than the rounding of numbers near 1."""
    std = series.std(axis=0)
    varies = std > 1e4 * np.finfo(float).eps
    return np.asarray((series - series.mean(axis=0))[:, varies] / std[varies])
