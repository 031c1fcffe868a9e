"""Find the array, its dimension names and its labels in a zarr store."""

import contextlib
import errno
import functools
import posixpath
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
import zarr

from palm_dist.arrays import Array
from palm_dist.errors import InputError
from palm_dist.io.arrays import cf
from palm_dist.io.arrays.absent_chunks import lacks_chunks, reopened
from palm_dist.io.arrays.stack import variables_source
from palm_dist.io.arrays.zarr_region import ZarrRegion, cf_attributes, refuse_pickle
from palm_dist.io.labels import levels_in
from palm_dist.io.outline import outline_of
from palm_dist.io.paths import absolute, explained_access, zarr_store
from palm_dist.io.sizes import require_room
from palm_dist.io.source import Axis, Source
from palm_dist.io.times.zones import restored_times


def zarr_source(
    node: "zarr.Array[Any] | zarr.Group", variable: str | None, name: str, path: str | None = None
) -> Source:
    """`path` is where `node` was opened, if it is the root of its store."""
    if isinstance(node, zarr.Group):
        arrays = _arrays(node, (variable or "").split(","))
        if not arrays and variable is None:
            if not (groups := sorted(_listed(node))):
                raise InputError(
                    f"{name} holds no arrays, or cannot be listed. Name the array with --variable."
                )
            raise InputError(
                f"{name} holds only groups: {', '.join(groups)}. Choose with --variable GROUP/NAME."
            )
        if variable in arrays or variable is None or variable not in node:
            dimensions = {key: _dimensions(arrays[key]) for key in sorted(_data_variables(arrays))}
            return variables_source(
                dimensions, variable, name, lambda key, _: _array_source(arrays[key], arrays, name)
            )
        return zarr_source(node[variable], None, name)  # inside a nested group
    if variable is not None:
        raise InputError(f"variable={variable!r} was given, but {name} is a single array.")
    return _array_source(reopened(node), _siblings(absolute(path) if path else node, node), name)


def _array_source(
    array: "zarr.Array[Any]", arrays: "dict[str, zarr.Array[Any]]", name: str
) -> Source:
    """Its coordinates are among `arrays`."""
    axes = tuple(
        Axis(size, dimension, _labels(arrays.get(dimension or ""), size))
        for size, dimension in zip(array.shape, _dimensions(array), strict=True)
    )
    annotations: dict[str | None, Any] = {
        axis.name: functools.partial(_coordinates, arrays, axis) for axis in axes if axis.name
    }
    coordinates = [arrays[axis.name].attrs if axis.name in arrays else {} for axis in axes]
    source = Source(
        ZarrRegion.whole(array, name),
        axes,
        name=name,
        variable=array.basename or None,
        annotations=annotations,
        outline=functools.partial(_outline, array, arrays, axes),
        usual_sample_axis=cf.declared_sample_axis(axes, array.attrs, coordinates),
        levels=levels_in(array.attrs),
    )
    if cf_attributes(array).get("_FillValue") == 0:
        return source.noting(f"Zeros in {name} are missing values: 0 is its fill value.")
    return source


def _arrays(group: zarr.Group, wanted: Iterable[str]) -> "dict[str, zarr.Array[Any]]":
    """As they are now. Consolidated metadata stay behind when samples are appended.

    Where a server cannot list, they are found by name: the `wanted` ones, and their coordinates.
    """
    fresh = unconsolidated(group)
    found = _listed(fresh)
    if not found:
        names = [*getattr(group.metadata.consolidated_metadata, "metadata", ()), *wanted]
        for name in names:  # which grow meanwhile
            if name and "/" not in name and name not in found:
                found[name] = fresh.get(name)
                names += _coordinate_names(found[name])
    return {name: node for name, node in found.items() if isinstance(node, zarr.Array)}


def _listed(group: zarr.Group) -> dict[str, Any]:
    try:
        return dict(group.members())
    except OSError as error:
        if error.errno != errno.EACCES and not isinstance(error, PermissionError):
            raise
        return {}


def _coordinate_names(array: Any) -> list[str]:
    if not isinstance(array, zarr.Array):
        return []
    return [*filter(None, _dimensions(array)), *str(array.attrs.get("coordinates", "")).split()]


