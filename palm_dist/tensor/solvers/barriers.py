"""The term that keeps the factors away from zero. A model's losses differ in nothing else."""

from typing import Any, NamedTuple, Protocol

import numpy as np

from palm_dist.arrays import Array
from palm_dist.tensor.algebra.eigen import Eigensystem
from palm_dist.tensor.algebra.machine import ROUNDING
from palm_dist.tensor.algebra.modes import (
    marginal,
    mode_gram,
    multiply_modes,
    outer_sum,
    pair_marginals,
    symmetric,
)

# At the optimum a multiplier is its argument's reciprocal. It stays within these multiples of that.
MULTIPLIER_RANGE = (0.5, 1e3)


class Curvature(NamedTuple):
    """A barrier's Hessian.

    In the `bases`, it scales entry (a, b) of mode k by `scales[k][a, b]`, and couples the modes'
    diagonals through `couplings` (see `modes.couple`). On top of that, it scales the diagonal
    of each factor itself by `diagonals[k]`.
    """

    bases: list[Array]
    scales: list[Array]
    couplings: list[Array]
    diagonals: list[Array]


class Barrier(Protocol):
    """A barrier at one point. `margin` is its smallest argument; `value` is infinite below 0."""

    value: float
    margin: float

    @property
    def value_error(self) -> float:
        """How far `value` may err, per entry of a sample."""

    def gradient(self) -> list[Array]: ...

    def curvature(self, multipliers: Array | None = None) -> Curvature:
        """With `multipliers` it is the primal-dual Hessian (Helmberg et al. 1996)."""

    def multipliers_after(
        self, before: Any, multipliers: Array | None, steps: list[Array]
    ) -> Array:
        """Each argument's multiplier here, after the Newton `steps` from the barrier `before`.

        Near the boundary, the plain Hessian knows only how near the point is, and not how hard the
        data push. Its steps then cross the boundary, however often they are tried.
        """


class LogDeterminant:
    """−log det(⊕ B_k) = −Σ log(λ_1[i_1] + … + λ_K[i_K]), for the likelihood."""

    value_error = ROUNDING

    def __init__(self, factors: list[Array]) -> None:
        self._systems = [Eigensystem(factor) for factor in factors]
        eigenvalues = [system.eigenvalues for system in self._systems]
        self.value, self.margin, self._inverse = _log_barrier(eigenvalues)

    def gradient(self) -> list[Array]:
        modes = enumerate(self._systems)
        return [-system.with_eigenvalues(marginal(self._inverse, k)) for k, system in modes]

    def curvature(self, multipliers: Array | None = None) -> Curvature:
        inverse, duals = self._inverse, bounded_multipliers(multipliers, self._inverse)
        scales = [symmetric(mode_gram(duals, inverse, k)) for k in range(inverse.ndim)]
        diagonals = [np.zeros(size) for size in inverse.shape]
        bases = [system.basis for system in self._systems]
        return Curvature(bases, scales, pair_marginals(duals * inverse), diagonals)

    def multipliers_after(
        self, before: "LogDeterminant", multipliers: Array | None, steps: list[Array]
    ) -> Array:
        bases = [system.basis for system in before._systems]
        moves = [np.einsum("ia,ia->a", b @ v, v) for b, v in zip(steps, bases, strict=True)]
        overlaps = [(new.basis.T @ v) ** 2 for new, v in zip(self._systems, bases, strict=True)]
        return multiply_modes(_newton_multipliers(before._inverse, multipliers, moves), overlaps)


class LogDiagonal:
    """−Σ log(B_1[i_1,i_1] + … + B_K[i_K,i_K]), for the pseudolikelihood."""

    value_error = ROUNDING

    def __init__(self, factors: list[Array]) -> None:
        self.value, self.margin, self._inverse = _log_barrier(
            [factor.diagonal() for factor in factors]
        )

    def gradient(self) -> list[Array]:
        return [np.diag(-marginal(self._inverse, k)) for k in range(self._inverse.ndim)]

    def curvature(self, multipliers: Array | None = None) -> Curvature:
        """Leaves out the coupling of the modes, which is good enough to choose steps with."""
        shape, squares = (
            self._inverse.shape,
            self._inverse * bounded_multipliers(multipliers, self._inverse),
        )
        return Curvature(
            bases=[np.eye(size) for size in shape],
            scales=[np.zeros((size, size)) for size in shape],
            couplings=[np.zeros_like(pair) for pair in pair_marginals(squares)],
            diagonals=[marginal(squares, k) for k in range(len(shape))],
        )

    def multipliers_after(
        self, before: "LogDiagonal", multipliers: Array | None, steps: list[Array]
    ) -> Array:
        return _newton_multipliers(before._inverse, multipliers, [b.diagonal() for b in steps])


def bounded_multipliers(multipliers: Array | None, inverse: Array) -> Array:
    low, high = MULTIPLIER_RANGE
    return inverse if multipliers is None else np.clip(multipliers, low * inverse, high * inverse)


def _newton_multipliers(inverse: Array, multipliers: Array | None, moves: list[Array]) -> Array:
    """Newton's step for z · x = 1, where x moves by the outer sum of `moves`."""
    shares = 1 - bounded_multipliers(multipliers, inverse) * outer_sum(moves)
    return np.asarray(inverse * np.maximum(shares, MULTIPLIER_RANGE[0]))


def _log_barrier(vectors: list[Array]) -> tuple[float, float, Array]:
    """−Σ log of the vectors' outer sum, that sum's smallest entry, and its reciprocal."""
    margin = float(sum(vector.min() for vector in vectors))
    if not margin > 0:
        return np.inf, margin, np.empty(0)
    total = outer_sum(vectors)
    return -float(np.log(total).sum()), margin, 1 / total
