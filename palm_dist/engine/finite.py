"""Say where the data hold NaN, infinity or another value that a model cannot take."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from palm_dist.arrays import Array
from palm_dist.engine.passes import Passes
from palm_dist.engine.runner import Runner
from palm_dist.engine.slabs import Slab
from palm_dist.errors import InputError
from palm_dist.io.source import Source

# Not far beyond these, sums of fourth powers overflow, and sums of squares. Python's own floats
# would be cast to the data's type.
LARGEST, LARGEST_TO_SQUARE = np.float64(1e60), np.float64(1e150)


class BadValues(NamedTuple):
    """The first bad value, its index with the sample first, and how many there are."""

    first: float
    place: tuple[int, ...]
    total: int


def find_bad_values(
    values: Any, start: int = 0, is_good: Callable[[Array], Array] = np.isfinite
) -> BadValues | None:
    """Look through an array or a CSR matrix, whose first sample is number `start` of the data."""
    is_sparse = scipy.sparse.issparse(values)
    stored = values.data if is_sparse else values
    if (good := is_good(stored)).all():
        return None
    first = int(good.argmin())
    if is_sparse:
        row, rest = np.searchsorted(values.indptr, first, "right") - 1, [values.indices[first]]
    else:
        row, *rest = np.unravel_index(first, values.shape)
    place = tuple(map(int, (start + row, *rest)))
    return BadValues(float(stored.flat[first]), place, good.size - int(good.sum()))


def is_in_range(values: Array) -> Array:
    """False for NaN and infinity too."""
    return np.asarray(np.abs(values) <= LARGEST)


def is_not_infinite(values: Array) -> Array:
    return ~np.isinf(values)


def require_finite(source: Source, runner: Runner, allow_nan: bool = False) -> None:
    """Raise if the data hold NaN or infinity. It costs a pass, so call it on suspicion."""
    series, is_good = replace(source, window=None), is_not_infinite if allow_nan else np.isfinite
    found = [part for part in Passes(series, runner).map("find-nan", _bad_values, is_good) if part]
    if not found:
        return
    first = list(found[0].place)
    place = ", ".join(
        f"{axis.name or f'axis {k}'} {axis.describe(position)}"
        for k, (axis, position) in enumerate(zip(series.axes, first, strict=True))
    )
    sample = first.pop(0)
    if source.sample_axis is not None:
        first.insert(source.sample_axis, sample)
    named = any(axis.name or axis.labels is not None for axis in series.axes)
    raise InputError(
        f"{source.name} holds {sum(bad.total for bad in found)} "
        f"{'' if allow_nan else 'NaN or '}infinite value(s); the "
        f"first is at index {tuple(first)}{f': {place}' if named else ''}. Fill or drop them."
    )


def _bad_values(slab: Slab, is_good: Callable[[Array], Array]) -> BadValues | None:
    return find_bad_values(slab.values, slab.start, is_good)
