"""`Table`: what the readers of tables hand over."""

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from palm_dist.arrays import Array
from palm_dist.io.labels import typed_labels
from palm_dist.io.options import listing
from palm_dist.io.tables.cells import NumberStyle, is_missing, is_missing_word
from palm_dist.io.tables.packages.codebook import with_value_labels

if TYPE_CHECKING:
    from palm_dist.io.tables.known_layouts import KnownLayout

# How many rows the guesses about a table rest on.
HEAD_ROWS = 200
BLOCK_CELLS = 2**20
# A block costs some time per column, which a very wide table must spread over enough rows.
FEWEST_BLOCK_ROWS = 256


def block_rows(width: int) -> int:
    return max(FEWEST_BLOCK_ROWS, BLOCK_CELLS // max(1, width))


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
    layout
        That of the tool which wrote it, if it was recognised.
    column_annotations
        What the file says about its columns, with a row for each name: the rows above GEO's
        header, or a `codebook`.
    """

    name: str
    head: pd.DataFrame
    blocks: Callable[[list[int]], Iterable[pd.DataFrame]]
    style: NumberStyle = field(default_factory=NumberStyle)
    notes: tuple[str, ...] = ()
    is_sheet: bool = False
    layout: "KnownLayout | None" = None
    column_annotations: pd.DataFrame | None = None

    @classmethod
    def of(cls, frame: pd.DataFrame, name: str = "X", book: pd.DataFrame | None = None) -> "Table":
        return cls(name, frame.iloc[:HEAD_ROWS], lambda _: [frame], column_annotations=book)

    @functools.cached_property
    def top_cells(self) -> Array:
        """`head` as one array, which is far quicker to take thousands of columns from."""
        return np.asarray(self.head.to_numpy(object))

    @property
    def has_header(self) -> bool:
        return not (self.is_sheet and isinstance(self.head.columns, pd.RangeIndex))

    def cells(self, position: int, most: int | None = None) -> list[str]:
        """The text of a column's top cells, but for the missing ones."""
        cells = self.top_cells[:most, position]
        return [cell for cell in map(str, cells[~pd.isna(cells)]) if not is_missing(cell)]

    def numbers(self, position: int) -> Array:
        """A column's top cells, with NaN for those that hold no number."""
        return self.style.parse_column(self.head.iloc[:, position])[0]

    def typed(self, cells: pd.DataFrame) -> pd.DataFrame:
        """Some columns of its blocks, as what they hold: numbers, dates, text or categories."""
        if self.is_sheet:
            return typed_cells(cells, self.style)
        book = self.column_annotations
        return cells if book is None else with_value_labels(cells, book)

    def column_name(self, position: int) -> str:
        name = self.head.columns[position]
        text = " ".join(map(str, name)) if isinstance(name, tuple) else str(name)
        return text or f"column {position + 1}"

    def listing(self, positions: Iterable[int]) -> str:
        return listing([self.column_name(position) for position in positions])


def typed_cells(cells: pd.DataFrame, style: NumberStyle) -> pd.DataFrame:
    """Each column of text as numbers or dates if it holds nothing else, with `NA` as a gap."""

    def typed(column: pd.Series) -> pd.Series:
        numbers, refused = style.parse_column(column)
        if not len(refused):
            return pd.Series(numbers, column.index)
        present = column[column.notna() & ~column.map(str).map(is_missing_word)]
        return pd.Series(typed_labels(present.to_numpy()), present.index).reindex(column.index)

    return cells.apply(typed)
