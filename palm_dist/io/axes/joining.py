"""What it takes to join a second table to the data by label."""

from typing import Any

import pandas as pd

from palm_dist.arrays import Array
from palm_dist.errors import InputError
from palm_dist.io.labels import plain_labels, typed_labels
from palm_dist.io.options import ReadOptions, tidy
from palm_dist.io.readers import opened
from palm_dist.io.tables.table import Table


def read_cells(path: Any, what: str) -> tuple[pd.DataFrame, Table]:
    """A file's cells before their types are known, so that a join sees "007" as text."""
    with opened(path, ReadOptions(), None) as table:
        if not isinstance(table, Table):
            raise InputError(f"{what} must be a DataFrame, or a CSV, Excel or Parquet file.")
        width = table.head.shape[1]
        cells = pd.concat(table.blocks(list(range(width)))).iloc[:, :width]
    cells.columns = [table.column_name(k) for k in range(width)]
    return cells.reset_index(drop=True) if table.is_sheet else cells, table


def key_columns(table: pd.DataFrame) -> dict[str, Array]:
    """What may hold the labels: the index, unless it only counts, and each column."""
    columns = {tidy(name): column.to_numpy() for name, column in table.items()}
    if isinstance(table.index, pd.RangeIndex):
        return columns
    return {tidy(table.index.name or "the index"): plain_labels(table.index)} | columns


def join_keys(labels: Array) -> pd.Index:
    """Labels as text that is equal where people would say they are: 7, 7.0 and " 7"."""
    index = pd.Index(typed_labels(labels), tupleize_cols=False)
    if index.dtype.kind == "f":
        return index.map("{:.15g}".format)
    return index.map(tidy)
