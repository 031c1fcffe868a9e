"""What the views take from a fitted model or search."""

from typing import Any

from sklearn.utils.validation import check_is_fitted

from palm_dist.errors import InputError
from palm_dist.graphs.mode_graph import Mode, ModeGraph
from palm_dist.model.base import GraphicalModel
from palm_dist.selection.search import AlphaSearch

Fitted = GraphicalModel | AlphaSearch


def best_model(fitted: Fitted) -> GraphicalModel:
    """The model itself, or the one that a search chose."""
    if not isinstance(fitted, Fitted):
        raise InputError(f"Expected a fitted model or AlphaSearch; got {type(fitted).__name__}.")
    check_is_fitted(fitted)
    return fitted.best_estimator_ if isinstance(fitted, AlphaSearch) else fitted


def search_of(fitted: Fitted) -> AlphaSearch | None:
    """The search itself, or the one that was saved with a model."""
    saved: AlphaSearch | None = best_model(fitted).search_
    return fitted if isinstance(fitted, AlphaSearch) else saved


def graphs_of(fitted: Fitted, mode: Mode = None, node_data: Any = None) -> list[ModeGraph]:
    """The graph of each mode, or of the one `mode`."""
    return best_model(fitted)._chosen_graphs(mode, node_data)


def graphs_along(search: AlphaSearch) -> dict[int, list[ModeGraph]]:
    """The graphs of each fit that succeeded, by its row in `results_`."""
    model = best_model(search)
    tables = {row: table for row, table in enumerate(search._tables) if table is not None}
    graphs = {row: model._graphs(table) for row, table in tables.items()}
    return graphs | {search.best_index_: model._graphs()}
