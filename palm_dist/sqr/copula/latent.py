"""The table that the Gaussian regressions see: one latent score for each observation.

A score starts as the latent variable's mean in its cell. Each round then takes that mean again,
given what a pilot fit predicts from the row's other scores. Tasks derive the table from their own
rows, so it is never stored.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from palm_dist.arrays import Array
from palm_dist.engine.passes import Passes
from palm_dist.engine.slabs import Slab
from palm_dist.io.source import Source
from palm_dist.nuisance.regression import regress, with_constant
from palm_dist.sqr.copula.cells import GAP, Cells
from palm_dist.sqr.copula.normal import truncated_draws, truncated_means
from palm_dist.sqr.table.rows import bands
from palm_dist.sqr.table.tiles import as_sparse

NARROW = 0.25  # within such an interval a score has nowhere to go
# A cell with more of its column keeps its score: it would make the column a copy of its neighbours.
# So the zeros of sparse columns stay zeros.
DOMINANT = 0.8
LEAST_VARIANCE = 0.05
# Among fewer rows, two columns often have the very same ranks by chance, and no noise level lies
# above a correlation of 1. Scores are then drawn within their cells.
FEW_ROWS = 16


class Pilot(NamedTuple):
    """A pilot's regressions among the scores' residuals, (p, p), and the variance they explain."""

    slopes: sp.csr_array
    explained: Array


@dataclass(frozen=True, eq=False)
class LatentTable:
    """Maps a slab to its scores, less each column's score of zero.

    Attributes
    ----------
    effects : (p, q)
        The regression of the cells' scores on the design.
    rounds
        Conditional means overstate a dependence, as much as the cells' own means understate it.
        So each round goes 1 / (1 + σ) of the way between them, where σ is the conditional
        standard deviation. As in a square-root Kalman filter, that leaves the covariances right
        to first order without adding noise. The first goes all the way, since its pilot saw only
        the cells' means.
    """

    cells: Cells
    n_rows: int
    effects: Array
    rounds: tuple[Pilot, ...] = ()

    @classmethod
    def plain(cls, cells: Cells, n_rows: int) -> "LatentTable":
        return cls(cells, n_rows, np.zeros((len(cells), 0)))

    @classmethod
    def of(cls, passes: Passes, cells: Cells, width: int) -> "LatentTable":
        """With the effects of a design of this `width`, which take a pass."""
        table = cls.plain(cells, len(passes.source))
        if not (width and table.can_move):
            return table
        gappy = np.flatnonzero(cells.n_observed < table.n_rows)
        found = regress(passes, partial(_cell_scores, cells), width, gappy)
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
        cells, design = self.cells, 8 * self.n_rows * int(self.effects.shape[1])
        zeros = cells.counts[(cells.first == 0) & ~self._is_movable[:GAP]].sum()
        return design + int(
            12 * (self.n_rows * len(cells) - zeros)
            if source.is_sparse
            else 8 * self.n_rows * len(cells)
        )

    def __call__(self, slab: Slab) -> Slab:
        parts = (self._scores(*band) for band in bands(slab))
        if self.n_rows < FEW_ROWS:
            parts = (self._draws(x, slab.start) for x, _ in bands(slab))
        if isinstance(slab.values, np.ndarray):
            scores = np.vstack(list(parts))
        else:
            scores = sp.vstack([as_sparse(part) for part in parts], format="csr")
        if "kept" in slab.aligned:  # an empty row stays empty
            scores = sp.diags_array(1.0 * slab.aligned["kept"], format="csr") @ scores
        return slab._replace(values=scores)

    @cached_property
    def _is_movable(self) -> Array:
        cells = self.cells
        return np.asarray(
            (cells.upper - cells.lower > NARROW) & np.append(cells.shares <= DOMINANT, True)
        )

    def _scores(self, x: Array, design: Array) -> Array:
        cells, found = self.cells, self.cells.find(x)
        scores = cells.scores[found]
        if self.rounds or self.effects.size:
            self._refine(scores, found, design)
        scores -= cells.scores[cells.find(np.zeros(len(cells)))]
        return np.asarray(scores)

    def _draws(self, x: Array, start: int) -> Array:
        cells, found = self.cells, self.cells.find(x)
        levels = np.random.default_rng(0).random((self.n_rows, len(cells)))[start : start + len(x)]
        draws = truncated_draws(cells.lower[found], cells.upper[found], levels)[0]
        return np.asarray(draws * (cells.information > 0))

    def _refine(self, scores: Array, found: Array, design: Array) -> None:
        cells, flat = self.cells, scores.reshape(-1)
        moving = np.flatnonzero(self._is_movable[found])
        own, columns = found.ravel()[moving], moving % len(cells)
        bounds = cells.lower[own], cells.upper[own]
        expected, variances, start = np.zeros(()), np.ones(len(cells)), flat[moving]
        if self.effects.size:
            expected = with_constant(design) @ self.effects.T
            variances -= (self.effects[:, 1:] ** 2).sum(axis=1)
            deviations = np.sqrt(np.maximum(variances, LEAST_VARIANCE))[columns]
            flat[moving] = start = truncated_means(*bounds, expected.ravel()[moving], deviations)
        is_seen = cells.n_observed >= (1 - DOMINANT) * self.n_rows
        for k, (slopes, explained) in enumerate(self.rounds, 1):
            means = (expected + (scores - expected) @ slopes.T).ravel()[moving]
            deviations = np.sqrt(np.maximum(variances - explained, LEAST_VARIANCE))[columns]
            way = is_seen[columns] / (1 + deviations * (k > 1))
            flat[moving] = start + way * (truncated_means(*bounds, means, deviations) - start)


def _cell_scores(cells: Cells, slab: Slab) -> Iterator[tuple[Array, Array]]:
    for x, design in bands(slab):
        yield design, np.where(np.isnan(x), np.nan, cells.scores[cells.find(x)])
