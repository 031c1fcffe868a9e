"""How long the samples remember each other, from the series of a few entries.

Batches cannot see a memory that outlasts them, nor a wave that is the same in each. By Bartlett's
(1935) formula, the variance of Σ_t R_t Y_t grows with the overlap of the two series' spectra.
"""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.fft

from palm_dist.arrays import Array
from palm_dist.stats.autocorrelation import mean_product
from palm_dist.tensor.algebra.machine import blocks_of

# So many entries, over so many of the first samples. Longer series leave it to the batches.
ENTRIES, SAMPLES = 32, 2048


@dataclass(frozen=True)
class Probes:
    """The series of Y and of R, of shape (2, samples, entries). Adding two joins them in time."""

    series: Array

    @classmethod
    def none(cls, shape: tuple[int, ...]) -> "Probes":
        return cls(np.empty((2, 0, len(probed_entries(shape)[0]))))

    @classmethod
    def of(cls, samples: Any, residuals: Array | None, start: int) -> "Probes":
        """From the samples from number `start` on. With no `residuals`, R is Y."""
        shape = samples.shape[1:]
        where: Any = (slice(None), *probed_entries(shape))
        if (count := min(len(samples), SAMPLES - start)) <= 0:
            return cls.none(shape)
        values = np.vstack([samples[part][where] for part in blocks_of(count, math.prod(shape))])
        return cls(
            np.array([values, values if residuals is None else residuals[:count][where]], float)
        )

    def __add__(self, later: "Probes") -> "Probes":
        return Probes(np.concatenate([self.series, later.series], axis=1))

    def inflation(self) -> float:
        """The mean, over pairs of different entries, of that variance over white noise's."""
        _, count, entries = self.series.shape
        if count < 4 or entries < 2:
            return 1.0
        centred = self.series - self.series.mean(axis=1, keepdims=True)
        # Waves are sparse among the Fourier basis's sines, and random walks among the cosines.
        waves, cosines = np.abs(scipy.fft.fft(centred, axis=1)), scipy.fft.dct(centred, axis=1)
        overlaps = []
        for power in (np.square(waves), np.square(cosines)):
            ours, theirs = power / (power.sum(axis=1, keepdims=True) + np.finfo(float).tiny)
            overlaps.append(mean_product(ours.T, theirs.T))
        return float((count - 1) * max(overlaps))


@functools.cache
def probed_entries(shape: tuple[int, ...], count: int = ENTRIES) -> tuple[Array, ...]:
    """Scattered, since a regular choice could meet only one kind of slice."""
    size = math.prod(shape)
    return np.unravel_index(np.random.default_rng(0).choice(size, min(size, count), False), shape)
