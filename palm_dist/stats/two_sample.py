"""Whether correlations differ between two groups, judged by how batches of samples vary.

No law is assumed for the samples themselves: only that batches are independent of each other.
"""

from typing import NamedTuple

import numpy as np
import scipy.special

from palm_dist.arrays import Array

PERMUTATIONS = 1999


class Batches(NamedTuple):
    """Each batch's number of samples, and whether it is in the second group."""

    sizes: Array
    in_second: Array


class Differences(NamedTuple):
    """Per pair: the second group's mean less the first's, its standard error, its p-value."""

    difference: Array
    stderr: Array
    p_value: Array


def linearised_correlations(products: Array, left: Array, right: Array, sizes: Array) -> Array:
    """Each batch's correlation of each pair, to first order about that of all the samples.

    A group that is only wider or narrower than the other has the same mean of these.

    Parameters
    ----------
    products, left, right : shape (batches, pairs)
        Each batch's mean of r_a r_b, of r_a², and of r_b².
    """
    weights = sizes / sizes.sum()
    spread = np.sqrt((weights @ left) * (weights @ right))
    with np.errstate(invalid="ignore", divide="ignore"):  # a constant node
        scaled = products / spread
        widening = (left / (weights @ left) + right / (weights @ right)) / 2 - 1
    return np.asarray(np.nan_to_num(scaled - (weights @ scaled) * widening))


def mean_differences(values: Array, batches: Batches) -> Differences:
    """The more cautious of Student's and Welch's tests, on each column of `values`.

    Student's errs if the smaller group varies more, and Welch's if it lacks a rare event.
    """
    means, own, squares, counts, totals = [], [], [], [], []
    for members in (~batches.in_second, batches.in_second):
        sizes, count = batches.sizes[members], np.count_nonzero(members)
        means.append(sizes @ values[members] / sizes.sum())
        deviations = (values[members] - means[-1]) ** 2
        own.append(sizes**2 @ deviations / sizes.sum() ** 2 * count / (count - 1))
        squares.append(sizes @ deviations)
        counts.append(count)
        totals.append(sizes.sum())
    difference, welch = means[1] - means[0], own[0] + own[1]
    student = (squares[0] + squares[1]) / (sum(counts) - 2) * (1 / totals[0] + 1 / totals[1])
    stderr = np.sqrt(np.maximum(welch, student))
    with np.errstate(invalid="ignore", divide="ignore"):  # a pair that never varies
        degrees = welch**2 / sum(v**2 / (k - 1) for v, k in zip(own, counts, strict=True))
        p_value = 2 * scipy.special.stdtr(degrees, -np.abs(difference) / stderr)
    return Differences(difference, stderr, np.nan_to_num(p_value, nan=1.0))


def batch_gram(values: Array) -> Array:
    """The batches' inner products over the standardised pairs. They add up over sets of pairs."""
    deviations, spread = values - values.mean(axis=0), values.std(axis=0)
    standard = deviations[:, spread > 0] / spread[spread > 0]
    return np.asarray(standard @ standard.T)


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
