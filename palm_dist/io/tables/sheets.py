"""Open a text file or a workbook as a `Table`: a few top rows, and a stream of blocks."""

import contextlib
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from palm_dist.errors import InputError
from palm_dist.io.formats import compression_of, import_extra
from palm_dist.io.options import ReadOptions, choose_variable, tidy
from palm_dist.io.paths import open_file
from palm_dist.io.tables.cells import CELLS_LOOKED_AT, CellRows, NumberStyle, is_number
from palm_dist.io.tables.known_layouts import recognise, sample_annotations
from palm_dist.io.tables.sniff.header import Header, find_header
from palm_dist.io.tables.sniff.separator import find_separator, split
from palm_dist.io.tables.table import HEAD_ROWS, Table, block_rows
from palm_dist.io.write.spreadsheets import unescape

# The top of a very wide file is judged by fewer rows.
_HEAD_CHARACTERS = 2**18
_FEWEST_HEAD_ROWS = 40


@contextlib.contextmanager
def text_table(path: str, options: ReadOptions) -> Iterator[Table]:
    options.allow_only("a text table", "row_labels", "header_row", "decimal", "encoding", "pivot")

    def opened() -> Any:
        encoding = options.encoding or "utf-8-sig"
        return open_file(
            path, "rt", compression=compression_of(path), encoding=encoding, newline=""
        )

    def blocks(text_columns: list[int]) -> Iterator[pd.DataFrame]:
        # With a spare column, a cell beyond the header is seen and not dropped.
        width = max(header.width + 1, *map(len, rows[header.start :]))
        with opened() as file:
            for block in pd.read_csv(
                file,
                sep=r"\s+" if separator == " " else separator,
                skiprows=header.start,
                names=range(width),
                index_col=False,
                converters=dict.fromkeys(text_columns, str),
                decimal=style.decimal,
                keep_default_na=False,
                na_values=[""],
                skipinitialspace=True,
                skip_blank_lines=False,
                chunksize=block_rows(header.width),
                low_memory=False,
            ):
                yield block.set_axis(block.index + header.start + 1)

    def every_line() -> Iterator[str]:
        with opened() as file:
            yield from file

    try:
        with opened() as file:
            lines = _top_lines(file, options.header_row or 0)
        separator = find_separator(lines)
        rows = split(lines, separator)
        header, fields = _judge_top(path, rows, options, every_line())
        style = _style(rows[header.start :], options, "," if separator == ";" else ".")
        yield Table(path, blocks=blocks, style=style, notes=header.notes, **fields)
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
    options.allow_only("a workbook", "variable", "row_labels", "header_row", "decimal", "pivot")

    def blocks(text_columns: list[int]) -> Iterator[pd.DataFrame]:
        rows, first = book[name].iter_rows(header.start + 1, values_only=True), header.start + 1
        while cells := list(itertools.islice(rows, block_rows(4 * header.width))):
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
        header, fields = _judge_top(path, rows, options, (row[0] for row in rows if row))
        typed = [[c for c in row if isinstance(c, str)] for row in tops[name][header.start :]]
        notes = (f"Read the sheet {name!r} of {path}.",) * (len(tops) > 1) + header.notes
        style = _style(typed, options, ".")
        yield Table(path, blocks=blocks, style=style, notes=notes, **fields)


def _top_lines(file: Any, header_row: int) -> list[str]:
    """Lines of remarks at the top, of which GEO writes hundreds, do not count."""
    lines = [file.readline().removeprefix("\ufeff")]
    while lines[-1].startswith(("!", "#")) or lines[-1].isspace():
        lines.append(file.readline())
    start = max(len(lines) - 1, header_row)
    lines += itertools.islice(file, start + _FEWEST_HEAD_ROWS - len(lines))
    return lines + list(file.readlines(_HEAD_CHARACTERS)[: HEAD_ROWS - _FEWEST_HEAD_ROWS])


def _judge_top(
    path: str, rows: CellRows, options: ReadOptions, lines: Iterable[str]
) -> tuple[Header, dict[str, Any]]:
    """Where the data start, and the fields of a `Table` that the top `rows` settle."""
    layout, known_row = recognise(rows, lines)
    header_row = known_row if options.header_row is None else options.header_row
    header = find_header(rows, header_row, path)
    above = sample_annotations(rows[: header.start])
    return header, {
        "head": _head(rows, header),
        "is_sheet": True,
        "layout": layout,
        "column_annotations": above if len(above) else None,
    }


def _style(rows: CellRows, options: ReadOptions, usual: str) -> NumberStyle:
    if options.decimal is None:
        cells = (cell for row in rows for cell in row[:: max(1, len(row) // CELLS_LOOKED_AT)])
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
        if sum(sum(map(is_number, row[:CELLS_LOOKED_AT])) > 1 for row in _as_text(rows)) > 1
    ]
    return choose_variable(tables if tables and wanted is None else list(tops), wanted, path)
