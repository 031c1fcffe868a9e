"""The objective, given the one thing that needs a pass: the product Q(B).

F(B) = barrier(B) + data term + Σ_k m_k Σ_{i≠j} P(B_k[i,j]; α_k[i,j]), and Q is the data term's
Hessian.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from palm_dist.arrays import Array
from palm_dist.penalties import L1, Penalty, is_l1
from palm_dist.tensor.algebra.packing import Packing
from palm_dist.tensor.solvers.barriers import Barrier

# An α that no gradient reaches, and that single precision can still hold.
BARRED = 1e20


class DataTerm(Protocol):
    """A function of B of degree two at most. `product` is Q(`point`)."""

    def value(self, point: Array, product: Array) -> float: ...

    def gradient(self, product: Array) -> Array: ...


@dataclass(frozen=True)
class QuadraticTerm:
    """½⟨B, Q(B)⟩."""

    def value(self, point: Array, product: Array) -> float:
        return float(point @ product) / 2

    def gradient(self, product: Array) -> Array:
        return product


@dataclass(frozen=True)
class LinearTerm:
    """⟨B, `slope`⟩, for which Q is zero."""

    slope: Array

    def value(self, point: Array, product: Array) -> float:
        return float(point @ self.slope)

    def gradient(self, product: Array) -> Array:
        return self.slope


@dataclass(frozen=True)
class Objective:
    """F, with one α per mode.

    Attributes
    ----------
    pair_scales
        If given, each entry's α is its mode's times this: packed, or with long modes `PairScales`.
    support
        If given, all other entries are held at zero.
    """

    packing: Packing
    barrier: Callable[[list[Array]], Barrier]
    data_term: DataTerm
    alphas: Sequence[float]
    penalty: Penalty = L1()  # noqa: RUF009  (frozen)
    pair_scales: Any = None
    support: Array | None = None

    def with_l1(self) -> "Objective":
        return replace(self, penalty=L1())

    def unpenalised(self, point: Array) -> "Objective":
        """With no penalty, on the edges of `point`."""
        free = [0.0] * len(self.alphas)
        return replace(self, alphas=free, penalty=L1(), pair_scales=None, support=point != 0)

    @functools.cached_property
    def fibres(self) -> Array:
        """m_k for each entry."""
        return self.packing.broadcast(self.packing.fibres)

    @functools.cached_property
    def entry_alphas(self) -> Array:
        alphas = self.packing.broadcast(self.alphas)
        if self.pair_scales is not None:
            alphas *= self.pair_scales
        if self.support is not None:
            alphas[~self.support] = BARRED
        alphas[self.packing.diagonal] = 0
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
        self.barrier = objective.barrier(objective.packing.split(point))
        self.penalty = objective.penalty_value(point)
        self.data_gradient = objective.data_term.gradient(product)

    @property
    def loss(self) -> float:
        """F without the penalty."""
        return self.barrier.value + self.objective.data_term.value(self.point, self.product)

    @property
    def value(self) -> float:
        return self.loss + self.penalty

    def rise_from(self, other: "Iterate") -> float:
        """F here less F at `other`, accurate even where the two agree in all their digits."""
        if self.barrier.value == np.inf:
            return np.inf
        step = self.point - other.point
        in_data = float(step @ self.data_gradient + step @ other.data_gradient) / 2
        rise = self.barrier.value - other.barrier.value + in_data + self.penalty - other.penalty
        rounding = max(self.barrier.value_error, other.barrier.value_error)
        if abs(rise) > rounding * self.objective.packing.entries:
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
        gradient = self.objective.packing.join(self.barrier.gradient())
        gradient += self.data_gradient
        return gradient

    @functools.cached_property
    def weights(self) -> Array:
        return self.objective.weights(self.point)

    @functools.cached_property
    def residuals(self) -> list[float]:
        """For each mode, the largest entry of F's smallest subgradient, over m_k."""
        packing = self.objective.packing
        if self.barrier.value == np.inf:
            return [np.inf] * len(packing.sizes)
        excess, used = np.abs(self.gradient), np.flatnonzero(self.point != 0)
        excess -= self.weights
        excess[used] = np.abs(self.gradient[used] + self.weights[used] * np.sign(self.point[used]))
        parts = zip(packing.split(excess), packing.fibres, strict=True)
        return [float(part.max()) / fibres for part, fibres in parts]

    @property
    def residual(self) -> float:
        return max(self.residuals)
