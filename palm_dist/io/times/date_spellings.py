"""The ways in which people write dates: as text, or as numbers such as 20010228."""

import contextlib
import functools
import re
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any

import pandas as pd

# With `/` for any separator. No cell fits two of them, unless its day could be its month.
_FORMS = (
    *("%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y", "%Y/%m", "%m/%Y"),
    *("%Y/%b/%d", "%d/%b/%Y", "%b/%d/%Y", "%d/%b/%y", "%Y/%b", "%b/%Y"),
)
_ISO = re.compile(r"(\d{4}-(?:\d\d-\d\d|W\d\d(?:-\d)?)(?:[T ][^/]+)?)(?:/\d{4}-.*)?")
_DIGITS = re.compile(r"(\d{4})(\d\d)(\d\d)?(\d\d)?(\d\d)?(\d\d)?(?:\.0)?")
_CLOCK = re.compile(
    r"(?i)[T ,_]+(\d\d?):(\d\d)(?::(\d\d(?:\.\d+)?))? ?([AP]M)? ?(Z|UTC|GMT|[+-]\d\d:?(?:\d\d)?)?$"
)
# Outside these years, only ISO 8601 is taken for a date: 1001-2 is a subject and a visit.
_YEARS = range(1500, 3000)


def spelled_dates(cells: pd.Index) -> list[list[datetime]]:
    """The distinct readings under which every one of `cells` is a date."""
    in_forms = (functools.partial(_in_form, form) for form in _FORMS)
    spellings: list[Callable[[str], datetime]] = [_iso, _digits, *in_forms]
    readings: list[list[datetime]] = []
    for spelling in spellings:
        with contextlib.suppress(ValueError):
            spelling(str(cells[0]).strip())  # most labels are no dates, and may be millions
            moments = [spelling(str(cell).strip()) for cell in cells]
            readings += [moments] * (moments not in readings)
            if spelling is _iso:
                break
    return readings


def _iso(text: str) -> datetime:
    """An interval stands for its start."""
    return datetime.fromisoformat(_require(_ISO.fullmatch(text))[1])


def _digits(text: str) -> datetime:
    year, month, day, *clock = _require(_DIGITS.fullmatch(text)).groups()
    _require(int(year) in _YEARS)
    hour, minute, second = (int(part or 0) for part in clock)
    return datetime(int(year), int(month), int(day or 1), hour, minute, second)


def _in_form(form: str, text: str) -> datetime:
    if (clock := _CLOCK.search(text)) is None:
        return _day(form, text)
    hour, minute, second, half, zone = clock.groups()
    hours = int(hour) % 12 + 12 * (half.upper() == "PM") if half else int(hour)
    offset = re.sub(r"(?i)UTC|GMT|Z", "Z", zone or "")
    midnight = datetime.fromisoformat(f"{_day(form, text[: clock.start()]):%Y-%m-%d}T00:00{offset}")
    return midnight + timedelta(hours=hours, minutes=int(minute), seconds=float(second or 0))


@functools.lru_cache(maxsize=16)  # the hours of a day follow each other
def _day(form: str, text: str) -> datetime:
    _require(not re.fullmatch(r"\d+[.,]\d+", text))  # 2001.5 is a number
    text = re.sub(r"(?i)Q([1-4])", lambda quarter: f"/{3 * int(quarter[1]) - 2}/", text)
    text = re.sub(r"(?<=\d{4})M(?=\d)", "/", text)
    text = re.sub(r"(?i)([a-z]{3})[a-z]*", _month_name, text)
    day = datetime.strptime(re.sub(r"[\s,./-]+", "/", text).strip("/"), form)
    _require(day.year in _YEARS)
    return day


def _month_name(word: re.Match[str]) -> str:
    """Sept and September are Sep, but Marker is not Mar."""
    name = f"{datetime.strptime(word[1], '%b'):%B}"
    _require(name.lower().startswith(word[0].lower()))
    return f"/{word[1]}/"


def _require(found: Any) -> Any:
    if not found:
        raise ValueError("not a date in this spelling")
    return found
