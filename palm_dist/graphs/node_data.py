"""What users know about their nodes, such as a taxonomy: found in the data, given, and stored."""

import logging
import os
import warnings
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
from palm_dist.io.formats import compression_of, suffix_of
from palm_dist.io.options import listing, tidy
from palm_dist.io.paths import open_file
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

    Rows are joined by label. A node that has no row gets missing values. A bare list of names
    labels the nodes that have no labels.
    """
    if given is None:
        return graphs
    unlabelled = [graph.size for graph in graphs if graph.axis.labels is None]
    name = os.fspath(given) if isinstance(given, str | os.PathLike) else "node_data"
    if (names := _listed(given, unlabelled)) is None:
        cells, table = _read(given)
    elif len(set(names)) == len(names):
        return [_named(graph, names, name) for graph in graphs]
    else:  # what repeats is a grouping, and cannot tell nodes apart
        cells = table = pd.DataFrame({"name": names})
    candidates = {column: join_keys(values) for column, values in key_columns(cells).items()}
    joins = [_best_join(graph, candidates, len(table)) for graph in graphs]
    best = max(overlap for overlap, _, _ in joins)
    if not best:
        largest = max(graphs, key=lambda graph: graph.size)
        by_position = f" To go by position, it needs {largest.size:,} rows."
        raise InputError(
            f"No column of {name} holds the nodes' labels, such as {listing(largest.labels[:3])}."
            + by_position * (largest.axis.labels is None)
        )
    joined = []
    for graph, (overlap, column, keys) in zip(graphs, joins, strict=True):
        if overlap == best:
            _report_matches(graph, rows := _rows(graph, keys, name), name)
            own = _plain(table.drop(columns=[column], errors="ignore").reindex(rows))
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


def _listed(given: Any, sizes: Sequence[int]) -> list[str] | None:
    """The names, if `given` is a sequence or a file with no header that holds one of `sizes`."""
    names: list[Any] = []
    if isinstance(given, list | tuple | np.ndarray | pd.Index) and np.ndim(given) == 1:
        if len(names := list(given)) not in sizes:
            raise InputError(
                f"node_data lists {len(names):,} names, but no graph has that many nodes without "
                "labels. To join by label, give a DataFrame, a Series or a dict."
            )
    elif sizes and isinstance(given, str | os.PathLike):
        names = _lines(given) if suffix_of(given) == ".txt" else []
        if len(names) not in sizes and (cells := read_cells(given, "node_data")[0]).shape[1] == 1:
            names = [cells.columns[0], *cells.iloc[:, 0]]
    return [str(name).strip() for name in names] if len(names) in sizes else None


def _lines(path: Any) -> list[str]:
    """As they stand: a reader of tables would cut names at spaces and commas."""
    try:
        with open_file(path, "rt", compression=compression_of(path), encoding="utf-8-sig") as file:
            text = file.read()
    except (OSError, UnicodeError):  # the reader of tables says what is wrong
        return []
    return [] if "\t" in text else list(text.rstrip().split("\n"))


def _named(graph: ModeGraph, names: list[str], origin: str) -> ModeGraph:
    if graph.axis.labels is not None or graph.size != len(names):
        return graph
    _report_matches(graph, np.arange(graph.size), origin)
    return replace(graph, axis=graph.axis._replace(labels=np.array(names, object)))


def _report_matches(graph: ModeGraph, rows: Array, origin: str) -> None:
    nodes = f"nodes of {graph.name}" if graph.name else "nodes"
    count = f"{origin} matched {np.sum(rows >= 0):,} of the {graph.size:,} {nodes}"
    if unmatched := [label for label, row in zip(graph.labels, rows, strict=True) if row < 0]:
        warnings.warn(f"{count}. It has no row for {listing(unmatched)}.", stacklevel=5)
    else:
        logging.getLogger(__name__).info("%s.", count)


def _read(given: Any) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The cells to join by, and the same rows with their types."""
    if isinstance(given, str | os.PathLike):
        cells, file = read_cells(given, "node_data")
        return cells, file.typed(cells).reset_index(drop=True).rename(columns=tidy)
    if isinstance(given, Mapping):
        given = pd.Series(given)
    if isinstance(given, pd.Series):
        given = given.to_frame("group" if given.name is None else given.name)
    if not isinstance(given, pd.DataFrame):
        raise InputError(
            "node_data must be a DataFrame, a Series, a dict from label to value, a list of names, "
            f"or the path of a table; got {type(given).__name__}."
        )
    return given, given.reset_index(drop=True).rename(columns=tidy)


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
