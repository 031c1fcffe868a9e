"""Open one NetCDF file, or several that continue each other."""

import contextlib
from collections.abc import Iterator, Sequence

import numpy as np
import xarray as xr

from palm_dist.errors import InputError
from palm_dist.io.arrays import cf
from palm_dist.io.arrays.hdf5 import datasets, hdf5_file
from palm_dist.io.arrays.memory import read_if_small
from palm_dist.io.arrays.netcdf_joining import joined
from palm_dist.io.arrays.xarray_source import dataset_source
from palm_dist.io.formats import import_extra
from palm_dist.io.paths import absolute, file_size, filesystem_of, is_url, open_file
from palm_dist.io.sizes import require_room
from palm_dist.io.source import Source


def netcdf_source(paths: Sequence[str], variable: str | None, holder: str) -> Source:
    """`variable` may name one in a group, as `group/name`."""
    group, _, name = (variable or "").rpartition("/")
    with contextlib.ExitStack() as files:
        # Files on both sides of 2262 need one type of date.
        unit = "ns" if len(paths) == 1 else "us"
        parts = {path: files.enter_context(_dataset(path, group or None, unit)) for path in paths}
        dataset = parts[paths[0]] if len(parts) == 1 else joined(parts, holder)
        source = read_if_small(dataset_source(dataset, name or None, holder))
    return source if len(parts) == 1 else source.noting(f"Joined {len(parts)} files of {holder}.")


@contextlib.contextmanager
def _dataset(path: str, group: str | None, unit: str) -> Iterator[xr.Dataset]:
    with open_file(path) as file:
        is_classic = file.read(3) == b"CDF"
    if is_url(path):  # the netCDF library reads only from a disk
        engine = "scipy" if is_classic else import_extra("h5netcdf").__name__
        filesystem, location = filesystem_of(path)
        target = filesystem.open(location)
    else:
        library = "h5netcdf" if not is_classic and _has_strings(path) else "netCDF4"
        engine, target = import_extra(library).__name__.lower(), absolute(path)
    dataset = xr.open_dataset(
        target,
        engine=engine,
        group=group,
        cache=False,
        decode_times=False,
        create_default_indexes=False,
    )
    # A task opens a path again when it reads, but an open URL must stay open.
    with contextlib.nullcontext() if is_url(path) else dataset:
        numbers = [v for v in dataset.variables.values() if v.dtype.kind in "iuf"]
        needed = sum(v.size * np.dtype(v.encoding.get("dtype", "u1")).itemsize for v in numbers)
        if is_classic and file_size(path) < needed:  # the library would read zeros
            raise InputError(f"{path} is truncated: it is too short for its variables.")
        for name, labels in dataset.coords.items():
            require_room(labels.nbytes, f"{path} declares {labels.size:,} labels in {name}")
        for stored in numbers:
            stored.encoding.setdefault("source", path)  # the scipy engine leaves it out
        dataset = dataset.set_coords([n for n, v in dataset.variables.items() if cf.is_label(v)])
        coordinates = {n: cf.decode_time(v, unit) for n, v in dataset.coords.variables.items()}
        dataset = dataset.assign_coords(coordinates)
        yield dataset.load() if is_url(path) and is_classic else dataset  # scipy read it whole


def _has_strings(path: str) -> bool:
    """The netCDF library crashes the process if such a file is opened again while it is in use."""
    with hdf5_file(path) as root:
        return any(dataset.dtype.kind == "O" for dataset in datasets(root).values())
