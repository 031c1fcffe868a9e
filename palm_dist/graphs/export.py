"""Graphs for other programs: tables of edges and nodes, GraphML and networkx."""

import re
from typing import Any, Protocol

import numpy as np
import pandas as pd

from palm_dist.errors import InputError
from palm_dist.graphs.mode_graph import Mode, ModeGraph
from palm_dist.graphs.tables import (
    labelled_edges,
    labelled_interactions,
    labelled_nodes,
    with_member_columns,
)
from palm_dist.io.formats import compression_of
from palm_dist.io.paths import PathLike, open_file
from palm_dist.io.write.arrays import TABLE_FORMATS, write_array
from palm_dist.io.write.atomic import require_target, staged_file

_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


class HasGraphs(Protocol):
    def _chosen_graphs(self, mode: Mode, node_data: Any) -> list[ModeGraph]: ...


def write_edges(
    model: HasGraphs,
    path: PathLike,
    *,
    mode: Mode = None,
    node_data: Any = None,
    overwrite: bool = False,
) -> None:
    """Write the edges of a fitted model or search, whole or not at all.

    Parameters
    ----------
    path
        A path or URL that ends in .csv, .tsv, .parquet or .graphml. A table has the columns of
        `edges()`, and GraphML the attributes of `to_networkx()`. In text files, a label that a
        spreadsheet would run as a formula gets an apostrophe in front.
    mode
        The name or position of one mode of a tensor. By default, all of them.
    node_data
        As in `nodes()`. A table then gains the columns `source_<name>` and `target_<name>`.
    """
    is_table = require_edges_target(path, overwrite) != "GraphML"
    graphs = model._chosen_graphs(mode, node_data)
    if is_table:
        write_table(labelled_edges(graphs, node_data is not None), path, overwrite)
        return
    import networkx as nx

    network = _with_plain_values(to_networkx(graphs))
    with (
        staged_file(path, overwrite) as draft,
        open_file(draft, "wb", compression=compression_of(path)) as file,
    ):
        # Keys are numbered: their ids must be unique, and nodes and edges may share a name.
        nx.write_graphml(network, file, infer_numeric_types=True)


def write_nodes(
    model: HasGraphs,
    path: PathLike,
    *,
    mode: Mode = None,
    node_data: Any = None,
    overwrite: bool = False,
) -> None:
    """Write `model.nodes()` as .csv, .tsv or .parquet. The rest is as in `write_edges`."""
    require_target(path, overwrite, TABLE_FORMATS)
    write_table(labelled_nodes(model._chosen_graphs(mode, node_data)), path, overwrite)


def write_interactions(model: HasGraphs, path: PathLike, *, overwrite: bool = False) -> None:
    """Write `model.interactions()` as .csv, .tsv or .parquet, with a column for each member."""
    require_target(path, overwrite, TABLE_FORMATS)
    write_table(interaction_table(model), path, overwrite)


def interaction_table(model: HasGraphs) -> pd.DataFrame:
    graph, *_ = model._chosen_graphs(None, None)
    if graph.mode is not None:
        raise InputError("Only a model of a table has interactions. A tensor's has edges.")
    return with_member_columns(labelled_interactions(graph))


def require_edges_target(path: PathLike, overwrite: bool) -> str:
    """Raise now if `write_edges` would refuse `path`. Returns its format."""
    return require_target(path, overwrite, (*TABLE_FORMATS, "GraphML"))


def to_networkx(graphs: list[ModeGraph]) -> Any:
    """See `GraphEstimator.to_networkx`."""
    import networkx as nx

    network = nx.Graph()
    for graph in graphs:
        labels = pd.Index(graph.axis.labels_or_positions(), tupleize_cols=False)
        if labels.has_duplicates or labels.hasnans:
            raise InputError(
                f"Labels along {graph.mode or graph.name or 0} repeat or are NaN, so they cannot "
                "name nodes."
            )
        nodes, table = labels.tolist(), graph.nodes
        if len(graphs) > 1:  # two modes may well use the same labels: 0, 1, 2
            table = table.assign(mode=graph.mode, label=pd.Series(nodes, dtype=object))
            nodes = [(graph.mode, label) for label in nodes]
        network.add_nodes_from(zip(nodes, _records(table), strict=True))
        # Graph tools take `weight` for the closeness of two nodes, and need it positive.
        edges = graph.edges.drop(columns=["source", "target"]).assign(
            weight=np.abs(graph.strengths),
            sign=np.sign(graph.strengths).astype(int),
            parameter=graph.edges["weight"],
            mode=graph.mode,
        )
        for (source, target), attributes in zip(graph.ends, _records(edges), strict=True):
            network.add_edge(nodes[source], nodes[target], **attributes)
        for found in _records(graph.higher_sets):
            members = tuple(nodes[member] for member in found.pop("members"))
            strength, parameter = found["strength"], found.pop("weight")
            network.add_node(members, parameter=parameter, **found)
            spoke = {"weight": abs(strength), "sign": int(np.sign(strength)), "strength": strength}
            network.add_edges_from((members, member, spoke) for member in members)
    return network


def _records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """Each row's values, less the missing ones."""
    rows = table.to_dict("records")
    return [{key: value for key, value in row.items() if not pd.isna(value)} for row in rows]


def write_table(table: pd.DataFrame, path: PathLike, overwrite: bool) -> None:
    # The hours of one mode and the airports of another share a column, and Parquet wants text.
    table = table.infer_objects()
    for name in table.columns[table.dtypes == np.dtype("O")]:
        table[name] = table[name].map(str, na_action="ignore")
    write_array(table, path, overwrite)


def _with_plain_values(network: Any) -> Any:
    """GraphML takes only numbers and text, and XML not even all text."""

    def text(value: Any) -> str:
        joined = ":".join(map(str, value)) if isinstance(value, tuple) else str(value)
        return _NOT_IN_XML.sub(lambda found: repr(found[0])[1:-1], joined)

    def plain(attributes: dict[str, Any]) -> dict[str, Any]:
        return {
            text(key): value
            if key not in ("mode", "label") and isinstance(value, int | float)
            else text(value)
            for key, value in attributes.items()
        }

    copy = type(network)()
    copy.add_nodes_from((text(n), plain({"label": n} | a)) for n, a in network.nodes(data=True))
    copy.add_edges_from((text(s), text(t), plain(a)) for s, t, a in network.edges(data=True))
    return copy
