"""Graphs as the tables that users see: a row per edge, or a row per node."""

import numpy as np
import pandas as pd

from palm_dist.graphs.mode_graph import ModeGraph


def labelled_edges(graphs: list[ModeGraph], with_node_data: bool = False) -> pd.DataFrame:
    """Strongest first. Node data become the columns `source_<name>` and `target_<name>`."""
    parts = []
    for graph in graphs:
        labels, part = _labels(graph, graphs), graph.edges.copy()
        for end, nodes in zip(("source", "target"), graph.ends.T, strict=True):
            part[end] = pd.Series(labels[nodes], part.index, labels.dtype)
            for name, column in graph.node_data.items() if with_node_data else ():
                part[f"{end}_{name}"] = column.to_numpy()[nodes]
        parts.append(part)
    return _ranked(graphs, parts, "strength")


def labelled_nodes(graphs: list[ModeGraph]) -> pd.DataFrame:
    """Hubs first."""
    parts = [graph.nodes.copy() for graph in graphs]
    for graph, part in zip(graphs, parts, strict=True):
        labels = _labels(graph, graphs)
        part.insert(0, "node", pd.Series(labels, dtype=labels.dtype))
    return _ranked(graphs, parts, "total_strength")


def _labels(graph: ModeGraph, graphs: list[ModeGraph]) -> pd.Index:
    labels = pd.Index(graph.axis.labels_or_positions(), tupleize_cols=False)
    if len(graphs) > 1 and any(other.axis.labels is not None for other in graphs):
        return labels.astype(object)  # or pandas would turn 3 into 3.0 beside 52.5
    return labels


def _ranked(graphs: list[ModeGraph], parts: list[pd.DataFrame], column: str) -> pd.DataFrame:
    for graph, part in zip(graphs, parts, strict=True):
        if graph.mode is not None:
            part.insert(0, "mode", graph.mode)
    table = pd.concat([part for part in parts if len(part)] or parts[:1], ignore_index=True)
    order = np.argsort(-table[column].abs().to_numpy(), kind="stable")
    return table.iloc[order].reset_index(drop=True)
