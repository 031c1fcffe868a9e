"""The noise in the gradient, measured by the method of batch means.

With s, q and c the slice means of Y², R² and R·Y, entry (a, b) of sym(R_(k) Y_(k)ᵀ) / (n m_k) has
the variance (s_a q_b + s_b q_a + 2 c_a c_b) / (4 n m_k) if the samples are independent and alike.
How far the batches of real samples differ says by what factor, τ, that falls short.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import scipy.fft
import scipy.special

from palm_dist.arrays import Array
from palm_dist.engine.slabs import Slab
from palm_dist.tensor.algebra.modes import marginal, mode_gram, symmetric
from palm_dist.tensor.algebra.packing import Packing
from palm_dist.tensor.data.mean import Mean
from palm_dist.tensor.data.series import Probes
from palm_dist.tensor.data.statistics import Blocks, cheapest_dtype, residuals

# Few enough that each batch outlasts the samples' memory; the many pairs make up for their number.
BATCHES = 10
# A batch reports each slice's pairs with at most this many others, so its answer stays small.
PARTNERS = 32
# The slowest changes from batch to batch tell most about a long memory. So many degrees of freedom
# of them know τ to 13%.
SLOW_DEGREES = 120
# How many pairs of one mode, on average, noise alone may carry past `alpha="auto"`; and how many
# slices past the test of scales. It is small because shrinkage lets some false ones in as well.
FALSE_ALARMS = 0.003


class ModeNoise(NamedTuple):
    """The formula's parts, with `observations` = n m_k; and what was measured.

    Attributes
    ----------
    by_slice
        Each slice's τ over the mode's.
    degrees
        The degrees of freedom with which τ is known.
    """

    s: Array
    q: Array
    c: Array
    observations: float
    by_slice: Array
    tau: float = 1.0
    degrees: float = np.inf

    def formula(self, rows: Array, columns: Array) -> Array:
        """It is symmetric to the last bit, or the factors would not stay so."""
        s, q, c = self.s, self.q, self.c
        total = s[rows] * q[columns] + q[rows] * s[columns] + 2 * c[rows] * c[columns]
        return np.asarray(total / (4 * self.observations))

    def std_at(self, rows: Array, columns: Array) -> Array:
        """Of the entries at these indices, which broadcast."""
        # A pair's τ is above its mode's where its slices have more than their share.
        tau = self.tau * np.maximum(1.0, self.by_slice[rows] * self.by_slice[columns])
        return np.asarray(np.sqrt(np.maximum(1.0, tau) * self.formula(rows, columns)))

    @property
    def std(self) -> Array:
        slices = np.arange(len(self.s))
        return self.std_at(slices[:, np.newaxis], slices)

    @property
    def typical(self) -> float:
        """The standard deviation for a pair of average slices."""
        total = self.s.mean() * self.q.mean() + self.c.mean() ** 2
        return math.sqrt(max(1.0, self.tau) * total / (2 * self.observations))


@dataclass(frozen=True)
class Noise:
    """Of the gradient over m_k. `expected_tau` is what the model's own samples would show."""

    modes: list[ModeNoise]
    expected_tau: Array | float = 1.0

    def with_gaps(self, shares: Sequence[Array] | None) -> "Noise":
        """If only these `shares` of each mode's slices were observed, and the rest were drawn."""
        if shares is None:
            return self
        pairs = zip(self.modes, shares, strict=True)
        return replace(self, modes=[m._replace(s=m.s / o, q=m.q / o, c=m.c / o) for m, o in pairs])

    @property
    def inflation(self) -> Array:
        """For each mode, the noise's variance over that of independent samples of the model."""
        taus = np.array([mode.tau for mode in self.modes])
        return np.asarray(np.maximum(1.0, taus / self.expected_tau))

    @property
    def typical(self) -> Array:
        return np.array([mode.typical for mode in self.modes])

    @property
    def quantiles(self) -> Array:
        """For each mode, how many standard deviations `FALSE_ALARMS` of its pairs pass."""
        pairs = np.array([max(1, math.comb(len(mode.s), 2)) for mode in self.modes])
        degrees = [mode.degrees for mode in self.modes]
        return np.asarray(-scipy.special.stdtrit(degrees, FALSE_ALARMS / (2 * pairs)))

    @property
    def alphas(self) -> Array:
        """The typical level of each mode's pairs."""
        return np.asarray(self.quantiles * self.typical)

    @property
    def pair_scales(self) -> Array:
        """Each entry's level over its mode's typical one, packed."""
        stds = (mode.std for mode in self.modes)
        return np.concatenate([std.ravel() / t for std, t in zip(stds, self.typical, strict=True)])


class Cut(NamedTuple):
    """Batches as the ranges between `bounds`, along an `axis` of the data: 0 for the samples."""

    axis: int
    bounds: Array


class BatchSums(NamedTuple):
    """By mode: sym(R_(k) Y_(k)ᵀ); its partners' entries in each batch; the slice sums of R²."""

    products: list[Array]
    batches: list[Array]
    squares: list[Array]
    probes: Probes


