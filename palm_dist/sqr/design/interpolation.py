"""A node's log-partition and derivatives on many rows, from few evaluations of its family.

Nodes work with u = (z − mean) / σ and the exponent a u² + b u. Only the predictor b differs
between rows, so each quantity is a smooth function of b, and piecewise polynomials stand in for it.
"""

import math

import numpy as np
from numpy.polynomial import chebyshev

from palm_dist.arrays import Array
from palm_dist.kernels import kernel, vector_kernel
from palm_dist.sqr.families.base import MomentsFunction

# The rows of a table: A, its gradient E[u] and E[u²], and its Hessian in (b, a).
LOG_PARTITION, MEAN, SQUARE, VARIANCE, COVARIANCE, SQUARE_VARIANCE = range(6)
QUANTITIES = 6

Node = tuple[float, float, float]  # a, and the mean and σ of z

ORDER = 16
POINTS = chebyshev.chebpts2(ORDER)
# Row j of each: the Chebyshev series that is 1 at point j alone, and the powers in T_j.
TO_SERIES = np.linalg.inv(chebyshev.chebvander(POINTS, ORDER - 1)).T.copy()
TO_POWERS = np.array(
    [np.pad(chebyshev.cheb2poly(unit), (0, ORDER - 1 - j)) for j, unit in enumerate(np.eye(ORDER))]
)
FEW_ROWS = 24  # these are cheaper to evaluate than to fit
DEEPEST = 40


@kernel
def _exact(moments: MomentsFunction, node: Node, b: float) -> tuple[float, ...]:
    curvature, centre, std = node
    inverse_std = 1 / std
    area = inverse_std * inverse_std
    log_partition, mean, variance, third, fourth = moments(
        curvature * area, b * inverse_std, centre
    )
    mean, variance, third = mean * inverse_std, variance * area, third * area * inverse_std
    return (
        log_partition,
        mean,
        variance + mean * mean,
        variance,
        third + 2 * mean * variance,
        fourth * area * area - variance * variance + 4 * mean * (third + mean * variance),
    )


@vector_kernel
def _fit(moments: MomentsFunction, node: Node, low: float, high: float, powers: Array) -> float:
    """Interpolate each quantity at Chebyshev points; return the gradient's estimated error."""
    first, series = _exact(moments, node, low), np.zeros((QUANTITIES, ORDER))
    for j in range(1, ORDER):
        sample = _exact(moments, node, low + (high - low) * 0.5 * (1 + POINTS[j]))
        for q in range(QUANTITIES):
            for k in range(ORDER):
                series[q, k] += (sample[q] - first[q]) * TO_SERIES[j, k]
    # The series falls quickly, so its powers do not cancel as those of single samples would.
    error = 0.0
    for q in range(QUANTITIES):
        series[q, 0] += first[q]
        for k in range(ORDER):
            total = 0.0
            for j in range(ORDER):
                total += series[q, j] * TO_POWERS[j, k]
            powers[q, k] = total
        if q in (MEAN, SQUARE):
            tail = abs(series[q, ORDER - 1]) + abs(series[q, ORDER - 2])
            error += tail / (1 + abs(series[q, 0]))
    return error


@vector_kernel
def _horner(powers: Array, low: float, high: float, predictors: Array, result: Array) -> None:
    scale = 2 / (high - low)
    for i in range(len(predictors)):
        t, total = (predictors[i] - low) * scale - 1, powers[ORDER - 1]
        for k in range(2, ORDER + 1):
            total = total * t + powers[ORDER - k]
        result[i] = total


@kernel
def _extent(values: Array) -> tuple[float, float]:
    # Two running pairs, because the compiler may not reorder comparisons of floats.
    low0 = low1 = high0 = high1 = values[len(values) - 1]
    for i in range(len(values) // 2):
        first, second = values[2 * i], values[2 * i + 1]
        low0, high0 = first if first < low0 else low0, first if first > high0 else high0
        low1, high1 = second if second < low1 else low1, second if second > high1 else high1
    return min(low0, low1), max(high0, high1)


@kernel
def _partition(values: Array, rows: Array, middle: float) -> int:
    """Move the values below `middle` to the front, with their rows; return how many there are."""
    below = 0
    for i in range(len(values)):
        value, row = values[i], rows[i]
        values[i], rows[i] = values[below], rows[below]
        values[below], rows[below] = value, row
        below += value < middle
    return below


@vector_kernel
def tabulate(
    moments: MomentsFunction, node: Node, predictors: Array, accuracy: float, table: Array
) -> bool:
    """Fill `table[:, i]` for each predictor; False if the law does not exist for one of them.

    Rows are fitted together, and halved at the middle of their range until the fit is within
    `accuracy` or they are few.
    """
    n = len(predictors)
    values, rows, buffer = np.empty(n), np.empty(n, np.uint32), np.empty(n)
    checksum = 0.0
    for i in range(n):
        values[i], rows[i] = predictors[i], i
        checksum += predictors[i]
    if not abs(checksum) < math.inf:
        return False
    powers = np.empty((QUANTITIES, ORDER))
    # The ranges of `values` that are still to do lie end to end, each with its parent's error.
    ends, errors = np.empty(DEEPEST + 1, np.int64), np.empty(DEEPEST + 1)
    start, depth = 0, 0
    ends[0], errors[0] = n, 0.0
    while depth >= 0:
        part, places = values[start : ends[depth]], rows[start : ends[depth]]
        low, high = _extent(part)
        error = errors[depth] / 300  # about what halving gains
        rounding = 4e-15 * (1 + abs(low))
        direct = high - low <= rounding or len(part) <= FEW_ROWS or depth == DEEPEST
        if not direct and error < 1e-5:
            error = _fit(moments, node, low, high, powers)
        if direct:
            exact = _exact(moments, node, part[0])
            for i in range(len(part)):
                if i > 0 and abs(part[i] - part[i - 1]) > rounding:
                    exact = _exact(moments, node, part[i])
                if not exact[LOG_PARTITION] < math.inf:
                    return False
                for q in range(QUANTITIES):
                    table[q, places[i]] = exact[q]
        elif error <= accuracy:
            for q in range(QUANTITIES):
                line = table[q]
                if start == 0 and 2 * len(part) > n:  # the later parts overwrite their rows
                    _horner(powers[q], low, high, predictors, line)
                else:
                    _horner(powers[q], low, high, part, buffer)
                    for i in range(len(part)):
                        line[places[i]] = buffer[i]
        elif error < math.inf:
            errors[depth] = errors[depth + 1] = error
            depth += 1
            ends[depth] = start + _partition(part, places, 0.5 * (low + high))
            continue
        else:
            return False
        start, depth = ends[depth], depth - 1
    return True
