"""A model's graph for other programs: edge tables, GraphML and networkx."""

import re
from typing import Any, Protocol

import numpy as np
import pandas as pd

from palm_dist.errors import InputError
from palm_dist.graphs.mode_graph import Mode
from palm_dist.io.formats import compression_of, import_extra
from palm_dist.io.paths import PathLike, open_file
from palm_dist.io.source import Axis, mode_position
from palm_dist.io.write.arrays import TABLE_FORMATS, write_array
from palm_dist.io.write.atomic import require_target, staged_file

_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


class HasGraph(Protocol):
    axes_: tuple[Axis, ...]

    def edges(self) -> pd.DataFrame: ...


def edge_table(model: HasGraph, mode: Mode = None) -> pd.DataFrame:
    """`model.edges()`, or its rows for one mode of a tensor."""
    edges = model.edges()
    modes = _chosen_modes(model, mode)
    if "mode" in edges:
        edges = edges[edges["mode"].astype(str).isin([str(name) for name in modes])]
    return edges.reset_index(drop=True)


def to_networkx(model: HasGraph, mode: Mode = None) -> Any:
    """The graph of `model`; see `GraphicalModel.to_networkx`."""
    graph, edges, modes = (
        import_extra("networkx").Graph(),
        model.edges(),
        _chosen_modes(model, mode),
    )
    for name, axis in modes.items():
        labels = pd.Index(axis.labels_or_positions(), tupleize_cols=False).tolist()
        own = edges[edges["mode"].astype(str) == str(name)] if "mode" in edges else edges
        # Two modes may well use the same labels: 0, 1, 2.
        nodes = {label: (name, label) if len(modes) > 1 else label for label in labels}
        if len(nodes) < len(labels) or any(label != label for label in labels):
            raise InputError(f"Labels along {name} repeat or are NaN, so they cannot name nodes.")
        for label, node in nodes.items():
            graph.add_node(node, **({"mode": name, "label": label} if len(modes) > 1 else {}))
        for edge in own.to_dict("records"):
            graph.add_edge(nodes[edge.pop("source")], nodes[edge.pop("target")], **edge)
    return graph


def require_edges_target(path: PathLike, overwrite: bool) -> str:
    """Raise now if `write_edges` would refuse `path`. Returns its format."""
    return require_target(path, overwrite, (*TABLE_FORMATS, "GraphML"))


def write_edges(
    model: HasGraph, path: PathLike, *, mode: Mode = None, overwrite: bool = False
) -> None:
    """Write the edges of a fitted model, whole or not at all.

    Parameters
    ----------
    path
        A path or URL that ends in .csv, .tsv, .parquet or .graphml. In text files, a label that a
        spreadsheet would run as a formula gets an apostrophe in front.
    mode
        The name or position of one mode of a tensor. By default, all of them.
    """
    if require_edges_target(path, overwrite) != "GraphML":
        write_array(_one_type_per_column(edge_table(model, mode)), path, overwrite)
        return
    graph = _with_plain_values(to_networkx(model, mode))
    with (
        staged_file(path, overwrite) as draft,
        open_file(draft, "wb", compression=compression_of(path)) as file,
    ):
        import_extra("networkx").write_graphml(graph, file, named_key_ids=True)


def _chosen_modes(model: HasGraph, mode: Mode) -> dict[int | str, Axis]:
    """The chosen axes, under the names that the edge table has for them."""
    positions = range(len(model.axes_)) if mode is None else [mode_position(model.axes_, mode)]
    return {model.axes_[k].name or k: model.axes_[k] for k in positions}


def _one_type_per_column(edges: pd.DataFrame) -> pd.DataFrame:
    """The hours of one mode and the airports of another share a column, and Parquet wants text."""
    edges = edges.infer_objects()
    return edges.astype(
        {name: str for name, dtype in edges.dtypes.items() if dtype == np.dtype("O")}
    )


def _with_plain_values(graph: Any) -> Any:
    """GraphML takes only numbers and text, and XML not even all text."""

    def text(value: Any) -> str:
        joined = ":".join(map(str, value)) if isinstance(value, tuple) else str(value)
        return _NOT_IN_XML.sub(lambda found: repr(found[0])[1:-1], joined)

    plain = type(graph)()
    for node, attributes in graph.nodes(data=True):
        labelled = {"label": node} | attributes
        plain.add_node(text(node), **{key: text(value) for key, value in labelled.items()})
    for source, target, attributes in graph.edges(data=True):
        values = {
            key: value if key != "mode" and isinstance(value, int | float) else text(value)
            for key, value in attributes.items()
        }
        plain.add_edge(text(source), text(target), **values)
    return plain
