"""What a fit keeps of its data, so that the joint can be refitted when it is first needed."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
import xarray as xr

from palm_dist.arrays import Array
from palm_dist.engine.passes import Passes
from palm_dist.engine.slabs import Slab
from palm_dist.engine.sums import add
from palm_dist.kernels import vector_kernel
from palm_dist.nuisance.regression import whitening_of, with_constant
from palm_dist.sqr.families import Family
from palm_dist.sqr.table.margins import Margins
from palm_dist.sqr.table.products import PRODUCT_ROWS, precision_for
from palm_dist.sqr.table.rows import Rows, band_height
from palm_dist.sqr.table.tiles import Table, as_dense, entrywise, run_of

MOST_CORRELATED = 1 - 1e-8  # so that copies of a column still have a density
KEPT_DESIGNS = 1000  # rows of the design that stand for all of them in samples


@dataclass(frozen=True, eq=False)
class EdgeMoments:
    """Moments of u, the standardised z or the copula's latent variable, given the design.

    Attributes
    ----------
    pairs : (2, edges)
    centre, loadings : (q,) and (p, q)
        The design's mean, and the regression of u on the design.
    variances, covariances : (p,) and (edges,)
        Of that regression's residuals.
    errors : (edges,)
        The sampling variance of their correlations.
    designs : (m, q)
        Rows of the training design, at random.
    """

    pairs: Array
    centre: Array
    loadings: Array
    variances: Array
    covariances: Array
    errors: Array
    designs: Array

    def expected(self, design: Array) -> Array:
        """The mean of u in each row, (n, p)."""
        return np.asarray((design - self.centre) @ self.loadings.T)

    @property
    def correlations(self) -> Array:
        found = self.covariances / np.sqrt(self.variances[self.pairs].prod(axis=0))
        return np.asarray(np.clip(found, -MOST_CORRELATED, MOST_CORRELATED))

    def to_dataset(self) -> xr.Dataset:
        return xr.Dataset({f"moment_{k}": (dims, getattr(self, k)) for k, dims in _STORED.items()})

    @classmethod
    def from_dataset(cls, content: xr.Dataset) -> "EdgeMoments":
        return cls(**{name: content[f"moment_{name}"].values for name in _STORED})


_STORED = {
    "pairs": ("refit_end", "refit_pair"),
    "centre": ("design_column",),
    "loadings": ("variable", "design_column"),
    "variances": ("variable",),
    "covariances": ("refit_pair",),
    "errors": ("refit_pair",),
    "designs": ("design_row", "design_column"),
}


class Sums(NamedTuple):
    """Over the rows without a gap there: Σ u_s u_t and the count for each pair, and Σ u xᵀ.

    Here x = (1, design), and `gram` is Σ x xᵀ.
    """

    products: Array
    counts: Array
    crossed: Array
    gram: Array
    designs: Array

    def merged(self, other: "Sums") -> "Sums":
        totals = add(list(self[:-1]), list(other[:-1]))
        return Sums._make([*totals, np.vstack([self.designs, other.designs])])

    def whitened(self) -> tuple[Array, Array, Array]:
        """The design's mean, a matrix that whitens it, and Σ u times the whitened design."""
        centre = self.gram[0, 1:] / self.gram[0, 0]
        whitening = whitening_of(self.gram[1:, 1:] / self.gram[0, 0] - np.outer(centre, centre))
        return (
            centre,
            whitening,
            (self.crossed[:, 1:] - np.outer(self.crossed[:, 0], centre)) @ whitening,
        )


