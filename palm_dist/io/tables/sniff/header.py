"""Find the header and the first row of data among the top rows of a sheet or a text file."""

import re
import statistics
from collections import Counter
from typing import NamedTuple

from palm_dist.errors import InputError
from palm_dist.io.tables.cells import (
    CELLS_LOOKED_AT,
    FEWEST_TELLING_ROWS,
    CellRows,
    is_missing,
    is_number,
    is_quantity,
)
from palm_dist.io.tables.column_roles import is_label_name


class Header(NamedTuple):
    """`names` is None if there is no header. The data start at the 0-based row `start`."""

    names: list[str] | None
    start: int
    width: int
    notes: tuple[str, ...]


def find_header(rows: CellRows, header_row: int | None, holder: str) -> Header:
    """`header_row` counts from 1, as an editor does; 0 says that there is none."""
    rows = [_trimmed(row) for row in rows]
    if not any(rows):
        raise InputError(f"{holder} is empty.")
    if header_row is not None and not 0 <= header_row <= len(rows):
        raise InputError(f"{holder} has no header in row {header_row}.")
    is_text = _is_mostly_text(rows[header_row or 0 :])
    data = _text_rows(rows, header_row) if is_text else _data_rows(rows, header_row or 0)
    if not data:
        raise InputError(f"{holder} has no row of numbers in its first {len(rows)} row(s).")
    start, width = data[0], Counter(len(rows[i]) for i in data).most_common(1)[0][0]
    if header_row is not None:
        header = header_row - 1
    elif is_text:
        header = -1 if _recurs(rows[start], [rows[i] for i in data[1:]]) else start
    else:
        header = _header_position(rows, data, width, holder)
    if header == start:
        start = data[1] if is_text else start + 1
    names = _uncommented(rows[header], width) if header >= 0 else None
    notes = []
    if names is None:
        width = max(len(rows[i]) for i in data)
        notes.append(f"Read {holder} as having no header; if it has one, give --header-row.")
    elif len(names) == width - 1 and names and _starts_with_labels(rows, data, names[0]):
        names = ["", *names]  # as R writes row names
    else:
        width = len(names)
    if skipped := [str(i + 1) for i in range(start) if rows[i] and i != header]:
        listed = ", ".join(skipped) if len(skipped) <= 3 else f"{skipped[0]} to {skipped[-1]}"
        notes.append(f"Skipped row {listed} of {holder}, above the data.")
    return Header(names, start, width, tuple(notes))


