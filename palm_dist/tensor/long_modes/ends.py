"""The ends of a sparse symmetric matrix's spectrum: bounds on both, and its lowest eigenvectors."""

import math
from typing import Any

import numpy as np
import scipy.linalg

from palm_dist.arrays import Array
from palm_dist.kernels import vector_kernel
from palm_dist.tensor.long_modes.chebyshev import Interval, Recurrence

LANCZOS_STEPS, MOST_LANCZOS_STEPS = 24, 1536
# So many vectors are filtered together, of which this share is kept: the rest converge slowly.
BLOCK, KEPT = 32, 0.75
# One filter amplifies the lowest vector so much at most, or the others would drown in rounding.
AMPLIFICATION, LONGEST_FILTER, MOST_FILTERS = 1e6, 200, 40
# Of a Ritz value's distance from the singularity, the share by which it may be in doubt.
DOUBT = 0.1


def spectral_interval(
    matrix: Any, floor: float = -np.inf, share: float = 0.02, most_steps: int = MOST_LANCZOS_STEPS
) -> Interval:
    """By Lanczos' method, to within `share` of the width and of the distance from `floor`."""
    vectors = np.zeros((2, matrix.shape[0]))
    vectors[0] = np.random.default_rng(0).standard_normal(matrix.shape[0])
    vectors /= np.linalg.norm(vectors)
    diagonal, beside = np.zeros((2, most_steps + 1))
    steps, check, ends = 0, LANCZOS_STEPS, np.array([np.inf, -np.inf])
    parts = matrix.indptr.astype(np.uint32), matrix.indices.astype(np.uint32), matrix.data
    while True:
        steps = _lanczos(*parts, vectors, diagonal, beside, steps, check)
        found = scipy.linalg.eigvalsh_tridiagonal(diagonal[:steps], beside[1:steps])[[0, -1]]
        # The ends converge at least as 1 / steps², so the last doubling bounds what is left.
        doubts, ends = (np.abs(found - ends) / 2 if beside[steps] else 0 * found), found
        room = np.array([min(abs(ends[0] - floor), ends[1] - ends[0]), ends[1] - ends[0]])
        if np.all(doubts <= share * room) or 2 * check > most_steps:
            pad = 1e-9 * np.abs(ends).max() + 1e-300  # a multiple of I needs a width too
            return Interval(ends[0] - doubts[0] - pad, ends[1] + doubts[1] + pad)
        check *= 2


class LowEnd:
    """The lowest eigenpairs, by Chebyshev-filtered subspace iteration (Zhou and Saad 2007)."""

    def __init__(self, matrix: Any, rough: Interval) -> None:
        self._matrix, self._high, self._filters = matrix, rough.high, 0
        count = min(BLOCK, matrix.shape[0] // 2)
        self._kept = int(KEPT * count)
        self._vectors = np.random.default_rng(0).standard_normal((matrix.shape[0], count))
        self._values: Array = np.linspace(rough.low, (3 * rough.low + rough.high) / 4, count)
        self._filter()

    @property
    def pairs(self) -> tuple[Array, Array]:
        return self._values[: self._kept], self._vectors[:, : self._kept]

    @property
    def whole(self) -> Interval:
        return Interval(self._values[0] - self._doubt(), self._high)

    @property
    def rest(self) -> Interval:
        """It holds all the eigenvalues but those of `pairs`."""
        low = self._values[self._kept] - self._residuals[self._kept]
        return Interval(float(np.clip(low, self.whole.low, self._middle)), self._high)

    def bound(self, floor: float, share: float = 0.02) -> None:
        """Find the lowest eigenvalue to within `share` of its distance from `floor`."""
        while self._doubt() > share * abs(self._values[0] - floor) and self._filter():
            pass

    def resolve(self, floor: float, error: float) -> None:
        """Make `pairs` fit to correct a series on `rest`, of a function singular at `floor`.

        The series errs by `error` within `rest`, and by exponentially more below it.
        """
        while True:
            rest, kept = self.rest, slice(self._kept + 1)
            distance = rest.low - floor
            below = np.maximum(1.0, -rest.mapped(self._values[kept]))
            growth = np.exp(rest.degree(distance, error) * np.arccosh(below))
            if np.all(self._residuals[kept] * growth <= DOUBT * distance) or not self._filter():
                return

    @property
    def _middle(self) -> float:
        return float(self._values[0] + self._high) / 2

    def _doubt(self) -> float:
        """By the bound of Kato and Temple, where the next eigenvalue is far enough for it."""
        residual, gap = self._residuals[0], self._values[1] - self._residuals[1] - self._values[0]
        return float(residual**2 / gap if gap > residual else residual)

    def _filter(self) -> bool:
        """False once more filters would be of no use."""
        low, width = self._values[0], self._high - self._values[0]
        damped = Interval(min(self._values[-1] + 1e-6 * width, self._middle), self._high)
        degree = min(LONGEST_FILTER, damped.degree(damped.low - low, 1 / AMPLIFICATION))
        filtered = Recurrence.of(self._matrix, damped, np.float64).applied(degree, self._vectors)
        basis = scipy.linalg.qr(filtered, mode="economic", check_finite=False)[0]
        image = self._matrix @ basis
        self._values, mixes = np.linalg.eigh(basis.T @ image)
        self._vectors = basis @ mixes
        self._residuals = np.linalg.norm(image @ mixes - self._vectors * self._values, axis=0)
        self._filters += 1
        return self._filters < MOST_FILTERS and self._residuals[: self._kept].max() > 1e-14 * width


@vector_kernel
def _lanczos(
    starts: Array,
    columns: Array,
    values: Array,
    vectors: Array,
    diagonal: Array,
    beside: Array,
    start: int,
    stop: int,
) -> int:
    """Steps `start` to `stop`, and how many are made. The last `beside` is 0 if no more can be."""
    for step in range(start, stop):
        vector, image, along, squares = vectors[step % 2], vectors[1 - step % 2], 0.0, 0.0
        for row in range(len(vector)):
            total = -beside[step] * image[row]
            for entry in range(starts[row], starts[row + 1]):
                total += values[entry] * vector[columns[entry]]
            image[row] = total
            along += total * vector[row]
        for row in range(len(vector)):
            image[row] -= along * vector[row]
            squares += image[row] ** 2
        diagonal[step], length = along, math.sqrt(squares)
        if length <= 1e-12 * max(abs(along), beside[step]):
            return step + 1
        beside[step + 1] = length
        for row in range(len(vector)):
            image[row] /= length
    return stop
