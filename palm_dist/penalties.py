"""Sparsity penalties, shared by both models.

Solvers only ever see a weighted ℓ1 penalty. SCAD and MCP are concave in |x|, so their tangent at
the current point lies above them: minimising with `slope` as the ℓ1 weight, again and again from
the ℓ1 solution, lowers the true objective until the weights stop changing.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from palm_dist.arrays import Array
from palm_dist.errors import require_choice


class Penalty(Protocol):
    """P(x; α) as a function of `size` = |x|. `alpha` broadcasts against `size`."""

    @property
    def convex(self) -> bool: ...

    def value(self, size: Array, alpha: Array | float) -> Array: ...

    def slope(self, size: Array, alpha: Array | float) -> Array: ...


@dataclass(frozen=True)
class L1:
    """α|x|."""

    convex = True

    def value(self, size: Array, alpha: Array | float) -> Array:
        return alpha * size

    def slope(self, size: Array, alpha: Array | float) -> Array:
        return alpha * np.ones_like(size)


@dataclass(frozen=True)
class SCAD:
    """Fan and Li's penalty: slope α up to |x| = α, falling linearly to 0 at γα."""

    gamma: float = 3.7
    convex = False

    def value(self, size: Array, alpha: Array | float) -> Array:
        capped = np.minimum(size, self.gamma * alpha)
        bend = np.maximum(capped - alpha, 0.0)
        return np.asarray(alpha * capped - bend**2 / (2 * (self.gamma - 1)))

    def slope(self, size: Array, alpha: Array | float) -> Array:
        return np.asarray(np.clip((self.gamma * alpha - size) / (self.gamma - 1), 0.0, alpha))


@dataclass(frozen=True)
class MCP:
    """Zhang's minimax concave penalty: slope falling linearly from α at 0 to 0 at γα."""

    gamma: float = 3.0
    convex = False

    def value(self, size: Array, alpha: Array | float) -> Array:
        capped = np.minimum(size, self.gamma * alpha)
        return np.asarray(alpha * capped - capped**2 / (2 * self.gamma))

    def slope(self, size: Array, alpha: Array | float) -> Array:
        return np.asarray(np.maximum(alpha - size / self.gamma, 0.0))


PENALTIES: dict[str, Penalty] = {"l1": L1(), "scad": SCAD(), "mcp": MCP()}


def penalty_named(name: str) -> Penalty:
    require_choice("penalty", name, PENALTIES)
    return PENALTIES[name]


def soft_threshold(values: Array, threshold: Array | float) -> Array:
    """The proximal map of the weighted ℓ1 norm."""
    return np.asarray(values - np.clip(values, -threshold, threshold))
