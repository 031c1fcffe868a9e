"""Open a saved model of either kind."""

from typing import TYPE_CHECKING

import xarray as xr

from palm_dist.errors import InputError
from palm_dist.graphs.storage import StoredGraphs
from palm_dist.io.paths import PathLike
from palm_dist.io.store.model import read_model

if TYPE_CHECKING:
    from palm_dist.model.base import GraphicalModel


def load(path: PathLike) -> "GraphicalModel":
    """Read a model that `save` wrote. Nothing in the store is run as code.

    A saved search gives its best model, with the search itself as `search_`.
    """
    content = read_model(path)
    model = _model_in(content, path)
    if "search" in content.attrs:
        from palm_dist.selection.search import AlphaSearch
        from palm_dist.selection.storage import read_search

        model.search_ = read_search(content, model, AlphaSearch)
    return model


def load_graphs(path: PathLike) -> "StoredGraphs | GraphicalModel":
    """Only the graphs, which need no estimator unless the store is of an earlier format."""
    content = read_model(path)
    return StoredGraphs(content) if "graph" in content else _model_in(content, path)


def _model_in(content: xr.Dataset, path: PathLike) -> "GraphicalModel":
    match content.attrs["model"]:
        case "SylvesterGraphicalModel":
            from palm_dist.tensor.sylvester import SylvesterGraphicalModel

            return SylvesterGraphicalModel._from_store(content)
        case "KroneckerSumGraphicalModel":
            from palm_dist.tensor.kronecker_sum import KroneckerSumGraphicalModel

            return KroneckerSumGraphicalModel._from_store(content)
        case "SquareRootGraphicalModel":
            from palm_dist.sqr.estimator import SquareRootGraphicalModel

            return SquareRootGraphicalModel._from_store(content)
        case "GeneralizedRootGraphicalModel":
            from palm_dist.grm.estimator import GeneralizedRootGraphicalModel

            return GeneralizedRootGraphicalModel._from_store(content)
    raise InputError(f"{path} holds an unknown kind of model, {content.attrs['model']!r}.")
