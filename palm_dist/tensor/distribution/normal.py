"""The Gaussian with precision Ω = (Ψ_1 ⊕ … ⊕ Ψ_K)^power, through its factors' eigenvectors."""

import copy
import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from palm_dist.arrays import Array
from palm_dist.errors import InputError
from palm_dist.tensor.algebra.eigen import Eigensystem, cheapest_form, dense
from palm_dist.tensor.algebra.machine import ROUNDING, blocks_of
from palm_dist.tensor.algebra.modes import (
    kronecker_sum_product,
    marginal,
    multiply_modes,
    outer_sum,
    symmetric,
)
from palm_dist.tensor.long_modes.ends import spectral_interval
from palm_dist.tensor.long_modes.spectra import LONG_MODE, stored_form


class TensorNormal:
    """At mean zero. `power` is 2 or 1. Samples lie along the first axis of every argument."""

    def __init__(self, factors: Sequence[Array], power: int) -> None:
        self.factors, self.power = list(factors), power
        self.shape = tuple(factor.shape[0] for factor in factors)
        systems = [Eigensystem(factor) for factor in factors]
        self.eigenvalues = [system.eigenvalues for system in systems]
        self.bases = [system.basis for system in systems]

    def sweep(self, compute: Any) -> None:
        """Find `squares` and `log_determinant` now, if they are work for a graph of tasks."""

    @property
    def sums(self) -> Array:
        """The eigenvalues of ⊕Ψ, on which the gains of a filter are given."""
        return outer_sum([np.zeros(()), *self.eigenvalues])

    @property
    def squares(self) -> list[Array]:
        """For each mode, the matrix that takes f(`eigenvalues`) to the diagonal of f(Ψ_k)."""
        return [basis**2 for basis in self.bases]

    @property
    def log_determinant(self) -> float:
        """Of Ω."""
        return float(2 * np.log(np.abs(self.roots)).sum())

    @property
    def mean_variance(self) -> float:
        weights = functools.reduce(np.multiply.outer, [s.sum(axis=0) for s in self.squares])
        return float(np.vdot(weights, outer_sum(self.eigenvalues) ** -self.power) / weights.sum())

    def summed(self, mode: int, power: int) -> Array:
        """Σ (λ + μ)^−`power` over the other modes' summed eigenvalues μ, at the mode's own λ."""
        return marginal((1 / self.sums) ** power, mode)

    def without(self, mode: int) -> "TensorNormal":
        """With the other modes' factors only."""
        other = copy.copy(self)
        for name in ("factors", "shape", "eigenvalues", "bases"):
            setattr(other, name, getattr(self, name)[:mode] + getattr(self, name)[mode + 1 :])
        return other

    def diagonal_of(self, values: Array) -> Array:
        """Of f(⊕Ψ), from f on the outer sum of `eigenvalues`, along the last axes of `values`."""
        for axis, squares in enumerate(self.squares, values.ndim - len(self.shape)):
            values = np.moveaxis(np.tensordot(squares, values, (1, axis)), 0, axis)
        return values

    @property
    def roots(self) -> Array:
        """The square roots of Ω's eigenvalues. The pseudolikelihood can make some negative."""
        return np.asarray(self.sums ** (self.power / 2))

    @property
    def spectrum(self) -> Array:
        """Ω's eigenvalues, at the `sums`."""
        return self.sums**self.power

    @property
    def diagonal(self) -> Array:
        """Ω's, in the shape of a sample."""
        entries = outer_sum([factor.diagonal() for factor in self.factors])
        if self.power == 1:
            return entries
        neighbours = [(f * f).sum(axis=1) - f.diagonal() ** 2 for f in self.factors]
        return np.asarray(entries**2 + outer_sum(neighbours))

    def times(self, gain: float, dtype: Any) -> Self:
        """The law whose factors are `gain` times these, held as `dtype`."""
        other = copy.copy(self)
        other.factors = [(gain * factor).astype(dtype) for factor in self.factors]
        other.eigenvalues = [(gain * values).astype(dtype) for values in self.eigenvalues]
        other.bases = [basis.astype(dtype) for basis in self.bases]
        return other

    def precision_product(self, samples: Array) -> Array:
        for _ in range(self.power):
            samples = kronecker_sum_product(samples, self.factors)
        return samples

    def covariance_product(self, samples: Array) -> Array:
        return self.filtered(samples, 1 / self.spectrum)

    def root_product(self, samples: Array) -> Array:
        """A symmetric square root of Ω, times `samples`."""
        if self.power == 2:
            return kronecker_sum_product(samples, self.factors)
        return self.filtered(samples, np.sqrt(self.spectrum))

    def filtered(self, samples: Array, gains: Array) -> Array:
        """`samples`, with the part along each eigenvector of Ω multiplied by its gain."""
        rotated = multiply_modes(samples, [basis.T for basis in self.bases])
        return multiply_modes(rotated * gains, self.bases)

    def mixed(self, stack: Array, gains: Array) -> Array:
        """The sum of `filtered` over the first axis of both."""
        rotated = multiply_modes(stack, [basis.T for basis in self.bases])
        return multiply_modes((rotated * gains[:, np.newaxis]).sum(axis=0), self.bases)

    def submatrix(self, chosen: Array) -> Array:
        """The rows and columns of Ω for the entries of a sample where `chosen` is true."""
        cells = [np.ix_(index, index) for index in np.nonzero(chosen)]
        same = [rows == columns for rows, columns in cells]

        def term(matrices: dict[int, Array]) -> Array:
            """Of the Kronecker product of `matrices`, by mode, with identities."""
            result = np.ones(same[0].shape)
            for k, cell in enumerate(cells):
                result *= dense(matrices[k][cell]) if k in matrices else same[k]
            return result

        modes = list(enumerate(self.factors))
        total: Any = sum(term({k: f @ f if self.power == 2 else f}) for k, f in modes)
        if self.power == 2:
            total += 2 * sum(term(dict(pair)) for pair in itertools.combinations(modes, 2))
        return np.asarray(total)

    def log_density(self, samples: Array) -> Array:
        size, squares = math.prod(self.shape), np.empty(len(samples))
        for rows in blocks_of(len(samples), 2 * size):  # each with its image
            block = samples[rows]
            image = kronecker_sum_product(block, self.factors).reshape(len(block), -1)
            other = image if self.power == 2 else block.reshape(image.shape)
            squares[rows] = np.einsum("ij,ij->i", image, other)
        peak = (self.log_determinant - size * math.log(2 * math.pi)) / 2
        return np.asarray(peak - squares / 2)

    def draw(self, count: int, generator: np.random.Generator) -> Array:
        # White noise is white in the eigenbasis too, so it needs no rotation into it.
        samples = generator.standard_normal((count, *self.shape))
        roots = self.roots
        for rows in blocks_of(count, 2 * roots.size):
            samples[rows] = multiply_modes(samples[rows] / roots, self.bases)
        return samples


