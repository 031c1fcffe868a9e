"""Read a table the way round that the user, or the tool that wrote it, means."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from palm_dist.errors import InputError
from palm_dist.io.options import ReadOptions, SampleAxis, listing, tidy
from palm_dist.io.source import Source
from palm_dist.io.tables.known_layouts import KnownLayout, by_names, without_other_rows
from palm_dist.io.tables.long_form import pivoted, refuse_long_table
from palm_dist.io.tables.table import HEAD_ROWS, Table
from palm_dist.io.tables.to_source import table_source
from palm_dist.io.times.time_order import has_times, is_time_name

# With this many times more rows than columns, a table may well have its genes or taxa in rows.
_FAR_LONGER = 5


def oriented_source(
    table: Table, options: ReadOptions, sample_axis: SampleAxis, scratch: Path | None
) -> tuple[Source, ReadOptions]:
    """`table` with its axes as they are stored, and the options that are left for its variables."""
    if options.pivot:
        return pivoted(table, options, options.pivot), ReadOptions()
    layout, is_open = table.layout, sample_axis == "auto"
    if layout is None and is_open:
        if options.columns is None and options.like is None and not options.aside:
            refuse_long_table(table)
        layout = by_names(table) if table.is_sheet else None
    is_transposed = str(sample_axis) in ("1", "-1")
    if layout is not None and layout.variables_in_rows:
        is_transposed |= sample_axis in ("auto", "sample")
    options, left = _split(options, table) if is_transposed else (options, ReadOptions())
    if layout is None:
        source = table_source(table, options, scratch, are_variables=not is_transposed)
    else:
        source = _known_source(table, layout, options, is_transposed, scratch)
    if is_transposed:
        return _noting_transposed(source, left), left
    if layout is not None or not is_open or options.like is not None:
        return source, left
    _refuse_matrix_of_pairs(source)
    rows, columns = source.axes
    if rows.size < _FAR_LONGER * columns.size or has_times(rows) or is_time_name(rows.name):
        return source, left
    return source.noting(
        f"Taking the {rows.size:,} rows as the samples and the {columns.size:,} columns as the "
        "variables. If the rows are the variables, such as genes or taxa, give --transpose."
    ), left


def _split(options: ReadOptions, table: Table) -> tuple[ReadOptions, ReadOptions]:
    """The options about the table's own columns, and those about the rows that become variables."""
    names, drop = set(map(tidy, table.head.columns)), options.drop or ()
    own = [name for name in drop if tidy(name) in names]
    left = ReadOptions(columns=options.columns, drop=[n for n in drop if tidy(n) not in names])
    return replace(options, columns=None, drop=own, aside=(), like=None), left


def _known_source(
    table: Table,
    layout: KnownLayout,
    options: ReadOptions,
    is_transposed: bool,
    scratch: Path | None,
) -> Source:
    if options.row_labels is None and layout.label_column is not None:
        options = replace(options, row_labels=table.head.columns[layout.label_column])
    fitted = None if options.like is None else options.like.variables
    asked = {
        *map(
            tidy,
            [options.row_labels, *(options.columns or ()), *(() if fitted is None else fitted)],
        )
    }
    extra = [
        name
        for name in map(tidy, table.head.columns)
        if layout.annotations and name not in asked and re.fullmatch(layout.annotations, name, re.I)
    ]
    options = replace(options, aside=[*options.aside, *extra])
    source = table_source(without_other_rows(table, layout), options, scratch, not is_transposed)
    rows, columns = source.axes
    names = (
        (layout.variables, "sample") if layout.variables_in_rows else ("sample", layout.variables)
    )
    annotations: dict[str | None, Any] = {
        name: source.annotations[axis.name]
        for name, axis in zip(names, source.axes, strict=True)
        if axis.name in source.annotations and (axis is rows or axis.name)
    }
    if layout.short_label is not None and rows.labels is not None:
        rows = rows._replace(labels=np.array(list(map(layout.short_label, rows.labels)), object))
    if extra:
        source = source.noting(f"Not data, but about each {names[0]}: {listing(extra)}.")
    return replace(
        source,
        array_axes=(rows._replace(name=names[0]), columns._replace(name=names[1])),
        annotations=annotations,
        usual_sample_axis=names.index("sample"),
    )


def _noting_transposed(source: Source, left: ReadOptions) -> Source:
    rows, columns = source.axes
    samples, variables = (listing(list(a.labels_or_positions())) for a in (columns, rows))
    source = source.noting(
        f"Using {columns.size:,} columns of {source.name} as the samples: {samples}."
    )
    if left.columns is not None or left.drop:  # the variables are named once they are chosen
        return source
    return source.noting(f"Its {rows.size:,} rows are the variables: {variables}.")


def _refuse_matrix_of_pairs(source: Source) -> None:
    rows, columns = source.axes
    if rows.size != columns.size or rows.size < 3 or source.is_sparse:
        return
    corner = source[:HEAD_ROWS, :HEAD_ROWS]
    if not np.allclose(corner, corner.T, rtol=1e-3, atol=0, equal_nan=True):
        return
    is_correlation = np.allclose(np.diag(corner), 1) and (np.abs(corner) % 1).any()
    has_same_labels = (
        rows.labels is not None
        and columns.labels is not None
        and list(map(str, rows.labels)) == list(map(str, columns.labels))
    )
    if is_correlation or has_same_labels:
        kind = "a correlation matrix" if is_correlation else "a covariance or distance matrix"
        raise InputError(
            f"{source.name} is square and symmetric: {kind}. Give the samples that it was "
            "computed from, one to a row. If its rows are samples, give --sample-axis 0."
        )
