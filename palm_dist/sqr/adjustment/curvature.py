"""Smooth functions of the covariates' strongest directions.

A covariate that acts linearly on a latent variable does not on the scores of its ranks. What the
columns share of that curvature would join them.
"""

import itertools

import numpy as np
from scipy.special import ndtri

from palm_dist.arrays import Array

MOST_DIRECTIONS = 3
DEGREES = {1: 5, 2: 4, 3: 3}  # of the polynomials, by the number of directions
ROWS_PER_COLUMN = 20
# Two directions leave about the product of their shares of the variance unexplained. Below this
# many standard errors of a correlation, that gives no edge.
HARMLESS = 0.3


def strong_directions(design: Array, roots: Array, n_rows: int) -> Array:
    """Shape (q, r), from a sample of the `n_rows` rows and their white design."""
    std = roots.std(axis=0)
    if not design.size or not (std > 0).any():
        return np.empty((design.shape[1], 0))
    effects = design.T @ ((roots - roots.mean(axis=0))[:, std > 0] / std[std > 0]) / len(design)
    axes, sizes, _ = np.linalg.svd(effects, full_matrices=False)
    shares = sizes[:MOST_DIRECTIONS] ** 2 / effects.shape[1]
    for count in range(int((shares * shares[0] > HARMLESS / np.sqrt(n_rows)).sum()), 0, -1):
        if curves(np.zeros((1, count))).shape[1] * ROWS_PER_COLUMN <= n_rows:
            return np.asarray(axes[:, :count])
    return np.asarray(axes[:, :0])


def curves(indices: Array) -> Array:
    """Polynomials in `indices` (n, r), which level off beyond a few standard deviations."""
    bounded, count = np.tanh(indices / 3), indices.shape[1]
    if not count:
        return indices
    terms = (
        itertools.combinations_with_replacement(range(count), degree)
        for degree in range(1, DEGREES[count] + 1)
    )
    return np.column_stack([bounded[:, term].prod(axis=1) for term in itertools.chain(*terms)])


def normal_scores(x: Array, sample: Array) -> Array:
    """Of `x` among `sample`. Columns that follow x closely share these, with all their chance."""
    return np.asarray(
        np.interp(x, np.sort(sample), ndtri((np.arange(len(sample)) + 0.5) / len(sample)))
    )
