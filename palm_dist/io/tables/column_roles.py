"""Tell a table's variables from the columns that label its rows or remark on them."""

import re
import warnings
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from palm_dist.arrays import Array
from palm_dist.errors import InputError
from palm_dist.io.labels import numbered
from palm_dist.io.options import ReadOptions, find_columns, listing, tidy
from palm_dist.io.source import Schema
from palm_dist.io.tables.cells import (
    are_quantities,
    is_date,
    is_number,
    is_quantity,
    is_summary,
    is_text,
)
from palm_dist.io.tables.levels import find_levels
from palm_dist.io.tables.table import Table
from palm_dist.io.times.time_order import are_years, is_time_name

# Fewer whole numbers than this can rise from row to row by chance.
_RISING_ROWS = 12

_THING = (
    "(index|row|record|obs|no|nr|#|key|name|sample|subject|patient|participant|respondent|person|"
    "user|customer|case|cell|gene|entrez|probe|feature|otu|asv|taxon|barcode|trial|run|site|station)"
)
_ID_NAME = re.compile(rf"(?i)|unnamed: \d+|id|date|datetime|timestamp|#?{_THING}[\W_]*id")
# These name variables too, such as the count of the word "case". The values must agree.
_THING_NAME = re.compile(rf"(?i){_THING}[\W_]*(no|nr|number)?\.?")
_KEY_NAME = re.compile(r".+_id|.*[a-z]I[Dd]|[A-Z_]+_ID")  # not "Boise ID"


class Roles(NamedTuple):
    """Positions of columns. `blank` ones have neither a name nor, so far, a value."""

    variables: list[int]
    labels: int | None
    blank: list[int]
    aside: list[int]
    levels: dict[int, list[str]]
    notes: list[str]


def is_label_name(name: str) -> bool:
    patterns = (_ID_NAME, _KEY_NAME, _THING_NAME)
    return is_time_name(name) or any(pattern.fullmatch(name) for pattern in patterns)


def column_roles(table: Table, options: ReadOptions, are_variables: bool = True) -> Roles:
    """What neither the user nor a fitted model has chosen is judged by the table's top rows.

    The columns `are_variables` unless the table is to be transposed.
    """
    head, names = table.head, table.head.columns
    nameless = [k for k, name in enumerate(names) if table.is_sheet and name == ""]
    blank = [k for k in nameless if not "".join(head.iloc[:, k]).strip()]
    aside = [k for k, name in enumerate(names) if options.aside and tidy(name) in options.aside]
    candidates = replace(options, columns=None).kept(names, table.name, besides=blank)
    chosen, levels = _chosen(table, options)
    if levels is None:
        judged = set(candidates if chosen is None else chosen) - set(aside)
        levels = find_levels(table, sorted(judged)) if are_variables else {}
    if options.row_labels is None:
        asked_for = {*(chosen or ()), *(aside if options.pivot else ())}
        labels = _label_columns(
            table, [k for k in candidates if k not in asked_for], candidates, levels
        )
    else:
        given = [] if options.row_labels is False else [options.row_labels]
        labels = find_columns(given, names, table.name)[:1]
    taken = {*labels, *aside}
    variables = [k for k in (candidates if chosen is None else chosen) if k not in taken]
    if chosen is None:
        variables = _without_total(table, _without_text(table, variables, levels))
    if not variables and len(names):
        raise InputError(f"{table.name} has no column of numbers to use.")
    levels = {k: levels[k] for k in variables if k in levels}
    best = min(labels, key=lambda k: _rank_as_labels(table, k), default=None)
    notes = _notes(table, variables, labels, levels) if are_variables else []
    return Roles(variables, best, blank, aside, levels, notes)


def _chosen(
    table: Table, options: ReadOptions
) -> tuple[list[int] | None, dict[int, list[str]] | None]:
    """The variables and their levels, as far as the user or a fitted model names them."""
    schema, names = options.like, table.head.columns
    chosen = None if options.columns is None else options.kept(names, table.name)
    if schema is None or schema.variables is None or not table.has_header:
        return chosen, None
    own = numbered(np.array([table.column_name(k) for k in range(len(names))], object))[0]
    if chosen is None:
        chosen = _needed(schema, own, table.name)
    return chosen, {k: list(schema.levels[own[k]]) for k in chosen if own[k] in schema.levels}


def _needed(schema: Schema, names: Array, holder: str) -> list[int]:
    assert schema.variables is not None
    try:
        return find_columns(list(schema.variables), names, holder)
    except InputError as error:
        raise InputError(f"{error} The model was fitted with that column.") from None


def _notes(
    table: Table, variables: list[int], labels: list[int], levels: dict[int, list[str]]
) -> list[str]:
    count = "1 column" if len(variables) == 1 else f"{len(variables)} columns"
    notes = [f"Using {count} of {table.name}: {table.listing(variables)}."]
    if labels:
        notes.append(f"Row labels, not used as variables: {table.listing(labels)}.")
    for codes in dict.fromkeys(map(tuple, levels.values())):
        columns = table.listing([k for k in levels if tuple(levels[k]) == codes])
        notes.append(f"Read {listing(codes)} as 0 to {len(codes) - 1} in {columns}.")
    return notes


