"""Open a data frame or a matrix that R saved. The file is parsed, and nothing in it is run."""

import contextlib
import functools
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from palm_dist.errors import InputError
from palm_dist.io.formats import import_extra, suffix_of
from palm_dist.io.options import ReadOptions, choose_variable
from palm_dist.io.paths import open_file
from palm_dist.io.tables.known_layouts import by_names
from palm_dist.io.tables.packages.codebook import codebook
from palm_dist.io.tables.table import Table


@contextlib.contextmanager
def r_table(path: str, options: ReadOptions) -> Iterator[Table]:
    """`variable` chooses among the objects of a workspace, or the entries of a list."""
    options.allow_only("a file of R", "variable", "row_labels", "pivot")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Missing constructor")  # a tibble is a data frame
        objects = _objects(path)
    tables = {str(k): v for k, v in objects.items() if getattr(v, "ndim", 0) == 2}
    if not tables:
        raise InputError(
            f"{path} holds no data frame or matrix. In R, make one with as.data.frame() or "
            "as.matrix(), and save that."
        )
    frame = _frame(tables[choose_variable(list(tables), options.variable, path)])
    table = Table.of(frame, path, frame.attrs.pop("codebook", None))
    yield replace(table, layout=by_names(table))


def _objects(path: str) -> Mapping[Any, Any]:
    rdata = import_extra("rdata")
    with open_file(path) as file:
        parsed = rdata.parser.parse_data(file.read(), extension=suffix_of(path))
    constructors = {
        **rdata.conversion.DEFAULT_CLASS_MAP,
        "data.frame": _data_frame,
        "Date": lambda days, _: pd.to_datetime(_reals(days), unit="D"),
        "POSIXct": _times,
        "haven_labelled": _labelled,
        "ts": lambda values, _: values,
    }
    convert = functools.partial(
        rdata.conversion.convert,
        constructor_dict=constructors,
        default_encoding=parsed.extra.encoding or "utf-8",
    )
    if suffix_of(path) == ".rds":
        found = convert(parsed)
        return found if isinstance(found, dict) else {"table": found}
    objects, pair = {}, parsed.object
    while pair.value:
        # A workspace also holds functions and the like, which the library cannot always convert.
        with contextlib.suppress(AssertionError, NotImplementedError, TypeError, ValueError):
            objects[convert(pair.tag)] = convert(pair.value[0])
        pair = pair.value[1]
    return objects


def _frame(table: Any) -> pd.DataFrame:
    """Row names become a first column, as in the text that R writes."""
    frame = table.to_pandas() if isinstance(table, xr.DataArray) else table
    frame = frame if isinstance(frame, pd.DataFrame) else pd.DataFrame(frame)
    frame = frame.rename(columns=lambda name: str(name) if isinstance(name, str) else name)
    if frame.index.dtype.kind not in "iu":
        frame.insert(0, "", frame.index.map(str))
    elif not isinstance(frame.index, pd.RangeIndex):  # the numbers of rows that were chosen
        return frame.rename_axis(index=None, columns=None)
    return frame.reset_index(drop=True).rename_axis(columns=None)


def _data_frame(columns: Any, attributes: Mapping[str, Any]) -> pd.DataFrame:
    if len(columns) < len(attributes.get("names", ())):  # the library would keep only the last
        raise InputError("A data frame has columns of one name. In R, apply make.unique() to them.")
    said = {str(k): c.attrs for k, c in columns.items() if isinstance(c, pd.Series)}
    plain = {k: c.array if isinstance(c, pd.Series) else c for k, c in columns.items()}
    frame = import_extra("rdata").conversion.dataframe_constructor(plain, attributes)
    fields = ("description", "value_labels", "missing_ranges", "measure")
    frame.attrs["codebook"] = codebook(*({k: said[k].get(f) for k in said} for f in fields))
    return frame


def _labelled(values: Any, attributes: Mapping[str, Any]) -> pd.Series:
    """A column that the haven package read from SPSS, Stata or SAS."""
    column, codes = pd.Series(values), attributes.get("labels")
    ranges = [(code, code) for code in np.asarray(attributes.get("na_values", ())).tolist()]
    ranges += [tuple(attributes["na_range"].tolist())] if "na_range" in attributes else []
    for low, high in ranges:
        column = column.mask(column.between(low, high))
    column.attrs = {
        "description": "".join(attributes.get("label", ())),
        # The library keeps the names of numbers only.
        "value_labels": isinstance(codes, xr.DataArray)
        and {code: str(label) for label, code in codes.to_series().items()},
        "missing_ranges": ranges,
    }
    return column


def _times(seconds: Any, attributes: Mapping[str, Any]) -> pd.DatetimeIndex:
    zone = str(attributes.get("tzone", [""])[0]) or "UTC"
    return pd.to_datetime(_reals(seconds), unit="s", utc=True).tz_convert(zone)


def _reals(values: Any) -> Any:
    return np.ma.filled(np.ma.asarray(values, float), np.nan)
