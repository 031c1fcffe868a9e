"""Open a Parquet file, or a folder of parts as dask, Spark and pyarrow write it."""

import contextlib
import re
from collections.abc import Iterator
from urllib.parse import unquote

import numpy as np
import pandas as pd

from palm_dist.errors import InputError
from palm_dist.io.formats import import_extra
from palm_dist.io.labels import typed_labels
from palm_dist.io.options import ReadOptions
from palm_dist.io.paths import filesystem_of
from palm_dist.io.tables.table import HEAD_ROWS, Table, block_rows

_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


@contextlib.contextmanager
def parquet_table(path: str, options: ReadOptions) -> Iterator[Table]:
    """Folders named `key=value` give their parts a column."""
    options.allow_only("a Parquet file", "row_labels", "pivot")
    parquet = import_extra("pyarrow.parquet")
    filesystem, root = filesystem_of(path)
    inside = [""]
    if filesystem.isdir(root):
        inside = _parts([part.removeprefix(root) for part in filesystem.find(root)], path)
    partitions = _partition_columns(inside)

    def frames(rows: int) -> Iterator[pd.DataFrame]:
        for k, part in enumerate(inside):
            with filesystem.open(root + part) as file:
                for batch in parquet.ParquetFile(file, pre_buffer=False).iter_batches(rows):
                    frame = batch.to_pandas()
                    for key in partitions.columns.difference(frame.columns, sort=False):
                        frame[key] = partitions[key].iloc[k]
                    yield frame

    def blocks(text_columns: list[int]) -> Iterator[pd.DataFrame]:
        first = 0
        for block in frames(block_rows(head.shape[1])):
            if not block.columns.equals(head.columns):
                raise InputError(f"The parts of {path} do not all have the same columns.")
            if isinstance(block.index, pd.RangeIndex):
                block.index = pd.RangeIndex(first, first + len(block))
            first += len(block)
            yield block

    head = next(frames(HEAD_ROWS), pd.DataFrame())
    if head.empty:
        raise InputError(f"{path} is empty.")
    yield Table(path, head, blocks)


def _parts(files: list[str], path: str) -> list[str]:
    """In the order of their numbers, without what a writer keeps for itself."""
    if any(file.startswith("/_delta_log/") for file in files):
        raise InputError(
            f"{path} is a Delta table, whose files include rows that were deleted. Read it with "
            "deltalake.DeltaTable(path).to_pandas()."
        )
    found = [file for file in files if not re.search(r"/(\.|_[^/=]*(/|$))", file)]
    return sorted(found, key=lambda part: re.sub(r"\d+", lambda n: n[0].zfill(20), part))


def _partition_columns(parts: list[str]) -> pd.DataFrame:
    """One row for each part."""
    pairs = [re.findall(r"/([^/=]+)=([^/]*)(?=/)", part) for part in parts]
    table = pd.DataFrame([{unquote(k): unquote(v) for k, v in found} for found in pairs])

    def typed(column: pd.Series) -> pd.Series:
        known = column[column.notna() & (column != _NO_VALUE)]
        values = typed_labels(np.asarray(known, object))
        return pd.Series(values, known.index).reindex(column.index)

    return table.apply(typed)
