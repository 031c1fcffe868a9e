"""False discovery rates among all the pairs of nodes, from the p-values of the edges alone."""

import numpy as np

from palm_dist.arrays import Array


def q_values(p_values: Array, pairs: int) -> Array:
    """Benjamini and Hochberg's (1995) adjusted p-values. Pairs that are no edge count as p = 1."""
    order = np.argsort(p_values)
    rates = p_values[order] * pairs / np.arange(1, len(order) + 1)
    result = np.empty(len(order))
    result[order] = np.fmin.accumulate(rates[::-1])[::-1]
    return np.minimum(result, 1.0)


def false_edges(p_values: Array, pairs: int) -> float:
    """A bound on the expected number of false edges among those with these p-values.

    For any t, chance carries at most t · pairs of them under t, and all those above t may be false.
    """
    levels = np.concatenate([[0.0], np.sort(np.nan_to_num(p_values, nan=1.0))])
    return float(np.min(levels * pairs + np.arange(len(levels))[::-1]))
