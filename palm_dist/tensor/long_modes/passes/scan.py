"""Look through all the pairs outside a working set for those that would enter the graph."""

from typing import NamedTuple

import numpy as np

from palm_dist.arrays import Array, true_places
from palm_dist.tensor.algebra.machine import blocks_of
from palm_dist.tensor.data.pair_scales import PairScales
from palm_dist.tensor.long_modes.chebyshev import LANES
from palm_dist.tensor.long_modes.passes.slices import Factors
from palm_dist.tensor.long_modes.spectra import Columns
from palm_dist.tensor.long_modes.working_set import Entries

# A pair is taken once its gradient passes this share of its α, for it may yet pass all of it.
NEAR = 0.8
# A task holds a tile of this many entries at most. Each forms R anew, so tiles are wide.
TILE_ENTRIES, WIDEST = 2**25, 1024


class Gradient(NamedTuple):
    """In one mode, over m_k: `data_weight` · sym(R_(k) Y_(k)ᵀ) − `barrier`; and the pairs' α."""

    mode: int
    factors: Factors
    data_weight: float
    barrier: Columns | None
    alpha: float
    pair_scales: PairScales | None


class Block(NamedTuple):
    """Columns from `start` on. Each may bring in its `quotas` of pairs that are not `members`."""

    gradient: Gradient
    start: int
    members: Entries
    quotas: Array

    @property
    def columns(self) -> slice:
        return slice(self.start, self.start + len(self.quotas))

    @property
    def label(self) -> str:
        return f"mode{self.gradient.mode}_scan"


class ScannedPairs(NamedTuple):
    """Pairs below the diagonal, with the size of their gradient and their α."""

    rows: Array
    columns: Array
    gradients: Array
    alphas: Array


def column_blocks(size: int, tile_entries: int = TILE_ENTRIES) -> list[tuple[int, int]]:
    width = WIDEST if size <= WIDEST or size > 4 * WIDEST else WIDEST // 2
    width = min(width, max(1, tile_entries // size // LANES) * LANES)
    return [(start, min(start + width, size)) for start in range(0, size, width)]


def candidates(products: Array, block: Block) -> ScannedPairs:
    """Each column's best pairs, from its `Slices.product_columns`."""
    (mode, _, data_weight, barrier, alpha, pair_scales), start, members, quotas = block
    stop = start + len(quotas)
    tile = products * data_weight
    if barrier is not None:
        tile -= barrier(start, stop)

    def alphas(rows: Array, columns: Array) -> Array:
        return alpha * (np.ones(1) if pair_scales is None else pair_scales(mode, rows, columns))

    for run in blocks_of(len(tile), 4 * len(quotas)):  # the levels take a few such arrays
        rows, columns = np.c_[run], np.arange(min(run.stop, len(quotas)))
        sizes = np.abs(tile[run, : len(columns)])
        levels = alphas(start + rows, start + columns).astype(tile.dtype)
        is_near = (sizes > NEAR * levels) & (rows > columns)
        tile[run] = -np.inf
        np.subtract(sizes, levels, out=tile[run, : len(columns)], where=is_near)
    excess = tile
    below = members.columns > members.rows
    excess[members.columns[below] - start, members.rows[below] - start] = -np.inf
    bars = np.full(len(quotas), np.finfo(excess.dtype).min)
    for column in np.flatnonzero((excess >= bars).sum(axis=0, dtype=np.int32) > quotas):
        bars[column] = np.partition(excess[:, column], -quotas[column])[-quotas[column]]
    rows, columns = true_places(excess >= bars)
    levels = np.broadcast_to(alphas(rows + start, columns + start), rows.shape)
    return ScannedPairs(rows + start, columns + start, excess[rows, columns] + levels, levels)
