"""The passes that measure the noise, on what the covariates leave of each column."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import starmap
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from palm_dist.arrays import Array
from palm_dist.engine.passes import Passes
from palm_dist.engine.slabs import Slab
from palm_dist.engine.sums import add, pairwise_sum
from palm_dist.sqr.design.margins import Margins
from palm_dist.sqr.design.rows import Rows, with_constant
from palm_dist.sqr.design.tiles import Table, as_dense, as_sparse, entrywise
from palm_dist.sqr.noise.spectrum import (
    NEGLIGIBLE,
    BlockSums,
    block_sums,
    doublings,
    spectral_loadings,
)
from palm_dist.sqr.solver.problem import LEAST_UNEXPLAINED, Problem
from palm_dist.stats.lines import LEADING_ROWS, Series, periods_in
from palm_dist.stats.series import mean_product, sinusoids

# A column's variance is compared with those of this many groups of the others. Its neighbours in
# the graph are in few of them, so the median shows only what the whole row shares.
GROUPS = 8
RESIDUAL_ENTRIES = 2**17  # a sparse tile is made dense so much at a time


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
    periods, cyclic : (k,) and (p, 1 or 0)
        Cycles along the rows, and the root of their share of each column's variance. They can add
        up to cyclic_s · cyclic_t to a correlation.
    """

    spectral: Array
    by_design: Array
    by_row: Array
    cyclic: Array
    periods: Array

    @classmethod
    def assumed(cls, p: int) -> "Noise":
        none = np.empty((p, 0))
        return cls(none, none, none, none, np.empty(0))

    def autocorrelation(self, sources: Array, targets: Array) -> Array | float:
        return 1 + _products(self.spectral, sources, targets)

    def shared_variance(self, sources: Array, targets: Array) -> Array | float:
        by_design, by_row = (_products(x, sources, targets) for x in (self.by_design, self.by_row))
        return 1 + np.maximum(by_design, by_row)

    def bias(self, sources: Array, targets: Array) -> Array | float:
        return _products(self.cyclic, sources, targets)

    @property
    def cyclic_roots(self) -> Array | None:
        """`cyclic` as a vector, if there is a cycle."""
        return self.cyclic[:, 0] if self.cyclic.size else None

    @cached_property
    def means(self) -> tuple[float, float]:
        """τ and κ, on average over the pairs."""
        tau, *kappas = (
            max(mean_product(x), 0) for x in (self.spectral, self.by_design, self.by_row)
        )
        return 1 + tau, 1 + max(kappas)


class Projection(NamedTuple):
    """With x = (1, w): the means of x xᵀ, and of x times each centred z. Also each row's depth."""

    gram: Array
    products: Array
    depths: Array | None

    @property
    def coefficients(self) -> Array:
        return np.asarray(np.linalg.pinv(self.gram, 1e-10, hermitian=True) @ self.products)

    @property
    def whitening(self) -> Array:
        """Takes x to columns that are centred and orthonormal."""
        mean = self.gram[0, 1:]
        variances, directions = np.linalg.eigh(self.gram[1:, 1:] - np.outer(mean, mean))
        scaled = directions[:, variances > 1e-10] / np.sqrt(variances[variances > 1e-10])
        return np.vstack([-mean @ scaled, scaled])

    def applied_to(self, problem: Problem) -> Problem:
        """With the σ that the design leaves, and the loadings on it."""
        margins, coefficients = problem.margins, self.coefficients
        explained = (coefficients * self.products).sum(axis=0) * margins.inverse_std**2
        left = replace(
            margins, squares=margins.squares * np.maximum(1 - explained, LEAST_UNEXPLAINED)
        )
        return replace(problem, margins=left, loadings=(coefficients[1:] * left.inverse_std).T)


def project(passes: Passes, problem: Problem) -> Projection:
    """Regress each column on the design, in one pass."""
    (gram, products), depths = passes.reduce("covariates", _project, problem, combine=_joined)
    n = problem.margins.n_rows
    return Projection(gram / n, products / n, np.concatenate(depths) if depths else None)


def measure(
    passes: Passes, problem: Problem, projection: Projection | None
) -> tuple[Margins, Noise]:
    """One pass. With covariates, the margins' skewness and kurtosis become the residuals'."""
    margins, (n, p) = problem.margins, passes.source.shape
    varying = np.flatnonzero(margins.varies)
    # Dealt out by a figure that depends on neither the columns' order nor their units.
    ranked = varying[np.argsort(margins.kurtosis[varying].astype(np.float32), kind="stable")]
    groups = np.zeros((p, min(GROUPS, len(ranked))))
    groups[ranked, np.arange(len(ranked)) % GROUPS] = 1.0
    fitted = None if projection is None else projection.coefficients
    sums: _Sums = passes.reduce("noise", _measure, problem, fitted, groups, doublings(n, p))
    by_design = np.empty((p, 0))
    if projection is not None:
        cubes, fourths = sums.cubes * margins.std**3, sums.fourths * margins.std**4
        margins = replace(margins, cubes=cubes, fourths=fourths)
        by_design = sums.with_design @ projection.whitening / margins.n_rows
    shift = _shift(problem)
    energy = np.where(margins.varies, sums.with_design[:, 0] + n * shift**2, 0.0)
    return margins, Noise(
        spectral_loadings(sums.blocks, n, shift, np.where(energy > 1e-9 * n, energy, 0.0)),
        by_design,
        _row_scale(sums, shift, groups, margins.kurtosis, margins.n_rows),
        np.empty((p, 0)),
        periods_in(sums.series.values),
    )


