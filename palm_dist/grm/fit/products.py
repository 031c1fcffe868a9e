"""Sums over the rows of weights times products of standardised roots, for many sets at once.

They only screen candidates, so single precision is enough.
"""

import math
import threading

import numpy as np
import scipy.sparse as sp

from palm_dist.arrays import Array
from palm_dist.grm.distribution.quadrature import nth_root
from palm_dist.grm.fit.problem import RootProblem
from palm_dist.sqr.table.tiles import Table, as_dense

FEATURE_ENTRIES = 2**19  # of dense products at once, which stay in the cache


def pair_positions(t: Array, u: Array) -> Array:
    """Of the pairs with u < t, among `all_pairs`."""
    return np.asarray(t * (t - 1) // 2 + u)


def pairs_at(positions: Array) -> Array:
    t = ((1 + np.sqrt(8.0 * positions + 1)) / 2).astype(np.int64)
    return np.array([t, positions - pair_positions(t, 0 * t)]).T


def all_pairs(p: int) -> Array:
    return pairs_at(np.arange(math.comb(p, 2)))


class StandardRoots:
    """u = (x^(1/order) − mean) / σ of some rows. Sparse columns are held as v = u + shift."""

    def __init__(self, problem: RootProblem, columns: Table, order: int) -> None:
        scales = problem.margins.varies / problem.std[order - 1]
        self._scaled = sp.diags_array(scales) @ nth_root(columns, order)
        self._shift = problem.mean[order - 1] * scales
        self._pairs: _PairMatrix | None = None
        self._lock = threading.Lock()

    def centred(self, columns: Array) -> Array:
        return np.asarray(as_dense(self._scaled[columns]) - self._shift[columns, None])

    def set_sums(self, members: Array, residuals: Array, variances: Array) -> Array:
        """Σ residual · f and Σ variance · f², (2, m, b), where f is Π u over each of `members`."""
        weights = np.array([residuals, variances], np.float32).transpose(0, 2, 1)
        needed, members = np.unique(members, return_inverse=True)
        u, step = self.centred(needed).astype(np.float32), FEATURE_ENTRIES // weights.shape[1] + 32
        sums = np.empty((2, len(members), len(residuals)), np.float32)
        for part in (slice(start, start + step) for start in range(0, len(members), step)):
            first, *rest = members[part].T
            features = u[first]
            for column in rest:
                features *= u[column]
            np.matmul(features, weights[0], out=sums[0, part])
            np.matmul(np.square(features, out=features), weights[1], out=sums[1, part])
        return sums

    def pair_sums(self, residuals: Array, variances: Array) -> Array:
        """`set_sums` of `all_pairs`."""
        if isinstance(self._scaled, np.ndarray):
            return self.set_sums(all_pairs(len(self._shift)), residuals, variances)
        with self._lock:
            self._pairs = self._pairs or _PairMatrix(self._scaled, self._shift)
        return self._pairs.sums(residuals, variances)


class _PairMatrix:
    """Σ_i w_i (v_it − shift_t)(v_iu − shift_u) for all pairs, as one sparse product.

    A pair's row holds v_t v_u for the rows in which both occur. Three more entries centre it: they
    multiply Σ w v_t, Σ w v_u and Σ w, which are appended to the weights. A second such block serves
    for the squares, since u² = v(v − 2 shift) + shift².
    """

    def __init__(self, columns: sp.csr_array, shift: Array) -> None:
        (p, n), by_row = columns.shape, columns.tocsc().sorted_indices()
        column, entries = by_row.indices.astype(np.int64), np.arange(by_row.nnz)
        row = np.repeat(np.arange(n, dtype=np.int32), np.diff(by_row.indptr))
        earlier = entries - by_row.indptr[row]  # each entry pairs with those before it in its row
        one = np.repeat(entries, earlier)
        other = np.arange(len(one)) - np.repeat(np.cumsum(earlier) - entries, earlier)
        t, u = all_pairs(p).T
        pairs = pair_positions(column[one], column[other]), *3 * [np.arange(len(t))]
        weights = row[one], n + t, n + u, np.full(len(t), n + p)
        places = np.concatenate(pairs, dtype=np.int32), np.concatenate(weights, dtype=np.int32)
        v, blocks, self._singles = by_row.data, [], []
        for values, offset in ((v, shift), (v * (v - 2 * shift[column]), -(shift**2))):
            centring = -offset[u], -offset[t], offset[t] * offset[u]
            data = np.concatenate([values[one] * values[other], *centring], dtype=np.float32)
            blocks.append(sp.csr_array((data, places), (len(t), n + p + 1)))
            self._singles.append(sp.csc_array((values, by_row.indices, by_row.indptr), (p, n)))
        empty = sp.csr_array(blocks[0].shape, dtype=np.float32)
        self._matrix = sp.block_array([[blocks[0], empty], [empty, blocks[1]]], format="csr")

    def sums(self, residuals: Array, variances: Array) -> Array:
        """(2, pairs, b), for weights (b, n)."""
        parts = []
        for singles, weights in zip(self._singles, (residuals.T, variances.T), strict=True):
            parts += [weights, singles @ weights, weights.sum(axis=0)]
        sums = self._matrix @ np.vstack(parts, dtype=np.float32)
        return np.asarray(sums.reshape(2, -1, len(residuals)))
