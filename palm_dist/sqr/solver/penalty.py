"""The penalty on the regressions' slopes, in standard units."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from palm_dist.arrays import Array
from palm_dist.penalties import L1, Penalty
from palm_dist.sqr.solver.problem import NODE_TERMS, Regressions


class PairWeights(Protocol):
    """A factor on α for each pair of columns, worked out on demand and never held as p × p."""

    @property
    def least(self) -> float: ...

    def __call__(self, sources: Array, targets: Array) -> Array:
        """The factors of these pairs; the arguments broadcast."""


@dataclass(frozen=True)
class SlopePenalty:
    """Σ_t P(w |β_t|; α v_st), where w = 1, or 1 / (2 σ_s σ_t) if the penalty is on Φ itself.

    Attributes
    ----------
    std : (p,) or None
        σ if the penalty is on Φ (`standardize=False`), otherwise None.
    pair_weights
        v; None stands for 1.
    """

    alpha: float
    shape: Penalty = L1()  # noqa: RUF009 (immutable)
    std: Array | None = None
    pair_weights: PairWeights | None = None

    def value(self, block: Regressions) -> float:
        slopes, *pairs = block.entries()
        sizes = self._units(*pairs) * np.abs(slopes)
        return float(self.shape.value(sizes, self._alphas(*pairs)).sum())

    def tangent(self, block: Regressions) -> Callable[[Array], Array]:
        """Gives the ℓ1 weights (b, k) that touch the penalty at any `values` of the block."""
        pairs, q = (block.nodes[:, None], block.neighbours), block.n_covariates
        units, alphas = self._units(*pairs), self._alphas(*pairs)

        def weights(values: Array) -> Array:
            result = np.zeros(block.members.shape)
            result[:, q:] = units * self.shape.slope(
                units * np.abs(values[:, NODE_TERMS + q :]), alphas
            )
            return result

        return weights

    def thresholds(self, nodes: Array, columns: Array) -> Array | float:
        """The gradient at which each column enters the regression of its node."""
        return self._alphas(nodes, columns) * self._units(nodes, columns)

    @property
    def least_threshold(self) -> float:
        least = self.alpha * (1.0 if self.pair_weights is None else self.pair_weights.least)
        return least if self.std is None else 0.5 * least / self.std.max() ** 2

    def _alphas(self, nodes: Array, columns: Array) -> Array | float:
        weights = self.pair_weights
        return self.alpha if weights is None else self.alpha * weights(nodes, columns)

    def _units(self, nodes: Array, columns: Array) -> Array | float:
        return 1.0 if self.std is None else np.asarray(0.5 / (self.std[nodes] * self.std[columns]))
