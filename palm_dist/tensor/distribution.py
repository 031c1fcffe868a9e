"""The Gaussian with precision Ω = (Ψ_1 ⊕ … ⊕ Ψ_K)^power, through its factors' eigenvectors."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from palm_dist.arrays import Array
from palm_dist.errors import InputError
from palm_dist.tensor.algebra.eigen import Eigensystem
from palm_dist.tensor.algebra.modes import (
    kronecker_sum_product,
    multiply_modes,
    outer_sum,
    symmetric,
)

_BLOCK_ENTRIES = 2**16


class TensorNormal:
    """`power` is 2 or 1. Samples lie along the first axis of every argument."""

    def __init__(self, factors: Sequence[Array], mean: Array, power: int) -> None:
        self.factors, self.mean, self.power = list(factors), mean, power
        systems = [Eigensystem(factor) for factor in factors]
        self.eigenvalues = [system.eigenvalues for system in systems]
        self.bases = [system.basis for system in systems]

    @property
    def roots(self) -> Array:
        """The square roots of Ω's eigenvalues. The pseudolikelihood can make some negative."""
        return np.asarray(outer_sum(self.eigenvalues) ** (self.power / 2))

    def log_density(self, samples: Array) -> Array:
        rows = max(1, _BLOCK_ENTRIES // self.mean.size)
        squares = np.empty(len(samples))
        with np.errstate(invalid="ignore"):  # the caller looks for NaN in the result
            for start in range(0, len(samples), rows):
                deviations = samples[start : start + rows] - self.mean
                image = kronecker_sum_product(deviations, self.factors).reshape(len(deviations), -1)
                other = image if self.power == 2 else deviations.reshape(image.shape)
                squares[start : start + rows] = np.einsum("ij,ij->i", image, other)
        peak = np.log(np.abs(self.roots)).sum() - self.mean.size * math.log(2 * math.pi) / 2
        return np.asarray(peak - squares / 2)

    def draw(self, count: int, generator: np.random.Generator) -> Array:
        # White noise is white in the eigenbasis too, so it needs no rotation into it.
        samples = generator.standard_normal((count, *self.mean.shape))
        roots, rows = self.roots, max(1, _BLOCK_ENTRIES // self.mean.size)
        for start in range(0, count, rows):
            block = samples[start : start + rows]
            np.add(multiply_modes(block / roots, self.bases), self.mean, out=block)
        return samples

    def precision_product(self, tensors: Array) -> Array:
        for _ in range(self.power):
            tensors = kronecker_sum_product(tensors, self.factors)
        return tensors

    def covariance_product(self, tensors: Array) -> Array:
        rotated = multiply_modes(tensors, [basis.T for basis in self.bases])
        return multiply_modes(rotated / self.roots**2, self.bases)


def equal_smallest_eigenvalues(factors: Sequence[Array]) -> list[Array]:
    """Fix the gauge: adding c_k·I to each factor, with Σ c_k = 0, changes nothing."""
    smallest = np.array([Eigensystem(factor).eigenvalues.min() for factor in factors])
    shifts = smallest.mean() - smallest
    return [factor + c * np.eye(len(factor)) for factor, c in zip(factors, shifts, strict=True)]


def checked_factors(psi: Sequence[Any], power: int) -> list[Array]:
    """Copies of a user's factors, if they make a distribution."""
    factors = [np.asarray(factor, dtype=np.float64) for factor in psi]
    if not factors:
        raise InputError("psi must be a list of matrices, one per mode; it is empty.")
    for k, factor in enumerate(factors):
        if factor.ndim != 2 or not 0 < len(factor) == factor.shape[1]:
            raise InputError(f"psi[{k}] must be a square matrix, but has shape {factor.shape}.")
        if not np.isfinite(factor).all():
            raise InputError(f"psi[{k}] holds NaN or infinity.")
        if np.abs(factor - factor.T).max() > 1e-10 * np.abs(factor).max():
            raise InputError(f"psi[{k}] is not symmetric.")
    eigenvalues = outer_sum([np.linalg.eigvalsh(factor) for factor in factors])
    if power == 1 and eigenvalues.min() <= 0:
        raise InputError("The Kronecker sum of psi must be positive definite.")
    if np.abs(eigenvalues).min() <= 1e-13 * np.abs(eigenvalues).max():
        raise InputError("The Kronecker sum of psi is singular, so there is no such distribution.")
    if sum(factor.diagonal().min() for factor in factors) <= 0:
        raise InputError("The Kronecker sum of psi must have a positive diagonal.")
    return [symmetric(factor) for factor in factors]
