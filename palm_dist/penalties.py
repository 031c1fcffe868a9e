"""Sparsity penalties, shared by both models.

Solvers only ever see a weighted ℓ1 penalty: the tangent of P at the current point, whose weights
are `slope`. They start from the ℓ1 solution, and renew the weights until these stop changing. That
is the local linear approximation of Zou and Li (2008).
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from palm_dist.arrays import Array
from palm_dist.errors import require_choice


class Penalty(Protocol):
    """P(x; α) as a function of `size` = |x|. Its slope at 0 is α, a number or an array."""

    def value(self, size: Array, alpha: Array | float) -> Array: ...

    def slope(self, size: Array, alpha: Array | float) -> Array: ...


@dataclass(frozen=True)
class L1:
    """α|x|."""

    def value(self, size: Array, alpha: Array | float) -> Array:
        return alpha * size

    def slope(self, size: Array, alpha: Array | float) -> Array:
        return alpha * np.ones_like(size)


@dataclass(frozen=True)
class SCAD:
    """Fan and Li's (2001) penalty: slope α up to |x| = α, falling linearly to 0 at γα."""

    gamma: float = 3.7

    def value(self, size: Array, alpha: Array | float) -> Array:
        capped = np.minimum(size, self.gamma * alpha)
        bend = np.maximum(capped - alpha, 0.0)
        return np.asarray(alpha * capped - bend**2 / (2 * (self.gamma - 1)))

    def slope(self, size: Array, alpha: Array | float) -> Array:
        return np.asarray(np.clip((self.gamma * alpha - size) / (self.gamma - 1), 0.0, alpha))


@dataclass(frozen=True)
class MCP:
    """Zhang's (2010) minimax concave penalty: slope falling linearly from α at 0 to 0 at γα."""

    gamma: float = 3.0

    def value(self, size: Array, alpha: Array | float) -> Array:
        capped = np.minimum(size, self.gamma * alpha)
        return np.asarray(alpha * capped - capped**2 / (2 * self.gamma))

    def slope(self, size: Array, alpha: Array | float) -> Array:
        return np.asarray(np.maximum(alpha - size / self.gamma, 0.0))


PENALTIES: dict[str, Penalty] = {"l1": L1(), "scad": SCAD(), "mcp": MCP()}


def is_l1(penalty: Penalty) -> bool:
    """Whether the ℓ1 weights are the same at every point, so that they need no renewal."""
    return isinstance(penalty, L1)


def penalty_named(name: str) -> Penalty:
    require_choice("penalty", name, PENALTIES)
    return PENALTIES[name]


def soft_threshold(values: Array, threshold: Array | float) -> Array:
    """The proximal map of the weighted ℓ1 norm."""
    return np.asarray(values - np.clip(values, -threshold, threshold))
