"""The one place where values become dates, and dates become numbers.

Dates are one of three arrays: datetime64, for times with no zone; Timestamps that each have a zone
or an offset; or cftime's objects, for other calendars. Cycles and weekdays follow their
`local_clock`. Order, steps and gaps follow the time that elapses, `in_utc`.
"""

import datetime
import warnings
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from palm_dist.arrays import Array
from palm_dist.errors import InputError
from palm_dist.io.times.date_spellings import spelled_dates

_EPOCH, _DAY = np.datetime64("1970-01-01"), np.timedelta64(1, "D")
_YEARS = {"360_day": 360.0, "noleap": 365.0, "all_leap": 366.0}


def read_dates(values: Any, name: object = None) -> Array | None:
    """`values` as dates, with NaT for the missing ones; None if they hold anything else.

    Parameters
    ----------
    values : shape (n,)
        Dates of NumPy, pandas, Arrow, cftime or Python; periods, which stand for their starts;
        text in one spelling; or numbers such as 20010228.
    name
        What messages call them.

    Raises
    ------
    InputError
        If the day and the month could be either way round, or only some times have a zone.
    """
    return only_reading(date_readings(values, name), values, name)


def local_days(values: Any, name: object = None) -> Array | None:
    """Days since 1970 on the local clock, or None unless all of `values` are dates.

    This is for dates that are optional, so it only warns where `read_dates` raises.
    """
    try:
        dates = read_dates(values, name)
    except InputError as error:
        warnings.warn(f"{error} Until then they are not used as dates.", stacklevel=2)
        return None
    if dates is None or pd.isna(dates).any():
        return None
    if (clock := local_clock(dates)).dtype == object:
        return np.asarray(xr.CFTimeIndex(clock).asi8 / 86_400e6)  # type: ignore[no-untyped-call]
    return np.asarray((clock - _EPOCH) / _DAY)


def date_readings(values: Any, name: object = None) -> list[Array]:
    """Each distinct way to read `values` as dates."""
    if values is None or not len(values):
        return []
    # Left to itself, pandas would hold objects in nanoseconds, which end in 2262.
    index = pd.Index(values, getattr(values, "dtype", object), tupleize_cols=False)
    if isinstance(index.dtype, np.dtype) and index.dtype.kind == "M":
        return [index.to_numpy()]
    is_known = ~index.isna()
    cells = index[is_known]
    if cells.empty:
        return []
    if hasattr(cells[0], "calendar"):
        return [index.to_numpy()] if all(hasattr(cell, "calendar") for cell in cells) else []
    if isinstance(cells[0], datetime.date | np.datetime64 | pd.Period):
        readings = [list(map(_moment, cells))]
    else:
        readings = spelled_dates(cells)
    return [_array(moments, is_known, name) for moments in readings if None not in moments]


def only_reading(readings: list[Array], values: Any, name: object) -> Array | None:
    """Of several, the one that is evenly spaced: 01/01, 02/01, … 12/01, 01/01 are months."""
    if len(readings) < 2:
        return readings[0] if readings else None
    if len(even := [dates for dates in readings if _is_even(dates)]) == 1:
        return even[0]
    first, second = readings[:2]
    k = int(np.argmax((first != second) & pd.notna(first)))
    one, other = (f"{pd.Timestamp(dates[k]):%Y-%m-%d}" for dates in (first, second))
    raise InputError(
        f"{_subject(name)} could have the day or the month first: {np.asarray(values)[k]} is "
        f"{one} or {other}. Write them with the year first, as here."
    )


def is_zoned(dates: Array | None) -> bool:
    known = () if dates is None or dates.dtype != object else (t for t in dates if t is not pd.NaT)
    return getattr(next(iter(known), None), "tzinfo", None) is not None


def local_clock(dates: Array) -> Array:
    """What the clock on the wall showed, with no zone."""
    return in_utc(dates) + utc_offsets(dates) if is_zoned(dates) else dates


def in_utc(dates: Array) -> Array:
    """With no zone. Dates that had none stay as they are."""
    if not is_zoned(dates):
        return dates
    return np.array([np.datetime64("NaT") if t is pd.NaT else t.asm8 for t in dates])


def utc_offsets(zoned: Array) -> Array:
    seconds = [0 if t is pd.NaT else t.utcoffset().total_seconds() for t in zoned]
    return np.array(seconds).astype("m8[s]")


def year_length(dates: Array) -> float:
    """In days."""
    return _YEARS.get(getattr(dates[0], "calendar", ""), 365.2425)


def _moment(cell: Any) -> Any:
    if isinstance(cell, pd.Period):  # its own `start_time` ends in 2262
        return pd.Timestamp(np.datetime64(cell.asfreq("us", "start").ordinal, "us"))
    if isinstance(cell, datetime.date | np.datetime64):
        return pd.Timestamp(cell)
    return None


def _array(moments: list[Any], is_known: Array, name: object) -> Array:
    has_zone = [moment.tzinfo is not None for moment in moments]
    if len(set(has_zone)) > 1:
        zoned, naive = (moments[has_zone.index(flag)] for flag in (True, False))
        raise InputError(
            f"{_subject(name)} mix times that have a zone, such as {zoned}, with times that have "
            f"none, such as {naive}. Give all of them a zone, or none."
        )
    stamps = [pd.Timestamp(moment) for moment in moments]
    known = np.array(stamps, object) if has_zone[0] else np.array([t.asm8 for t in stamps])
    dates = np.full(len(is_known), pd.NaT if has_zone[0] else "NaT", known.dtype)
    dates[is_known] = known
    return dates


def _is_even(dates: Array) -> bool:
    """Whether their least step, a span or some months, fills most of the time they cover."""
    times = np.unique(local_clock(dates[pd.notna(dates)]))
    months = times.astype("M8[M]")
    distances = np.diff(times if np.ptp(times - months) else months).astype(np.int64)
    steps = distances[distances == distances.min(initial=np.iinfo(np.int64).max)]
    return bool(len(steps) > 1 and 2 * steps.sum() > distances.sum())


def _subject(name: object) -> str:
    return "The dates" if name is None else f"The dates of {str(name)!r}"
