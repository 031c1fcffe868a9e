"""`SylvesterGraphicalModel`."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
from scipy.sparse.linalg import LinearOperator
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from palm_dist.arrays import Array
from palm_dist.engine.runner import Runner
from palm_dist.engine.subsets import Split
from palm_dist.errors import InputError, require_choice, require_count
from palm_dist.io.labels import axis_variables, labelled, stored_axis
from palm_dist.io.open import open_source
from palm_dist.io.paths import PathLike
from palm_dist.io.source import Axis, Source, mode_position
from palm_dist.io.store.checkpoint import Checkpoint
from palm_dist.model.base import GraphicalModel, root_seed
from palm_dist.model.path import Path
from palm_dist.penalties import PENALTIES, penalty_named
from palm_dist.tensor import queries
from palm_dist.tensor.data.passes import TensorData
from palm_dist.tensor.edges import edge_table
from palm_dist.tensor.factors import checked_factors
from palm_dist.tensor.fit.default_alpha import given_alphas
from palm_dist.tensor.fit.path import SylvesterPath
from palm_dist.tensor.solvers.barriers import BARRIERS
from palm_dist.tensor.solvers.driver import SOLVERS, minimise
from palm_dist.tensor.solvers.objective import Objective
from palm_dist.tensor.solvers.surrogate import Round
from palm_dist.tensor.sylvester.distribution import SylvesterNormal, equal_smallest_eigenvalues
from palm_dist.tensor.sylvester.forecast import Forecaster

STALLED = (
    "More passes would not help: tol is below rounding, or the data hold an exact linear "
    "dependence, which only a larger alpha or penalty='l1' keeps in check."
)


class SylvesterGraphicalModel(GraphicalModel):
    """One sparse graph per mode of a tensor.

    Σ_k (X − mean) ×_k Ψ_k is white noise, so the precision matrix is Ω = (Ψ_1 ⊕ … ⊕ Ψ_K)².
    With Y = (X − `mean_`) / `scale_`, B_k = `scale_` · Ψ_k and m_k = d / d_k, the fit minimises

        barrier(B) + 1/(2n) Σ_samples ‖Σ_k Y ×_k B_k‖² + Σ_k m_k Σ_{i≠j} P(B_k[i,j]; α_k)

    Parameters
    ----------
    alpha : "auto", float, or one float per mode
        The penalty's strength, which has no unit. "auto" is a little above the noise.
    penalty : "l1", "scad" or "mcp"
        P. The last two start from the ℓ1 solution, and do not shrink strong edges.
    loss : "likelihood" or "pseudolikelihood"
        The barrier: −log det(⊕B_k), or the SG-PALM paper's −Σ log diag(⊕B_k).
    solver : "surrogate" or "palm"
        The first needs about ten passes over the data. The second is the paper's algorithm.
    center : bool
        Remove each entry's mean over the samples; with one sample, the grand mean.
    tol : float
        Stop when every entry of the smallest subgradient in B_k, over m_k, is within this.
    max_passes : int
        Stop, with a warning, after this many reads of the data.
    checkpoint : path or URL, optional
        A folder where progress is saved after every pass. The same call resumes from it.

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
    _has_modes = True

    def __init__(
        self,
        alpha: str | float | Sequence[float] = "auto",
        *,
        penalty: str = "l1",
        loss: str = "likelihood",
        solver: str = "surrogate",
        center: bool = True,
        tol: float = 1e-6,
        max_passes: int = 5000,
        checkpoint: PathLike | None = None,
    ) -> None:
        self.alpha = alpha
        self.penalty = penalty
        self.loss = loss
        self.solver = solver
        self.center = center
        self.tol = tol
        self.max_passes = max_passes
        self.checkpoint = checkpoint

    def fit(self, X: Any, y: None = None) -> Self:
        """Fit to `X` of shape (N, d_1, …, d_K): anything that `open_source` takes."""
        source = self._open_source(X)
        checkpoint = self._open_checkpoint(source)
        with Runner() as runner:
            self._fit_data(TensorData(source, runner, self.center, checkpoint), checkpoint)
        return self

    @classmethod
    def from_parameters(cls, psi: Sequence[Any], mean: Any = 0.0) -> Self:
        """The model with these factors: symmetric matrices whose Kronecker sum is not singular."""
        model = cls()
        model.psi_ = equal_smallest_eigenvalues(checked_factors(psi))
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

    def forecast(
        self, past: Any, mode: int | str = 0, *, steps: int | None = None, return_std: bool = False
    ) -> Any:
        """The last frame along `mode`, given the frames before it.

        Parameters
        ----------
        past : shape (n, d_1, …, d_mode − 1, …, d_K)
            Anything that `open_source` takes.
        mode
            The position, or the name, of the mode along which to forecast.
        steps
            Roll the forecast this many frames ahead. They lie along `mode`'s axis.
        return_std
            Also return the standard deviation, in the same shape.

        Returns
        -------
        A DataArray if `past` has named dimensions. The values are a lazy dask array unless `past`
        is in memory.
        """
        normal, source, k = self._normal(), dense_source(past), mode_position(self.axes_, mode)
        require_count("steps", 1 if steps is None else steps)
        axes = list(self.axes_)
        size, name, labels = axes[k]
        # Numbers and dates along the mode move on with time; names must stay as they were.
        names_stay = labels is not None and labels.dtype.kind in "OU"
        axes[k] = Axis(size - 1, name, labels[:-1] if labels is not None and names_stay else None)
        self._require_same_axes(source, tuple(axes))
        forecaster = Forecaster(normal, k)
        mean = queries.lazy_forecast(forecaster, source, k, steps or 1)
        results: list[Any] = [queries.computed(mean) if source.in_memory else mean]
        if return_std:
            spread = forecaster.standard_deviation(steps or 1)
            if source.in_memory:
                results.append(np.broadcast_to(spread, mean.shape).copy())
            else:
                results.append(da.broadcast_to(spread, mean.shape, mean.chunks))
        if any(axis.name for axis in source.axes[1:]):
            axes = list(source.axes)
            axes[k + 1] = Axis(steps or 1, "step", np.arange(1, (steps or 1) + 1))
            names = ("forecast", "standard_deviation")
            results = [labelled(r, axes, n) for r, n in zip(results, names, strict=False)]
        if steps is None:
            results = [result[(slice(None),) * (k + 1) + (0,)] for result in results]
        return tuple(results) if return_std else results[0]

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
        require_choice("loss", self.loss, BARRIERS)
        require_choice("solver", self.solver, SOLVERS)
        if self.center not in (True, False):
            raise InputError(f"center must be True or False; got {self.center!r}.")
        return source

    def _objective(self, data: TensorData) -> Objective:
        alphas = given_alphas(self.alpha, len(data.grams))
        alphas = data.noise_alphas if alphas is None else alphas
        return Objective(data.layout, self.loss, alphas.tolist(), PENALTIES[self.penalty])

    def _fit_data(
        self, data: TensorData, checkpoint: Checkpoint, warm: Round | None = None
    ) -> None:
        objective, solver = self._objective(data), SOLVERS[self.solver]
        run = minimise(solver, data, objective, self.tol, self.max_passes, checkpoint, warm)
        point, _, residual = run.state.standing
        self.psi_ = data.run(
            "gauge", equal_smallest_eigenvalues, data.layout.split(point / data.scale)
        )
        self.alpha_, self.mean_, self.scale_ = np.array(objective.alphas), data.mean, data.scale
        self.n_passes_, self.history_ = data.passes.count, pd.DataFrame(run.history)
        self._set_axes(data.passes.source.axes[1:])
        self.converged_ = run.is_finished and residual <= self.tol
        if run.is_finished and not self.converged_:
            self._warn_unconverged(residual, STALLED)
        elif not self.converged_:
            other = ", or use solver='surrogate'" if self.solver == "palm" else ""
            self._warn_unconverged(residual, f"Raise max_passes{other}.")

    def _open_path(self, source: Source, runner: Runner, splits: list[Split]) -> Path:
        checkpoint = self._open_checkpoint(source)
        subsets = [split.train for split in splits[1:]]
        data = TensorData(source, runner, self.center, checkpoint, subsets)

        def finish(alphas: list[float], warm: Round) -> Any:
            model = clone(self).set_params(alpha=alphas)
            model._fit_data(data, checkpoint, warm)
            return model

        return SylvesterPath(data, self._objective(data), self.tol, splits, finish)

    def _edge_table(self) -> pd.DataFrame:
        return edge_table(self.psi_)

    def _operator(self, product: Callable[[Array], Array]) -> LinearOperator:
        shape, size = self.mean_.shape, self.mean_.size

        def apply(columns: Array) -> Array:
            tensors = np.asarray(columns, np.result_type(columns, np.float64)).T.reshape(-1, *shape)
            return product(tensors).reshape(-1, size).T

        return LinearOperator((size, size), apply, apply, apply, np.float64, apply)

    def _normal(self) -> SylvesterNormal:
        check_is_fitted(self)
        return SylvesterNormal(self.psi_, self.mean_)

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
            f"{source.name} is sparse, and the Sylvester model needs dense, continuous data. "
            "For counts, use SquareRootGraphicalModel."
        )
    return source
