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
    """The one that cuts most rows into numbers or, in a table of text, into as many cells each."""
    filled = [line for line in lines if line.strip(_SEPARATORS + "\r\n")]
    chosen = filled[:-_LINES_LOOKED_AT][:1] + filled[-_LINES_LOOKED_AT:]
    starts = [line[:_CHARACTERS_LOOKED_AT].rstrip("\r\n ") for line in chosen]

    def merit(separator: str) -> tuple[bool, float, float]:
        rows = [split([start], separator)[0][:CELLS_LOOKED_AT] for start in starts if start]
        if 2 * sum(any(row[1:]) for row in rows) <= len(rows):
            return False, separator == "\t", 0  # a single column, which nothing may cut
        cells = [cell for row in rows for cell in row if cell]
        numbers = sum(map(is_number, cells)) / len(cells)
        evenness = max(Counter(map(len, rows)).values()) / len(rows)
        # Spaces stand inside cells too, as in "batch 2", so they need more in their favour.
        weight = 1 / 4 if separator == " " else 1
        return True, weight * numbers * (numbers > 1 / 2), weight * evenness

    return max(_SEPARATORS, key=merit)
