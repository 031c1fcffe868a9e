"""Open the files of SPSS, Stata and SAS, which the ReadStat library reads."""

import contextlib
from collections.abc import Iterator
from typing import Any

from palm_dist.io.formats import import_extra, suffix_of
from palm_dist.io.options import ReadOptions
from palm_dist.io.paths import exists, on_disk
from palm_dist.io.tables.packages.codebook import codebook
from palm_dist.io.tables.table import Table

_READERS = {
    ".sav": "read_sav",
    ".zsav": "read_sav",
    ".dta": "read_dta",
    ".sas7bdat": "read_sas7bdat",
    ".xpt": "read_xport",
}


@contextlib.contextmanager
def readstat_table(path: str, options: ReadOptions) -> Iterator[Table]:
    """Labelled values keep their codes, and those that are declared missing become gaps."""
    options.allow_only("a file of SPSS, Stata or SAS", "row_labels", "encoding", "pivot")
    library, reader = import_extra("pyreadstat"), _READERS[suffix_of(path)]
    read = getattr(library, reader)
    with on_disk(path) as file:
        frame, about = read(file, encoding=options.encoding, dates_as_pandas_datetime=True)
        if reader == "read_sav":  # it lists the codes for gaps only if asked to leave them in
            about = read(file, encoding=options.encoding, metadataonly=True, user_missing=True)[1]
    labels = about.variable_value_labels
    if reader == "read_sas7bdat":
        labels = _catalog_labels(path, about, options.encoding)
    book = codebook(
        about.column_names_to_labels,
        labels,
        {k: [(r["lo"], r["hi"]) for r in ranges] for k, ranges in about.missing_ranges.items()},
        {k: level for k, level in about.variable_measure.items() if level != "unknown"},
    )
    text = frame.columns[[dtype.kind == "O" for dtype in frame.dtypes]]
    frame[text] = frame[text].mask(frame[text] == "")  # these packages have no other gap for text
    yield Table.of(frame, path, book)


def _catalog_labels(path: str, about: Any, encoding: str | None) -> dict[str, Any]:
    """SAS keeps value labels in a catalog, named as the data are or `formats`."""
    names = path.rpartition(".")[0], path[: path.rfind("/") + 1] + "formats"
    catalog = next(filter(exists, (f"{name}.sas7bcat" for name in names)), None)
    if catalog is None:
        return {}
    with on_disk(catalog) as file:
        formats = import_extra("pyreadstat").read_sas7bcat(file, encoding=encoding)[1].value_labels
    return {column: formats.get(name) for column, name in about.variable_to_label.items()}
