"""What the tensor models share: their fit, their parameters, and their samples and scores."""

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
from palm_dist.engine.runner import Runner
from palm_dist.engine.subsets import Split
from palm_dist.errors import InputError, require_count, require_room
from palm_dist.io.open import open_source
from palm_dist.io.options import listing
from palm_dist.io.paths import PathLike
from palm_dist.io.source import Axis, Source
from palm_dist.model.base import root_seed
from palm_dist.model.path import Path
from palm_dist.model.settings import NoiseMultiple, noise_multiple
from palm_dist.nuisance.cycles import as_setting
from palm_dist.penalties import penalty_named
from palm_dist.progress import timeline
from palm_dist.tensor import storage
from palm_dist.tensor.algebra.packing import Packing
from palm_dist.tensor.data.mean import NO_DRIFT, Mean
from palm_dist.tensor.data.pair_scales import PairScales
from palm_dist.tensor.data.problem import Problem
from palm_dist.tensor.distribution.normal import checked_factors, equal_smallest_eigenvalues
from palm_dist.tensor.distribution.sparse_normal import quickest_normal, tensor_normal
from palm_dist.tensor.edges import edge_table
from palm_dist.tensor.fields import queries
from palm_dist.tensor.fields.field import Field
from palm_dist.tensor.fields.phases import estimated_times
from palm_dist.tensor.fields.times import TrainingTimes
from palm_dist.tensor.fit.inference import COLUMNS
from palm_dist.tensor.fit.noise import effective_samples, why_empty
from palm_dist.tensor.fit.solve import why_unconverged
from palm_dist.tensor.forecasting.methods import ForecastMethods
from palm_dist.tensor.path import TensorPath
from palm_dist.tensor.pipeline import TensorResult, TensorSettings, fit_tensor, prepare_tensor
from palm_dist.tensor.preparation.rescaling import Rescaling
from palm_dist.tensor.solvers.barriers import Barrier, LogDeterminant
from palm_dist.tensor.solvers.driver import Solver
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
    rescale_ : list of int
        The modes that have scales.
    effective_samples_ : float
        How many independent samples would give the measured noise.
    step_ : TimeStep or None
        For windows of a series with times: the distance between its steps.
    cycles_, converged_, n_passes_, history_, axes_
        See `GraphicalModel`.
    """

    psi_: list[Array]
    scales_: list[Array]
    alpha_: Array
    mean_: Array
    scale_: float
    _regression: Mean = NO_DRIFT
    _clock: TrainingTimes | None = None
    _pair_scales: Any = None  # packed, or with a long mode `PairScales`
    _statistics: pd.DataFrame | None = None
    _has_modes = True
    _from_format_2 = staticmethod(storage.from_format_2)
    _power: ClassVar[int]
    _job: ClassVar[str]

    def __init__(
        self,
        alpha: str | float | Sequence[float] | NoiseMultiple = "auto",
        *,
        penalty: str = "l1",
        center: bool = True,
        cycles: Any = "auto",
        rescale: Any = "auto",
        tol: float = 1e-6,
        max_passes: int = 5000,
        checkpoint: PathLike | None = None,
    ) -> None:
        self.alpha = alpha
        self.penalty = penalty
        self.center = center
        self.cycles = cycles
        self.rescale = rescale
        self.tol = tol
        self.max_passes = max_passes
        self.checkpoint = checkpoint

    def fit(self, X: Any, y: None = None, *, covariates: Any = None) -> Self:
        """Fit to `X` of shape (N, d_1, …, d_K): anything that `open_source` takes.

        NaN is a missing value.

        `covariates` have a row for each sample, or for each step of the series under `windows`;
        or they are names of coordinates. Each entry's mean is a regression on them.
        """
        source = self._open_source(open_source(X, covariates=covariates))
        checkpoint, settings = self._open_checkpoint(source), self._settings(source)
        with timeline.job(self._job), Runner() as runner:
            prepared = prepare_tensor(source, runner, checkpoint, settings)
            return self._adopt(fit_tensor(prepared, settings))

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
    def cycles_(self) -> list[str]:
        check_is_fitted(self)
        return as_setting(self._regression.cycles.terms if self._regression.cycles else ())

    @property
    def rescale_(self) -> list[int]:
        return [k for k, scales in enumerate(self.scales_) if not np.isin(scales, (0, 1)).all()]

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
        if self.center not in (True, False):
            raise InputError(f"center must be True or False; got {self.center!r}.")
        if "exposure" in source.aligned:
            raise InputError("An exposure is for counts. For tensors, give it as a covariate.")
        return self._learn_covariates(source)

    @abstractmethod
    def _problem(self) -> type[Problem]:
        """The model's, with dense factors."""

    def _barrier(self) -> Callable[[list[Array]], Barrier]:
        return LogDeterminant

    def _solver(self) -> Solver:
        return SurrogateSolver()

    def _settings(self, source: Source) -> TensorSettings:
        multiple = noise_multiple(self.alpha)
        return TensorSettings(
            job=self._job,
            dense=self._problem(),
            barrier=self._barrier(),
            solver=self._solver(),
            alphas=[] if multiple else _by_mode(self.alpha, source.ndim - 1),
            multiple=multiple or 1.0,
            penalty=penalty_named(self.penalty),
            center=self.center,
            cycles=self.cycles,
            rescale=Rescaling.of(self.rescale, source),
            tol=self.tol,
            max_passes=self.max_passes,
        )

    def _open_path(self, source: Source, runner: Runner, splits: list[Split]) -> Path:
        checkpoint, settings = self._open_checkpoint(source), self._settings(source)
        subsets = [split.train for split in splits[1:]]
        return TensorPath(
            prepare_tensor(source, runner, checkpoint, settings, subsets), settings, splits
        )

    def _adopt(self, result: TensorResult) -> Self:
        data, inverse, noise, run, history, statistics, predictive = result
        source, objective = inverse.source, run.goal.objective
        self._set_axes(source.axes[1:])
        factors = data.run("gauge", equal_smallest_eigenvalues, data.factors(run.point))
        self.psi_, self.scales_ = inverse.matrices(factors), inverse.scales()
        self.alpha_, self._pair_scales = np.array(objective.alphas), None
        if isinstance(objective.pair_scales, PairScales):
            self._pair_scales = objective.pair_scales.widened([s > 0 for s in self.scales_])
        elif objective.pair_scales is not None:
            pair_scales = inverse.matrices(data.packing.split(objective.pair_scales))
            self._pair_scales = Packing(source.shape[1:]).join(pair_scales)
        self._regression, self.scale_ = inverse.mean(data.mean), data.scale
        self.mean_ = self._regression.average
        cycles = self._regression.cycles
        self._clock = TrainingTimes.of(cycles, source) if cycles else None
        self._statistics = inverse.edges(edge_table(factors), statistics)[COLUMNS]
        self._predictive = predictive and inverse.matrices(predictive)
        self.effective_samples_ = effective_samples(data, noise)
        self.step_ = self._calibration = self._correction = None
        if data.reads_whole_samples:
            self._learn_time(source, data.passes.runner)
        self.n_passes_, self.history_ = data.passes.count, pd.DataFrame(history)
        self.converged_ = run.has_converged
        self.notes_ += [*inverse.notes(), *self._notes(result)]
        if not self.converged_:
            self._warn_unconverged(run.state.progress.residual, why_unconverged(data, run))
        return self

    def _notes(self, fit: TensorResult) -> Iterator[str]:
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

    def _edge_table(self) -> pd.DataFrame:
        table = edge_table(self.psi_)
        return table if self._statistics is None else table.assign(**self._statistics)

    @property
    def _mean(self) -> Mean:
        return replace(self._regression, average=self.mean_)

    def _with_times(self, source: Source) -> Source:
        """New data, with `aligned["time"]` if the model has cycles."""
        if (clock := self._clock) is None:
            return source
        if "time" in (source := clock.attach(source)).aligned or not clock.is_estimable:
            return source
        return source.aligning(time=estimated_times(self._field(to_predict=True), clock, source))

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


def _by_mode(alpha: Any, modes: int) -> list[float]:
    values = np.asarray(alpha)
    is_valid = values.dtype.kind in "iuf" and values.shape in [(), (modes,)]
    if not (is_valid and np.all((values >= 0) & (values < np.inf))):
        raise InputError(
            f"alpha must be 'auto', a number from 0, or one for each of the {modes} modes; "
            f"got {alpha!r}."
        )
    return [float(value) for value in np.full(modes, values)]
