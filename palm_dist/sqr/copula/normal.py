"""The normal law on an interval."""

import math

import numpy as np
from scipy.special import log_ndtr, ndtr, ndtri_exp

from palm_dist.arrays import Array
from palm_dist.kernels import kernel

ENDLESS = 1e3  # stands for an infinite bound, without the NaN of inf · 0
_GRID = np.arange(-8, 36, 1 / 128)  # from where the tail rounds to 1, to near its underflow
_DENSITY, _TAIL = np.exp(-(_GRID**2) / 2) / np.sqrt(2 * np.pi), ndtr(-_GRID)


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
def quick_mean(lower: float, upper: float, mean: float, deviation: float) -> float:
    """The mean of `truncated`, ten times as fast. It is within 1e-4 if the width is over 0.25."""
    a, b = (lower - mean) / deviation, (upper - mean) / deviation
    side = math.copysign(1.0, a + b)
    near_density, near_tail = _interpolated(min(side * a, side * b, _GRID[-1] - 1))
    far_density, far_tail = _interpolated(min(max(side * a, side * b), _GRID[-2]))
    shift = (near_density - far_density) / (near_tail - far_tail)
    return min(max(mean + side * shift * deviation, lower), upper)


@kernel
def _interpolated(x: float) -> tuple[float, float]:
    place = max(x - _GRID[0], 0.0) * (1 / (_GRID[1] - _GRID[0]))
    k = np.uint32(place)
    share, after = place - k, k + np.uint32(1)
    return (
        _DENSITY[k] + share * (_DENSITY[after] - _DENSITY[k]),
        _TAIL[k] + share * (_TAIL[after] - _TAIL[k]),
    )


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
