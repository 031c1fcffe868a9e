"""One-column summaries of z, which add up over row chunks."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from palm_dist.arrays import Array

FAR = 3e3  # standard deviations from zero; nearer, the squares keep nine decimals


@dataclass(frozen=True)
class Margins:
    """Per column: the mean of z, its summed central powers 2 to 4, its range and its non-zeros.

    `largest_total` is the largest Σ z² of a row.
    """

    n_rows: int
    mean: Array
    squares: Array
    cubes: Array
    fourths: Array
    lowest: Array
    highest: Array
    n_nonzero: Array
    largest_total: float

    @classmethod
    def of(cls, z: Array | sp.csr_array) -> "Margins":
        n, p = z.shape
        if isinstance(z, np.ndarray):
            mean = z.mean(axis=0)
            gap = z - mean
            square = gap * gap
            sums = [np.einsum("ij,ij->j", *pair) for pair in ((gap, gap), (square, gap))]
            fourths = np.einsum("ij,ij->j", square, square)
            whole = (z != 0).sum(axis=0), float(np.einsum("ij,ij->i", z, z).max())
            return cls(n, mean, sums[0], sums[1], fourths, z.min(0), z.max(0), *whole)
        zeros = n - np.bincount(z.indices, minlength=p)
        mean = np.bincount(z.indices, z.data, p) / n
        gap = z.data - mean[z.indices]
        squares, cubes, fourths = (
            np.bincount(z.indices, power, p) + zeros * (-mean) ** k
            for k, power in enumerate((gap * gap, gap * gap * gap, (gap * gap) ** 2), start=2)
        )
        lowest, highest = np.where(zeros, 0.0, np.inf), np.where(zeros, 0.0, -np.inf)
        np.minimum.at(lowest, z.indices, z.data)
        np.maximum.at(highest, z.indices, z.data)
        whole = n - zeros, float(z.power(2).sum(axis=1).max())
        return cls(n, mean, squares, cubes, fourths, lowest, highest, *whole)

    @classmethod
    def unit(cls, n: int, centre: Array, n_nonzero: int) -> "Margins":
        """Margins under which standardising only subtracts `centre`."""
        p = len(centre)
        zeros, ones = np.zeros(p), np.ones(p)
        return cls(n, centre, n * ones, zeros, zeros, zeros, ones, ones * n_nonzero / p, 0.0)

    def __add__(self, other: "Margins") -> "Margins":
        n = self.n_rows + other.n_rows
        mean = self.mean + (other.mean - self.mean) * (other.n_rows / n)
        squares, cubes, fourths = self._about(mean) + other._about(mean)
        lowest = np.minimum(self.lowest, other.lowest)
        highest = np.maximum(self.highest, other.highest)
        whole = self.n_nonzero + other.n_nonzero, max(self.largest_total, other.largest_total)
        return Margins(n, mean, squares, cubes, fourths, lowest, highest, *whole)

    def _about(self, centre: Array) -> Array:
        d, n = self.mean - centre, self.n_rows
        return np.array(
            [
                self.squares + n * d**2,
                self.cubes + d * (3 * self.squares + n * d**2),
                self.fourths + d * (4 * self.cubes + d * (6 * self.squares + n * d**2)),
            ]
        )

    @cached_property
    def varies(self) -> Array:
        return np.asarray((self.highest > self.lowest) & (self.squares > 0))

    @cached_property
    def std(self) -> Array:
        """σ, the standard deviation with divisor n; 1 for a constant column."""
        return np.where(self.varies, np.sqrt(self.squares / self.n_rows), 1.0)

    @cached_property
    def inverse_std(self) -> Array:
        """1/σ; 0 for a constant column, which then enters no regression."""
        return np.asarray(self.varies / self.std)

    @cached_property
    def kurtosis(self) -> Array:
        return np.asarray(self.fourths / self.n_rows * self.inverse_std**4)

    @cached_property
    def jump(self) -> Array:
        """How many σ the column's rare values lie out: 1/√rate for rare events, 0 if normal."""
        skewness = self.cubes / self.n_rows * self.inverse_std**3
        return np.asarray(np.sqrt(np.maximum(skewness**2, self.kurtosis - 3)))

    @cached_property
    def density(self) -> float:
        return float(self.n_nonzero.mean() / self.n_rows)
