"""Nested records as JSON and arrays. Only the classes that a reader names are ever built."""

import dataclasses
import functools
import typing
from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy.sparse as sp

from palm_dist.arrays import Array


def outline(value: Any, arrays: dict[str, Array]) -> Any:
    """JSON that refers to `arrays`, to which it adds those of `value`."""
    if isinstance(value, np.ndarray):
        if value.dtype.hasobject:
            raise TypeError("A snapshot cannot hold an array of objects, which would be pickled.")
        arrays[name := str(len(arrays))] = value
        return {"array": name}
    if isinstance(value, sp.csr_array):
        parts = [value.data, value.indices, value.indptr]
        return {"sparse": outline(parts, arrays), "shape": [int(n) for n in value.shape]}
    if isinstance(value, np.generic):
        return value.item()
    if names := _field_names(type(value)):
        fields = {name: outline(getattr(value, name), arrays) for name in names}
        return {"record": type(value).__name__, "values": fields}
    if isinstance(value, dict):
        if not all(isinstance(key, str) for key in value):
            raise TypeError("The keys of a dict in a snapshot must be text.")
        return {"dict": {key: outline(item, arrays) for key, item in value.items()}}
    if type(value) is tuple:
        return {"tuple": outline(list(value), arrays)}
    if isinstance(value, list):
        return [outline(item, arrays) for item in value]
    if value is not None and not isinstance(value, int | float | str):
        raise TypeError(f"A snapshot cannot hold a {type(value).__name__}.")
    return value


def rebuilt(stored: Any, arrays: Mapping[str, Array], kind: Any = None) -> Any:
    """The inverse of `outline`, for the records that the type `kind` and its fields mention."""
    inner = functools.partial(rebuilt, arrays=arrays, kind=kind)
    match stored:
        case {"array": name}:
            return arrays[name]
        case {"sparse": parts, "shape": shape}:
            matrix = sp.csr_array(tuple(inner(parts)), tuple(shape))
            matrix.check_format()
            return matrix
        case {"record": name, "values": fields}:
            return _records_in(kind)[name](**inner({"dict": fields}))
        case {"fields": fields}:  # a record of format 1, which stays a dict
            return inner(fields)
        case {"dict": items}:
            return {key: inner(item) for key, item in items.items()}
        case {"tuple": items}:
            return tuple(inner(items))
        case list():
            return list(map(inner, stored))
    return stored


def _field_names(kind: Any) -> tuple[str, ...]:
    """Fields that take no part in comparisons are scratch, and come back as their defaults."""
    if dataclasses.is_dataclass(kind):
        return tuple(field.name for field in dataclasses.fields(kind) if field.compare)
    return tuple(getattr(kind, "_fields", ()))


@functools.cache
def _records_in(kind: Any) -> dict[str, Any]:
    is_record = isinstance(kind, type) and bool(_field_names(kind))
    found = {kind.__name__: kind} if is_record else {}
    for part in typing.get_type_hints(kind).values() if is_record else typing.get_args(kind):
        if not isinstance(part, list):  # the arguments of a Callable
            found |= _records_in(part)
    return found
