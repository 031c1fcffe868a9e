"""Tell a table's variables from the columns that label its rows or remark on them."""

import re
import warnings
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from palm_dist.errors import InputError
from palm_dist.io.options import ReadOptions, find_columns, listing, tidy
from palm_dist.io.tables.sniff.cells import is_date, is_missing, is_number, is_quantity, is_summary
from palm_dist.io.tables.table import Table

# Fewer whole numbers than this can rise from row to row by chance.
_RISING_ROWS = 12

_KEY_NAME = re.compile(r"(?i:.+_id)|.*[a-z] ?I[Dd]")
_ID_NAME = re.compile(r"(?i)|unnamed: \d+|id|date|datetime|timestamp")
# These name variables too, such as the count of the word "time". The values must agree.
_THING_NAME = re.compile(
    r"(?i)(index|row|obs|no|nr|#|key|name|sample|subject|patient|case|cell|gene|barcode|trial)"
    r"[\W_]*(no|nr|number|id)?\.?"
)
_TIME_NAME = re.compile(r"(?i)(t|time|step|epoch|hour|day|week|month|year)([ _]?[(\[].*|_m?s)?")


class Roles(NamedTuple):
    """Positions of columns. `blank` ones have neither a name nor, so far, a value."""

    variables: list[int]
    labels: int | None
    blank: list[int]
    aside: list[int]
    notes: list[str]


def is_label_name(name: str) -> bool:
    return any(kind.fullmatch(name) for kind in (_KEY_NAME, _ID_NAME, _THING_NAME, _TIME_NAME))


def column_roles(table: Table, options: ReadOptions) -> Roles:
    """What the user has not chosen is judged by the table's top rows."""
    head, names = table.head, table.head.columns
    nameless = [k for k, name in enumerate(names) if table.is_sheet and name == ""]
    blank = [k for k in nameless if not "".join(head.iloc[:, k]).strip()]
    candidates = replace(options, columns=None).kept(names, table.name, besides=blank)
    if options.row_labels is None:
        asked_for = set(find_columns(options.columns or (), names, table.name))
        labels = _label_columns(table, [k for k in candidates if k not in asked_for], candidates)
    else:
        chosen = [] if options.row_labels is False else [options.row_labels]
        labels = find_columns(chosen, names, table.name)[:1]
    aside = [k for k, name in enumerate(names) if options.aside and tidy(name) in options.aside]
    variables = options.kept(names, table.name, besides=[*blank, *labels, *aside])
    if options.columns is None:
        variables = _without_total(table, _without_remarks(table, variables))
    if not variables and len(names):
        raise InputError(f"{table.name} has no column of numbers to use.")
    used = listing([table.column_name(k) for k in variables])
    notes = [f"Using {len(variables)} columns of {table.name}: {used}."]
    if labels:
        found = listing([table.column_name(k) for k in labels])
        notes.append(f"Row labels, not used as variables: {found}.")
    # Of a row counter and a date, the date says more.
    best = min(labels, key=lambda k: any(map(is_number, _cells(table, k)[:1])), default=None)
    return Roles(variables, best, blank, aside, notes)


def _label_columns(table: Table, free: list[int], candidates: list[int]) -> list[int]:
    """The leading dates and IDs, and those further right that can be nothing else."""
    found: list[int] = []
    may_hold_dates = [dtype.kind in "OM" for dtype in table.head.dtypes]
    for position in free:
        name = table.head.columns[position]
        if position == candidates[len(found)]:
            is_label = _leads_with_labels(table, position, is_first=not found)
        else:
            dates = _cells(table, position, most=3) if may_hold_dates[position] else []
            is_key = (
                isinstance(name, str) and _KEY_NAME.fullmatch(name) and _is_whole(table, position)
            )
            is_label = bool(is_key or (dates and all(map(is_date, dates))))
        if is_label:
            found.append(position)
    return found


def _leads_with_labels(table: Table, position: int, is_first: bool) -> bool:
    cells, name = _cells(table, position), table.head.columns[position]
    if 2 * sum(map(is_quantity, cells)) < len(cells):
        # After the first, a column of repeated text is more likely a variable.
        return is_first or len(set(cells)) == len(cells) or is_date(cells[0])
    if not isinstance(name, str):
        return False
    numbers = table.style.parse_column(table.head.iloc[:, position])[0]
    numbers = numbers[np.isfinite(numbers)]
    steps, whole = np.diff(numbers), _is_whole(table, position)
    in_order = bool((steps >= 0).all())
    if _KEY_NAME.fullmatch(name) or (_ID_NAME.fullmatch(name) and (name or is_first)):
        return whole or in_order
    if _THING_NAME.fullmatch(name) or _TIME_NAME.fullmatch(name):
        distinct = whole and len(set(numbers)) == len(numbers) and not _TIME_NAME.fullmatch(name)
        return bool(numbers.any()) and (in_order or (distinct and is_first))
    if is_first and whole and len(numbers) >= _RISING_ROWS and (steps > 0).all():
        warnings.warn(
            f"The first column of {table.name}, {name!r}, rises from row to row like an ID or a "
            "date, so it labels the rows. If it is a variable, give --row-labels none "
            "(row_labels=False).",
            stacklevel=2,
        )
        return True
    return False


def _without_remarks(table: Table, variables: list[int]) -> list[int]:
    """A column of two words is kept, and so refused later: it may be meant as 0 and 1."""

    def is_remarks(position: int) -> bool:
        if any(map(is_quantity, _cells(table, position, most=1))):
            return False
        cells = _cells(table, position)
        has_digits = any(is_quantity(cell) or re.match(r"\W*\d", cell) for cell in cells)
        return len(set(cells)) not in (0, 2) and not has_digits

    dtypes = list(table.head.dtypes)
    remarks = [k for k in variables if dtypes[k].kind == "O" and is_remarks(k)]
    if remarks:
        found = listing([table.column_name(k) for k in remarks])
        warnings.warn(
            f"Left out the columns of {table.name} that hold text: {found}.", stacklevel=2
        )
    return sorted(set(variables) - set(remarks))


def _without_total(table: Table, variables: list[int]) -> list[int]:
    if len(variables) < 3 or not is_summary(name := table.column_name(variables[-1])):
        return variables
    *parts, total = (table.style.parse_column(table.head.iloc[:, k])[0] for k in variables)
    if not np.allclose(np.sum(parts, axis=0), total, atol=0, equal_nan=True):
        return variables
    warnings.warn(f"Left out {name!r} of {table.name}: it adds up the other columns.", stacklevel=2)
    return variables[:-1]


def _is_whole(table: Table, position: int) -> bool:
    numbers = table.style.parse_column(table.head.iloc[:, position])[0]
    return not (numbers[np.isfinite(numbers)] % 1).any()


def _cells(table: Table, position: int, most: int | None = None) -> list[str]:
    """The text of a column's top cells, but for the missing ones."""
    cells = table.top_cells[:most, position]
    return [cell for cell in map(str, cells[~pd.isna(cells)]) if not is_missing(cell)]
