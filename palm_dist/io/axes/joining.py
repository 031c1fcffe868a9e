"""What it takes to join a second table to the data by label."""

import contextlib
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from palm_dist.arrays import Array
from palm_dist.errors import InputError
from palm_dist.io.labels import plain_labels, typed_labels
from palm_dist.io.options import ReadOptions, tidy
from palm_dist.io.source import Axis
from palm_dist.io.tables.table import Table
from palm_dist.io.times.dates import in_utc, is_zoned
from palm_dist.io.times.zones import in_zone, require_joinable


def read_cells(path: Any, what: str) -> tuple[pd.DataFrame, Table]:
    """A file's cells before their types are known, so that a join sees "007" as text."""
    from palm_dist.io.readers import opened  # which loads dask

    with _without_options(what), opened(path, ReadOptions(), None) as table:
        if not isinstance(table, Table):
            raise InputError(f"{what} must be a DataFrame, or a file that holds a table.")
        width = table.head.shape[1]
        cells = pd.concat(table.blocks(list(range(width)))).iloc[:, :width]
    cells.columns = [table.column_name(k) for k in range(width)]
    return cells.reset_index(drop=True) if table.is_sheet else cells, table


@contextlib.contextmanager
def _without_options(what: str) -> Iterator[None]:
    """The readers' messages offer options, which only the data take."""
    try:
        yield
    except InputError as error:
        if " --" not in str(error):
            raise
        raise InputError(
            f"{error} That option is for the data only, so for {what} change the file itself."
        ) from error


def key_columns(table: pd.DataFrame) -> dict[str, Array]:
    """What may hold the labels: the index, unless it only counts, and each column."""
    columns = {tidy(name): column.to_numpy() for name, column in table.items()}
    if isinstance(table.index, pd.RangeIndex):
        return columns
    return {tidy(table.index.name or "the index"): plain_labels(table.index)} | columns


def join_keys(labels: Array) -> pd.Index:
    """Labels as text that is equal where people would say they are: 7, 7.0 and " 7"."""
    if is_zoned(labels := typed_labels(labels)):  # one instant has a spelling in each zone
        labels = in_zone(in_utc(labels), "UTC")
    index = pd.Index(labels, tupleize_cols=False)
    if index.dtype.kind == "f":
        return index.map("{:.15g}".format)
    return index.map(tidy)


def require_joinable_keys(labels: Array, columns: Iterable[Array], holder: str, other: str) -> None:
    """Raise if `labels` and some `columns` are times, but only one side has a zone."""
    ours, *theirs = map(typed_labels, (labels, *columns))
    zones = {is_zoned(keys) for keys in theirs if is_zoned(keys) or keys.dtype.kind == "M"}
    if len(zones) == 1 and (is_zoned(ours) or ours.dtype.kind == "M"):
        require_joinable(ours, holder, zones.pop(), f"those of {other.replace('The ', 'the ')}")


def keys_for_index(own: pd.Index, rows: Axis, index: pd.Index | None, subject: str) -> Array | None:
    """What to look up in the index `own`, for each of `rows`; None to go by position.

    The `index` of the frame that holds the rows comes first, as in pandas, and then their labels.
    An index that only counts may have been reset, so a match that rests on one gets a warning.
    """
    if index is not None and index.names == own.names:
        is_shared = _counts(own) if _counts(index) else index.isin(own).all()
        if is_shared:
            return None if _counts(index) else plain_labels(index)
    if rows.labels is not None and not isinstance(own, pd.RangeIndex):
        return rows.labels
    if not _is_reordering(own, rows.labels_or_positions()):
        return None
    if rows.labels is None:
        doubt = "is shuffled, but the samples have no labels, so it goes by position"
        warnings.warn(f"{subject} {doubt}. Otherwise give its .sort_index().", stacklevel=2)
    elif rows.name not in (None, own.name):
        doubt = f"holds the same numbers as {rows.name!r}, so it is joined by those"
        warnings.warn(f"{subject} {doubt}. To go by position, give an array.", stacklevel=2)
    return rows.labels


def _counts(index: pd.Index) -> bool:
    return isinstance(index, pd.RangeIndex) and (index.start, index.step) == (0, 1)


def _is_reordering(own: pd.Index, labels: Array) -> bool:
    if labels.dtype.kind not in "iu" or own.dtype.kind not in "iu":
        return False
    return np.array_equal(np.sort(own), np.sort(labels)) and not np.array_equal(own, labels)
