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
from palm_dist.io.arrays.files import canonical_csr
from palm_dist.io.arrays.sparse_pieces import in_bands
from palm_dist.io.labels import numbered
from palm_dist.io.options import Choices, listing, tidy
from palm_dist.io.readers import opened
from palm_dist.io.region import Region
from palm_dist.io.row_data import names_in, with_row_data
from palm_dist.io.source import Axis, Source, axis_names, find_axis
from palm_dist.io.tables.table import Table
from palm_dist.io.tables.to_source import table_source
from palm_dist.io.time_steps import cut_windows

SampleAxis = int | str | None


def open_source(
    data: Any,
    *,
    variable: str | None = None,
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
        Which array, sheet or AnnData layer to use, where `data` holds several.
    sample_axis
        The position or name of the axis that holds the samples; None if `data` is one sample.
        By default it is the first, and the notes say so.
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
    choices = Choices(variable, columns, drop, row_labels, header_row, decimal, encoding, aside)
    with opened(data, choices, scratch) as stored:
        if isinstance(stored, Table):
            own, choices = _split(choices, stored, transpose or str(sample_axis) in ("1", "-1"))
            source = table_source(stored, own, None if isinstance(data, pd.DataFrame) else scratch)
        else:
            source = stored
        if transpose and source.ndim != 2:
            raise InputError(f"{source.name} has {source.ndim} axes: choose a sample axis instead.")
        if transpose or sample_axis != "auto":
            source = _with_sample_axis(source, 1 if transpose else sample_axis)
        elif source is not data and not isinstance(stored, Table):
            source = _with_usual_sample_axis(source)
        _require_real_samples(source, fewest_axes=1 if is_series else 2)
        source, used = with_row_data(source, covariates, exposure, metadata)
        if used:
            choices = replace(choices, drop=[*(choices.drop or ()), *used])
        if choices.columns is not None or choices.drop:
            source = _with_columns(source, choices)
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
    times = source.axes[0].labels
    if times is not None and times.dtype.kind == "M" and (back := times[1:] < times[:-1]).any():
        raise InputError(
            f"The steps of {source.name} go back in time at "
            f"{source.axes[0].describe(int(back.argmax()) + 1)}. Sort them before cutting windows."
        )
    return cut_windows(source, int(length), int(stride))


def _split(choices: Choices, table: Table, transposed: bool) -> tuple[Choices, Choices]:
    """The choices about the table's own columns, and those about the rows that become variables."""
    if not transposed:
        return choices, Choices()
    names, drop = set(map(tidy, table.head.columns)), choices.drop or ()
    own = replace(choices, columns=None, drop=[n for n in drop if tidy(n) in names], aside=())
    return own, Choices(columns=choices.columns, drop=[n for n in drop if tidy(n) not in names])


def _with_usual_sample_axis(source: Source) -> Source:
    if [axis.name for axis in source.axes] == ["gene", "barcode"]:  # as Cell Ranger writes it
        source = _with_sample_axis(source, 1)
    if source.ndim < 2 or source.axes[0].name in ("sample", "cell"):
        return source
    first = source.axes[0]
    return source.noting(
        f"Taking the {first.size} entries along {first.name or 'the first axis'} as the samples. "
        "If they are not, give --sample-axis: a name, a position, or none."
    )


def _with_sample_axis(source: Source, sample_axis: SampleAxis) -> Source:
    axes = source.array_axes
    position = None if sample_axis is None else find_axis(axes, sample_axis)
    if position is None and sample_axis is not None:
        raise InputError(
            f"{source.name} has no axis {sample_axis!r}. Its axes are: {axis_names(axes)}."
        )
    if position == 0:
        return source
    if source.window is not None or source.sample_axis != 0:
        raise InputError(f"The sample axis of {source.name} has been chosen already.")
    if position is None:
        array = source.array.toarray() if source.is_sparse else source.array
        return replace(source, array=array, array_axes=(Axis(1), *axes), sample_axis=None)
    axes = (axes[position], *axes[:position], *axes[position + 1 :])
    if source.is_sparse:
        return replace(source, array=canonical_csr(source.array.T), array_axes=axes)
    return replace(source, array_axes=axes, sample_axis=position)


def _with_columns(source: Source, choices: Choices) -> Source:
    if source.ndim != 2 or source.window is not None or source.sample_axis is None:
        raise InputError(
            f"{source.name} is not a matrix of samples, so it has no columns to choose."
        )
    samples, variables = source.array_axes
    labels = variables.labels_or_positions()
    kept = np.array(choices.kept(list(labels), source.name), dtype=int)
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
