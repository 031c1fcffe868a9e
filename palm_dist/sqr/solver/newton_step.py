"""The proximal Newton step: a small lasso on each node's quadratic model."""

import math

import numpy as np

from palm_dist.arrays import Array
from palm_dist.kernels import vector_kernel
from palm_dist.sqr.solver.problem import CURVATURE, INTERCEPT, NODE_TERMS

DAMPING = 1e-10  # added to the Hessian's diagonal: duplicate columns make it singular
SWEEPS_PER_SOLVE = 12
MAX_SWEEPS = 600
MAX_DROPS = 10


@vector_kernel
def _solve_on_support(
    hessian: Array, smooth_gradient: Array, weights: Array, slopes: Array
) -> bool:
    """Move towards the minimum among points with the same signs; True if a zero cut that short."""
    support, k = np.empty(len(smooth_gradient), np.int64), 0
    for j in range(len(smooth_gradient)):
        if slopes[j] != 0:
            support[k] = j
            k += 1
    factor, move = np.empty((k, k)), np.empty(k)
    for i in range(k):  # Cholesky, with the forward substitution
        s = support[i]
        for j in range(i + 1):
            entry = hessian[s, support[j]]
            for m in range(j):
                entry -= factor[i, m] * factor[j, m]
            factor[i, j] = entry / factor[j, j] if j < i else math.sqrt(max(entry, DAMPING))
        entry = -smooth_gradient[s] - math.copysign(weights[s], slopes[s])
        for j in range(i):
            entry -= factor[i, j] * move[j]
        move[i] = entry / factor[i, i]
    length, blocker = 1.0, -1
    for i in range(k - 1, -1, -1):
        move[i] /= factor[i, i]
        for j in range(i):
            move[j] -= factor[i, j] * move[i]
        if not abs(move[i]) < math.inf:
            return False
        if weights[support[i]] > 0 and -move[i] / slopes[support[i]] * length > 1:
            length, blocker = -slopes[support[i]] / move[i], i
    for i in range(k):
        s = support[i]
        change = -slopes[s] if i == blocker else length * move[i]
        slopes[s] += change
        for j in range(len(smooth_gradient)):
            smooth_gradient[j] += change * hessian[s, j]
    return blocker >= 0


@vector_kernel
def _lasso(
    hessian: Array, smooth_gradient: Array, weights: Array, slopes: Array, precision: float
) -> None:
    """Coordinate descent on `slopes`, where the smooth part has the gradient `smooth_gradient`."""
    for sweep in range(1, MAX_SWEEPS):
        largest = 0.0
        for j in range(len(smooth_gradient)):
            target = slopes[j] * hessian[j, j] - smooth_gradient[j]
            shrunk = math.copysign(max(abs(target) - weights[j], 0.0), target) / hessian[j, j]
            change = shrunk - slopes[j]
            if change != 0:
                slopes[j] = shrunk
                largest = max(largest, abs(change) * hessian[j, j])
                for m in range(len(smooth_gradient)):
                    smooth_gradient[m] += change * hessian[j, m]
        if largest <= precision:
            return
        if sweep % SWEEPS_PER_SOLVE == 0:  # correlated columns: descent alone would crawl
            for _ in range(MAX_DROPS):
                if not _solve_on_support(hessian, smooth_gradient, weights, slopes):
                    break


@vector_kernel
def newton_steps(
    hessians: Array,
    starts: Array,
    free: Array,
    gradient: Array,
    values: Array,
    weights: Array,
    rises: Array,
    precisions: Array,
    steps: Array,
) -> None:
    """Minimise each node's model of its loss plus Σ weights·|β|, starting from `steps`.

    c and a are eliminated first. a may go up by at most `rises`; NaN there holds it fixed.
    """
    for b in range(len(free)):
        k, size, h, g = free[b], NODE_TERMS + free[b], hessians[starts[b] :], gradient[b]
        h_cc = max(h[0], 0.0) + DAMPING
        h_ca_over_h_cc = h[size] / h_cc
        # What is left of a's gradient and curvature once c follows it.
        g_a, h_aa = (
            g[CURVATURE] - h_ca_over_h_cc * g[INTERCEPT],
            h[size + 1] - h_ca_over_h_cc * h[size],
        )
        # A column of two adjacent counts has its optimum at a = −∞, where both vanish.
        held = math.isnan(rises[b]) or (h_aa < 1e-6 and abs(g_a) < precisions[b])
        h_aa = max(h_aa, 0.0) + DAMPING * (1 + h[size + 1])
        hessian, work = np.empty((k, k)), np.empty((5, k))
        smooth_gradient, slopes, first, h_c, h_a = work[0], work[1], work[2], work[3], work[4]
        for j in range(k):
            first[j] = values[b, NODE_TERMS + j] + steps[b, NODE_TERMS + j]
            h_c[j] = h[(NODE_TERMS + j) * size + INTERCEPT]
            h_a[j] = h[(NODE_TERMS + j) * size + CURVATURE] - h_ca_over_h_cc * h_c[j]

        rise = 0.0
        while True:  # first with a free; if it breaks its bound, again with a on the bound
            inverse_h_aa = 0.0 if held else 1 / h_aa
            for j in range(k):
                for m in range(j + 1):
                    entry = h[(NODE_TERMS + j) * size + NODE_TERMS + m]
                    entry -= h_c[j] * h_c[m] / h_cc + h_a[j] * h_a[m] * inverse_h_aa
                    hessian[j, m] = hessian[m, j] = entry
                slopes[j] = first[j]
                hessian[j, j] = max(hessian[j, j], 0.0) + DAMPING * (1 + h_cc)
            for j in range(k):
                entry = (
                    g[NODE_TERMS + j]
                    - h_c[j] * g[INTERCEPT] / h_cc
                    + h_a[j] * (rise - g_a * inverse_h_aa)
                )
                for m in range(k):
                    entry += hessian[j, m] * (slopes[m] - values[b, NODE_TERMS + m])
                smooth_gradient[j] = entry
            _lasso(hessian, smooth_gradient, weights[b], slopes, precisions[b])
            gradient_c, gradient_a = g[INTERCEPT], g_a
            for j in range(k):
                steps[b, NODE_TERMS + j] = slopes[j] - values[b, NODE_TERMS + j]
                gradient_c += h_c[j] * steps[b, NODE_TERMS + j]
                gradient_a += h_a[j] * steps[b, NODE_TERMS + j]
            rise -= gradient_a * inverse_h_aa
            if held or not rise > rises[b]:
                break
            held, rise = True, rises[b]
        steps[b, CURVATURE] = rise
        steps[b, INTERCEPT] = -gradient_c / h_cc - h_ca_over_h_cc * rise
