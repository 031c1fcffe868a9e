"""Whether correlations differ between two groups, judged by how batches of samples vary.

No law is assumed for the samples themselves: only that batches are independent of each other.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.special

from palm_dist.arrays import Array
from palm_dist.kernels import vector_kernel

PERMUTATIONS = 1999


class Batches(NamedTuple):
    """Each batch's number of samples, and whether it is in the second group."""

    sizes: Array
    in_second: Array


class Differences(NamedTuple):
    """Per pair: the second group's mean less the first's, its standard error and Welch's degrees.

    The error is the larger of Student's and Welch's. Student's errs if the smaller group varies
    more, and Welch's if it lacks a rare event.
    """

    difference: Array
    stderr: Array
    degrees: Array

    def likely(self, level: float) -> tuple[Array, Array]:
        """The pairs whose p-value is at most `level`, or else the surest; and their p-values."""
        with np.errstate(invalid="ignore", divide="ignore"):  # a pair that never varies
            scores = np.nan_to_num(np.abs(self.difference) / self.stderr, posinf=np.inf)
        # Student's tail is never below the normal one, and takes a hundred times as long.
        kept = np.flatnonzero(scores >= min(-scipy.special.ndtri(level / 2), scores.max()))
        p_values = np.nan_to_num(2 * scipy.special.stdtr(self.degrees[kept], -scores[kept]), nan=1)
        is_low = p_values <= level if p_values.min() <= level else [p_values.argmin()]
        return kept[is_low], p_values[is_low]


def compare_correlations(sums: Sequence[Array], batches: Batches) -> tuple[Differences, Array]:
    """The pairs (a, b > a) of some first nodes a, and the batches' inner products over them.

    Each of `sums` (k + 1, m) holds a batch's Σ r_a r_b, and in its last row Σ r_b². A batch's
    correlations are taken to first order about those of all the samples, so that a group which is
    only wider or narrower than the other has the same mean of them.
    """
    count, (k, m) = len(sums), sums[0][:-1].shape
    sizes, members = batches.sizes * 1.0, np.array([~batches.in_second, batches.in_second])
    squares = np.array([each[-1] for each in sums], float)
    variances = squares.sum(axis=0) / sizes.sum()
    scales = np.divide(1, np.sqrt(variances), out=np.zeros(m), where=variances > 0)
    widenings = (squares * scales**2 / sizes[:, None] - 1) / 2
    counts, totals = members.sum(axis=1), members @ sizes
    weights = members * sizes**2 * (counts / (counts - 1) / totals**2)[:, None]
    pooled = sizes * (1 / totals).sum() / (count - 2)
    weights = np.vstack([members * sizes / totals[:, None], weights, pooled])
    found, gram = [], np.zeros((count, count))
    for a in range(min(k, m - 1)):
        values, moments = np.array([each[a, a + 1 :] for each in sums]), np.zeros((5, m - a - 1))
        _moments(values, a, scales, widenings, sizes, batches.in_second, weights, moments)
        gram += values @ values.T
        found.append(moments)
    first, second, *own, student = np.hstack(found)
    with np.errstate(invalid="ignore", divide="ignore"):
        degrees = sum(own) ** 2 / (own[0] ** 2 / (counts[0] - 1) + own[1] ** 2 / (counts[1] - 1))
    return Differences(second - first, np.sqrt(np.maximum(sum(own), student)), degrees), gram


@vector_kernel
def _moments(
    values: Array,
    a: int,
    scales: Array,
    widenings: Array,
    sizes: Array,
    in_second: Array,
    weights: Array,
    moments: Array,
) -> None:
    """Two means, then three sums of squared deviations from them, by the rows of `weights`.

    `values` (batches, pairs) holds sums of products, and is left standardised over the batches.
    """
    count, m = values.shape
    whole, mean, spread, later = np.zeros(m), np.zeros(m), np.zeros(m), scales[a + 1 :]
    for b in range(count):
        for t in range(m):
            whole[t] += values[b, t]
    for b in range(count):
        group, own, others = int(in_second[b]), widenings[b, a], widenings[b, a + 1 :]
        per_sample, in_all, weight = 1 / sizes[b], 1 / sizes.sum(), weights[group, b]
        for t in range(m):
            covariance = values[b, t] * per_sample - whole[t] * in_all * (own + others[t])
            values[b, t] = covariance * scales[a] * later[t]
            moments[group, t] += weight * values[b, t]
            mean[t] += values[b, t] * (1 / count)
    for b in range(count):
        group = int(in_second[b])
        weight, pooled = weights[2 + group, b], weights[4, b]
        for t in range(m):
            square = (values[b, t] - moments[group, t]) ** 2
            moments[2 + group, t] += weight * square
            moments[4, t] += pooled * square
            spread[t] += (values[b, t] - mean[t]) ** 2
    for t in range(m):
        spread[t] = math.sqrt(count / spread[t]) if spread[t] > 0 else 0.0
    for b in range(count):
        for t in range(m):
            values[b, t] = (values[b, t] - mean[t]) * spread[t]


def diffuse_p_value(gram: Array, batches: Batches) -> float:
    """A permutation test of the summed squared difference, estimated as by Chen and Qin (2010)."""
    generator = np.random.default_rng(0)
    shuffled = generator.permuted(np.tile(batches.in_second, (PERMUTATIONS, 1)), axis=1)
    second = np.vstack([batches.in_second, shuffled]).astype(float)
    first, between = 1 - second, gram - np.diag(gram.diagonal())
    k, m = first[0].sum(), second[0].sum()
    distances = (
        np.sum(first @ between * first, axis=1) / (k * (k - 1))
        + np.sum(second @ between * second, axis=1) / (m * (m - 1))
        - 2 * np.sum(first @ between * second, axis=1) / (k * m)
    )
    # Removing a group's mean correlates its n samples by 1/(n − 1), and their products by the
    # square of that. Over thousands of pairs, this alone would pass for a difference.
    for members in (~batches.in_second, batches.in_second):
        sizes = batches.sizes[members]
        distances[0] -= np.mean(sizes * gram.diagonal()[members]) / (sizes.sum() - 1) ** 2
    return float(np.mean(distances >= distances[0]))
