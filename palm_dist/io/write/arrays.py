"""Write a labelled array or a table, in the format that its name asks for."""

import math
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import dask.threaded
import numpy as np
import pandas as pd
import xarray as xr
import zarr
from dask.base import get_scheduler
from dask.system import CPU_COUNT
from zarr.codecs import BloscCodec

from palm_dist.errors import InputError, ResourceError
from palm_dist.io.arrays.stack import VARIABLES
from palm_dist.io.formats import compression_of, import_extra, suffix_of
from palm_dist.io.labels import axis_variables
from palm_dist.io.paths import PathLike, open_file, zarr_store
from palm_dist.io.source import Axis
from palm_dist.io.times.zones import stored_times
from palm_dist.io.write.atomic import require_target, staged_file, staged_store
from palm_dist.io.write.format_warnings import without_format_warnings
from palm_dist.io.write.spreadsheets import csv_text

CHUNK_BYTES = 8 * 2**20
# Formats with one writer are computed this much at a time, so that tasks still run side by side.
BATCH_BYTES = 64 * 2**20
TABLE_FORMATS = ("text", "Parquet")
VALID_TIME = "valid_time"

Result: TypeAlias = xr.DataArray | xr.Dataset | pd.DataFrame
Labelled = TypeVar("Labelled", xr.DataArray, xr.Dataset)


def require_array_target(path: PathLike, overwrite: bool, ndim: int | None = None) -> str:
    """Raise now, before the work, if `write_array` would refuse `path`. Returns its format."""
    found = require_target(path, overwrite, ("zarr", "npy", "NetCDF", *TABLE_FORMATS))
    if found in TABLE_FORMATS and ndim is not None and ndim > 2:
        raise InputError(
            f"{path} is a table, which cannot hold {ndim} axes. Write .zarr, .nc or .npy instead."
        )
    return found


def write_array(data: Result, path: PathLike, overwrite: bool = False) -> None:
    """Write `data` as zarr, .npy, NetCDF, CSV, TSV or Parquet, whole or not at all.

    Parameters
    ----------
    data : shape (n, ...)
        If it is backed by dask, it is computed piece by piece. Its labels are kept, except in
        .npy; a DataFrame's index is left out if it only counts the rows. A Dataset keeps its
        variables apart in zarr and NetCDF, and has them along a last axis in the other formats.
    path
        A path or URL, whose suffix names the format.
    """
    found = require_array_target(path, overwrite, _as_one(data).ndim)
    if isinstance(data, xr.DataArray) and data.chunks and data.name == data.data.name:
        data = data.copy(deep=False)
        data.name = None  # xarray took it from dask's key
    if found == "zarr":
        with staged_store(path, overwrite) as location:
            _write_zarr(_storable(data), location)
        return
    with staged_file(path, overwrite) as draft:
        if found == "npy":
            _write_npy(xr.DataArray(_as_one(data)), draft)
        elif found == "NetCDF":
            _write_netcdf(_storable(data), draft)
        elif found == "text":
            _write_text(data, draft)
        else:
            _write_parquet(_tables(data), draft)


def csv_pieces(data: Result, separator: str = ",") -> Iterator[bytes]:
    """The text of a table, a batch of rows at a time."""
    for position, table in enumerate(_tables(data)):
        if not _only_counts(table.index):
            names = [name or "" for name in table.index.names]
            table = table.reset_index(names=names, allow_duplicates=True)
        yield csv_text(table, separator, header=position == 0).encode()


