"""Hand data to the reader for their kind."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr
import zarr

from palm_dist.errors import InputError, ResourceError
from palm_dist.io.arrays import anndata
from palm_dist.io.arrays.matrix_market import matrix_market_source
from palm_dist.io.arrays.memory import array_source
from palm_dist.io.arrays.netcdf import netcdf_source
from palm_dist.io.arrays.npy import npy_source
from palm_dist.io.arrays.npz import npz_source
from palm_dist.io.arrays.xarray_source import dataset_source, xarray_source
from palm_dist.io.arrays.zarr_source import open_store, zarr_source
from palm_dist.io.formats import FORMATS, format_of
from palm_dist.io.options import ReadOptions
from palm_dist.io.paths import absolute, exists, explained_access, is_url
from palm_dist.io.source import Source
from palm_dist.io.tables.parquet import parquet_table
from palm_dist.io.tables.sheets import excel_table, text_table
from palm_dist.io.tables.table import Table

_TABLE_READERS = {
    "text": text_table,
    "Excel": excel_table,
    "Parquet": parquet_table,
}


@contextlib.contextmanager
def opened(data: Any, options: ReadOptions, scratch: Path | None) -> Iterator[Table | Source]:
    """`data` as it is stored: a table that can be read within the block, or a source.

    With a `scratch` folder, a sparse matrix is left in its file, as `Pieces`.
    """
    if not isinstance(data, str | os.PathLike):
        yield _from_object(data, options, in_pieces=scratch is not None)
        return
    path = os.fspath(data)
    kind = format_of(path) or "zarr"
    with _naming_the_file(path, kind), explained_access(path):
        if kind != "zarr" and not exists(path):
            raise InputError(f"There is no file {path}.")
        if kind in _TABLE_READERS:
            with _TABLE_READERS[kind](path, options) as table:
                yield table
        else:
            yield replace(_from_path(path, kind, options, scratch), name=path)


def _from_object(data: Any, options: ReadOptions, in_pieces: bool) -> Table | Source:
    if isinstance(data, pd.DataFrame):
        options.allow_only("a DataFrame", "row_labels", "pivot")
        return Table.of(data)
    has_variables = isinstance(data, zarr.Group | xr.Dataset) or anndata.is_anndata(data)
    options.allow_only("an array", *["variable"] * has_variables)
    if isinstance(data, zarr.Array | zarr.Group):
        return _from_store(data, options.variable, str(data.store_path), in_pieces)
    if isinstance(data, xr.Dataset):
        return dataset_source(data, options.variable, "The dataset")
    if has_variables:
        return anndata.memory_source(data, options.variable)
    if isinstance(data, xr.DataArray):
        return xarray_source(data)
    return data if isinstance(data, Source) else array_source(data)


def _from_path(path: str, kind: str, options: ReadOptions, scratch: Path | None) -> Source:
    in_pieces = scratch is not None
    options.allow_only(path, *["variable"] * (kind not in ("npy", "Matrix Market")))
    match kind:
        case "npy":
            return npy_source(path)
        case "npz":
            return npz_source(path, options.variable, scratch)
        case "Matrix Market":
            return matrix_market_source(path, in_pieces)
        case "NetCDF":
            return netcdf_source([path], options.variable, path)
        case "AnnData":
            return anndata.stored_source(path, options.variable, path, in_pieces)
    if kind != "zarr" or (not is_url(path) and Path(absolute(path)).is_file()):
        known = " ".join(suffix for suffix, name in FORMATS.items() if name != "GraphML")
        raise InputError(f"Cannot tell the format of {path}. Its name must end in one of: {known}.")
    return _from_store(open_store(path), options.variable, path, in_pieces, path)


def _from_store(
    node: Any, variable: str | None, name: str, in_pieces: bool, path: str | None = None
) -> Source:
    if anndata.is_anndata(node):
        return replace(anndata.stored_source(node, variable, name, in_pieces), name=name)
    return zarr_source(node, variable, name, path)


@contextlib.contextmanager
def _naming_the_file(path: str, kind: str) -> Iterator[None]:
    try:
        yield
    except (InputError, ResourceError, MemoryError, Warning):
        raise
    except Exception as error:  # each library has errors of its own for a damaged file
        raise InputError(f"Cannot read {path} as {kind}: {str(error).strip()}") from error
