"""A model's graphs, in the form that every view draws from."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from palm_dist import export
from palm_dist.arrays import Array
from palm_dist.errors import InputError
from palm_dist.io.source import Axis, mode_position
from palm_dist.model.base import GraphicalModel
from palm_dist.selection.search import AlphaSearch

Fitted = GraphicalModel | AlphaSearch


@dataclass(frozen=True)
class Graph:
    """One mode's graph.

    Attributes
    ----------
    name
        The mode's name; empty for a table whose columns have none.
    edges
        The columns of `GraphicalModel.edges`, strongest first. Nodes are positions, since labels
        may repeat.
    """

    name: str
    axis: Axis
    edges: pd.DataFrame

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

    def strongest(self, count: int) -> "Graph":
        return replace(self, edges=self.edges.head(count))


def best_model(fitted: Fitted) -> GraphicalModel:
    """The model itself, or the one that a search chose."""
    if not isinstance(fitted, Fitted):
        raise InputError(f"Expected a fitted model or AlphaSearch; got {type(fitted).__name__}.")
    check_is_fitted(fitted)
    return fitted.best_estimator_ if isinstance(fitted, AlphaSearch) else fitted


def graphs_of(fitted: Fitted, mode: export.Mode = None) -> list[Graph]:
    """The graph of each mode, or of the one `mode`."""
    model = best_model(fitted)
    graphs = _split(model, model._unlabelled_edges())
    return graphs if mode is None else [graphs[mode_position(model.axes_, mode)]]


def graphs_along(search: AlphaSearch) -> dict[int, list[Graph]]:
    """The graphs of each fit that succeeded, by its row in `results_`."""
    model = best_model(search)
    tables = {row: table for row, table in enumerate(search._tables) if table is not None}
    graphs = {row: _split(model, table) for row, table in tables.items()}
    return graphs | {search.best_index_: graphs_of(model)}


def criterion_name(search: AlphaSearch) -> str:
    """What the `score` column of `results_` measures."""
    if search.n_edges is not None:
        return f"distance from {search.n_edges} edges"
    names = {"ebic": "extended BIC", "cv": "held-out loss", "stars": "instability"}
    return names[search.criterion]


def _split(model: GraphicalModel, table: pd.DataFrame) -> list[Graph]:
    table = table.iloc[np.lexsort((table["target"], table["source"], -table["strength"].abs()))]
    return [
        Graph(
            str(axis.name or (f"mode {k}" if model._has_modes else "")),
            axis,
            table[table["mode"] == k].drop(columns="mode").reset_index(drop=True),
        )
        for k, axis in enumerate(model.axes_)
    ]
