"""Colours for nodes, from a column of their table. Plots and the explorer share them."""

import itertools
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from palm_dist.arrays import Array
from palm_dist.display.colours import FAINT, GROUPS, OTHER, RISING
from palm_dist.display.text import shortened
from palm_dist.errors import InputError
from palm_dist.graphs.mode_graph import NO_MODULE, ModeGraph


class NodeColours(NamedTuple):
    """`key` has a label and a colour for each class, and `codes` has each node's class."""

    codes: Array
    key: list[tuple[str, str]]

    @property
    def by_node(self) -> Array:
        return np.asarray(np.array([colour for _, colour in self.key])[self.codes])


def coloured_columns(
    graphs: list[ModeGraph], color_by: str | None, node_data: Any
) -> list[str | None]:
    """For each graph: `color_by` if it has that column, or the first of use in `node_data`."""
    if color_by is None:
        return [None if node_data is None else _first_of_use(graph.node_data) for graph in graphs]
    known = list(dict.fromkeys(name for graph in graphs for name in graph.nodes))
    if color_by not in known:
        raise InputError(f"The nodes have no column {color_by!r}. They have: {', '.join(known)}.")
    return [color_by if color_by in graph.nodes else None for graph in graphs]


def is_informative(column: pd.Series) -> bool:
    """Whether colours would tell anything. Those of a constant, or of names, would not."""
    levels = column.nunique()
    is_shared = levels <= len(GROUPS) or levels < 0.8 * column.count()
    return bool(levels > 1 and (is_shared or column.dtype.kind in "iuf"))


def node_colours(column: pd.Series) -> NodeColours:
    """Text and a few whole numbers are groups. Other numbers are cut at their quantiles."""
    if column.name == "module":
        return _by_group(column.mask(column == NO_MODULE), "none")
    if column.dtype.kind in "iuf":
        column = column.where(np.isfinite(column))
        is_few = column.nunique() <= len(GROUPS) and (column.dropna() % 1 == 0).all()
        if not is_few and column.nunique() > 1:
            return _by_quantile(column.to_numpy(float))
    return _by_group(column, "unknown")


def _first_of_use(table: pd.DataFrame) -> str | None:
    return max(table, key=lambda name: is_informative(table[name]), default=None)


def _by_group(column: pd.Series, missing: str) -> NodeColours:
    """The largest groups get the colours."""
    counts = column.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    groups = counts.index[: len(GROUPS)].sort_values()
    names = [f"{name:.10g}" if isinstance(name, float) else shortened(str(name)) for name in groups]
    key = [*zip(names, GROUPS, strict=False), ("other", OTHER), (missing, FAINT)]
    codes = groups.get_indexer(column)
    return _in_use(np.where(codes < 0, len(groups) + column.isna().to_numpy(), codes), key)


def _by_quantile(values: Array) -> NodeColours:
    cuts = np.nanquantile(values, np.linspace(0, 1, len(RISING) + 1)[1:-1], method="lower")
    codes = np.where(np.isnan(values), len(RISING), np.searchsorted(cuts, values))
    classes = [values[codes == code] for code in range(len(RISING))]
    ends = [(found.min(), found.max()) if len(found) else () for found in classes]
    known = set(itertools.chain(*ends))
    digits = next((n for n in range(3, 9) if len({f"{e:.{n}g}" for e in known}) == len(known)), 9)
    names = [
        " to ".join(dict.fromkeys(f"{float(f'{e:.{digits}g}'):.10g}" for e in p)) for p in ends
    ]
    return _in_use(codes, [*zip(names, RISING, strict=True), ("unknown", FAINT)])


def _in_use(codes: Array, key: list[tuple[str, str]]) -> NodeColours:
    used, codes = np.unique(codes, return_inverse=True)
    return NodeColours(codes, [key[code] for code in used])
