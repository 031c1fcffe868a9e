"""`SylvesterGraphicalModel`."""

from collections.abc import Callable, Sequence
from typing import Any

import dask.array as da
import numpy as np

from palm_dist.arrays import Array
from palm_dist.errors import require_choice, require_count
from palm_dist.io.labels import labelled
from palm_dist.io.paths import PathLike
from palm_dist.io.source import Axis, Source, mode_position
from palm_dist.tensor import queries
from palm_dist.tensor.estimator import TensorGraphicalModel, dense_source
from palm_dist.tensor.solvers.barriers import Barrier, LogDeterminant, LogDiagonal
from palm_dist.tensor.solvers.driver import Solver
from palm_dist.tensor.solvers.palm import PalmSolver
from palm_dist.tensor.solvers.surrogate import SurrogateSolver
from palm_dist.tensor.sylvester.data import SylvesterData
from palm_dist.tensor.sylvester.forecast import Forecaster

LOSSES: dict[str, Callable[[list[Array]], Barrier]] = {
    "likelihood": LogDeterminant,
    "pseudolikelihood": LogDiagonal,
}
SOLVERS: dict[str, Solver] = {"surrogate": SurrogateSolver(), "palm": PalmSolver()}


class SylvesterGraphicalModel(TensorGraphicalModel):
    """One sparse graph per mode of a tensor.

    Σ_k (X − mean) ×_k Ψ_k is white noise, so the precision matrix is Ω = (Ψ_1 ⊕ … ⊕ Ψ_K)².
    With Y = (X − `mean_`) / `scale_`, B_k = `scale_` · Ψ_k and m_k = d / d_k, the fit minimises

        barrier(B) + 1/(2n) Σ_samples ‖Σ_k Y ×_k B_k‖² + Σ_k m_k Σ_{i≠j} P(B_k[i,j]; α_k)

    Parameters
    ----------
    alpha : "auto", float, or one float per mode
        The penalty's strength, which has no unit. "auto" puts each pair's above its noise.
    penalty : "l1", "scad" or "mcp"
        P. The last two start from the ℓ1 solution, and do not shrink strong edges.
    loss : "likelihood" or "pseudolikelihood"
        The barrier: −log det(⊕B_k), or the SG-PALM paper's −Σ log diag(⊕B_k).
    solver : "surrogate" or "palm"
        The first needs about ten passes over the data. The second is the paper's algorithm.
    center : bool
        Remove each entry's mean over the samples; with one sample, the grand mean.
    cycles : "auto", False, or periods
        "auto" removes a trend and daily, weekly and yearly cycles, where dated samples show them.
        Periods are "trend", "daily", "weekly", "yearly", spans such as "12h", or numbers of steps.
    tol : float
        Stop when every entry of the smallest subgradient in B_k, over m_k, is within this.
    max_passes : int
        Stop, with a warning, after this many reads of the data.
    checkpoint : path or URL, optional
        A folder where progress is saved after every pass. The same call resumes from it.

    See `TensorGraphicalModel` for the attributes.
    """

    _job, _power, _data_class = "Sylvester fit", SylvesterData.power, SylvesterData

    def __init__(
        self,
        alpha: str | float | Sequence[float] = "auto",
        *,
        penalty: str = "l1",
        loss: str = "likelihood",
        solver: str = "surrogate",
        center: bool = True,
        cycles: Any = "auto",
        tol: float = 1e-6,
        max_passes: int = 5000,
        checkpoint: PathLike | None = None,
    ) -> None:
        self.alpha = alpha
        self.penalty = penalty
        self.loss = loss
        self.solver = solver
        self.center = center
        self.cycles = cycles
        self.tol = tol
        self.max_passes = max_passes
        self.checkpoint = checkpoint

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

    def _open_source(self, X: Any) -> Source:
        require_choice("loss", self.loss, LOSSES)
        require_choice("solver", self.solver, SOLVERS)
        return super()._open_source(X)

    def _barrier(self) -> Callable[[list[Array]], Barrier]:
        return LOSSES[self.loss]

    def _solver(self) -> Solver:
        return SOLVERS[self.solver]
