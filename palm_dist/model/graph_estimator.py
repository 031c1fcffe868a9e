"""What a fitted model and a fitted search both offer: their graphs, and a summary of them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import pandas as pd
import sklearn
from sklearn.base import BaseEstimator
from sklearn.utils import estimator_html_repr
from sklearn.utils.validation import check_is_fitted

from palm_dist.display.summary import Summary
from palm_dist.graphs import export
from palm_dist.graphs.mode_graph import Mode, ModeGraph, of_mode
from palm_dist.graphs.node_data import with_node_data
from palm_dist.graphs.tables import labelled_nodes


class GraphEstimator(BaseEstimator, ABC):  # type: ignore[misc]
    """Once it is fitted, a notebook shows what it found in place of scikit-learn's diagram."""

    def nodes(self, mode: Mode = None, *, node_data: Any = None) -> pd.DataFrame:
        """One row per node, hubs first.

        Parameters
        ----------
        mode
            The name or position of one mode of a tensor. By default, all of them.
        node_data
            Your own columns about the nodes: a DataFrame, a Series, a dict, or the path of a table.
            It is joined by its index, or by whichever column holds the nodes' labels.
            Nodes without labels take them from a list of names, or a file with one to a line.

        Columns
        -------
        mode
            For tensors only.
        node
            Its label, or its position.
        degree
            The number of its edges.
        total_strength
            The sum of their absolute strengths.
        module
            Its community by Louvain's method, from 0 for its mode's largest. −1 without an edge.

        Then come the columns of `node_data`, and those that the fitted data had for the nodes.
        """
        return labelled_nodes(self._chosen_graphs(mode, node_data))

    def to_networkx(self, mode: Mode = None, *, node_data: Any = None) -> Any:
        """A `networkx.Graph` of all the variables, with the columns of `nodes` and of `edges`.

        Here `weight` is the absolute strength, as graph algorithms need. `sign` is the strength's
        sign, and `parameter` the entry of Ψ_k or Φ.

        Nodes are labels. For a tensor they are `(mode, label)` pairs, unless one `mode` is chosen.
        """
        return export.to_networkx(self._chosen_graphs(mode, node_data))

    def _chosen_graphs(self, mode: Mode, node_data: Any) -> list[ModeGraph]:
        check_is_fitted(self)
        return with_node_data(of_mode(self._graphs(), mode), node_data)

    @abstractmethod
    def _graphs(self) -> list[ModeGraph]:
        """The fitted graph of each mode."""

    @abstractmethod
    def _summary(self) -> Summary: ...

    @property
    def _repr_html_(self) -> Callable[[], str]:
        if sklearn.get_config()["display"] == "text":
            raise AttributeError('There is no HTML under set_config(display="text").')
        if hasattr(self, "n_passes_"):
            return lambda: self._summary().html()
        return lambda: str(estimator_html_repr(self))

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        page = getattr(self, "_repr_html_", None)
        return {"text/plain": repr(self)} | ({"text/html": page()} if page else {})
