"""Sums of products of a table's columns: by BLAS, or where that costs less, over the non-zeros."""

import itertools
import operator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from palm_dist.arrays import Array
from palm_dist.engine.sums import pairwise_sum
from palm_dist.kernels import kernel
from palm_dist.nuisance.regression import with_constant
from palm_dist.sqr.table.rows import Rows, bands_of
from palm_dist.sqr.table.tiles import canonical, compressed

PRODUCT_ROWS = 2048  # in one product: adding it to the total then costs next to nothing
SPARSE_PRODUCT = 0.08  # the share of non-zeros at which the two ways take the same time
LONG_PRODUCT = 2**32  # multiplications: a tenth of a second, of which single precision saves half


def precision_for(n: int, p: int, tol: float) -> Any:
    """Single precision if it saves time, and leaves the mean products well within `tol`."""
    is_enough = tol >= 8 * np.finfo(np.float32).eps
    return np.float32 if is_enough and n * p * p > LONG_PRODUCT else np.float64


@dataclass(frozen=True)
class Products:
    """Of the residuals r = (z − (1, w) `fitted`) · `scales`, for a design w.

    `fitted` is (1 + q, p), and should leave each r a variance near 1.
    """

    fitted: Array
    scales: Array
    dtype: Any = np.float64

    def of(self, rows: Rows, columns: slice) -> Array:
        """Σ r_s r_t for s in `columns`, and t from their start on. Only t ≥ s need be right."""
        (n, p), values = rows.values.shape, rows.values
        if not n:
            return np.zeros((columns.stop - columns.start, p - columns.start), self.dtype)
        if sp.issparse(values) and values.size < SPARSE_PRODUCT * n * p and self._may_centre_last:
            return self._sparse(rows, columns)
        count = max(1, n // PRODUCT_ROWS)
        runs = itertools.pairwise(k * n // count for k in range(count + 1))
        parts = (self._dense(rows.run(*run), columns) for run in runs)
        return np.asarray(pairwise_sum(operator.iadd, parts))

    @cached_property
    def _may_centre_last(self) -> bool:
        """Whether that would lose under half of the digits."""
        sizes = np.square(self.fitted * self.scales).sum(axis=0)
        return bool(sizes.max() < np.finfo(self.dtype).eps ** -0.25)

    def _dense(self, rows: Rows, columns: slice) -> Array:
        later, width = slice(columns.start, None), columns.stop - columns.start
        fitted, scales, start = self.fitted[:, later], self.scales[later], 0
        r = np.empty((len(rows.design), len(scales)), self.dtype)
        for z, design in bands_of(rows):
            left = z[:, later] - (with_constant(design) @ fitted if design.size else fitted)
            np.multiply(left, scales, out=r[start : start + len(z)], casting="same_kind")
            start += len(z)
        result, own = np.empty((width, len(scales)), self.dtype), r[:, :width]
        np.matmul(own.T, own, out=result[:, :width])  # NumPy computes only half of this one
        np.matmul(own.T, r[:, width:], out=result[:, width:])
        return result

    def _sparse(self, rows: Rows, columns: slice) -> Array:
        later, width = slice(columns.start, None), columns.stop - columns.start
        z, x = canonical(rows.values[:, later]), with_constant(rows.design)
        z.data *= self.scales[later][z.indices]
        # With M = xᵀz − xᵀx F / 2, the residuals' products are zᵀz − FᵀM − MᵀF.
        fitted = (self.fitted * self.scales)[:, later]
        middle = x.T @ z - x.T @ x @ fitted / 2
        left, right = np.vstack([fitted, middle]), -np.vstack([middle, fitted])
        result = left[:, :width].T.astype(self.dtype) @ right.astype(self.dtype)
        _add_products(*compressed(z), *compressed(z[:, :width].tocsc())[:2], result)
        return np.asarray(result)


def mirrored(upper: Array) -> Array:
    """The symmetric matrix with this upper triangle."""
    return np.where(np.tri(len(upper), dtype=bool), upper.T, upper)


@kernel
def _add_products(
    pointers: Array, columns: Array, data: Array, starts: Array, rows: Array, result: Array
) -> None:
    """The upper triangle of zᵀz, a row at a time (Gustavson, 1978), in double precision."""
    places, sums = pointers.copy(), np.zeros(result.shape[1])
    for s in range(len(result)):
        for k in range(starts[s], starts[s + 1]):
            own = places[rows[k]]  # a row's entries are sorted, and each is met in turn
            places[rows[k]] += np.uint64(1)
            value = data[own]
            for e in range(own, pointers[rows[k] + np.uint32(1)]):
                sums[columns[e]] += value * data[e]
        for t in range(s, len(sums)):
            result[s, t] += sums[t]
            sums[t] = 0.0
