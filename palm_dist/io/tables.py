"""From a table with dates, IDs and stray rows to a matrix of numbers with labels."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from palm_dist.arrays import Array
from palm_dist.errors import InputError
from palm_dist.io.cells import NumberStyle, is_date, is_number, is_real
from palm_dist.io.choices import Choices, find_columns, listing
from palm_dist.io.npy_file import spill
from palm_dist.io.row_labels import HEAD_ROWS, label_columns, plain_labels, typed_labels
from palm_dist.io.source import Axis, Source

_SUMMARY = re.compile(r"(?i)(grand |column )?(totals?|sum|summe|gesamt|mean|average)\W*")


@dataclass(frozen=True)
class Table:
    """A table that can be read block by block.

    Attributes
    ----------
    head
        Its top rows, under the columns' names.
    blocks
        Takes the positions of the columns to leave as text, and yields all the rows.
    is_typed
        False for what people type or edit. The index of its blocks is then the row's number in
        the file, and there may be empty rows, totals and cells beyond the header.
    """

    name: str
    head: pd.DataFrame
    blocks: Callable[[list[int]], Iterable[pd.DataFrame]]
    style: NumberStyle = field(default_factory=NumberStyle)
    notes: tuple[str, ...] = ()
    is_typed: bool = True

    @classmethod
    def of(cls, frame: pd.DataFrame) -> "Table":
        return cls("X", frame.iloc[:HEAD_ROWS], lambda _: [frame])


def table_source(table: Table, choices: Choices, scratch: Path | None = None) -> Source:
    """Read `table` into memory, or block by block into a file in the folder `scratch`."""
    reading = _Reading(table, choices)
    if scratch is not None:
        values: Any = spill(reading.matrices(), scratch / "table.npy")
    else:
        parts = list(reading.matrices())
        values = parts[0] if len(parts) == 1 else np.concatenate(parts)
    return Source(values, reading.axes(), name=table.name, notes=tuple(reading.notes))


class _Reading:
    """Which columns are what, and the labels and notes that gather as the blocks go by."""

    def __init__(self, table: Table, choices: Choices) -> None:
        self.table, self.names, self.notes = table, table.head.columns, list(table.notes)
        self.labels: list[Array] = []
        head, name = table.head, table.name
        nameless = [k for k, label in enumerate(self.names) if isinstance(label, str) and not label]
        self.unused = [k for k in nameless if not table.is_typed and not any(head.iloc[:, k])]
        label_positions = self._label_positions(choices)
        # Of a row counter and a date, the date says more.
        self.label_column = max(label_positions, key=self._label_merit, default=None)
        self.kept = choices.kept(self.names, name, besides=[*self.unused, *label_positions])
        if not self.kept and len(self.names):
            raise InputError(f"{name} has no column of numbers to use.")
        if table.is_typed and (head.index.name is not None or not is_real(head.index.dtype)):
            self.label_column = self.label_column if choices.row_labels is not None else None
        used = listing([self._name(k) for k in self.kept])
        self.notes.append(f"Using {len(self.kept)} columns of {name}: {used}.")
        if label_positions:
            found = listing([self._name(k) for k in label_positions])
            self.notes.append(f"Row labels, not used as variables: {found}.")

    def matrices(self) -> Iterator[Any]:
        text_columns = [] if self.label_column is None else [self.label_column]
        blocks = self.table.blocks(text_columns)
        if self.table.is_typed:
            for block in blocks:
                self.labels.append(self._labels(block))
                yield self._numbers(block)
        else:
            yield from self._without_footer(self._without_empty_rows(blocks))

    def axes(self) -> tuple[Axis, Axis]:
        labels, index = np.concatenate(self.labels), self.table.head.index
        rows = Axis(len(labels), _text(index.name), labels if self.table.is_typed else None)
        if self.label_column is not None:
            rows = Axis(len(labels), _text(self.names[self.label_column]), typed_labels(labels))
        names = plain_labels(self.names[self.kept])
        if names.dtype == object:
            names[:] = [
                name if name != "" else self._name(k)
                for k, name in zip(self.kept, names, strict=True)
            ]
        unnamed = isinstance(self.names, pd.RangeIndex) and len(names) == len(self.names)
        return rows, Axis(
            len(names),
            _text(self.names.name),
            None if unnamed and not self.table.is_typed else names,
        )

    def _label_positions(self, choices: Choices) -> list[int]:
        if choices.row_labels is False:
            return []
        if choices.row_labels is not None:
            return find_columns([choices.row_labels], self.names, self.table.name)[:1]
        asked_for = find_columns(choices.columns or (), self.names, self.table.name)
        candidates = replace(choices, columns=None).kept(self.names, self.table.name, self.unused)
        leading = [k for k in candidates if k < min(asked_for, default=len(self.names))]
        return label_columns(self.table.head, leading, self.table.name)

    def _label_merit(self, position: int) -> bool:
        return not any(is_number(str(cell)) for cell in self.table.head.iloc[:1, position])

    def _name(self, position: int) -> str:
        return str(self.names[position]) or f"column {position + 1}"

    def _labels(self, block: pd.DataFrame) -> Array:
        if self.label_column is None:
            return plain_labels(block.index)
        return np.array(
            block.iloc[:, self.label_column].to_numpy(object)
        )  # not a view of the block

    def _numbers(self, block: pd.DataFrame) -> Any:
        whole = self.kept == list(range(block.shape[1]))
        chosen = block if whole else block.iloc[:, self.kept]
        dtypes = list(chosen.dtypes)
        distinct = set(dtypes)
        if distinct and all(isinstance(t, pd.SparseDtype) and t.fill_value == 0 for t in distinct):
            return scipy.sparse.csr_array(chosen.sparse.to_coo())
        if all(isinstance(t, np.dtype) and is_real(t) for t in distinct):
            exact = self.table.is_typed and distinct
            return chosen.to_numpy(np.result_type(*distinct) if exact else np.float64)
        values = np.empty(chosen.shape)
        for k, (_, column) in enumerate(chosen.items()):
            values[:, k], refused = self.table.style.parse_column(column)
            if len(refused):
                raise self._not_a_number(block, self.kept[k], refused)
        return values

    def _not_a_number(self, block: pd.DataFrame, column: int, rows: Array) -> InputError:
        cell, name = str(block.iloc[rows[0], column]), self._name(column)
        if is_number(cell):
            remedy = "Say which mark is the decimal one, with --decimal . or --decimal ,"
        elif 2 * len(rows) > len(block) or is_date(cell):
            remedy = "Leave the column out with --drop, or label the rows with it: --row-labels."
        else:
            remedy = "Correct the cell, or leave the column out with --drop."
        return InputError(
            f"Column {name!r} of {self.table.name} holds {cell[:60]!r} in row "
            f"{block.index[rows[0]]}, which cannot be read as a number. {remedy}"
        )

    def _without_empty_rows(self, blocks: Iterable[pd.DataFrame]) -> Iterator[pd.DataFrame]:
        empty_rows: list[int] = []
        last = 0
        for block in blocks:
            filled = block.notna().to_numpy(copy=True)
            for k in np.flatnonzero(block.dtypes.map(lambda dtype: not is_real(dtype))):
                filled[:, k] &= [str(cell).strip() != "" for cell in block.iloc[:, k].to_numpy()]
            spare = filled[:, [*self.unused, *range(len(self.names), block.shape[1])]].any(axis=1)
            if spare.any():
                raise InputError(
                    f"Row {block.index[spare.argmax()]} of {self.table.name} has a cell with no "
                    "name above it in the header."
                )
            used = filled.any(axis=1)
            empty_rows += list(block.index[~used])
            if used.any():
                last = block.index[used][-1]
                yield block if used.all() else block[used]
        if inner := [row for row in empty_rows if row < last]:
            self.notes.append(f"Skipped {len(inner)} empty row(s), the first being row {inner[0]}.")

    def _without_footer(self, blocks: Iterator[pd.DataFrame]) -> Iterator[Array]:
        """Each block is held back until the next shows that it is not the last."""
        held, labels, rows = np.empty((0, len(self.kept))), np.empty(0, object), np.empty(0, int)
        totals, count = np.zeros(len(self.kept)), 0
        for block in blocks:
            values = self._numbers(block)
            if not np.isnan(values).all():
                self.labels += [labels] if len(held) else []
                yield from [held] if len(held) else []
                totals, count = totals + np.nansum(held, axis=0), count + len(held)
                held, labels, rows = values, self._labels(block), block.index.to_numpy()
            else:
                held, rows = np.concatenate([held, values]), np.r_[rows, block.index]
                labels = np.r_[labels, self._labels(block)]
        end = len(held)
        while end > 1 and self._is_footer(held[:end], labels[end - 1], totals, count):
            end -= 1
        if end < len(held):
            skipped = ", ".join(map(str, rows[end:][:10]))
            self.notes.append(f"Skipped row {skipped} at the end: totals, or no numbers.")
        self.labels.append(labels[:end])
        yield held[:end]

    def _is_footer(self, values: Array, label: Any, totals: Array, count: int) -> bool:
        last, sums = values[-1], totals + np.nansum(values[:-1], axis=0)
        if self.label_column is not None and not pd.isna(label):
            return bool(_SUMMARY.fullmatch(str(label).strip()) or np.isnan(last).all())
        return count + len(values) > 5 and np.count_nonzero(sums) > 1 and np.allclose(last, sums)


def _text(name: Any) -> str | None:
    return None if name is None or re.fullmatch(r"|Unnamed: \d+", str(name)) else str(name)
