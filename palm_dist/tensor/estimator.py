"""How the tensor models are fitted."""

import functools
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from palm_dist.arrays import Array
from palm_dist.engine.runner import Result, Runner
from palm_dist.engine.subsets import Split
from palm_dist.errors import InputError
from palm_dist.io.open import open_source
from palm_dist.io.options import listing
from palm_dist.io.source import Source
from palm_dist.io.store.checkpoint import Checkpoint
from palm_dist.model.path import Path
from palm_dist.penalties import PENALTIES, penalty_named
from palm_dist.progress import timeline
from palm_dist.tensor import queries
from palm_dist.tensor.algebra.packing import Packing
from palm_dist.tensor.data.clock import Clock
from palm_dist.tensor.data.cycles import candidates, candidates_at
from palm_dist.tensor.data.lookout import CyclesFound, WatchedPasses
from palm_dist.tensor.data.pair_scales import PairScales
from palm_dist.tensor.data.passes import TensorData
from palm_dist.tensor.distribution import equal_smallest_eigenvalues
from palm_dist.tensor.edges import edge_table
from palm_dist.tensor.fit.calibration import effective_samples, given_alphas, why_empty
from palm_dist.tensor.fit.fitter import Fit, Fitter
from palm_dist.tensor.fit.inference import COLUMNS, refit_statistics
from palm_dist.tensor.fit.long_path import LongPath
from palm_dist.tensor.fit.path import TensorPath, WarmStart
from palm_dist.tensor.fitted import FittedTensorModel
from palm_dist.tensor.forecasting.refit import predictive_factors
from palm_dist.tensor.long_modes.data import LongData
from palm_dist.tensor.long_modes.routes import cheapest_data
from palm_dist.tensor.preparation.completion import Completion
from palm_dist.tensor.preparation.intake import Intake, Subsets
from palm_dist.tensor.preparation.rescaling import Rescaling
from palm_dist.tensor.solvers.barriers import Barrier
from palm_dist.tensor.solvers.driver import Solver
from palm_dist.tensor.solvers.objective import Objective
from palm_dist.tensor.solvers.surrogate import SurrogateSolver

Refit = tuple[Array, pd.DataFrame]
PERIODS = "periods"  # the entry in a checkpoint


class TensorGraphicalModel(FittedTensorModel):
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

    alpha: str | float | Sequence[float]
    penalty: str
    center: bool
    cycles: Any
    rescale: Any
    _job: ClassVar[str]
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
            self._on_intake(self._fit_intake, source, runner, checkpoint)
        return self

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

    def _on_intake(
        self,
        job: Callable[[Intake], Result],
        source: Source,
        runner: Runner,
        checkpoint: Checkpoint,
        n_subsets: int = 0,
    ) -> Result:
        """`job(intake)`, which begins again if its first pass finds cycles in undated samples."""
        try:
            return job(
                self._intake(source, runner, checkpoint, n_subsets, checkpoint.load(PERIODS))
            )
        except CyclesFound as found:
            checkpoint.save(PERIODS, found.periods)
            intake = self._intake(source, runner, checkpoint, n_subsets, found.periods)
            intake.passes.count = found.passes
        return job(intake)

    def _intake(
        self,
        source: Source,
        runner: Runner,
        checkpoint: Checkpoint,
        n_subsets: int,
        periods: Array | None,
    ) -> Intake:
        is_auto = isinstance(self.cycles, str) and self.cycles == "auto"
        setting, steps = False if is_auto and not self.center else self.cycles, source.array_axes[0]
        waves, times = candidates(setting, steps.labels, steps.size) or (None, None)
        if periods is not None:
            waves, times = candidates_at(periods, steps.labels, steps.size)
        source, alphas = source.aligning(time=times), given_alphas(self.alpha, source.ndim - 1)
        data_class = cheapest_data(self._data_class, source, runner, checkpoint, n_subsets, alphas)
        data_class.require_memory(source, runner, n_subsets)
        # A checkpoint with any progress is past the first pass, and holds what that found.
        is_watching = is_auto and self.center and waves is None and not checkpoint.names()
        is_watching = is_watching and data_class.reads_whole_samples
        return Intake(
            WatchedPasses(source, runner, is_watching, checkpoint=checkpoint),
            data_class,
            lambda data: type(self)()._objective(data)[0],
            self.center,
            waves,
            Rescaling.of(self.rescale, source),
            self.max_passes,
            checkpoint,
        )

    def _fit_intake(self, intake: Intake) -> None:
        checkpoint, miscaled = intake.checkpoint, None
        completion = Completion(intake.passes.source)
        if (data := intake.plain()) is not None:
            with timeline.stage(0.7):
                fit = self._fit_data(data, checkpoint)
            refit = _refit(fit)
            if fit.run.has_converged:
                miscaled = intake.miscaled(data, (fit, refit[0]) if self._is_likelihood() else None)
        if data is None or miscaled:
            stage = checkpoint.stage("prepared")
            with timeline.stage(0.6):
                data, completion = intake.prepared(miscaled, stage)
            fit = self._fit_data(data, stage)
            refit = _refit(fit)
        self._keep(fit, refit, completion)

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

    def _keep(self, fit: Fit, refit: Refit, completion: Completion) -> None:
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
        refitted, statistics = refit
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
        job = functools.partial(self._path, splits, subsets)
        return self._on_intake(job, source, runner, checkpoint, len(subsets))

    def _path(self, splits: list[Split], subsets: Subsets, intake: Intake) -> Path:
        completion, data = Completion(intake.passes.source), intake.plain(subsets)
        miscaled = None if data is None else intake.miscaled(data)
        if data is None or miscaled:
            data, completion = intake.prepared(miscaled, intake.checkpoint, subsets)
        path = LongPath if isinstance(data, LongData) else TensorPath
        return path(data, *self._objective(data), self.tol, splits, completion)

    def _finish_search(self, start: WarmStart) -> None:
        data, calibration, point, completion = start
        self.alpha = list(calibration.objective.alphas)
        fitter = self._fitter(data, self.tol, Checkpoint(None, {}))
        fit = fitter.minimise(calibration, point)
        self._keep(fit, _refit(fit), completion)


def _refit(fit: Fit) -> Refit:
    job = (0, fit.run.goal.objective, fit.run.state, fit.noise)
    return fit.data.each(refit_statistics, [job])[0]