def with_cycles(
    passes: Passes, problem: Problem, projection: Projection | None, noise: Noise
) -> Noise:
    """With each column's share of the `periods`, from one more pass."""
    fitted = None if projection is None else projection.coefficients
    gram, products = passes.reduce("cycles", _on_waves, problem, fitted, noise.periods)
    explained = (products * (np.linalg.pinv(gram, 1e-6, hermitian=True) @ products)).sum(axis=0)
    shares = (explained - products[0] ** 2 / gram[0, 0] - 2 * len(noise.periods)) / gram[0, 0]
    return replace(noise, cyclic=np.sqrt(shares.clip(0, 1))[:, None])


class _Sums(NamedTuple):
    """Over the rows, of the standardised residuals r and their squares, each plus a constant.

    `with_design` holds the squares times (1, w), and `with_groups` each of r and its square times
    their own sums over the groups of columns. `series` holds those of r, in the leading rows.
    """

    with_design: Array
    with_groups: Array
    cubes: Array
    fourths: Array
    blocks: list[BlockSums]
    series: Series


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


def _project(slab: Slab, problem: Problem) -> tuple[list[Array], list[Array]]:
    mean, width = problem.margins.mean, Rows.of(slab).design.shape[1] + 1
    gram, products = np.zeros((width, width)), np.zeros((width, len(mean)))
    for values, design, _ in Rows.fitted(slab).tiles():
        x, z = with_constant(design), entrywise(problem.family.root, values)
        gram += x.T @ x
        if isinstance(z, np.ndarray):
            products += x.T @ (z - mean)
        else:
            products += x.T @ z - np.outer(x.sum(axis=0), mean)
    return [gram, products], [slab.aligned["depth"]] if "depth" in slab.aligned else []


def _joined(
    left: tuple[list[Array], ...], right: tuple[list[Array], ...]
) -> tuple[list[Array], ...]:
    return add(left[0], right[0]), left[1] + right[1]


def _measure(
    slab: Slab, problem: Problem, fitted: Array | None, groups: Array, count: int
) -> _Sums:
    def summed(start: int, x: Array, r: Table, squares: Table) -> _Sums:
        cubes = fourths = np.empty(0)
        if fitted is not None:
            cubes, fourths = (np.einsum("ij,ij->j", squares, part) for part in (r, squares))
        totals = r @ groups
        with_groups = np.array([r.T @ totals, squares.T @ (squares @ groups)])
        series = Series(totals[: max(LEADING_ROWS - start, 0)].copy())
        blocks = block_sums(r, start, count)
        return _Sums(squares.T @ x, with_groups, cubes, fourths, blocks, series)

    total: _Sums = pairwise_sum(add, starmap(summed, _residual_tiles(slab, problem, fitted)))
    return total


def _on_waves(slab: Slab, problem: Problem, fitted: Array | None, periods: Array) -> list[Array]:
    """With w a constant and the sinusoids: Σ w wᵀ and Σ w rᵀ, over the leading rows."""
    width = 1 + 2 * len(periods)
    totals = [np.zeros((width, width)), np.zeros((width, slab.values.shape[1]))]
    for start, x, r, _ in _residual_tiles(slab, problem, fitted):
        if start >= LEADING_ROWS:
            break
        rows = start + np.arange(len(x))
        waves = with_constant(sinusoids(rows, periods)) * (rows < LEADING_ROWS)[:, None]
        totals = add(totals, [waves.T @ waves, waves.T @ r])
    return totals


def _residual_tiles(
    slab: Slab, problem: Problem, fitted: Array | None
) -> Iterator[tuple[int, Array, Table, Table]]:
    """For a few rows at a time: their first position, (1, w), and `_standardised`."""
    kept, tiles = slab.aligned.get("kept"), Rows.of(slab).tiles()
    if not _stays_sparse(problem):
        step = max(128, RESIDUAL_ENTRIES // slab.values.shape[1])
        tiles = (
            Rows(values[i : i + step], design[i : i + step], start + i)
            for values, design, start in tiles
            for i in range(0, len(design), step)
        )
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
    r = root(as_dense(values)) - margins.mean
    if fitted is not None:
        r -= x @ fitted
    r *= margins.inverse_std
    return r, r * r
