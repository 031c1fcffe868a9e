"""One mode's graph, in the form that every view and export starts from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from palm_dist.arrays import Array
from palm_dist.io.source import Axis, mode_position

Mode = int | str | None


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
    """

    mode: Mode
    axis: Axis
    edges: pd.DataFrame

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

    def strongest(self, count: int) -> "ModeGraph":
        return replace(self, edges=self.edges.head(count))


def split_by_mode(edges: pd.DataFrame, axes: Sequence[Axis], has_modes: bool) -> list[ModeGraph]:
    """From a table of edges with positions for `mode`, `source` and `target`."""
    edges = edges.iloc[np.lexsort((edges["target"], edges["source"], -edges["strength"].abs()))]
    return [
        ModeGraph(
            (axis.name or k) if has_modes else None,
            axis,
            edges[edges["mode"] == k].drop(columns="mode").reset_index(drop=True),
        )
        for k, axis in enumerate(axes)
    ]


def of_mode(graphs: list[ModeGraph], mode: Mode) -> list[ModeGraph]:
    """All the graphs, or the one that `mode` names or numbers."""
    return graphs if mode is None else [graphs[mode_position([g.axis for g in graphs], mode)]]