def equal_smallest_eigenvalues(factors: Sequence[Array]) -> list[Array]:
    """Fix the gauge: adding c_k·I to each factor, with Σ c_k = 0, changes nothing."""
    smallest = np.array([_extreme_eigenvalues(factor).min() for factor in factors])
    pairs = zip(factors, smallest.mean() - smallest, strict=True)
    return [factor + c * sp.eye_array(factor.shape[0], format="csr") for factor, c in pairs]


def _extreme_eigenvalues(factor: Any) -> Array:
    """All the eigenvalues or, of a long and sparse factor, the lowest and the highest."""
    if factor.shape[0] >= LONG_MODE and sp.issparse(sparse := cheapest_form(factor)):
        return np.array(spectral_interval(sparse, share=1e-7))
    return Eigensystem(dense(factor)).eigenvalues


def checked_factors(psi: Sequence[Any], power: int) -> list[Array]:
    """Copies of a user's factors, if they make a distribution."""
    factors = [
        stored_form(sp.csr_array(f, dtype=float)) if sp.issparse(f) else np.asarray(f, np.float64)
        for f in psi
    ]
    if not factors:
        raise InputError("psi must be a list of matrices, one per mode; it is empty.")
    for k, factor in enumerate(factors):
        if factor.ndim != 2 or not 0 < factor.shape[0] == factor.shape[1]:
            raise InputError(f"psi[{k}] must be a square matrix, but has shape {factor.shape}.")
        if not np.isfinite(factor.data if sp.issparse(factor) else factor).all():
            raise InputError(f"psi[{k}] holds NaN or infinity.")
        if abs(factor - factor.T).max() > ROUNDING * abs(factor).max():
            raise InputError(f"psi[{k}] is not symmetric.")
    eigenvalues = outer_sum([_extreme_eigenvalues(factor) for factor in factors])
    if power == 1 and eigenvalues.min() <= 0:
        raise InputError("The Kronecker sum of psi must be positive definite.")
    if np.abs(eigenvalues).min() <= 1e-13 * np.abs(eigenvalues).max():
        raise InputError("The Kronecker sum of psi is singular, so there is no such distribution.")
    if sum(factor.diagonal().min() for factor in factors) <= 0:
        raise InputError("The Kronecker sum of psi must have a positive diagonal.")
    return [symmetric(factor) for factor in factors]
