"""`SylvesterGraphicalModel`."""

from collections.abc import Callable, Sequence
from typing import Any

from palm_dist.arrays import Array
from palm_dist.errors import require_choice
from palm_dist.io.paths import PathLike
from palm_dist.io.source import Source
from palm_dist.model.settings import NoiseMultiple
from palm_dist.tensor.data.problem import Problem
from palm_dist.tensor.dense.sylvester import SylvesterProblem
from palm_dist.tensor.estimator import TensorGraphicalModel
from palm_dist.tensor.solvers.barriers import Barrier, LogDeterminant, LogDiagonal
from palm_dist.tensor.solvers.driver import Solver
from palm_dist.tensor.solvers.palm import PalmSolver
from palm_dist.tensor.solvers.surrogate import SurrogateSolver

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
    cycles : "auto", False, or terms
        "auto" removes the trend and the cycles that the samples show, with or without dates. Terms
        are "trend", "daily", "weekends", "weekly", "yearly", spans such as "12h", or numbers of
        steps. A size may follow, as in "daily:5" for five harmonics or "trend:4" for a spline.
    rescale : "auto", bool, or modes
        Give each slice of a mode its own scale: where the data call for it, in no mode, in all but
        the lags of windows, or in those named or numbered.
    tol : float
        Stop when every entry of the smallest subgradient in B_k, over m_k, is within this.
    max_passes : int
        Stop, with a warning, when the solver has read the data this many times.
    checkpoint : path or URL, optional
        A folder where progress is saved after every pass. The same call resumes from it.

    See `TensorGraphicalModel` for the attributes.

    References
    ----------
    .. [1] Wang, Y., Jang, B. and Hero, A. (2020). The Sylvester graphical lasso (SyGlasso).
       AISTATS 23.
    .. [2] Wang, Y. and Hero, A. (2021). SG-PALM: a fast physically interpretable tensor graphical
       model. ICML 38.
    """

    _job, _power = "Sylvester fit", SylvesterProblem.power

    def __init__(
        self,
        alpha: str | float | Sequence[float] | NoiseMultiple = "auto",
        *,
        penalty: str = "l1",
        loss: str = "likelihood",
        solver: str = "surrogate",
        center: bool = True,
        cycles: Any = "auto",
        rescale: Any = "auto",
        tol: float = 1e-6,
        max_passes: int = 5000,
        checkpoint: PathLike | None = None,
    ) -> None:
        super().__init__(
            alpha,
            penalty=penalty,
            center=center,
            cycles=cycles,
            rescale=rescale,
            tol=tol,
            max_passes=max_passes,
            checkpoint=checkpoint,
        )
        self.loss = loss
        self.solver = solver

    def _open_source(self, X: Any) -> Source:
        require_choice("loss", self.loss, LOSSES)
        require_choice("solver", self.solver, SOLVERS)
        return super()._open_source(X)

    def _problem(self) -> type[Problem]:
        return SylvesterProblem

    def _barrier(self) -> Callable[[list[Array]], Barrier]:
        return LOSSES[self.loss]

    def _solver(self) -> Solver:
        return SOLVERS[self.solver]
