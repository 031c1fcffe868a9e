"""What the tensor models have in common as estimators."""

import warnings
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import xarray as xr
from scipy.sparse.linalg import LinearOperator
from sklearn.utils.validation import check_is_fitted

from palm_dist.arrays import Array
from palm_dist.engine.passes import Passes
from palm_dist.engine.runner import Runner
from palm_dist.engine.subsets import Split, Subset
from palm_dist.errors import InputError, require_count
from palm_dist.io.labels import axis_variables, stored_axis
from palm_dist.io.open import open_source
from palm_dist.io.options import listing
from palm_dist.io.source import Axis, Source
from palm_dist.io.store.checkpoint import Checkpoint
from palm_dist.model.base import GraphicalModel, root_seed
from palm_dist.model.path import Path
from palm_dist.penalties import PENALTIES, penalty_named
from palm_dist.tensor import queries
from palm_dist.tensor.algebra.packing import Packing
from palm_dist.tensor.data.cycles import candidates
from palm_dist.tensor.data.mean import NO_DRIFT, Mean, regress
from palm_dist.tensor.data.passes import TensorData, require_memory
from palm_dist.tensor.distribution import TensorNormal, checked_factors, equal_smallest_eigenvalues
from palm_dist.tensor.edges import edge_table
from palm_dist.tensor.fit.calibration import effective_samples, given_alphas, why_empty
from palm_dist.tensor.fit.fitter import Fit, Fitter
from palm_dist.tensor.fit.inference import COLUMNS, refit_statistics
from palm_dist.tensor.fit.path import TensorPath, WarmStart
from palm_dist.tensor.solvers.barriers import Barrier
from palm_dist.tensor.solvers.driver import Solver
from palm_dist.tensor.solvers.objective import Objective
from palm_dist.tensor.solvers.surrogate import SurrogateSolver

STALLED = (
    "More passes would not help: tol is below rounding, or the data hold an exact linear "
    "dependence, which only a larger alpha or penalty='l1' keeps in check."
)


