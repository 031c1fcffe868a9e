"""Sparse factors as one block-diagonal matrix, and the entries of it that a solver may move."""

import functools
import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from palm_dist.arrays import Array
from palm_dist.tensor.algebra.eigen import cheapest_form
from palm_dist.tensor.algebra.packing import Packing


class Entries(NamedTuple):
    """Places in one mode's matrix, in the order of their rows."""

    rows: Array
    columns: Array


@dataclass(frozen=True)
class SparsePacking(Packing):
    """A point is a CSR matrix with the factors along its diagonal. Its rows are the nodes."""

    @functools.cached_property
    def nodes(self) -> list[slice]:
        ends = itertools.accumulate(self.sizes, initial=0)
        return list(itertools.starmap(slice, itertools.pairwise(ends)))

    def split(self, point: Any) -> list[Any]:
        return [point[part, part] for part in self.nodes]

    def join(self, matrices: Iterable[Any]) -> Any:
        return sp.block_diag([sp.csr_array(cheapest_form(m)) for m in matrices], format="csr")

    def identity(self) -> Any:
        return sp.eye_array(sum(self.sizes), format="csr") / len(self.sizes)

    def edge_counts(self, point: Any) -> tuple[int, ...]:
        return tuple(int(sp.triu(factor, 1).count_nonzero()) for factor in self.split(point))


class WorkingSet(Packing):
    """The diagonals, and some pairs in both triangles. A point is the vector of their values.

    `split` gives each mode's part of that vector, not a matrix.
    """

    def __init__(self, sizes: tuple[int, ...], rows: Array, columns: Array) -> None:
        """`rows` and `columns` number the nodes of all the modes together."""
        super().__init__(sizes)
        self.whole, self._count = SparsePacking(sizes), sum(sizes)
        nodes = np.arange(self._count)
        keys = [self._key(rows, columns), self._key(columns, rows), self._key(nodes, nodes)]
        ordered = np.sort(np.concatenate(keys))  # `np.unique` would hash, which is slower
        self._keys = ordered[np.diff(ordered, prepend=-1) > 0]
        self.rows, self.columns = np.divmod(self._keys, self._count)
        self.starts = np.searchsorted(self.rows, np.arange(self._count + 1))
        self.mirror = self.places(self.columns, self.rows)

    @classmethod
    def of(cls, packing: Packing, matrix: Any) -> "WorkingSet":
        """The entries that a point of `SparsePacking` has."""
        return cls(packing.sizes, *matrix.nonzero())

    def __len__(self) -> int:
        return len(self._keys)

    @functools.cached_property
    def slices(self) -> list[slice]:
        return [slice(self.starts[n.start], self.starts[n.stop]) for n in self.whole.nodes]

    @functools.cached_property
    def diagonal(self) -> Array:
        return np.flatnonzero(self.rows == self.columns)

    @functools.cached_property
    def by_mode(self) -> list[Entries]:
        modes = zip(self.slices, self.whole.nodes, strict=True)
        return [Entries(self.rows[s] - n.start, self.columns[s] - n.start) for s, n in modes]

    def places(self, rows: Array, columns: Array) -> Array:
        """Where these entries, which must be members, lie in a point."""
        return np.searchsorted(self._keys, self._key(rows, columns))

    def split(self, point: Array) -> list[Array]:
        return [point[part] for part in self.slices]

    def broadcast(self, values: Iterable[float]) -> Array:
        return np.repeat(np.fromiter(values, float), [s.stop - s.start for s in self.slices])

    def identity(self) -> Array:
        return np.asarray((self.rows == self.columns) / len(self.sizes))

    def symmetric(self, vector: Array) -> Array:
        return np.asarray((vector + vector[self.mirror]) / 2)

    def factors(self, parts: Iterable[Array]) -> list[Any]:
        """As CSR matrices without the zeros, from what `split` gave."""
        modes = zip(parts, self.by_mode, self.sizes, strict=True)
        return [_matrix(values, *entries, size) for values, entries, size in modes]

    def matrix(self, point: Array) -> Any:
        """As a point of `whole`."""
        return _matrix(point, self.rows, self.columns, self._count)

    def vector(self, matrix: Any) -> Array:
        """The inverse of `matrix`."""
        point, found = np.zeros(len(self)), sp.coo_array(matrix)
        found.eliminate_zeros()
        point[self.places(found.row, found.col)] = found.data
        return point

    def _key(self, rows: Array, columns: Array) -> Array:
        return np.asarray(rows.astype(np.int64) * self._count + columns)


def _matrix(values: Array, rows: Array, columns: Array, size: int) -> Any:
    used = np.flatnonzero(values)
    starts = np.searchsorted(rows[used], np.arange(size + 1)).astype(np.int32)
    return sp.csr_array((values[used], columns[used].astype(np.int32), starts), (size, size))
