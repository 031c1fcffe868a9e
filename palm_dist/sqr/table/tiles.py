"""Cut a table of any dtype, dense or sparse, into the pieces that the mathematics works on."""

from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np
import scipy.sparse as sp

from palm_dist.arrays import Array

Table: TypeAlias = Array | sp.csr_array
CompressedArrays = tuple[Array, Array, Array]  # index pointers, indices and data
TILE_ENTRIES = 2**20


def tiles(values: Table) -> Iterator[Table]:
    """Runs of rows as float64, small enough for the cache however large the slab."""
    n, p = values.shape
    width = p if isinstance(values, np.ndarray) else max(values.nnz // max(n, 1), p // 8, 1)
    count = -(-n // max(256, TILE_ENTRIES // width))
    for k in range(count):
        tile = run_of(values, k * n // count, (k + 1) * n // count)
        yield (
            tile.astype(np.float64, copy=False) if isinstance(tile, np.ndarray) else canonical(tile)
        )


def run_of(values: Table, start: int, stop: int) -> Table:
    """`values[start:stop]`, as a view even if they are sparse."""
    if isinstance(values, np.ndarray):
        return values[start:stop]
    pointers = values.indptr[start : stop + 1]
    stored = slice(pointers[0], pointers[-1])
    run = sp.csr_array((len(pointers) - 1, values.shape[1]), dtype=values.dtype)
    # The constructor would copy a small part of a large array.
    run.data, run.indices, run.indptr = (
        values.data[stored],
        values.indices[stored],
        pointers - pointers[0],
    )
    return run


def canonical(values: sp.csr_array) -> sp.csr_array:
    """As float64, with each row's non-zeros once and in order. Never write to it."""
    tile = sp.csr_array((values.data.astype(float), values.indices, values.indptr), values.shape)
    if not (tile.has_canonical_format and np.count_nonzero(tile.data) == tile.nnz):
        tile = tile.copy()
        tile.sum_duplicates()
        tile.eliminate_zeros()
    return tile


def entrywise(function: Callable[[Array], Array], x: Table) -> Table:
    """Apply a `function` that keeps zero at zero to a dense or sparse matrix."""
    if isinstance(x, np.ndarray):
        return function(x)
    return sp.csr_array((function(x.data), x.indices, x.indptr), shape=x.shape)


def compressed(matrix: sp.csr_array | sp.csc_array) -> CompressedArrays:
    """Unsigned indices spare numba the test for negative ones in its inner loops."""
    return matrix.indptr.astype(np.uint64), matrix.indices.astype(np.uint32), matrix.data


def as_dense(tile: Table) -> Array:
    return tile if isinstance(tile, np.ndarray) else np.asarray(tile.toarray())


def as_sparse(tile: Table) -> sp.csr_array:
    if not isinstance(tile, np.ndarray):
        return tile
    n, p = tile.shape
    places = np.flatnonzero(tile != 0)  # several times faster than SciPy's conversion
    rows, columns = np.divmod(places, p)
    pointers = np.searchsorted(places, p * np.arange(n + 1))
    return sp.csr_array((tile[rows, columns], columns, pointers), shape=tile.shape)


def nonzeros_by_row(table: Table) -> Array:
    if isinstance(table, np.ndarray):
        return np.asarray(np.count_nonzero(table, axis=1))
    return np.asarray(np.diff(np.append(0, np.cumsum(table.data != 0))[table.indptr]))
