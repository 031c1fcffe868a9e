"""Convection and diffusion, ∂u/∂t = θ∇²u + ε Σ_i ∂u/∂x_i, as a Sylvester equation.

An implicit step with noise, on a grid with zero boundary, is A U_t + U_t Aᵀ = U_{t−1} + σ W_t with
A = I/2 − Δt (θ D₂/h² + ε D₁/(2h)), D₂ the stencil [1, −2, 1] and D₁ the stencil [−1, 0, 1].
Grids of one or of three dimensions work alike.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import scipy.optimize

from palm_dist.arrays import Array
from palm_dist.datasets.synthetic import require_grid, stencil_bands
from palm_dist.engine.finite import require_finite
from palm_dist.engine.passes import Passes
from palm_dist.engine.runner import Runner
from palm_dist.engine.slabs import Slab
from palm_dist.errors import InputError
from palm_dist.io.open import windows
from palm_dist.tensor.algebra.machine import blocks_of
from palm_dist.tensor.algebra.modes import outer_sum


class ConvectionDiffusion(NamedTuple):
    """θ, ε, and the standard deviation σ of the noise in one step."""

    theta: float
    epsilon: float
    noise: float


def fit_convection_diffusion(
    movie: Any, *, dt: float = 1.0, spacing: float = 1.0
) -> ConvectionDiffusion:
    """The maximum-likelihood θ, ε and σ, in one pass over `movie` of shape (frames, *grid).

    Least squares would be biased, because each frame holds its own step's noise. The likelihood
    has the term log det(A ⊕ A) besides, whose eigenvalues have a closed form.
    """
    require_grid(dt, spacing)
    steps = windows(movie, 2)
    count, _, *shape = steps.shape
    if max(shape, default=0) < 2:
        raise InputError(f"{steps.name} must be frames of a grid, but a frame has shape {shape}.")
    with Runner() as runner:
        gram = Passes(steps, runner).reduce("stencils", _stencil_gram)
        if not np.isfinite(gram).all():
            require_finite(steps, runner)
    if not gram.diagonal().all():
        raise InputError(f"{steps.name} does not change from frame to frame.")
    waves = [2 * np.cos(np.pi * np.arange(1, n + 1) / (n + 1)) for n in shape]

    def squares(rates: Array) -> float:
        weights = np.array([1, -rates[0], -rates[1]])
        return max(float(weights @ gram @ weights), 1e-14 * gram[0, 0])

    def loss(rates: Array) -> float:
        below, centre, above = stencil_bands(rates[0], rates[1], len(shape))
        eigenvalues = outer_sum([centre + np.emath.sqrt(below * above) * wave for wave in waves])
        return math.log(squares(rates)) / 2 - float(np.log(np.abs(eigenvalues)).mean())

    start = np.linalg.lstsq(gram[1:, 1:], gram[1:, 0])[0]
    found = scipy.optimize.minimize(
        loss,
        [abs(start[0]), start[1]],
        method="Nelder-Mead",
        bounds=[(0, None), (None, None)],
        options={"xatol": 1e-9, "fatol": 1e-13, "maxfev": 2000},
    ).x
    noise = math.sqrt(squares(found) / (count * math.prod(shape)))
    return ConvectionDiffusion(
        float(found[0] * spacing**2 / dt), float(found[1] * 2 * spacing / dt), noise
    )


def _stencil_gram(slab: Slab) -> Array:
    """Of the change in a step, and of the two stencils applied to the frame after it."""
    gram = np.zeros((3, 3))
    with np.errstate(invalid="ignore"):  # the caller looks for NaN in the result
        for rows in blocks_of(len(slab.values), 5 * slab.values[0, 0].size):  # frames and terms
            before, after = slab.values[rows].astype(np.float64).swapaxes(0, 1)
            terms = np.stack([after - before, -2 * (after.ndim - 1) * after, np.zeros_like(after)])
            for axis in range(1, after.ndim):
                frame, second, first = (np.moveaxis(a, axis, 0) for a in (after, *terms[1:]))
                second[:-1] += frame[1:]
                second[1:] += frame[:-1]
                first[:-1] += frame[1:]
                first[1:] -= frame[:-1]
            gram += terms.reshape(3, -1) @ terms.reshape(3, -1).T
    return gram
