"""The term that keeps the factors away from zero. A model's losses differ in nothing else."""

from typing import NamedTuple, Protocol

import numpy as np

from palm_dist.arrays import Array
from palm_dist.tensor.algebra.eigen import Eigensystem
from palm_dist.tensor.algebra.modes import marginal, mode_gram, outer_sum, pair_marginals, symmetric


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

    def gradient(self) -> list[Array]: ...

    def curvature(self) -> Curvature: ...


class LogDeterminant:
    """−log det(⊕ B_k) = −Σ log(λ_1[i_1] + … + λ_K[i_K]), for the likelihood."""

    def __init__(self, factors: list[Array]) -> None:
        self._systems = [Eigensystem(factor) for factor in factors]
        eigenvalues = [system.eigenvalues for system in self._systems]
        self.value, self.margin, self._inverse = _log_barrier(eigenvalues)

    def gradient(self) -> list[Array]:
        modes = enumerate(self._systems)
        return [-system.with_eigenvalues(marginal(self._inverse, k)) for k, system in modes]

    def curvature(self) -> Curvature:
        inverse = self._inverse
        scales = [symmetric(mode_gram(inverse, inverse, k)) for k in range(inverse.ndim)]
        diagonals = [np.zeros(size) for size in inverse.shape]
        bases = [system.basis for system in self._systems]
        return Curvature(bases, scales, pair_marginals(inverse**2), diagonals)


class LogDiagonal:
    """−Σ log(B_1[i_1,i_1] + … + B_K[i_K,i_K]), for the pseudolikelihood."""

    def __init__(self, factors: list[Array]) -> None:
        self.value, self.margin, self._inverse = _log_barrier(
            [factor.diagonal() for factor in factors]
        )

    def gradient(self) -> list[Array]:
        return [np.diag(-marginal(self._inverse, k)) for k in range(self._inverse.ndim)]

    def curvature(self) -> Curvature:
        """Leaves out the coupling of the modes, which is good enough to choose steps with."""
        shape, squares = self._inverse.shape, self._inverse**2
        return Curvature(
            bases=[np.eye(size) for size in shape],
            scales=[np.zeros((size, size)) for size in shape],
            couplings=[np.zeros_like(pair) for pair in pair_marginals(squares)],
            diagonals=[marginal(squares, k) for k in range(len(shape))],
        )


def _log_barrier(vectors: list[Array]) -> tuple[float, float, Array]:
    """−Σ log of the vectors' outer sum, that sum's smallest entry, and its reciprocal."""
    margin = float(sum(vector.min() for vector in vectors))
    if not margin > 0:
        return np.inf, margin, np.empty(0)
    total = outer_sum(vectors)
    return -float(np.log(total).sum()), margin, 1 / total
