# The public names. `__init__.py` loads each from here on first use.
from . import datasets as datasets
from .cluster.local import join_cluster as join_cluster
from .cluster.local import local_cluster as local_cluster
from .cluster.slurm import slurm_cluster as slurm_cluster
from .datasets.synthetic import ar1_factor as ar1_factor
from .datasets.synthetic import diffusion_factor as diffusion_factor
from .datasets.synthetic import random_sparse_factor as random_sparse_factor
from .datasets.synthetic import simulate_convection_diffusion as simulate_convection_diffusion
from .datasets.synthetic import simulate_solar_movies as simulate_solar_movies
from .datasets.synthetic import star_block_factor as star_block_factor
from .errors import InputError as InputError
from .errors import ResourceError as ResourceError
from .errors import SearchWarning as SearchWarning
from .graphs.export import write_edges as write_edges
from .graphs.export import write_nodes as write_nodes
from .io.open import open_source as open_source
from .io.open import windows as windows
from .io.write.convert import convert as convert
from .loading import load as load
from .progress.events import listening as listening
from .progress.terminal import progress_bar as progress_bar
from .selection.search import AlphaSearch as AlphaSearch
from .sqr.distribution.runaway import RunawayWarning as RunawayWarning
from .sqr.estimator import SquareRootGraphicalModel as SquareRootGraphicalModel
from .tensor.convection_diffusion import fit_convection_diffusion as fit_convection_diffusion
from .tensor.sylvester.estimator import SylvesterGraphicalModel as SylvesterGraphicalModel
from .views.live.dashboard import live_dashboard as live_dashboard
from .views.plots.backtest import plot_backtest as plot_backtest
from .views.plots.curves import plot_convergence as plot_convergence
from .views.plots.curves import plot_path as plot_path
from .views.plots.factors import plot_factors as plot_factors
from .views.plots.forecast import plot_forecast as plot_forecast
from .views.plots.network import plot_network as plot_network
from .views.report import explore as explore
from .views.report import write_report as write_report

__version__: str
