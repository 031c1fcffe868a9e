"""The Gaussian with precision Ω = (Ψ_1 ⊕ … ⊕ Ψ_K)², through its factors' eigenvectors."""

import math
from collections.abc import Sequence

import numpy as np

from palm_dist.arrays import Array
from palm_dist.tensor.algebra.eigen import Spectrum
from palm_dist.tensor.algebra.modes import kronecker_sum_product, multiply_modes, outer_sum

_BLOCK_ENTRIES = 2**16


class SylvesterNormal:
    """Σ_k (X − mean) ×_k Ψ_k is white noise. Samples lie along the first axis of every argument."""

    def __init__(self, factors: Sequence[Array], mean: Array) -> None:
        self.factors, self.mean = list(factors), mean
        spectra = [Spectrum(factor) for factor in factors]
        self.eigenvalues = [spectrum.eigenvalues for spectrum in spectra]
        self.bases = [spectrum.basis for spectrum in spectra]

    @property
    def roots(self) -> Array:
        """The eigenvalues of ⊕Ψ_k. The pseudolikelihood can make some negative."""
        return outer_sum(self.eigenvalues)

    def log_density(self, samples: Array) -> Array:
        rows = max(1, _BLOCK_ENTRIES // self.mean.size)
        squares = np.empty(len(samples))
        with np.errstate(invalid="ignore"):  # the caller looks for NaN in the result
            for start in range(0, len(samples), rows):
                deviations = samples[start : start + rows] - self.mean
                noise = kronecker_sum_product(deviations, self.factors).reshape(len(deviations), -1)
                squares[start : start + rows] = np.einsum("ij,ij->i", noise, noise)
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
        return kronecker_sum_product(kronecker_sum_product(tensors, self.factors), self.factors)

    def covariance_product(self, tensors: Array) -> Array:
        rotated = multiply_modes(tensors, [basis.T for basis in self.bases])
        return multiply_modes(rotated / self.roots**2, self.bases)


def equal_smallest_eigenvalues(factors: Sequence[Array]) -> list[Array]:
    """Fix the gauge: adding c_k·I to each factor, with Σ c_k = 0, changes nothing."""
    smallest = np.array([Spectrum(factor).eigenvalues.min() for factor in factors])
    shifts = smallest.mean() - smallest
    return [factor + c * np.eye(len(factor)) for factor, c in zip(factors, shifts, strict=True)]
