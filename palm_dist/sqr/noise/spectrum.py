"""Autocorrelation along the rows, as each column's spectrum in octaves.

By Bartlett's (1935) formula, the correlation of two independent series has τ times the variance
that independent rows give it, where τ is the mean over frequencies of the product of their spectra.
The low frequencies come from the cosine transform of sums over batches of rows, and the rest from
the variances of sums over 2, 4, 8, … rows. Batches follow the rows' positions, never the chunks.
"""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from scipy.fft import dct
from scipy.special import chdtri

from palm_dist.arrays import Array
from palm_dist.sqr.table.tiles import Table, as_dense
from palm_dist.stats.autocorrelation import mean_product

BATCH_ENTRIES, FEWEST_BATCHES, MOST_BATCHES = 2**17, 128, 512
# An octave's average hides the slope within it. This restores τ for first-order autoregressions.
SLOPE_ALLOWANCE = 1.25
NEGLIGIBLE = 0.05  # in τ
SIGNIFICANCE = 0.01
FEWEST_ROWS = 16


@dataclass(frozen=True)
class BlockSums:
    """Each column's sums over blocks number `first` to `last`, of which the ends may be partial.

    Unless it `keeps_all`, only the ends' sums are held, and the others' squares added in `energy`.
    """

    first: int
    last: int
    sums: Array
    energy: Array
    keeps_all: bool

    @classmethod
    def of(cls, first: int, last: int, sums: Table, energy: Array, keeps_all: bool) -> "BlockSums":
        if not keeps_all and sums.shape[0] > 2:
            inner = sums[1:-1]
            if isinstance(inner, np.ndarray):
                energy = energy + np.einsum("ij,ij->j", inner, inner)
            else:
                energy = energy + np.bincount(inner.indices, inner.data**2, inner.shape[1])
            sums = sums[[0, -1]]
        return cls(first, last, as_dense(sums), energy, keeps_all)

    def __add__(self, later: "BlockSums") -> "BlockSums":
        parts = [self.sums, later.sums]
        if self.last == later.first:
            parts = [self.sums[:-1], self.sums[-1:] + later.sums[:1], later.sums[1:]]
        energy = self.energy + later.energy
        return self.of(self.first, later.last, np.vstack(parts), energy, self.keeps_all)


def doublings(n: int, p: int) -> int:
    """A batch has two to this power of rows."""
    batches = np.clip(BATCH_ENTRIES // p, FEWEST_BATCHES, MOST_BATCHES)
    return max(0, int(np.ceil(np.log2(n / batches))))


def block_sums(u: Table, start: int, count: int) -> list[BlockSums]:
    """For rows from `start` on: over blocks of 2, 4, … and 2^`count` rows, or over single rows."""
    nothing, found = np.zeros(u.shape[1]), []
    for level in range(1, count + 1):
        u = _sums_of_pairs(u, start % 2)
        start //= 2
        found.append(BlockSums.of(start, start + u.shape[0] - 1, u, nothing, level == count))
    return found or [BlockSums.of(start, start + u.shape[0] - 1, u, nothing, True)]


def _sums_of_pairs(u: Table, skipped: int) -> Table:
    """Of neighbouring rows, as if so many rows of zeros came first."""
    size = u.shape[0]
    if not isinstance(u, np.ndarray):
        ends = np.arange(-skipped, size + 2, 2).clip(0, size)
        return sp.csr_array((np.ones(size), np.arange(size), ends), (len(ends) - 1, size)) @ u
    sums, whole = np.empty(((size + skipped + 1) // 2, u.shape[1])), (size - skipped) // 2
    sums[0], sums[-1] = u[0], u[-1]
    np.add(u[skipped:-1:2], u[skipped + 1 :: 2], out=sums[skipped : skipped + whole])
    return sums


def spectral_loadings(blocks: list[BlockSums], n: int, mean: Array, energy: Array) -> Array:
    """Shape (p, k), with τ_st = 1 + loadings_s · loadings_t. If the rows look independent, k = 0.

    The n rows that `blocks` summed had this `mean`, and this sum of squares about it.
    """
    varies = energy > 0
    if n < FEWEST_ROWS or varies.sum() < 2:
        return np.empty((len(mean), 0))
    shares, counts, power = _halvings(blocks, n, mean, np.where(varies, energy, np.inf))
    bands = np.split(power, 2 ** np.arange(int(np.log2(len(power) / 1.5)) + 1))[1:]
    shares += [band.sum(axis=0) for band in bands]
    counts += [len(band) for band in bands]
    widths = np.array(counts) / n
    spectra = np.where(varies, np.array(shares) / widths[:, None], 1.0).T
    loadings = (spectra - 1) * np.sqrt(SLOPE_ALLOWANCE * widths)
    # Columns that depend on each other have the same chance peaks, as if they were fewer.
    top = power[len(power) // 2 :]
    alike = mean_product(top.T) * len(top) / max(mean_product(top.sum(axis=0)[:, None]), 1e-300)
    by_chance = 2 * len(counts) / n * np.clip((alike - 1) / 2, 1 / varies.sum(), 1)
    if mean_product(loadings[varies]) > max(NEGLIGIBLE, 4 * by_chance):
        return np.asarray(loadings)
    floored = np.maximum(spectra, 0.1)
    deviance = (floored - 1 - np.log(floored)) @ counts
    stands_out = deviance > chdtri(len(counts), SIGNIFICANCE / varies.sum())
    stands_out &= (loadings**2).sum(axis=1) > NEGLIGIBLE
    return np.asarray(loadings * stands_out[:, None] if stands_out.sum() > 1 else loadings[:, :0])


def _halvings(
    blocks: list[BlockSums], n: int, mean: Array, energy: Array
) -> tuple[list[Array], list[float], Array]:
    """The share of each column's variance that each doubling of the blocks takes away.

    Also how many frequencies each stands for, and the share at each frequency of the batches.
    """
    shares, counts, finer = [], [], np.ones(len(mean))
    is_by_row = blocks[-1].last + 1 == n
    for level, block in enumerate(blocks, 0 if is_by_row else 1):
        length, number = 2**level, block.last + 1
        sums = block.sums - length * mean
        sums[-1] += (length * number - n) * mean
        inner = block.energy - (number - len(sums)) * (length * mean) ** 2
        inner += 2 * length * mean * sums.sum(axis=0)  # the centred sums add up to zero
        coarser = (inner + (sums**2).sum(axis=0)) / (length * energy)
        if level:
            shares.append(finer - coarser)
            counts.append(n / length)
        finer = coarser
    return shares, counts, dct(sums, norm="ortho", axis=0) ** 2 / (length * energy)
