"""Places that the user gives for nodes, such as their longitude and latitude."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from palm_dist.arrays import Array
from palm_dist.errors import InputError
from palm_dist.graphs.mode_graph import ModeGraph
from palm_dist.graphs.node_data import with_node_data
from palm_dist.io.paths import PathLike

_GEOGRAPHIC = [("longitude", "latitude"), ("lon", "lat"), ("long", "lat"), ("lng", "lat")]


class Places(NamedTuple):
    """`points` has shape (n_nodes, 2). On a map they are degrees of longitude and latitude."""

    points: Array
    is_map: bool = False

    @property
    def aspect(self) -> float:
        """The length of a unit of y, in units of x."""
        middle = (self.points[:, 1].min() + self.points[:, 1].max()) / 2
        return float(1 / max(np.cos(np.radians(middle)), 0.1)) if self.is_map else 1.0


def given_places(graphs: list[ModeGraph], positions: Any) -> list[Places | None]:
    """The places of each graph whose nodes `positions` covers. It must cover at least one."""
    if positions is None:
        return [None] * len(graphs)
    if isinstance(positions, str | os.PathLike):
        positions = _from_file(graphs, positions)
    table, is_map = _coordinates(positions)
    if isinstance(positions, pd.DataFrame | Mapping):
        if table.index.has_duplicates:
            raise InputError(f"positions repeats {table.index[table.index.duplicated()][0]!r}.")
        rows = [table.index.get_indexer(graph.axis.labels_or_positions()) for graph in graphs]
    elif len(table) in [graph.size for graph in graphs]:
        rows = [np.arange(g.size) if g.size == len(table) else np.array([-1]) for g in graphs]
    else:
        sizes = " or ".join(str(graph.size) for graph in graphs)
        raise InputError(f"positions has {len(table)} rows, for {sizes} nodes.")
    shares = [np.mean(found >= 0) for found in rows]
    if max(shares) < 1:
        k = int(np.argmax(shares))
        raise InputError(
            f"positions has no row for the node {graphs[k].labels[rows[k].argmin()]!r}. Its index "
            "or keys must be the nodes' labels."
        )
    return [
        Places(_finite(table.iloc[found]), is_map) if share == 1 else None
        for found, share in zip(rows, shares, strict=True)
    ]


def _from_file(graphs: list[ModeGraph], path: PathLike) -> pd.DataFrame:
    """The file's columns, indexed by the labels of the graph that it fits."""
    bare = [replace(graph, node_data=pd.DataFrame()) for graph in graphs]
    graph = max(with_node_data(bare, path), key=lambda graph: graph.node_data.size)
    table = graph.node_data.reindex(range(graph.size))
    return table.set_axis(graph.axis.labels_or_positions()).dropna(how="all")


def _coordinates(positions: Any) -> tuple[pd.DataFrame, bool]:
    """A table of x and y, and whether they are longitude and latitude."""
    try:
        if isinstance(positions, Mapping):
            table = pd.DataFrame(list(positions.values()), index=list(positions))
        else:
            table = pd.DataFrame(positions)
        columns = {str(name).lower(): name for name in table.columns}
        for pair in [*_GEOGRAPHIC, ("x", "y")]:
            if set(pair) <= set(columns):
                return table[[columns[name] for name in pair]].astype(float), pair in _GEOGRAPHIC
        if table.shape[1] == 2:
            return table.astype(float), False
    except (TypeError, ValueError) as error:
        raise InputError(f"positions must hold two numbers for each node: {error}") from error
    raise InputError(
        f"positions needs two columns, or ones named longitude and latitude; it has {[*columns]}."
    )


def _finite(table: pd.DataFrame) -> Array:
    points = np.asarray(table)
    if not (is_finite := np.isfinite(points).all(axis=1)).all():
        raise InputError(f"The position of {table.index[is_finite.argmin()]!r} is not finite.")
    return points
