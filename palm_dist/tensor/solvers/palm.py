"""SG-PALM: Algorithm 1 of Wang and Hero (2021). Each update of one factor is one pass.

1. The chunks' tasks and a tree give the mode's gradient.
2. One task backtracks until the quadratic bound holds, and takes the proximal step. With the other
   modes held, Q changes by sym(S_k step), so this reads no data.
3. Each sweep starts from the smallest of the modes' Barzilai–Borwein lengths in the last one.

Gradients are divided by m_k, which makes the modes' step lengths comparable.
"""

from dataclasses import dataclass, replace

import numpy as np

from palm_dist.arrays import Array
from palm_dist.penalties import soft_threshold
from palm_dist.tensor.algebra.modes import symmetric
from palm_dist.tensor.solvers.objective import Objective
from palm_dist.tensor.solvers.protocols import Data, Standing


@dataclass(frozen=True)
class Sweep:
    """The state before the update of `mode`.

    Attributes
    ----------
    product
        Q; each mode's part lacks the `steps` that the other modes have taken since its update.
    residuals, lengths
        For each mode, as its last update found them.
    is_exact
        Whether `product` and the residual are those of the current point.
    """

    standing: Standing
    product: Array
    steps: list[Array | None]
    residuals: list[float]
    lengths: list[float]
    first_length: float = 1.0
    mode: int = 0
    is_exact: bool = True


class PalmSolver:
    def begin(self, data: Data, objective: Objective, tol: float, warm: Sweep | None) -> Sweep:
        layout = objective.layout
        if warm is None:
            return data.run("begin", exact_sweep, data.grams, objective, layout.identity())
        product = layout.split(warm.product)
        return data.run("begin", exact_sweep, product, objective, warm.standing.point)

    def step(self, data: Data, objective: Objective, tol: float, state: Sweep) -> Sweep:
        mode, point = state.mode, state.standing.point
        if mode == 0 and state.standing.residual <= tol:
            # Each mode's residual was taken at another point; confirm them at this one.
            factors, modes = objective.layout.split(point), range(len(state.steps))
            following: Sweep = data.product(
                "confirm", factors, modes, 0.0, exact_sweep, objective, point
            )
            # The value is carried along exactly; taken afresh, it could seem to rise by rounding.
            standing = following.standing._replace(value=state.standing.value)
            return replace(following, standing=standing, first_length=state.first_length)
        others = [None if k == mode else step for k, step in enumerate(state.steps)]
        arguments = (objective, data.grams[mode], state)
        updated: Sweep = data.product(
            f"mode{mode}", others, [mode], tol / 10, update_mode, *arguments
        )
        return updated

    def is_done(self, state: Sweep, tol: float) -> bool:
        return state.is_exact and state.standing.residual <= tol


def exact_sweep(product: list[Array], objective: Objective, point: Array) -> Sweep:
    current, modes = objective.at(point, objective.layout.join(product)), len(product)
    standing = Standing(point, current.value, current.residual)
    return Sweep(standing, current.product, [None] * modes, current.residuals, [np.inf] * modes)


def update_mode(change: list[Array], objective: Objective, gram: Array, state: Sweep) -> Sweep:
    mode, layout = state.mode, objective.layout
    part, fibres = layout.slices[mode], layout.fibres[mode]
    product = state.product.copy()
    product[part] += change[0].ravel()
    current = objective.at(state.standing.point, product)

    length = state.first_length / fibres
    while True:  # a short enough step is zero, and passes
        point, product = current.point.copy(), current.product.copy()
        moved = point[part] - length * current.gradient[part]
        point[part] = soft_threshold(moved, length * current.weights[part])
        step = point[part] - current.point[part]
        product[part] += symmetric(gram @ step.reshape(gram.shape)).ravel()
        following = objective.at(point, product)
        rise, size = following.rise_from(current), float(step @ step)
        if rise <= min(0.0, current.tangent_rise(point) + size / (2 * length)):
            break
        length /= 2

    steps, residuals, lengths = list(state.steps), list(state.residuals), list(state.lengths)
    curvature = float(step @ (following.gradient[part] - current.gradient[part]))
    steps[mode], residuals[mode] = step.reshape(gram.shape), current.residuals[mode]
    lengths[mode] = fibres * size / curvature if curvature > 0 else np.inf
    is_last = mode == len(steps) - 1
    return Sweep(
        Standing(point, state.standing.value + rise, max(residuals)),
        product,
        steps,
        residuals,
        lengths,
        first_length=min(lengths) if is_last and min(lengths) < np.inf else state.first_length,
        mode=0 if is_last else mode + 1,
        is_exact=False,
    )
