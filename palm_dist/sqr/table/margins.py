"""One-column summaries of z, which add up over row chunks."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from palm_dist.arrays import Array
from palm_dist.kernels import kernel
from palm_dist.sqr.table.tiles import compressed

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
        mean, squares, cubes, fourths, lowest, highest, stored = fields = np.zeros((7, p))
        total = _summarise(*compressed(z), fields)
        return cls(n, mean, squares, cubes, fourths, lowest, highest, stored.astype(int), total)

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


@kernel
def _summarise(pointers: Array, columns: Array, data: Array, sums: Array) -> float:
    """Fill the arrays of `Margins` for a sparse table, in their order, and give `largest_total`."""
    mean, squares, cubes, fourths = sums[0], sums[1], sums[2], sums[3]
    lowest, highest, stored = sums[4], sums[5], sums[6]
    n, largest_total = len(pointers) - 1, 0.0
    for t in range(len(mean)):
        lowest[t], highest[t] = np.inf, -np.inf
    for i in range(n):
        total = 0.0
        for e in range(pointers[i], pointers[i + 1]):
            s, z = columns[e], data[e]
            mean[s] += z
            stored[s] += 1
            total += z * z
            lowest[s], highest[s] = min(lowest[s], z), max(highest[s], z)
        largest_total = max(largest_total, total)
    for t in range(len(mean)):
        mean[t] /= n
        zeros = n - stored[t]
        if zeros > 0:
            lowest[t], highest[t] = min(lowest[t], 0.0), max(highest[t], 0.0)
        squares[t] = zeros * mean[t] * mean[t]
        cubes[t], fourths[t] = -squares[t] * mean[t], squares[t] * mean[t] * mean[t]
    for e in range(len(data)):
        s = columns[e]
        gap = data[e] - mean[s]
        squares[s] += gap * gap
        cubes[s] += gap * gap * gap
        fourths[s] += gap * gap * gap * gap
    return largest_total
