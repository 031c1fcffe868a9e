"""Find the covariates and the exposure of each sample: as given, or by name."""

import os
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from palm_dist.arrays import Array
from palm_dist.errors import InputError
from palm_dist.io.axes.joining import join_keys, key_columns, read_cells
from palm_dist.io.labels import plain_labels
from palm_dist.io.options import find_columns, listing, tidy
from palm_dist.io.source import Axis, Source

_ENTRIES_AT_ONCE = 2**22  # when a column is taken from a stored matrix


def names_in(given: Any) -> list[str]:
    """The names that `given` holds: none if it holds values. Only text, or a list of it, names."""
    names = [given] if isinstance(given, str) else given
    is_names = isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)
    return [tidy(name) for name in names] if is_names else []


def with_row_data(
    source: Source, covariates: Any, exposure: Any, metadata: Any
) -> tuple[Source, list[str]]:
    """`source` with the aligned table `covariates` and vector `exposure`, where they are given.

    Also returns the names that were taken from among its variables.
    """
    covariates = None if isinstance(covariates, list | tuple) and not covariates else covariates
    names = [*names_in(covariates), *names_in(exposure)]
    if metadata is not None and not names:
        raise InputError(
            "metadata is given, but no covariate or exposure is named to take from it."
        )
    if covariates is None and exposure is None:
        return source, []
    if source.sample_axis is None:
        raise InputError(f"{source.name} is one sample, so it can have no covariates or exposure.")
    named, used = _named_columns(source, names, metadata) if names else (pd.DataFrame(), [])

    def table(given: Any, what: str) -> pd.DataFrame:
        found = named[names_in(given)] if names_in(given) else _by_row(given, source, what)
        return _complete(found.loc[:, ~found.columns.duplicated()], source, what)

    if covariates is not None:
        source = source.aligning(covariates=table(covariates, "covariate"))
    if exposure is not None:
        source = source.aligning(exposure=_positive(table(exposure, "exposure"), source))
    return source, used


def _named_columns(
    source: Source, names: list[str], metadata: Any
) -> tuple[pd.DataFrame, list[str]]:
    rows = source.array_axes[0]
    known: dict[str, Any] = {}
    if rows.name and rows.labels is not None:
        known[tidy(rows.name)] = rows.labels
    tables = [source.annotations[rows.name]()] if rows.name in source.annotations else []
    if "covariates" in source.aligned:
        tables.append(source.aligned["covariates"])
    if metadata is not None:
        tables.append(_metadata_rows(metadata, source))
    for table in tables:
        known |= {tidy(name): column.array for name, column in table.items()}
    used = [name for name in dict.fromkeys(names) if name not in known]
    variables = source.array_axes[1].labels if source.ndim == 2 and not source.window else None
    others = [] if variables is None else list(variables)
    if len(names) == rows.size and len(set(names)) < len(names):
        raise InputError("A list of text is read as names. Give values as an array or a Series.")
    if files := list(filter(os.path.isfile, (name for name in used if name not in others))):
        raise InputError(
            f"{files[0]} is a file. Give it as --metadata (metadata=), and name its columns as the "
            "covariates or the exposure."
        )
    positions = find_columns(used, [*others, *known], source.name)
    for name, position in zip(used, positions, strict=False):
        known[name] = _column(source, position)
    return pd.DataFrame({name: known[name] for name in names}), used


