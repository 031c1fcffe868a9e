"""A model's edges in its store, from which its graphs are read without the model."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from palm_dist.graphs.mode_graph import Mode, ModeGraph, of_mode, split_by_mode
from palm_dist.graphs.node_data import node_data_from_dataset, with_node_data
from palm_dist.io.labels import stored_axis


def graphs_to_dataset(graphs: list[ModeGraph]) -> xr.Dataset:
    """Empty where there are larger sets, which only the model can list."""
    if any(len(graph.higher_sets.columns) for graph in graphs):
        return xr.Dataset()
    tables = [graph.edges.assign(mode=k) for k, graph in enumerate(graphs)]
    attributes = {
        "columns": [[name, str(kind)] for name, kind in tables[0].dtypes.items()],
        "axis_names": [None if g.axis.name is None else str(g.axis.name) for g in graphs],
        "has_modes": graphs[0].mode is not None,
    }
    values = np.vstack([table.to_numpy(float) for table in tables])
    return xr.Dataset({"graph": (("graph_edge", "graph_column"), values, attributes)})


@dataclass(frozen=True)
class StoredGraphs:
    """Stands for the model wherever only its graphs are needed."""

    content: xr.Dataset

    def _chosen_graphs(self, mode: Mode, node_data: object) -> list[ModeGraph]:
        content, stored = self.content, self.content["graph"]
        kinds, has_modes = dict(stored.attrs["columns"]), stored.attrs["has_modes"]
        edges = pd.DataFrame(stored.to_numpy(), columns=list(kinds)).astype(kinds)
        axes = [
            stored_axis(content, f"mode_{k}" if has_modes else "variable", name)
            for k, name in enumerate(stored.attrs["axis_names"])
        ]
        graphs = split_by_mode(edges, axes, has_modes, node_data_from_dataset(content))
        return with_node_data(of_mode(graphs, mode), node_data)
