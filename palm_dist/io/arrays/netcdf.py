"""Open one NetCDF file, or several that continue each other."""

import contextlib
from collections.abc import Iterator, Sequence

import numpy as np
import xarray as xr

from palm_dist.errors import InputError
from palm_dist.io.arrays import cf
from palm_dist.io.arrays.hdf5 import datasets, hdf5_file
from palm_dist.io.arrays.memory import read_if_small
from palm_dist.io.arrays.xarray_source import data_variables, dataset_source, valid_values
from palm_dist.io.formats import import_extra
from palm_dist.io.paths import absolute, file_size, filesystem_of, is_url, open_file
from palm_dist.io.sizes import require_room
from palm_dist.io.source import Source


def netcdf_source(paths: Sequence[str], variable: str | None, holder: str) -> Source:
    """`variable` may name one in a group, as `group/name`."""
    group, _, name = (variable or "").rpartition("/")
    with contextlib.ExitStack() as files:
        parts = {path: files.enter_context(_dataset(path, group or None)) for path in paths}
        dataset = parts[paths[0]] if len(parts) == 1 else _combined(parts, holder)
        source = read_if_small(dataset_source(dataset, name or None, holder))
    return source if len(parts) == 1 else source.noting(f"Joined {len(parts)} files of {holder}.")


@contextlib.contextmanager
def _dataset(path: str, group: str | None) -> Iterator[xr.Dataset]:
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
        coordinates = {n: cf.decode_time(v) for n, v in dataset.coords.variables.items()}
        dataset = dataset.assign_coords(coordinates)
        yield dataset.load() if is_url(path) and is_classic else dataset  # scipy read it whole


def _has_strings(path: str) -> bool:
    """The netCDF library crashes the process if such a file is opened again while it is in use."""
    with hdf5_file(path) as root:
        return any(dataset.dtype.kind == "O" for dataset in datasets(root).values())


def _combined(parts: dict[str, xr.Dataset], holder: str) -> xr.Dataset:
    """In the order of their coordinates, whatever their names."""
    units: dict[object, tuple[str, object]] = {}
    for path, part in parts.items():
        for name, variable in part.variables.items():
            own = variable.attrs.get("units")
            first, unit = units.setdefault(name, (path, own))
            if own != unit:
                raise InputError(f"{name} is in {unit!r} in {first}, but in {own!r} in {path}.")
    lazy = [_lazy(part) for part in parts.values()]
    try:
        whole = xr.combine_by_coords(
            lazy,
            data_vars="minimal",
            coords="minimal",
            compat="override",
            join="exact",
            combine_attrs="drop_conflicts",
        )
    except ValueError as error:
        raise InputError(f"The files of {holder} do not continue each other: {error}") from error
    assert isinstance(whole, xr.Dataset)
    for name, index in whole.indexes.items():
        if not index.is_unique and all(part.indexes[name].is_unique for part in lazy):
            raise InputError(
                f"The files of {holder} overlap at {name} {index[index.duplicated()][0]}."
            )
    return whole


def _lazy(part: xr.Dataset) -> xr.Dataset:
    """Each file marks its missing values in its own way, which joining would forget."""
    variables = {}
    for name in data_variables(part):
        if (variable := part.variables[name]).dtype.kind in "iuf":
            chunks = dict.fromkeys(variable.dims, -1) | {variable.dims[0]: "auto"}
            values = valid_values(variable.chunk(chunks), name)
            variables[name] = (variable.dims, values, variable.attrs)
    return xr.Dataset(variables, part.coords)
