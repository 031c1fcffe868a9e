"""Open one NetCDF file, or several that continue each other along some axes."""

import contextlib
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from palm_dist.errors import InputError
from palm_dist.io.arrays import cf
from palm_dist.io.arrays.hdf5 import datasets, hdf5_file
from palm_dist.io.arrays.memory import read_if_small
from palm_dist.io.arrays.xarray_source import data_variables, dataset_source, valid_values
from palm_dist.io.formats import import_extra
from palm_dist.io.paths import absolute, file_size, filesystem_of, is_url, open_file
from palm_dist.io.sizes import require_room
from palm_dist.io.source import Axis, Source
from palm_dist.io.times.time_order import has_times, is_time_name
from palm_dist.io.times.zones import ZONE_ATTRIBUTE

Parts = dict[str, xr.Dataset]  # by path


def netcdf_source(paths: Sequence[str], variable: str | None, holder: str) -> Source:
    """`variable` may name one in a group, as `group/name`."""
    group, _, name = (variable or "").rpartition("/")
    with contextlib.ExitStack() as files:
        # Files on both sides of 2262 need one type of date.
        unit = "ns" if len(paths) == 1 else "us"
        parts = {path: files.enter_context(_dataset(path, group or None, unit)) for path in paths}
        dataset = parts[paths[0]] if len(parts) == 1 else _joined(parts, holder)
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


def _joined(parts: Parts, holder: str) -> xr.Dataset:
    """In the order of their coordinates, whatever their names."""
    _require_same_units(parts)
    first = next(iter(parts.values()))
    parts = {path: _in_order_of(first, _lazy(part)) for path, part in parts.items()}
    lazy = list(_without_differing_scalars(_with_time_axis(parts)).values())
    try:
        whole = xr.combine_by_coords(
            lazy,
            data_vars="minimal",
            coords="minimal",
            compat="equals",
            join="exact",
            combine_attrs="drop_conflicts",
        )
    except ValueError as error:
        cause = str(error).partition(". You can skip")[0]  # by a setting that is not the user's
        raise InputError(f"The files of {holder} do not continue each other: {cause}") from error
    assert isinstance(whole, xr.Dataset)
    for name, index in whole.indexes.items():
        if not index.is_unique and all(part.indexes[name].is_unique for part in lazy):
            raise InputError(
                f"The files of {holder} overlap at {name} {index[index.duplicated()][0]}."
            )
    return whole


def _require_same_units(parts: Parts) -> None:
    units: dict[Hashable, tuple[str, object]] = {}
    for path, part in parts.items():
        for name, variable in part.variables.items():
            own = variable.attrs.get("units", variable.attrs.get(ZONE_ATTRIBUTE))
            first, unit = units.setdefault(name, (path, own))
            if own != unit:
                raise InputError(f"{name} is in {unit!r} in {first}, but in {own!r} in {path}.")


def _lazy(part: xr.Dataset) -> xr.Dataset:
    """Each file marks its missing values in its own way, which joining would forget."""
    variables = {}
    for name in data_variables(part):
        if (variable := part.variables[name]).dtype.kind in "iuf":
            chunks = dict.fromkeys(variable.dims, -1) | {variable.dims[0]: "auto"}
            values = valid_values(variable.chunk(chunks), name)
            variables[name] = (variable.dims, values, variable.attrs)
    return xr.Dataset(variables, part.coords)


def _in_order_of(first: xr.Dataset, part: xr.Dataset) -> xr.Dataset:
    """Where a coordinate holds the same stations as in `first`, they take its order."""
    for name, wanted in first.coords.items():
        is_key = wanted.ndim == 1 and (name in first.dims or wanted.dims[0] not in first.coords)
        if is_key and name in part.coords:
            ours, theirs = (pd.Index(each[name].to_numpy()) for each in (first, part))
            if ours.is_unique and not ours.equals(theirs) and Counter(ours) == Counter(theirs):
                part = part.isel({wanted.dims[0]: theirs.get_indexer(ours)})
    return part


def _with_time_axis(parts: Parts) -> Parts:
    """Files of one step each have their time as a scalar. Of several, it is the one that varies."""
    first = next(iter(parts.values()))
    if any(_is_time(first[name]) for name in first.dims):
        return parts
    times = [name for name in _scalars(first) if _is_time(first[name])]
    counts = {name: len({_value(part, name) for part in parts.values()}) for name in times}
    if max(counts.values(), default=0) < 2:
        return parts
    time = max(counts, key=lambda name: (counts[name], is_time_name(str(name))))
    others = [name for name in times if name != time]
    return {
        path: part.drop_vars(others, errors="ignore").expand_dims(time)
        for path, part in parts.items()
    }


def _without_differing_scalars(parts: Parts) -> Parts:
    """Two variables may have two heights, and a date may be a file's own. A level must stay."""
    seen: dict[tuple[Hashable, Hashable], tuple[str, Any]] = {}
    for path, part in parts.items():
        for name in (name for name in _scalars(part) if not _is_time(part[name])):
            for variable in part.data_vars:
                first, value = seen.setdefault((variable, name), (path, _value(part, name)))
                if (own := _value(part, name)) != value:
                    raise InputError(
                        f"{variable} is at {name} {value} in {first}, but at {own} in {path}. "
                        "Choose the files of one with a pattern, such as 't500_*.nc'."
                    )
    names = {name for part in parts.values() for name in _scalars(part)}
    differing = [n for n in names if len({_value(part, n) for part in parts.values()}) > 1]
    return {path: part.drop_vars(differing, errors="ignore") for path, part in parts.items()}


def _scalars(part: xr.Dataset) -> list[Hashable]:
    return [name for name, coordinate in part.coords.items() if not coordinate.ndim]


def _value(part: xr.Dataset, name: Hashable) -> str | None:
    """As text, in which NaN equals itself."""
    return str(part[name].to_numpy()) if name in part.coords else None


def _is_time(coordinate: xr.DataArray) -> bool:
    labels = coordinate.to_numpy().ravel()
    is_marked = is_time_name(str(coordinate.name)) or cf.is_time_coordinate(coordinate.attrs)
    return is_marked or has_times(Axis(len(labels), None, labels))
