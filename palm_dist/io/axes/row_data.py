"""Find the covariates and the exposure of each sample: as given, or by name."""

import os
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from palm_dist.arrays import Array
from palm_dist.errors import InputError
from palm_dist.io.axes.joining import (
    join_keys,
    key_columns,
    keys_for_index,
    read_cells,
    require_joinable_keys,
)
from palm_dist.io.labels import plain_labels
from palm_dist.io.options import find_columns, listing, tidy
from palm_dist.io.region import RUN_BYTES
from palm_dist.io.source import Axis, Source
from palm_dist.io.tables.cells import NumberStyle, are_quantities, is_number
from palm_dist.io.tables.frames import as_pandas
from palm_dist.io.tables.levels import with_one_spelling

# So few values may be codes for groups, even if they are numbers: the stages 1, 2, 3 and 3b.
MOST_CODES = 12


def names_in(given: Any) -> list[str]:
    """The names that `given` holds: none if it holds values. Only text, or a list of it, names."""
    names = [given] if isinstance(given, str) else given
    is_names = isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)
    return [tidy(name) for name in names] if is_names else []


def with_row_data(
    source: Source, covariates: Any, exposure: Any, metadata: Any, index: pd.Index | None
) -> tuple[Source, list[str]]:
    """`source` with the aligned table `covariates` and vector `exposure`, where they are given.

    `index` is that of the DataFrame whose rows are the samples, if there is one. Also returns the
    names that were taken from among the variables.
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
        found = named[names_in(given)] if names_in(given) else _by_row(given, source, index, what)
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
        tables.append(_metadata_rows(as_pandas(metadata), source))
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
    step = max(1, RUN_BYTES * len(source) // source.nbytes)
    runs = (source[i : i + step, position : position + 1] for i in range(0, len(source), step))
    return np.concatenate([run.toarray() if source.is_sparse else run.copy() for run in runs])[:, 0]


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
        require_joinable_keys(rows.labels, columns.values(), source.name, name)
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
    if isinstance(given := as_pandas(given), xr.DataArray):
        given = given.to_pandas().rename(given.name) if given.ndim == 1 else given.to_pandas()
    elif isinstance(given, dict) and not any(map(np.ndim, given.values())):
        given = [given]
    elif not isinstance(given, dict) and np.ndim(given) not in (1, 2):
        raise InputError(f"Need one row of values per sample, but found shape {np.shape(given)}.")
    table = pd.DataFrame(given).infer_objects()
    return table.rename(columns=lambda name: tidy(name) if isinstance(name, str) else f"#{name}")


def _by_row(given: Any, source: Source, index: pd.Index | None, what: str) -> pd.DataFrame:
    """Values with an index are joined by it to the samples' index or labels; others by position."""
    given = as_pandas(given) if hasattr(given, "index") else given  # polars and Arrow have none
    table, rows = covariate_table(given), source.array_axes[0]
    own, subject = table.index, f"The {what}'s index"
    parts = given.values() if isinstance(given, dict) else [given]
    is_pandas = any(isinstance(part, pd.Series | pd.DataFrame) for part in parts)
    has_index = is_pandas or not isinstance(own, pd.RangeIndex)
    keys = keys_for_index(own, rows, index, subject) if has_index else None
    if keys is not None and not np.array_equal(plain_labels(own), keys):
        keyed = replace(source, array_axes=(rows._replace(labels=keys),))
        return table.iloc[_join({"": plain_labels(own)}, subject, keyed)]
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
        if pd.api.types.infer_dtype(column) in ("string", "mixed", "mixed-integer"):
            table[name] = _levels(column, source.array_axes[0], f"The {what} {name!r}")
    return table


def _levels(column: pd.Series, rows: Axis, subject: str) -> pd.Series:
    """Text is judged as in a table of data: a word among numbers is a fault, and case is none."""
    text = column.astype(str)
    refused = NumberStyle().parse_column(text)[1]
    if len(refused) and text.nunique() > MOST_CODES and are_quantities(text.tolist()):
        k = min(refused, key=lambda k: is_number(text[k]))  # a word before a decimal comma
        raise InputError(
            f"{subject} holds {text[k][:60]!r} for the sample {rows.describe(k)}, which cannot be "
            "read as a number. Write plain numbers there. If they name groups, put a letter "
            "before each, or make the column a pandas Categorical."
        )
    levels = with_one_spelling(column)
    if (differs := levels != column).any():
        warnings.warn(
            f"{subject} has levels that differ only in how they are typed, which were joined: "
            f"{column[differs].iloc[0]!r} is read as {levels[differs].iloc[0]!r}.",
            stacklevel=2,
        )
    return levels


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
