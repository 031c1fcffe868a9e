"""Open CSV, Excel and Parquet files as a `Table`: a few top rows, and a stream of blocks."""

import contextlib
import csv
import itertools
import re
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from palm_dist.errors import InputError
from palm_dist.io.formats import compression_of, import_extra
from palm_dist.io.options import ReadOptions, choose_variable, tidy
from palm_dist.io.paths import filesystem_of, open_file
from palm_dist.io.tables.sniff.cells import NumberStyle, is_number
from palm_dist.io.tables.sniff.header import CellRows, Header, find_header
from palm_dist.io.tables.table import HEAD_ROWS, Table
from palm_dist.io.write.spreadsheets import unescape

BLOCK_CELLS = 2**20
# A block costs some time per column, which a very wide table must spread over enough rows.
_FEWEST_BLOCK_ROWS = 256
# The top of a very wide file is judged by fewer rows.
_HEAD_CHARACTERS = 2**18
_FEWEST_HEAD_ROWS = 40
_SEPARATORS = "\t;,| "
_CELLS_LOOKED_AT = 40


@contextlib.contextmanager
def text_table(path: str, options: ReadOptions) -> Iterator[Table]:
    options.allow_only("a text table", "row_labels", "header_row", "decimal", "encoding")

    def opened() -> Any:
        encoding = options.encoding or "utf-8-sig"
        return open_file(
            path, "rt", compression=compression_of(path), encoding=encoding, newline=""
        )

    def blocks(text_columns: list[int]) -> Iterator[pd.DataFrame]:
        with opened() as file, warnings.catch_warnings():
            warnings.simplefilter("ignore", pd.errors.ParserWarning)  # about the spare column
            for block in pd.read_csv(
                file,
                sep=r"\s+" if separator == " " else separator,
                skiprows=header.start,
                names=range(header.width + 1),
                index_col=False,
                converters=dict.fromkeys(text_columns, str),
                decimal=style.decimal,
                keep_default_na=False,
                na_values=[""],
                skipinitialspace=True,
                skip_blank_lines=False,
                chunksize=_block_rows(header.width),
                low_memory=False,
            ):
                yield block.set_axis(block.index + header.start + 1)

    try:
        with opened() as file:
            lines = list(itertools.islice(file, _FEWEST_HEAD_ROWS + (options.header_row or 0)))
            lines += file.readlines(_HEAD_CHARACTERS)[: max(0, HEAD_ROWS - len(lines))]
        lines[:1] = [line.removeprefix("\ufeff") for line in lines[:1]]
        separator = _separator(lines)
        rows = _split(lines, separator)
        header = find_header(rows, options.header_row, path)
        style = _style(rows[header.start :], options, "," if separator == ";" else ".")
        yield Table(path, _head(rows, header), blocks, style, header.notes, is_sheet=True)
    except UnicodeError as error:
        raise InputError(
            f"{path} is not {options.encoding or 'UTF-8'} text. Save it as UTF-8, or name its "
            "encoding: --encoding cp1252 or --encoding utf-16 for most files from Windows."
        ) from error
    except pd.errors.ParserError as error:
        if line := re.search(r"fields in line (\d+)", str(error)):
            raise InputError(f"Row {line[1]} of {path} has more cells than the header.") from error
        raise


@contextlib.contextmanager
def excel_table(path: str, options: ReadOptions) -> Iterator[Table]:
    options.allow_only("a workbook", "variable", "row_labels", "header_row", "decimal")

    def blocks(text_columns: list[int]) -> Iterator[pd.DataFrame]:
        rows, first = book[name].iter_rows(header.start + 1, values_only=True), header.start + 1
        while cells := list(itertools.islice(rows, _block_rows(4 * header.width))):
            block = pd.DataFrame(cells, range(first, first + len(cells)), dtype=object)
            width = max(header.width, block.shape[1])
            yield block.reindex(columns=range(width)).infer_objects()
            first += len(cells)

    load = import_extra("openpyxl").load_workbook
    with (
        open_file(path) as file,
        contextlib.closing(load(file, read_only=True, data_only=True)) as book,
    ):
        tops = {}
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # some programs record too small a size
            tops[sheet.title] = list(itertools.islice(sheet.values, HEAD_ROWS))
        name = _choose_sheet(tops, options.variable, path)
        rows = _as_text(tops[name])
        header = find_header(rows, options.header_row, path)
        typed = [[c for c in row if isinstance(c, str)] for row in tops[name][header.start :]]
        notes = (f"Read the sheet {name!r} of {path}.",) * (len(tops) > 1) + header.notes
        style = _style(typed, options, ".")
        yield Table(path, _head(rows, header), blocks, style, notes, is_sheet=True)


