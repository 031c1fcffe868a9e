"""Tell the columns that label a table's rows from those that hold its variables."""

import contextlib
import re
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from palm_dist.arrays import Array
from palm_dist.io.cells import NumberStyle, is_date, is_missing, is_quantity, is_real
from palm_dist.io.choices import tidy
from palm_dist.io.spreadsheets import unescape

# How many rows the guesses about a table rest on.
HEAD_ROWS = 200
# Fewer whole numbers than this can rise in a row by chance.
_RISING_ROWS = 12

_ID_NAME = re.compile(r"(?i:|unnamed: \d+|(.*[\W_])?id|date|datetime|timestamp)|.*[a-z]I[Dd]")
# These also name variables: the count of the word "time", say. The values must agree.
_USUAL_NAME = re.compile(
    r"(?i)(.*[\W_])?(index|row|obs|no\.?|nr\.?|#|key|name|sample|subject|patient|case|cell|gene|"
    r"barcode|trial|step|epoch|t|time|hour|day|week|month|year|datum|fecha)"
)


def is_label_name(name: str) -> bool:
    return bool(_ID_NAME.fullmatch(name) or _USUAL_NAME.fullmatch(name))


def label_columns(head: pd.DataFrame, candidates: Sequence[int], holder: str) -> list[int]:
    """The leading `candidates` that hold dates or IDs, judged by the rows in `head`."""
    found: list[int] = []
    for position in candidates:
        column = head.iloc[:, position].dropna()
        cells = [cell for cell in map(str, column) if not is_missing(cell)]
        name = head.columns[position]
        if isinstance(name, str) and _ID_NAME.fullmatch(name.strip()) and not (found and not name):
            is_label = True
        elif not is_real(column.dtype) and 2 * sum(map(is_quantity, cells)) < len(cells):
            # After the first, a column of repeated text is more likely a variable.
            is_label = not found or len(set(cells)) == len(cells) or is_date(cells[0])
        else:
            is_label = isinstance(name, str) and _numbers_label_rows(column, not found, holder)
        if not is_label:
            break
        found.append(position)
    return found


def _numbers_label_rows(column: pd.Series, is_first: bool, holder: str) -> bool:
    numbers = NumberStyle().parse_column(column)[0]
    numbers = numbers[np.isfinite(numbers)]
    steps, whole = np.diff(numbers), bool((numbers % 1 == 0).all())
    if len(numbers) < 2:
        return False
    if _USUAL_NAME.fullmatch(column.name.strip()):
        distinct = whole and is_first and len(set(numbers)) == len(numbers)
        return distinct or bool((steps >= 0).all() and numbers[-1] > 0)
    if is_first and whole and len(numbers) >= _RISING_ROWS and (steps > 0).all():
        warnings.warn(
            f"The first column of {holder}, {column.name!r}, rises from row to row like an ID or a "
            "date, so it labels the rows. If it is a variable, give --row-labels none "
            "(row_labels=False).",
            stacklevel=2,
        )
        return True
    return False


def typed_labels(cells: Array) -> Array:
    """Labels as text, or as dates or whole numbers where that loses and guesses nothing."""
    index = pd.Index(cells, dtype=object).infer_objects()
    if index.dtype != object and not pd.api.types.is_string_dtype(index.dtype):
        return plain_labels(index)
    text = np.array(["" if pd.isna(cell) else unescape(tidy(cell)) for cell in cells], dtype=object)
    if all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", cell) for cell in text):
        return text.astype(np.int64)
    if all(re.match(r"\d{4}-\d\d-\d\d", cell) for cell in text):
        with contextlib.suppress(ValueError):
            return plain_labels(pd.to_datetime(text, format="ISO8601", utc=True))
    return text


def plain_labels(index: Any) -> Array:
    """An index as one NumPy array; times with a zone become UTC."""
    if isinstance(index, pd.MultiIndex):
        index = index.map(lambda parts: " ".join(map(str, parts)))
    elif isinstance(index, pd.DatetimeIndex) and index.tz is not None:
        index = index.tz_convert(None)
    return np.asarray(index.to_numpy())
