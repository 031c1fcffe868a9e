"""What the tensor models have in common as estimators."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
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
from palm_dist.io.source import Axis, Source
from palm_dist.io.store.checkpoint import Checkpoint
from palm_dist.model.base import GraphicalModel, root_seed
from palm_dist.model.path import Path
from palm_dist.penalties import PENALTIES, penalty_named
from palm_dist.tensor import queries
from palm_dist.tensor.data.passes import TensorData, require_memory
from palm_dist.tensor.distribution import TensorNormal, checked_factors, equal_smallest_eigenvalues
from palm_dist.tensor.edges import edge_table
from palm_dist.tensor.fit.default_alpha import given_alphas
from palm_dist.tensor.fit.fitter import Fitter
from palm_dist.tensor.fit.path import TensorPath, WarmStart
from palm_dist.tensor.solvers.barriers import Barrier
from palm_dist.tensor.solvers.driver import Run, Solver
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
    mean_ : ndarray, shape (d_1, …, d_K)
    scale_ : float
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
    _has_modes = True
    _job: ClassVar[str]
    _power: ClassVar[int]
    _data_class: ClassVar[type[TensorData]]

    def fit(self, X: Any, y: None = None) -> Self:
        """Fit to `X` of shape (N, d_1, …, d_K): anything that `open_source` takes."""
        source = self._open_source(X)
        checkpoint = self._open_checkpoint(source)
        with Runner() as runner:
            data = self._open_data(self._open_passes(source, runner, checkpoint), checkpoint)
            fitter = self._fitter(data, self.tol, checkpoint)
            self._keep(data, *fitter.minimise(self._objective(data)))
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

    def factors(self) -> dict[str | int, pd.DataFrame]:
        """`psi_` as labelled tables, by mode."""
        check_is_fitted(self)
        return {
            axis.name or k: pd.DataFrame(factor, *[axis.labels_or_positions()] * 2)
            for k, (axis, factor) in enumerate(zip(self.axes_, self.psi_, strict=True))
        }

    def sample(self, n_samples: int = 1, random_state: Any = None, *, lazy: bool = False) -> Any:
        """Exact draws, of shape (n_samples, d_1, …, d_K).

        `lazy` gives the same draws as a dask array, which may be larger than memory.
        """
        require_count("n_samples", n_samples)
        samples = queries.lazy_samples(self._normal(), n_samples, root_seed(random_state))
        return samples if lazy else queries.computed(samples)

    def score_samples(self, X: Any) -> Array:
        """The exact log-density of each sample."""
        source = dense_source(X)
        self._require_same_axes(source)
        return queries.log_densities(self._normal(), source)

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
        return source

    @abstractmethod
    def _barrier(self) -> Callable[[list[Array]], Barrier]: ...

    def _solver(self) -> Solver:
        return SurrogateSolver()

    def _open_passes(
        self, source: Source, runner: Runner, checkpoint: Checkpoint, n_subsets: int = 0
    ) -> Passes:
        require_memory(source, runner, n_subsets)
        return Passes(source, runner, checkpoint=checkpoint)

    def _open_data(
        self, passes: Passes, checkpoint: Checkpoint, subsets: list[Subset | None] | None = None
    ) -> TensorData:
        return self._data_class(passes, self.center, checkpoint, subsets)

    def _objective(self, data: TensorData) -> Objective:
        alphas = given_alphas(self.alpha, len(data.grams))
        alphas = data.noise_alphas if alphas is None else alphas
        terms = self._barrier(), data.data_term(0)
        return Objective(data.packing, *terms, alphas.tolist(), PENALTIES[self.penalty])

    def _fitter(self, data: TensorData, tol: float, checkpoint: Checkpoint) -> Fitter:
        return Fitter(self._job, self._solver(), data, tol, self.max_passes, checkpoint)

    def _keep(self, data: TensorData, run: Run, history: dict[str, list[float]]) -> None:
        """Set the fitted attributes."""
        self.psi_ = data.run("gauge", equal_smallest_eigenvalues, data.factors(run.point))
        self.alpha_ = np.array(run.goal.objective.alphas)
        self.mean_, self.scale_ = data.mean, data.scale
        self.n_passes_, self.history_ = data.passes.count, pd.DataFrame(history)
        self._set_axes(data.passes.source.axes[1:])
        self.converged_ = run.has_converged
        if not self.converged_:
            other = "" if self._solver() == SurrogateSolver() else ", or use solver='surrogate'"
            remedy = STALLED if run.is_finished else f"Raise max_passes{other}."
            self._warn_unconverged(run.state.progress.residual, remedy)

    def _open_path(self, source: Source, runner: Runner, splits: list[Split]) -> Path:
        checkpoint, subsets = self._open_checkpoint(source), [split.train for split in splits[1:]]
        passes = self._open_passes(source, runner, checkpoint, len(subsets))
        data = self._open_data(passes, checkpoint, subsets)
        return TensorPath(data, self._objective(data), self.tol, splits)

    def _finish_search(self, start: WarmStart) -> None:
        data, objective, point, pilot = start
        self.alpha = list(objective.alphas)
        fitter = self._fitter(data, self.tol, Checkpoint(None, {}))
        self._keep(data, *fitter.minimise(objective, point, pilot))

    def _edge_table(self) -> pd.DataFrame:
        return edge_table(self.psi_)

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
        return content.assign_attrs(scale=self.scale_, mode_names=[a.name for a in self.axes_])

    def _read_dataset(self, content: xr.Dataset) -> None:
        names = content.attrs["mode_names"]
        self.psi_ = [content[f"psi_{k}"].to_numpy() for k in range(len(names))]
        self.mean_, self.alpha_ = content["mean"].to_numpy(), content["alpha"].to_numpy()
        self.scale_ = content.attrs["scale"]
        self._set_axes(tuple(stored_axis(content, f"mode_{k}", n) for k, n in enumerate(names)))


def dense_source(X: Any) -> Source:
    source = open_source(X)
    if source.is_sparse:
        raise InputError(
            f"{source.name} is sparse, and a tensor model needs dense, continuous data. "
            "For counts, use SquareRootGraphicalModel."
        )
    return source
