"""Cycles along rows that have no dates, and where in them new rows stand.

New rows are first taken to follow each other, and each cycle gets the complex gain that fits them
best: a phase if they are in order, and about 0 if they are shuffled. What that leaves open, each
row's own values decide.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from palm_dist.arrays import Array
from palm_dist.engine.passes import Passes
from palm_dist.engine.slabs import Slab
from palm_dist.engine.sums import add, pairwise_sum
from palm_dist.sqr.design.rows import with_constant
from palm_dist.sqr.refit.moments import bands
from palm_dist.stats.series import sinusoids

SINUSOID_VARIANCE = 0.5
# Of a column's variance, so that one which is a pure cycle has a finite weight.
LEAST_NOISE = 1e-4

Gains = NDArray[np.complex128]


class Rhythm(NamedTuple):
    """The regression of the columns' signed roots, which any family's data have, on `sinusoids`.

    Attributes
    ----------
    periods : (k,)
        In rows.
    means, stds : (p,)
        Of the columns, and of their residuals.
    amplitudes : (2k, p)
        In units of `stds`.
    """

    periods: Array
    means: Array
    stds: Array
    amplitudes: Array

    @classmethod
    def of(cls, passes: Passes, periods: tuple[float, ...]) -> "Rhythm":
        """In two passes."""
        gram, products, _ = _moments(passes, np.empty(0), 0.0)
        means = products[0] / gram[0, 0]
        gram, products, squares = _moments(passes, np.array(periods), means)
        slopes = np.linalg.pinv(gram, 1e-6, hermitian=True) @ products
        noise = np.maximum(squares - (slopes * products).sum(axis=0), LEAST_NOISE * squares)
        stds = np.where(noise > 0, np.sqrt(noise / gram[0, 0]), 1.0)
        return cls(np.array(periods), means, stds, slopes[1:] / stds)

    def with_waves(self, passes: Passes, without: int | None = None) -> Passes:
        """New rows with their estimated sinusoids, which owe nothing to the column `without`."""
        is_used = np.arange(len(self.means)) != without
        blind = self._replace(amplitudes=self.amplitudes * is_used)
        return passes.derived(partial(blind._attach_waves, blind._gains(passes)))

    def _gains(self, passes: Passes) -> Gains:
        gram, products, squares = _moments(passes, self.periods, self.means)
        amplitudes, count = self.amplitudes * (squares > 0), len(self.periods)
        # What the real, and then the imaginary, part of each gain does to the sinusoids.
        own = np.eye(count)[:, :, np.newaxis] * np.eye(count)
        turns = np.concatenate([np.kron(turn, own) for turn in (np.eye(2), [[0, 1], [-1, 0]])])
        images = gram[1:, 1:] @ turns @ (amplitudes @ amplitudes.T)
        information = np.tensordot(turns, images, ((1, 2), (1, 2)))
        scores = np.tensordot(turns, products[1:] / self.stds @ amplitudes.T)
        parts = np.linalg.solve(information + np.eye(2 * count) / SINUSOID_VARIANCE, scores)
        gains = parts[:count] + 1j * parts[count:]
        return np.asarray(gains / np.maximum(np.abs(gains), 1))

    def _attach_waves(self, gains: Gains, slab: Slab) -> Slab:
        """Each row's are a normal posterior mean, with the prior that the `gains` give."""
        variances = np.tile(SINUSOID_VARIANCE * (1 - np.abs(gains) ** 2), 2)
        amplitudes, parts = self.amplitudes, []
        outer = amplitudes.T[:, :, np.newaxis] * amplitudes.T[:, np.newaxis]
        for waves, roots, is_seen in _terms(slab, self.periods, self.means):
            cosines, sines = np.hsplit(waves, 2)
            turned = (cosines + 1j * sines) * gains
            prior = np.hstack([turned.real, turned.imag])
            scores = (roots / self.stds - prior @ amplitudes) * is_seen @ amplitudes.T
            systems = np.eye(len(variances)) + np.tensordot(is_seen, outer, 1) * variances
            parts.append(prior + variances * np.linalg.solve(systems, scores[..., None])[..., 0])
        return slab._replace(aligned={**slab.aligned, "waves": np.vstack(parts)})


def _moments(passes: Passes, periods: Array, means: Array | float) -> list[Array]:
    """With w a constant and the sinusoids: Σ w wᵀ; and Σ w yᵀ and Σ y², as if y had no gaps."""
    gram, products, squares, counts = passes.reduce("rhythm", _sums, periods, means)
    return [gram, *(sums * gram[0, 0] / np.maximum(counts, 1) for sums in (products, squares))]


def _sums(slab: Slab, periods: Array, means: Array | float) -> list[Array]:
    def of_band(waves: Array, roots: Array, is_seen: Array) -> list[Array]:
        w = with_constant(waves)
        return [w.T @ w, w.T @ roots, np.square(roots).sum(axis=0), is_seen.sum(axis=0)]

    total: list[Array] = pairwise_sum(add, (of_band(*b) for b in _terms(slab, periods, means)))
    return total


def _terms(
    slab: Slab, periods: Array, means: Array | float
) -> Iterator[tuple[Array, Array, Array]]:
    """A few rows at a time: their sinusoids, centred roots (0 in a gap), and 1 where seen."""
    start = slab.start
    for x, _ in bands(slab):
        is_seen = np.isfinite(x)
        roots = np.where(is_seen, np.copysign(np.sqrt(np.abs(x)), x) - means, 0.0)
        yield sinusoids(start + np.arange(len(x)), periods), roots, is_seen.astype(np.float64)
        start += len(x)
