"""The Gaussian regressions' loss and derivatives, which need only the design's Gram matrix.

With v = −1/(2a) and η = c + Σ β u, a node's u is normal with mean vη and variance v.
"""

import math

import numpy as np

from palm_dist.arrays import Array
from palm_dist.kernels import vector_kernel
from palm_dist.sqr.solver.problem import CURVATURE, INTERCEPT, NODE_TERMS


@vector_kernel
def gram_derivatives(
    stds: Array,
    block: tuple[Array, Array, Array],
    sums: tuple[Array, Array, Array, Array, Array],
    correlations: Array,
    gram: Array,
) -> None:
    """Like `dense_derivatives`, as means. The last column that `gram` is of is the constant.

    `correlations` (b, p) receives the gradient in every column's β.
    """
    (nodes, members, values), (loss, gradient, hessians, free, starts) = block, sums
    means, with_eta = gram[-1], np.empty(len(gram))
    for b in range(len(nodes)):
        s, c, a = nodes[b], values[b, INTERCEPT], values[b, CURVATURE]
        if not a < 0:
            loss[b] = math.inf
            continue
        for t in range(len(gram)):
            with_eta[t] = c * means[t]
        for j in range(members.shape[1]):
            slope, column = values[b, NODE_TERMS + j], gram[members[b, j]]
            if slope != 0:
                for t in range(len(gram)):
                    with_eta[t] += slope * column[t]
        v, square = -0.5 / a, c * with_eta[-1]
        for j in range(members.shape[1]):
            square += values[b, NODE_TERMS + j] * with_eta[members[b, j]]
        for t in range(correlations.shape[1]):
            correlations[b, t] = v * with_eta[t] - gram[s, t]

        log_partition = (v * square + math.log(2 * math.pi * v * stds[s] ** 2)) / 2
        loss[b] = log_partition - with_eta[s] - a * gram[s, s]
        gradient[b, INTERCEPT] = v * with_eta[-1] - means[s]
        gradient[b, CURVATURE] = v + v * v * square - gram[s, s]
        size, hessian = NODE_TERMS + free[b], hessians[starts[b] :]
        hessian[0], hessian[size] = v, 2 * v * v * with_eta[-1]
        hessian[size + 1] = 2 * v * v * (1 + 2 * v * square)
        for j in range(free[b]):
            t, row = members[b, j], (NODE_TERMS + j) * size
            gradient[b, NODE_TERMS + j] = v * with_eta[t] - gram[s, t]
            hessian[row + INTERCEPT], hessian[row + CURVATURE] = (
                v * means[t],
                2 * v * v * with_eta[t],
            )
            for m in range(j + 1):
                hessian[row + NODE_TERMS + m] = v * gram[t, members[b, m]]
