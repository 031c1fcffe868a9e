"""A node's log-partition and derivatives on many rows, from few evaluations of its family.

Nodes work with u = (z − mean) / σ and the exponent a u² + b u. Only the predictor b differs
between rows, so each quantity is a smooth function of b, and piecewise polynomials stand in for it.
"""

import math
from typing import Any

import numpy as np

from palm_dist.arrays import Array
from palm_dist.kernels import kernel, vector_kernel
from palm_dist.sqr.families.base import MomentsFunction

# The rows of a table: A, its gradient E[u] and E[u²], and its Hessian in (b, a).
LOG_PARTITION, MEAN, SQUARE, VARIANCE, COVARIANCE, SQUARE_VARIANCE = range(6)
QUANTITIES = 6

ORDER = 10
POINTS = np.polynomial.chebyshev.chebpts2(ORDER)
TO_POWERS = np.linalg.inv(np.vander(POINTS))  # highest power first
EMPTY, FITTED, DIRECT, SPLIT = range(4)


@kernel
def _exact(moments: MomentsFunction, node: Array, b: float, table: Array, column: Any) -> None:
    curvature, centre, spread = node[0], node[1], node[2]
    gain = 1 / spread
    area = gain * gain
    log_partition, mean, variance, third, fourth = moments(curvature * area, b * gain, centre)
    mean, variance, third = mean * gain, variance * area, third * area * gain
    table[LOG_PARTITION, column] = log_partition
    table[MEAN, column] = mean
    table[SQUARE, column] = variance + mean * mean
    table[VARIANCE, column] = variance
    table[COVARIANCE, column] = third + 2 * mean * variance
    table[SQUARE_VARIANCE, column] = (
        fourth * area * area - variance * variance + 4 * mean * (third + mean * variance)
    )


@vector_kernel
def tabulate(
    moments: MomentsFunction, node: Array, predictors: Array, accuracy: float, table: Array
) -> bool:
    """Fill `table[:, i]` for each predictor; False if the law does not exist for one of them.

    `node` holds a, the mean and σ. The predictors' range is cut into cells. A cell with few rows is
    evaluated directly; one whose last Chebyshev coefficients exceed `accuracy` is cut again.
    """
    n_pending = len(predictors)
    pending = np.empty(n_pending, np.uint32)
    low, high = math.inf, -math.inf
    for i in range(n_pending):
        pending[i] = i
        if not abs(predictors[i]) < math.inf:
            return False
        low, high = min(low, predictors[i]), max(high, predictors[i])
    samples = np.empty((QUANTITIES, ORDER))
    n_cells = 4 if n_pending < 4000 else 16
    while n_pending:
        width = max(high - low, 1e-9) * (1 + 1e-12) / n_cells
        per_width = 1 / width
        counts = np.zeros(n_cells, np.int64)
        for k in range(n_pending):
            counts[np.uint64((predictors[pending[k]] - low) * per_width)] += 1
        states = np.zeros(n_cells, np.int64)
        powers = np.empty((n_cells, ORDER, QUANTITIES))
        for cell in range(n_cells):
            states[cell] = DIRECT
            if counts[cell] < 2 * ORDER or n_cells > 4096:
                continue
            for j in range(ORDER):
                _exact(moments, node, low + width * (cell + 0.5 + 0.5 * POINTS[j]), samples, j)
            for q in range(QUANTITIES):
                for k in range(ORDER):
                    total = 0.0
                    for j in range(ORDER):
                        total += TO_POWERS[k, j] * (samples[q, j] - samples[q, 0])
                    powers[cell, k, q] = total
                powers[cell, ORDER - 1, q] += samples[q, 0]
            if not samples[LOG_PARTITION, ORDER - 1] < math.inf:
                return False
            states[cell] = FITTED
            for q in (MEAN, SQUARE):
                # The Chebyshev polynomial of degree k leads with 2^(k−1).
                tail = (abs(powers[cell, 0, q]) + 2 * abs(powers[cell, 1, q])) / 2 ** (ORDER - 2)
                if not tail <= accuracy * (1 + abs(powers[cell, ORDER - 1, q])):
                    states[cell] = SPLIT
        n_left = 0
        for k in range(n_pending):
            row = pending[k]
            place = (predictors[row] - low) * per_width
            at = np.uint64(place)
            if states[at] == FITTED:
                t = 2 * (place - at) - 1
                for q in range(QUANTITIES):
                    value = 0.0
                    for j in range(ORDER):
                        value = value * t + powers[at, j, q]
                    table[q, row] = value
            elif states[at] == DIRECT:
                _exact(moments, node, predictors[row], table, np.int64(row))
                if not table[LOG_PARTITION, row] < math.inf:
                    return False
            else:
                pending[n_left] = row
                n_left += 1
        n_pending, n_cells = n_left, 4 * n_cells
    return True
