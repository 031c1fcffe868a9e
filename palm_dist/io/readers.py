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
from palm_dist.io.arrays.hdf5 import hdf5_file, hdf5_source
from palm_dist.io.arrays.matlab import matlab_source
from palm_dist.io.arrays.memory import array_source
from palm_dist.io.arrays.netcdf import netcdf_source
from palm_dist.io.arrays.nifti import nifti_source
from palm_dist.io.arrays.npy import npy_source
from palm_dist.io.arrays.xarray_source import dataset_source, xarray_source
from palm_dist.io.arrays.zarr_source import open_store, up_to_date, zarr_source
from palm_dist.io.folders import files_of
from palm_dist.io.formats import format_of, unknown_format
from palm_dist.io.omics import anndata, cell_ranger
from palm_dist.io.omics.biom import biom_source
from palm_dist.io.omics.loom import loom_source
from palm_dist.io.omics.qiime import artifact_table
from palm_dist.io.options import ReadOptions
from palm_dist.io.paths import exists, explained_access, on_disk
from palm_dist.io.source import Source
from palm_dist.io.sparse.npz import npz_source
from palm_dist.io.tables.packages.r import r_table
from palm_dist.io.tables.packages.readstat import readstat_table
from palm_dist.io.tables.parquet import parquet_table
from palm_dist.io.tables.sheets import excel_table, text_table
from palm_dist.io.tables.table import Table

_TABLE_READERS = {
    "text": text_table,
    "Excel": excel_table,
    "Parquet": parquet_table,
    "SPSS": readstat_table,
    "Stata": readstat_table,
    "SAS": readstat_table,
    "R": r_table,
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
    with _naming_the_file(path, format_of(path) or "a folder"), explained_access(path):
        kind, files = files_of(path)
        if kind is None or kind == "GraphML":
            raise unknown_format(path)
        if kind != "zarr" and not exists(files[0]):
            raise InputError(f"There is no file {path}.")
        if kind in _TABLE_READERS:
            with _TABLE_READERS[kind](path, options) as table:
                yield table
        elif kind == "QIIME 2":
            with artifact_table(path) as copy, opened(copy, options, scratch) as inside:
                notes = tuple(note.replace(copy, path) for note in inside.notes)
                yield replace(inside, name=path, notes=notes)
        else:
            yield replace(_from_files(files, kind, options, scratch, path), name=path)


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


def _from_files(
    files: list[str], kind: str, options: ReadOptions, scratch: Path | None, name: str
) -> Source:
    path, variable, in_pieces = files[0], options.variable, scratch is not None
    options.allow_only(name, *["variable"] * (kind not in ("npy", "BIOM", "NIfTI")))
    match _hdf5_format(path) if kind == "HDF5" else kind:
        case "npy":
            return npy_source(path)
        case "npz":
            return npz_source(path, variable, scratch)
        case "NetCDF":
            return netcdf_source(files, variable, name)
        case "HDF5":
            return hdf5_source(path, variable)
        case "MATLAB":
            with on_disk(path) as file:
                return matlab_source(file, variable, name)
        case "NIfTI":
            with on_disk(path) as file:
                return nifti_source(file, name)
        case "Matrix Market":
            return cell_ranger.matrix_market_source(path, variable, in_pieces)
        case "Cell Ranger":
            return cell_ranger.cell_ranger_hdf5_source(path, variable, in_pieces)
        case "AnnData":
            return anndata.stored_source(path, variable, name, in_pieces)
        case "loom":
            return loom_source(path, variable)
        case "BIOM":
            return biom_source(path)
    return _from_store(open_store(path), variable, name, in_pieces, path)


def _hdf5_format(path: str) -> str:
    """Many formats are HDF5 inside, and their files are often named so."""
    with hdf5_file(path) as root:
        if cell_ranger.matrix_groups(root):
            return "Cell Ranger"
        if "_NCProperties" in root.attrs:
            return "NetCDF"
        return "AnnData" if "obs" in root and "var" in root else "HDF5"


def _from_store(
    node: Any, variable: str | None, name: str, in_pieces: bool, path: str | None = None
) -> Source:
    if anndata.is_anndata(node):
        return replace(
            anndata.stored_source(up_to_date(node), variable, name, in_pieces), name=name
        )
    return zarr_source(node, variable, name, path)


@contextlib.contextmanager
def _naming_the_file(path: str, kind: str) -> Iterator[None]:
    try:
        yield
    except (InputError, ResourceError, MemoryError, Warning):
        raise
    except Exception as error:  # each library has errors of its own for a damaged file
        raise InputError(f"Cannot read {path} as {kind}: {str(error).strip()}") from error
