"""Turn whatever the user passes as data into a `Source`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from palm_dist.errors import InputError, require_count
from palm_dist.io.axes.row_data import names_in, with_row_data
from palm_dist.io.axes.sample_axis import with_sample_axis, with_usual_sample_axis
from palm_dist.io.axes.variables import with_columns, with_distinct_labels, with_variables_of
from palm_dist.io.options import ReadOptions, SampleAxis
from palm_dist.io.readers import opened
from palm_dist.io.source import Schema, Source
from palm_dist.io.sparse.pieces import in_bands
from palm_dist.io.tables.frames import as_pandas
from palm_dist.io.tables.orientation import oriented_source
from palm_dist.io.tables.table import Table
from palm_dist.io.times.time_order import require_forward
from palm_dist.io.times.time_steps import cut_windows

# Far beyond any real data, and short of where listing their chunks would take minutes.
_LONGEST_AXIS = 10**10


def open_source(
    data: Any,
    *,
    variable: str | list[str] | tuple[str, ...] | None = None,
    sample_axis: SampleAxis = "auto",
    transpose: bool = False,
    columns: Sequence[Any] | None = None,
    drop: Sequence[Any] | None = None,
    row_labels: Any = None,
    header_row: int | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    pivot: Sequence[Any] | None = None,
    like: Any = None,
    covariates: Any = None,
    exposure: Any = None,
    metadata: Any = None,
    scratch: Path | None = None,
    is_series: bool = False,
) -> Source:
    """Describe `data` as samples. Tables are read now; large stored arrays, by the tasks.

    Parameters
    ----------
    data
        A NumPy, dask, zarr or xarray array, a scipy sparse matrix, an AnnData object, or a frame
        of pandas, polars, Arrow or dask; or the path or URL of a file or folder in one of the
        formats of docs/data.md.
    variable
        Which array, sheet, R object or layer to use, where `data` holds several. Several variables
        of a Dataset, a NetCDF file or a zarr group become a last axis, `variable`; by default, all
        those do that have every dimension.
    sample_axis
        The position or name of the axis that holds the samples; None if `data` is one sample.
        By default it is the one that is named or typed as time, or else the first.
    transpose
        The rows of this matrix or table are the variables, and its columns the samples.
    columns, drop
        The variables to use, and those to leave out, by label.
    row_labels
        The column that labels the rows, or False for none. By default, leading dates and IDs do.
    header_row
        The row of a text file or sheet that names the columns, counted from 1; 0 if none does.
    decimal : {".", ","}
        The decimal mark, where the numbers leave it in doubt.
    encoding
        That of a text file that is not UTF-8, or of an SPSS, Stata or SAS file that misstates it.
    pivot
        The columns of a long table that become the axes, with the samples' first.
    like
        A fitted model. Its columns are picked by name, and its text gets the same codes.
    covariates, exposure
        Values with one row per sample, or the names of columns, `obs` fields or coordinates.
        Columns so named are not variables.
    metadata
        A DataFrame or table file with more columns for those names, joined by row label.
    scratch
        A folder to unpack a table, an archive or a sparse matrix into, instead of memory.
        It must outlive the result.
    is_series
        The result is for `windows`, so one axis is enough.

    Returns
    -------
    Source of shape (n, ...)
        Its `notes` say what was used and what was guessed.
    """
    if transpose and sample_axis != "auto":
        raise InputError("Give transpose or a sample axis, not both.")
    schema: Schema | None = None if like is None else like._schema()
    aside = [*names_in(covariates), *names_in(exposure), *(schema.covariates if schema else ())]
    if schema and metadata is not None and covariates is None:
        covariates = schema.covariates
    if isinstance(variable, list | tuple):
        variable = ",".join(variable) or None
    columns, drop, pivot = map(_as_list, (columns, drop, pivot))
    options = ReadOptions(
        variable, columns, drop, row_labels, header_row, decimal, encoding, aside, pivot, schema
    )
    sample_axis = 1 if transpose else sample_axis
    data = as_pandas(data)
    with opened(data, options, scratch) as stored:
        if isinstance(stored, Table):
            folder = None if isinstance(data, pd.DataFrame) else scratch
            source, options = oriented_source(stored, options, sample_axis, folder)
        else:
            source = stored
        if transpose and source.ndim != 2:
            raise InputError(f"{source.name} has {source.ndim} axes: choose a sample axis instead.")
        if sample_axis != "auto":
            source = with_sample_axis(source, sample_axis)
        elif isinstance(stored, Table):
            source = with_sample_axis(source, source.usual_sample_axis or 0)
        elif source is not data:
            source = with_usual_sample_axis(source, schema)
        _require_real_samples(source, fewest_axes=1 if is_series else 2)
        is_by_row = isinstance(data, pd.DataFrame) and source.sample_axis == 0 and not pivot
        index = data.index[: len(source)] if is_by_row else None
        source, used = with_row_data(source, covariates, exposure, metadata, index)
        if used:
            options = replace(options, drop=[*(options.drop or ()), *used])
        if options.columns is not None or options.drop:
            source = with_columns(source, options)
        source = with_distinct_labels(source)
        if schema is not None:
            source = with_variables_of(source, schema)
        return source if scratch is None else in_bands(source, scratch)


def windows(series: Any, length: int, stride: int = 1, **reading: Any) -> Source:
    """Cut one long series into overlapping samples, lazily and without a copy.

    Where the steps are labelled with times, no window spans a gap between them.

    Parameters
    ----------
    series : shape (steps, ...)
        Anything that `open_source` takes.
    length, stride
        The steps in a window, and between the starts of two windows.
    **reading
        The options of `open_source`.

    Returns
    -------
    Source of shape (n, length, ...)
    """
    source = open_source(series, is_series=True, **reading)
    require_count("The window length", length)
    require_count("The window stride", stride)
    if source.window is not None or source.sample_axis is None or source.is_sparse:
        raise InputError(f"{source.name} is not one dense series, so it has no windows.")
    if length > len(source):
        raise InputError(f"A window of {length} is longer than the series, of {len(source)} steps.")
    require_forward(source.axes[0], source.name)
    return cut_windows(source, int(length), int(stride))


def _as_list(names: Sequence[Any] | None) -> list[Any] | None:
    return None if names is None else [names] if isinstance(names, str) else list(names)


def _require_real_samples(source: Source, fewest_axes: int) -> None:
    # Some phrases are the ones that scikit-learn's users, and its checks, know.
    name, shape = source.name, source.shape
    if source.dtype.kind == "c":
        raise InputError(f"Complex data not supported: {name} has dtype {source.dtype}.")
    if source.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold numbers, but has dtype {source.dtype}.")
    if len(shape) < fewest_axes:
        raise InputError(
            f"{name} has shape {shape}, but needs an axis of samples and at least one more. "
            "Reshape your data, or cut a series into samples with windows()."
        )
    if max(shape, default=0) > _LONGEST_AXIS:
        raise InputError(f"{name} declares the shape {shape}; an axis may have {_LONGEST_AXIS:,}.")
    if 0 in shape:
        missing = "sample" if shape[0] == 0 else "feature"
        raise InputError(
            f"{name} is empty: it has 0 {missing}(s) (shape={shape}) while a minimum of 1 is "
            "required."
        )
