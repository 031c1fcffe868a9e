"""The regressions' loss and derivatives on rows held as dense standardised columns."""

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

TILE = 256  # rows per matrix product, so that its factors stay in the cache


@vector_kernel
def dense_derivatives(
    moments: MomentsFunction,
    accuracy: float,
    margins: tuple[Array, Array],
    block: tuple[Array, Array, Array],
    sums: tuple[Array, Array, Array, Array, Array],
    residuals: Array,
    columns: Array,
) -> None:
    """Sum each node's loss and derivatives over the rows of `columns` (p, n).

    `margins` holds the columns' means and σ, and `block` and `sums` the arrays of `Regressions` and
    `Derivatives`. `residuals` (b, n) receives E[u] − u.
    """
    (means, stds), (nodes, members, values) = margins, block
    loss, gradient, hessians, free, starts = sums
    n = columns.shape[1]
    predictors, table = np.empty(n), np.empty((QUANTITIES, n))
    for b in range(len(nodes)):
        for i in range(n):
            predictors[i] = values[b, INTERCEPT]
        for j in range(members.shape[1]):
            slope, column = values[b, NODE_TERMS + j], columns[members[b, j]]
            if slope != 0:
                for i in range(n):
                    predictors[i] += slope * column[i]
        law = values[b, CURVATURE], means[nodes[b]], stds[nodes[b]]
        if not tabulate(moments, law, predictors, accuracy, table):
            loss[b] = math.inf
            continue

        size = NODE_TERMS + free[b]
        hessian = hessians[starts[b] :]
        own, residual, curvature = columns[nodes[b]], residuals[b % len(residuals)], law[0]
        total = g_c = g_a = h_cc = h_ca = h_aa = 0.0
        for i in range(n):
            u = own[i]
            total += table[LOG_PARTITION, i] - u * (predictors[i] + curvature * u)
            residual[i] = table[MEAN, i] - u
            g_c += table[MEAN, i] - u
            g_a += table[SQUARE, i] - u * u
            h_cc += table[VARIANCE, i]
            h_ca += table[COVARIANCE, i]
            h_aa += table[SQUARE_VARIANCE, i]
        loss[b], gradient[b, INTERCEPT], gradient[b, CURVATURE] = total, g_c, g_a
        hessian[0], hessian[size], hessian[size + 1] = h_cc, h_ca, h_aa

        k = free[b]
        if k == 0:
            continue
        # One product gives the members' Hessian, its border with c and a, and their gradient.
        plain, weighted = np.empty((k, TILE)), np.empty((size + 1, TILE))
        product = np.empty((k, size + 1))
        for first in range(0, n, TILE):
            count = min(TILE, n - first)
            variance, covariance = table[VARIANCE, first:], table[COVARIANCE, first:]
            tail = residual[first:]
            if count < TILE:
                plain, weighted = np.empty((k, count)), np.empty((size + 1, count))
            for i in range(count):
                weighted[INTERCEPT, i], weighted[CURVATURE, i] = variance[i], covariance[i]
                weighted[size, i] = tail[i]
            for j in range(k):
                column = columns[members[b, j], first:]
                for i in range(count):
                    plain[j, i] = column[i]
                    weighted[NODE_TERMS + j, i] = column[i] * variance[i]
            np.dot(plain, weighted.T, product)
            for j in range(k):
                gradient[b, NODE_TERMS + j] += product[j, size]
                for m in range(NODE_TERMS + j + 1):
                    hessian[(NODE_TERMS + j) * size + m] += product[j, m]
