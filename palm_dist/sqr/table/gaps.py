"""Passes over tables that may have gaps: values row by row, imputation and interval coverage."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Protocol

import numpy as np
import pandas as pd
import scipy.sparse as sp

from palm_dist.arrays import Array
from palm_dist.engine.finite import LARGEST, BadValues, find_bad_values, is_in_range
from palm_dist.engine.passes import Passes
from palm_dist.engine.slabs import Slab
from palm_dist.errors import InputError, require_room
from palm_dist.model.check import LEVEL
from palm_dist.sqr.families import Family
from palm_dist.sqr.table.rows import bands

BandFunction = Callable[[Array, Array], Any]  # of dense rows and their design
COVERED_VALUES = 2**18  # the most whose intervals are computed, unless the rows are very wide
LEAST_COVERED_ROWS = 200


class Imputer(Protocol):
    def filled(self, x: Array, design: Array) -> Array: ...

    def levels(self, x: Array, design: Array) -> tuple[Array, Array]: ...


def by_band(passes: Passes, label: str, family: Family, function: BandFunction | None) -> list[Any]:
    """The results of `function`, in order. Every value must be a gap, or one of the family's."""
    results = []
    for found in passes.map(label, _on_bands, family, passes.runner.share(function)):
        if isinstance(found, BadValues):
            (rows, columns), (row, column) = passes.source.axes, found.place
            raise InputError(
                f"{passes.source.name} holds {found.first:.15g} in column "
                f"{columns.describe(column)}, row {rows.describe(row)}, but the model takes "
                f"{family.support} up to a size of {LARGEST:g}, and NaN for a gap."
            )
        results += found
    return results


def require_allowed(passes: Passes, family: Family) -> None:
    by_band(passes, "values", family, None)


def by_row(passes: Passes, label: str, family: Family, function: BandFunction) -> Array:
    """For a `function` whose result runs along the rows."""
    return np.concatenate(by_band(passes, label, family, function))


def imputed(passes: Passes, family: Family, predictor: Imputer) -> Array | sp.csr_array:
    """The table as floats, sparse if it was, with its gaps filled."""
    source = passes.source
    size = 3 * source.nbytes if source.is_sparse else 16 * len(source) * source.shape[1]
    require_room(size, f"Filling {source.name}", "Fill it in batches of rows.")
    fills = by_row(passes, "impute", family, partial(_fills, predictor))
    if source.is_sparse:
        table = sp.csr_array(source.read(), dtype=np.float64, copy=True)
        table.sum_duplicates()
        table.data[np.isnan(table.data)] = fills
        return table
    values = np.array(source.read(), np.float64)
    values[np.isnan(values)] = fills
    return values


def with_levels(table: pd.DataFrame, levels: Mapping[str, Sequence[str]]) -> pd.DataFrame:
    """Codes become their text again; a mean of codes becomes the nearest level."""
    for label in table.columns:
        if str(label) in levels:
            codes = table[label].round().fillna(-1).astype(int)
            table[label] = pd.Categorical.from_codes(codes, levels[str(label)], ordered=True)
    return table


def coverage(predictor: Imputer, rows: Slab) -> Array:
    """The share of each column's values in the central `LEVEL` of their conditional law.

    A discrete value counts by the part of its probability that lies there, so that a true model
    gives `LEVEL` exactly.
    """
    n, p = rows.values.shape
    every = slice(None, None, max(1, n // max(COVERED_VALUES // p, LEAST_COVERED_ROWS)))
    some = Slab(0, 0, rows.values[every], {k: v[every] for k, v in rows.aligned.items()})
    lower, upper = np.hstack([predictor.levels(*band) for band in bands(some)])
    ends, mass = ((1 - LEVEL) / 2, (1 + LEVEL) / 2), upper - lower
    inside = (np.clip(upper, *ends) - np.clip(lower, *ends)) / np.maximum(mass, 1e-9)
    inside = np.where(mass <= 1e-9, (upper > ends[0]) & (upper < ends[1]), inside)
    return np.asarray(pd.DataFrame(inside).mean())


def _on_bands(slab: Slab, family: Family, function: BandFunction | None) -> list[Any] | BadValues:
    bad = find_bad_values(slab.values, slab.start, partial(_is_allowed, family))
    return bad or ([function(*band) for band in bands(slab)] if function else [])


def _is_allowed(family: Family, x: Array) -> Array:
    return np.asarray(np.isnan(x) | (is_in_range(x) & family.allows(x)))


def _fills(predictor: Imputer, x: Array, design: Array) -> Array:
    rows = np.isnan(x).any(axis=1)
    return np.asarray(predictor.filled(x[rows], design[rows])[np.isnan(x[rows])])
