"""Look for cycles in samples that have no dates, on the first pass that a fit makes anyway."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from palm_dist.arrays import Array
from palm_dist.engine.passes import Passes
from palm_dist.engine.runner import Runner, Shared
from palm_dist.engine.slabs import Slab
from palm_dist.engine.sums import Combine, add
from palm_dist.io.source import Source
from palm_dist.stats.lines import FEWEST_ROWS, Series, periods_in
from palm_dist.stats.series import sinusoids
from palm_dist.tensor.data.cycles import times_of_labels, usual_step
from palm_dist.tensor.data.memory import ENTRIES, probed_entries

# So many steps are searched, and so many values of single entries: that takes about 10 ms.
LEADING_STEPS, SEARCHED_VALUES = 2**15, 2**17
FEWEST_REPEATS = 3  # a slower cycle cannot be told from a drift
# A faint wave that the entries share shows only in their mean: that of so many.
AVERAGED = 256
# A false line costs two passes, and may pass the regression's test, since it was picked to.
SIGNIFICANCE = 1e-4
# Numeric labels that fill less of their range than this are not the steps of a series.
LEAST_FILLED = 0.1
# At the samples' times, waves that correlate more than this are one line. The first is kept.
MOST_OVERLAP = 0.15


class CyclesFound(Exception):
    """The fit must begin again with these `periods`, in steps. It has made so many `passes`."""

    def __init__(self, periods: Array, passes: int) -> None:
        self.periods, self.passes = periods, passes


class WatchedPasses(Passes):
    """If `is_watching`, the first pass also gathers a few series, and may raise `CyclesFound`."""

    def __init__(self, source: Source, runner: Runner, is_watching: bool, **options: Any) -> None:
        super().__init__(source, runner, **options)
        self.is_watching = is_watching and source.array_axes[0].size >= FEWEST_ROWS

    def reduce(
        self,
        label: str,
        function: Callable[..., Any],
        *arguments: Any,
        combine: Combine = add,
        **finishing: Any,
    ) -> Any:
        if not self.is_watching or finishing:
            return super().reduce(label, function, *arguments, combine=combine, **finishing)
        self.is_watching, steps, lags = False, np.arange(len(self.source)), None
        if window := self.source.window:  # each counts for its new part
            starts = window.first_steps(self.source.array_axes[0].size)
            lags = min(window.stride, window.length)
            steps = np.add.outer(starts, np.arange(lags)).ravel()
        task = partial(_with_series, function, lags)
        total, series = super().reduce(label, task, *arguments, combine=partial(_both, combine))
        values, steps = series.values, steps[: len(series.values)]
        if "design" in self.source.aligned:
            design = np.asarray(self.source.aligned["design"][: steps[-1] + 1])
            values = _residuals(values, design[steps])
        count, _, labels = self.source.array_axes[0]
        times = times_of_labels(labels, count)
        if len(periods := _periods(values, times[steps], times)):
            raise CyclesFound(periods, self.count)
        return total

    def gather(self, label: str, function: Callable[..., Any], *arguments: Any) -> Shared:
        if self.is_watching:  # what is gathered stays on the workers, so nothing can ride with it
            self.reduce("series", len)
        return super().gather(label, function, *arguments)


def _with_series(
    function: Callable[..., Any], lags: int | None, slab: Slab, *arguments: Any
) -> tuple[Any, Series]:
    """Beside the result: for each step, the mean of some entries, and then a few of those."""
    values = slab.values[:, :lags] if lags else slab.values[:, np.newaxis]
    values = values[: max(0, math.ceil(LEADING_STEPS / values.shape[1]) - slab.start)]
    where: Any = (slice(None), slice(None), *probed_entries(values.shape[2:], AVERAGED))
    entries = values[where].reshape(-1, len(where[-1])).astype(float, copy=False)
    is_known = np.isfinite(entries)
    with np.errstate(invalid="ignore", over="ignore"):
        mean = entries.sum(axis=1, where=is_known) / is_known.sum(axis=1)
    return function(slab, *arguments), Series(np.column_stack([mean, entries[:, :ENTRIES]]))


def _both(combine: Combine, left: Any, right: Any) -> tuple[Any, Series]:
    return combine(left[0], right[0]), left[1] + right[1]


def _residuals(series: Array, design: Array) -> Array:
    """Less the covariates' part, which could hide a cycle, or be one. Gaps stay."""
    known = np.ma.masked_invalid(series)
    design, centred = design - design.mean(axis=0), (known - known.mean(axis=0)).filled(0)
    return np.asarray(series - design @ np.linalg.lstsq(design, centred)[0])


def _periods(series: Array, times: Array, all_times: Array) -> Array:
    """The lines in the mean, and then in the entries. Gaps are bridged by straight lines."""
    times, rows = np.unique(times, return_index=True)
    if len(times) < FEWEST_ROWS or not np.isfinite(all_times).all():
        return np.empty(0)
    places = (times - times[0]) / usual_step(np.unique(all_times))
    if len(places) < LEAST_FILLED * places[-1]:
        return np.empty(0)
    grid = np.arange(min(LEADING_STEPS, round(places[-1]) + 1))
    series = series[rows, : 1 + SEARCHED_VALUES // len(grid)]
    regular = np.zeros((len(grid), series.shape[1]))
    for column, values in zip(regular.T, series.T, strict=True):
        if (is_known := np.isfinite(values)).any():
            known = values[is_known]
            column[:] = np.interp(grid, places[is_known], known / (np.abs(known).max() or 1))
    views = np.hsplit(_prewhitened(regular), [1])
    found = np.concatenate([periods_in(view, SIGNIFICANCE, FEWEST_REPEATS) for view in views])
    # Regular gaps give a line aliases, which would share its power in the regression's test.
    waves = sinusoids(places, found).reshape(len(places), 2, len(found))
    overlaps = np.sqrt(np.square(np.tensordot(waves, waves, (0, 0))).sum(axis=(0, 2)))
    sizes = np.sqrt(overlaps.diagonal())
    is_alias = np.triu(overlaps > MOST_OVERLAP * np.outer(sizes, sizes), 1).any(axis=0)
    return np.asarray(found[~is_alias])


def _prewhitened(series: Array) -> Array:
    """Less each column's autoregression, for on a steep spectrum a line is hard to see."""
    centred = series - series.mean(axis=0)
    before, after, squares = centred[:-1], centred[1:], np.square(centred).sum(axis=0)
    return np.asarray(after - before * (before * after).sum(axis=0) / np.where(squares, squares, 1))
