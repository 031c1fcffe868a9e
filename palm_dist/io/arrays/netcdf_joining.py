"""Join files that continue each other along some axes, and agree in all else."""

from collections import Counter
from collections.abc import Hashable
from typing import Any

import pandas as pd
import xarray as xr

from palm_dist.errors import InputError
from palm_dist.io.arrays import cf
from palm_dist.io.arrays.xarray_source import data_variables, valid_values
from palm_dist.io.axes.time_order import has_times, is_time_name
from palm_dist.io.axes.zones import ZONE_ATTRIBUTE
from palm_dist.io.source import Axis

Parts = dict[str, xr.Dataset]  # by path


def joined(parts: Parts, holder: str) -> xr.Dataset:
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