def _column(source: Source, position: int) -> Array:
    if source.is_sparse:
        return np.asarray(source.array[:, [position]].toarray().ravel())
    step = max(1, _ENTRIES_AT_ONCE // source.shape[1])
    return np.concatenate([source[i : i + step, position] for i in range(0, len(source), step)])


def _metadata_rows(metadata: Any, source: Source) -> pd.DataFrame:
    if isinstance(metadata, pd.DataFrame):
        return metadata.iloc[_join(key_columns(metadata), "metadata", source)]
    cells, table = read_cells(metadata, "metadata")
    return table.typed(cells.iloc[_join(key_columns(cells), table.name, source)])


def _join(columns: dict[str, Array], name: str, source: Source) -> Array:
    """Each sample's row in a table, by whichever of its `columns` holds the samples' labels."""
    rows = source.array_axes[0]
    if rows.labels is None:
        raise InputError(
            f"The rows of {source.name} have no labels to look up in {name}. Name the column that "
            "labels them with --row-labels (row_labels=)."
        )
    wanted, candidates = (
        join_keys(rows.labels),
        {k: join_keys(cells) for k, cells in columns.items()},
    )
    matches = {k: (wanted.isin(keys).sum(), k == rows.name) for k, keys in candidates.items()}
    first, *rivals = (k for k in matches if matches[k] == max(matches.values()))
    keys = candidates[first]
    if len(absent := wanted[~wanted.isin(keys)]):
        raise InputError(
            f"{name} has no row for {len(absent)} sample(s) of {source.name}: {listing(absent)}."
        )
    if rivals := [k for k in rivals if not candidates[k].equals(keys)]:
        raise InputError(
            f"Both {first!r} and {rivals[0]!r} of {name} hold the row labels of {source.name}, in "
            "different orders. Remove one."
        )
    needed = keys.isin(wanted)
    if len(repeated := keys[needed & keys.duplicated()]):
        raise InputError(f"{name} has several rows for {listing(repeated.unique())}.")
    return np.asarray(np.flatnonzero(needed)[keys[needed].get_indexer(wanted)])


def covariate_table(given: Any) -> pd.DataFrame:
    """Values as a table. A column with no name is called `#0`, `#1`, and so on."""
    if isinstance(given, xr.DataArray):
        given = given.to_pandas().rename(given.name) if given.ndim == 1 else given.to_pandas()
    elif isinstance(given, dict) and not any(map(np.ndim, given.values())):
        given = [given]
    elif not isinstance(given, dict) and np.ndim(given) not in (1, 2):
        raise InputError(f"Need one row of values per sample, but found shape {np.shape(given)}.")
    table = pd.DataFrame(given).infer_objects()
    return table.rename(columns=lambda name: tidy(name) if isinstance(name, str) else f"#{name}")


def _by_row(given: Any, source: Source, what: str) -> pd.DataFrame:
    """Labelled values are joined by label if the samples have labels; others go by position."""
    table, rows = covariate_table(given), source.array_axes[0]
    is_labelled = rows.labels is not None and not isinstance(table.index, pd.RangeIndex)
    if is_labelled and not np.array_equal(plain_labels(table.index), rows.labels_or_positions()):
        return table.iloc[_join({"": plain_labels(table.index)}, f"The {what}'s index", source)]
    if len(table) != rows.size:
        unit = "steps in its series" if source.window else "samples"
        raise InputError(
            f"The {what} has {len(table)} rows, but {source.name} has {rows.size} {unit}."
        )
    return table


def _complete(table: pd.DataFrame, source: Source, what: str) -> pd.DataFrame:
    table = table.reset_index(drop=True).infer_objects()
    for name, column in table.items():
        is_bad = column.isna().to_numpy() | column.isin([np.inf, -np.inf]).to_numpy()
        if is_bad.any():
            raise InputError(
                f"The {what} {name!r} is missing or infinite in {is_bad.sum()} row(s), the first "
                f"being {_row(source.array_axes[0], is_bad)}. Fill them, or leave them out."
            )
    return table


def _positive(table: pd.DataFrame, source: Source) -> Array:
    if table.shape[1] != 1 or table.dtypes.iloc[0].kind not in "iuf":
        raise InputError("The exposure must be one column of numbers.")
    values: Array = table.iloc[:, 0].to_numpy(np.float64)
    if (is_bad := values <= 0).any():
        raise InputError(
            f"The exposure must be above 0, but is {values[is_bad][0]:g} in "
            f"{_row(source.array_axes[0], is_bad)}."
        )
    return values


def _row(rows: Axis, flags: Array) -> str:
    return f"row {rows.describe(int(flags.argmax()))}"
