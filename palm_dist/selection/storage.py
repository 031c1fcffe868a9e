"""A search on disk: its best model, with the path beside it. docs/formats.md describes it."""

from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from palm_dist.io.paths import PathLike
from palm_dist.io.store.model import write_model
from palm_dist.model.base import GraphicalModel
from palm_dist.model.settings import plain_parameters, stored_parameters

_FITTED = ("best_alpha_", "best_index_", "explanation_", "n_passes_", "_score_name")


def settings_of(search: Any) -> dict[str, Any]:
    """Those of an `AlphaSearch` and of its estimator. A random generator cannot be stored."""
    settings = search.get_params(deep=False)
    if not isinstance(settings["random_state"], Integral):
        settings["random_state"] = None
    estimator = plain_parameters(settings.pop("estimator").get_params())
    return plain_parameters(settings) | {"estimator": estimator}


def write_search(search: Any, path: PathLike, overwrite: bool) -> None:
    fitted = [table for table in search._tables if table is not None]
    edges = pd.concat([table for table in fitted if len(table)] or fitted, ignore_index=True)
    counts = [-1 if table is None else len(table) for table in search._tables]
    content = search.best_estimator_._to_store().assign(
        _variables(search.results_, "path_result")
        | _variables(edges, "path_edge")
        | {"path_counts": ("path_result", counts)}
    )
    outcome = plain_parameters({name.strip("_"): getattr(search, name) for name in _FITTED})
    content.attrs |= {
        "search": outcome | {"parameters": search._settings},
        "path_result_columns": list(search.results_),
        "path_edge_columns": list(edges),
    }
    write_model(path, content, overwrite)


def read_search(content: xr.Dataset, best: GraphicalModel, search_class: type) -> Any:
    """The search that chose `best`, from the store that holds them both."""
    stored = content.attrs["search"]
    settings = stored["parameters"]
    search = search_class(
        **settings | {"estimator": type(best)(**stored_parameters(settings["estimator"]))}
    )
    for name in _FITTED:
        setattr(search, name, stored[name.strip("_")])
    search.best_estimator_, search._settings = best, settings
    search.results_ = _table(content, "path_result")
    edges, counts = _table(content, "path_edge"), content["path_counts"].to_numpy()
    search._tables = [
        None if count < 0 else edges.iloc[stop - count : stop].reset_index(drop=True)
        for count, stop in zip(counts, np.cumsum(np.maximum(counts, 0)), strict=True)
    ]
    return search


def _variables(table: pd.DataFrame, dimension: str) -> dict[str, Any]:
    columns = table.infer_objects().items()
    return {f"{dimension}_{name}": (dimension, column.to_numpy()) for name, column in columns}


def _table(content: xr.Dataset, dimension: str) -> pd.DataFrame:
    names = content.attrs[f"{dimension}_columns"]
    columns = {name: content[f"{dimension}_{name}"].to_numpy() for name in names}
    return pd.DataFrame(
        {name: v.tolist() if v.dtype.kind == "T" else v for name, v in columns.items()}
    )
