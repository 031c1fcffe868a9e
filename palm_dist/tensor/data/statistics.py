"""What the tasks of a pass compute from their own samples, in blocks that fit the cache."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from palm_dist.arrays import Array
from palm_dist.tensor.algebra.machine import INNER_CACHE, OUTER_CACHE, blocks_of
from palm_dist.tensor.algebra.modes import (
    mode_gram,
    mode_product,
    own_grams,
    pair_marginals,
    symmetric,
)
from palm_dist.tensor.algebra.packing import triangle

CACHE_LINE = 64
# BLAS is slow on products with fewer columns than this.
NARROW = 12


class GramMoments(NamedTuple):
    """So many samples: their mean, and each mode's Gram matrix of their deviations from it."""

    samples: int
    mean: Array
    grams: list[Array]


class Blocks:
    """`samples` less `mean`, a few at a time, with the axes in an order that suits BLAS.

    Attributes
    ----------
    axes
        Where the samples, and then each mode, lie in a block.
    """

    def __init__(self, samples: Array, mean: Array, dtype: Any = np.float64) -> None:
        self._samples, self.dtype = samples, np.dtype(dtype)
        sizes = samples.shape[1:]
        # A long mode's matrix is costly to read and to add up, so it must serve many fibres.
        entries = max(
            8 * INNER_CACHE // self.dtype.itemsize, max(sizes) * min(2 * max(sizes), 1024)
        )
        self._rows = max(1, min(len(samples), entries // math.prod(sizes)))
        shape = (self._rows, *sizes)
        order = list(range(len(shape)))
        if shape[-1] < NARROW:
            order.sort(key=shape.__getitem__)
        self._order, self._mean = order, mean[np.newaxis].transpose(order)
        self.axes = [order.index(axis) for axis in range(len(order))]
        self.sample_shape = tuple(shape[axis] for axis in order if axis)

    def __iter__(self) -> Iterator[tuple[Array, Array, Array]]:
        """Each block, with two spare arrays of its shape. All three are reused."""
        buffers = [_aligned(self._rows * self._mean.size, self.dtype) for _ in range(3)]
        mean = np.ascontiguousarray(self._mean)
        for start in range(0, len(self._samples), self._rows):
            raw = self._samples[start : start + self._rows].transpose(self._order)
            block, first, second = (buffer[: raw.size].reshape(raw.shape) for buffer in buffers)
            np.subtract(raw, mean, out=block, casting="same_kind")
            yield block, first, second

    def add_samples(self, block: Array) -> Array:
        """The sum of a block's samples, of shape `sample_shape`."""
        axis = self.axes[0]
        return block.squeeze(axis) if block.shape[axis] == 1 else np.asarray(block.sum(axis))

    def as_sample(self, tensor: Array) -> Array:
        """A block that was summed over its samples, in the samples' own order of axes."""
        return np.expand_dims(tensor, self.axes[0]).transpose(self.axes).squeeze(0)


def moments(samples: Array, about: Array | None = None, dtype: Any = np.float64) -> GramMoments:
    """The moments in one read: about the samples' mean, or about a given tensor.

    `dtype` is that of the products within a block; blocks are always added in double.
    """
    # Deviations from the first sample are small even where the data have a large offset.
    shift = samples[:1][0].astype(np.float64) if about is None else about
    blocks = Blocks(samples, shift, dtype)
    total = np.zeros(blocks.sample_shape)
    grams = [np.zeros((size, size)) for size in samples.shape[1:]]
    with np.errstate(invalid="ignore", over="ignore"):  # the caller looks for NaN in the result
        for block, spare, _ in blocks:
            for gram, part in zip(grams, own_grams(block, blocks.axes[1:], spare), strict=True):
                gram += part
            if about is None:
                total += blocks.add_samples(block)
        if about is not None:
            return GramMoments(len(samples), about, grams)
        offset = np.ascontiguousarray(blocks.as_sample(total))
        offset /= len(samples)
        return GramMoments(len(samples), shift + offset, add_grams(grams, offset, -len(samples)))


def merge_moments(left: GramMoments, right: GramMoments) -> GramMoments:
    """The moments of two sets of samples together."""
    count = left.samples + right.samples
    with np.errstate(invalid="ignore", over="ignore"):
        gap = right.mean - left.mean
        grams = [a + b for a, b in zip(left.grams, right.grams, strict=True)]
        grams = add_grams(grams, gap, left.samples * right.samples / count)
        return GramMoments(count, left.mean + gap * (right.samples / count), grams)


def power_spectrum(
    samples: Array, mean: Array, scale: float, bases: Sequence[Array]
) -> list[Array]:
    """The pair marginals of the summed power spectrum of (samples − mean) / scale."""
    blocks = Blocks(samples, mean, dtype := cheapest_dtype(scale))
    rotations = [
        (basis.T / (scale if k == 0 else 1)).astype(dtype) for k, basis in enumerate(bases)
    ]
    power = np.zeros(blocks.sample_shape)
    for block, spare, _ in blocks:
        for rotation, axis in zip(rotations, blocks.axes[1:], strict=True):
            block, spare = mode_product(block, rotation, axis, out=spare), block
        power += blocks.add_samples(np.square(block, out=block))
    return pair_marginals(blocks.as_sample(power))


def product(
    samples: Array,
    mean: Array,
    scale: float,
    factors: Sequence[Array | None],
    modes: Sequence[int],
    allows_float32: bool,
) -> list[Array]:
    """sym(R_(k) Y_(k)ᵀ) for each of `modes`: Y = (samples − mean) / scale, R = Σ Y ×_k factors[k].

    `allows_float32` allows single precision within a block; blocks are always added in double.
    """
    blocks = Blocks(samples, mean, cheapest_dtype(scale) if allows_float32 else np.float64)
    sums = [np.zeros((mean.shape[k],) * 2) for k in modes]
    is_zero = all(factor is None for factor in factors)
    for block, residual in () if is_zero else residuals(blocks, factors, scale):
        for total, k in zip(sums, modes, strict=True):
            total += mode_gram(residual, block, blocks.axes[k + 1])
    return [symmetric(total) / scale for total in sums]


def residuals(
    blocks: Blocks, factors: Sequence[Array | None] | None, scale: float
) -> Iterator[tuple[Array, Array]]:
    """Each block, and Σ block ×_k factors[k] / scale; with no factors, block / scale."""
    terms = [
        ((factor / scale).astype(blocks.dtype), axis)
        for factor, axis in zip(factors or (), blocks.axes[1:], strict=False)
        if factor is not None
    ]
    for block, residual, spare in blocks:
        if terms:
            mode_product(block, *terms[0], out=residual)
        else:
            np.multiply(block, 1 / scale, out=residual)
        for term in terms[1:]:
            residual += mode_product(block, *term, out=spare)
        yield block, residual


def cross_moments(samples: Array, mean: Array, scale: float) -> list[Array]:
    """For each k < l, the matrix that takes B_l to its share of `product` for mode k.

    It acts on the upper triangle of B_l with the off-diagonals doubled, and gives a triangle.
    """
    pairs = list(itertools.combinations(range(mean.ndim), 2))
    triangles = [triangle(size) for size in mean.shape]
    sums = [np.zeros((len(triangles[k].rows), len(triangles[j].rows))) for k, j in pairs]
    # The sums are large, so each addition to them must serve many samples.
    for rows in blocks_of(len(samples), mean.size, max(OUTER_CACHE, sum(s.size for s in sums))):
        block = samples[rows] - mean
        block /= scale * math.sqrt(2)  # each entry is the mean of two moments
        for total, (k, j) in zip(sums, pairs, strict=True):
            sizes, ours, theirs = (mean.shape[k], mean.shape[j]), triangles[k], triangles[j]
            unfolded = np.moveaxis(block, (k + 1, j + 1), (-2, -1)).reshape(-1, math.prod(sizes))
            by_pair = (unfolded.T @ unfolded).reshape(sizes * 2)[ours.rows, :, ours.columns]
            by_pair = by_pair.reshape(len(total), -1)
            total += by_pair.take(theirs.rows * sizes[1] + theirs.columns, axis=1)
            total += by_pair.take(theirs.columns * sizes[1] + theirs.rows, axis=1)
    return sums


def _aligned(size: int, dtype: np.dtype[Any]) -> Array:
    """An empty vector that starts a cache line. BLAS's kernels for small products do not copy."""
    memory = np.empty(size * dtype.itemsize + CACHE_LINE, np.uint8)
    return memory[-memory.ctypes.data % CACHE_LINE :][: size * dtype.itemsize].view(dtype)


def cheapest_dtype(scale: float) -> Any:
    """Single precision, if it can hold sums of the squares of values of this size."""
    return np.float32 if 1e-12 < scale < 1e12 else np.float64


def add_grams(grams: list[Array], tensor: Array, weight: float) -> list[Array]:
    """Add `weight` times the Gram matrices of one tensor."""
    return [gram + weight * mode_gram(tensor, tensor, k) for k, gram in enumerate(grams)]
