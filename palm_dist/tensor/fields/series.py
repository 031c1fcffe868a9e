"""Fill the gaps of one long series with a model of its windows."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from palm_dist.arrays import Array
from palm_dist.engine.slabs import Slab
from palm_dist.io.source import Source, Window
from palm_dist.io.times.time_steps import unbroken_runs
from palm_dist.tensor.fields.field import Aligned


class Cover(NamedTuple):
    """For each window and lag: whether the step is on its side of any gap in time, and is its own.

    Each step of the series belongs to one window, near whose middle it lies.
    """

    is_seen: Array
    is_owned: Array

    def of_rows(self, start: int, stop: int) -> "Cover":
        return Cover(self.is_seen[start:stop], self.is_owned[start:stop])

    def steps(self, start: int, stop: int) -> int:
        return int(self.is_owned[start:stop].sum())


def covered(series: Source, length: int) -> tuple[Source, Cover]:
    """Windows of `series` that overlap by half, and the steps that each answers for."""
    hop, total, parts = max(1, length // 2), series.array_axes[0].size, []
    for first, stop in unbroken_runs(series):
        owned = np.arange(first, stop, hop)
        starts = np.clip(owned - (length - hop) // 2, first, max(first, stop - length))
        steps = np.minimum(starts, total - length)[:, np.newaxis] + np.arange(length)
        is_seen, places = (steps >= first) & (steps < stop), steps - owned[:, np.newaxis]
        parts.append((steps[:, 0], is_seen, is_seen & (places >= 0) & (places < hop)))
    starts, is_seen, is_owned = map(np.concatenate, zip(*parts, strict=True))
    return replace(series, window=Window(length, hop, starts)), Cover(is_seen, is_owned)


def by_step(slab: Slab, answer: Callable[[Array, Aligned], Array], cover: Cover) -> Array:
    """`answer(values, aligned)` for the windows, joined into the steps that they own."""
    is_seen = np.expand_dims(cover.is_seen, tuple(range(2, slab.values.ndim)))
    return np.asarray(answer(np.where(is_seen, slab.values, np.nan), slab.aligned)[cover.is_owned])
