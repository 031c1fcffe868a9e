"""Labels as NumPy arrays, made distinct, and put on arrays."""

import contextlib
import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from palm_dist.arrays import Array
from palm_dist.errors import InputError
from palm_dist.io.options import tidy
from palm_dist.io.source import Axis
from palm_dist.io.times.dates import is_zoned, read_dates
from palm_dist.io.times.time_order import has_times
from palm_dist.io.times.zones import restored_times, stored_times
from palm_dist.io.write.spreadsheets import unescape

LEVELS_ATTRIBUTE = "palm_dist_levels"
_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")


def levels_in(attributes: Mapping[str, Any]) -> dict[str, list[str]]:
    """`Source.levels`, as `convert` recorded them."""
    return dict(json.loads(attributes.get(LEVELS_ATTRIBUTE, "{}")))


def plain_labels(index: Any) -> Array:
    """A pandas index as one array."""
    if isinstance(index, pd.MultiIndex):
        index = index.map(lambda parts: " ".join(map(str, parts)))
    elif index.inferred_type == "date" and (dates := read_dates(index)) is not None:
        return dates
    return np.asarray(index.to_numpy())


def typed_labels(cells: Array) -> Array:
    """Cells as text, or as dates or whole numbers where that loses and guesses nothing."""
    index = pd.Index(cells, tupleize_cols=False).infer_objects()
    if index.dtype.kind != "O" or (has_times(Axis(len(cells), None, cells)) and not index.hasnans):
        return plain_labels(index)
    text = [str(cell).strip() for cell in index.fillna("").to_numpy()]
    if all(map(_WHOLE_NUMBER.fullmatch, text)):
        return np.array(text, dtype=object).astype(np.int64)
    if all(map(_ISO_DATE.match, text)):
        with contextlib.suppress(InputError):  # it is raised again where the dates matter
            if (dates := read_dates(text)) is not None:
                return dates
    return np.array([unescape(tidy(cell)) for cell in text], dtype=object)


def numbered(labels: Array) -> tuple[Array, list[str]]:
    """`a, a` as `a, a (2)`, and the labels that repeated."""
    distinct = [str(label) for label in labels]
    taken, seen = set(distinct), Counter[str]()
    for position, label in enumerate(distinct):
        seen[label] += 1
        if seen[label] > 1:
            while f"{label} ({seen[label]})" in taken:
                seen[label] += 1
            distinct[position] = f"{label} ({seen[label]})"
    return np.array(distinct, dtype=object), [label for label in seen if seen[label] > 1]


def labelled(values: Any, axes: Sequence[Axis], name: str | None = None) -> xr.DataArray:
    """`values`, which may be a dask array, with the names and labels of `axes`."""
    others = ["variable"] if len(axes) == 2 else [f"mode_{k}" for k in range(len(axes) - 1)]
    dims: list[str] = []
    for axis, default in zip(axes, ["sample", *others], strict=True):
        dim = axis.name or default
        dims.append(f"{dim}_{len(dims)}" if dim in dims else dim)
    labels = {dim: a.labels for dim, a in zip(dims, axes, strict=True) if a.labels is not None}
    zoned = {
        dim: pd.Index(dates).infer_objects() for dim, dates in labels.items() if is_zoned(dates)
    }
    array = xr.DataArray(values, labels | zoned, dims)
    array.name = name  # xarray would take it from dask's key
    return array


def axis_variables(axis: Axis, dimension: str) -> dict[str, xr.Variable]:
    """How the labels of `axis` are stored: as the coordinate of `dimension`, if there are any."""
    if axis.labels is None:
        return {}
    labels = pd.Index(axis.labels, tupleize_cols=False).infer_objects().to_numpy()
    if labels.dtype == object and not (is_zoned(labels) or hasattr(labels[0], "calendar")):
        labels = np.array([str(label) for label in labels], dtype=object)
    return {dimension: stored_times(dimension, labels)}


def stored_axis(content: xr.Dataset, dimension: str, name: str | None) -> Axis:
    """The inverse of `axis_variables`."""
    if dimension not in content.coords:
        return Axis(content.sizes[dimension], name)
    labels = restored_times(content[dimension].to_numpy(), content[dimension].attrs)
    return Axis(len(labels), name, labels.astype(object) if labels.dtype.kind == "T" else labels)
