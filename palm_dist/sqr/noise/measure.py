"""The passes that measure the noise, on what the covariates leave of each column."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import starmap
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from palm_dist.arrays import Array
from palm_dist.engine.passes import Passes
from palm_dist.engine.slabs import Slab
from palm_dist.engine.sums import add, pairwise_sum
from palm_dist.nuisance.regression import Regression, regress, with_constant
from palm_dist.sqr.families import Family
from palm_dist.sqr.noise.spectrum import (
    NEGLIGIBLE,
    BlockSums,
    block_sums,
    doublings,
    spectral_loadings,
)
from palm_dist.sqr.solver.problem import LEAST_UNEXPLAINED, Problem
from palm_dist.sqr.table.margins import Margins
from palm_dist.sqr.table.rows import Rows, band_height
from palm_dist.sqr.table.tiles import Table, as_dense, as_sparse, entrywise
from palm_dist.stats.autocorrelation import mean_product

# A column's variance is compared with those of this many groups of the others. Its neighbours in
# the graph are in few of them, so the median shows only what the whole row shares.
GROUPS = 8


@dataclass(frozen=True)
class Noise:
    """By what factors the variance of each pair's correlation exceeds that of independent rows.

    Attributes
    ----------
    spectral : (p, k)
        Autocorrelation gives τ_st = 1 + spectral_s · spectral_t.
    by_design, by_row : (p, q) and (p, 1 or 0)
        Variances that move together give κ_st = 1 + the larger of the same two products: for the
        part that follows the covariates, and for a scale that the row shares.
    cyclic : (p, 1 or 0)
        Cycles that were left in may add cyclic_s · cyclic_t to a correlation, whatever n is.
    """

    spectral: Array
    by_design: Array
    by_row: Array
    cyclic: Array

    @classmethod
    def assumed(cls, p: int) -> "Noise":
        none = np.empty((p, 0))
        return cls(none, none, none, none)

    def autocorrelation(self, sources: Array, targets: Array) -> Array | float:
        return 1 + _products(self.spectral, sources, targets)

    def shared_variance(self, sources: Array, targets: Array) -> Array | float:
        by_design, by_row = (_products(x, sources, targets) for x in (self.by_design, self.by_row))
        return 1 + np.maximum(by_design, by_row)

    @cached_property
    def means(self) -> tuple[float, float]:
        """τ and κ, on average over the pairs."""
        tau, *kappas = (
            max(mean_product(x), 0) for x in (self.spectral, self.by_design, self.by_row)
        )
        return 1 + tau, 1 + max(kappas)


class Peaks(NamedTuple):
    """Some `cosines` along the `rows` of the table, which are in the order of time."""

    rows: Array
    cosines: Array

    def sums(self, r: Table, start: int) -> Array:
        """Shape (cosines, p), for the rows from `start` on. The cosines are orthonormal."""
        ranks = np.flatnonzero((self.rows >= start) & (self.rows < start + r.shape[0]))
        basis = np.zeros((len(self.cosines), r.shape[0]))
        angles = np.pi / len(self.rows) * np.outer(self.cosines, ranks + 0.5)
        basis[:, self.rows[ranks] - start] = np.sqrt(2 / len(self.rows)) * np.cos(angles)
        return np.asarray(basis @ r)


def regress_roots(passes: Passes, family: Family, centre: Array | float, width: int) -> Regression:
    """Of each z less its mean, on the design, in one pass. A `centre` near it saves digits."""
    found = regress(passes, partial(_roots, family, centre), width)
    return found._replace(means=np.zeros_like(found.means))


def adjusted(problem: Problem, regression: Regression) -> Problem:
    """With the σ that the design leaves, and the loadings on it."""
    margins = problem.margins
    unexplained = np.maximum(1 - regression.explained * margins.inverse_std**2, LEAST_UNEXPLAINED)
    left = replace(margins, squares=margins.squares * unexplained)
    return replace(problem, margins=left, loadings=(regression.effects * left.inverse_std).T)


def measure(
    passes: Passes, problem: Problem, regression: Regression | None, peaks: Peaks | None
) -> tuple[Margins, Noise]:
    """One pass. With covariates, the margins' skewness and kurtosis become the residuals'."""
    margins, (n, p) = problem.margins, passes.source.shape
    groups, by_design = column_groups(margins, GROUPS), np.empty((p, 0))
    fitted = None if regression is None else regression.coefficients
    arguments = problem, fitted, groups, doublings(n, p), peaks
    sums: _Sums = passes.reduce("noise", _measure, *arguments)
    if regression is not None:
        cubes, fourths = sums.cubes * margins.std**3, sums.fourths * margins.std**4
        margins = replace(margins, cubes=cubes, fourths=fourths)
        centred = sums.with_design[:, 1:] - np.outer(sums.with_design[:, 0], regression.centre)
        by_design = centred @ regression.whitening / margins.n_rows
    shift = _shift(problem)
    energy = np.where(margins.varies, sums.with_design[:, 0] + n * shift**2, 0.0)
    spectral = spectral_loadings(sums.blocks, n, shift, np.where(energy > 1e-9 * n, energy, 0.0))
    cyclic = np.empty((p, 0))
    if peaks is not None:  # each is a band of its own
        excess = np.maximum(sums.at_peaks.T**2 - 1, 0.0)
        spectral = np.hstack([spectral, excess * np.sqrt(n) / len(peaks.rows)])
        cyclic = np.sqrt(excess.sum(axis=1, keepdims=True) / len(peaks.rows))
    by_row = _row_scale(sums, shift, groups, margins.kurtosis, margins.n_rows)
    return margins, Noise(spectral, by_design, by_row, cyclic)


def column_groups(margins: Margins, count: int) -> Array:
    """Shape (p, groups): the columns that vary, dealt out regardless of their order and units."""
    varying = np.flatnonzero(margins.varies)
    ranked = varying[np.argsort(margins.kurtosis[varying].astype(np.float32), kind="stable")]
    groups = np.zeros((len(margins.mean), min(count, len(ranked))))
    groups[ranked, np.arange(len(ranked)) % count] = 1.0
    return groups


class _Sums(NamedTuple):
    """Over the rows, of the standardised residuals r and their squares, each plus a constant.

    `with_design` holds the squares times (1, w), and `with_groups` each of r and its square times
    their own sums over the groups of columns.
    """

    with_design: Array
    with_groups: Array
    cubes: Array
    fourths: Array
    blocks: list[BlockSums]
    at_peaks: Array


def _products(loadings: Array, sources: Array, targets: Array) -> Array | float:
    if not loadings.shape[1]:
        return 0.0
    return np.asarray(np.einsum("...k,...k->...", loadings[sources], loadings[targets]).clip(0))


def _row_scale(sums: _Sums, shift: Array, groups: Array, kurtosis: Array, n: int) -> Array:
    """The loadings on one factor that all the squared residuals share, if there is one."""
    varies = groups.any(axis=1)
    if varies.sum() < 2:
        return np.empty((len(shift), 0))
    others = groups.sum(axis=0) - groups
    means, own = (shift, sums.with_design[:, 0] / n), (1.0, kurtosis[:, None] - 1)
    correlations, covariances = (
        (total / n - np.outer(mean, mean @ groups) - variance * groups) / np.maximum(others, 1)
        for total, mean, variance in zip(sums.with_groups, means, own, strict=True)
    )
    # The squares of normal columns with correlation ρ have covariance 2ρ², with no shared scale.
    ranked = np.sort(np.where(others > 0, covariances - 2 * correlations**2, np.inf), axis=1)
    rows, count = np.arange(len(ranked)), (others > 0).sum(axis=1)
    excess = varies * (ranked[rows, (count - 1) // 2] + ranked[rows, count // 2]) / 2
    common = excess[varies].mean()
    if common < max(NEGLIGIBLE, 2 * excess[varies].std() / np.sqrt(varies.sum())):
        return np.empty((len(shift), 0))
    # A column's own kurtosis is three times the κ that its scale can give it.
    return np.asarray(np.clip(excess / np.sqrt(common), 0, np.sqrt(kurtosis / 2))[:, None])


def _stays_sparse(problem: Problem) -> bool:
    return not problem.n_covariates and problem.stays_sparse(False)


def _shift(problem: Problem) -> Array:
    """The constant by which `_standardised` exceeds r, so that zeros stay zeros."""
    return np.asarray(problem.margins.mean * problem.margins.inverse_std * _stays_sparse(problem))


def _roots(family: Family, centre: Array | float, slab: Slab) -> Iterator[tuple[Array, Table]]:
    for values, design, _ in Rows.fitted(slab).tiles():
        z = entrywise(family.root, values)
        yield design, z - centre if isinstance(z, np.ndarray) else z


def _measure(
    slab: Slab,
    problem: Problem,
    fitted: Array | None,
    groups: Array,
    count: int,
    peaks: Peaks | None,
) -> _Sums:
    def summed(start: int, x: Array, r: Table, squares: Table) -> _Sums:
        cubes = fourths = np.empty(0)
        if fitted is not None:
            cubes, fourths = (np.einsum("ij,ij->j", squares, part) for part in (r, squares))
        with_groups = np.array([r.T @ (r @ groups), squares.T @ (squares @ groups)])
        at_peaks = np.empty(0) if peaks is None else peaks.sums(r, start)
        blocks = block_sums(r, start, count)
        return _Sums(squares.T @ x, with_groups, cubes, fourths, blocks, at_peaks)

    total: _Sums = pairwise_sum(add, starmap(summed, _residual_tiles(slab, problem, fitted)))
    return total


def _residual_tiles(
    slab: Slab, problem: Problem, fitted: Array | None
) -> Iterator[tuple[int, Array, Table, Table]]:
    """For a few rows at a time: their first position, (1, w), and `_standardised`."""
    kept, tiles = slab.aligned.get("kept"), Rows.of(slab).tiles()
    if not _stays_sparse(problem):
        step = max(128, band_height(slab.values.shape[1]))
        rows = Rows.of(slab)
        tiles = (rows.run(start, start + step) for start in range(0, len(rows.design), step))
    for values, design, start in tiles:
        r, squares = _standardised(values, problem, x := with_constant(design), fitted)
        if kept is not None and isinstance(r, np.ndarray):
            left_out = ~kept[start - slab.start :][: len(x)]
            r[left_out] = squares[left_out] = 0.0
        yield start, x, r, squares


def _standardised(
    values: Table, problem: Problem, x: Array, fitted: Array | None
) -> tuple[Table, Table]:
    """r + `_shift`, and r² less the square of that shift."""
    margins, root = problem.margins, problem.family.root
    if _stays_sparse(problem):
        z = as_sparse(values)
        r = root(z.data) * margins.inverse_std[z.indices]
        squares = r * (r - 2 * _shift(problem)[z.indices])
        r, squares = (sp.csr_array((data, z.indices, z.indptr), z.shape) for data in (r, squares))
        return r, squares
    r = as_dense(entrywise(root, values.astype(float, copy=False))) - margins.mean
    if fitted is not None:
        r -= x @ fitted
    r *= margins.inverse_std
    return r, r * r
