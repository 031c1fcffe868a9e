"""Ω = (⊕Ψ_k)^power, as the operations that conditioning needs. Samples lie along the first axis."""

import copy
import itertools
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from palm_dist.arrays import Array
from palm_dist.tensor.algebra.eigen import Spectrum
from palm_dist.tensor.algebra.modes import kronecker_sum_product, multiply_modes, outer_sum


class Precision:
    """`power` is 2 for the Sylvester model, and 1 for the Kronecker-sum model."""

    def __init__(self, factors: Sequence[Array], power: int) -> None:
        self.factors, self.power = list(factors), power
        spectra = [Spectrum(factor) for factor in factors]
        self.eigenvalues = [spectrum.eigenvalues for spectrum in spectra]
        self.bases = [spectrum.basis for spectrum in spectra]

    @property
    def spectrum(self) -> Array:
        """The eigenvalues of Ω, in the shape of a sample."""
        return outer_sum(self.eigenvalues) ** self.power

    @property
    def diagonal(self) -> Array:
        entries = outer_sum([factor.diagonal() for factor in self.factors])
        if self.power == 1:
            return entries
        neighbours = [np.square(f).sum(axis=1) - f.diagonal() ** 2 for f in self.factors]
        return np.asarray(entries**2 + outer_sum(neighbours))

    def times(self, gain: float, dtype: Any) -> Self:
        """The precision whose factors are `gain` times these, held as `dtype`."""
        other = copy.copy(self)
        other.factors = [(gain * factor).astype(dtype) for factor in self.factors]
        other.eigenvalues = [(gain * values).astype(dtype) for values in self.eigenvalues]
        other.bases = [basis.astype(dtype) for basis in self.bases]
        return other

    def product(self, samples: Array) -> Array:
        for _ in range(self.power):
            samples = kronecker_sum_product(samples, self.factors)
        return samples

    def root_product(self, samples: Array) -> Array:
        """A symmetric square root of Ω, times `samples`."""
        if self.power == 2:
            return kronecker_sum_product(samples, self.factors)
        return self.filtered(samples, np.sqrt(self.spectrum))

    def filtered(self, samples: Array, gains: Array) -> Array:
        """`samples`, with the part along each eigenvector of Ω multiplied by its gain."""
        rotated = multiply_modes(samples, [basis.T for basis in self.bases])
        rotated *= gains
        return multiply_modes(rotated, self.bases)

    def submatrix(self, chosen: Array) -> Array:
        """The rows and columns of Ω for the entries of a sample where `chosen` is true."""
        cells = [np.ix_(index, index) for index in np.nonzero(chosen)]
        same = [rows == columns for rows, columns in cells]

        def term(matrices: dict[int, Array]) -> Array:
            """Of the Kronecker product of `matrices`, by mode, with identities."""
            result = np.ones(same[0].shape)
            for k, cell in enumerate(cells):
                result *= matrices[k][cell] if k in matrices else same[k]
            return result

        modes = list(enumerate(self.factors))
        total = sum(term({k: np.linalg.matrix_power(f, self.power)}) for k, f in modes)
        if self.power == 2:
            total += 2 * sum(term(dict(pair)) for pair in itertools.combinations(modes, 2))
        return np.asarray(total)
