"""Tables whose latent Gaussian graph is known, and the scores of a graph against it."""

import numpy as np
import pandas as pd
from scipy import optimize, special, stats

GRAPHS = ("band", "cluster", "scale-free")


def graph(kind, p, rng):
    """A symmetric boolean matrix with as many edges as nodes."""
    rows, columns = np.triu_indices(p, 1)
    priority = rng.random(len(rows))
    if kind == "band":
        priority += columns - rows
    elif kind == "cluster":
        priority += rows * 6 // p != columns * 6 // p
    else:  # a tree by preferential attachment, and one more edge
        ends = [0]
        for node in range(1, p):
            parent = rng.choice(ends)
            priority[(rows == parent) & (columns == node)] = -1
            ends += [parent, node]
    chosen, linked = np.argsort(priority)[:p], np.zeros((p, p), bool)
    linked[rows[chosen], columns[chosen]] = True
    return linked | linked.T


def correlations(linked, rng, condition=100):
    """Weights of 2 to 3 and either sign, on a diagonal that gives this condition number."""
    weights = np.triu(linked * rng.uniform(2, 3, linked.shape) * rng.choice([-1, 1], linked.shape))
    low, high = np.linalg.eigvalsh(weights + weights.T)[[0, -1]]
    diagonal = (high - condition * low) / (condition - 1)
    covariance = np.linalg.inv(weights + weights.T + diagonal * np.eye(len(linked)))
    return covariance / np.sqrt(np.outer(covariance.diagonal(), covariance.diagonal()))


def latent(linked, n, rng, condition=100):
    factor = np.linalg.cholesky(correlations(linked, rng, condition))
    return rng.standard_normal((n, len(linked))) @ factor.T


def zero_inflated_margins(counts):
    """Each column's share of extra zeros, size and mean at a common depth, by likelihood."""
    totals = counts.sum(axis=1, keepdims=True)

    def loss(parameters, x):
        extra, (size, mean) = special.expit(parameters[0]), np.exp(parameters[1:])
        mass = (1 - extra) * stats.nbinom.pmf(x, size, size / (size + mean)) + extra * (x == 0)
        return -np.log(mass + 1e-300).sum()

    fits = np.array(
        [
            optimize.minimize(
                loss, [-2, -1, np.log(x.mean())], (x,), "L-BFGS-B", bounds=[(-9, 12)] * 3
            ).x
            for x in np.rint(counts / totals * np.median(totals)).T
        ]
    )
    return special.expit(fits[:, 0]), *np.exp(fits[:, 1:].T)


def sequenced(z, margins, rng):
    """Abundances with those margins, read to a log-normal depth."""
    extra, size, mean = margins
    levels = np.maximum((special.ndtr(z) - extra) / (1 - extra), 1e-300)
    abundance = np.maximum(stats.nbinom.ppf(levels, size, size / (size + mean)), 0)
    depths = np.rint(mean.sum() * rng.lognormal(0, 0.7, len(z))).astype(int)
    return rng.multinomial(depths, abundance / abundance.sum(axis=1, keepdims=True))


def poisson_log_normal(z, rng):
    n, p = z.shape
    return rng.poisson(np.exp(rng.normal(1.5, 1.0, p) + z) * rng.lognormal(0, 0.7, (n, 1)))


def mixed(z, rng, missing=0.12):
    """Columns that are in turn skewed amounts, yes or no, five levels, and zero-heavy counts."""
    kinds = [
        np.exp,
        lambda v: v > 0.3,
        lambda v: 1 + np.digitize(v, [-1.2, -0.4, 0.3, 1.1]),
        lambda v: stats.nbinom.ppf(special.ndtr(v), 0.6, 0.2),
    ]
    table = pd.DataFrame({f"v{s}": 1.0 * kinds[s % 4](v) for s, v in enumerate(z.T)})
    return table.mask(rng.random(z.shape) < missing)


def adjacency(edges, labels):
    index, found = pd.Index(labels), np.zeros((len(labels),) * 2, bool)
    found[index.get_indexer(edges.source), index.get_indexer(edges.target)] = True
    return found | found.T


def matthews(found, linked):
    pairs = np.triu_indices(len(linked), 1)
    return float(np.corrcoef(found[pairs], linked[pairs])[0, 1]) if found.any() else 0.0


def path_precision(graphs, linked):
    """The area under the precision-recall curve of graphs that run from sparse to dense."""
    points = [
        ((g & linked).sum() / linked.sum(), (g & linked).sum() / g.sum()) for g in graphs if g.any()
    ]
    recall, precision = np.array([(0.0, points[0][1]), *points]).T
    return float(np.trapezoid(precision, np.maximum.accumulate(recall)))