def cuts(shape: tuple[int, ...], distinct_samples: float) -> list[Cut]:
    """For each mode, runs of samples; or, if these are few, stretches of the longest other mode."""
    found = []
    for k in range(1, len(shape)):
        # Centred samples add up to zero, so a batch of one says too little.
        counts = [int(distinct_samples // 2), *shape[1:k], 0, *shape[k + 1 :]]
        axis = 0 if counts[0] >= BATCHES else int(np.argmax(counts))
        count = max(1, min(BATCHES, counts[axis]))
        found.append(Cut(axis, np.linspace(0, shape[axis], count + 1).round().astype(int)))
    return found


def batch_sums(
    slab: Slab,
    means: list[Mean],
    scale: float,
    factors: Sequence[Array] | None,
    cuts: list[Cut],
) -> BatchSums:
    """For Y = (X − mean) / scale and R = Σ Y ×_k factors[k]; with no factors, R = Y."""
    sizes, count = slab.values.shape[1:], len(slab.values)
    products, power = [np.zeros((size, size)) for size in sizes], np.zeros(())
    pairs = [partners(size) for size in sizes]
    batches = [np.zeros((len(c.bounds) - 1, *p[1].shape)) for c, p in zip(cuts, pairs, strict=True)]
    runs = next((cut.bounds for cut in cuts if cut.axis == 0), np.array([0, slab.start + count]))
    dtype = np.float64 if factors else cheapest_dtype(scale)
    probes, position = Probes.none(sizes), slab.start
    for run, (start, stop) in enumerate(itertools.pairwise(np.clip(runs - slab.start, 0, count))):
        if start == stop:
            continue
        blocks = Blocks(means[0].without_drift(slab, start, stop), means[0].average, dtype)
        for block, residual in residuals(blocks, factors, scale):
            probes += Probes.of(
                block.transpose(blocks.axes), residual.transpose(blocks.axes), position
            )
            position += block.shape[blocks.axes[0]]
            for k, (cut, axis) in enumerate(zip(cuts, blocks.axes[1:], strict=True)):
                for batch, where in _stretches(cut, blocks.axes[cut.axis], run):
                    gram = mode_gram(residual[where], block[where], axis)
                    products[k] += gram
                    batches[k][batch] += gram[pairs[k]] + gram.T[pairs[k]]
            if factors:
                by_sample = residual.transpose(blocks.axes)
                power = power + np.einsum("i...,i...->...", by_sample, by_sample)
    products = [symmetric(product) / scale for product in products]
    squares = [marginal(power, k) if factors else p.diagonal() for k, p in enumerate(products)]
    return BatchSums(products, [batch / (2 * scale) for batch in batches], squares, probes)


def measured(
    packing: Packing,
    sums: BatchSums,
    cuts: list[Cut],
    variances: list[Array],
    degrees: float,
    distinct_degrees: float,
) -> Noise:
    """From the sums over all the samples, and the `variances` of the slices of Y."""
    modes, least = [], sums.probes.inflation() * distinct_degrees / degrees
    for m, product, batches, squares, cut, s in zip(
        packing.fibres, sums.products, sums.batches, sums.squares, cuts, variances, strict=True
    ):
        q, c = squares / (degrees * m), product.diagonal() / (degrees * m)
        mode = ModeNoise(s, q, c, distinct_degrees * m, np.ones_like(s))
        modes.append(with_batches(mode, batches / (degrees * m), cut, least))
    return Noise(modes)


def with_batches(mode: ModeNoise, batches: Array, cut: Cut, least: float) -> ModeNoise:
    """`batches` hold each batch's part of the gradient over m_k, at `partners`. τ ≥ `least`."""
    scores = batches / np.sqrt(mode.formula(*partners(len(mode.s))))
    tau, by_slice, degrees = _inflation(scores, np.diff(cut.bounds) / cut.bounds[-1])
    return mode._replace(by_slice=by_slice, tau=max(tau, least), degrees=degrees)


def _inflation(scores: Array, shares: Array) -> tuple[float, Array, float]:
    """τ, each slice's multiple of it, and its degrees of freedom.

    `scores` (batches, slices, partners) add up to gradients that would have variance 1.
    """
    count, size, others = scores.shape
    if count < 2 or size < 2:
        return 1.0, np.ones(size), np.inf
    shares = shares[:, np.newaxis, np.newaxis]
    deviations = (scores - shares * scores.sum(axis=0)) / np.sqrt(shares)
    # The cosine transform sorts the deviations from slow to fast (Müller 2007).
    powers = np.square(scipy.fft.dct(deviations, axis=0, norm="ortho")[1:]).mean(axis=2)
    pairs = min(size * others, math.comb(size, 2))
    slow = min(count - 1, max(2, math.ceil(SLOW_DEGREES / pairs)))
    inflation = float(max(powers.mean(), powers[:slow].mean()))
    by_slice = np.ones(size)
    if count > 2 and powers.any():
        # Slices differ only as far as two halves of the evidence agree that they do.
        even, odd = (powers[start::2].mean(axis=0) / powers.mean() for start in (0, 1))
        excess = powers.mean(axis=0) / powers.mean() - 1
        by_slice += excess * np.clip(np.cov(even, odd)[0, 1] / (excess.var() + 1e-12), 0, 1)
    return inflation, by_slice, slow * pairs


@functools.cache
def partners(size: int) -> tuple[Array, Array]:
    """An index of shape (size, partners) into a mode's matrix: pairs at evenly spread distances."""
    distances = np.linspace(1, size - 1, min(size - 1, PARTNERS)).astype(int)
    slices = np.arange(size)[:, np.newaxis]
    return slices, (slices + distances) % size


def _stretches(cut: Cut, axis: int, run: int) -> list[tuple[int, tuple[slice, ...]]]:
    """The batches within a block of the samples of `run`, in which the cut runs along `axis`."""
    if cut.axis == 0:
        return [(run, (slice(None),))]
    ranges = itertools.starmap(slice, itertools.pairwise(cut.bounds))
    return [(batch, (slice(None),) * axis + (part,)) for batch, part in enumerate(ranges)]
