"""What the two graphical models have in common as estimators."""

import hashlib
import math
import warnings
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from palm_dist.arrays import Array
from palm_dist.display.summary import Summary, fit_summary
from palm_dist.engine.runner import Runner
from palm_dist.engine.subsets import Split
from palm_dist.errors import InputError, require_count, require_positive
from palm_dist.graphs.mode_graph import ModeGraph, split_by_mode
from palm_dist.graphs.node_data import node_data_from_dataset, node_data_in, node_data_to_dataset
from palm_dist.graphs.storage import graphs_to_dataset
from palm_dist.graphs.tables import labelled_edges
from palm_dist.io.axes.row_data import covariate_table
from palm_dist.io.open import open_source
from palm_dist.io.options import listing
from palm_dist.io.paths import PathLike
from palm_dist.io.source import Axis, Schema, Source
from palm_dist.io.store.checkpoint import Checkpoint
from palm_dist.io.store.model import write_model
from palm_dist.io.times.zones import UNRECORDED
from palm_dist.model.graph_estimator import GraphEstimator
from palm_dist.model.matching import require_same_axes, require_same_levels, with_clock, zone_in
from palm_dist.model.path import Path
from palm_dist.model.residuals import Residuals
from palm_dist.model.settings import plain_parameters, stored_parameters
from palm_dist.nuisance.covariates import Covariates, LazyDesign
from palm_dist.nuisance.cycles import Clock
from palm_dist.progress.timeline import fall_short
from palm_dist.stats.fdr import q_values


