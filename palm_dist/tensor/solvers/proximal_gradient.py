"""Minimise F with a stand-in for Q, touching no data."""

from collections.abc import Callable

import numpy as np

from palm_dist.arrays import Array
from palm_dist.tensor.solvers.objective import Iterate
from palm_dist.tensor.solvers.preconditioners import (
    STIFFNESS,
    DiagonalMetric,
    Metric,
    SpectralMetric,
)
from palm_dist.tensor.solvers.quadratic import Surrogate

MOST_STEPS = 200
# Barzilai–Borwein steps in the diagonal metric do best if F may rise to its worst of this many.
MEMORY = 5
# Diagonal steps go on while this many of them cut the residual by this factor, and none has to be
# shorter than this. One spectral step gains about that factor, and costs about as much as they do.
PATIENCE, GAIN, SHORTEST = 10, 3.0, 0.05
# A step keeps this share of the barrier's margin. Steps that start much nearer to the boundary than
# the optimum lies are short, and many of them are needed to get away again.
KEPT_MARGIN = 0.35


def descend(
    start: Iterate,
    surrogate: Surrogate,
    quadratic: Callable[[Array], Array],
    tol: float,
    is_stiff: bool,
) -> tuple[Iterate, bool]:
    """Proximal steps of Barzilai–Borwein length from `start`, until the residual is within `tol`.

    Parameters
    ----------
    quadratic
        The stand-in for Q, which is applied to steps from `start`.
    is_stiff
        Whether the problem is known to need the spectral metric.

    Returns
    -------
    The last iterate, and `is_stiff` for the next call.
    """
    current, length, moved = start, 1.0, np.inf
    levels, residuals = [0.0], [start.residual]
    identity_product = surrogate.layout.join(surrogate.grams)
    metric: Metric | None = None
    while residuals[-1] > tol and len(residuals) <= MOST_STEPS:
        if surrogate.has_run_away(current.point):
            break
        is_slow = min(residuals) * GAIN > min(residuals[:-PATIENCE], default=np.inf)
        if not is_stiff and (is_slow or length < SHORTEST):
            is_stiff, length, moved = True, 1.0, np.inf
        if metric is None or moved > (0.2 if is_stiff else 1.0):
            metric, moved = _metric_at(current, surrogate, is_stiff, metric), 0.0
        target = metric.proximal_step(
            current.point, length * current.gradient, length * current.weights
        )
        following = line_search(
            current,
            target,
            quadratic(target - current.point),
            allowance=0.0 if is_stiff else max(levels[-MEMORY:]) - levels[-1],
            identity_product=identity_product if is_stiff else None,
        )
        if following is None:
            break
        step = following.point - current.point
        curvature = float(step @ (following.gradient - current.gradient))
        length = metric.squared_norm(step) / curvature if curvature > 0 else 1.0
        # The barrier is self-concordant: its Hessian holds while this length stays small.
        moved += max(0.0, curvature - float(step @ (following.product - current.product))) ** 0.5
        if is_stiff:
            length = 1.0 if moved > 1 else float(np.clip(length, 0.01, 10))
        else:
            levels.append(levels[-1] + following.rise_from(current))
        residuals.append(following.residual)
        current = following
    return current, is_stiff


def _metric_at(
    current: Iterate, surrogate: Surrogate, is_stiff: bool, last: Metric | None
) -> Metric:
    if is_stiff:
        stiffness = last.stiffness if isinstance(last, SpectralMetric) else STIFFNESS
        return SpectralMetric(surrogate, current.barrier.curvature(), stiffness)
    modes = zip(*map(surrogate.layout.split, (current.gradient, current.product)), strict=True)
    return DiagonalMetric(surrogate, [total.diagonal() - q.diagonal() for total, q in modes])


def line_search(
    current: Iterate,
    target: Array,
    step_product: Array,
    *,
    allowance: float = 0.0,
    identity_product: Array | None = None,
    kept_margin: float = KEPT_MARGIN,
) -> Iterate | None:
    """Halve the step to `target` until F falls enough, or rises by less than `allowance`.

    Parameters
    ----------
    step_product
        Q(`target` − `current.point`).
    identity_product
        Q(I). With it, a step that nears the boundary is lifted by a multiple of I, which keeps
        its sparsity. A long step turns the lowest eigenvector, and that alone can cross the
        boundary; to shorten it for the sake of one eigenvalue would slow all the others.

    Returns
    -------
    None if no length will do.
    """
    objective, margin = current.objective, current.barrier.margin
    promised = min(0.0, current.tangent_rise(target))
    point, product = target, current.product + step_product
    for halvings in range(30):
        trial = objective.at(point, product)
        if trial.barrier.margin < kept_margin * margin and identity_product is not None:
            lack = margin / 2 - trial.barrier.margin
            lift = max(lack, lack / 10 - trial.barrier.margin)  # a wide miss asks for more room
            lifted = point + lift * objective.layout.identity()
            trial = objective.at(lifted, product + lift * identity_product)
        enough = allowance + 1e-4 * promised / 2**halvings
        if trial.barrier.margin > kept_margin * margin and trial.rise_from(current) <= enough:
            return trial
        point, product = (point + current.point) / 2, (product + current.product) / 2
    return None
