"""How the tensor models are fitted."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from palm_dist.arrays import Array
from palm_dist.engine.runner import Runner
from palm_dist.engine.subsets import Split
from palm_dist.errors import InputError
from palm_dist.io.open import open_source
from palm_dist.io.options import listing
from palm_dist.io.source import Source
from palm_dist.model.path import Path
from palm_dist.model.settings import NoiseMultiple, noise_multiple
from palm_dist.penalties import penalty_named
from palm_dist.progress import timeline
from palm_dist.tensor.algebra.packing import Packing
from palm_dist.tensor.data.pair_scales import PairScales
from palm_dist.tensor.data.problem import Problem
from palm_dist.tensor.distribution.normal import equal_smallest_eigenvalues
from palm_dist.tensor.edges import edge_table
from palm_dist.tensor.fields import queries
from palm_dist.tensor.fields.times import TrainingTimes
from palm_dist.tensor.fit.inference import COLUMNS
from palm_dist.tensor.fit.noise import effective_samples, why_empty
from palm_dist.tensor.fit.solve import why_unconverged
from palm_dist.tensor.fitted import FittedTensorModel
from palm_dist.tensor.path import TensorPath
from palm_dist.tensor.pipeline import TensorResult, TensorSettings, fit_tensor, prepare_tensor
from palm_dist.tensor.preparation.rescaling import Rescaling
from palm_dist.tensor.solvers.barriers import Barrier
from palm_dist.tensor.solvers.driver import Solver
from palm_dist.tensor.solvers.surrogate import SurrogateSolver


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
    rescale_ : list of int
        The modes that have scales.
    effective_samples_ : float
        How many independent samples would give the measured noise.
    step_ : TimeStep or None
        For windows of a series with times: the distance between its steps.
    cycles_, converged_, n_passes_, history_, axes_
        See `GraphicalModel`.
    """

    alpha: str | float | Sequence[float] | NoiseMultiple
    penalty: str
    center: bool
    cycles: Any
    rescale: Any
    _job: ClassVar[str]
    _data_class: ClassVar[type[Problem]]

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
    def _barrier(self) -> Callable[[list[Array]], Barrier]: ...

    def _solver(self) -> Solver:
        return SurrogateSolver()

    def _settings(self, source: Source) -> TensorSettings:
        multiple = noise_multiple(self.alpha)
        return TensorSettings(
            job=self._job,
            dense=self._data_class,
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


def _by_mode(alpha: Any, modes: int) -> list[float]:
    values = np.asarray(alpha)
    is_valid = values.dtype.kind in "iuf" and values.shape in [(), (modes,)]
    if not (is_valid and np.all((values >= 0) & (values < np.inf))):
        raise InputError(
            f"alpha must be 'auto', a number from 0, or one for each of the {modes} modes; "
            f"got {alpha!r}."
        )
    return [float(value) for value in np.full(modes, values)]
