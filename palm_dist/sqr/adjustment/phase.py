"""Where new rows without dates stand in the cycles, and on the trend, of the training rows.

They are first taken to follow each other, and each harmonic gets the complex gain that fits them
best: a phase if they are in order, and about 0 if they are shuffled. What that leaves open, each
row's own values decide.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.linalg
from numpy.typing import NDArray

from palm_dist.arrays import Array
from palm_dist.engine.passes import Passes
from palm_dist.engine.slabs import Slab
from palm_dist.engine.sums import add, pairwise_sum
from palm_dist.nuisance.cycles import Cycles
from palm_dist.nuisance.regression import regress
from palm_dist.sqr.table.rows import bands

SINUSOID_VARIANCE = 0.5
# Of a column's variance, so that one which is a pure cycle has a finite weight.
LEAST_NOISE = 1e-4

Gains = NDArray[np.complex128]


class Phases(NamedTuple):
    """The regression of the columns' signed roots, which any family's data have, on the cycles.

    Attributes
    ----------
    means, stds : (p,)
        Of the columns, and of their residuals.
    amplitudes : (q, p)
        In units of `stds`.
    trend_mean, trend_covariance
        Of the columns that follow the waves.
    """

    means: Array
    stds: Array
    amplitudes: Array
    trend_mean: Array
    trend_covariance: Array

    @classmethod
    def of(cls, passes: Passes, cycles: Cycles, gappy: Array | None = None) -> "Phases":
        """In one pass."""
        found = regress(passes, partial(_blocks, cycles), cycles.width, gappy)
        noise = np.maximum(found.variances, LEAST_NOISE * (found.variances + found.explained))
        stds, trend = np.where(noise > 0, np.sqrt(noise), 1.0), slice(cycles.waves.stop, None)
        prior = found.centre[trend], found.covariance[trend, trend]
        return cls(found.means, stds, found.effects / stds, *prior)

    def attached(self, passes: Passes, cycles: Cycles, without: int | None = None) -> Passes:
        """New rows with their estimated `cycles`, which owe nothing to the column `without`."""
        is_used = np.arange(len(self.means)) != without
        blind = self._replace(amplitudes=self.amplitudes * is_used)
        return passes.derived(partial(blind._attach, cycles, blind._gains(passes, cycles)))

    def _gains(self, passes: Passes, cycles: Cycles) -> Gains:
        if not (count := len(cycles.frequencies)):
            return np.empty(0, complex)
        gram, products, seen, rows = passes.reduce("phases", self._sums, cycles)
        amplitudes = self.amplitudes[cycles.waves] * (seen > 0)
        crossed = products * rows / np.maximum(seen, 1) @ amplitudes.T
        # The real part of a gain keeps its cosine and sine, and the imaginary part turns them.
        turns, overlaps = [np.eye(2), np.array([[0.0, 1], [-1, 0]])], amplitudes @ amplitudes.T
        gram, overlaps, crossed = (m.reshape(count, 2, count, 2) for m in (gram, overlaps, crossed))
        information = np.einsum(
            "sab,jakc,tcd,jbkd->sjtk", turns, gram, turns, overlaps, optimize=True
        )
        system = information.reshape(2 * count, -1) + np.eye(2 * count) / SINUSOID_VARIANCE
        parts = np.linalg.solve(system, np.einsum("sab,jajb->sj", turns, crossed).ravel())
        gains = parts[:count] + 1j * parts[count:]
        return np.asarray(gains / np.maximum(np.abs(gains), 1))

    def _sums(self, slab: Slab, cycles: Cycles) -> list[Array]:
        parts = (
            [waves.T @ waves, waves.T @ roots, is_seen.sum(axis=0), len(waves)]
            for waves, roots, is_seen in self._bands(slab, cycles)
        )
        return list(pairwise_sum(add, parts))

    def _attach(self, cycles: Cycles, gains: Gains, slab: Slab) -> Slab:
        """Each row's columns are a normal posterior mean, with the prior that the `gains` give."""
        left = np.repeat(SINUSOID_VARIANCE * (1 - np.abs(gains) ** 2), 2)
        covariance = scipy.linalg.block_diag(np.diag(left), self.trend_covariance)
        amplitudes, parts = self.amplitudes, []
        for waves, roots, is_seen in self._bands(slab, cycles):
            turned = (np.ascontiguousarray(waves).view(complex) * gains).view(float)
            prior = np.pad(turned, ((0, 0), (0, len(self.trend_mean))))
            scores = (roots - prior @ amplitudes) * is_seen @ amplitudes.T
            patterns, kinds = np.unique(is_seen, axis=0, return_inverse=True)
            for kind, pattern in enumerate(patterns):
                system = (
                    np.eye(len(covariance)) + (amplitudes * pattern) @ amplitudes.T @ covariance
                )
                prior[kinds == kind] += (
                    np.linalg.solve(system, scores[kinds == kind].T).T @ covariance
                )
            parts.append(prior + np.append(0 * left, self.trend_mean))
        return slab._replace(aligned={**slab.aligned, "cycles": np.vstack(parts)})

    def _bands(self, slab: Slab, cycles: Cycles) -> Iterator[tuple[Array, Array, Array]]:
        """A few rows at a time: their waves, standardised roots (0 in a gap), and what is seen."""
        for columns, roots in _blocks(cycles, slab):
            is_seen = np.isfinite(roots)
            standardised = np.where(is_seen, roots - self.means, 0.0) / self.stds
            yield columns[:, cycles.waves], standardised, is_seen


def _blocks(cycles: Cycles, slab: Slab) -> Iterator[tuple[Array, Array]]:
    start = slab.start
    for x, _ in bands(slab):
        yield cycles.columns(start + np.arange(float(len(x)))), np.copysign(np.sqrt(np.abs(x)), x)
        start += len(x)
