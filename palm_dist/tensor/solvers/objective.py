"""The objective, given the one thing that depends on the data: the product Q(B).

F(B) = barrier(B) + ½⟨B, Q(B)⟩ + Σ_k m_k Σ_{i≠j} P(B_k[i,j]; α_k)
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from palm_dist.arrays import Array
from palm_dist.penalties import L1, Penalty, is_l1
from palm_dist.tensor.algebra.packing import Layout
from palm_dist.tensor.solvers.barriers import BARRIERS

# Below this, per entry of a sample, a difference of two values of F may be mostly rounding.
ROUNDING = 1e-10


@dataclass(frozen=True)
class Objective:
    """F, with one α per mode. With `support`, all other entries are held at zero."""

    layout: Layout
    loss: str
    alphas: Sequence[float]
    penalty: Penalty = L1()  # noqa: RUF009  (frozen)
    support: Array | None = None

    @functools.cached_property
    def fibres(self) -> Array:
        """m_k for each entry."""
        return self.layout.spread(self.layout.fibres)

    @functools.cached_property
    def entry_alphas(self) -> Array:
        alphas = self.layout.spread(self.alphas)
        if self.support is not None:
            alphas[~self.support] = 1e20
        for matrix in self.layout.split(alphas):
            np.fill_diagonal(matrix, 0)
        return alphas

    @functools.cached_property
    def _l1_weights(self) -> Array:
        return np.asarray(self.fibres * self.entry_alphas)

    def __getstate__(self) -> dict[str, object]:
        """Tasks rebuild the cached vectors faster than they could receive them."""
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    def penalty_value(self, point: Array) -> float:
        used = np.flatnonzero(point != 0)
        values = self.penalty.value(np.abs(point[used]), self.entry_alphas[used])
        return float(self.fibres[used] @ values)

    def weights(self, point: Array) -> Array:
        """The ℓ1 weights of the penalty's tangent at `point`."""
        if is_l1(self.penalty):
            return self._l1_weights
        return np.asarray(self.fibres * self.penalty.slope(np.abs(point), self.entry_alphas))

    def at(self, point: Array, product: Array) -> "Iterate":
        """F at `point`, where `product` is Q(`point`)."""
        return Iterate(self, point, product)


class Iterate:
    """A point, with what the solvers ask about it."""

    def __init__(self, objective: Objective, point: Array, product: Array) -> None:
        self.objective, self.point, self.product = objective, point, product
        self.barrier = BARRIERS[objective.loss](objective.layout.split(point))
        self.penalty = objective.penalty_value(point)

    @property
    def value(self) -> float:
        return self.barrier.value + float(self.point @ self.product) / 2 + self.penalty

    def rise_from(self, other: "Iterate") -> float:
        """F here less F at `other`, accurate even where the two agree in all their digits."""
        step = self.point - other.point
        quadratic = float(step @ self.product + step @ other.product) / 2
        rise = self.barrier.value - other.barrier.value + quadratic + self.penalty - other.penalty
        if abs(rise) > ROUNDING * self.objective.layout.entries:
            return rise
        bend = step @ (self.gradient - other.gradient)
        bend += (np.abs(self.point) - np.abs(other.point)) @ (self.weights - other.weights)
        return other.tangent_rise(self.point) + float(bend) / 2

    def tangent_rise(self, target: Array) -> float:
        """How F would change on the way to `target` if only the penalty's kinks bent it."""
        moved = np.flatnonzero(target != self.point)
        old, new = self.point[moved], target[moved]
        growth = np.abs(new) - np.abs(old)
        return float(self.gradient[moved] @ (new - old) + self.weights[moved] @ growth)

    @functools.cached_property
    def gradient(self) -> Array:
        """Of all terms but the penalty."""
        gradient = self.objective.layout.join(self.barrier.gradient())
        gradient += self.product
        return gradient

    @functools.cached_property
    def weights(self) -> Array:
        return self.objective.weights(self.point)

    @functools.cached_property
    def residuals(self) -> list[float]:
        """For each mode, the largest entry of F's smallest subgradient, over m_k."""
        layout = self.objective.layout
        if self.barrier.value == np.inf:
            return [np.inf] * len(layout.sizes)
        excess, used = np.abs(self.gradient), np.flatnonzero(self.point != 0)
        excess -= self.weights
        excess[used] = np.abs(self.gradient[used] + self.weights[used] * np.sign(self.point[used]))
        parts = zip(layout.split(excess), layout.fibres, strict=True)
        return [float(part.max()) / fibres for part, fibres in parts]

    @property
    def residual(self) -> float:
        return max(self.residuals)
