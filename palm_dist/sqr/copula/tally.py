"""How often each value occurs in each column. Tallies add up exactly, however the rows are cut."""

from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from palm_dist.arrays import Array
from palm_dist.engine.slabs import Slab
from palm_dist.sqr.table.tiles import Table, tiles

# A column with more distinct values is binned by the leading bits of its floats. That leaves
# several bins to a cell of `Cells`, whatever the column's scale and offset.
MOST_BINS = 1024
_APART = 65  # more than a float has bits, so that no shift joins the two


@dataclass(frozen=True)
class Tally:
    """Bins of values, sorted by column and then by value. Zero always has a bin of its own.

    Attributes
    ----------
    columns, first, last, counts : (bins,)
        Each bin's column, its least and greatest value, and how many values it holds.
    shifts : (p,)
        How many trailing bits the values of one bin may differ in.
    whole : (p,)
        Whether all the column's values are whole numbers.
    """

    n_rows: int
    columns: Array
    first: Array
    last: Array
    counts: Array
    shifts: Array
    whole: Array

    @classmethod
    def of(cls, tile: Table) -> "Tally":
        n, p = tile.shape
        if isinstance(tile, np.ndarray):
            ordered = np.sort(np.add(tile.T, 0.0, order="C"), axis=1)  # −0 becomes 0
            is_new = np.ones((p, n), bool)
            is_new[:, 1:] = ordered[:, 1:] != ordered[:, :-1]
            starts = np.flatnonzero(is_new)
            columns, values = starts // n, ordered.ravel()[starts]
            counts = np.diff(starts, append=n * p)
        else:
            columns, values = np.append(tile.indices, np.arange(p)), np.pad(tile.data, (0, p))
            counts = np.append(np.ones(tile.nnz, int), n - np.bincount(tile.indices, minlength=p))
        held = (counts > 0) & ~np.isnan(values)
        columns, values, counts = columns[held], values[held], counts[held]
        whole = np.bincount(columns, values != np.rint(values), p) == 0
        return cls(n, columns, values, values, counts, np.zeros(p, int), whole)._binned()

    def __add__(self, other: "Tally") -> "Tally":
        names = ("columns", "first", "last", "counts")
        columns, first, last, counts = (
            np.concatenate([getattr(self, name), getattr(other, name)]) for name in names
        )
        n, shifts = self.n_rows + other.n_rows, np.maximum(self.shifts, other.shifts)
        return Tally(n, columns, first, last, counts, shifts, self.whole & other.whole)._binned()

    @cached_property
    def n_observed(self) -> Array:
        return np.bincount(self.columns, self.counts, len(self.whole)).astype(np.int64)

    def _binned(self) -> "Tally":
        """Sort the bins, and join them with the least shift that leaves few enough."""
        if not len(self.counts):
            return self
        keys = self.columns.astype(complex)
        keys.imag = self.first
        order = np.argsort(keys, kind="stable")  # which only merges runs that are sorted already
        columns, first, p = self.columns[order], self.first[order], len(self.whole)
        bits = first.view(np.uint64)
        differing = bits[1:] ^ bits[:-1]
        heights = np.frexp(differing & ~(differing >> 1))[1]  # the highest bit that differs
        heights[(columns[1:] != columns[:-1]) | ((first[1:] == 0) != (first[:-1] == 0))] = _APART
        heights = np.append(_APART, heights)
        levels = np.bincount(columns * (_APART + 1) + heights, minlength=p * (_APART + 1))
        joined = levels.reshape(p, -1).cumsum(axis=1)
        shifts = np.maximum(self.shifts, (joined[:, -1:] - joined > MOST_BINS).sum(axis=1))
        starts = np.flatnonzero(heights > shifts[columns])
        last = np.maximum.reduceat(self.last[order], starts)
        counts = np.add.reduceat(self.counts[order], starts)
        return Tally(self.n_rows, columns[starts], first[starts], last, counts, shifts, self.whole)


def tally_of(slab: Slab) -> Tally:
    return reduce(Tally.__add__, map(Tally.of, tiles(slab.values)))
