"""Recognise an axis of time, and refuse one that does not run forward."""

import datetime
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from palm_dist.arrays import Array
from palm_dist.errors import InputError
from palm_dist.io.source import Axis

TIME_NAME = re.compile(
    r"(?i)(t|(valid|date)?[ _]?time(stamp|point|step)?|date|minute|hour|day|week|month|year|yr)"
    r"([ _]?[(\[].*|_m?s)?"
)
# These count time in a series, but make no good guess for the samples of a tensor.
_STEP_NAME = re.compile(r"(?i)(step|frame|epoch|period)")
_YEARS = (1500, 2300)
_TEXT_FORMATS = ("%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y", "%d/%b/%Y", "%d/%b/%y", "%b/%Y")
_CLOCKS = ("", " %H:%M", " %H:%M:%S")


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


def time_readings(axis: Axis) -> Iterator[Any]:
    """Each way to read the labels as times."""
    labels = axis.labels
    if labels is None or axis.size < 2:
        return
    if has_times(axis):
        yield labels
    elif labels.dtype.kind in "iuf":
        if is_time_name(axis.name) or are_years(labels):
            yield labels
    elif isinstance(labels[0], str):
        yield from _text_readings(pd.Index(labels).astype(str))


def _text_readings(text: pd.Index) -> Iterator[Any]:
    if text[0][:4].isdecimal() and text.str.fullmatch(r"\d{4}(\D{1,2}\d[\d\W T]*)").all():
        # The year comes first, as in 2001-02, 2001Q1 and 2001/2/1 6:00.
        yield text.str.replace(r"\d+", lambda digits: digits[0].zfill(9), regex=True)
        return
    slashed = text.str.replace(r"[-.]|(?<=[A-Za-z]) | (?=[A-Za-z])", "/", regex=True)
    for form in (day + clock for day in _TEXT_FORMATS for clock in _CLOCKS):
        if pd.notna(pd.to_datetime(slashed[0], format=form, errors="coerce")):
            times = pd.to_datetime(slashed, format=form, errors="coerce")
            if times.notna().all():
                yield times


def _first_step_back(times: Any) -> int:
    """0 if there is none."""
    known = np.flatnonzero(pd.notna(times))
    times = np.asarray(times)[known]
    back = np.flatnonzero(times[1:] < times[:-1])
    return int(known[back[0] + 1]) if len(back) else 0
