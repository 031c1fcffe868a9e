"""What the tensor models have in common as estimators."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import scipy.sparse as sp
import xarray as xr
from scipy.sparse.linalg import LinearOperator
from sklearn.utils.validation import check_is_fitted

from palm_dist.arrays import Array
from palm_dist.engine.passes import Passes
from palm_dist.engine.runner import Runner
from palm_dist.engine.subsets import Split
from palm_dist.errors import InputError, require_count, require_room
from palm_dist.io.open import open_source
from palm_dist.io.options import listing
from palm_dist.io.source import Axis, Source
from palm_dist.io.store.checkpoint import Checkpoint
from palm_dist.model.base import root_seed
from palm_dist.model.path import Path
from palm_dist.penalties import PENALTIES, penalty_named
from palm_dist.progress import timeline
from palm_dist.tensor import queries, storage
from palm_dist.tensor.algebra.packing import Packing
from palm_dist.tensor.data.clock import Clock
from palm_dist.tensor.data.cycles import candidates
from palm_dist.tensor.data.mean import NO_DRIFT, Mean
from palm_dist.tensor.data.pair_scales import PairScales
from palm_dist.tensor.data.passes import TensorData
from palm_dist.tensor.distribution import checked_factors, equal_smallest_eigenvalues
from palm_dist.tensor.edges import edge_table
from palm_dist.tensor.fields.completion import Completion
from palm_dist.tensor.fields.field import Field
from palm_dist.tensor.fields.intake import Intake
from palm_dist.tensor.fields.rescaling import Rescaling
from palm_dist.tensor.fit.calibration import effective_samples, given_alphas, why_empty
from palm_dist.tensor.fit.fitter import Fit, Fitter
from palm_dist.tensor.fit.inference import COLUMNS, refit_statistics
from palm_dist.tensor.fit.long_path import LongPath
from palm_dist.tensor.fit.path import TensorPath, WarmStart
from palm_dist.tensor.forecasting.methods import ForecastMethods
from palm_dist.tensor.forecasting.refit import predictive_factors
from palm_dist.tensor.long_modes.data import LongData
from palm_dist.tensor.long_modes.normal import quickest_normal, tensor_normal
from palm_dist.tensor.long_modes.routes import cheapest_data
from palm_dist.tensor.solvers.barriers import Barrier
from palm_dist.tensor.solvers.driver import Solver
from palm_dist.tensor.solvers.objective import Objective
from palm_dist.tensor.solvers.surrogate import SurrogateSolver


class TensorGraphicalModel(ForecastMethods):
    """One sparse graph per mode of a tensor, with the precision Ω = (Ψ_1 ⊕ … ⊕ Ψ_K)^`_power`.

    Attributes
    ----------
    psi_ : list of ndarray, shapes (d_k, d_k)
        The factors, with equal smallest eigenvalues, in the data's unit divided by `scales_`.
        That of a mode longer than 4,000 is a `scipy.sparse.csr_array`.
    scales_ : list of ndarray, shapes (d_k,)
        Each slice's scale: 1 in a mode that has none, and 0 if it is wholly missing or constant.
    alpha_ : ndarray, shape (K,)
        With `alpha="auto"`, that of a typical pair of each mode.
    pair_alphas_ : list of ndarray, shapes (d_k, d_k)
        Where a factor is sparse, so is this: it has the edges' α only.
    mean_ : ndarray, shape (d_1, …, d_K)
        At the average of the covariates and of the cycles. NaN where no value was observed.
        Of several samples that are each too large for a worker, it is a dask array.
    scale_ : float
    effective_samples_ : float
        How many independent samples would give the measured noise.
    step_ : TimeStep or None
        For windows of a series with times: the distance between its steps.
    converged_, n_passes_, history_, axes_
        See `GraphicalModel`.
    """

    psi_: list[Array]
    scales_: list[Array]
    alpha_: Array
    mean_: Array
    scale_: float
    alpha: str | float | Sequence[float]
    penalty: str
    center: bool
    cycles: Any
    rescale: Any
    effective_samples_: float
    _regression: Mean = NO_DRIFT
    _clock: Clock | None = None
    _pair_scales: Any = None  # packed, or with a long mode `PairScales`
    _predictive: list[Array] | None = None  # the factors that forecast and impute, if not `psi_`
    _statistics: pd.DataFrame | None = None
    _has_modes = True
    _job: ClassVar[str]
    _power: ClassVar[int]
    _data_class: ClassVar[type[TensorData]]

    def fit(self, X: Any, y: None = None, *, covariates: Any = None) -> Self:
        """Fit to `X` of shape (N, d_1, …, d_K): anything that `open_source` takes.

        NaN is a missing value.

        `covariates` have a row for each sample, or for each step of the series under `windows`;
        or they are names of coordinates. Each entry's mean is a regression on them.
        """
        source = self._open_source(open_source(X, covariates=covariates))
        checkpoint = self._open_checkpoint(source)
        with timeline.job(self._job), Runner() as runner:
            intake, modes = self._intake(source, runner, checkpoint), list[int]()
            completion = Completion(intake.passes.source)
            if (data := intake.plain()) is not None:
                with timeline.stage(0.7):
                    fit = self._fit_data(data, checkpoint)
                if fit.run.has_converged:
                    modes = intake.miscaled(data, fit if self._is_likelihood() else None)
            if data is None or modes:
                stage = checkpoint.stage("prepared")
                with timeline.stage(0.6):
                    data, completion = intake.prepared(modes, stage)
                fit = self._fit_data(data, stage)
            self._keep(fit, completion)
        return self

    @classmethod
    def from_parameters(cls, psi: Sequence[Any], mean: Any = 0.0) -> Self:
        """The model with these factors: symmetric matrices whose Kronecker sum is not singular."""
        model = cls()
        model.psi_ = equal_smallest_eigenvalues(checked_factors(psi, cls._power))
        sizes = tuple(factor.shape[0] for factor in model.psi_)
        mean = np.asarray(mean, dtype=np.float64)
        if mean.shape not in [(), sizes] or not np.isfinite(mean).all():
            raise InputError(f"mean must be finite, and a number or of shape {sizes}.")
        model.mean_, model.alpha_ = np.full(sizes, mean), np.zeros(len(sizes))
        model.scales_ = [np.ones(size) for size in sizes]
        model.scale_ = math.sqrt(model._field().normal.mean_variance)
        model.converged_, model.n_passes_ = True, 0
        model.history_ = pd.DataFrame(
            columns=["passes", "objective", "residual", "edges"], dtype=float
        )
        model._set_axes(tuple(Axis(size) for size in sizes))
        return model

    @property
    def pair_alphas_(self) -> list[Array]:
        found, modes = self._pair_scales, list(enumerate(self.psi_))
        if found is None:
            scales = [f.astype(bool) if sp.issparse(f) else np.ones(f.shape) for _, f in modes]
        elif isinstance(found, PairScales):
            scales = [found.matrix(k, factor) for k, factor in modes]
        else:
            scales = Packing(self.mean_.shape).split(found)
        return [alpha * matrix for alpha, matrix in zip(self.alpha_, scales, strict=True)]

    def factors(self) -> dict[str | int, pd.DataFrame]:
        """`psi_` as labelled tables, by mode."""
        check_is_fitted(self)
        return {
            axis.name or k: _labelled(factor, axis.labels_or_positions())
            for k, (axis, factor) in enumerate(zip(self.axes_, self.psi_, strict=True))
        }

    def sample(
        self,
        n_samples: int = 1,
        random_state: Any = None,
        *,
        covariates: Any = None,
        times: Any = None,
        lazy: bool = False,
    ) -> Any:
        """Exact draws, of shape (n_samples, d_1, …, d_K).

        Parameters
        ----------
        covariates
            A row for each sample, or one for all. By default, the training data's average.
        times
            If cycles were removed: when each sample is, or starts. By default, the training
            samples' times in turn.
        lazy
            Give the same draws as a dask array, which may be larger than memory.
        """
        require_count("n_samples", n_samples)
        if not lazy:  # the chunks, and their concatenation
            needed = 16 * int(n_samples) * self._field().mean.average.size
            require_room(needed, f"Drawing {n_samples:,} samples", "Draw fewer, or give lazy=True.")
        field, design = self._field(), self._design_for(covariates, n_samples)
        clock = self._clock and self._clock.for_draws(times, n_samples)

        def aligned(rows: Array) -> dict[str, Array]:
            found = {} if clock is None else {"time": clock[rows % len(clock)]}
            return found if design is None else found | {"design": design[rows, np.newaxis]}

        seed = root_seed(random_state)
        samples = queries.lazy_samples(field, aligned, n_samples, seed)
        return samples if lazy else queries.computed(samples)

    def score_samples(self, X: Any, *, covariates: Any = None) -> Array:
        """The log-density of each sample's observed entries, given its covariates and its time.

        It is exact, but for a seeded estimate of one term where a sample has over 1,024 gaps.
        """
        source = self._open_samples(X, covariates)
        self._require_same_axes(source)
        return queries.log_densities(self._field(), self._with_times(source))

    def score(self, X: Any, y: None = None, *, covariates: Any = None) -> float:
        """The mean log-likelihood of the samples in `X`."""
        return float(np.mean(self.score_samples(X, covariates=covariates)))

    def precision_operator(self) -> LinearOperator:
        """Ω, acting on samples flattened in C order."""
        return self._operator(self._field().precision_product)

    def covariance_operator(self) -> LinearOperator:
        """Ω⁻¹, acting on samples flattened in C order."""
        return self._operator(self._field().covariance_product)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = tags.input_tags.allow_nan = True
        return tags

    def _open_source(self, X: Any) -> Source:
        source = queries.dense_source(open_source(X))
        Rescaling.of(self.rescale, source)
        given_alphas(self.alpha, source.ndim - 1)
        penalty_named(self.penalty)
        if self.center not in (True, False):
            raise InputError(f"center must be True or False; got {self.center!r}.")
        if "exposure" in source.aligned:
            raise InputError("An exposure is for counts. For tensors, give it as a covariate.")
        return self._learn_covariates(source)

    @abstractmethod
    def _barrier(self) -> Callable[[list[Array]], Barrier]: ...

    def _is_likelihood(self) -> bool:
        return self._barrier() is type(self)()._barrier()

    def _solver(self) -> Solver:
        return SurrogateSolver()

    def _intake(
        self, source: Source, runner: Runner, checkpoint: Checkpoint, n_subsets: int = 0
    ) -> Intake:
        is_auto = isinstance(self.cycles, str) and self.cycles == "auto"
        setting, steps = False if is_auto and not self.center else self.cycles, source.array_axes[0]
        waves, times = candidates(setting, steps.labels, steps.size) or (None, None)
        source, alphas = source.aligning(time=times), given_alphas(self.alpha, source.ndim - 1)
        data_class = cheapest_data(self._data_class, source, runner, checkpoint, n_subsets, alphas)
        data_class.require_memory(source, runner, n_subsets)
        return Intake(
            Passes(source, runner, checkpoint=checkpoint),
            data_class,
            lambda data: type(self)()._objective(data)[0],
            self.center,
            waves,
            Rescaling.of(self.rescale, source),
            self.max_passes,
            checkpoint,
        )

    def _fit_data(self, data: TensorData, checkpoint: Checkpoint) -> Fit:
        return self._fitter(data, self.tol, checkpoint).fit(*self._objective(data))

    def _objective(self, data: TensorData) -> tuple[Objective, bool]:
        """The objective, and whether its α are still to be set from the noise."""
        alphas = given_alphas(self.alpha, len(data.grams))
        values = [] if alphas is None else alphas.tolist()
        terms = self._barrier(), data.data_term(0)
        return Objective(data.packing, *terms, values, PENALTIES[self.penalty]), alphas is None

    def _fitter(self, data: TensorData, tol: float, checkpoint: Checkpoint) -> Fitter:
        return Fitter(self._job, self._solver(), data, tol, self.max_passes, checkpoint)

    def _keep(self, fit: Fit, completion: Completion) -> None:
        """Set the fitted attributes."""
        data, noise, run, history = fit
        source, objective = completion.source, run.goal.objective
        self._set_axes(source.axes[1:])
        factors = data.run("gauge", equal_smallest_eigenvalues, data.factors(run.point))
        self.psi_, self.scales_ = completion.matrices(factors), completion.scales()
        self.alpha_, self._pair_scales = np.array(objective.alphas), None
        if isinstance(objective.pair_scales, PairScales):
            self._pair_scales = objective.pair_scales.widened([s > 0 for s in self.scales_])
        elif objective.pair_scales is not None:
            pair_scales = completion.matrices(data.packing.split(objective.pair_scales))
            self._pair_scales = Packing(source.shape[1:]).join(pair_scales)
        self._regression, self.scale_ = completion.mean(data.mean), data.scale
        self.mean_ = self._regression.average
        cycles = self._regression.cycles
        self._clock = Clock.of(cycles, source) if cycles else None
        refitted, statistics = data.each(refit_statistics, [(0, objective, run.state, noise)])[0]
        self._statistics = completion.edges(edge_table(factors), statistics)[COLUMNS]
        self._predictive = None
        if (
            source.window is not None
            and objective.pair_scales is not None
            and self._is_likelihood()
        ):
            self._predictive = completion.matrices(predictive_factors(fit, refitted))
        self.effective_samples_ = effective_samples(data, noise)
        self.step_ = self._calibration = self._correction = None
        if data.reads_whole_samples:
            self._learn_time(source, data.passes.runner)
        self.n_passes_, self.history_ = data.passes.count, pd.DataFrame(history)
        self.converged_ = run.has_converged
        self.notes_ += [*completion.notes(), *self._notes(fit)]
        if not self.converged_:
            self._warn_unconverged(run.state.progress.residual, fit.remedy())

    def _notes(self, fit: Fit) -> Iterator[str]:
        if self._covariates is not None:
            yield f"Each entry's mean follows the covariates {listing(self._covariates.names)}."
        if cycles := self._regression.cycles:
            yield (
                f"Removed {cycles.describe()} from each entry. Forecasts and samples have them "
                "back; cycles=False (--cycles none) leaves them in."
            )
        if self._pair_scales is not None:
            count, worth = len(fit.data.passes.source), self.effective_samples_
            yield (
                f"The penalty follows each pair's measured noise. By it, {count} sample(s) count "
                f"as {worth:.{0 if worth > 10 else 1}f} independent ones of the model."
            )
        if self.converged_ and not any(fit.data.packing.edge_counts(fit.run.point)):
            yield why_empty(fit.data, fit.noise, self.alpha_)

    def _open_path(self, source: Source, runner: Runner, splits: list[Split]) -> Path:
        checkpoint, subsets = self._open_checkpoint(source), [split.train for split in splits[1:]]
        intake = self._intake(source, runner, checkpoint, len(subsets))
        completion, data = Completion(intake.passes.source), intake.plain(subsets)
        modes = [] if data is None else intake.miscaled(data, None)
        if data is None or modes:
            data, completion = intake.prepared(modes, checkpoint, subsets)
        path = LongPath if isinstance(data, LongData) else TensorPath
        return path(data, *self._objective(data), self.tol, splits, completion)

    def _finish_search(self, start: WarmStart) -> None:
        data, calibration, point, completion = start
        self.alpha = list(calibration.objective.alphas)
        fitter = self._fitter(data, self.tol, Checkpoint(None, {}))
        self._keep(fitter.minimise(calibration, point), completion)

    def _edge_table(self) -> pd.DataFrame:
        table = edge_table(self.psi_)
        return table if self._statistics is None else table.assign(**self._statistics)

    @property
    def _mean(self) -> Mean:
        return replace(self._regression, average=self.mean_)

    def _with_times(self, source: Source) -> Source:
        """New data, with `aligned["time"]` if the model has cycles."""
        return source if self._clock is None else self._clock.attach(source)

    def _operator(self, product: Callable[[Array], Array]) -> LinearOperator:
        shape, size = self.mean_.shape, self.mean_.size

        def apply(columns: Array) -> Array:
            tensors = np.asarray(columns, np.result_type(columns, np.float64)).T.reshape(-1, *shape)
            return product(tensors).reshape(-1, size).T

        return LinearOperator((size, size), apply, apply, apply, np.float64, apply)

    def _field(self, to_predict: bool = False) -> Field:
        check_is_fitted(self)
        factors = self._predictive if to_predict and self._predictive else self.psi_
        normal = (quickest_normal if to_predict else tensor_normal)(factors, self._power)
        return Field(normal, self._mean, self.scales_)

    def _to_dataset(self) -> xr.Dataset:
        return storage.to_dataset(self)

    def _read_dataset(self, content: xr.Dataset) -> None:
        storage.read_dataset(self, content)


def _labelled(factor: Any, labels: Array) -> pd.DataFrame:
    if not sp.issparse(factor):
        return pd.DataFrame(factor, labels, labels)
    table: pd.DataFrame = pd.DataFrame.sparse.from_spmatrix(factor, labels, labels)
    return table.fillna(0.0)
