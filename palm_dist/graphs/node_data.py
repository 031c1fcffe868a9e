"""What users know about their nodes, such as a taxonomy: found in the data, given, and stored."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from palm_dist.arrays import Array
from palm_dist.errors import InputError
from palm_dist.graphs.mode_graph import ModeGraph
from palm_dist.io.axes.joining import join_keys, key_columns, read_cells
from palm_dist.io.options import listing, tidy
from palm_dist.io.source import Source

# The columns that `nodes` and the exports make themselves.
_OWN_COLUMNS = ("mode", "node", "label", "degree", "total_strength", "module")


def node_data_in(source: Source) -> dict[int, pd.DataFrame]:
    """By mode, what the data hold beside the labels: AnnData's `var`, or xarray's coordinates."""
    return {
        k: _plain(source.annotations[axis.name]().drop(columns=[axis.name], errors="ignore"))
        for k, axis in enumerate(source.axes[1:])
        if axis.name in source.annotations and axis.name != source.array_axes[0].name
    }


def with_node_data(graphs: list[ModeGraph], given: Any) -> list[ModeGraph]:
    """The graphs, with the columns of `given` first in the node data of those that it fits best.

    Rows are joined by label. A node that has no row gets missing values.
    """
    if given is None:
        return graphs
    cells, table, name = _read(given)
    unlabelled = [graph.size for graph in graphs if graph.axis.labels is None]
    is_file = isinstance(given, str | os.PathLike)
    if is_file and cells.shape[1] == 1 and len(cells) + 1 in unlabelled:  # a list with no header
        cells = table = pd.DataFrame({"name": [cells.columns[0], *cells.iloc[:, 0]]})
    candidates = {column: join_keys(values) for column, values in key_columns(cells).items()}
    joins = [_best_join(graph, candidates, len(table)) for graph in graphs]
    best = max(overlap for overlap, _, _ in joins)
    if not best:
        raise InputError(
            f"No column of {name} holds the nodes' labels, such as "
            f"{listing(max(graphs, key=lambda graph: graph.size).labels[:3])}."
        )
    joined = []
    for graph, (overlap, column, keys) in zip(graphs, joins, strict=True):
        if overlap == best:
            own = table.drop(columns=[column], errors="ignore").reindex(_rows(graph, keys, name))
            own = _plain(own)
            others = graph.node_data.drop(columns=own.columns, errors="ignore")
            graph = replace(graph, node_data=pd.concat([own, others], axis=1))
        joined.append(graph)
    return joined


def node_data_to_dataset(tables: Mapping[int, pd.DataFrame]) -> xr.Dataset:
    return xr.Dataset(
        {
            f"node_data_{k}_{j}": (f"node_of_{k}", _storable(column), {"mode": k, "column": name})
            for k, table in tables.items()
            for j, (name, column) in enumerate(table.items())
        }
    )


def node_data_from_dataset(content: xr.Dataset) -> dict[int, pd.DataFrame]:
    names = [str(name) for name in content if str(name).startswith("node_data_")]
    columns: dict[int, dict[str, Array]] = {}
    for name in sorted(names, key=lambda name: int(name.rpartition("_")[2])):
        stored = content[name]
        columns.setdefault(stored.attrs["mode"], {})[stored.attrs["column"]] = stored.to_numpy()
    return {
        k: _plain(pd.DataFrame({name: values.tolist() for name, values in table.items()}))
        for k, table in columns.items()
    }


def _read(given: Any) -> tuple[pd.DataFrame, pd.DataFrame, str]:
    """The cells to join by, the same rows with their types, and a name for messages."""
    if isinstance(given, str | os.PathLike):
        cells, file = read_cells(given, "node_data")
        return cells, file.typed(cells).reset_index(drop=True).rename(columns=tidy), file.name
    if isinstance(given, Mapping):
        given = pd.Series(given)
    if isinstance(given, pd.Series):
        given = given.to_frame("group" if given.name is None else given.name)
    if not isinstance(given, pd.DataFrame):
        raise InputError(
            "node_data must be a DataFrame, a Series, a dict from label to value, or the path of a "
            f"table; got {type(given).__name__}."
        )
    return given, given.reset_index(drop=True).rename(columns=tidy), "node_data"


def _best_join(
    graph: ModeGraph, candidates: Mapping[str, pd.Index], rows: int
) -> tuple[float, str | None, pd.Index]:
    """The column that holds most of the nodes' labels, its keys, and their Jaccard overlap."""
    wanted = join_keys(graph.axis.labels_or_positions())
    choices: Sequence[tuple[str | None, pd.Index]] = list(candidates.items())
    if graph.axis.labels is None and rows == graph.size:  # nodes with no labels go by position
        choices = [*choices, (None, wanted)]
    joins = []
    for column, keys in choices:
        found = int(wanted.isin(keys).sum())
        joins.append((found / (graph.size + rows - found), column, keys))
    return max(joins, key=lambda join: join[0], default=(0.0, None, wanted))


def _rows(graph: ModeGraph, keys: pd.Index, name: str) -> Array:
    """Each node's position among `keys`, or −1."""
    wanted = join_keys(graph.axis.labels_or_positions())
    if keys.equals(wanted):
        return np.arange(graph.size)
    needed = keys.isin(wanted)
    if len(repeated := keys[needed & keys.duplicated()]):
        raise InputError(f"{name} has several rows for {listing(repeated.unique())}.")
    return np.asarray(np.append(np.flatnonzero(needed), -1)[keys[needed].get_indexer(wanted)])


def _plain(table: pd.DataFrame) -> pd.DataFrame:
    """Columns of numbers or of text, which every format holds. Missing text is None."""
    columns = {}
    for name, column in table.infer_objects().items():
        if column.dtype.kind in "biuf":
            values = np.array(column.astype(float) if column.hasnans else column.tolist())
        else:
            values = column.astype(str).to_numpy(object, copy=True)
            values[column.isna().to_numpy() | (values == "")] = None
        columns[f"{name} (given)" if name in _OWN_COLUMNS else str(name)] = values
    return pd.DataFrame(columns)


def _storable(column: pd.Series) -> Array:
    return np.asarray(column if column.dtype.kind in "biuf" else column.fillna(""))
