"""What the models of tables have in common as estimators."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy.sparse as sp
import xarray as xr
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from palm_dist.arrays import Array
from palm_dist.engine.passes import Passes
from palm_dist.engine.runner import Runner
from palm_dist.engine.subsets import Split
from palm_dist.errors import InputError, require_choice, require_count, require_positive
from palm_dist.io.open import open_source
from palm_dist.io.source import Source
from palm_dist.io.times.dates import local_days
from palm_dist.model.base import GraphicalModel, root_seed
from palm_dist.model.check import affordable, checked_rows, comparison
from palm_dist.model.residuals import Residuals
from palm_dist.model.settings import noise_multiple
from palm_dist.nuisance.cycles import as_setting
from palm_dist.penalties import PENALTIES
from palm_dist.progress import timeline
from palm_dist.sqr.distribution.budget import BUDGETED_ROWS
from palm_dist.sqr.distribution.conditionals import RadialConditional
from palm_dist.sqr.distribution.joint import Joint
from palm_dist.sqr.distribution.log_partition import TOL, LogPartition, affordable_updates
from palm_dist.sqr.distribution.runaway import REMEDY, RunawayWarning
from palm_dist.sqr.distribution.sampling import Mixing
from palm_dist.sqr.families import FAMILIES, Family, family_named
from palm_dist.sqr.fit.diagnostics import history_table
from palm_dist.sqr.fit.pipeline import (
    PreparedTable,
    TableResult,
    TableSettings,
    fit_table,
    penalty_name,
    prepare_table,
)
from palm_dist.sqr.migration import from_format_2
from palm_dist.sqr.parameters import Parameters, edge_table
from palm_dist.sqr.queries.copula import CopulaDistribution
from palm_dist.sqr.queries.distribution import Distribution
from palm_dist.sqr.queries.square_root import (
    GaussianDistribution,
    SquareRootDistribution,
    warn,
    warn_of_runaway,
)
from palm_dist.sqr.schedule.snapshots import warm_start
from palm_dist.sqr.search.path import SquareRootPath
from palm_dist.sqr.table import gaps
from palm_dist.sqr.table.rows import Rows
from palm_dist.sqr.table.validation import open_table

DENSE_UP_TO = 2000  # variables; beyond, `phi_` and `node_phi_` are sparse
MOST_SWEEPS = 10**8  # before or between rows: thousands of times what slowly mixing chains take


class TableModel(GraphicalModel):
    """The methods of the Square Root and the generalized root models.

    A model that was fitted with `covariates` or an `exposure` needs them for new rows, unless it
    can find the covariates by name. A depth that it estimated, it estimates again.
    """

    family: str
    alpha: Any
    depth: bool | str
    penalty: str
    stabilize: bool | str
    cycles_: list[str]
    _parameters: Parameters
    _distribution: Distribution
    _job: str
    _from_format_2 = staticmethod(from_format_2)

    def fit(self, X: Any, y: None = None, *, covariates: Any = None, exposure: Any = None) -> Self:
        """Fit to a table (n, p): anything that `open_source` takes.

        Parameters
        ----------
        covariates
            Numbers, categories or dates that drive the columns, and get no node: values aligned
            with the rows, or names of columns, of `obs` or of coordinates.
        exposure
            Each row's known depth, size or duration, given likewise.
        """
        source = self._open_source(open_source(X, covariates=covariates, exposure=exposure))
        checkpoint, settings = self._open_checkpoint(source), self._settings()
        with timeline.job(self._job), Runner() as runner:
            return self._adopt(
                self._fit(prepare_table(source, runner, checkpoint, settings), settings)
            )

    def factors(self) -> dict[str | int, pd.DataFrame]:
        """`phi_` as a labelled table, under the name of the columns' axis, or 0."""
        check_is_fitted(self)
        labels, name = self.axes_[0].labels_or_positions(), self.axes_[0].name or 0
        if isinstance(self.phi_, np.ndarray):
            return {name: pd.DataFrame(self.phi_, labels, labels)}
        return {name: pd.DataFrame.sparse.from_spmatrix(self.phi_, labels, labels).fillna(0.0)}

    def joint_parameters(self) -> tuple[Array | sp.csr_array, Array]:
        """The Φ and θ under which rows are sampled, scored and predicted; see `refit`."""
        joint = self.distribution_.joint
        return _matrix(joint), joint.theta

    def conditional(
        self, X: Any, column: Any, *, covariates: Any = None, exposure: Any = None
    ) -> Any:
        """The law of one variable given the others, in each row of `X` (n, p).

        `column` is a label, or else a position. That column of `X` is not used, and may hold NaN.
        """
        law, node = self.distribution_, self._position(column)
        with Runner() as runner:
            return law.conditional(self._passes(runner, X, covariates, exposure, node), node)

    def radial_conditional(self, direction: ArrayLike) -> RadialConditional:
        """The law of the scale r in x = r·v, where v is `direction` (p,) over its ℓ1 norm."""
        if isinstance(direction, pd.Series):
            self._require_same_axes(
                open_table(pd.DataFrame([direction.to_numpy()], columns=direction.index))
            )
        return self.distribution_.radial_conditional(direction)

    def mixing(self, random_state: Any = 0) -> Mixing:
        """Run the pilot chains from which `sample` takes its burn-in and thinning."""
        with Runner() as runner:
            return self.distribution_.mixing(runner, root_seed(random_state))

    def sample(
        self,
        n_samples: int = 1,
        random_state: Any = None,
        *,
        covariates: Any = None,
        exposure: Any = None,
        burn_in: int | None = None,
        thinning: int | None = None,
    ) -> Array:
        """Draw rows, (n_samples, p). One seed gives one result everywhere.

        Parameters
        ----------
        covariates, exposure
            One for each row, or one for all. An estimated depth is given in the unit of `depth_`.
            By default they are drawn from those of the training rows.
        burn_in, thinning
            The sweeps before a chain's first row, and between its rows. By default they come from
            `mixing`, and a `ConvergenceWarning` says if the chains did not mix. Gaussian and
            copula draws are exact, and need neither.
        """
        law, seed = self.distribution_, root_seed(random_state)
        require_count("n_samples", n_samples)
        require_count("burn_in", 0 if burn_in is None else burn_in, least=0, most=MOST_SWEEPS)
        require_count("thinning", 1 if thinning is None else thinning, most=MOST_SWEEPS)
        warn_of_runaway(fitted := self._parameters)
        with Runner() as runner:
            needed = 24 * int(n_samples) * self.n_features_in_ / runner.workers
            runner.require_memory(needed, f"Drawing {n_samples:,} rows", "Draw them in batches.")
            given, rng = self._design_for(covariates, n_samples), np.random.default_rng([seed, 2])
            design = fitted.adjustment.typical_design(int(n_samples), rng, given, exposure)
            rows = law.sample(runner, design, seed, burn_in, thinning)
        if self._family().may_run_away and not len(fitted.runaway) and exposure is None:
            largest, seen = rows.sum(axis=1).max(), fitted.largest_total
            if largest > 10 * max(seen, 1):
                warn(
                    f"The model has a runaway mode: a sampled row adds up to {largest:,}, and no "
                    f"row of the data to more than {seen:,.0f}. {REMEDY}",
                    RunawayWarning,
                )
        return rows

    def log_partition(
        self,
        random_state: Any = 0,
        *,
        tol: float = TOL,
        max_updates: float | None = None,
    ) -> LogPartition:
        """A(θ, Φ), with its standard error. It is exact for the Gaussian and for isolated nodes.

        Annealing runs grow until the standard error is within `tol`. If that would take more than
        `max_updates` node updates in one run, a `ConvergenceWarning` says so. By default that is
        a million sweeps, or more for a smaller `tol`. With covariates, A is the average design's.
        """
        law, seed = self.distribution_, root_seed(random_state)
        require_positive("tol", tol)
        if max_updates is None:
            max_updates = max(affordable_updates(self._parameters.joint, tol), 1)
        require_positive("max_updates", max_updates)
        found = law.log_partition(seed, tol, max_updates)
        return found._replace(value=found.value + law.joint.offset)

    def score(
        self, X: Any, y: None = None, *, covariates: Any = None, exposure: Any = None
    ) -> float:
        """The mean log-likelihood of the rows of `X`."""
        return float(self.score_samples(X, covariates=covariates, exposure=exposure).mean())

    def score_samples(self, X: Any, *, covariates: Any = None, exposure: Any = None) -> Array:
        """The log-likelihood of each row, (n,), under the best `log_partition` found so far.

        It is conditional on the row's covariates and depth.
        """
        with Runner() as runner:
            return self.distribution_.log_density(self._passes(runner, X, covariates, exposure))

    def relative_likelihood(self, X: Any, *, covariates: Any = None, exposure: Any = None) -> float:
        """exp of the mean gain in log-likelihood over the independent model; above 1 is better.

        The independent model is this family's, with no edges but the same covariates. It is fitted
        to the training data, or to `X` if the parameters were given.
        """
        with Runner() as runner:
            gains = self.distribution_.gain(self._passes(runner, X, covariates, exposure))
        with np.errstate(over="ignore"):
            return float(np.exp(gains.mean()))

    def pseudo_score(self, X: Any, *, covariates: Any = None, exposure: Any = None) -> float:
        """The mean over rows of Σ_s log Pr(x_s | the rest). It needs no log-partition."""
        with Runner() as runner:
            passes = self._passes(runner, X, covariates, exposure)
            return self.distribution_.pseudo_log_density(passes)

    def impute(self, X: Any, *, covariates: Any = None, exposure: Any = None) -> Any:
        """The model's columns of `X`, with each gap's mean given the rest of its row.

        The result is sparse if `X` is, and otherwise a DataFrame if `X` is one or has labels. A gap
        in a column of text gets the level nearest to its mean.
        """
        family = self._family()
        with Runner() as runner:
            passes = self._passes(runner, X, covariates, exposure)
            values = gaps.imputed(passes, family, self.distribution_.imputer())
        axes = passes.source.axes
        is_labelled = isinstance(X, pd.DataFrame) or any(a.labels is not None for a in axes)
        if sp.issparse(values) or not is_labelled:
            return values
        index, columns = (pd.Index(a.labels_or_positions(), name=a.name) for a in axes)
        if isinstance(X, pd.DataFrame) and len(X) == len(index) and axes[0].name == X.index.name:
            index = X.index
        return gaps.with_levels(pd.DataFrame(values, index, columns), self._levels)

    def check(
        self, X: Any, *, covariates: Any = None, exposure: Any = None, random_state: Any = 0
    ) -> pd.DataFrame:
        """The statistics of `X` beside those of rows drawn with its covariates and depths.

        Columns
        -------
        statistic
            "mean", "variance", "zeros" (their share), "correlation" (Spearman's, of the data's 50
            strongest pairs) or "coverage" (of the 90% intervals, given the rest of each row).
        variable, other
            The column's label, and for a correlation the second one's.
        data, model
        """
        family, predictor = self._family(), self.distribution_.imputer()
        with Runner() as runner:
            passes = self._passes(runner, X, covariates, exposure)
            gaps.require_allowed(passes, family)
            rows, count = checked_rows(passes), affordable(self.n_features_in_)
            count = count if self._parameters.has_exact_draws else min(count, BUDGETED_ROWS)
            design = Rows.of(rows).design
            order = np.random.default_rng(0).permutation(len(design))
            draws = self.distribution_.sample(
                runner, design[np.resize(order, count)], root_seed(random_state), None, None
            )
        labels = self.axes_[0].labels_or_positions()
        return comparison(rows.values, draws, labels, gaps.coverage(predictor, rows))

    @property
    def distribution_(self) -> Distribution:
        check_is_fitted(self, "phi_")
        return self._distribution

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self.family not in FAMILIES
        tags.input_tags.positive_only = self.family in FAMILIES and not FAMILIES[self.family].signed
        return tags

    def _fit(self, table: PreparedTable, settings: TableSettings) -> TableResult:
        fitter = table.fitter
        start = warm_start(fitter.passes.checkpoint, fitter.problem, fitter.edgeless)
        return fit_table(table, settings, start)

    def _open_path(self, source: Source, runner: Runner, splits: list[Split]) -> SquareRootPath:
        checkpoint, settings = self._open_checkpoint(source), self._settings()
        return SquareRootPath(prepare_table(source, runner, checkpoint, settings), settings, splits)

    def _open_source(self, X: Any) -> Source:
        require_choice("penalty", self.penalty, ["auto", *PENALTIES])
        is_number = isinstance(self.alpha, Real) and 0 <= float(self.alpha) < np.inf
        if not is_number and noise_multiple(self.alpha) is None:
            raise InputError(f"alpha must be 'auto' or one number from 0 up; got {self.alpha!r}.")
        for name in ("stabilize", "depth"):
            if (value := getattr(self, name)) not in (True, False, "auto"):
                raise InputError(f"{name} must be True, False or 'auto'; got {value!r}.")
        return self._learn_covariates(open_table(X))

    def _settings(self) -> TableSettings:
        settings = {k: v for k, v in self.get_params().items() if k not in ("checkpoint", "order")}
        settings["depth"] = "auto" if self.depth == "auto" else bool(self.depth)
        return TableSettings(
            **settings, covariates=self._covariates.names if self._covariates else []
        )

    def _require_codes_suit(self, levels: Mapping[str, Sequence[str]]) -> None:
        if self.family not in FAMILIES:
            return
        is_binary = family_named(self.family).binary
        unsuited = {
            name: texts for name, texts in levels.items() if not is_binary or len(texts) > 2
        }
        super()._require_codes_suit(unsuited)

    def _adopt(self, result: TableResult) -> Self:
        self._set_parameters(result.parameters)
        _, self.history_, self.converged_, self.n_passes_, self.notes_ = result
        return self

    def _adopt_given(self, parameters: Parameters) -> Self:
        return self._adopt(TableResult(parameters, history_table([], []), True, 0, []))

    def _set_parameters(self, parameters: Parameters) -> None:
        self._parameters, self._distribution = parameters, self._distribution_of(parameters)
        self._set_axes((parameters.axis,))
        joint, regressions, cycles = (
            parameters.joint,
            parameters.regressions,
            parameters.adjustment.cycles,
        )
        self.phi_, self.theta_ = _matrix(joint), joint.theta
        self.node_phi_, self.node_theta_ = _matrix(regressions), regressions.theta
        self.family_, self.cycles_ = (
            parameters.family_name,
            as_setting(cycles.terms if cycles else ()),
        )
        self.penalty_ = penalty_name(self.penalty, self.family_)
        self.alpha_, self.shrinkage_ = parameters.alpha, parameters.shrinkage
        self.depth_, self.effective_samples_ = parameters.depths, parameters.effective_samples

    def _distribution_of(self, parameters: Parameters) -> Distribution:
        if parameters.cells is not None:
            return CopulaDistribution(parameters)
        kind = GaussianDistribution if parameters.has_exact_draws else SquareRootDistribution
        return kind(parameters)

    def _edge_table(self) -> pd.DataFrame:
        fitted = self._parameters
        couplings = fitted.joint.coupling, fitted.regressions.coupling
        return edge_table(*couplings, fitted.conditional_std, fitted.statistics)

    def _residuals(self, source: Source, runner: Runner) -> Residuals:
        return Residuals(
            self._passes(runner, source, None, None), self.distribution_.residuals(), 1.0
        )

    def _to_dataset(self) -> xr.Dataset:
        return replace(
            self._parameters, log_partition=self.distribution_.best_estimate
        ).to_dataset()

    def _read_dataset(self, content: xr.Dataset) -> None:
        self._set_parameters(Parameters.from_dataset(content))

    def _family(self) -> Family:
        check_is_fitted(self, "phi_")
        return self._parameters.joint.family

    def _passes(
        self, runner: Runner, X: Any, covariates: Any, exposure: Any, without: int | None = None
    ) -> Passes:
        """Over new rows, with their design. Depth and phase are estimated `without` that column."""
        source = open_table(self._open_new(X, covariates, exposure))
        self._require_same_axes(source)
        adjustment = self._parameters.adjustment
        if adjustment.exposure_unit is None and "exposure" in source.aligned:
            raise InputError("The model was fitted without an exposure, so it takes none.")
        if adjustment.exposure_unit is not None and "exposure" not in source.aligned:
            raise InputError("The model was fitted with an exposure. Give it for these data.")
        if adjustment.cycles is not None and adjustment.cycles.is_dated:
            source = source.aligning(time=local_days(source.axes[0].labels))
        return adjustment.new_passes(Passes(source, runner), without)

    def _position(self, column: Any) -> int:
        axis = self.axes_[0]
        matches = np.flatnonzero(pd.Index(axis.labels_or_positions()).isin([column]))
        if len(matches) == 1:
            return int(matches[0])
        if isinstance(column, int | np.integer) and -axis.size <= column < axis.size:
            return int(column) % axis.size
        count = "several columns" if len(matches) else "no column"
        raise InputError(f"The model has {count} {column!r}. Give a label or a position.")


def _matrix(joint: Joint) -> Array | sp.csr_array:
    return joint.phi if len(joint.theta) > DENSE_UP_TO else joint.phi.toarray()
