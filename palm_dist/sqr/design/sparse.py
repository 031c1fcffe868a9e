"""The regressions' loss and derivatives on sparse rows, at a cost that follows the non-zeros.

Columns are held as v = z/σ, and u = v − shift is applied to the sums. All the rows in which a
node's neighbours are zero share one predictor, the base, and are counted together.
"""

import math

import numpy as np

from palm_dist.arrays import Array
from palm_dist.kernels import vector_kernel
from palm_dist.sqr.design.interpolation import (
    COVARIANCE,
    LOG_PARTITION,
    MEAN,
    QUANTITIES,
    SQUARE,
    SQUARE_VARIANCE,
    VARIANCE,
    tabulate,
)
from palm_dist.sqr.families.base import MomentsFunction
from palm_dist.sqr.solver.problem import CURVATURE, INTERCEPT, NODE_TERMS
from palm_dist.sqr.table.tiles import CompressedArrays

LANES = 4  # nodes that one vector instruction serves


@vector_kernel
def sparse_derivatives(
    moments: MomentsFunction,
    accuracy: float,
    margins: tuple[Array, Array],
    block: tuple[Array, Array, Array],
    sums: tuple[Array, Array, Array, Array, Array],
    residuals: Array,
    columns: CompressedArrays,
    shift: Array,
) -> None:
    """Like `dense_derivatives`, but `residuals` lack a constant.

    It cancels in a scan only because `shift` is the mean over all the rows that are fitted.
    """
    (means, stds), (nodes, members, values) = margins, block
    loss, gradient, hessians, free, starts = sums
    pointers, rows, data = columns
    n = residuals.shape[1]
    # The row at each place of the table, and each row's place. Place 0 is the base.
    touched, places = np.empty(n + 2, np.uint32), np.zeros(n, np.uint32)
    predictors, table = np.empty(n + 2), np.empty((QUANTITIES, n + 1))
    scattered, count = np.zeros(n), np.uint32(1)
    for b in range(len(nodes)):
        for i in range(1, count):
            places[touched[i]] = 0
        base, count = values[b, INTERCEPT], np.uint32(1)
        for j in range(members.shape[1]):
            base -= values[b, NODE_TERMS + j] * shift[members[b, j]]
        predictors[0] = base
        for j in range(members.shape[1]):
            slope, t = values[b, NODE_TERMS + j], members[b, j]
            if slope != 0:
                for e in range(pointers[t], pointers[t + 1]):
                    row = rows[e]
                    is_new, known = np.uint32(places[row] == 0), predictors[places[row]]
                    places[row] += is_new * count
                    touched[count], predictors[places[row]] = row, known + slope * data[e]
                    count = np.uint32(count + is_new)
        law = values[b, CURVATURE], means[nodes[b]], stds[nodes[b]]
        if not tabulate(moments, law, predictors[:count], accuracy, table):
            loss[b] = math.inf
            continue

        s, curvature, rest = nodes[b], values[b, CURVATURE], n - count
        total = rest * (table[LOG_PARTITION, 0] + shift[s] * base)
        g_c, g_a = rest * table[MEAN, 0] + n * shift[s], rest * table[SQUARE, 0]
        h_cc, h_ca = rest * table[VARIANCE, 0], rest * table[COVARIANCE, 0]
        h_aa = rest * table[SQUARE_VARIANCE, 0]
        for i in range(count):
            total += table[LOG_PARTITION, i] + shift[s] * predictors[i]
            g_c += table[MEAN, i]
            g_a += table[SQUARE, i]
            h_cc += table[VARIANCE, i]
            h_ca += table[COVARIANCE, i]
            h_aa += table[SQUARE_VARIANCE, i]
        residual, base_mean = residuals[b % len(residuals)], table[MEAN, 0]
        if len(residuals) == len(nodes) or free[b]:
            for i in range(n):
                residual[i] = 0.0
            for i in range(1, count):
                residual[touched[i]] = table[MEAN, i] - base_mean
        squares = n * shift[s] * shift[s]
        for e in range(pointers[s], pointers[s + 1]):
            residual[rows[e]] -= data[e]
            total -= data[e] * predictors[places[rows[e]]]
            g_c -= data[e]
            squares += data[e] * (data[e] - 2 * shift[s])
        size, hessian = NODE_TERMS + free[b], hessians[starts[b] :]
        loss[b] = total - curvature * squares
        gradient[b, INTERCEPT], gradient[b, CURVATURE] = g_c, g_a - squares
        hessian[0], hessian[size], hessian[size + 1] = h_cc, h_ca, h_aa

        for j in range(free[b]):
            t, line = members[b, j], (NODE_TERMS + j) * size
            g = h_c = h_a = 0.0
            for e in range(pointers[t], pointers[t + 1]):
                place = places[rows[e]]
                scattered[rows[e]] = data[e] * table[VARIANCE, place]
                g += data[e] * (residual[rows[e]] + base_mean + shift[s])
                h_c += data[e] * table[VARIANCE, place]
                h_a += data[e] * table[COVARIANCE, place]
            gradient[b, NODE_TERMS + j] = g - shift[t] * g_c
            hessian[line + INTERCEPT] = h_c - shift[t] * h_cc
            hessian[line + CURVATURE] = h_a - shift[t] * h_ca
            for m in range(j + 1):
                other, overlap = members[b, m], 0.0
                for e in range(pointers[other], pointers[other + 1]):
                    overlap += data[e] * scattered[rows[e]]
                centring = shift[other] * h_c + shift[t] * hessian[(NODE_TERMS + m) * size]
                hessian[line + NODE_TERMS + m] = overlap - centring
            for e in range(pointers[t], pointers[t + 1]):
                scattered[rows[e]] = 0.0


@vector_kernel
def sparse_correlations(
    residuals: Array, which: Array, by_row: CompressedArrays, shift: Array, result: Array
) -> None:
    """Add Σ_i residual_i u_it to `result` (p, len(which)), skipping rows with no residual."""
    pointers, columns, data = by_row
    width = np.uint64(len(which))
    row, totals, present = np.empty(width), np.zeros(width), np.empty(width, np.uint64)
    for i in range(residuals.shape[1]):
        count = np.uint64(0)
        for b in range(width):
            row[b], present[count] = residuals[which[b], i], b
            totals[b] += row[b]
            count += np.uint64(row[b] != 0)
        if count * LANES > width:
            for e in range(pointers[i], pointers[i + 1]):
                t, value = columns[e], data[e]
                for b in range(width):
                    result[t, b] += value * row[b]
        else:
            for k in range(count):
                for e in range(pointers[i], pointers[i + 1]):
                    result[columns[e], present[k]] += data[e] * row[present[k]]
    for s in range(len(shift)):
        for b in range(width):
            result[s, b] -= totals[b] * shift[s]
