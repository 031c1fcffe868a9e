"""The normal law on an interval."""

import math

import numpy as np
from scipy.special import log_ndtr, ndtri_exp

from palm_dist.arrays import Array
from palm_dist.kernels import kernel

ENDLESS = 1e3  # stands for an infinite bound, without the NaN of inf · 0


@kernel
def truncated(lower: float, upper: float, mean: float, deviation: float) -> tuple[float, float]:
    """The mean and variance of a normal variable that is known to lie in an interval."""
    a, b = (lower - mean) / deviation, (upper - mean) / deviation
    side = 1.0
    if a + b < 0:  # erfc is accurate in the upper tail
        a, b, side = -b, -a, -1.0
    mass = math.sqrt(math.pi / 2) * (math.erfc(a / math.sqrt(2)) - math.erfc(b / math.sqrt(2)))
    if not mass > 1e-280:
        return min(max(mean, lower), upper), 0.0
    at_a, at_b = math.exp(-a * a / 2) / mass, math.exp(-b * b / 2) / mass
    shift = at_a - at_b
    variance = max(1 + a * at_a - b * at_b - shift * shift, 0.0)
    return mean + side * shift * deviation, variance * deviation * deviation


@kernel
def truncated_means(lower: Array, upper: Array, means: Array, deviations: Array) -> Array:
    result = np.empty(len(lower))
    for i in range(len(lower)):
        result[i] = truncated(lower[i], upper[i], means[i], deviations[i])[0]
    return result


def log_mass(lower: Array, upper: Array) -> Array:
    """log Pr(lower < Z < upper) for a standard normal Z."""
    near, far = log_ndtr(np.minimum(upper, -lower)), log_ndtr(np.minimum(lower, -upper))
    with np.errstate(divide="ignore"):
        return np.asarray(near + np.log1p(-np.exp(far - near)))


def truncated_draws(lower: Array, upper: Array, levels: Array) -> tuple[Array, Array]:
    """Standard normal draws within the intervals, from uniform `levels`, and `log_mass`."""
    near, far = log_ndtr(np.minimum(upper, -lower)), log_ndtr(np.minimum(lower, -upper))
    share = -np.expm1(far - near)
    draws = ndtri_exp(near + np.log1p(-levels * share))
    return np.where(upper < -lower, draws, -draws), near + np.log(share)
