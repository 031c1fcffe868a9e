"""Check that new data have the axes, labels and codes that a model was fitted to."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from palm_dist.arrays import Array
from palm_dist.errors import InputError
from palm_dist.io.options import listing
from palm_dist.io.source import Axis, Source
from palm_dist.io.times.dates import date_readings
from palm_dist.io.times.time_order import has_times, require_forward, runs_forward
from palm_dist.io.times.zones import on_clock, zone_of


def require_same_axes(source: Source, axes: Sequence[Axis], model: str) -> None:
    """Raise unless a sample of `source` has these `axes`. `model` is the estimator's class."""
    _require_same_shape(source, tuple(axis.size for axis in axes), model)
    names, order = [axis.name for axis in axes], [axis.name for axis in source.axes]
    if order[0] and order[0] in names and order[0] not in order[1:]:
        raise InputError(
            f"The samples of {source.name} run along {order[0]}, which is a mode of the model. "
            f"Its modes are {names}: name the samples' axis with --sample-axis (sample_axis=)."
        )
    for k, (theirs, ours) in enumerate(zip(source.axes[1:], axes, strict=True)):
        if theirs.name != ours.name and theirs.name and theirs.name in names:
            raise InputError(
                f"The axes of {source.name} are in the order {order[1:]}, not {names}."
            )
        if runs_forward(ours):
            require_forward(theirs, source.name)
        # Times move on from one data set to the next; other labels must not.
        if theirs.labels is None or ours.labels is None or _are_dates(theirs, ours):
            continue
        if (position := _first_difference(theirs.labels, ours.labels)) is not None:
            raise InputError(
                f"The labels of {source.name} along {ours.name or f'axis {k + 1}'} differ from "
                f"the model's: found {theirs.describe(position)}, "
                f"needed {ours.describe(position)}."
            )


def require_same_levels(source: Source, levels: Mapping[str, Sequence[str]]) -> None:
    """Data that were opened without the model may have given its text other codes."""
    for name, theirs in source.levels.items():
        ours = levels.get(name, ())
        if [level.casefold() for level in theirs] != [level.casefold() for level in ours]:
            raise InputError(
                f"Column {name!r} of {source.name} holds {listing(theirs)}, but the model was "
                f"fitted to {listing(ours) or 'numbers'} there."
            )


def zone_in(source: Source) -> str | None:
    """The zone of its dates, if it has any."""
    return next((zone_of(dates) for _, dates in _dated_axes(source)), None)


def with_clock(source: Source, zone: str | None) -> Source:
    """New data, with their dates on the clock of a model that was fitted in `zone`."""
    if zone is None or (found := next(_dated_axes(source), None)) is None:
        return source
    (k, dates), axes = found, list(source.array_axes)
    if (moved := on_clock(dates, zone, source.name)) is dates:
        return source
    axes[k], table = axes[k]._replace(labels=moved), source.aligned.get("covariates", ())
    if (name := str(axes[0].name)) in table and name not in source.annotations:  # it is the labels
        source = source.aligning(covariates=table.assign(**{name: axes[0].labels}))
    return replace(source, array_axes=tuple(axes))


def _dated_axes(source: Source) -> Iterator[tuple[int, Array]]:
    for k, axis in enumerate(source.array_axes):
        if has_times(axis):
            yield from ((k, dates) for dates in date_readings(axis.labels, axis.name))


def _require_same_shape(source: Source, needed: tuple[int, ...], model: str) -> None:
    found = source.shape[1:]
    if len(found) == len(needed) == 1 and found != needed:
        # scikit-learn's users, and its checks, know this sentence.
        raise InputError(
            f"X has {found[0]} features, but {model} is expecting {needed[0]} features as input."
        )
    if found != needed:
        is_series = found == needed[1:] or (source.window and found[1:] == needed[1:])
        hint = f" Cut the series into windows of {needed[0]} (--window)." if is_series else ""
        raise InputError(f"The samples of {source.name} have shape {found}, not {needed}.{hint}")


def _are_dates(theirs: Axis, ours: Axis) -> bool:
    """A saved model may hold periods and cftime's dates as text. Durations do not move on."""
    kind = np.asarray(ours.labels).dtype.kind
    return kind == "M" or (kind == "O" and has_times(theirs))


def _first_difference(left: Array, right: Array) -> int | None:
    if left.dtype.kind in "iuf" and right.dtype.kind in "iuf":
        if np.float32 in (left.dtype, right.dtype):  # one file may have stored them in single
            left, right = left.astype(np.float32), right.astype(np.float32)
        same = np.isclose(
            left, right, rtol=1e-13, atol=1e-14 * np.ptp(np.nan_to_num(right)), equal_nan=True
        )
    else:
        same = pd.Index(left).map(str) == pd.Index(right).map(str)
    return None if same.all() else int(same.argmin())
