"""Open arrays that are already in Python, and describe stored ones."""

from dataclasses import replace
from typing import Any

import dask.array as da
import numpy as np
import scipy.sparse
from dask.array.utils import meta_from_array

from palm_dist.arrays import Array
from palm_dist.errors import InputError
from palm_dist.io.arrays.absent_chunks import with_chunks_checked
from palm_dist.io.region import Region
from palm_dist.io.sizes import require_room
from palm_dist.io.source import Axis, Source

# A file this small is read at once, so that workers need not see the disk that it is on.
SMALL_FILE = 32 * 2**20


def array_source(data: Any, name: str = "X") -> Source:
    """A masked value becomes NaN."""
    if isinstance(data, da.Array) and scipy.sparse.issparse(meta_from_array(data)):
        data = data.compute()  # like any sparse matrix, it is held in memory
    if scipy.sparse.issparse(data):
        data = canonical_csr(data, name)
    elif isinstance(data, da.Array):
        data = _dask_array(with_chunks_checked(data))
    else:
        try:
            data = np.asarray(_unmasked(data))
            data = data.astype(np.float64) if data.dtype == object else data
        except ValueError as error:
            raise InputError(f"{name} is not an array of numbers: {error}") from error
    return Source(data, tuple(Axis(size) for size in data.shape))


def canonical_csr(matrix: Any, name: str = "X") -> Any:
    """Indices sorted and duplicates summed. `matrix` is shared if it is so, and never changed."""
    if matrix.ndim != 2:
        raise InputError(f"A sparse array must have two axes; this one has shape {matrix.shape}.")
    require_sparse_shape(matrix.shape, name)
    rows = scipy.sparse.csr_array(matrix)
    if not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    return rows


def require_sparse_shape(shape: tuple[int, ...], name: str) -> None:
    """However few its entries, a matrix takes a pointer and a label for each row or column."""
    require_room(16 * max(shape), f"{name} declares the shape {shape}")


def stored_array_source(array: Any, name: str) -> Source:
    """`array` is what a `Region` takes."""
    if not array.shape:
        raise InputError(f"{name} holds a single number.")
    return Source(Region.whole(array, name), tuple(map(Axis, array.shape)))


def read_if_small(source: Source) -> Source:
    small = source.nbytes <= SMALL_FILE and not source.in_memory
    if not small:
        return source
    return replace(source, array=source.read() if source.is_sparse else np.asarray(source.array))


def _unmasked(data: Any) -> Any:
    """`numpy.asarray` would drop the masks, and show the numbers under them."""
    if isinstance(data, list | tuple) and data and not np.isscalar(data[0]):
        return [_unmasked(part) for part in data]
    if hasattr(data, "set_auto_mask"):  # a netCDF4.Variable
        data = data[...]
    if np.ma.is_masked(data):
        return np.where(np.ma.getmaskarray(data), np.nan, data.data)
    return data


def _dask_array(data: Any) -> Any:
    if np.isnan(data.shape).any():
        data = data.copy().compute_chunk_sizes()
    is_masked = isinstance(meta_from_array(data), np.ma.MaskedArray)
    dtype = np.dtype(np.float64) if is_masked and data.dtype.kind in "biu" else data.dtype
    return data.map_blocks(_unmasked_block, dtype, meta=np.empty((0,) * data.ndim, dtype))


def _unmasked_block(block: Any, dtype: np.dtype[Any]) -> Any:
    if not isinstance(block, np.ma.MaskedArray):
        return block
    if np.ma.is_masked(block) and dtype.kind != "f":
        raise InputError("The dask array masks some of its integers. Give X.astype(float).")
    values: Array = np.asarray(_unmasked(block), dtype)
    return values
