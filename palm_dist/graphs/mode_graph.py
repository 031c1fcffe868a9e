"""One mode's graph, in the form that every view and export starts from."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from palm_dist.arrays import Array
from palm_dist.io.source import Axis, mode_position

Mode = int | str | None
NO_MODULE = -1  # of a node without an edge


@dataclass(frozen=True)
class ModeGraph:
    """The graph over a table's columns, or over one mode of a tensor.

    Attributes
    ----------
    mode
        The mode's name, or else its position. None for a table.
    edges
        The columns of `GraphicalModel.edges`, strongest first. Nodes are positions, since labels
        may repeat.
    node_data
        The user's own columns, with a row per node.
    higher_sets
        The rows of `interactions` with three or more members, which are positions.
    """

    mode: Mode
    axis: Axis
    edges: pd.DataFrame
    node_data: pd.DataFrame = field(default_factory=pd.DataFrame)
    higher_sets: pd.DataFrame = field(default_factory=pd.DataFrame)

    @property
    def name(self) -> str:
        """For titles. Empty for a table whose columns have no name."""
        return str(self.axis.name or ("" if self.mode is None else f"mode {self.mode}"))

    @property
    def size(self) -> int:
        return self.axis.size

    @property
    def labels(self) -> list[str]:
        labels = pd.Index(self.axis.labels_or_positions(), tupleize_cols=False)
        if labels.dtype.kind == "f":
            digits = 7 if labels.dtype == np.float32 else 10
            return [f"{label:.{digits}g}" for label in labels]
        return [str(label) for label in labels.astype(str)]

    @property
    def ends(self) -> Array:
        """The two nodes of each edge, shape (n_edges, 2)."""
        return np.asarray(self.edges[["source", "target"]], dtype=int)

    @property
    def strengths(self) -> Array:
        return np.asarray(self.edges["strength"], dtype=float)

    @property
    def degrees(self) -> Array:
        return np.bincount(self.ends.ravel(), minlength=self.size)

    @property
    def total_strengths(self) -> Array:
        totals = np.bincount(self.ends.ravel(), np.abs(self.strengths).repeat(2), self.size)
        return totals.astype(float)

    @functools.cached_property
    def nodes(self) -> pd.DataFrame:
        """The columns of `GraphEstimator.nodes`, in the nodes' own order."""
        own = {"degree": self.degrees, "total_strength": self.total_strengths}
        return pd.DataFrame(own | {"module": self._modules()}).join(self.node_data)

    def _modules(self) -> Array:
        """By Louvain's method (Blondel and others, 2008), the largest first."""
        import networkx as nx

        network = nx.Graph()
        weights = np.abs(self.strengths).tolist()
        network.add_weighted_edges_from(zip(*self.ends.T.tolist(), weights, strict=True))
        found = nx.community.louvain_communities(network, seed=0) if any(weights) else []
        modules = np.full(self.size, NO_MODULE)
        for number, nodes in enumerate(sorted(found, key=lambda nodes: (-len(nodes), min(nodes)))):
            modules[list(nodes)] = number
        return modules

    def strongest(self, count: int) -> "ModeGraph":
        return replace(self, edges=self.edges.head(count))

    def with_set_nodes(self, count: int) -> "ModeGraph":
        """Each of the strongest sets becomes a last, unnamed node, with an edge to each member."""
        if not len(chosen := self.higher_sets.head(count)):
            return self
        spokes = chosen.assign(target=self.size + np.arange(len(chosen))).explode("members")
        columns = ["source", "target", "strength"]
        parts = [self.edges[columns], spokes.rename(columns={"members": "source"})[columns]]
        labels = np.array(self.labels + [""] * len(chosen), object)
        return ModeGraph(self.mode, Axis(len(labels), self.axis.name, labels), pd.concat(parts))


def split_by_mode(
    edges: pd.DataFrame,
    axes: Sequence[Axis],
    has_modes: bool,
    node_data: Mapping[int, pd.DataFrame],
) -> list[ModeGraph]:
    """From a table of edges with positions for `mode`, `source` and `target`."""
    edges = edges.iloc[np.lexsort((edges["target"], edges["source"], -edges["strength"].abs()))]
    return [
        ModeGraph(
            (axis.name or k) if has_modes else None,
            axis,
            edges[edges["mode"] == k].drop(columns="mode").reset_index(drop=True),
            node_data.get(k, pd.DataFrame()),
        )
        for k, axis in enumerate(axes)
    ]


def of_mode(graphs: list[ModeGraph], mode: Mode) -> list[ModeGraph]:
    """All the graphs, or the one that `mode` names or numbers."""
    return graphs if mode is None else [graphs[mode_position([g.axis for g in graphs], mode)]]