def _label_columns(
    table: Table, free: list[int], candidates: list[int], levels: dict[int, list[str]]
) -> list[int]:
    """The leading dates and IDs, and those further right that can be nothing else."""
    found: list[int] = []
    dtypes, names = list(table.head.dtypes), table.head.columns
    for position in free:
        is_leading, name = position == candidates[len(found)], names[position]
        is_named = isinstance(name, str) and is_label_name(name)
        may_be_text = is_text(dtypes[position]) or dtypes[position].kind in "mM"
        cells = (
            table.cells(position, most=None if is_leading or is_named else 3) if may_be_text else []
        )
        if 2 * sum(map(is_quantity, cells)) >= len(cells):
            is_label = (is_named or is_leading) and _numbers_label(
                table, position, is_leading, not found
            )
        elif position in levels:  # two samples have two names
            is_label = is_leading and (is_named or len(table.head) == 2)
        elif is_leading:  # after the first, a column of repeated text is more likely a covariate
            is_label = not found or len(set(cells)) == len(cells) or is_date(cells[0])
        else:
            is_label = all(map(is_date, cells[:3])) or (is_named and len(set(cells)) == len(cells))
        if is_label:
            found.append(position)
    return found


def _numbers_label(table: Table, position: int, is_leading: bool, is_first: bool) -> bool:
    """Whether numbers are IDs or times. Their name must say so, and their values agree."""
    if not isinstance(name := table.head.columns[position], str):
        return False
    numbers = table.numbers(position)
    numbers = numbers[np.isfinite(numbers)]
    steps, is_whole = np.diff(numbers), not (numbers % 1).any()
    is_sorted = bool(numbers.any() and ((steps >= 0).all() or (steps <= 0).all()))
    is_distinct = is_whole and len(np.unique(numbers)) == len(numbers)
    if _ID_NAME.fullmatch(name) and (name or (is_leading and is_first)):
        return is_whole or (is_leading and is_sorted)
    if _KEY_NAME.fullmatch(name):
        return is_whole and (is_leading or is_sorted or is_distinct)
    if is_time_name(name):
        gaps = np.diff(np.sort(numbers))
        is_regular = len(gaps) > 1 and gaps[0] > 0 and np.allclose(gaps, gaps[0])
        is_years = name.lower().startswith("year") and are_years(numbers)
        return bool(is_years or (is_leading and (is_sorted or is_regular)))
    if _THING_NAME.fullmatch(name):
        return is_leading and (is_sorted or (is_distinct and is_first))
    rises = is_whole and len(numbers) >= _RISING_ROWS and (steps > 0).all()
    if table.is_sheet and is_leading and is_first and rises:
        warnings.warn(
            f"The first column of {table.name}, {name!r}, rises from row to row like an ID or a "
            "date, so it labels the rows. If it is a variable, give --row-labels none "
            "(row_labels=False).",
            stacklevel=2,
        )
        return True
    return False


def _rank_as_labels(table: Table, position: int) -> tuple[bool, ...]:
    """Labels should tell the rows apart. Then a name or a time says more than a row counter."""
    cells, is_time = table.cells(position), is_time_name(table.column_name(position))
    return len(set(cells)) < len(cells), any(map(is_number, cells[:1])), not is_time


def _without_text(table: Table, variables: list[int], levels: dict[int, list[str]]) -> list[int]:
    def is_words(position: int) -> bool:
        # A few cells, spread down the column, settle most of a table of thousands of columns.
        spread = table.top_cells[:: 1 + len(table.head) // 4, position]
        if all(is_quantity(str(cell)) for cell in spread):
            return False
        return not are_quantities(table.cells(position))

    dtypes = list(table.head.dtypes)
    text = [k for k in variables if is_text(dtypes[k]) and k not in levels and is_words(k)]
    if text:
        warnings.warn(
            f"Left out the columns of {table.name} that hold text: {table.listing(text)}. To "
            "adjust for one, such as a batch, name it in --covariates (covariates=). One whose "
            "levels have an order is a variable if it is an ordered categorical, or numbers.",
            stacklevel=2,
        )
    return sorted(set(variables) - set(text))


def _without_total(table: Table, variables: list[int]) -> list[int]:
    if not table.is_sheet or len(variables) < 3:
        return variables
    if not is_summary(name := table.column_name(variables[-1])):
        return variables
    *parts, total = map(table.numbers, variables)
    if not np.allclose(np.sum(parts, axis=0), total, atol=0, equal_nan=True):
        return variables
    warnings.warn(f"Left out {name!r} of {table.name}: it adds up the other columns.", stacklevel=2)
    return variables[:-1]
