"""What is observed of each entry of the samples."""

import math
from typing import NamedTuple

import numpy as np

from palm_dist.arrays import Array

_BLOCK_ENTRIES = 2**18


class EntrySurvey(NamedTuple):
    """For each entry, of its observed values: their number, mean, squared deviations and range."""

    counts: Array
    mean: Array
    squares: Array
    lowest: Array
    highest: Array

    @classmethod
    def of(cls, samples: Array) -> "EntrySurvey":
        rows = max(1, _BLOCK_ENTRIES // math.prod(samples.shape[1:]))
        total = _survey(samples[:rows])
        for start in range(rows, len(samples), rows):
            total = total.merge(_survey(samples[start : start + rows]))
        return total

    def merge(self, other: "EntrySurvey") -> "EntrySurvey":
        counts = self.counts + other.counts
        with np.errstate(invalid="ignore", over="ignore"):  # the caller looks for infinities
            share, distance = other.counts / np.maximum(counts, 1), other.mean - self.mean
            squares = self.squares + other.squares + distance * (distance * share * self.counts)
            mean = self.mean + distance * share
        lowest, highest = np.fmin(self.lowest, other.lowest), np.fmax(self.highest, other.highest)
        return EntrySurvey(counts, mean, squares, lowest, highest)

    @property
    def extent(self) -> float:
        """The largest absolute value."""
        return float(
            np.max(np.abs([self.lowest, self.highest]), where=self.counts > 0, initial=0.0)
        )

    def about(self, level: float | None) -> tuple[Array, Array]:
        """Each entry's sum of squares, and its degrees of freedom, about `level` or its own mean.

        The sum is exactly 0 for an entry that is constant at that value.
        """
        if level is None:
            varies = self.highest > self.lowest
            return np.where(varies, self.squares, 0.0), np.maximum(self.counts - 1, 0)
        varies = (self.highest > level) | (self.lowest < level)
        squares = self.squares + self.counts * (self.mean - level) ** 2
        return np.where(varies, squares, 0.0), self.counts


def _survey(samples: Array) -> EntrySurvey:
    values = np.asarray(samples, np.float64)
    observed = ~np.isnan(values)
    counts = observed.sum(axis=0)
    with np.errstate(invalid="ignore", over="ignore"):
        mean = np.where(observed, values, 0.0).sum(axis=0) / np.maximum(counts, 1)
        squares = np.square(np.where(observed, values - mean, 0.0)).sum(axis=0)
    return EntrySurvey(counts, mean, squares, np.fmin.reduce(values), np.fmax.reduce(values))