def root_moments(
    passes: Passes, family: Family, margins: Margins, pairs: Array, has_design: bool
) -> EdgeMoments:
    """Those of an SQR family, from one pass over the rows that `margins` are of."""
    n, p = margins.n_rows, len(margins.mean)
    columns = np.arange(p) if has_design else np.unique(pairs)
    standardise = partial(
        _standardised, family, margins.mean[columns], margins.inverse_std[columns]
    )
    sums = edge_sums(passes, standardise, np.searchsorted(columns, pairs), columns, fitted=True)
    centre, whitening, crossed = sums.whitened()
    slopes = np.zeros((p, whitening.shape[1]))
    slopes[columns] = crossed / n
    variances = np.maximum(1 - (slopes**2).sum(axis=1), 1e-12)
    covariances = sums.products / n - slopes[pairs].prod(axis=0).sum(axis=1)
    errors = (1 - covariances**2 / variances[pairs].prod(axis=0)) ** 2 / n
    return EdgeMoments(
        pairs, centre, slopes @ whitening.T, variances, covariances, errors, sums.designs
    )


def edge_sums(
    passes: Passes,
    standardise: Callable[[Table], Array],
    pairs: Array | None,
    columns: Array | None = None,
    fitted: bool = False,
) -> Sums:
    """One pass. `standardise` turns rows of `columns` into dense u, with NaN for a gap.

    With no `pairs`, the sums are (p, p), for all. If `fitted`, the rows that the fit left out are
    left out here too.
    """
    n = len(passes.source)
    chosen = np.sort(np.random.default_rng(0).choice(n, min(n, KEPT_DESIGNS), replace=False))
    shared = map(passes.runner.share, (standardise, pairs))
    arguments = precision_for(n, passes.source.shape[1], tol=np.inf), columns, chosen, fitted
    sums: Sums = passes.reduce("moments", _sums, *shared, *arguments, combine=Sums.merged)
    return sums._replace(counts=np.broadcast_to(sums.counts, sums.products.shape))


@vector_kernel
def pair_products(left: Array, right: Array, pairs: Array) -> Array:
    """The entries `pairs` (2, k) of left · rightᵀ."""
    result = np.empty(pairs.shape[1])
    for e in range(len(result)):
        one, other, total = left[pairs[0, e]], right[pairs[1, e]], 0.0
        for i in range(len(one)):
            total += one[i] * other[i]
        result[e] = total
    return result


def symmetric(pairs: Array, values: Array, diagonal: Array) -> sp.csr_array:
    upper = sp.csr_array((values, tuple(pairs)), shape=(len(diagonal),) * 2)
    return sp.csr_array(upper + upper.T + sp.diags_array(diagonal))


def _standardised(family: Family, mean: Array, inverse_std: Array, x: Table) -> Array:
    return np.asarray(
        (as_dense(entrywise(family.root, x.astype(float, copy=False))) - mean) * inverse_std
    )


def _sums(
    slab: Slab,
    standardise: Callable[[Table], Array],
    pairs: Array | None,
    dtype: Any,
    columns: Array | None,
    chosen: Array,
    fitted: bool,
) -> Sums:
    rows = Rows.fitted(slab) if fitted else Rows.of(slab)
    values, x = rows.values, with_constant(rows.design)
    if columns is not None and len(columns) < values.shape[1]:
        values = values[:, columns]
    products = counts = crossed = np.zeros(())

    def summed(u: Array) -> Array:
        if pairs is None:
            return np.asarray((rounded := u.astype(dtype, copy=False)).T @ rounded)
        return pair_products(by_column := np.array(u.T, float, order="C"), by_column, pairs)

    height = PRODUCT_ROWS if pairs is None else band_height(values.shape[1])
    for start in range(0, len(x), height):
        u = standardise(run_of(values, start, start + height))
        if (gaps := np.isnan(u)).any():
            np.copyto(u, 0.0, where=gaps)
            counts = counts + summed(~gaps)
        else:
            counts = counts + len(u)
        products = products + summed(u)
        crossed = crossed + (x[start : start + height].T @ u).T
    is_chosen = np.isin(slab.start + np.arange(slab.values.shape[0]), chosen)
    if fitted:
        is_chosen &= slab.aligned.get("kept", True)
    return Sums(products, counts, crossed, x.T @ x, Rows.of(slab).design[is_chosen])
