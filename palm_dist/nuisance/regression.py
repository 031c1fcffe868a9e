"""The one least-squares pass: each entry of the samples on the columns of a design."""

import itertools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from palm_dist.arrays import Array
from palm_dist.engine.passes import Passes
from palm_dist.engine.slabs import Slab
from palm_dist.engine.sums import add, pairwise_sum

# Some rows at a time: their design (n, q), and their values (n, entries), dense or sparse.
Blocks = Callable[[Slab], Iterable[tuple[Array, Any]]]

COLLINEAR = 1e-10  # a variance, in a design whose columns have about 1
# An entry with gaps has a Gram matrix of its own. One pass sums so many of their elements.
GRAM_ELEMENTS = 2**23


class Regression(NamedTuple):
    """Over `n_rows` rows, whose design has the mean `centre` and the `covariance` (q, q).

    Attributes
    ----------
    means : (entries,)
        Each entry's fitted value at the `centre`.
    effects : (q, entries)
    variances : (entries,)
        Of the residuals, to the rounding of the values' squares.
    """

    n_rows: float
    centre: Array
    covariance: Array
    means: Array
    effects: Array
    variances: Array

    @property
    def whitening(self) -> Array:
        """Shape (q, rank). It takes the centred design to orthonormal columns."""
        return whitening_of(self.covariance)

    @property
    def coefficients(self) -> Array:
        """Shape (1 + q, entries): on a constant, and on the design as it is."""
        return np.vstack([self.means - self.centre @ self.effects, self.effects])

    @property
    def explained(self) -> Array:
        """The variance of each entry's fitted values."""
        return np.asarray(np.einsum("qe,qe->e", self.covariance @ self.effects, self.effects))


def regress(passes: Passes, blocks: Blocks, width: int, gappy: Array | None = None) -> Regression:
    """For a design of this `width`. The entries `gappy` may hold NaN, and use their other rows."""
    gappy = np.empty(0, int) if gappy is None else gappy
    shared, step = passes.runner.share(blocks), max(1, GRAM_ELEMENTS // (width + 1) ** 2)
    found: Any = None
    for group in np.split(gappy, range(step, len(gappy), step)):
        gram, products, squares, absent = passes.reduce("regression", _sums, shared, group)
        found = found or _complete(gram, products, squares)
        if len(group):
            _refit_gappy(found, group, gram - absent, products[:, group], squares[group])
    regression: Regression = found
    return regression


def whitening_of(covariance: Array, least: float = COLLINEAR) -> Array:
    """Shape (q, rank), for the directions with more than the `least` variance."""
    variances, directions = np.linalg.eigh(covariance)
    kept = directions[:, variances > least]
    # Among equal variances, as of balanced groups, rounding turns the eigenvectors. This undoes it.
    turn, triangle = np.linalg.qr(kept.T @ np.random.default_rng(0).random(kept.shape))
    turn = turn * np.copysign(1.0, triangle.diagonal())
    return np.asarray(kept / np.sqrt(variances[variances > least]) @ turn)


def residuals_of(values: Array, columns: Array) -> Array:
    """What a constant and the `columns` leave of `values`, which are in memory."""
    centred, columns = values - values.mean(axis=0), columns - columns.mean(axis=0)
    if columns.size:
        centred -= columns @ (np.linalg.pinv(columns, np.sqrt(COLLINEAR)) @ centred)
    return np.asarray(centred)


def with_constant(design: Array) -> Array:
    return np.column_stack([np.ones(len(design)), design])


def _complete(gram: Array, products: Array, squares: Array) -> Regression:
    count = gram[0, 0]
    centre, means = gram[0, 1:] / count, products[0] / count
    covariance = gram[1:, 1:] / count - np.outer(centre, centre)
    with np.errstate(invalid="ignore", over="ignore"):  # the next pass names such a value
        white = whitening_of(covariance)
        slopes = white.T @ (products[1:] / count - np.outer(centre, means))
        variances = squares / count - means**2 - np.square(slopes).sum(axis=0)
        return Regression(count, centre, covariance, means, white @ slopes, variances.clip(0))


def _refit_gappy(
    found: Regression, entries: Array, grams: Array, products: Array, squares: Array
) -> None:
    """Each from its own rows. Effects that those hardly show are shrunk, by empirical Bayes."""
    white = found.whitening
    basis = np.block([[1, -found.centre @ white], [np.zeros((len(white), 1)), white]])
    grams, products = basis.T @ grams @ basis, products.T @ basis
    counts, rank = np.maximum(grams[:, 0, 0].round(), 1), white.shape[1]
    floor, on_effects = (
        COLLINEAR * found.n_rows * np.eye(rank + 1),
        np.diag(np.arange(rank + 1) > 0),
    )

    def solved(ridges: Array) -> tuple[Array, Array]:
        systems = grams + floor + ridges[:, np.newaxis, np.newaxis] * on_effects
        slopes = np.linalg.solve(systems, products[..., np.newaxis])[..., 0]
        return slopes, (squares - np.vecdot(slopes, products)).clip(0)

    left = solved(np.zeros(len(entries)))[1]
    explained = np.maximum(squares - products[:, 0] ** 2 / counts - left, np.finfo(float).tiny)
    noise = left / np.maximum(counts - rank - 1, 1)
    # The prior is worth so many rows, of which the gaps' share is used: complete entries get none.
    worth = counts * np.minimum(rank * noise, explained) / explained
    slopes, left = solved(worth * (1 - counts / found.n_rows))
    found.means[entries], found.effects[:, entries] = slopes[:, 0], white @ slopes[:, 1:].T
    found.variances[entries] = left / counts


def _sums(slab: Slab, blocks: Blocks, gappy: Array) -> list[Array]:
    """With x a constant and the design: Σ x xᵀ, Σ x y, Σ y², and Σ x xᵀ over each one's gaps."""

    def of_block(design: Array, values: Any) -> list[Array]:
        x = with_constant(design)
        absent = np.zeros((len(gappy), x.shape[1], x.shape[1]))
        if len(gappy):
            is_gap = np.isnan(values)
            for gram, rows in zip(absent, is_gap[:, gappy].T, strict=True):
                gram[...] = (missed := x[rows]).T @ missed
            values = np.where(is_gap, 0.0, values)
        with np.errstate(invalid="ignore", over="ignore"):
            if sp.issparse(values):
                return [x.T @ x, x.T @ values, values.power(2).sum(axis=0), absent]
            return [x.T @ x, x.T @ values, np.einsum("ij,ij->j", values, values), absent]

    parts = (of_block(*block) for block in blocks(slab))
    first = next(parts, [np.zeros(())] * 4)  # all of a slab's rows may be left out
    return list(pairwise_sum(add, itertools.chain([first], parts)))
