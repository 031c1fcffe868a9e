"""The K factors as one flat vector, which solvers treat as a point; and one as a triangle."""

import functools
import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from palm_dist.arrays import Array


@dataclass(frozen=True)
class Packing:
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

    @functools.cached_property
    def diagonal(self) -> Array:
        """Where the matrices' diagonals lie."""
        modes = zip(self.slices, self.sizes, strict=True)
        return np.concatenate([np.arange(part.start, part.stop, d + 1) for part, d in modes])

    @functools.cached_property
    def transposed(self) -> Array:
        """For each entry (a, b), where (b, a) lies."""
        return self.join(places.T for places in self.split(np.arange(self.slices[-1].stop)))

    def split(self, point: Array) -> list[Array]:
        """The matrices, as views."""
        return [point[part].reshape(d, d) for part, d in zip(self.slices, self.sizes, strict=True)]

    def join(self, matrices: Iterable[Array]) -> Array:
        return np.concatenate([matrix.ravel() for matrix in matrices])

    def broadcast(self, values: Iterable[float]) -> Array:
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


class Triangle(NamedTuple):
    """A symmetric matrix's upper entries, how often each occurs, and which lies in each cell."""

    rows: Array
    columns: Array
    counts: Array
    places: Array

    def outer_squares(self, basis: Array) -> Array:
        """For each column v of `basis`, the entries of v vᵀ times their counts."""
        return np.asarray(self.counts[:, np.newaxis] * basis[self.rows] * basis[self.columns])


@functools.cache
def triangle(size: int) -> Triangle:
    rows, columns = np.triu_indices(size)
    places = np.empty((size, size), np.intp)
    places[rows, columns] = places[columns, rows] = np.arange(len(rows))
    return Triangle(rows, columns, 2.0 - (rows == columns), places)