def up_to_date(group: zarr.Group) -> zarr.Group:
    """Without its consolidated metadata, unless they are the only way to list it."""
    fresh = unconsolidated(group)
    return fresh if _listed(fresh) else group


def unconsolidated(group: zarr.Group) -> zarr.Group:
    return zarr.open_group(
        group.store_path, mode="r", zarr_format=group.metadata.zarr_format, use_consolidated=False
    )


def _coordinates(arrays: "dict[str, zarr.Array[Any]]", axis: Axis) -> pd.DataFrame:
    along = {name: array for name, array in arrays.items() if _dimensions(array) == (axis.name,)}
    return pd.DataFrame({name: _labels(array, axis.size) for name, array in along.items()})


def _outline(
    array: "zarr.Array[Any]", arrays: "dict[str, zarr.Array[Any]]", axes: tuple[Axis, ...]
) -> xr.Dataset:
    coordinates = {
        axis.name: xr.Variable(axis.name, axis.labels, dict(arrays[axis.name].attrs))
        for axis in axes
        if axis.name and axis.labels is not None
    }
    for name in str(array.attrs.get("coordinates", "")).split():
        if name in arrays and None not in (dimensions := _dimensions(other := arrays[name])):
            refuse_pickle(other)
            require_room(8 * other.size, f"{other.store_path} declares {other.size:,} labels")
            coordinates[name] = _decoded(other, dimensions, np.asarray(other[...]))
    return outline_of(array.basename or None, array.attrs, coordinates)


def _decoded(array: "zarr.Array[Any]", dimensions: Any, values: Array) -> xr.Variable:
    attributes = {key: value for key, value in array.attrs.items() if not key.startswith("_")}
    values = values.astype(object) if values.dtype.kind == "T" else values
    return cf.decode_time(cf.decode(xr.Variable(dimensions, values, attributes)))


def open_store(path: str) -> "zarr.Array[Any] | zarr.Group":
    try:
        with explained_access(path):
            return zarr.open(store=zarr_store(path), mode="r")
    except (FileNotFoundError, NotADirectoryError) as error:
        raise InputError(f"There is no zarr store at {path}.") from error


def _siblings(
    data: "str | zarr.Array[Any]", array: "zarr.Array[Any]"
) -> "dict[str, zarr.Array[Any]]":
    """The arrays beside one that was given by itself: its coordinates are among them."""
    with contextlib.suppress(FileNotFoundError, PermissionError, ValueError):
        if isinstance(data, str):
            parent = zarr.open_group(zarr_store(posixpath.dirname(data.rstrip("/"))), mode="r")
        else:
            parent = zarr.open_group(data.store, path=posixpath.dirname(data.path), mode="r")
        return _arrays(parent, _coordinate_names(array))
    return {}


def _dimensions(array: "zarr.Array[Any]") -> tuple[str | None, ...]:
    names = getattr(array.metadata, "dimension_names", None)
    names = names or dict(array.attrs).get("_ARRAY_DIMENSIONS")
    return tuple(names) if isinstance(names, list | tuple) else (None,) * array.ndim


def _data_variables(arrays: "dict[str, zarr.Array[Any]]") -> list[str]:
    """All arrays but the coordinates, as the CF conventions mark them."""
    coordinates: set[str | None] = set()
    for array in arrays.values():
        coordinates.update(_dimensions(array))
        for attribute in ("coordinates", "bounds"):
            coordinates.update(str(array.attrs.get(attribute, "")).split())
    return [name for name, array in arrays.items() if array.ndim and name not in coordinates]


def _labels(array: "zarr.Array[Any] | None", size: int) -> Array | None:
    if array is None or array.shape != (size,):
        return None
    refuse_pickle(array)
    require_room(8 * size, f"{array.store_path} declares {size:,} labels")
    values = np.asarray(array[:])
    # One label may equal the fill value, and its chunk then be left out; no more than one.
    unwritten = np.count_nonzero((values == array.fill_value) | (values != values))
    if unwritten > 1 and lacks_chunks(array):
        raise InputError(f"A chunk of the labels in {array.store_path} is missing.")
    return restored_times(_decoded(array, "position", values).to_numpy(), array.attrs)
