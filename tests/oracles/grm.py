"""Generalized root models, the slow and obvious way."""

import itertools

import mpmath
import numpy as np
from scipy.special import gammaln, softmax


def node_sum(family, eta, function=lambda x: 1, upper=None, breaks=()):
    """Σ or ∫ function(x) exp(Σ_j η_j x^(1/j) + B(x)), up to `upper`."""

    def term(x):
        x = mpmath.mpf(x)
        base = -mpmath.loggamma(x + 1) if family == "poisson" else 0
        exponent = sum(e * mpmath.root(x, j) for j, e in enumerate(eta, start=1))
        return function(x) * mpmath.exp(exponent + base)

    if family == "poisson":
        return mpmath.fsum(term(x) for x in range(*breaks, upper + 1))
    ends = [mpmath.root(x, 12) for x in (0, *breaks, upper)]
    return mpmath.quad(lambda y: term(y**12) * 12 * y**11, ends, method="gauss-legendre")


def exponent(x, node_terms, weights):
    """log Pr(x) + A without B, for θ_j in `node_terms[:, j − 1]` and φ in a dict of sets."""
    total = sum(x ** (1 / j) @ theta for j, theta in enumerate(node_terms.T, start=1))
    for members, weight in weights.items():
        total = total + weight * (x[..., list(members)] ** (1 / len(members))).prod(axis=-1)
    return total


def count_log_weights(x, node_terms, weights):
    return exponent(x, node_terms, weights) - gammaln(x + 1).sum(axis=-1)


def enumerated(node_terms, weights, largest=24):
    """Every row of counts up to `largest`, and its probability."""
    x = np.array(list(itertools.product(range(largest + 1), repeat=len(node_terms))), float)
    return x, softmax(count_log_weights(x, node_terms, weights))


def conditional_table(x, node, node_terms, weights, largest=40):
    """Pr(x_node = k | the rest) for each row and each k up to `largest`."""
    rows = np.repeat(np.asarray(x, float)[:, None], largest + 1, axis=1)
    rows[..., node] = np.arange(largest + 1)
    return softmax(count_log_weights(rows, node_terms, weights), axis=1)


def terms_of(model):
    table = model.interactions()
    node_terms = np.column_stack([np.diag(model.phi_), model.theta_, model.higher_theta_])
    return node_terms, dict(zip(table.members, table.weight, strict=True))
