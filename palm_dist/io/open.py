"""Turn whatever the user passes as data into a `Source`."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from palm_dist.arrays import Array
from palm_dist.errors import InputError, require_count
from palm_dist.io.arrays.memory import canonical_csr
from palm_dist.io.arrays.sparse_pieces import in_bands
from palm_dist.io.axes.sample_axis import SampleAxis, with_sample_axis, with_usual_sample_axis
from palm_dist.io.axes.time_order import require_forward
from palm_dist.io.axes.time_steps import cut_windows
from palm_dist.io.labels import numbered
from palm_dist.io.options import ReadOptions, listing, tidy
from palm_dist.io.readers import opened
from palm_dist.io.region import Region
from palm_dist.io.row_data import names_in, with_row_data
from palm_dist.io.source import Axis, Source
from palm_dist.io.tables.table import Table
from palm_dist.io.tables.to_source import table_source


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
        A NumPy, dask, zarr or xarray array, a DataFrame, a scipy sparse matrix or an AnnData
        object; or the path or URL of a CSV, TSV, Parquet, Excel, Matrix Market, .npz, .h5ad, .npy,
        NetCDF or zarr file.
    variable
        Which array, sheet or AnnData layer to use, where `data` holds several. Several variables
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
        That of a text file, if it is not UTF-8.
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
    columns, drop = ([names] if isinstance(names, str) else names for names in (columns, drop))
    columns, drop = (None if names is None else list(names) for names in (columns, drop))
    aside = [*names_in(covariates), *names_in(exposure)]
    if isinstance(variable, list | tuple):
        variable = ",".join(variable) or None
    options = ReadOptions(variable, columns, drop, row_labels, header_row, decimal, encoding, aside)
    with opened(data, options, scratch) as stored:
        if isinstance(stored, Table):
            own, options = _split(options, stored, transpose or str(sample_axis) in ("1", "-1"))
            source = table_source(stored, own, None if isinstance(data, pd.DataFrame) else scratch)
        else:
            source = stored
        if transpose and source.ndim != 2:
            raise InputError(f"{source.name} has {source.ndim} axes: choose a sample axis instead.")
        if transpose or sample_axis != "auto":
            source = with_sample_axis(source, 1 if transpose else sample_axis)
        elif source is not data and not isinstance(stored, Table):
            source = with_usual_sample_axis(source)
        _require_real_samples(source, fewest_axes=1 if is_series else 2)
        source, used = with_row_data(source, covariates, exposure, metadata)
        if used:
            options = replace(options, drop=[*(options.drop or ()), *used])
        if options.columns is not None or options.drop:
            source = _with_columns(source, options)
        if scratch is not None:
            source = in_bands(source, scratch)
    return _with_distinct_labels(source)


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


def _split(options: ReadOptions, table: Table, transposed: bool) -> tuple[ReadOptions, ReadOptions]:
    """The options about the table's own columns, and those about the rows that become variables."""
    if not transposed:
        return options, ReadOptions()
    names, drop = set(map(tidy, table.head.columns)), options.drop or ()
    own = replace(options, columns=None, drop=[n for n in drop if tidy(n) in names], aside=())
    return own, ReadOptions(columns=options.columns, drop=[n for n in drop if tidy(n) not in names])


def _with_columns(source: Source, options: ReadOptions) -> Source:
    if source.ndim != 2 or source.window is not None or source.sample_axis is None:
        raise InputError(
            f"{source.name} is not a matrix of samples, so it has no columns to choose."
        )
    samples, variables = source.array_axes
    labels = variables.labels_or_positions()
    kept = np.array(options.kept(list(labels), source.name), dtype=int)
    if not len(kept):
        raise InputError(f"No column of {source.name} is left to use.")
    if isinstance(source.array, Region):
        array = source.array.take(kept, 1 - source.sample_axis)
    else:
        array = source.array[kept] if source.sample_axis else source.array[:, kept]
    annotations = dict(source.annotations)
    if variables.name != samples.name and variables.name in annotations:
        annotations[variables.name] = functools.partial(_rows_of, annotations[variables.name], kept)
    return replace(
        source,
        annotations=annotations,
        array=canonical_csr(array) if source.is_sparse else array,
        array_axes=(samples, Axis(len(kept), variables.name, labels[kept])),
    ).noting(f"Using {len(kept)} variables of {source.name}: {listing(list(labels[kept]))}.")


def _rows_of(read: Callable[[], pd.DataFrame], positions: Array) -> pd.DataFrame:
    table = read()
    return table.iloc[positions] if len(table) else table


def _with_distinct_labels(source: Source) -> Source:
    """An edge must say which variable it means, and gene names do repeat."""
    samples, *others = source.array_axes
    for k, axis in enumerate(others):
        if axis.labels is None or pd.Index(axis.labels, tupleize_cols=False).is_unique:
            continue
        labels, repeated = numbered(axis.labels)
        others[k] = axis._replace(labels=labels)
        source = replace(source, array_axes=(samples, *others)).noting(
            f"Numbered the labels that repeat in {source.name}: {listing(repeated)}."
        )
    return source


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
    if 0 in shape:
        missing = "sample" if shape[0] == 0 else "feature"
        raise InputError(
            f"{name} is empty: it has 0 {missing}(s) (shape={shape}) while a minimum of 1 is "
            "required."
        )
