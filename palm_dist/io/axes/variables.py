"""Choose among the variables of a matrix of samples, and keep their labels distinct."""

import functools
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr

from palm_dist.arrays import Array
from palm_dist.errors import InputError
from palm_dist.io.arrays.memory import canonical_csr
from palm_dist.io.labels import numbered
from palm_dist.io.options import ReadOptions, listing
from palm_dist.io.region import Region
from palm_dist.io.source import Axis, Schema, Source


def with_columns(source: Source, options: ReadOptions) -> Source:
    if source.ndim != 2 or source.window is not None or source.sample_axis is None:
        raise InputError(
            f"{source.name} is not a matrix of samples, so it has no columns to choose."
        )
    kept = options.kept(list(source.axes[1].labels_or_positions()), source.name)
    if not kept:
        raise InputError(f"No column of {source.name} is left to use.")
    return _taking(source, np.array(kept))


def with_variables_of(source: Source, schema: Schema) -> Source:
    """The variables that a model was fitted to, in its order, if `source` has them all by name."""
    axes = source.array_axes
    if schema.variables is None or len(axes) != 2 or axes[1].labels is None:
        return source
    kept = pd.Index(axes[1].labels).map(str).get_indexer(pd.Index(schema.variables).map(str))
    is_all = np.array_equal(kept, np.arange(axes[1].size))
    return (
        source
        if is_all or (kept < 0).any() or source.sample_axis is None
        else _taking(source, kept)
    )


def with_distinct_labels(source: Source) -> Source:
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


def _taking(source: Source, kept: Array) -> Source:
    samples, variables = source.array_axes
    labels = variables.labels_or_positions()[kept]
    if isinstance(source.array, Region):
        array = source.array.take(kept, 0 if source.sample_axis else 1)
    else:
        array = source.array[kept] if source.sample_axis else source.array[:, kept]
    annotations = dict(source.annotations)
    if variables.name != samples.name and variables.name in annotations:
        annotations[variables.name] = functools.partial(_rows_of, annotations[variables.name], kept)
    outline = source.outline and functools.partial(_part_of, source.outline, variables.name, kept)
    return replace(
        source,
        annotations=annotations,
        outline=outline,
        array=canonical_csr(array) if source.is_sparse and source.in_memory else array,
        array_axes=(samples, Axis(len(kept), variables.name, labels)),
        levels={
            name: levels for name, levels in source.levels.items() if name in labels.astype(str)
        },
    ).noting(f"Using {len(kept)} variables of {source.name}: {listing(list(labels))}.")


def _part_of(read: Callable[[], xr.Dataset], dimension: str | None, positions: Array) -> xr.Dataset:
    return read().isel({dimension: positions}, missing_dims="ignore")


def _rows_of(read: Callable[[], pd.DataFrame], positions: Array) -> pd.DataFrame:
    table = read()
    return table.iloc[positions] if len(table) else table
