"""ADMM for a proximal step in a metric P, given cheap products with (P + ρ)⁻¹.

It works on changes from the current point, so single precision is enough.
"""

from typing import Protocol

import numpy as np

from palm_dist.arrays import Array
from palm_dist.tensor.solvers.anderson import Anderson

RELAXATION = 1.9
MOST_ITERATIONS, CHECK_EVERY = 200, 4
# A new stiffness costs Anderson mixing its history, so it is weighed seldom, and taken only if far.
TUNE_AT, FAR = (4, 12, 32, 64), 2.0


class Splitting(Protocol):
    """P, less a part that scales single entries by `entry_scales`."""

    entry_scales: Array
    stiffness: float
    rho: Array

    def tune(self, stiffness: float) -> None:
        """Set each entry's ρ to `stiffness` times the typical scale of P in its mode."""

    def relaxed_solve(self, target: Array) -> Array:
        """RELAXATION · (P + ρ)⁻¹ ρ `target`."""

    def is_accurate(self, step: Array, slope: Array) -> bool:
        """Whether `step` nearly minimises ⟨slope, step⟩ + ½‖step‖²_P."""


def proximal_point(metric: Splitting, point: Array, gradient: Array, weights: Array) -> Array:
    """See `metrics`. The one variable, `state`, is the step plus the change in the dual over ρ."""
    start = np.where(point == 0, np.clip(-gradient, -weights, weights), weights * np.sign(point))
    origin, curved = point.astype(np.float32), np.flatnonzero(metric.entry_scales != 0)
    state, stiffness, mixing = np.zeros_like(origin), 0.0, Anderson(origin)
    for iteration in range(MOST_ITERATIONS + 1):
        if stiffness != metric.stiffness:
            stiffness, rho = metric.stiffness, metric.rho
            low, high, pull = (
                (vector / rho).astype(np.float32)
                for vector in (-weights - start, weights - start, gradient + start)
            )
            share = metric.entry_scales[curved] / (metric.entry_scales[curved] + rho[curved])
            mixing.restart(np.sqrt(rho).astype(np.float32))
        shifted = state + origin
        dual = np.minimum(np.maximum(shifted, low), high)
        dual[curved] = share * state[curved]
        step, slope = state - dual, pull + dual
        if iteration and iteration % CHECK_EVERY == 0 and metric.is_accurate(step, slope * rho):
            break
        wanted = _balanced(metric, step, dual) if iteration in TUNE_AT else stiffness
        if 1 / FAR < wanted / stiffness < FAR:
            state = mixing(state, metric.relaxed_solve(step - slope) - RELAXATION * step)
        else:
            state = step + dual * (stiffness / wanted)
            metric.tune(wanted)
    return np.where((low < shifted) & (shifted < high), 0.0, point + step)


def _balanced(metric: Splitting, step: Array, dual: Array) -> float:
    """The stiffness midway, in logs, between 1 and that at which step and dual are equally long.

    On a sparse graph of smooth data the dual moves far more than the step does. The best stiffness
    is then some tens, and the usual few take twice the iterations, or never get there.
    """
    dual_length, step_length = (np.sqrt((v * v) @ metric.rho) for v in (dual, step))
    if not step_length > 0:
        return metric.stiffness
    return float(np.clip(1.5 * np.sqrt(metric.stiffness * dual_length / step_length), 1, 500))
