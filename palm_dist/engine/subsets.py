"""Subsets of the samples, as ranges: small enough to go with every task."""

from typing import NamedTuple

import numpy as np

from palm_dist.arrays import Array


class Subset(NamedTuple):
    """The samples in the ranges `starts[i]:stops[i]`, which are in order and do not overlap."""

    starts: Array
    stops: Array

    @property
    def size(self) -> int:
        return int((self.stops - self.starts).sum())

    def within(self, start: int, count: int) -> Array:
        """Which of the `count` samples from `start` on are among these, counted from `start`."""
        positions = np.arange(start, start + count)
        begun = np.searchsorted(self.starts, positions, side="right")
        return np.flatnonzero(begun > np.searchsorted(self.stops, positions, side="right"))


class Split(NamedTuple):
    """Rows to fit to (None for all), and rows to score the fit on (None for no score)."""

    train: Subset | None = None
    test: Subset | None = None
