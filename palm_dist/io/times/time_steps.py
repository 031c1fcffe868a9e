"""The step of a series, the gaps in its time, and the times that follow it."""

import datetime
import functools
import itertools
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from palm_dist.arrays import Array
from palm_dist.errors import InputError
from palm_dist.io.source import Axis, Source, Window
from palm_dist.io.times.dates import in_utc, local_clock, only_reading, utc_offsets
from palm_dist.io.times.time_order import forward_readings, has_times
from palm_dist.io.times.zones import in_zone, zone_of

DAY = 86_400.0
MONTH = 365.2425 / 12 * DAY
# Two steps are the same within this share: February is 8% short of a mean month.
SAME_STEP = 0.1
# Times may jitter. They are a gap apart once they are nearer to another whole number of steps.
JITTER = 0.5
_SPANS = {"day": DAY, "hour": 3600.0, "minute": 60.0, "second": 1.0}


@dataclass(frozen=True)
class TimeStep:
    """The usual distance between neighbouring labels.

    Attributes
    ----------
    unit : "second", "month", "weekday" or ""
        The last is for labels that are plain numbers.
    """

    size: float
    unit: str

    @classmethod
    def of(cls, labels: Array | None) -> Self | None:
        """None unless the labels are times, or numbers that mostly rise by one amount."""
        if labels is None or (ticks := _ticks(labels)) is None:
            return None
        distances = np.diff(ticks)
        if (size := _usual(distances)) is None:
            return None
        if labels.dtype.kind in "iuf":
            is_regular = np.mean(np.abs(distances / size - 1) < SAME_STEP) > 0.5
            return cls(size, "") if is_regular and (distances >= 0).all() else None
        clock = local_clock(labels)
        if clock.dtype.kind == "M" and size == DAY and _skips_weekends(clock):
            return cls(1.0, "weekday")
        months = round(size / MONTH)
        is_monthly = months and abs(size - months * MONTH) < 3 * DAY and labels.dtype.kind != "m"
        if is_monthly and _days_of_month_stay(clock):  # a step of four weeks is no month
            return cls(float(months), "month")
        return cls(size, "second")

    def breaks(self, labels: Array) -> Array:
        """For each label but the first, whether it is not one step after the one before it."""
        return np.asarray(~(np.abs(self._distances(labels) - 1) < JITTER))

    def measures(self, labels: Array | None) -> bool:
        """Whether `labels` are of this step's kind: times, or plain numbers."""
        return labels is not None and bool(self.unit) != (labels.dtype.kind in "iuf")

    def contradicts(self, labels: Array | None) -> bool:
        """Whether `labels` are times of this kind, at another step."""
        if labels is None or not self.measures(labels) or TimeStep.of(labels) is None:
            return False
        return abs((_usual(self._distances(labels)) or 0.0) - 1) > SAME_STEP

    def after(self, labels: Array, leads: Array, starts: Any = slice(None)) -> Array:
        """Shape (starts, leads): the time that is so many steps after each of `labels[starts]`."""
        zone = zone_of(labels)
        move = functools.partial(self._moved_in, zone) if zone else self._moved
        return np.stack([move(labels[starts], int(lead)) for lead in leads], axis=1)

    def __str__(self) -> str:
        size, unit = self.size, self.unit
        if unit == "second":
            unit = next((name for name, span in _SPANS.items() if size >= span), unit)
            size /= _SPANS[unit]
        return f"{size:g} {unit}{'s' * (size != 1)}" if unit else f"{size:g}"

    def _distances(self, labels: Array) -> Array:
        """Between neighbours, in steps."""
        if self.unit == "weekday" and (clock := local_clock(labels)).dtype.kind == "M":
            days = clock.astype("datetime64[D]")
            return np.asarray(np.busday_count(days[:-1], days[1:]) / self.size)
        span = {"month": MONTH, "weekday": DAY}.get(self.unit, 1.0)
        return np.diff(np.asarray(_ticks(labels))) / (self.size * span)

    def _moved_in(self, zone: str, labels: Array, lead: int) -> Array:
        """Hours elapse. Days and months keep their time of day when summer time comes."""
        if self.unit == "second" and self.size % DAY:
            return in_zone(self._moved(in_utc(labels), lead), zone)
        clock = self._moved(local_clock(labels), lead)
        near = in_zone(clock - utc_offsets(labels), zone)
        exact = in_zone(clock - utc_offsets(near), zone)
        return np.where(local_clock(exact) == clock, exact, near)  # the clock may skip that hour

    def _moved(self, labels: Array, lead: int) -> Array:
        amount = lead * self.size
        if not self.unit:
            return labels + (round(amount) if labels.dtype.kind in "iu" else amount)
        if labels.dtype.kind == "m":
            return np.asarray(labels + pd.Timedelta(seconds=amount).to_numpy())
        if labels.dtype.kind == "M":
            labels = labels.astype("M8[us]")  # nanoseconds end in 2262
        if self.unit == "second":
            span = datetime.timedelta(seconds=amount)
            return np.asarray(labels + (span if labels.dtype == object else np.timedelta64(span)))
        if labels.dtype == object:  # calendars that pandas does not know
            years, months = np.divmod([t.month - 1 + int(amount) for t in labels], 12)
            moves = zip(labels, years, months, strict=True)
            return np.array(
                [t.replace(year=t.year + y, month=m + 1, day=min(t.day, 28)) for t, y, m in moves]
            )
        times, count = pd.DatetimeIndex(labels), int(amount)
        if self.unit == "weekday":
            return np.asarray(times + pd.offsets.BusinessDay(count))
        at_ends = times.is_month_end.all()
        offset = pd.offsets.MonthEnd(count) if at_ends else pd.DateOffset(months=count)
        return np.asarray(times + offset)


