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
        tile = values if count == 1 else values[k * n // count : (k + 1) * n // count]
        if isinstance(tile, np.ndarray):
            yield tile.astype(np.float64, copy=False)
        else:
            tile = sp.csr_array(tile, dtype=np.float64, copy=True)
            tile.sum_duplicates()
            tile.eliminate_zeros()
            yield tile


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
    return np.asarray((table != 0).sum(axis=1))
