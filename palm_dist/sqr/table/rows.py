"""Some rows of the table, with the design of their covariates."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from palm_dist.arrays import Array
from palm_dist.engine.slabs import Slab
from palm_dist.engine.subsets import Subset
from palm_dist.sqr.table.tiles import Table, as_dense, run_of, tiles

BAND_ENTRIES = 2**18  # of the dense pieces that a slab is worked on in


class Rows(NamedTuple):
    """`values` (n, p) and `design` (n, q). `start` is the position of the first in the table."""

    values: Table
    design: Array
    start: int = 0

    @classmethod
    def of(cls, slab: Slab) -> "Rows":
        design = slab.aligned.get("design", np.empty((slab.values.shape[0], 0)))
        return cls(slab.values, design, slab.start)

    @classmethod
    def fitted(cls, slab: Slab, subset: Subset | None = None) -> "Rows":
        """Those of the slab's rows that are in `subset`, and that the fit does not leave out."""
        slab = slab.take(subset)
        rows, kept = cls.of(slab), slab.aligned.get("kept")
        return rows if kept is None or kept.all() else cls(rows.values[kept], rows.design[kept])

    def run(self, start: int, stop: int) -> "Rows":
        return Rows(run_of(self.values, start, stop), self.design[start:stop], self.start + start)

    def tiles(self) -> Iterator["Rows"]:
        first = 0
        for values in tiles(self.values):
            stop = first + values.shape[0]
            yield Rows(values, self.design[first:stop], self.start + first)
            first = stop


def bands(slab: Slab, columns: Array | None = None) -> Iterator[tuple[Array, Array]]:
    """A few rows at a time, dense and of float64, with their design. Never write to them."""
    rows = Rows.of(slab)
    return bands_of(rows if columns is None else rows._replace(values=rows.values[:, columns]))


def band_height(p: int) -> int:
    return max(16, BAND_ENTRIES // max(p, 1))


def bands_of(rows: Rows) -> Iterator[tuple[Array, Array]]:
    height = band_height(rows.values.shape[1])
    for start in range(0, len(rows.design), height):
        band = as_dense(run_of(rows.values, start, start + height))
        yield np.asarray(band, np.float64), rows.design[start : start + height]
