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


def labelled_interactions(graph: ModeGraph) -> pd.DataFrame:
    """The sets of the highest order first, and among those the strongest."""
    members = pd.Series(map(tuple, graph.ends.tolist()), dtype=object)
    pairs = graph.edges.assign(order=2, members=members, weight=2 * graph.edges["weight"])
    columns = ["order", "members", "weight", "strength", "stderr", "q_value"]
    parts = [part.reindex(columns=columns) for part in (graph.higher_sets, pairs) if len(part)]
    table, labels = (
        pd.concat(parts or [pairs.reindex(columns=columns)]),
        _labels(graph, []).tolist(),
    )
    table = table.sort_values("order", ascending=False, kind="stable", ignore_index=True)
    named = [tuple(labels[node] for node in nodes) for nodes in table["members"]]
    return table.assign(members=pd.Series(named, dtype=object))


def with_member_columns(interactions: pd.DataFrame) -> pd.DataFrame:
    """For files, which hold no tuples: `member_1`, `member_2` and so on, the last ones empty."""
    members = pd.DataFrame(interactions["members"].tolist(), dtype=object)
    members = members.reindex(columns=range(max(members.shape[1], 2)))
    members.columns = [f"member_{k + 1}" for k in members.columns]
    return pd.concat([interactions["order"], members, interactions.iloc[:, 2:]], axis=1)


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
        # Or pandas would turn 3 into 3.0 beside 52.5, and a float32 of 51.1 into 51.099998474.
        is_single = labels.dtype == np.float32
        return pd.Index(list(labels.to_numpy()), object) if is_single else labels.astype(object)
    return labels


def _ranked(graphs: list[ModeGraph], parts: list[pd.DataFrame], column: str) -> pd.DataFrame:
    for graph, part in zip(graphs, parts, strict=True):
        if graph.mode is not None:
            part.insert(0, "mode", graph.mode)
    table = pd.concat([part for part in parts if len(part)] or parts[:1], ignore_index=True)
    order = np.argsort(-table[column].abs().to_numpy(), kind="stable")
    return table.iloc[order].reset_index(drop=True)
