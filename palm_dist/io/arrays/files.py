"""Open .npy and NetCDF files, and arrays that are already in Python."""

import contextlib
import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import dask.array as da
import fsspec
import numpy as np
import pandas as pd
import scipy.sparse
import xarray as xr

from palm_dist.errors import InputError
from palm_dist.io.arrays.npy import NpyFile
from palm_dist.io.formats import import_extra
from palm_dist.io.labels import plain_labels
from palm_dist.io.options import choose_variable
from palm_dist.io.paths import absolute, file_size, is_url, open_file
from palm_dist.io.region import Region
from palm_dist.io.source import Axis, Source

# A file this small is read at once, so that workers need not see the disk that it is on.
SMALL_FILE = 32 * 2**20


def array_source(data: Any) -> Source:
    if scipy.sparse.issparse(data):
        data = canonical_csr(data)
    elif isinstance(data, da.Array):
        if np.isnan(data.shape).any():
            data = data.copy().compute_chunk_sizes()
    elif isinstance(data, np.ma.MaskedArray):
        data = np.where(np.ma.getmaskarray(data), np.nan, data.data)
    else:
        try:
            data = np.asarray(data)
            data = data.astype(np.float64) if data.dtype == object else data
        except ValueError as error:
            raise InputError(f"X is not an array of numbers: {error}") from error
    return Source(data, tuple(Axis(size) for size in data.shape))


def canonical_csr(matrix: Any) -> Any:
    """Indices sorted and duplicates summed. `matrix` is shared if it is so, and never changed."""
    if matrix.ndim != 2:
        raise InputError(f"A sparse array must have two axes; this one has shape {matrix.shape}.")
    rows = scipy.sparse.csr_array(matrix)
    if not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    return rows


def xarray_source(data: xr.DataArray) -> Source:
    axes = tuple(
        Axis(size, str(name), plain_labels(data[name].to_index()) if name in data.coords else None)
        for name, size in data.sizes.items()
    )
    name = str(data.name or "X")
    # Asking an unloaded, unchunked variable for `.data` would read the whole file.
    unread = data.chunks is None and not data.variable._in_memory
    array = Region.whole(data.variable, name) if unread else array_source(data.data).array
    annotations: dict[str | None, Any] = {
        str(dimension): functools.partial(_coordinates, data.coords.variables, dimension)
        for dimension in data.dims
    }
    variable = str(data.name) if data.name else None
    return Source(array, axes, name=name, variable=variable, annotations=annotations)


def _coordinates(variables: Mapping[Any, xr.Variable], dimension: Any) -> pd.DataFrame:
    return pd.DataFrame({str(n): v.values for n, v in variables.items() if v.dims == (dimension,)})


def dataset_source(dataset: xr.Dataset, variable: str | None, holder: str) -> Source:
    bounds = {(v.encoding | v.attrs).get("bounds") for v in dataset.variables.values()}
    names = [str(name) for name, v in dataset.data_vars.items() if v.ndim and name not in bounds]
    return xarray_source(dataset[choose_variable(names, variable, holder)])


def read_if_small(source: Source) -> Source:
    small = source.nbytes <= SMALL_FILE and not source.in_memory
    return replace(source, array=np.asarray(source.array)) if small else source


def stored_array_source(array: Any, name: str) -> Source:
    """`array` is what a `Region` takes."""
    if not array.shape:
        raise InputError(f"{name} holds a single number.")
    return Source(Region.whole(array, name), tuple(map(Axis, array.shape)))


def npy_source(path: str) -> Source:
    return read_if_small(stored_array_source(NpyFile.open(path, holder=path), path))


def netcdf_source(path: str, variable: str | None) -> Source:
    """`variable` may name one in a group, as `group/name`."""
    group, _, name = (variable or "").rpartition("/")
    with open_file(path) as file:
        is_classic = file.read(3) == b"CDF"
    if is_url(path):  # the netCDF library reads only from a disk
        engine = "scipy" if is_classic else import_extra("h5netcdf").__name__
        filesystem, location = fsspec.url_to_fs(path)
        target = filesystem.open(location)
    else:
        engine, target = import_extra("netCDF4").__name__.lower(), absolute(path)
    dataset = xr.open_dataset(
        target, engine=engine, group=group or None, cache=False, decode_timedelta=False
    )
    # A task opens a path again when it reads, but an open URL must stay open.
    with contextlib.nullcontext() if is_url(path) else dataset:
        stored = dataset.variables.values()
        needed = sum(
            v.size * np.dtype(v.encoding.get("dtype", "u1")).itemsize
            for v in stored
            if v.dtype.kind in "iufM"
        )
        if is_classic and file_size(path) < needed:  # the library would read zeros
            raise InputError(f"{path} is truncated: it is too short for its variables.")
        source = read_if_small(dataset_source(dataset, name or None, path))
        if is_url(path) and is_classic:  # scipy has read it whole already
            source = replace(source, array=np.asarray(source.array))
    return source
