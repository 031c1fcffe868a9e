"""Open a MATLAB file of any version, with the labels that a cell array of text gives an axis."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse

from palm_dist.io.arrays.memory import array_source
from palm_dist.io.formats import import_extra
from palm_dist.io.options import choose_variable
from palm_dist.io.sizes import require_room
from palm_dist.io.source import Source


def matlab_source(file: str, variable: str | None, name: str) -> Source:
    """`file` is on this disk. `variable` may name a field, as `struct.field`."""
    library = import_extra("pymatreader")
    declared = {key: (shape, kind) for key, shape, kind in library.whosmat(file)}
    if variable is not None:
        root = choose_variable(list(declared), variable.partition(".")[0], name)
        declared = {k: v for k, v in declared.items() if k == root or v[1] in ("cell", "char")}
    for key, (shape, kind) in declared.items():
        size = max(shape) if kind == "sparse" else math.prod(shape)
        require_room(8 * size, f"{name} declares the shape {shape} for {key}")
    content = dict(_flattened(library.read_mat(file, variable_names=list(declared))))
    arrays = {key: value for key, value in content.items() if _is_numbers(value)}
    matrices = [key for key, value in arrays.items() if value.ndim > 1]
    chosen = choose_variable(
        matrices if matrices and variable is None else list(arrays), variable, name
    )
    values = arrays[chosen]
    if scipy.sparse.issparse(values):
        values.tocsc().check_format(
            full_check=True
        )  # an index out of range would crash the process
    elif chosen in declared and values.ndim > 1:  # the library drops axes of length 1
        values = values.reshape(declared[chosen][0])
    return _with_labels(replace(array_source(values, name), variable=chosen), content)


def _flattened(struct: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in struct.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{key}.")
        elif not key.startswith("__"):
            yield prefix + key, value


def _is_numbers(value: Any) -> bool:
    is_array = isinstance(value, np.ndarray) or scipy.sparse.issparse(value)
    return bool(is_array and value.ndim and value.dtype.kind in "biufc")


def _with_labels(source: Source, content: Mapping[str, Any]) -> Source:
    """Only where one list of distinct texts fits one axis."""
    texts = {
        key: np.array([text.strip() for text in value], object)
        for key, value in content.items()
        if isinstance(value, list | np.ndarray)
        and getattr(value, "ndim", 1) == 1
        and all(isinstance(text, str) for text in value)
    }
    axes = list(source.axes)
    for k, axis in enumerate(axes):
        fitting = [key for key, text in texts.items() if len(set(text)) == len(text) == axis.size]
        if len(fitting) == 1 and source.shape.count(axis.size) == 1:
            axes[k] = axis._replace(labels=texts[fitting[0]])
            source = source.noting(f"Labelled axis {k} with {fitting[0]}.")
    return replace(source, array_axes=tuple(axes))
