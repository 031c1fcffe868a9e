"""Labels as NumPy arrays, and made distinct."""

import contextlib
import re
from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from palm_dist.arrays import Array
from palm_dist.io.choices import tidy
from palm_dist.io.spreadsheets import unescape

_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")


def plain_labels(index: Any) -> Array:
    """A pandas index as one array; times with a zone become UTC."""
    if isinstance(index, pd.MultiIndex):
        index = index.map(lambda parts: " ".join(map(str, parts)))
    elif isinstance(index, pd.DatetimeIndex) and index.tz is not None:
        index = index.tz_convert(None)
    return np.asarray(index.to_numpy())


def typed_labels(cells: Array) -> Array:
    """Cells as text, or as dates or whole numbers where that loses and guesses nothing."""
    index = pd.Index(cells, tupleize_cols=False).infer_objects()
    if index.dtype.kind != "O":
        return plain_labels(index)
    text = [str(cell).strip() for cell in index.fillna("").to_numpy()]
    if all(map(_WHOLE_NUMBER.fullmatch, text)):
        return np.array(text, dtype=object).astype(np.int64)
    if all(map(_ISO_DATE.match, text)):
        with contextlib.suppress(ValueError):
            return plain_labels(pd.to_datetime(text, format="ISO8601", utc=True))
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
