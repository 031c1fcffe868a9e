"""Which format a file's name stands for, and which extra its library comes with."""

import importlib
import os
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import urlsplit

from palm_dist.errors import InputError
from palm_dist.io.paths import PathLike

FORMATS = {
    ".csv": "text",
    ".tsv": "text",
    ".tab": "text",
    ".txt": "text",
    ".shared": "text",
    ".xlsx": "Excel",
    ".xlsm": "Excel",
    ".parquet": "Parquet",
    ".pq": "Parquet",
    ".mtx": "Matrix Market",
    ".npz": "npz",
    ".npy": "npy",
    ".h5ad": "AnnData",
    ".nc": "NetCDF",
    ".nc4": "NetCDF",
    ".cdf": "NetCDF",
    ".zarr": "zarr",
    ".graphml": "GraphML",
}
_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".xz": "xz"}
_COMPRESSIBLE = {"text", "Matrix Market", "GraphML"}
_EXTRAS = {
    "anndata": "anndata",
    "cryptography": "slurm",
    "h5netcdf": "netcdf",
    "h5py": "anndata",
    "matplotlib": "plot",
    "netCDF4": "netcdf",
    "networkx": "networkx",
    "openpyxl": "excel",
    "pyarrow": "parquet",
}


def format_of(path: PathLike) -> str | None:
    """The format that the name says, in any case and behind a `.gz`."""
    found = FORMATS.get(suffix_of(path))
    return found if found in _COMPRESSIBLE or not compression_of(path) else None


def suffix_of(path: PathLike) -> str:
    name = _file_name(path)
    return (PurePosixPath(name.stem) if compression_of(path) else name).suffix


def compression_of(path: PathLike) -> str | None:
    return _COMPRESSIONS.get(_file_name(path).suffix)


def import_extra(module: str) -> Any:
    """Import an optional library, or say how to install it."""
    package = module.partition(".")[0]
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"This needs {package}. Install it with: pip install 'palm-dist[{_EXTRAS[package]}]'"
        ) from error


def _file_name(path: PathLike) -> PurePosixPath:
    text = os.fspath(path).lower()
    return PurePosixPath(urlsplit(text).path if text.startswith(("http:", "https:")) else text)
