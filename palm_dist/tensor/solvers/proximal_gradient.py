"""Minimise F with a stand-in for Q, touching no data.

The steps are those of SpaRSA (Wright, Nowak and Figueiredo 2009), with a preconditioner.
"""

from collections.abc import Callable

import numpy as np

from palm_dist.arrays import Array
from palm_dist.tensor.algebra.machine import ROUNDING
from palm_dist.tensor.solvers.degeneracy import exact_dependence
from palm_dist.tensor.solvers.objective import Iterate
from palm_dist.tensor.solvers.preconditioners import (
    FIRST_RHO_SCALE,
    DiagonalPreconditioner,
    NewtonPreconditioner,
    Preconditioner,
)
from palm_dist.tensor.solvers.quadratic import Surrogate

MOST_STEPS = 200
# Barzilai–Borwein steps do best, if they are diagonal, where F may rise to its worst of this many.
MEMORY = 5
# Diagonal steps go on while this many of them cut the residual by this factor, and none has to be
# shorter than this. One spectral step gains about that factor, and costs about as much as they do.
PATIENCE, REDUCTION, SHORTEST = 10, 3.0, 0.05
# A step keeps this share of the barrier's margin. Steps that start much nearer to the boundary than
# the optimum lies are short, and many of them are needed to get away again.
KEPT_MARGIN = 0.35
# The barrier's Hessian holds over steps this long in its own norm; its diagonal holds up to 1.
STEADY = 0.2
# Armijo's share of the predicted decrease.
ARMIJO = 1e-4


def descend(
    start: Iterate,
    surrogate: Surrogate,
    quadratic: Callable[[Array], Array],
    tol: float,
    ill_conditioned: bool,
    most_steps: int = MOST_STEPS,
) -> tuple[Iterate, bool]:
    """Proximal steps of Barzilai–Borwein length from `start`, until the residual is within `tol`.

    Parameters
    ----------
    quadratic
        The stand-in for Q, which is applied to steps from `start`.
    ill_conditioned
        Whether the problem is known to need the spectral preconditioner.

    Returns
    -------
    The last iterate, and `ill_conditioned` for the next call.
    """
    current, length, moved = start, 1.0, np.inf
    levels, residuals = [0.0], [start.residual]
    identity_product = surrogate.packing.join(surrogate.grams)
    preconditioner: Preconditioner | None = None
    multipliers: Array | None = None
    while residuals[-1] > tol and len(residuals) <= most_steps:
        if surrogate.has_run_away(current.point):
            break
        if len(residuals) % PATIENCE == 1 and exact_dependence(
            surrogate.data_grams, surrogate.packing.split(current.weights)
        ):
            break
        is_slow = min(residuals) * REDUCTION > min(residuals[:-PATIENCE], default=np.inf)
        if not ill_conditioned and (is_slow or length < SHORTEST):
            ill_conditioned, length, moved = True, 1.0, np.inf
        if preconditioner is None or moved > (STEADY if ill_conditioned else 1.0):
            preconditioner, moved = (
                _preconditioner_at(
                    current, surrogate, ill_conditioned, preconditioner, multipliers
                ),
                0.0,
            )
        target = preconditioner.proximal_step(
            current.point, length * current.gradient, length * current.weights
        )
        following = line_search(
            current,
            target,
            quadratic(target - current.point),
            allowance=0.0 if ill_conditioned else max(levels[-MEMORY:]) - levels[-1],
            identity_product=identity_product if ill_conditioned else None,
        )
        if following is None:
            break
        step = following.point - current.point
        curvature = float(step @ (following.gradient - current.gradient))
        length = preconditioner.squared_norm(step) / curvature if curvature > 0 else 1.0
        # The barrier is self-concordant: its Hessian holds while this length stays small.
        moved += max(0.0, curvature - float(step @ (following.product - current.product))) ** 0.5
        if ill_conditioned:
            length = 1.0 if moved > 1 else length
            if moved > STEADY:
                steps = surrogate.packing.split(target - current.point)
                multipliers = following.barrier.multipliers_after(
                    current.barrier, multipliers, steps
                )
        else:
            levels.append(levels[-1] + following.rise_from(current))
        residuals.append(following.residual)
        current = following
    return current, ill_conditioned


def _preconditioner_at(
    current: Iterate,
    surrogate: Surrogate,
    ill_conditioned: bool,
    last: Preconditioner | None,
    multipliers: Array | None,
) -> Preconditioner:
    if ill_conditioned:
        rho_scale = last.rho_scale if isinstance(last, NewtonPreconditioner) else FIRST_RHO_SCALE
        return NewtonPreconditioner(surrogate, current.barrier.curvature(multipliers), rho_scale)
    modes = zip(
        *map(surrogate.packing.split, (current.gradient, current.data_gradient)), strict=True
    )
    return DiagonalPreconditioner(
        surrogate, [total.diagonal() - q.diagonal() for total, q in modes]
    )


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
    predicted = min(0.0, current.tangent_rise(target))
    point, product, share = target, current.product + step_product, 1.0
    while share > ROUNDING:
        trial = objective.at(point, product)
        if trial.barrier.margin < kept_margin * margin and identity_product is not None:
            lack = margin / 2 - trial.barrier.margin
            lift = max(lack, lack / 10 - trial.barrier.margin)  # a wide miss asks for more room
            lifted = point + lift * objective.packing.identity()
            trial = objective.at(lifted, product + lift * identity_product)
        enough = allowance + ARMIJO * predicted * share
        if trial.barrier.margin > kept_margin * margin and trial.rise_from(current) <= enough:
            return trial
        point, product = (point + current.point) / 2, (product + current.product) / 2
        share /= 2
    return None
