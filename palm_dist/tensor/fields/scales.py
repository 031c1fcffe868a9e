"""Scales D for the slices of a mode, such that X / D follows the model.

A slice's scale competes with its diagonal entry in the factor, for both set its variance. Only the
scale leaves the slice as smooth, along the other modes, as it was. So the likelihood's slope in
log D is taken with the diagonal profiled out: Neyman's efficient score, and its information.
"""

import functools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import scipy.special

from palm_dist.arrays import Array
from palm_dist.tensor.algebra.modes import kronecker_sum_product, marginal
from palm_dist.tensor.data.noise import FALSE_ALARMS
from palm_dist.tensor.distribution.normal import TensorNormal

# Balancing several modes converges linearly, and is only a start.
BALANCING_SWEEPS = 20
# Where the diagonal can mimic more of a scale's effect than this leaves, steps are damped.
LEAST_INFORMATION = 0.05
# A step below this is harmless.
LEAST_STEP = 0.05
# A fit to few values misses edges, which would be taken for scales. Doubts are twice as wide at
# so many independent values in a slice.
FEW_VALUES = 100


class Scoring(NamedTuple):
    """A step of Fisher scoring in one mode's log scales, and how long chance could make it."""

    steps: Array
    doubts: Array

    @property
    def is_clear(self) -> bool:
        return bool((np.abs(self.steps) > self.doubts).any())


def critical_value(slices: int) -> float:
    """The standard errors that a step must pass, in a mode of so many slices."""
    return float(-scipy.special.ndtri(FALSE_ALARMS / 2 / slices))


def outer_product(scales: Sequence[Array]) -> Array:
    return functools.reduce(np.multiply.outer, scales)


def slice_variances(squares: Array, degrees: Array, scales: Sequence[Array]) -> list[Array]:
    """By mode, those of X / D, from each entry's sum of squares and its degrees of freedom."""
    scaled = squares / outer_product(scales) ** 2
    return [marginal(scaled, k) / marginal(degrees, k) for k in range(squares.ndim)]


def balanced(squares: Array, degrees: Array, modes: Iterable[int]) -> list[Array]:
    """Scales for `modes` that give their slices one variance."""
    scales, modes = [np.ones(size) for size in squares.shape], list(modes)
    for k in modes * (BALANCING_SWEEPS if len(modes) > 1 else 1):
        scales[k] = normalised(scales[k] * np.sqrt(slice_variances(squares, degrees, scales)[k]))
    return scales


def normalised(scales: Array) -> Array:
    """The factors take up any common scale, so the median slice is left in its own unit."""
    return np.asarray(scales / np.quantile(scales, 0.5, method="lower"))


def score_sums(normal: TensorNormal, deviations: Array) -> list[Array]:
    """For each mode, shape (2, d_k): the slices' sums of y ∘ Ωy and of y ∘ (⊕Ψ)⁻¹Ωy."""
    lower = deviations
    if normal.power == 2:
        lower = kronecker_sum_product(deviations, normal.factors)
    terms = (kronecker_sum_product(lower, normal.factors), lower)
    sums = [np.einsum("i...,i...->...", deviations, term) for term in terms]
    return [np.stack([marginal(total, k) for total in sums]) for k in range(sums[0].ndim)]


def scoring(
    normal: TensorNormal, sums: list[Array], samples: float, distinct: Array
) -> list[Scoring]:
    """The step for each mode, from the `score_sums` of `samples` that are worth `distinct`.

    The factors must be unpenalised, or their shrinkage is taken for scales.
    """
    found = []
    for k, (squares, total) in enumerate(zip(normal.squares, sums, strict=True)):
        fibres = math.prod(normal.shape) // normal.shape[k]
        first, second = (squares @ normal.summed(k, power) / fibres for power in (1, 2))
        of_scale, of_diagonal = total / (samples * fibres)
        score = of_scale - 1 - first / second * (of_diagonal - first)
        information = 2 * np.maximum(1 - first**2 / second, LEAST_INFORMATION)
        steps = score / information
        quantile = critical_value(len(steps))
        values = distinct[k] * fibres
        noise = quantile / np.sqrt(information * values) * (1 + FEW_VALUES / values)
        found.append(Scoring(steps - np.median(steps), np.maximum(LEAST_STEP, noise)))
    return found
