"""How often each value occurs in each column. Tallies add up exactly, however the rows are cut."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from palm_dist.arrays import Array
from palm_dist.engine.slabs import Slab
from palm_dist.kernels import kernel
from palm_dist.sqr.table.tiles import TILE_ENTRIES, Table

# A column with more distinct values is binned by the leading bits of its floats. That leaves
# several bins to a cell of `Cells`, whatever the column's scale and offset.
MOST_BINS = 1024

Bins = tuple[Array, Array, Array, Array]  # `starts`, `first`, `last` and `counts`


@dataclass(frozen=True)
class Tally:
    """Bins of values, sorted by column and then by value. Zero always has a bin of its own.

    Attributes
    ----------
    starts : (p + 1,)
        Where each column's bins begin.
    first, last, counts : (bins,)
        Each bin's least and greatest value, and how many values it holds.
    shifts : (p,)
        How many trailing bits the values of one bin may differ in.
    whole : (p,)
        Whether all the column's values are whole numbers.
    """

    starts: Array
    first: Array
    last: Array
    counts: Array
    shifts: Array
    whole: Array

    @classmethod
    def of(cls, table: Table) -> "Tally":
        parts = [cls._of_sorted(*columns) for columns in _sorted_columns(table)]
        sizes = np.concatenate([[0], *(np.diff(part.starts) for part in parts)])
        names = ("first", "last", "counts", "shifts", "whole")
        fields = (np.concatenate([getattr(part, name) for part in parts]) for name in names)
        return cls(sizes.cumsum(), *fields)

    @classmethod
    def _of_sorted(cls, starts: Array, values: Array, zeros: Array) -> "Tally":
        """`zeros` counts those that each column has besides its `values`."""
        p, has_zeros = len(zeros), zeros > 0
        unstored = np.append(0, has_zeros.cumsum()), np.zeros(p), np.zeros(p), zeros[has_zeros]
        stored = starts, values, values, np.ones(len(values), np.int64)
        return cls._joined(stored, unstored, np.zeros(p, np.int64), np.ones(p, bool))

    def __add__(self, other: "Tally") -> "Tally":
        left, right = ((t.starts, t.first, t.last, t.counts) for t in (self, other))
        shifts = np.maximum(self.shifts, other.shifts)
        return self._joined(left, right, shifts, self.whole & other.whole)

    @classmethod
    def _joined(cls, left: Bins, right: Bins, shifts: Array, whole: Array) -> "Tally":
        sizes = np.diff(left[0] + right[0])
        room = np.minimum(sizes, MOST_BINS).sum() + sizes.max()
        starts, first, last = np.zeros_like(left[0]), np.empty(room), np.empty(room)
        bins = starts, first, last, np.empty(room, np.int64)
        _join(left, right, bins, first.view(np.uint64), shifts, whole)
        first, last, counts = (part[: starts[-1]].copy() for part in bins[1:])
        return cls(starts, first, last, counts, shifts, whole)


def tally_of(slab: Slab) -> Tally:
    return Tally.of(slab.values)


def _sorted_columns(table: Table) -> Iterator[tuple[Array, Array, Array]]:
    """A few at a time: where each starts, their stored values in order, and their other zeros."""
    n, p = table.shape
    by_column = table if isinstance(table, np.ndarray) else sp.csc_array(table, copy=True)
    step = max(8, TILE_ENTRIES * p // max(by_column.size, 1))
    for start in range(0, p, step):
        part = by_column[:, start : start + step]
        if isinstance(part, np.ndarray):
            values = np.array(part.T, np.float64, order="C")
            values.sort(axis=1)
            starts = n * np.arange(len(values) + 1)
        else:
            part.sum_duplicates()
            starts, values = part.indptr.astype(np.int64), part.data.astype(np.float64)
            for first, stop in itertools.pairwise(starts.tolist()):
                values[first:stop].sort()
        yield starts, values.ravel(), n - np.diff(starts)


@kernel
def _join(left: Bins, right: Bins, bins: Bins, bits: Array, shifts: Array, whole: Array) -> None:
    """Merge each column's bins, and join them with the least shift that leaves few enough.

    `bits` is a view of the result's `first`. NaN, which sorts last, is dropped.
    """
    starts, first, last, counts = bins
    for s in range(len(shifts)):
        i, j, head, end, is_whole = left[0][s], right[0][s], starts[s], starts[s], whole[s]
        while i < left[0][s + 1] or j < right[0][s + 1]:
            if j == right[0][s + 1] or (i < left[0][s + 1] and left[1][i] <= right[1][j]):
                first[end], last[end], counts[end] = left[1][i] + 0.0, left[2][i] + 0.0, left[3][i]
                i += 1
            else:
                first[end], last[end], counts[end] = right[1][j], right[2][j], right[3][j]
                j += 1
            if first[end] == first[end]:
                is_whole &= first[end] == np.floor(first[end])
                end += 1
        low, high = shifts[s], shifts[s] if end - head <= MOST_BINS else 63
        while low < high:
            shift, count = (low + high) // 2, 1
            for k in range(np.uint64(head), np.uint64(end - 1)):
                count += _differ(bits[k], bits[k + np.uint64(1)], shift)
            low, high = (shift + 1, high) if count > MOST_BINS else (low, shift)
        kept = head
        for k in range(head + 1, end):
            if _differ(bits[kept], bits[k], low):
                kept += 1
                first[kept], last[kept], counts[kept] = first[k], last[k], counts[k]
            else:
                last[kept], counts[kept] = max(last[kept], last[k]), counts[kept] + counts[k]
        starts[s + 1], shifts[s], whole[s] = kept + (end > head), low, is_whole


@kernel
def _differ(one: np.uint64, other: np.uint64, shift: int) -> Any:
    return (((one ^ other) >> np.uint64(shift)) != 0) | ((one == 0) != (other == 0))
