"""Find the mark that separates the cells of a text file."""

import csv
from collections import Counter
from collections.abc import Iterable

from palm_dist.io.tables.cells import CELLS_LOOKED_AT, CellRows, is_number

_SEPARATORS = "\t;,| "  # a tie goes to the first
# Cut short, a wide line costs little, and cannot pass the csv module's limit on a cell.
_CHARACTERS_LOOKED_AT = 2000
_LINES_LOOKED_AT = 30


def split(lines: Iterable[str], separator: str) -> CellRows:
    if separator == " ":
        lines = (line.replace("\t", " ").lstrip(" ") for line in lines)
    return list(csv.reader(lines, delimiter=separator, skipinitialspace=True))


def find_separator(lines: list[str]) -> str:
    """The one that cuts a header as it cuts the numbers below, since cells may hold lists.

    Failing that, it cuts most rows into numbers or, in a table of text, into as many cells each.
    """
    filled = [line for line in lines if line.strip(_SEPARATORS + "\r\n")]
    chosen = filled[:-_LINES_LOOKED_AT][:1] + filled[-_LINES_LOOKED_AT:]
    top = [line for line in filled if not line.startswith(("# ", "!"))][:_LINES_LOOKED_AT]

    def merit(separator: str) -> tuple[bool, bool, float, float]:
        rows = _starts(chosen, separator)
        if 2 * sum(any(row[1:]) for row in rows) <= len(rows):
            return False, separator == "\t", 0, 0  # a single column, which nothing may cut
        cells = [cell for row in rows for cell in row if cell]
        numbers = sum(map(is_number, cells)) / len(cells)
        [(width, count)] = Counter(map(len, rows)).most_common(1)
        # Spaces stand inside cells too, as in "batch 2", so they need more in their favour.
        weight = 1 / 4 if separator == " " else 1
        has_header = (
            separator != " "
            and 2 * sum(any(map(is_number, row)) for row in rows) > len(rows)
            and any(_is_header(row, width) for row in _starts(top, separator))
        )
        return True, has_header, weight * numbers * (numbers > 1 / 2), weight * count / len(rows)

    return max(_SEPARATORS, key=merit)


def _starts(lines: list[str], separator: str) -> CellRows:
    starts = (line[:_CHARACTERS_LOOKED_AT].rstrip("\r\n ") for line in lines)
    return [split([start], separator)[0][:CELLS_LOOKED_AT] for start in starts if start]


def _is_header(row: list[str], width: int) -> bool:
    """R leaves out the name above the rows' names. A title may have a comma, but seldom several."""
    return len(row) in (width, max(3, width - 1)) and not any(map(is_number, row))