class GraphicalModel(GraphEstimator):
    """A model of which variables depend on which.

    Attributes
    ----------
    axes_ : tuple of Axis
        The size, name and labels of each axis of one sample.
    cycles_ : list of str
        The terms in time that were taken out, as `cycles` would name them.
    converged_ : bool
    n_passes_ : int
        How many times the fit read the whole of the data.
    history_ : DataFrame
        One row per step of the fit, with at least `passes`, `objective`, `residual` and `edges`.
    notes_ : list of str
        What the fit decided from the data, a line each. The command and the summary show them.
    search_ : AlphaSearch or None
        For a model loaded from a saved search: that search, with its path.
    """

    cycles: Any
    tol: float
    max_passes: int
    checkpoint: PathLike | None
    alpha_: Any
    axes_: tuple[Axis, ...]
    converged_: bool
    n_passes_: int
    history_: pd.DataFrame
    notes_: list[str]
    search_: Any = None
    _has_modes = False
    _node_data: Mapping[int, pd.DataFrame] = {}
    _levels: Mapping[str, Sequence[str]] = {}  # as in `Source.levels`
    _covariates: Covariates | None = None
    _zone: str | None = None  # of the training data's dates, if they had any
    _stability: Array | None = None  # in the order of `_edge_table`

    @abstractmethod
    def fit(self, X: Any, y: None = None) -> Self: ...

    def edges(self) -> pd.DataFrame:
        """One row per edge, strongest first.

        Columns
        -------
        mode
            For tensors only: the dimension's name, or its position.
        source, target
            The nodes' labels, or their positions.
        weight
            The entry of Ψ_k or of Φ, in the data's unit.
        strength
            Free of units, and positive where the two nodes move together.
        stderr
            The standard error of `strength`.
        q_value
            The lowest false discovery rate, among all the pairs, at which the edge would be kept.
        both
            For SQR models only: whether both nodes' regressions chose the edge.
        stability
            After StARS only: the share of the subsamples that chose the edge.
        """
        check_is_fitted(self)
        return labelled_edges(self._graphs())

    @abstractmethod
    def sample(self, n_samples: int = 1, random_state: Any = None) -> Any: ...

    @abstractmethod
    def score_samples(self, X: Any) -> Any:
        """The log-likelihood of each sample."""

    def score(self, X: Any, y: None = None) -> float:
        """The mean log-likelihood of the samples in `X`."""
        return float(np.mean(self.score_samples(X)))

    def save(self, path: PathLike, overwrite: bool = False) -> None:
        """Write the model as a zarr store that `palm_dist.load` reads. `path` may be a URL.

        The store appears whole or not at all. `overwrite` replaces a model, and nothing else.
        """
        write_model(path, self._to_store(), overwrite)

    def _to_store(self) -> xr.Dataset:
        check_is_fitted(self)
        history = {
            f"history_{name}": ("step", column.to_numpy()) for name, column in self.history_.items()
        }
        content = self._to_dataset().assign(history).assign(node_data_to_dataset(self._node_data))
        content.update(graphs_to_dataset(self._graphs()))
        if self._stability is not None:
            content["stability"] = ("stable_edge", self._stability)
        if self._covariates is not None:
            content = content.merge(self._covariates.to_dataset(), combine_attrs="no_conflicts")
        content.attrs |= {
            "notes": self.notes_,
            "levels": dict(self._levels),
            "time_zone": self._zone,
            "model": type(self).__name__,
            "parameters": plain_parameters(self._fitted_params),
            "converged": bool(self.converged_),
            "n_passes": int(self.n_passes_),
            "history_columns": list(self.history_.columns),
        }
        return content

    @classmethod
    def _from_store(cls, content: xr.Dataset) -> Self:
        if content.attrs.get("format_version") in (1, 2):
            content = cls._from_format_2(content)
        model = cls(**stored_parameters(content.attrs["parameters"]))
        model.converged_, model.n_passes_ = content.attrs["converged"], content.attrs["n_passes"]
        model.history_ = pd.DataFrame(
            {name: content[f"history_{name}"].values for name in content.attrs["history_columns"]}
        )
        model._covariates = Covariates.from_dataset(content)
        model._levels = content.attrs.get("levels", {})
        model._zone = content.attrs.get("time_zone", UNRECORDED)
        model._node_data = node_data_from_dataset(content)
        model._read_dataset(content)
        model.notes_ = content.attrs.get("notes", [])
        if "stability" in content:
            model._stability = content["stability"].to_numpy()
        return model

    @staticmethod
    @abstractmethod
    def _from_format_2(content: xr.Dataset) -> xr.Dataset:
        """A store of format 1 or 2, as format 3 would hold it."""

    @abstractmethod
    def _open_source(self, X: Any) -> Source:
        """Check the settings, and that the model can be fitted to data like `X`."""

    @abstractmethod
    def _open_path(self, source: Source, runner: Runner, splits: list[Split]) -> Path:
        """What `AlphaSearch` works with."""

    @abstractmethod
    def _adopt(self, result: Any) -> Self:
        """Set the fitted attributes, from what the model's pipeline gave."""

    @abstractmethod
    def _edge_table(self) -> pd.DataFrame:
        """The columns of `edges`, with positions for `mode`, `source` and `target`.

        In place of `q_value` it has `p_value`, each edge's own.
        """

    @abstractmethod
    def _residuals(self, source: Source, runner: Runner) -> Residuals:
        """What `compare` works with."""

    @abstractmethod
    def _to_dataset(self) -> xr.Dataset:
        """The fitted attributes that are particular to the model."""

    @abstractmethod
    def _read_dataset(self, content: xr.Dataset) -> None:
        """The inverse of `_to_dataset`."""

    def _unlabelled_edges(self) -> pd.DataFrame:
        table = self._edge_table()
        return table if self._stability is None else table.assign(stability=self._stability)

    def _with_q_values(self, table: pd.DataFrame) -> pd.DataFrame:
        if "p_value" not in table:
            return table
        pairs = sum(math.comb(axis.size, 2) for axis in self.axes_)
        table = table.assign(p_value=q_values(table["p_value"].to_numpy(float), pairs))
        return table.rename(columns={"p_value": "q_value"})

    def _graphs(self, table: pd.DataFrame | None = None) -> list[ModeGraph]:
        """The model's own graphs, or those of another fit's `table` over the same nodes."""
        table = self._unlabelled_edges() if table is None else table
        return split_by_mode(
            self._with_q_values(table), self.axes_, self._has_modes, self._node_data
        )

    def _summary(self) -> Summary:
        return fit_summary(self, self._fitted_params, self._graphs())

    def _set_axes(self, axes: tuple[Axis, ...]) -> None:
        self.axes_, self._stability, self.notes_ = axes, None, []
        self.n_features_in_, self._fitted_params = axes[0].size, self.get_params()
        self.__dict__.pop("search_", None)
        labels = axes[0].labels
        if len(axes) == 1 and labels is not None and all(isinstance(x, str) for x in labels):
            self.feature_names_in_ = np.asarray(labels, dtype=object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_

    def _learn_covariates(self, source: Source) -> Source:
        """The training data, with `aligned["design"]` if they have covariates.

        What they say about the nodes is kept too.
        """
        self._require_codes_suit(source.levels)
        self._node_data, self._levels = node_data_in(source), source.levels
        self._covariates, self._zone = Covariates.of(source), zone_in(source)
        return source if self._covariates is None else self._covariates.attach(source)

    def _open_new(
        self, X: Any, covariates: Any = None, exposure: Any = None, **reading: Any
    ) -> Source:
        """Data for the fitted model to answer about, with the design that its covariates need."""
        check_is_fitted(self)
        known = self._covariates
        has_own = isinstance(X, Source) and {"covariates", "design"} & set(X.aligned)
        if known is not None and covariates is None and not has_own:
            if any(name.startswith("#") for name in known.names):
                raise InputError("The model was fitted with covariates. Give them for these data.")
            covariates = known.names
        source = open_source(X, like=self, covariates=covariates, exposure=exposure, **reading)
        source = with_clock(source, self._zone)
        if "covariates" not in source.aligned:
            return source
        if known is None:
            raise InputError("The model was fitted without covariates, so it takes none.")
        return known.attach(source)

    def _design_for(self, covariates: Any, count: int) -> Array | None:
        """The design (count, q) of samples to draw, from one row each or one row for all.

        Without `covariates` it is None: the samples are like the training data's average one.
        """
        if covariates is None:
            return None
        if self._covariates is None:
            raise InputError("The model was fitted without covariates, so it takes none.")
        design = np.asarray(self._covariates.design(covariate_table(covariates)))
        if len(design) not in (1, count):
            raise InputError(f"The covariates have {len(design)} rows, not 1 or {count}.")
        return np.broadcast_to(design, (count, design.shape[1]))

    def _require_same_axes(self, source: Source, axes: tuple[Axis, ...] | None = None) -> None:
        """Raise unless the samples have the shape, the labels and the codes that the model has."""
        check_is_fitted(self)
        require_same_axes(source, axes or self.axes_, type(self).__name__)
        require_same_levels(source, self._levels)

    def _schema(self) -> Schema:
        """For `open_source(X, like=self)`."""
        check_is_fitted(self)
        covariates = [] if self._covariates is None else self._covariates.names
        return Schema(self.axes_, self._levels, covariates)

    def _require_codes_suit(self, levels: Mapping[str, Sequence[str]]) -> None:
        """Raise unless the model can take these columns of text as the codes 0, 1, ..."""
        if levels:
            raise InputError(
                f"The column(s) {listing(list(levels))} hold text, which suits only the copula "
                "family of a Square Root model or, with two levels, the bernoulli. Leave them out "
                "with --drop (drop=), or adjust for them with --covariates (covariates=)."
            )

    def _open_checkpoint(self, source: Source) -> Checkpoint:
        """Check the settings that every fit has, and open the checkpoint if there is one."""
        require_positive("tol", self.tol)
        require_count("max_passes", self.max_passes)
        settings = plain_parameters(self.get_params())
        settings |= {"model": type(self).__name__, "shape": source.shape}
        if self.checkpoint is not None and self.cycles is not False:
            settings["times"] = _fingerprint(Clock.of(source.array_axes[0]).times)
        settings |= {name: _fingerprint(values) for name, values in source.aligned.items()}
        del settings["checkpoint"], settings["max_passes"]
        defaults = {k: v for k, v in type(self)().get_params().items() if k in settings}
        return Checkpoint(self.checkpoint, settings, defaults)

    def _warn_unconverged(self, residual: float, remedy: str) -> None:
        fall_short("did not converge")
        warnings.warn(
            f"The fit stopped after {self.n_passes_} passes with residual {residual:.2e}, short "
            f"of tol={self.tol:g}. {remedy}",
            ConvergenceWarning,
            stacklevel=3,
        )


def root_seed(random_state: Any) -> int:
    """The number from which each task derives its own random stream."""
    return int(np.random.default_rng(random_state).integers(2**63))


def _fingerprint(values: Any) -> str:
    numbers = values.codes if isinstance(values, LazyDesign) else values
    return hashlib.sha256(np.asarray(numbers, np.float64).tobytes()).hexdigest()[:16]
