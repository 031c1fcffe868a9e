"""SG-PALM: Algorithm 1 of Wang and Hero (2021). Each update of one factor is one pass.

1. The chunks' tasks and a tree give the mode's gradient.
2. One task backtracks until the quadratic bound holds, and takes the proximal step. With the other
   modes held, Q changes by sym(S_k step), so this reads no data.
3. Each sweep starts from the smallest of the modes' Barzilai–Borwein lengths in the last one.

Gradients are divided by m_k, which makes the modes' step lengths comparable.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from palm_dist.arrays import Array
from palm_dist.penalties import soft_threshold
from palm_dist.tensor.algebra.modes import symmetric
from palm_dist.tensor.solvers.driver import ACCURACY, Progress, Run
from palm_dist.tensor.solvers.objective import Iterate, Objective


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

    progress: Progress
    product: Array
    steps: list[Array | None]
    residuals: list[float]
    lengths: list[float]
    first_length: float = 1.0
    mode: int = 0
    is_exact: bool = True


class ModeData(Protocol):
    """Standardised samples that give Q one mode at a time."""

    grams: list[Array]

    def product(
        self,
        label: str,
        factors: Sequence[Array | None],
        modes: Sequence[int],
        error: float,
        then: Callable[..., Any],
        *arguments: Any,
    ) -> Any:
        """One pass: Q(`factors`)_k for each of `modes`, to within `error` · m_k. None is zero.

        It ends with the task `then(products, *arguments)`.
        """

    def run(self, label: str, function: Callable[..., Any], *arguments: Any) -> Any:
        """Work that touches no data, on a worker if there are any."""


class PalmSolver:
    """It takes one run, on all the samples."""

    def begin(self, data: ModeData, runs: list[Run]) -> None:
        (run,) = runs
        objective = run.goal.objective
        point, product = objective.packing.identity(), data.grams
        if run.state is not None:
            point, product = run.point, objective.packing.split(run.state.product)
        run.state = data.run("begin", exact_sweep, product, objective, point)

    def step(self, data: ModeData, runs: list[Run]) -> None:
        (run,) = runs
        (objective, tol), state, mode = run.goal, run.state, run.state.mode
        if mode == 0 and state.progress.residual <= tol:
            # Each mode's residual was taken at another point; confirm them at this one.
            factors, modes = objective.packing.split(run.point), range(len(state.steps))
            exact = data.product("confirm", factors, modes, 0.0, exact_sweep, objective, run.point)
            # The value is carried along exactly; taken afresh, it could seem to rise by rounding.
            progress = exact.progress._replace(value=state.progress.value)
            run.state = replace(exact, progress=progress, first_length=state.first_length)
        else:
            others = [None if k == mode else step for k, step in enumerate(state.steps)]
            update = (update_mode, objective, data.grams[mode], state)
            run.state = data.product(f"mode{mode}", others, [mode], ACCURACY * tol, *update)

    def is_done(self, run: Run) -> bool:
        return bool(run.state.is_exact and run.state.progress.residual <= run.goal.tol)


def exact_sweep(product: list[Array], objective: Objective, point: Array) -> Sweep:
    current, modes = objective.at(point, objective.packing.join(product)), len(product)
    progress = Progress(point, current.value, current.residual)
    return Sweep(progress, current.product, [None] * modes, current.residuals, [np.inf] * modes)


def proximal_update(
    current: Iterate, mode: int, first_length: float, product: Callable[[Array], Array]
) -> tuple[Iterate, float, float]:
    """One mode's step, by backtracking: its end, F's rise, and its Barzilai–Borwein length.

    `product` gives Q of a step, at least in that mode.
    """
    objective = current.objective
    part, fibres = objective.packing.slices[mode], objective.packing.fibres[mode]
    length = first_length / fibres
    while True:  # a short enough step is zero, and passes
        point = current.point.copy()
        moved = point[part] - length * current.gradient[part]
        point[part] = soft_threshold(moved, length * current.weights[part])
        step = point - current.point
        following = objective.at(point, current.product + product(step))
        rise, size = following.rise_from(current), float(step[part] @ step[part])
        if not size or rise <= min(0.0, current.tangent_rise(point) + size / (2 * length)):
            break
        length /= 2
    curvature = float(step[part] @ (following.gradient[part] - current.gradient[part]))
    return following, rise, fibres * size / curvature if curvature > 0 else np.inf


def update_mode(change: list[Array], objective: Objective, gram: Array, state: Sweep) -> Sweep:
    mode, part = state.mode, objective.packing.slices[state.mode]
    product = state.product.copy()
    product[part] += change[0].ravel()
    current = objective.at(state.progress.point, product)

    def own_product(step: Array) -> Array:
        image = np.zeros_like(step)
        image[part] = symmetric(gram @ step[part].reshape(gram.shape)).ravel()
        return image

    steps, residuals, lengths = list(state.steps), list(state.residuals), list(state.lengths)
    following, rise, lengths[mode] = proximal_update(current, mode, state.first_length, own_product)
    point, product = following.point, following.product
    steps[mode] = (point[part] - current.point[part]).reshape(gram.shape)
    residuals[mode] = current.residuals[mode]
    is_last = mode == len(steps) - 1
    return Sweep(
        Progress(point, state.progress.value + rise, max(residuals)),
        product,
        steps,
        residuals,
        lengths,
        first_length=min(lengths) if is_last and min(lengths) < np.inf else state.first_length,
        mode=0 if is_last else mode + 1,
        is_exact=False,
    )
