"""Some rows of the table, with the design of their covariates."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from palm_dist.arrays import Array
from palm_dist.engine.slabs import Slab
from palm_dist.engine.subsets import Subset
from palm_dist.sqr.table.tiles import Table, as_dense, tiles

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

    def tiles(self) -> Iterator["Rows"]:
        first = 0
        for values in tiles(self.values):
            stop = first + values.shape[0]
            yield Rows(values, self.design[first:stop], self.start + first)
            first = stop


def bands(slab: Slab, columns: Array | None = None) -> Iterator[tuple[Array, Array]]:
    """A few rows at a time, dense and of float64, with their design. Never write to them."""
    values, design = (
        slab.values if columns is None else slab.values[:, columns],
        Rows.of(slab).design,
    )
    height = max(16, BAND_ENTRIES // max(values.shape[1], 1))
    for start in range(0, values.shape[0], height):
        band = as_dense(values[start : start + height])
        yield np.asarray(band, np.float64), design[start : start + height]
