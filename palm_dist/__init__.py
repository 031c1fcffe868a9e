"""Learn which variables depend on which, in tensors, counts and skewed positive data."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from palm_dist.cluster.local import join_cluster as join_cluster
    from palm_dist.cluster.local import local_cluster as local_cluster
    from palm_dist.cluster.slurm import slurm_cluster as slurm_cluster
    from palm_dist.errors import InputError as InputError
    from palm_dist.errors import ResourceError as ResourceError
    from palm_dist.errors import SearchWarning as SearchWarning
    from palm_dist.export import write_edges as write_edges
    from palm_dist.io.open import open_source as open_source
    from palm_dist.io.open import windows as windows
    from palm_dist.io.write.convert import convert as convert
    from palm_dist.loading import load as load
    from palm_dist.progress.events import listening as listening
    from palm_dist.progress.terminal import progress_bar as progress_bar
    from palm_dist.selection.search import AlphaSearch as AlphaSearch
    from palm_dist.sqr.distribution.runaway import RunawayWarning as RunawayWarning
    from palm_dist.sqr.estimator import SquareRootGraphicalModel as SquareRootGraphicalModel
    from palm_dist.tensor.factors import ar1_factor as ar1_factor
    from palm_dist.tensor.factors import diffusion_factor as diffusion_factor
    from palm_dist.tensor.factors import random_sparse_factor as random_sparse_factor
    from palm_dist.tensor.factors import star_block_factor as star_block_factor
    from palm_dist.tensor.physics import fit_convection_diffusion as fit_convection_diffusion
    from palm_dist.tensor.physics import (
        simulate_convection_diffusion as simulate_convection_diffusion,
    )
    from palm_dist.tensor.physics import simulate_solar_movies as simulate_solar_movies
    from palm_dist.tensor.sylvester.estimator import (
        SylvesterGraphicalModel as SylvesterGraphicalModel,
    )
    from palm_dist.views.live.dashboard import live_dashboard as live_dashboard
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
    "RunawayWarning": "sqr.distribution.runaway",
    "SearchWarning": "errors",
    "SquareRootGraphicalModel": "sqr.estimator",
    "SylvesterGraphicalModel": "tensor.sylvester.estimator",
    "ar1_factor": "tensor.factors",
    "convert": "io.write.convert",
    "diffusion_factor": "tensor.factors",
    "explore": "views.report",
    "fit_convection_diffusion": "tensor.physics",
    "join_cluster": "cluster.local",
    "listening": "progress.events",
    "live_dashboard": "views.live.dashboard",
    "load": "loading",
    "local_cluster": "cluster.local",
    "open_source": "io.open",
    "plot_convergence": "views.plots.curves",
    "plot_factors": "views.plots.factors",
    "plot_forecast": "views.plots.forecast",
    "plot_network": "views.plots.network",
    "plot_path": "views.plots.curves",
    "progress_bar": "progress.terminal",
    "random_sparse_factor": "tensor.factors",
    "simulate_convection_diffusion": "tensor.physics",
    "simulate_solar_movies": "tensor.physics",
    "slurm_cluster": "cluster.slurm",
    "star_block_factor": "tensor.factors",
    "windows": "io.open",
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
