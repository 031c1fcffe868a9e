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
    ".sav": "SPSS",
    ".zsav": "SPSS",
    ".dta": "Stata",
    ".sas7bdat": "SAS",
    ".xpt": "SAS",
    ".rds": "R",
    ".rdata": "R",
    ".rda": "R",
    ".mtx": "Matrix Market",
    ".npz": "npz",
    ".npy": "npy",
    ".h5ad": "AnnData",
    ".h5": "HDF5",
    ".hdf5": "HDF5",
    ".loom": "loom",
    ".biom": "BIOM",
    ".qza": "QIIME 2",
    ".mat": "MATLAB",
    ".nii": "NIfTI",
    ".nc": "NetCDF",
    ".nc4": "NetCDF",
    ".cdf": "NetCDF",
    ".zarr": "zarr",
    ".graphml": "GraphML",
}
_GRIB = ("cfgrib", 'import xarray\nxarray.open_dataset({!r}, engine="cfgrib").to_netcdf("data.nc")')
_EDF = ("mne", 'import mne\nmne.io.read_raw({!r}).to_data_frame().to_csv("data.csv", index=False)')
_FITS = (
    "astropy",
    'import astropy.io.fits, numpy\nnumpy.save("data.npy", astropy.io.fits.getdata({!r}))',
)
# Formats that are not read: the package that converts each, and how.
_CONVERSIONS = {
    **dict.fromkeys((".grib", ".grib1", ".grib2", ".grb", ".grb2"), _GRIB),
    **dict.fromkeys((".edf", ".bdf"), _EDF),
    **dict.fromkeys((".fits", ".fit", ".fts"), _FITS),
}
_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".xz": "xz"}
_COMPRESSIBLE = {"text", "Matrix Market", "NIfTI", "GraphML"}
_EXTRAS = {
    "anndata": "anndata",
    "biom": "biom",
    "cryptography": "slurm",
    "h5netcdf": "netcdf",
    "h5py": "hdf5",
    "matplotlib": "plot",
    "netCDF4": "netcdf",
    "nibabel": "nifti",
    "openpyxl": "excel",
    "pyarrow": "parquet",
    "pymatreader": "matlab",
    "pyreadstat": "readstat",
    "rdata": "rdata",
}


def format_of(path: PathLike) -> str | None:
    """The format that the name says, in any case and behind a `.gz`."""
    found = FORMATS.get(suffix_of(path))
    return found if found in _COMPRESSIBLE or not compression_of(path) else None


def unknown_format(path: str) -> InputError:
    if suffix_of(path) in _CONVERSIONS:
        package, lines = _CONVERSIONS[suffix_of(path)]
        return InputError(
            f"{path} is not read directly. Install {package}, and convert it in Python:\n"
            + lines.format(path)
        )
    known = " ".join(suffix for suffix, name in FORMATS.items() if name != "GraphML")
    return InputError(f"Cannot tell the format of {path}. Its name must end in one of: {known}.")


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
