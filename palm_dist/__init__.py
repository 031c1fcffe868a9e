"""Learn which variables depend on which, in tensors, counts and skewed positive data."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from palm_dist.engine.clusters import join_cluster as join_cluster
    from palm_dist.engine.clusters import local_cluster as local_cluster
    from palm_dist.engine.events import listening as listening
    from palm_dist.engine.slurm import slurm_cluster as slurm_cluster
    from palm_dist.engine.terminal import progress_bar as progress_bar
    from palm_dist.errors import InputError as InputError
    from palm_dist.errors import ResourceError as ResourceError
    from palm_dist.errors import SearchWarning as SearchWarning
    from palm_dist.export import write_edges as write_edges
    from palm_dist.io.converting import convert as convert
    from palm_dist.io.opening import open_source as open_source
    from palm_dist.io.opening import windows as windows
    from palm_dist.loading import load as load
    from palm_dist.selection.search import AlphaSearch as AlphaSearch
    from palm_dist.sqr.estimator import SquareRootGraphicalModel as SquareRootGraphicalModel
    from palm_dist.sqr.runaway import RunawayWarning as RunawayWarning
    from palm_dist.sylvester.estimator import SylvesterGraphicalModel as SylvesterGraphicalModel
    from palm_dist.sylvester.factors import ar1_factor as ar1_factor
    from palm_dist.sylvester.factors import diffusion_factor as diffusion_factor
    from palm_dist.sylvester.factors import random_sparse_factor as random_sparse_factor
    from palm_dist.sylvester.factors import star_block_factor as star_block_factor
    from palm_dist.sylvester.physics import fit_convection_diffusion as fit_convection_diffusion
    from palm_dist.sylvester.physics import (
        simulate_convection_diffusion as simulate_convection_diffusion,
    )
    from palm_dist.sylvester.physics import simulate_solar_movies as simulate_solar_movies
    from palm_dist.views.dashboard import live_dashboard as live_dashboard
    from palm_dist.views.plots.curves import plot_convergence as plot_convergence
    from palm_dist.views.plots.curves import plot_path as plot_path
    from palm_dist.views.plots.factors import plot_factors as plot_factors
    from palm_dist.views.plots.forecast import plot_forecast as plot_forecast
    from palm_dist.views.plots.network import plot_network as plot_network
    from palm_dist.views.report import explore as explore
    from palm_dist.views.report import write_report as write_report

__version__ = "0.2.0"

# Names load on first use, so that `palm-dist --help` does not wait for dask and numba.
_HOMES = {
    "AlphaSearch": "selection.search",
    "InputError": "errors",
    "ResourceError": "errors",
    "RunawayWarning": "sqr.runaway",
    "SearchWarning": "errors",
    "SquareRootGraphicalModel": "sqr.estimator",
    "SylvesterGraphicalModel": "sylvester.estimator",
    "ar1_factor": "sylvester.factors",
    "convert": "io.converting",
    "diffusion_factor": "sylvester.factors",
    "explore": "views.report",
    "fit_convection_diffusion": "sylvester.physics",
    "join_cluster": "engine.clusters",
    "listening": "engine.events",
    "live_dashboard": "views.dashboard",
    "load": "loading",
    "local_cluster": "engine.clusters",
    "open_source": "io.opening",
    "plot_convergence": "views.plots.curves",
    "plot_factors": "views.plots.factors",
    "plot_forecast": "views.plots.forecast",
    "plot_network": "views.plots.network",
    "plot_path": "views.plots.curves",
    "progress_bar": "engine.terminal",
    "random_sparse_factor": "sylvester.factors",
    "simulate_convection_diffusion": "sylvester.physics",
    "simulate_solar_movies": "sylvester.physics",
    "slurm_cluster": "engine.slurm",
    "star_block_factor": "sylvester.factors",
    "windows": "io.opening",
    "write_edges": "export",
    "write_report": "views.report",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "datasets":
        return importlib.import_module("palm_dist.datasets")
    if name not in _HOMES:
        raise AttributeError(f"module 'palm_dist' has no attribute {name!r}")
    return getattr(importlib.import_module(f"palm_dist.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
