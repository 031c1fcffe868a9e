"""The Gaussian of sparse factors, with polynomials in ⊕Ψ where `TensorNormal` has eigenvectors."""

import contextlib
import copy
import functools
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from palm_dist.arrays import Array
from palm_dist.errors import InputError
from palm_dist.tensor.algebra.eigen import cheapest_form
from palm_dist.tensor.algebra.machine import ROUNDING
from palm_dist.tensor.algebra.modes import kronecker_sum_product
from palm_dist.tensor.distribution.normal import TensorNormal
from palm_dist.tensor.long_modes import chebyshev
from palm_dist.tensor.long_modes.barrier import CLOSE_SWEEP, SparseBarrier
from palm_dist.tensor.long_modes.chebyshev import Interval
from palm_dist.tensor.long_modes.spectra import LONG_MODE, Compute, in_turn
from palm_dist.tensor.long_modes.working_set import Entries

# Up to this degree, a few filters cost less than a long mode's eigenvectors.
QUICK_DEGREE = 150


def tensor_normal(factors: Sequence[Any], power: int) -> TensorNormal:
    return (SparseNormal if any(map(sp.issparse, factors)) else TensorNormal)(factors, power)


def quickest_normal(factors: Sequence[Any], power: int) -> TensorNormal:
    """With polynomials wherever they spare the eigenvectors of a long mode, dense or not."""
    if any(f.shape[0] >= LONG_MODE and sp.issparse(cheapest_form(f)) for f in factors):
        with contextlib.suppress(InputError):
            if len((normal := SparseNormal(factors, power)).sums) <= QUICK_DEGREE:
                return normal
    return tensor_normal(factors, power)


class SparseNormal(TensorNormal):
    """`sums` and `eigenvalues` are nodes, from which functions of the spectrum are interpolated.

    Parameters
    ----------
    margin
        How far below the spectrum those functions have a singularity; by default, as far as 0.
    """

    def __init__(self, factors: Sequence[Any], power: int, margin: float | None = None) -> None:
        self.factors, self.power = list(map(cheapest_form, factors)), power
        self.shape = tuple(factor.shape[0] for factor in factors)
        diagonals = [Entries(np.arange(size), np.arange(size)) for size in self.shape]
        sparse = [sp.csr_array(factor) for factor in self.factors]
        self._barrier = SparseBarrier(sparse, diagonals, CLOSE_SWEEP, in_turn, margin)
        if not self._barrier.margin > 0:
            raise InputError(
                "With a very long mode, the Kronecker sum of the factors must be positive "
                "definite, and not nearly singular. The pseudolikelihood does not ensure that."
            )
        self._interval = Interval(*np.sum(self._barrier.intervals, axis=0))
        self._degree = self._interval.degree(self._barrier.margin, ROUNDING)

    @property
    def sums(self) -> Array:
        return self._interval.nodes(self._degree)

    def sweep(self, compute: Compute) -> None:
        self._barrier.compute = compute
        self._barrier.spectra  # noqa: B018  (cached)
        self._barrier.compute = in_turn

    @functools.cached_property
    def eigenvalues(self) -> list[Array]:  # type: ignore[override]
        return [spectrum.nodes for spectrum in self._barrier.spectra]

    @functools.cached_property
    def squares(self) -> list[Array]:
        return [spectrum.diagonal_weights() for spectrum in self._barrier.spectra]

    @property
    def log_determinant(self) -> float:
        return -self.power * self._barrier.value

    def summed(self, mode: int, power: int) -> Array:
        return self._barrier.summed(mode, power)

    def without(self, mode: int) -> TensorNormal:
        others = self.factors[:mode] + self.factors[mode + 1 :]
        if not any(map(sp.issparse, others)):
            return TensorNormal(others, self.power)
        return SparseNormal(others, self.power, self._barrier.margin)

    def times(self, gain: float, dtype: Any) -> Self:
        """Only its products and filters are scaled."""
        other = copy.copy(self)
        other.factors = [(gain * factor).astype(dtype) for factor in self.factors]
        other._interval = Interval(gain * self._interval.low, gain * self._interval.high)
        return other

    def filtered(self, samples: Array, gains: Array) -> Array:
        """By Clenshaw's recurrence, without the terms that are lost in rounding."""
        series, (low, high) = chebyshev.coefficients(gains), self._interval
        least = max(ROUNDING, np.finfo(np.result_type(samples, 1.0)).eps) * np.abs(gains).max()
        series = series[: 1 + np.count_nonzero(np.cumsum(np.abs(series[:0:-1])) > least)].tolist()
        shift = (high + low) / 2 / len(self.factors)
        dtype = np.result_type(samples, *(factor.dtype for factor in self.factors))
        mapped = [
            ((f - shift * sp.eye_array(f.shape[0], format="csr")) * (4 / (high - low))).astype(
                dtype
            )
            for f in self.factors
        ]
        current, previous = np.asarray(series.pop() * samples, dtype), np.zeros((), dtype)
        while series:
            following = kronecker_sum_product(current, mapped)
            if len(series) == 1:
                following /= 2
            following -= previous
            following += series.pop() * samples
            current, previous = following, current
        return current

    def mixed(self, stack: Array, gains: Array) -> Array:
        return np.asarray(sum(map(self.filtered, stack, gains)))

    def draw(self, count: int, generator: np.random.Generator) -> Array:
        return self.filtered(generator.standard_normal((count, *self.shape)), 1 / self.roots)