class TensorGraphicalModel(GraphicalModel):
    """One sparse graph per mode of a tensor, with the precision Ω = (Ψ_1 ⊕ … ⊕ Ψ_K)^`_power`.

    Attributes
    ----------
    psi_ : list of ndarray, shapes (d_k, d_k)
        The factors, in the data's unit, with equal smallest eigenvalues.
    alpha_ : ndarray, shape (K,)
        With `alpha="auto"`, the root mean square of each mode's `pair_alphas_`.
    pair_alphas_ : list of ndarray, shapes (d_k, d_k)
    mean_ : ndarray, shape (d_1, …, d_K)
        At the average of the covariates and of the cycles.
    scale_ : float
    effective_samples_ : float
        How many independent samples would give the measured noise.
    converged_, n_passes_, history_, axes_
        See `GraphicalModel`.
    """

    psi_: list[Array]
    alpha_: Array
    mean_: Array
    scale_: float
    alpha: str | float | Sequence[float]
    penalty: str
    center: bool
    cycles: Any
    effective_samples_: float
    _regression = NO_DRIFT
    _times: Array | None = None  # of each training sample's steps, if there are cycles
    _pair_scales: Array | None = None
    _statistics: pd.DataFrame | None = None
    _has_modes = True
    _job: ClassVar[str]
    _power: ClassVar[int]
    _data_class: ClassVar[type[TensorData]]

    def fit(self, X: Any, y: None = None, *, covariates: Any = None) -> Self:
        """Fit to `X` of shape (N, d_1, …, d_K): anything that `open_source` takes.

        `covariates` have a row for each sample, or for each step of the series under `windows`;
        or they are names of coordinates. Each entry's mean is a regression on them.
        """
        source = self._open_source(open_source(X, covariates=covariates))
        checkpoint = self._open_checkpoint(source)
        with Runner() as runner:
            data = self._open_data(source, runner, checkpoint)
            self._keep(self._fitter(data, self.tol, checkpoint).fit(*self._objective(data)))
        return self

    @classmethod
    def from_parameters(cls, psi: Sequence[Any], mean: Any = 0.0) -> Self:
        """The model with these factors: symmetric matrices whose Kronecker sum is not singular."""
        model = cls()
        model.psi_ = equal_smallest_eigenvalues(checked_factors(psi, cls._power))
        sizes = tuple(len(factor) for factor in model.psi_)
        mean = np.asarray(mean, dtype=np.float64)
        if mean.shape not in [(), sizes] or not np.isfinite(mean).all():
            raise InputError(f"mean must be finite, and a number or of shape {sizes}.")
        model.mean_, model.alpha_ = np.full(sizes, mean), np.zeros(len(sizes))
        model.scale_ = float(np.sqrt(np.mean(model._normal().roots ** -2.0)))
        model.converged_, model.n_passes_ = True, 0
        model.history_ = pd.DataFrame(
            columns=["passes", "objective", "residual", "edges"], dtype=float
        )
        model._set_axes(tuple(Axis(size) for size in sizes))
        return model

    @property
    def pair_alphas_(self) -> list[Array]:
        packing = Packing(self.mean_.shape)
        scales = 1.0 if self._pair_scales is None else self._pair_scales
        return packing.split(packing.broadcast(self.alpha_) * scales)

    def factors(self) -> dict[str | int, pd.DataFrame]:
        """`psi_` as labelled tables, by mode."""
        check_is_fitted(self)
        return {
            axis.name or k: pd.DataFrame(factor, *[axis.labels_or_positions()] * 2)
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
        normal, design = self._normal(), self._design_for(covariates, n_samples)
        clock = self._times if times is None else self._given_times(times, n_samples)

        def aligned(rows: Array) -> dict[str, Array]:
            found = {} if clock is None else {"time": clock[rows % len(clock)]}
            return found if design is None else found | {"design": design[rows, np.newaxis]}

        seed = root_seed(random_state)
        samples = queries.lazy_samples(normal, self._mean, aligned, n_samples, seed)
        return samples if lazy else queries.computed(samples)

    def score_samples(self, X: Any, *, covariates: Any = None) -> Array:
        """The exact log-density of each sample, given its covariates and its time."""
        source = dense_source(self._open_new(X, covariates))
        self._require_same_axes(source)
        return queries.log_densities(self._normal(), self._mean, self._with_times(source))

    def score(self, X: Any, y: None = None, *, covariates: Any = None) -> float:
        """The mean log-likelihood of the samples in `X`."""
        return float(np.mean(self.score_samples(X, covariates=covariates)))

    def precision_operator(self) -> LinearOperator:
        """Ω, acting on samples flattened in C order."""
        return self._operator(self._normal().precision_product)

    def covariance_operator(self) -> LinearOperator:
        """Ω⁻¹, acting on samples flattened in C order."""
        return self._operator(self._normal().covariance_product)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags

    def _open_source(self, X: Any) -> Source:
        source = dense_source(X)
        given_alphas(self.alpha, source.ndim - 1)
        penalty_named(self.penalty)
        if self.center not in (True, False):
            raise InputError(f"center must be True or False; got {self.center!r}.")
        if "exposure" in source.aligned:
            raise InputError("An exposure is for counts. For tensors, give it as a covariate.")
        return self._learn_covariates(source)

    @abstractmethod
    def _barrier(self) -> Callable[[list[Array]], Barrier]: ...

    def _solver(self) -> Solver:
        return SurrogateSolver()

    def _open_passes(
        self, source: Source, runner: Runner, checkpoint: Checkpoint
    ) -> tuple[Passes, Mean]:
        """Passes over the samples as they are, and the effects of the covariates and cycles."""
        steps, is_auto = (
            source.array_axes[0],
            isinstance(self.cycles, str) and self.cycles == "auto",
        )
        setting = False if is_auto and not self.center else self.cycles
        waves, times = candidates(setting, steps.labels, steps.size) or (None, None)
        passes = Passes(source.aligning(time=times), runner, checkpoint=checkpoint)
        return passes, regress(passes, waves, checkpoint)

    def _open_data(
        self,
        source: Source,
        runner: Runner,
        checkpoint: Checkpoint,
        subsets: list[Subset | None] | None = None,
    ) -> TensorData:
        require_memory(source, runner, len(subsets or ()))
        passes, drift = self._open_passes(source, runner, checkpoint)
        return self._data_class(passes, drift, self.center, checkpoint, subsets)

    def _objective(self, data: TensorData) -> tuple[Objective, bool]:
        """The objective, and whether its α are still to be set from the noise."""
        alphas = given_alphas(self.alpha, len(data.grams))
        values = [] if alphas is None else alphas.tolist()
        terms = self._barrier(), data.data_term(0)
        return Objective(data.packing, *terms, values, PENALTIES[self.penalty]), alphas is None

    def _fitter(self, data: TensorData, tol: float, checkpoint: Checkpoint) -> Fitter:
        return Fitter(self._job, self._solver(), data, tol, self.max_passes, checkpoint)

    def _keep(self, fit: Fit) -> None:
        """Set the fitted attributes."""
        data, noise, run, history = fit
        source, objective = data.passes.source, run.goal.objective
        self._set_axes(source.axes[1:])
        self.psi_ = data.run("gauge", equal_smallest_eigenvalues, data.factors(run.point))
        self.alpha_, self._pair_scales = np.array(objective.alphas), objective.pair_scales
        self.mean_, self.scale_, self._regression = data.mean.average, data.scale, data.mean
        self._times = None
        if data.mean.cycles:
            times = source.aligning(design=None).read_aligned()["time"]
            self._times = times.reshape(len(times), -1).copy()
        (self._statistics,) = data.each(refit_statistics, [(0, objective, run.state, noise)])
        self.effective_samples_ = effective_samples(data, noise)
        self.n_passes_, self.history_ = data.passes.count, pd.DataFrame(history)
        self.converged_ = run.has_converged
        self.notes_ += self._notes(fit)
        if not self.converged_:
            other = "" if self._solver() == SurrogateSolver() else ", or use solver='surrogate'"
            remedy = STALLED if run.is_finished else f"Raise max_passes{other}."
            self._warn_unconverged(run.state.progress.residual, remedy)

    def _notes(self, fit: Fit) -> Iterator[str]:
        if self._covariates is not None:
            yield f"Each entry's mean follows the covariates {listing(self._covariates.names)}."
        if cycles := fit.data.mean.cycles:
            yield (
                f"Removed {cycles.describe()} from each entry. Forecasts and samples have them "
                "back; cycles=False (--cycles none) leaves them in."
            )
        if self._pair_scales is not None:
            count, worth = len(fit.data.passes.source), self.effective_samples_
            yield (
                f"The penalty follows each pair's measured noise. By it, {count} sample(s) count "
                f"as {worth:.{0 if worth > 10 else 1}f} independent ones."
            )
        if self.converged_ and not any(fit.data.packing.edge_counts(fit.run.point)):
            yield why_empty(fit.data, fit.noise, self.alpha_)

    def _open_path(self, source: Source, runner: Runner, splits: list[Split]) -> Path:
        checkpoint, subsets = self._open_checkpoint(source), [split.train for split in splits[1:]]
        data = self._open_data(source, runner, checkpoint, subsets)
        return TensorPath(data, *self._objective(data), self.tol, splits)

    def _finish_search(self, start: WarmStart) -> None:
        data, calibration, point = start
        self.alpha = list(calibration.objective.alphas)
        self._keep(self._fitter(data, self.tol, Checkpoint(None, {})).minimise(calibration, point))

    def _edge_table(self) -> pd.DataFrame:
        table = edge_table(self.psi_)
        return table if self._statistics is None else table.assign(**self._statistics)

    @property
    def _mean(self) -> Mean:
        return replace(self._regression, average=self.mean_)

    def _with_times(self, source: Source) -> Source:
        """New data, with `aligned["time"]` if the model has cycles."""
        cycles = self._regression.cycles
        if cycles is None or self._times is None:
            return source
        times = cycles.clock(source.array_axes[0].labels)
        if source.window is None and self._times.shape[1] > 1:  # windows that were cut by hand
            lags = self._times[0, : source.shape[1]] - self._times[0, 0]
            own = cycles.clock(source.axes[1].labels) if len(source) == 1 else None
            times = (
                own[np.newaxis]
                if own is not None
                else None
                if times is None
                else np.add.outer(times, lags)
            )
        if times is None:
            warnings.warn(
                f"The model has {cycles.describe()}, but the samples of {source.name} carry no "
                "times, so the average stands in. Give them a coordinate like the training data's.",
                stacklevel=3,
            )
        return source.aligning(time=times)

    def _given_times(self, times: Any, count: int) -> Array | None:
        """Shape (count or 1, steps or 1)."""
        cycles = self._regression.cycles
        if cycles is None or self._times is None:
            return None
        labels = np.atleast_1d(times)
        starts = cycles.clock(
            pd.to_datetime(labels).to_numpy() if labels.dtype.kind == "U" else labels
        )
        if starts is None or len(starts) not in (1, count):
            raise InputError(
                f"times must be 1 or {count} {'dates' if cycles.is_dated else 'numbers'}."
            )
        return np.add.outer(starts, self._times[0] - self._times[0, 0])

    def _operator(self, product: Callable[[Array], Array]) -> LinearOperator:
        shape, size = self.mean_.shape, self.mean_.size

        def apply(columns: Array) -> Array:
            tensors = np.asarray(columns, np.result_type(columns, np.float64)).T.reshape(-1, *shape)
            return product(tensors).reshape(-1, size).T

        return LinearOperator((size, size), apply, apply, apply, np.float64, apply)

    def _normal(self) -> TensorNormal:
        check_is_fitted(self)
        return TensorNormal(self.psi_, self.mean_, self._power)

    def _to_dataset(self) -> xr.Dataset:
        modes = [f"mode_{k}" for k in range(len(self.psi_))]
        content = xr.Dataset({"mean": (modes, self.mean_), "alpha": ("mode", self.alpha_)})
        for k, (mode, axis) in enumerate(zip(modes, self.axes_, strict=True)):
            content[f"psi_{k}"] = ((mode, f"{mode}_other"), self.psi_[k])
            content = content.assign_coords(axis_variables(axis, mode))
        drift = self._regression.snapshot()
        if (effects := drift["effects"]) is not None:
            first = modes[0] if effects.shape[1] == len(self.mean_) else "every_step"
            content["effects"] = (("effect", first, *modes[1:]), effects)
        if self._times is not None:
            content["times"] = (("sample", "sample_step"), self._times)
            content.attrs["cycles"] = drift["cycles"]
        if self._pair_scales is not None:
            content["pair_scales"] = ("pair", self._pair_scales)
        if self._statistics is not None:
            content = content.assign(
                {f"edge_{c}": ("edge", self._statistics[c].values) for c in COLUMNS}
            )
            content.attrs["effective_samples"] = self.effective_samples_
        return content.assign_attrs(scale=self.scale_, mode_names=[a.name for a in self.axes_])

    def _read_dataset(self, content: xr.Dataset) -> None:
        names = content.attrs["mode_names"]
        self.psi_ = [content[f"psi_{k}"].to_numpy() for k in range(len(names))]
        self.mean_, self.alpha_ = content["mean"].to_numpy(), content["alpha"].to_numpy()
        self.scale_ = content.attrs["scale"]
        effects, self._times, self._pair_scales = (
            content[name].to_numpy() if name in content else None
            for name in ("effects", "times", "pair_scales")
        )
        drift = {"mean": self.mean_, "effects": effects, "cycles": content.attrs.get("cycles")}
        self._regression = Mean.from_snapshot(drift | {"used share": 0.0})
        if "effective_samples" in content.attrs:
            self.effective_samples_ = content.attrs["effective_samples"]
            self._statistics = pd.DataFrame({c: content[f"edge_{c}"].values for c in COLUMNS})
        self._set_axes(tuple(stored_axis(content, f"mode_{k}", n) for k, n in enumerate(names)))


def dense_source(X: Any) -> Source:
    source = open_source(X)
    if source.is_sparse:
        raise InputError(
            f"{source.name} is sparse, and a tensor model needs dense, continuous data. "
            "For counts, use SquareRootGraphicalModel."
        )
    return source
