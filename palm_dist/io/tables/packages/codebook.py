"""What the files of statistical packages say about their columns."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd


def codebook(
    description: Mapping[str, str | None],
    value_labels: Mapping[str, Mapping[Any, str]],
    missing_ranges: Mapping[str, Sequence[tuple[Any, Any]]],
    measure: Mapping[str, str],
) -> pd.DataFrame:
    """A row for each column of which something is said, and a column for each of the arguments.

    Parameters
    ----------
    description
        The variable's label, such as the question that was asked.
    value_labels
        From each code to what it stands for.
    missing_ranges
        The lowest and highest code of each range that is declared to mark a gap.
    measure
        SPSS's level of measurement: nominal, ordinal or scale.
    """
    fields = {
        "description": description,
        "value_labels": value_labels,
        "missing_ranges": missing_ranges,
        "measure": measure,
    }
    said = {key: {k: v for k, v in field.items() if v} for key, field in fields.items()}
    return pd.DataFrame(
        {key: pd.Series(field, dtype=object) for key, field in said.items() if field}
    )


def with_value_labels(cells: pd.DataFrame, book: pd.DataFrame) -> pd.DataFrame:
    """A column whose every value has a label becomes categories. Ages with one for 90+ do not."""
    labels = book["value_labels"].dropna() if "value_labels" in book else {}
    return cells.assign(
        **{
            name: column.map(labels[name]).astype("category")
            for name, column in cells.items()
            if name in labels and column.dropna().isin(list(labels[name])).all()
        }
    )
