"""The table that the Gaussian regressions see: one latent score for each observation.

A score starts as the latent variable's mean in its cell. Each round then takes that mean again,
given what a pilot fit predicts from the row's other scores. Tasks derive the table from their own
rows, so it is never stored.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import scipy.sparse as sp
from scipy.special import ndtr, ndtri

from palm_dist.arrays import Array
from palm_dist.engine.passes import Passes
from palm_dist.engine.slabs import Slab
from palm_dist.io.source import Source
from palm_dist.nuisance.regression import regress, with_constant
from palm_dist.sqr.copula.cells import GAP, Cells
from palm_dist.sqr.copula.refinement import Pilot, Steps, refine
from palm_dist.sqr.table.rows import Rows, band_height, bands_of
from palm_dist.sqr.table.tiles import Table, as_dense, as_sparse

NARROW = 0.25  # within such an interval a score has nowhere to go
# A cell with more of its column keeps its score: it would make the column a copy of its neighbours.
# So the zeros of sparse columns stay zeros.
DOMINANT = 0.8
# Among fewer rows, two columns often have the very same ranks by chance, and no noise level lies
# above a correlation of 1. Scores are then drawn within their cells.
FEW_ROWS = 16


@dataclass(frozen=True, eq=False)
class LatentTable:
    """Maps a slab to its scores, less each column's score of zero.

    Attributes
    ----------
    effects : (p, q)
        The regression of the cells' scores on the design.
    """

    cells: Cells
    n_rows: int
    effects: Array
    rounds: tuple[Pilot, ...] = ()

    @classmethod
    def plain(cls, cells: Cells, n_rows: int) -> "LatentTable":
        return cls(cells, n_rows, np.zeros((len(cells), 0)))

    @classmethod
    def of(cls, sample: Passes, cells: Cells, n_rows: int, width: int) -> "LatentTable":
        """With the effects of a design of this `width`, from a pass over a `sample` of the rows."""
        table = cls.plain(cells, n_rows)
        if not (width and table.can_move):
            return table
        gappy = np.flatnonzero(cells.n_observed < table.n_rows)
        found = regress(sample, partial(_cell_scores, cells), width, gappy)
        return replace(table, effects=found.coefficients.T)

    @cached_property
    def can_move(self) -> bool:
        """Whether rounds would change more than tails, or the few non-zeros of a sparse table."""
        cells = self.cells
        ties = self._is_movable[:GAP] & (cells.first == cells.last) & (cells.counts > 1)
        ties &= cells.counts[cells.shares > DOMINANT].sum() < DOMINANT * cells.counts.sum()
        has_gaps = (cells.n_observed < self.n_rows).any()
        return bool(self.n_rows >= FEW_ROWS and (ties.any() or has_gaps))

    def nbytes(self, source: Source) -> int:
        """The size of all the scores, and of the design beside them."""
        cells, design = self.cells, 8 * self.effects.shape[1]
        zeros = cells.counts[(cells.first == 0) & ~self._is_movable[:GAP]].sum() / self.n_rows
        scores = 8 * (len(cells) - zeros) if source.is_sparse else 4 * len(cells)
        return int(len(source) * (scores + design))

    def __call__(self, slab: Slab) -> Slab:
        rows = Rows.of(slab)
        if self.n_rows < FEW_ROWS:
            scores: Table = self._draws(as_dense(rows.values), slab.start)
        elif isinstance(rows.values, np.ndarray):
            scores, start = np.empty(rows.values.shape, np.float32), 0
            for x, design in bands_of(rows):
                scores[start : start + len(x)] = self._dense_scores(x, design)
                start += len(x)
        else:
            scores = sp.vstack([self._sparse_scores(*tile[:2]) for tile in rows.tiles()], "csr")
        if not np.all(kept := slab.aligned.get("kept", True)):  # an empty row stays empty
            scores = sp.diags_array(kept, dtype=scores.dtype, format="csr") @ scores
        return slab._replace(values=as_sparse(scores) if sp.issparse(rows.values) else scores)

    @cached_property
    def _is_movable(self) -> Array:
        cells = self.cells
        return np.asarray(
            (cells.upper - cells.lower > NARROW) & np.append(cells.shares <= DOMINANT, True)
        )

    def _dense_scores(self, x: Array, design: Array) -> Array:
        n, p = x.shape
        pointers, columns = p * np.arange(n + 1), np.tile(np.arange(p, dtype=np.uint32), n)
        found = self.cells.find(x.ravel(), columns)
        return self._scores(found, pointers, columns, design).reshape(n, p)

    def _sparse_scores(self, x: sp.csr_array, design: Array) -> sp.csr_array:
        found = self.cells.find(x.data, x.indices)
        filled = np.flatnonzero(self._is_movable[self.cells.of_zero])
        if self._steps is not None and len(filled):
            # The zeros that may move are stored too. They are marked 1, and the others by more.
            n, d = x.shape[0], len(filled)
            zeros = np.ones(n * d, int), np.tile(filled, n), d * np.arange(n + 1)
            marks = (found + 2 - GAP, x.indices, x.indptr), zeros
            x = sp.csr_array(marks[0], x.shape).maximum(sp.csr_array(marks[1], x.shape))
            found = np.where(x.data == 1, self.cells.of_zero[x.indices], x.data - 2 + GAP)
        scores = self._scores(found, x.indptr.astype(int), x.indices.astype(np.uint32), design)
        layout = (part.astype(np.int32) for part in (x.indices, x.indptr))
        return sp.csr_array((scores.astype(np.float32), *layout), x.shape)

    def _scores(self, found: Array, pointers: Array, columns: Array, design: Array) -> Array:
        """Of the entries of a compressed table, which are in the cells `found`."""
        cells, zeros = self.cells, self.cells.scores[self.cells.of_zero]
        scores = cells.scores[found] - zeros[columns]
        if self._steps is not None:
            x = with_constant(design) if self.effects.size else np.ones((len(design), 1))
            intervals = cells.lower, cells.upper, self._is_movable, zeros
            refine(pointers, columns, found, x, intervals, self._steps, scores)
        return np.asarray(scores)

    def _draws(self, x: Array, start: int) -> Array:
        cells, found = self.cells, self.cells.find(x)
        levels = np.random.default_rng(0).random((self.n_rows, len(cells)))[start : start + len(x)]
        below, above = ndtr(cells.lower[found]), ndtr(cells.upper[found])
        draws = ndtri(below + levels * (above - below))
        return np.asarray(draws * (cells.information > 0))

    @cached_property
    def _steps(self) -> Steps | None:
        if not (self.rounds or self.effects.size):
            return None
        is_seen = self.cells.n_observed >= (1 - DOMINANT) * self.n_rows
        return Steps.of(self.effects, self.rounds, self.cells.scores[self.cells.of_zero], is_seen)


def _cell_scores(cells: Cells, slab: Slab) -> Iterator[tuple[Array, Array]]:
    rows, scores = Rows.of(slab), np.append(cells.scores[:GAP], np.nan)
    for start in range(0, len(rows.design), height := band_height(len(cells))):
        x, design, _ = rows.run(start, start + height)
        yield design, cells.looked_up(scores, x)
