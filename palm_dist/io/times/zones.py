"""The zone of some dates, as text that a file can hold, and dates moved into a zone.

A zone is a name, such as America/Chicago. Where only offsets are known, as in a CSV file, it is
the first time with each: "2021-01-15T00:00:00-06:00 2021-03-14T03:00:00-05:00". No zone is "".
"""

import datetime
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from palm_dist.arrays import Array
from palm_dist.errors import InputError
from palm_dist.io.times.dates import in_utc, is_zoned, local_clock, utc_offsets

ZONE_ATTRIBUTE = "palm_dist_time_zone"
# The zone of a stored model that names none. It was fitted to UTC, and took naive times for UTC.
UNRECORDED = "unrecorded"
_SUMMER_TIME = np.timedelta64(1, "h")


def zone_of(dates: Array) -> str:
    if not is_zoned(dates):
        return ""
    dates = dates[pd.notna(dates)]
    names = {getattr(t.tzinfo, "key", None) or getattr(t.tzinfo, "zone", None) for t in dates}
    if len(names) == 1 and None not in names:
        return str(*names)
    offsets = utc_offsets(dates := dates[np.argsort(in_utc(dates))])
    return " ".join(t.isoformat() for t in dates[np.r_[True, offsets[1:] != offsets[:-1]]])


def is_named(zone: str) -> bool:
    return zone[:1].isalpha()


def in_zone(utc: Array, zone: str) -> Array:
    """The inverse of `in_utc`. The last offset that is known holds on."""
    times = pd.DatetimeIndex(utc, tz="UTC")
    if is_named(zone):
        return np.asarray(times.tz_convert(zone), object)
    changes = np.array([pd.Timestamp(datetime.datetime.fromisoformat(t)) for t in zone.split()])
    spells, dates = np.searchsorted(in_utc(changes[1:]), utc, "right"), np.empty(len(utc), object)
    for k, change in enumerate(changes):
        dates[spells == k] = times[spells == k].tz_convert(change.tzinfo)
    return dates


def on_clock(dates: Array, zone: str, holder: str) -> Array:
    """New `dates`, on the clock of a model that was fitted in `zone`."""
    if zone == UNRECORDED:
        return in_utc(dates)
    require_joinable(dates, holder, bool(zone), "the model's")
    if not zone or (own := zone_of(dates)) == zone:
        return dates
    moved = in_zone(in_utc(dates), zone)
    # Offsets do not say when summer time comes, so new ones may know better than the model's.
    is_near = (np.abs(local_clock(moved) - local_clock(dates)) <= _SUMMER_TIME).all()
    return dates if is_near and not (is_named(zone) or is_named(own)) else moved


def require_joinable(dates: Array, holder: str, have_zone: bool, others: str) -> None:
    """Raise unless `dates` have a zone just if the `others` do."""
    if is_zoned(dates) != have_zone:
        ours, theirs = ("no", "one") if have_zone else ("a", "none")
        raise InputError(
            f"The times of {holder} have {ours} time zone, but {others} have {theirs}. Give both a "
            "zone or neither: tz_localize in pandas, or an offset such as -06:00 in text."
        )


def stored_times(dimensions: Any, values: Array) -> xr.Variable:
    """The CF conventions have no zones, so zoned times go as UTC and an attribute."""
    if not is_zoned(dates := values.ravel()):
        return xr.Variable(dimensions, values)
    utc = in_utc(dates).reshape(values.shape)
    return xr.Variable(dimensions, utc, {ZONE_ATTRIBUTE: zone_of(dates)})


def restored_times(values: Array, attributes: Mapping[Any, Any]) -> Array:
    """The inverse of `stored_times`, along one axis."""
    zone = attributes.get(ZONE_ATTRIBUTE)
    return in_zone(values, zone) if zone and values.dtype.kind == "M" else values
