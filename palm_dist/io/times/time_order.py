"""Recognise an axis of time, and refuse one that does not run forward."""

import datetime
import re

import numpy as np
import pandas as pd

from palm_dist.arrays import Array
from palm_dist.errors import InputError
from palm_dist.io.source import Axis
from palm_dist.io.times.dates import date_readings, in_utc

TIME_NAME = re.compile(
    r"(?i)(t|(valid|date)?[ _]?time(stamp|point|step)?|date|minute|hour|day|week|month|year|yr)"
    r"([ _]?[(\[].*|_m?s)?"
)
# These count time in a series, but make no good guess for the samples of a tensor.
_STEP_NAME = re.compile(r"(?i)(step|frame|epoch|period)")
_YEARS = (1500, 2300)


def has_times(axis: Axis) -> bool:
    """Whether its labels are dates, in any calendar, periods or durations."""
    if axis.labels is None or not axis.size:
        return False
    first = axis.labels[0]
    is_object = isinstance(first, datetime.date | datetime.timedelta | pd.Period)
    return axis.labels.dtype.kind in "mM" or is_object or hasattr(first, "calendar")


def is_time_name(name: str | None) -> bool:
    return bool(TIME_NAME.fullmatch(name or "") or _STEP_NAME.fullmatch(name or ""))


def are_years(numbers: Array) -> bool:
    return bool(len(numbers) and ((numbers >= _YEARS[0]) & (numbers <= _YEARS[1])).all())


def runs_forward(axis: Axis) -> bool:
    """True unless the labels are times that go back."""
    return not _place_of_disorder(axis)


def require_forward(axis: Axis, holder: str) -> None:
    if position := _place_of_disorder(axis):
        raise InputError(
            f"The steps of {holder} go back in time at {axis.describe(position)}. Sort them."
        )


def _place_of_disorder(axis: Axis) -> int:
    """Where the day and the month could be either way round, one reading in order is enough."""
    places = [_first_step_back(times) for times in time_readings(axis)]
    return max(places) if places and all(places) else 0


def time_readings(axis: Axis) -> list[Array]:
    """Each way to read the labels as times."""
    if (labels := axis.labels) is None:
        return []
    if dates := date_readings(labels, axis.name):
        return dates
    if has_times(axis):
        return [np.asarray(pd.Index(labels))]
    is_time = labels.dtype.kind in "iuf" and (is_time_name(axis.name) or are_years(labels))
    return [labels] if is_time and axis.size > 1 else []


def forward_readings(axis: Axis) -> list[Array]:
    return [times for times in time_readings(axis) if not _first_step_back(times)]


def _first_step_back(times: Array) -> int:
    """0 if there is none."""
    known = np.flatnonzero(pd.notna(times))
    times = in_utc(times)[known]
    back = np.flatnonzero(times[1:] < times[:-1])
    return int(known[back[0] + 1]) if len(back) else 0
