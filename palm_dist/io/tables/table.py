"""`Table`: what the readers of CSV, Excel and Parquet files hand over."""

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from palm_dist.arrays import Array
from palm_dist.io.labels import typed_labels
from palm_dist.io.tables.sniff.cells import NumberStyle, is_missing

# How many rows the guesses about a table rest on.
HEAD_ROWS = 200


@dataclass(frozen=True)
class Table:
    """A table that can be read block by block.

    Attributes
    ----------
    head
        Its top rows, under the columns' names.
    blocks
        Takes the positions of the columns to leave as text, and yields all the rows.
    is_sheet
        True for what people type or edit. The index of its blocks is then the row's number in the
        file, and there may be empty rows, totals and cells beyond the header.
    """

    name: str
    head: pd.DataFrame
    blocks: Callable[[list[int]], Iterable[pd.DataFrame]]
    style: NumberStyle = field(default_factory=NumberStyle)
    notes: tuple[str, ...] = ()
    is_sheet: bool = False

    @classmethod
    def of(cls, frame: pd.DataFrame) -> "Table":
        return cls("X", frame.iloc[:HEAD_ROWS], lambda _: [frame])

    @functools.cached_property
    def top_cells(self) -> Array:
        """`head` as one array, which is far quicker to take thousands of columns from."""
        return np.asarray(self.head.to_numpy(object))

    def typed(self, cells: pd.DataFrame) -> pd.DataFrame:
        """Some columns of its blocks, each as numbers or dates if it holds nothing else."""
        return cells.apply(self._typed_column) if self.is_sheet else cells

    def _typed_column(self, column: pd.Series) -> pd.Series:
        numbers, refused = self.style.parse_column(column)
        if not len(refused):
            return pd.Series(numbers, column.index)
        present = column[column.notna() & ~column.map(str).map(is_missing)]
        return pd.Series(typed_labels(present.to_numpy()), present.index).reindex(column.index)

    def column_name(self, position: int) -> str:
        return str(self.head.columns[position]) or f"column {position + 1}"
