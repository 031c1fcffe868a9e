"""Products along the modes of a tensor, as BLAS calls on views. Only sparse ones transpose."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse
from threadpoolctl import threadpool_info

from palm_dist.arrays import Array
from palm_dist.tensor.algebra.machine import blocks_of

# BLAS has fast kernels for products with this few entries, and slow ones for long, thin products.
STRIP_ENTRIES, SHORT_MODE = 2**13, 32
# The processors, those with AVX-512, on which OpenBLAS multiplies small matrices without copies.
SMALL_KERNELS = {"SkylakeX", "Cooperlake", "SapphireRapids"}


def mode_product(tensor: Array, matrix: Any, axis: int, out: Array | None = None) -> Array:
    """`tensor` ×_axis `matrix`: each fibre along `axis` is multiplied by the square `matrix`."""
    out = np.empty(tensor.shape, tensor.dtype) if out is None else out
    if scipy.sparse.issparse(matrix):
        if matrix.shape[0] <= SHORT_MODE:
            return mode_product(tensor, matrix.toarray(), axis, out)
        fibres, result = _around(tensor, axis), _around(out, axis)
        for part in blocks_of(len(fibres), fibres[0].size):
            moved = result[part].swapaxes(0, 1)
            moved[...] = (matrix @ unfolded(fibres[part], 1)).reshape(moved.shape)
        return out
    fibres, result = _around(tensor, axis), _around(out, axis)
    if fibres.shape[2] == 1:
        runs = _in_runs(fibres)
        np.matmul(runs, matrix.T.copy() if len(runs) > 1 else matrix.T, out=_in_runs(result))
    else:
        np.matmul(matrix, _in_strips(fibres), out=_in_strips(result))
    return out


def unfolded(tensor: Array, axis: int) -> Array:
    """tensor_(k): a contiguous matrix with a row for each slice along `axis`."""
    order = axis, *range(axis), *range(axis + 1, tensor.ndim)  # far quicker than `moveaxis`
    return np.ascontiguousarray(tensor.transpose(order)).reshape(tensor.shape[axis], -1)


def mode_gram(left: Array, right: Array, axis: int) -> Array:
    """left_(k) right_(k)ᵀ, of the two tensors' unfoldings along `axis`."""
    left, right = _around(left, axis), _around(right, axis)
    _, size, after = left.shape
    if after == 1 and size > 2 * SHORT_MODE:
        return np.asarray(left[..., 0].T @ right[..., 0])
    if after == 1:
        return np.asarray(np.matmul(_in_runs(left).mT, _in_runs(right)).sum(axis=0))
    if after < size // 2:  # a product per slice would be larger than the slice
        return np.tensordot(left, right, axes=([0, 2], [0, 2]))
    left, right = _in_strips(left), _in_strips(right).mT
    total = np.zeros((size, size), left.dtype)
    for part in blocks_of(len(left), size**2):
        grams = np.matmul(left[part], right[part])
        total += grams.sum(axis=(0, 1)) if grams.size > total.size else grams[0, 0]
    return total


def own_grams(tensor: Array, axes: Sequence[int], spare: Array) -> list[Array]:
    """`mode_gram` of `tensor` with itself, along each of `axes`. `spare` is overwritten."""
    if _has_small_kernels():
        spare[...] = tensor  # given one array twice, NumPy would pick the symmetric routine
        return [mode_gram(tensor, spare, axis) for axis in axes]
    grams = []
    for axis in axes:
        fibres = _around(tensor, axis).swapaxes(0, 1)
        if 1 not in fibres.shape[1:]:
            np.copyto(rows := spare.reshape(fibres.shape), fibres)
            fibres = rows
        matrix = fibres.reshape(len(fibres), -1)
        grams.append(matrix @ matrix.T)
    return grams


def multiply_modes(samples: Array, matrices: Sequence[Array]) -> Array:
    """Apply one matrix to each of the last `len(matrices)` axes: their Kronecker product."""
    for axis, matrix in enumerate(matrices, samples.ndim - len(matrices)):
        samples = mode_product(samples, matrix, axis)
    return samples


def kronecker_sum_product(samples: Array, factors: Sequence[Array]) -> Array:
    """Σ_k samples ×_k factors[k], over the last `len(factors)` axes."""
    first = samples.ndim - len(factors)
    total = mode_product(samples, factors[0], first)
    for axis, factor in enumerate(factors[1:], first + 1):
        total += mode_product(samples, factor, axis)
    return total


def outer_sum(vectors: Sequence[Array]) -> Array:
    """The tensor with entries vectors[0][i] + vectors[1][j] + …"""
    return functools.reduce(np.add.outer, vectors)


def marginal(tensor: Array, *axes: int) -> Array:
    """The sum over all other axes."""
    return np.asarray(np.einsum(tensor, range(tensor.ndim), axes))


def pair_marginals(tensor: Array) -> list[Array]:
    """`marginal(tensor, k, l)` for each k < l, in the order of `itertools.combinations`."""
    return [marginal(tensor, *pair) for pair in itertools.combinations(range(tensor.ndim), 2)]


def couple(marginals: Sequence[Array], vectors: Sequence[Array]) -> list[Array]:
    """For each mode k, Σ_{l≠k} M_kl vectors[l], where M are `pair_marginals`."""
    sums = [np.zeros_like(vector) for vector in vectors]
    pairs = itertools.combinations(range(len(vectors)), 2)
    for (first, second), matrix in zip(pairs, marginals, strict=True):
        sums[first] += matrix @ vectors[second]
        sums[second] += vectors[first] @ matrix
    return sums


def symmetric(matrix: Array) -> Array:
    total: Array = matrix + matrix.T
    total /= 2
    return total


@functools.cache
def _has_small_kernels() -> bool:
    """Whether a small product takes BLAS less time than a symmetric one of half the work."""
    return any(pool.get("architecture") in SMALL_KERNELS for pool in threadpool_info())


def _around(tensor: Array, axis: int) -> Array:
    shape = tensor.shape
    return tensor.reshape(math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :]))


def _in_strips(fibres: Array) -> Array:
    """A view of (before, size, after) as (before, strips, size, width)."""
    before, size, after = fibres.shape
    return fibres.reshape(before, size, -1, _strip_width(size, after)).swapaxes(1, 2)


def _in_runs(fibres: Array) -> Array:
    """A view of (before, size, 1) as (runs, length, size)."""
    before, size, _ = fibres.shape
    return fibres.reshape(-1, _run_length(before, size), size)


@functools.cache
def _run_length(before: int, size: int) -> int:
    lengths = range(min(before, STRIP_ENTRIES // size), 31, -1) if size <= 4 * SHORT_MODE else ()
    return next((length for length in lengths if before % length == 0), max(1, before))


@functools.cache
def _strip_width(size: int, after: int) -> int:
    widths = range(min(after, STRIP_ENTRIES // size), 4 * size, -1) if size <= SHORT_MODE else ()
    return next((width for width in widths if after % width == 0), after)
