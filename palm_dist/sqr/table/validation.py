"""Slabs of the user's table, checked against the family and summarised."""

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from palm_dist.engine.finite import LARGEST, find_bad_values, is_in_range
from palm_dist.engine.passes import Passes
from palm_dist.engine.slabs import Slab
from palm_dist.errors import InputError
from palm_dist.io.open import open_source
from palm_dist.io.source import Source
from palm_dist.sqr.families import FAMILIES, Family
from palm_dist.sqr.table.rows import Rows
from palm_dist.sqr.table.tiles import Table

Result = TypeVar("Result")


class Fault(NamedTuple):
    """The first value that the family forbids, and the families that allow all of them."""

    row: int
    column: int
    value: float
    suitable: tuple[str, ...]


def open_table(data: Any) -> Source:
    source = open_source(data)
    if source.ndim != 2:
        raise InputError(
            f"{source.name} has shape {source.shape}, but a Square Root model needs a table of "
            "rows and columns. For tensors use SylvesterGraphicalModel."
        )
    return source


def checked(
    passes: Passes,
    label: str,
    family: Family,
    function: Callable[..., Result],
    *arguments: Any,
    combine: Callable[[Result, Result], Result] = operator.add,
    ignore: int | None = None,
) -> Result:
    """One pass that combines `function(tile, *arguments)` over `Rows`, or names a forbidden value.

    The column `ignore` is read as zeros.
    """
    merge = functools.partial(_merge, combine)
    found = passes.reduce(
        label, _check_slab, family, ignore, merge, function, *arguments, combine=merge
    )
    if isinstance(found, Fault):
        raise InputError(_describe(found, family, passes.source))
    result: Result = found
    return result


def _check_slab(
    slab: Slab,
    family: Family,
    ignore: int | None,
    merge: Callable[[Any, Any], Any],
    function: Callable[..., Any],
    *arguments: Any,
) -> Any:
    total = None
    for tile in Rows.of(slab).tiles():
        if ignore is not None:
            values = tile.values.copy()
            if isinstance(values, np.ndarray):
                values[:, ignore] = 0.0
            else:
                values.data[values.indices == ignore] = 0.0
            tile = tile._replace(values=values)
        found = _first_fault(tile.values, tile.start, family) or function(tile, *arguments)
        total = found if total is None else merge(total, found)
    return total


def _first_fault(tile: Table, start: int, family: Family) -> Fault | None:
    bad = find_bad_values(tile, start, lambda values: is_in_range(values) & family.allows(values))
    if bad is None:
        return None
    values = tile if isinstance(tile, np.ndarray) else tile.data
    finite, (row, column) = values[np.isfinite(values)], bad.place
    suitable = tuple(name for name, other in FAMILIES.items() if other.allows(finite).all())
    return Fault(row, column, bad.first, suitable)


def _merge(combine: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    match isinstance(left, Fault), isinstance(right, Fault):
        case True, True:
            return left._replace(suitable=tuple(f for f in left.suitable if f in right.suitable))
        case False, False:
            return combine(left, right)
    return left if isinstance(left, Fault) else right


def _describe(fault: Fault, family: Family, source: Source) -> str:
    rows, columns = source.axes
    place = f"column {columns.describe(fault.column)}, row {rows.describe(fault.row)}"
    if np.isnan(fault.value):
        return f"{source.name} holds NaN in {place}. Only the copula family takes missing values."
    if abs(fault.value) > LARGEST:
        return (
            f"{source.name} holds {fault.value:g} in {place}. No family allows values of over "
            f"{LARGEST:g}: rescale the column, or fill or drop the value."
        )
    # scikit-learn's users, and its checks, know this phrase.
    opening = "Negative values in data: " if fault.value < 0 else ""
    return (
        f"{opening}{source.name} holds {fault.value:.15g} in {place}, but the {family.name} family "
        f"takes {family.support}. The {fault.suitable[0]} family would fit these values, and so "
        "would the copula."
    )
