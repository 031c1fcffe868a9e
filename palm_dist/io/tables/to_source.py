"""From a table with dates, IDs and stray rows to a matrix of numbers with labels."""

import re
import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from palm_dist.arrays import Array
from palm_dist.errors import InputError
from palm_dist.io.arrays.npy import spill
from palm_dist.io.labels import plain_labels, typed_labels
from palm_dist.io.options import ReadOptions, listing
from palm_dist.io.source import Axis, Source
from palm_dist.io.tables.cells import is_number, is_real, is_summary
from palm_dist.io.tables.column_roles import Roles, column_roles
from palm_dist.io.tables.levels import encode
from palm_dist.io.tables.sniff.stray_rows import Block, without_empty_rows, without_footer
from palm_dist.io.tables.table import Table


def table_source(
    table: Table, options: ReadOptions, scratch: Path | None = None, are_variables: bool = True
) -> Source:
    """Read `table` into memory, or block by block into a file in the folder `scratch`.

    Its columns `are_variables` unless it is to be transposed.
    """
    roles, index = column_roles(table, options, are_variables), table.head.index
    has_index = index.name is not None or not is_real(index.dtype)
    if has_index and options.row_labels is None:
        roles = roles._replace(labels=None)
    notes = [*table.notes, *roles.notes]
    labels: list[Array] = []
    aside: list[pd.DataFrame] = []

    def matrices() -> Iterator[Any]:
        for block in _blocks(table, roles, notes, aside):
            if block.labels is not None:
                labels.append(block.labels)
            elif has_index or not (table.is_sheet or index.equals(pd.RangeIndex(len(index)))):
                labels.append(plain_labels(block.index))
            yield block.values

    if scratch is None:
        parts = list(matrices())
        values = parts[0] if len(parts) == 1 else np.concatenate(parts)
    else:
        values = spill(matrices(), scratch, table.name)
    name = index.name if roles.labels is None else table.head.columns[roles.labels]
    joined = np.concatenate(labels) if labels else None
    if joined is not None and roles.labels is not None:
        joined = typed_labels(joined)
    axes = Axis(values.shape[0], _axis_name(name), joined), _variables(table, roles.variables)
    levels = {table.column_name(k): found for k, found in roles.levels.items()}
    source = Source(values, axes, name=table.name, notes=tuple(notes), levels=levels)
    source = _with_column_annotations(source, table)
    if (
        joined is not None
        and len(joined) > 1
        and not table.is_sheet
        and is_summary(str(joined[-1]))
    ):
        warnings.warn(f"Left out the last row of {table.name}, {joined[-1]!r}.", stacklevel=2)
        source = source.select(0, len(source) - 1)
    if not roles.aside:
        return source
    # Footers are the only rows that were set aside and then left out.
    cells = pd.concat(aside).iloc[: len(source)]
    cells.columns = [table.column_name(k) for k in roles.aside]
    return replace(
        source, annotations={**source.annotations, axes[0].name: table.typed(cells).copy}
    )


def _with_column_annotations(source: Source, table: Table) -> Source:
    rows, columns = source.axes
    if table.column_annotations is None or table.column_annotations.empty:
        return source
    name = "column" if rows.name == "variable" else "variable"
    said = table.column_annotations.reindex(columns.labels)
    return replace(
        source, array_axes=(rows, columns._replace(name=name)), annotations={name: said.copy}
    )


def _blocks(
    table: Table, roles: Roles, notes: list[str], aside: list[pd.DataFrame]
) -> Iterator[Block]:
    def block(frame: pd.DataFrame) -> Block:
        if roles.aside:
            aside.append(frame.iloc[:, roles.aside].copy())
        # A copy, because a view would keep the whole frame alive.
        labels = None if roles.labels is None else frame.iloc[:, roles.labels].to_numpy(copy=True)
        return Block(_numbers(table, frame, roles), labels, frame.index)

    frames = table.blocks([] if roles.labels is None else [roles.labels])
    if not table.is_sheet:
        return map(block, frames)
    return without_footer(map(block, without_empty_rows(frames, table, roles.blank, notes)), notes)


def _numbers(table: Table, frame: pd.DataFrame, roles: Roles) -> Any:
    variables = roles.variables
    chosen = frame if variables == list(range(frame.shape[1])) else frame.iloc[:, variables]
    dtypes = set(chosen.dtypes)
    if dtypes and all(isinstance(t, pd.SparseDtype) and t.fill_value == 0 for t in dtypes):
        return scipy.sparse.csr_array(chosen.sparse.to_coo())
    if all(isinstance(t, np.dtype) and t.kind in "biufc" for t in dtypes):
        # The dtype of a sheet's block is a guess, which the next block may not bear out.
        return chosen.to_numpy(float if table.is_sheet or not dtypes else np.result_type(*dtypes))
    values = np.empty(chosen.shape, order="F")
    for k, (_, column) in enumerate(chosen.items()):
        levels = None if is_real(column.dtype) else roles.levels.get(variables[k])
        values[:, k], refused = (
            encode(column, levels) if levels else table.style.parse_column(column)
        )
        if len(refused):
            cell, row = column.iloc[refused[0]], column.index[refused[0]]
            name = table.column_name(variables[k])
            place = f"Column {name!r} of {table.name} holds {str(cell)[:60]!r} in row {row}"
            if levels:
                raise InputError(f"{place}, which is not one of its levels: {listing(levels)}.")
            remedy = _remedy(table, variables[k], cell)
            raise InputError(f"{place}, which cannot be read as a number. {remedy}")
    return values


def _remedy(table: Table, column: int, cell: Any) -> str:
    if table.is_sheet and is_number(str(cell)):
        return "Say which mark is the decimal one: --decimal '.' or --decimal ','."
    remedy = "Write plain numbers there, or leave the column out with --drop."
    return remedy if column else f"{remedy} If it labels the rows, name it with --row-labels."


def _variables(table: Table, variables: list[int]) -> Axis:
    names = table.head.columns
    if not table.has_header and variables == list(names):
        return Axis(len(variables))
    if table.is_sheet and table.has_header:
        names = pd.Index([table.column_name(k) for k in range(len(names))], dtype=object)
    return Axis(len(variables), _axis_name(names.name), plain_labels(names[variables]))


def _axis_name(name: Any) -> str | None:
    return name if isinstance(name, str) and not re.fullmatch(r"|Unnamed: \d+", name) else None
