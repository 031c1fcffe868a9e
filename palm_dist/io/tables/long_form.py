"""Long tables, which have a row for each value: recognise one, and pivot it to a tensor."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from palm_dist.errors import InputError
from palm_dist.io.labels import plain_labels
from palm_dist.io.options import ReadOptions, find_columns, tidy
from palm_dist.io.sizes import require_room
from palm_dist.io.source import Axis, Source
from palm_dist.io.tables.cells import is_quantity
from palm_dist.io.tables.table import Table
from palm_dist.io.tables.to_source import table_source

# A long table is narrow, and a few rows can fill a grid by chance.
_MOST_COLUMNS = 6
_FEWEST_ROWS = 8


def refuse_long_table(table: Table) -> None:
    """Raise if all columns but one of numbers are keys, which between them fill a grid."""
    rows, width = table.head.shape
    if not 2 < width <= _MOST_COLUMNS or rows < _FEWEST_ROWS:
        return
    numeric = [k for k in range(width) if all(map(is_quantity, table.cells(k)))]
    cells = pd.DataFrame(table.top_cells).astype(str)
    # The first column may count the rows.
    keys = [k for k in range(width) if k not in numeric[-1:] and 1 < cells[k].nunique() < rows]
    others = [k for k in numeric[:-1] if k and k not in keys and cells[k].nunique() > 1]
    if not numeric or others or len(keys) < 2 or set(keys) <= set(numeric):
        return
    if not cells[keys].duplicated().any() and math.prod(cells[keys].nunique()) <= 2 * rows:
        names = ",".join(table.column_name(k) for k in keys)
        raise InputError(
            f"{table.name} is a long table, with a row for each value. Turn it into an array with "
            f"--pivot {names} (pivot=[...]), naming the samples' column first. To use its rows as "
            "the samples, name the variables with --columns."
        )


def pivoted(table: Table, options: ReadOptions, keys: Sequence[Any]) -> Source:
    """An axis for each of `keys`, and a last one of variables if several columns hold values."""
    find_columns(keys, table.head.columns, table.name)
    names = list(dict.fromkeys(map(tidy, keys)))
    flat = table_source(table, replace(options, aside=names, like=None))
    columns = flat.annotations[flat.axes[0].name]()
    codes, axes = zip(*(_axis(columns[name], table.name) for name in names), strict=True)
    shape = tuple(axis.size for axis in axes)
    size = math.prod(shape)
    require_room(8 * size * flat.shape[1], f"Pivoting {table.name} gives the shape {shape}")
    places = np.ravel_multi_index(codes, shape)
    if (repeated := pd.Index(places).duplicated()).any():
        place = ", ".join(f"{name} {columns[name].iloc[repeated.argmax()]}" for name in names)
        raise InputError(
            f"{table.name} has several rows for {place}. Add the column that tells them apart "
            "to --pivot."
        )
    values = np.full((size, flat.shape[1]), np.nan)
    values[places] = np.asarray(flat)
    notes = [*flat.notes, f"Pivoted {table.name} to {' × '.join(names)}."]
    if absent := size - len(flat):
        notes.append(
            f"{absent:,} of the {size:,} combinations have no row: they are missing values."
        )
    variables, variable = flat.axes[1]._replace(name="variable"), None
    if variables.size > 1:
        axes = (*axes, variables)
    elif variables.labels is not None:
        variable = str(variables.labels[0])
    values = values.reshape([axis.size for axis in axes])
    return Source(values, axes, name=table.name, notes=tuple(notes), variable=variable)


def _axis(keys: pd.Series, holder: str) -> tuple[Any, Axis]:
    """Numbers, times and ordered categoricals are sorted; text keeps the order of the file."""
    if keys.isna().any():
        raise InputError(
            f"Column {keys.name!r} of {holder} is empty in row {keys.isna().idxmax()}."
        )
    if keys.dtype.kind == "f" and not (keys % 1).any():
        keys = keys.astype(np.int64)
    is_text = isinstance(keys.iloc[0], str) and not getattr(keys.dtype, "ordered", False)
    codes, labels = pd.factorize(keys, sort=not is_text)
    return codes, Axis(len(labels), str(keys.name), plain_labels(labels))
