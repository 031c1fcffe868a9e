"""The K factors as one flat vector, so that solvers can treat them as a point."""

import functools
import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from palm_dist.arrays import Array


@dataclass(frozen=True)
class Layout:
    """Where each d_k × d_k matrix lies in a vector of Σ d_k² entries."""

    sizes: tuple[int, ...]

    @functools.cached_property
    def slices(self) -> list[slice]:
        ends = itertools.accumulate((size * size for size in self.sizes), initial=0)
        return [slice(start, stop) for start, stop in itertools.pairwise(ends)]

    @property
    def entries(self) -> int:
        """d: the entries of one sample."""
        return math.prod(self.sizes)

    @property
    def fibres(self) -> list[int]:
        """m_k = d / d_k: how many fibres along each mode one sample has."""
        return [self.entries // size for size in self.sizes]

    def split(self, point: Array) -> list[Array]:
        """The matrices, as views."""
        return [point[part].reshape(d, d) for part, d in zip(self.slices, self.sizes, strict=True)]

    def join(self, matrices: Iterable[Array]) -> Array:
        return np.concatenate([matrix.ravel() for matrix in matrices])

    def spread(self, values: Iterable[float]) -> Array:
        """One value per mode, repeated for each of its entries."""
        return np.repeat(np.fromiter(values, float), [size * size for size in self.sizes])

    def identity(self) -> Array:
        """The factors whose Kronecker sum is I."""
        return self.join(np.eye(size) / len(self.sizes) for size in self.sizes)

    def edge_counts(self, point: Array) -> tuple[int, ...]:
        return tuple(
            int(np.count_nonzero(factor) - np.count_nonzero(factor.diagonal())) // 2
            for factor in self.split(point)
        )