def chunk_shape(shape: tuple[int, ...], itemsize: int) -> tuple[int, ...]:
    """Chunks of whole samples, near `CHUNK_BYTES` each; a larger sample is cut as it is stored."""
    sides = []
    for axis, size in enumerate(shape):
        most = max(1, CHUNK_BYTES // max(1, itemsize * math.prod(shape[axis + 1 :])))
        sides.append(math.ceil(size / math.ceil(size / most)) if size else 1)
    return tuple(sides)


def run_writers(tasks: Any) -> None:
    """Compute `tasks`. If one fails, its neighbours end before their files are cleared away."""
    if get_scheduler() not in (None, dask.threaded.get):
        tasks.compute()
        return
    with ThreadPoolExecutor(dask.config.get("num_workers", None) or CPU_COUNT) as threads:
        tasks.compute(scheduler=threads)


def _as_one(data: Result) -> xr.DataArray | pd.DataFrame:
    if isinstance(data, xr.Dataset):
        return data.to_dataarray(VARIABLES).transpose(..., VARIABLES)
    return data


def _storable(data: Result) -> xr.Dataset:
    """`data` with names and labels of the kinds that zarr and NetCDF take."""
    if isinstance(data, pd.DataFrame):
        dimensions = (data.index.name or "sample", data.columns.name or "variable")
        labels = {
            name: index.to_numpy()
            for name, index in zip(dimensions, data.axes, strict=True)
            if not _only_counts(index)
        }
        data = xr.DataArray(data.to_numpy(), labels, dimensions)
    if isinstance(data, xr.DataArray):
        is_taken = data.name is None or data.name in (*data.dims, *data.coords)
        data = data.to_dataset(name="values" if is_taken else str(data.name))
    data = data.drop_encoding()
    for name in data.indexes.keys() & set(data.dims):
        axis = Axis(data.sizes[name], labels=data.indexes[name].to_numpy())
        data = data.assign_coords(axis_variables(axis, str(name)))
    if VALID_TIME in data.coords and (valid := data[VALID_TIME]).dtype.kind in "OM":
        data = data.assign_coords({VALID_TIME: stored_times(valid.dims, valid.to_numpy())})
    slashed = [name for name in (*data.dims, *data.variables) if "/" in str(name)]
    return data.rename({name: str(name).replace("/", "_") for name in slashed})


def _write_zarr(data: xr.Dataset, location: str) -> None:
    first = _first(data)
    chunks = chunk_shape(first.shape, first.dtype.itemsize)
    if first.chunks is not None:  # one block per chunk, so that no chunk has two writers
        data = data.copy(data={name: part.data.rechunk(chunks) for name, part in data.items()})
    compressor = BloscCodec(cname="zstd", clevel=1, shuffle="shuffle")
    store = zarr_store(location, read_only=False)
    with without_format_warnings():
        tasks = data.to_zarr(
            store,
            mode="w-",
            zarr_format=3,
            consolidated=True,
            write_empty_chunks=True,
            encoding={name: {"chunks": chunks, "compressors": [compressor]} for name in data},
            compute=False,
        )
    run_writers(tasks)
    written = (zarr.open_array(zarr_store(location), path=str(name), mode="r") for name in data)
    if any(array.nchunks_initialized < array.nchunks for array in written):
        raise ResourceError(
            "Some chunks were written where this machine cannot see them. Write to a folder or "
            "URL that the workers share with it."
        )


def _write_netcdf(data: xr.Dataset, draft: Path) -> None:
    """Written from here alone: HDF5 takes one writer, and workers may not see this disk."""
    data.coords.to_dataset().to_netcdf(draft, engine="netcdf4")
    with import_extra("netCDF4").Dataset(draft, "a") as file:
        for name, size in data.sizes.items():
            if name not in file.dimensions:
                file.createDimension(name, size)
        for name, part in data.items():
            dtype = np.dtype(np.int8) if part.dtype == bool else part.dtype.newbyteorder("=")
            variable = file.createVariable(name, dtype, part.dims, fill_value=False)
            variable.setncatts({k: value for k, value in part.attrs.items() if value is not None})
        start = 0
        for batch in _batches(data):
            rows = slice(start, start := start + len(_first(batch)))
            for name, part in batch.items():
                file[name][rows] = part.to_numpy().astype(file[name].dtype, copy=False)


def _write_npy(data: xr.DataArray, draft: Path) -> None:
    if data.dtype.hasobject:
        raise InputError(f"{draft.name} can hold only numbers.")
    header = {"descr": data.dtype.str, "fortran_order": False, "shape": data.shape}
    with draft.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        for batch in _batches(data):
            # `tofile` says nothing if its last bytes find no room.
            file.write(np.ascontiguousarray(batch).reshape(-1).view(np.uint8).data)


def _tables(data: Result) -> Iterable[pd.DataFrame]:
    data = _as_one(data)
    return [data] if isinstance(data, pd.DataFrame) else map(_as_table, _batches(data))


def _write_text(data: Result, draft: Path) -> None:
    separator = "\t" if suffix_of(draft) in (".tsv", ".tab") else ","
    with open_file(draft, "wb", compression=compression_of(draft)) as file:
        for piece in csv_pieces(data, separator):
            file.write(piece)


def _write_parquet(tables: Iterable[pd.DataFrame], draft: Path) -> None:
    arrow, parquet = import_extra("pyarrow"), import_extra("pyarrow.parquet")
    parts = (
        arrow.Table.from_pandas(_for_arrow(table), preserve_index=not _only_counts(table.index))
        for table in tables
    )
    first = next(parts)
    with parquet.ParquetWriter(draft, first.schema) as writer:
        writer.write_table(first)
        for part in parts:
            writer.write_table(part)


def _for_arrow(table: pd.DataFrame) -> pd.DataFrame:
    """Labels that pandas holds as objects go as text: Arrow has one offset, and one calendar."""
    for k in range(table.index.nlevels):
        if table.index.get_level_values(k).dtype == object:
            table = table.rename(index=str, level=k)
    return table.rename(columns=str)


def _first(data: xr.DataArray | xr.Dataset) -> xr.DataArray:
    """The variables of a result all have one shape."""
    return data if isinstance(data, xr.DataArray) else next(iter(data.values()))


def _batches(data: Labelled) -> Iterator[Labelled]:
    """Computed runs of samples, cut between dask's blocks so that none is computed twice."""
    first = _first(data)
    most = max(1, BATCH_BYTES * len(first) // max(1, data.nbytes))
    ends: Any = np.cumsum(first.chunks[0]) if first.chunks else range(most, len(first), most)
    start = 0
    for end in ends:
        if end - start >= most and end < len(first):
            yield data.isel({first.dims[0]: slice(start, end)}).compute()
            start = end
    yield data.isel({first.dims[0]: slice(start, None)}).compute()


def _as_table(data: xr.DataArray) -> pd.DataFrame:
    table: pd.DataFrame = (
        data.to_pandas() if data.ndim == 2 else data.to_series().to_frame(data.name or "value")
    )
    if VALID_TIME in data.coords and data[VALID_TIME].dims == data.dims[:1]:
        return table.set_index(pd.Index(data[VALID_TIME].values, name=VALID_TIME), append=True)
    return table if data.dims[0] in data.coords else table.reset_index(drop=True)


def _only_counts(index: pd.Index) -> bool:
    return index.name is None and bool(index.equals(pd.RangeIndex(len(index))))