def _trimmed(row: list[str]) -> list[str]:
    cells = [cell.strip() for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _uncommented(names: list[str], width: int) -> list[str]:
    """Without the `# ` that `numpy.savetxt` puts before a header."""
    if names[:1] == ["#"] and len(names) > width:
        return names[1:]
    return [name.removeprefix("# ") for name in names[:1]] + names[1:]


def _is_mostly_text(rows: CellRows) -> bool:
    """Whether no column is one of numbers, which few words follow once its numbers have begun."""
    filled = [row for row in rows if row and not row[0].startswith(("#", "!"))]
    width = max(map(len, filled), default=0)
    for k in range(width - 1, -1, -max(1, width // CELLS_LOOKED_AT)):
        marks = [is_quantity(row[k]) for row in filled if k < len(row) and not is_missing(row[k])]
        numbers = sum(marks)
        if (
            numbers
            and 3 * numbers >= len(marks)
            and 2 * marks[marks.index(True) :].count(False) <= numbers
        ):
            return False
    return len(filled) > 1


def _text_rows(rows: CellRows, header_row: int | None) -> list[int]:
    """The rows of a table of text: from its header on or, if `header_row` is given, below it."""
    # QIIME's sample sheets start with "#SampleID" and "#q2:types".
    found = [i for i, row in enumerate(rows) if row and not row[0].startswith(("# ", "#q2:"))]
    if header_row is not None:
        return [i for i in found if i >= header_row]
    usual = statistics.median_low(_filled(rows[i]) for i in found)
    first = next(i for i in found if _filled(rows[i]) >= max(usual - 1, min(usual, 2)))
    return [i for i in found if i >= first] if first < found[-1] else []


def _recurs(top: list[str], below: CellRows) -> bool:
    """A header's names are not among the answers below them."""
    repeats = sum(any(row[k : k + 1] == [cell] for row in below) for k, cell in enumerate(top))
    return 2 * repeats > len(top)


def _resembles(row: list[str], below: CellRows) -> bool:
    """Whether most of its cells have the form of some cell in the same column."""
    return _recurs(list(map(_pattern, row)), [list(map(_pattern, other)) for other in below])


def _data_rows(rows: CellRows, first: int) -> list[int]:
    """The rows that have numbers, or the marks of missing ones, where most rows have numbers."""
    width = max(map(len, rows))
    filled = sorted({k for row in rows for k, cell in enumerate(row) if cell}) if width else []
    looked_at = filled[:: max(1, len(filled) // CELLS_LOOKED_AT)]
    cells = [[row[k] if k < len(row) else "" for k in looked_at] for row in rows]
    marks = [[is_quantity(cell) for cell in row] for row in cells]
    counts = [sum(column) for column in zip(*marks[first:], strict=True)]
    numeric = [k for k, count in enumerate(counts) if count and 2 * count >= max(counts)]

    def is_data(i: int) -> bool:
        numbers = sum(
            marks[i][k] or (cells[i][k] != "" and is_missing(cells[i][k])) for k in numeric
        )
        text = sum(cells[i][k] != "" for k in numeric) - numbers
        return 2 * numbers >= len(numeric) and numbers >= max(1, text)

    found = [i for i in range(first, len(rows)) if is_data(i)]
    # Gaps or slips in the first rows of data must not pass for a title. They follow a header.
    while found and (above := _row_above(rows, found[0])) >= first:
        held = [cells[above][k] for k in numeric if not is_missing(cells[above][k])]
        words = sum(not is_quantity(cell) for cell in held)
        follows_header = any(2 * _filled(row) > len(filled) for row in rows[:above])
        is_like_data = words <= (len(held) > 1) or _resembles(
            cells[above], [cells[i] for i in found]
        )
        if not (follows_header and is_like_data):
            break
        found.insert(0, above)
    return found


def _header_position(rows: CellRows, data: list[int], width: int, holder: str) -> int:
    """-1 if there is no header; `data[0]` if what looked like data is a header of numbers."""
    usual = max(_filled(rows[i]) for i in data)
    wide = [i for i in range(data[0]) if 2 * _filled(rows[i]) > usual or len(rows[i]) >= width]
    if not wide and data[0] and len(rows[data[0] - 1]) == width - 1 > 0:
        return data[0] - 1
    if not wide:
        is_header = _is_header_of_numbers(rows[data[0]], [rows[i] for i in data[1:]])
        if is_header is None:
            raise InputError(
                f"Row {data[0] + 1} of {holder} could be a header or data. Give --header-row "
                f"{data[0] + 1} if it names the columns, or --header-row 0 if nothing does."
            )
        return data[0] if is_header else -1
    wide = [i for i in wide if not rows[i][0].startswith("#q2:")] or wide
    wide = [i for i in wide if not rows[i][0].startswith("#")] or wide[-1:]
    *others, last = (i + 1 for k, i in enumerate(wide) if wide[-1] - i == len(wide) - 1 - k)
    if others:
        raise InputError(
            f"Rows {', '.join(map(str, others))} and {last} of {holder} could each be its header. "
            "Say which one names the columns, with --header-row."
        )
    if len(wide) > 1 and wide[0] == 0 and _filled(rows[0]) > _filled(rows[wide[-1]]):
        return 0
    return wide[-1]


def _is_header_of_numbers(top: list[str], below: CellRows) -> bool | None:
    """Years, wavelengths, gene numbers and pandas' 0, 1, 2 name columns too. None if in doubt."""
    if not below:
        return False
    pairs = list(zip(top, below[0], strict=False))
    words = sum(_is_numeral(under) and _is_word(cell) for cell, under in pairs)
    if words:
        return True if words > 1 or len(top) == 2 else None
    if not top[0]:
        return all(row[0] for row in below)
    if not is_quantity(top[0]) and not is_missing(top[0]):
        if any(_pattern(row[0]) == _pattern(top[0]) for row in below):
            return False
        return True if is_label_name(top[0]) or _counts_up(top[1:]) else None
    if len(top) < 2 or len(set(top)) < len(top) or not all(map(str.isdecimal, top)):
        return False
    only_counts = [row for row in below if all(map(str.isdecimal, row))]
    if _counts_up(top) and (top[0] == "0" or not any(map(_counts_up, below))):
        return True if len(top) > 3 or len(only_counts) < len(below) else None
    stands_out = len(below) >= FEWEST_TELLING_ROWS and all(
        len(cell) < len(name) for row in only_counts for name, cell in zip(top, row, strict=False)
    )
    return None if stands_out or not only_counts else False


def _is_word(cell: str) -> bool:
    return not is_missing(cell) and not _is_numeral(cell)


def _is_numeral(cell: str) -> bool:
    return is_number(cell) and (not cell.isalpha() or "inf" in cell.lower())


def _starts_with_labels(rows: CellRows, data: list[int], first_name: str) -> bool:
    first = [rows[i][0] for i in data]
    if not first_name or is_label_name(first_name) or len(set(first)) < len(first):
        return False
    # R keeps the rows' numbers when they are sorted or filtered.
    are_row_numbers = len(first) >= FEWEST_TELLING_ROWS and all(map(str.isdecimal, first))
    return are_row_numbers or _counts_up(first) or not any(map(is_number, first))


def _counts_up(cells: list[str]) -> bool:
    if len(cells) < 2 or not all(cell.isdecimal() for cell in cells):
        return False
    numbers = [int(cell) for cell in cells]
    step = numbers[1] - numbers[0] if len(numbers) > 2 else 1
    return step > 0 and numbers == list(range(numbers[0], numbers[0] + step * len(numbers), step))


def _pattern(cell: str) -> str:
    """What `s1` and `s20`, or two dates, have in common."""
    return re.sub(r"\d+", "0", cell)


def _filled(row: list[str]) -> int:
    return len(row) - row.count("")


def _row_above(rows: CellRows, position: int) -> int:
    return next((i for i in reversed(range(position)) if rows[i]), -1)
