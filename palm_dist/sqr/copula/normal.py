"""The normal law on an interval."""

import math
from typing import Any

import numpy as np
from scipy.special import log_ndtr, ndtr, ndtri_exp

from palm_dist.arrays import Array
from palm_dist.kernels import kernel

ENDLESS = 1e3  # stands for an infinite bound, without the NaN of inf · 0
FAR_TAIL = 8.0  # beyond it, the tail is under the rounding of 1
_STEPS = 256  # of the tables, in one standard deviation
_GRID = np.arange(-FAR_TAIL, 36, 1 / _STEPS)  # up to near the tail's underflow
_ROOTS = np.arange(1, 12, 1 / _STEPS)  # in √(−2 log tail), the quantile is nearly a straight line
_QUANTILES = -ndtri_exp(-(_ROOTS**2) / 2)
_DENSITY, _TAIL = np.exp(-(_GRID**2) / 2) / np.sqrt(2 * np.pi), ndtr(-_GRID)


@kernel
def truncated(lower: float, upper: float, mean: float, deviation: float) -> tuple[float, float]:
    """The mean and variance of a normal variable that is known to lie in an interval."""
    a, b = (lower - mean) / deviation, (upper - mean) / deviation
    square, middle = (b - a) ** 2, (a + b) / 2
    if square * (1 + middle * middle) < 0.02:  # the first terms of a series then leave under 1e-6
        variance = square / 12 * (1 - square * (2 + 3 * middle * middle) / 60)
        shift = middle * (1 - square / 12 * (1 - square * (2 + middle * middle) / 60))
        return mean + shift * deviation, variance * deviation * deviation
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
    """The mean of `truncated`, ten times as fast. It is within 1e-4, but in far tails."""
    a, b = (lower - mean) / deviation, (upper - mean) / deviation
    side = math.copysign(1.0, a + b)
    near_density, near_tail = _interpolated(min(side * a, side * b, _GRID[-1] - 1))
    far_density, far_tail = _interpolated(min(max(side * a, side * b), _GRID[-2]))
    shift = (near_density - far_density) / (near_tail - far_tail)
    return min(max(mean + side * shift * deviation, lower), upper)


@kernel
def quick_draw(a: float, b: float, level: float) -> tuple[float, float, float]:
    """A standard normal draw in (a, b) from a uniform `level`; and m and e of its mass m exp(e)."""
    side, near, far = math.copysign(1.0, a + b), max(a, -b), max(b, -a)
    excess = max(near - FAR_TAIL, 0.0)
    near_tail = _interpolated(near - excess)[1]
    mass = near_tail - _interpolated(min(far - excess, _GRID[-2]))[1]
    tail = near_tail - level * mass
    place = (math.sqrt(-2 * math.log(max(min(tail, 1 - tail), 1e-30))) - _ROOTS[0]) * _STEPS
    k = np.uint32(place)
    size = _QUANTILES[k] + (place - k) * (_QUANTILES[k + np.uint32(1)] - _QUANTILES[k])
    draw = min(max(math.copysign(size, 0.5 - tail) + excess, near), far)
    exponent = -excess * (near + FAR_TAIL) / 2 - math.log(near / FAR_TAIL) if excess > 0 else 0.0
    return side * draw, mass, exponent


@kernel
def mean_of_steps(
    starts: Array, bounds: Array, values: Array, columns: Array, means: Array, deviations: Array
) -> Array:
    """Under each normal law, that of its column's step function, which is laid out as `Cells`."""
    result = np.empty(len(means))
    for i in range(len(means)):
        result[i] = values[starts[columns[i]]]
        for k in range(starts[columns[i]], starts[columns[i] + 1] - 1):
            tail = _interpolated(min((bounds[k] - means[i]) / deviations[i], _GRID[-2]))[1]
            result[i] += (values[k + 1] - values[k]) * tail
    return result


@kernel
def mixed(state: np.uint64) -> Any:
    """The next state of a generator that costs nothing to seed: SplitMix64's output function."""
    x = state + np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


@kernel
def uniform(state: np.uint64) -> Any:
    return (state >> np.uint64(11)) * 2.0**-53


@kernel
def _interpolated(x: float) -> tuple[float, float]:
    place = max(x - _GRID[0], 0.0) * _STEPS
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
