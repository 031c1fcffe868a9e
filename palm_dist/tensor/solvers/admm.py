"""Over-relaxed ADMM (Boyd et al. 2011, §3.4) for a proximal step in the norm of a matrix P.

It needs cheap products with (P + ρ)⁻¹. It works on changes from the current point, so single
precision is enough.
"""

from typing import Protocol

import numpy as np

from palm_dist.arrays import Array
from palm_dist.tensor.algebra.machine import SINGLE_ROUNDING

# Just short of 2, the most at which ADMM converges.
RELAXATION = 1.9
# A step is accurate once its error, in P's norm, is below this share of it.
STEP_ERROR = 0.2
MOST_ITERATIONS, CHECK_EVERY = 200, 4
# A new ρ costs Anderson mixing its history, so it is taken only if it differs by this factor.
FAR = 2.0
# Balancing aims this far above the midway ρ: a tenth fewer iterations on smooth fields.
RHO_BIAS = 1.5
# Anderson mixing uses so many moves.
DEPTH = 8


class Splitting(Protocol):
    """P, less a part that scales single entries by `entry_scales`."""

    entry_scales: Array
    rho_scale: float
    rho: Array

    def tune(self, rho_scale: float) -> None:
        """Set each entry's ρ to `rho_scale` times the typical scale of P in its mode."""

    def relaxed_solve(self, target: Array) -> Array:
        """RELAXATION · (P + ρ)⁻¹ ρ `target`."""

    def symmetric(self, vector: Array) -> Array:
        """Each pair's mean. If `relaxed_solve` keeps symmetry, that is `vector` itself."""

    def is_accurate(self, step: Array, slope: Array) -> bool:
        """Whether `step` nearly minimises ⟨slope, step⟩ + ½‖step‖²_P."""


def proximal_point(splitting: Splitting, point: Array, gradient: Array, weights: Array) -> Array:
    """A preconditioner's step. `state` is the step plus the change in the dual over ρ."""
    start = np.where(point == 0, np.clip(-gradient, -weights, weights), weights * np.sign(point))
    origin, curved = point.astype(np.float32), np.flatnonzero(splitting.entry_scales != 0)
    state, rho_scale, mixing = np.zeros_like(origin), 0.0, Anderson(origin)
    for iteration in range(MOST_ITERATIONS + 1):
        if rho_scale != splitting.rho_scale:
            rho_scale, rho = splitting.rho_scale, splitting.rho
            low, high, offset = (
                (vector / rho).astype(np.float32)
                for vector in (-weights - start, weights - start, gradient + start)
            )
            share = splitting.entry_scales[curved] / (splitting.entry_scales[curved] + rho[curved])
            mixing.restart(np.sqrt(rho).astype(np.float32))
        mean = splitting.symmetric(state)
        shifted = mean + origin
        dual = np.minimum(np.maximum(shifted, low), high)
        dual[curved] = share * state[curved]
        step = mean - dual
        if mean is not state:
            dual += state - mean
        slope = offset + dual
        if iteration and iteration % CHECK_EVERY == 0 and splitting.is_accurate(step, slope * rho):
            break
        is_due = iteration >= CHECK_EVERY and iteration.bit_count() == 1  # ever more seldom
        wanted = _balanced(splitting, step, dual) if is_due else rho_scale
        if 1 / FAR < wanted / rho_scale < FAR:
            state = mixing(state, splitting.relaxed_solve(step - slope) - RELAXATION * step)
        else:
            state = step + dual * (rho_scale / wanted)
            splitting.tune(wanted)
    return np.where((low < shifted) & (shifted < high), 0.0, point + step)


def _balanced(splitting: Splitting, step: Array, dual: Array) -> float:
    """ρ's scale, midway in logs between 1 and that at which step and dual are equally long.

    On a sparse graph of smooth data the dual moves far more than the step does. The best scale
    is then some tens, and the usual few take twice the iterations, or never get there.
    """
    dual_length, step_length = (np.sqrt((v * v) @ splitting.rho) for v in (dual, step))
    if not step_length > 0:
        return splitting.rho_scale
    return max(1.0, RHO_BIAS * float(np.sqrt(splitting.rho_scale * dual_length / step_length)))


class Anderson:
    """Anderson mixing (Walker and Ni 2011), which speeds up a fixed-point iteration.

    After `restart`, call it with a state and the move that the plain iteration would make.
    """

    def __init__(self, state: Array) -> None:
        self._moves, self._targets = np.empty((2, DEPTH, len(state)), state.dtype)
        self._gram = np.empty((DEPTH, DEPTH))

    def restart(self, weights: Array) -> None:
        """Measure moves as ‖weights · move‖. The plain iteration must never lengthen that."""
        self._weights, self._seen = weights, 0

    def __call__(self, state: Array, move: Array) -> Array:
        """The next state: the mix of the recent targets whose mixed move is shortest."""
        row, count = self._seen % DEPTH, min(self._seen + 1, DEPTH)
        np.multiply(move, self._weights, out=self._moves[row])
        np.add(state, move, out=self._targets[row])
        self._gram[row, :count] = self._gram[:count, row] = self._moves[:count] @ self._moves[row]
        gram = self._gram[:count, :count]
        best = int(gram.diagonal().argmin())
        if not 0 < gram[row, row] <= 4 * gram[best, best]:  # mixing has misled us: start afresh
            self._seen = 0
            return np.array(self._targets[best])
        self._seen += 1
        ridge = DEPTH**2 * SINGLE_ROUNDING * np.diag(gram.diagonal())  # above the entries' rounding
        shares = np.linalg.solve(gram + ridge, np.ones(count))
        return np.asarray((shares / shares.sum()).astype(state.dtype) @ self._targets[:count])