@contextlib.contextmanager
def parquet_table(path: str, options: ReadOptions) -> Iterator[Table]:
    """One file, or a folder of parts as dask and Spark write it."""
    options.allow_only("a Parquet file", "row_labels")
    parquet = import_extra("pyarrow.parquet")
    filesystem, root = filesystem_of(path)
    parts = [root]
    if filesystem.isdir(root):
        found = [part for part in filesystem.find(root) if part.rpartition("/")[2][0] not in "._"]
        parts = sorted(found, key=lambda part: re.sub(r"\d+", lambda n: n[0].zfill(20), part))

    def frames(rows: int) -> Iterator[pd.DataFrame]:
        for part in parts:
            with filesystem.open(part) as file:
                for batch in parquet.ParquetFile(file, pre_buffer=False).iter_batches(rows):
                    yield batch.to_pandas()

    def blocks(text_columns: list[int]) -> Iterator[pd.DataFrame]:
        first = 0
        for block in frames(_block_rows(head.shape[1])):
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


def _block_rows(width: int) -> int:
    return max(_FEWEST_BLOCK_ROWS, BLOCK_CELLS // max(1, width))


def _split(lines: Iterable[str], separator: str) -> CellRows:
    if separator == " ":
        lines = (line.replace("\t", " ").lstrip(" ") for line in lines)
    return list(csv.reader(lines, delimiter=separator, skipinitialspace=True))


def _separator(lines: list[str]) -> str:
    """The one that cuts most rows into several cells, and the largest share of those numbers."""
    # Cut short, a wide line costs little, and cannot pass the csv module's limit on a cell.
    starts = [line[:2000].rstrip() for line in lines if line.strip(_SEPARATORS + "\r\n")][-30:]

    def merit(separator: str) -> tuple[bool, float]:
        rows = [_split([start], separator)[0][:_CELLS_LOOKED_AT] for start in starts if start]
        cells = [cell for row in rows for cell in row if cell]
        if 2 * sum(len(row) > 1 for row in rows) <= len(rows):
            return False, separator == "\t"  # a single column, which nothing may cut
        share = sum(map(is_number, cells)) / max(1, len(cells))
        return share > 0, share / 4 if separator == " " else share

    return max(_SEPARATORS, key=merit)


def _style(rows: CellRows, options: ReadOptions, usual: str) -> NumberStyle:
    if options.decimal is None:
        cells = (cell for row in rows for cell in row[:: max(1, len(row) // _CELLS_LOOKED_AT)])
        return NumberStyle.of(cells, usual)
    if options.decimal not in (".", ","):
        raise InputError(f"decimal must be '.' or ','; got {options.decimal!r}.")
    return NumberStyle(options.decimal, certain=True)


def _head(rows: CellRows, header: Header) -> pd.DataFrame:
    """The top rows of data as text, under the columns' names."""
    names: Any = header.names and [unescape(tidy(name)) for name in header.names]
    cells = np.full((len(rows) - header.start, header.width), "", dtype=object)
    for line, row in zip(cells, rows[header.start :], strict=True):
        line[: len(row)] = row[: header.width]
    return pd.DataFrame(cells, columns=names or None, dtype=object)


def _as_text(rows: list[tuple[Any, ...]]) -> CellRows:
    return [["" if cell is None else str(cell) for cell in row] for row in rows]


def _choose_sheet(tops: dict[str, list[tuple[Any, ...]]], wanted: str | None, path: str) -> str:
    """Sheets of notes do not count: a table has several rows of several numbers."""
    tables = [
        name
        for name, rows in tops.items()
        if sum(sum(map(is_number, row[:_CELLS_LOOKED_AT])) > 1 for row in _as_text(rows)) > 1
    ]
    return choose_variable(tables if tables and wanted is None else list(tops), wanted, path)
