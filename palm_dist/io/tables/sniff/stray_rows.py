"""Leave out the empty rows, totals and footnotes of a sheet, as its blocks go by."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from palm_dist.arrays import Array
from palm_dist.errors import InputError
from palm_dist.io.tables.cells import FEWEST_TELLING_ROWS, is_real, is_summary
from palm_dist.io.tables.table import Table


class Block(NamedTuple):
    """Some rows of numbers. `labels` is None if no column holds any."""

    values: Any
    labels: Array | None
    index: Any

    def first(self, count: int) -> "Block":
        return Block(*(None if part is None else part[:count] for part in self))


def without_empty_rows(
    frames: Iterable[pd.DataFrame], table: Table, blank: list[int], notes: list[str]
) -> Iterator[pd.DataFrame]:
    """Also raise if a cell stands beyond the header, or in a `blank` column."""
    empty_rows: list[int] = []
    last = 0
    for frame in frames:
        filled = frame.notna().to_numpy(copy=True)
        for k, dtype in enumerate(frame.dtypes):
            if not is_real(dtype):
                filled[:, k] &= [str(cell).strip() != "" for cell in frame.iloc[:, k].to_numpy()]
        stray = filled[:, [*blank, *range(table.head.shape[1], frame.shape[1])]].any(axis=1)
        if stray.any():
            raise InputError(
                f"Row {frame.index[stray.argmax()]} of {table.name} has a cell with no name above "
                "it in the header."
            )
        used = filled.any(axis=1)
        empty_rows += list(frame.index[~used])
        if used.any():
            last = frame.index[used][-1]
            yield frame if used.all() else frame[used]
    if inner := [row for row in empty_rows if row < last]:
        notes.append(f"Skipped {len(inner)} empty row(s), the first being row {inner[0]}.")


def without_footer(blocks: Iterator[Block], notes: list[str]) -> Iterator[Block]:
    """Each block is held back until the next shows that it is not the last."""
    held = next(blocks)
    sums, count = np.zeros(held.values.shape[1]), 0
    for block in blocks:
        if np.isnan(block.values[0]).all() and block.labels is not None:  # the footer may go on
            held = Block(*(np.r_[ours, more] for ours, more in zip(held, block, strict=True)))
            continue
        sums, count = sums + np.nansum(held.values, axis=0), count + len(held.values)
        yield held
        held = block
    end = len(held.values)
    while end and count + end > 1 and _ends_in_footer(held.first(end), sums, count):
        end -= 1
    if end < len(held.values):
        rows = ", ".join(map(str, held.index[end:][:10]))
        notes.append(f"Skipped row {rows} at the end: totals, or no numbers.")
    yield held.first(end)


def _ends_in_footer(block: Block, earlier_sums: Array, earlier_rows: int) -> bool:
    last = block.values[-1]
    if block.labels is not None and np.isnan(last).all():
        return True
    if block.labels is not None and not pd.isna(block.labels[-1]) and block.labels[-1] != "":
        return is_summary(str(block.labels[-1]))
    sums = earlier_sums + np.nansum(block.values[:-1], axis=0)
    enough = earlier_rows + len(block.values) > FEWEST_TELLING_ROWS and np.count_nonzero(sums) > 1
    return bool(enough and np.allclose(last, sums, atol=0))
