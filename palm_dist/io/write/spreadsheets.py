"""Keep labels as text when a CSV file is opened in a spreadsheet."""

import re
from typing import Any

import pandas as pd

# A spreadsheet runs a cell that starts like this, unless it is just a signed number.
_FORMULA = re.compile(r"'*(?![+-](\d+\.?\d*|\.\d+)([eE][+-]?\d+)?\Z)([\t\r]|\s*[=+@-])")


def escape(label: Any) -> Any:
    """Put an apostrophe before text that would be run as a formula."""
    return f"'{label}" if isinstance(label, str) and _FORMULA.match(label) else label


def unescape(label: str) -> str:
    return label[1:] if label.startswith("'") and _FORMULA.match(label[1:]) else label


def csv_text(table: pd.DataFrame, separator: str = ",", header: bool = True) -> str:
    """The columns of `table` as CSV in which no cell is a formula."""
    safe = table.rename(columns=escape)
    for position, dtype in enumerate(table.dtypes):
        if not pd.api.types.is_numeric_dtype(dtype) and dtype.kind != "M":
            cells = [escape(cell) for cell in table.iloc[:, position]]
            safe.isetitem(position, pd.Series(cells, table.index, dtype=object))
    # Asking for CRLF makes the writer quote a carriage return too, which would start a new row.
    text: str = safe.to_csv(index=False, sep=separator, header=header, lineterminator="\r\n")
    parts = text.split('"')
    parts[::2] = [unquoted.replace("\r\n", "\n") for unquoted in parts[::2]]
    return '"'.join(parts)