def times_of(axis: Axis) -> Array | None:
    """The labels of `axis` as `TimeStep` takes them, if they are beyond doubt times or count it."""
    try:
        return only_reading(forward_readings(axis), axis.labels, axis.name)
    except InputError:
        return None


def dated(series: Source, step: TimeStep | None = None) -> Source:
    """With dates for the labels that spell them, since a part may not tell its days from months.

    Where the whole does not either, their order or else the expected `step` may.
    """
    time, *others = series.array_axes
    readings = [] if has_times(time) else forward_readings(time)
    fitting = [times for times in readings if step is not None and not step.contradicts(times)]
    if (times := only_reading(fitting or readings, time.labels, time.name)) is None:
        return series
    return replace(series, array_axes=(time._replace(labels=times), *others))


def unbroken_runs(series: Source) -> list[tuple[int, int]]:
    """The ranges of the steps of `series` that lie between its gaps in time."""
    steps, labels = series.array_axes[0].size, times_of(series.array_axes[0])
    step = TimeStep.of(labels)
    cuts: Any = [] if step is None or labels is None else (np.flatnonzero(step.breaks(labels)) + 1)
    ends = [0, *map(int, cuts), steps]
    return list(itertools.pairwise(ends))


def cut_windows(series: Source, length: int, stride: int) -> Source:
    """The windows of `series` that span no gap in time."""
    series = dated(series)
    runs, time = unbroken_runs(series), series.array_axes[0]
    step = TimeStep.of(times_of(time))
    if step is not None and step.unit == "weekday":
        series = series.noting(f"{series.name} has no weekends, so Monday follows Friday.")
    if len(runs) == 1:
        return replace(series, window=Window(length, stride))
    starts = np.concatenate([np.arange(start, stop - length + 1, stride) for start, stop in runs])
    gaps = (
        f"{series.name} has a step of {step}, but {len(runs) - 1} gap(s) in time, the first before "
        f"{time.describe(runs[1][0])}."
    )
    if not len(starts):
        raise InputError(
            f"{gaps} No window of {length} fits between them: the longest run has "
            f"{max(stop - start for start, stop in runs)} step(s). Put the series on a regular "
            "grid, with NaN for the absent steps, or use shorter windows."
        )
    return replace(series, window=Window(length, stride, starts)).noting(
        f"{gaps} No window spans one."
    )


def _ticks(labels: Array) -> Array | None:
    """The labels as numbers: seconds, if they are times."""
    if labels.dtype.kind in "iuf":
        return labels.astype(np.float64)
    if (labels := in_utc(labels)).dtype.kind in "Mm":
        return np.asarray((labels - labels[0]) / np.timedelta64(1, "s"))
    if hasattr(labels[0], "calendar"):
        return np.asarray(_index(labels).asi8 / 1e6)
    return None


def _index(times: Array) -> Any:
    """A DatetimeIndex, or its like for the calendars that pandas does not know."""
    return xr.Variable("time", times).to_index()


def _usual(distances: Array) -> float | None:
    """The lower median: gaps only lengthen a distance."""
    forward = distances[distances > 0]
    return float(np.quantile(forward, 0.5, method="lower")) if len(forward) else None


def _skips_weekends(times: Array) -> bool:
    weekdays = pd.DatetimeIndex(times).dayofweek.to_numpy()
    return bool(weekdays.max() == 4 and (np.diff(weekdays) == -4).any())


def _days_of_month_stay(times: Array) -> bool:
    """Whether all fall at one place in their months, give or take the months' lengths."""
    days = np.asarray(_index(times).day)
    return bool(min(np.ptp(days), np.ptp((days + 15) % 31)) <= 4)
