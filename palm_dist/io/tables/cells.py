"""Numbers as people type them. What could be read in two ways is not read at all."""

import contextlib
import functools
import math
import re
import string
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from palm_dist.arrays import Array

CellRows = list[list[str]]
# Enough of each row to judge it by, however wide the table is.
CELLS_LOOKED_AT = 40
# Fewer rows than this can be alike, count up, or add up to the next, by chance.
FEWEST_TELLING_ROWS = 5

# SAS and Stata export a gap as ".", or as ".a" to ".z"; SPSS exports it as "#NULL!".
_MISSING = frozenset(
    {"", "na", "n/a", "#n/a", "nan", "<na>", "null", "none", "#null!", "."}
    | {f".{letter}" for letter in string.ascii_lowercase}
)
_WORDS = dict.fromkeys(_MISSING, math.nan) | {
    "true": 1.0,
    "false": 0.0,
    "inf": math.inf,
    "-inf": -math.inf,
    "infinity": math.inf,
    "-infinity": -math.inf,
}
_WITH_UNIT = re.compile(
    r"[-+(<>~$€£¥]{0,2} ?\d[\d., ']*([-)%$€£¥*]|°[cf]?|[kmcn]?[gms]|min|ml| \S{1,5})?"
)
_SUMMARY = re.compile(r"(grand |column |row )?(totals?|sum|summe|gesamt|mean|average)\W*")
_DATE = re.compile(
    r"\d{1,4}([-./])\d{1,2}\1\d{1,4}\b|\d{1,2}[ -][^\W\d]{3,9}\.?[ -]\d{2,4}|\d+:\d\d"
)


class NumberStyle(NamedTuple):
    """The decimal mark. Only where it is `certain` may the other mark group thousands."""

    decimal: str = "."
    certain: bool = False

    @classmethod
    def of(cls, cells: Iterable[str], usual: str) -> "NumberStyle":
        """The style that `cells` prove, as `0.5` and `1,25` do and `1,234` does not."""
        point, comma = cls(".", True), cls(",", True)
        lead = 0
        for cell in cells:
            if "." in cell or "," in cell:
                lead += (point.parse(cell) is not None) - (comma.parse(cell) is not None)
        return cls(usual) if lead == 0 else point if lead > 0 else comma

    def parse(self, cell: str) -> float | None:
        """The number in `cell`, NaN if it marks a missing one, and None if it is anything else."""
        text = _plain(cell)
        if not _number_pattern(self).fullmatch(text):
            return _WORDS.get(text)
        grouping = ".,".replace(self.decimal, "") + " '"
        return float(text.translate(str.maketrans(self.decimal, ".", grouping)))

    def parse_column(self, column: pd.Series) -> tuple[Array, Array]:
        """The float64 values of a column of any dtype, and the positions that hold no number."""
        if is_real(column.dtype):
            return column.to_numpy(np.float64, na_value=np.nan), np.empty(0, int)
        codes, distinct = pd.factorize(column)
        numbers = [*map(self._value, distinct), math.nan]  # a missing cell has the code -1
        refused = np.array([number is None for number in numbers])
        return np.array(numbers, dtype=np.float64)[codes], np.flatnonzero(refused[codes])

    def _value(self, cell: Any) -> float | None:
        if isinstance(cell, str):
            return self.parse(cell)
        if not isinstance(cell, complex | np.datetime64 | np.timedelta64):
            with contextlib.suppress(TypeError, ValueError):
                return float(cell)
        return None


def is_real(dtype: Any) -> bool:
    return dtype.kind in "biuf"


def is_text(dtype: Any) -> bool:
    """Whether a column of this dtype may hold text. Every column of a sheet's head does."""
    return dtype.kind in "OSUT"


def is_missing(cell: str) -> bool:
    return cell.strip().lower() in _MISSING


def is_missing_word(cell: str) -> bool:
    """Among words, "none" is an answer."""
    return is_missing(cell) and cell.strip().lower() != "none"


def is_number(cell: str) -> bool:
    """Whether `cell` holds a number in some style."""
    if cell.replace(".", "", 1).isdecimal():  # most are so, and thousands are asked about
        return True
    return not is_missing(cell) and any(
        NumberStyle(mark, True).parse(cell) is not None for mark in ".,"
    )


def is_date(cell: str) -> bool:
    return bool(_DATE.match(_plain(cell)))


def is_summary(label: str) -> bool:
    return bool(_SUMMARY.fullmatch(_plain(label)))


def is_quantity(cell: str) -> bool:
    """Whether `cell` is meant as a number, even one that cannot be read: `5 kg`, `$5`, `(5)`."""
    return is_number(cell) or (bool(_WITH_UNIT.fullmatch(_plain(cell))) and not is_date(cell))


def are_quantities(cells: Sequence[str]) -> bool:
    """Whether a column is one of numbers, so that any word in it is a fault.

    It is one of text only if words are most of its cells and most of its distinct values:
    `<LOD` may fill most of a column of numbers, and `-9999` may stand among words.
    """
    return any(2 * sum(map(is_quantity, found)) >= len(found) for found in (cells, set(cells)))


def _plain(cell: str) -> str:
    if not cell.isascii():
        # Of the compatibility forms only the full-width ones: 10² is not 102.
        cell = re.sub("[\uff01-\uff5e]", lambda wide: unicodedata.normalize("NFKC", wide[0]), cell)
        cell = re.sub(r"\s", " ", cell).replace("−", "-").replace("’", "'")
    return cell.strip().lower()


@functools.cache
def _number_pattern(style: NumberStyle) -> re.Pattern[str]:
    grouping = " '" + (".,".replace(style.decimal, "") if style.certain else "")
    whole = rf"(\d+|[1-9]\d{{0,2}}([{grouping}]\d{{3}})+)"
    mark = re.escape(style.decimal)
    return re.compile(rf"[-+]?({whole}({mark}\d*)?|{mark}\d+)(e[-+]?\d+)?")
