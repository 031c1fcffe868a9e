"""Columns of text that are variables: those with two levels, and ordered categoricals.

Their values become the codes 0, 1, ..., which for two levels follow the alphabet: no, yes.
"""

import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from palm_dist.arrays import Array
from palm_dist.io.options import tidy
from palm_dist.io.tables.cells import is_date, is_missing_word, is_quantity, is_text
from palm_dist.io.tables.table import Table


def find_levels(table: Table, positions: Iterable[int]) -> dict[int, list[str]]:
    """The levels of those columns that have them.

    A sorted table may show one level in its top rows, so it is read through if any column could.
    """
    dtypes = list(table.head.dtypes)
    ordered: dict[int, list[str]] = {}
    seen: dict[int, dict[str, str]] = {}
    for k in (k for k in positions if is_text(dtypes[k])):
        if getattr(dtypes[k], "ordered", False):
            if dtypes[k].categories.dtype.kind not in "biuf":
                ordered[k] = [tidy(name) for name in dtypes[k].categories]
        elif not any(map(is_quantity, table.cells(k, most=1))):
            seen[k] = _spellings(table.top_cells[:, k])
    seen = _with_two_at_most({k: found for k, found in seen.items() if found})
    for block in table.blocks(list(seen)) if seen else ():
        seen = _with_two_at_most({k: _spellings(block.iloc[:, k]) | seen[k] for k in seen})
        if not seen:
            break
    two = {k: [found[key] for key in sorted(found)] for k, found in seen.items() if len(found) == 2}
    return ordered | two


def encode(column: pd.Series, levels: Sequence[str]) -> tuple[Array, Array]:
    """The codes of a column, and the positions that hold none of `levels`."""
    codes: dict[str, float] = {_key(level): code for code, level in enumerate(levels)}
    numbers, distinct = pd.factorize(column)
    found = [
        codes.get(_key(cell), np.nan if is_missing_word(str(cell)) else -1) for cell in distinct
    ]
    values = np.array([*found, np.nan])[numbers]  # a missing cell has the number -1
    return values, np.flatnonzero(values == -1)


def with_one_spelling(column: pd.Series) -> pd.Series:
    """Each level in its commonest spelling, unless case is all that varies, as in AA, Aa and aa."""
    spellings = column.value_counts().index
    usual = {_key(cell): cell for cell in spellings[::-1]}
    if len(usual) in (1, len(spellings)):
        return column
    return column.map({cell: usual[_key(cell)] for cell in spellings})


def _with_two_at_most(seen: dict[int, dict[str, str]]) -> dict[int, dict[str, str]]:
    return {
        k: found
        for k, found in seen.items()
        if len(found) <= 2 and not any(is_quantity(cell) or is_date(cell) for cell in found)
    }


def _spellings(cells: Any) -> dict[str, str]:
    """The first spelling of each level."""
    distinct = pd.unique(np.asarray(cells, object)[pd.notna(cells)])
    return {_key(cell): tidy(cell) for cell in distinct[::-1] if not is_missing_word(str(cell))}


def _key(cell: Any) -> str:
    return unicodedata.normalize("NFKC", tidy(cell)).casefold().removesuffix(".")
