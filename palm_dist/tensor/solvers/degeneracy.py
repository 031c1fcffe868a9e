"""Exact linear dependences among a mode's slices, which leave F without a minimum.

If S_k v = 0, adding t·vvᵀ to B_k leaves the data term as it is, and the barrier falls without end.
Only the penalty can stop that, and it cannot where its slope is zero.
"""

from typing import NamedTuple

import numpy as np

from palm_dist.arrays import Array
from palm_dist.tensor.algebra.machine import ROUNDING


class Dependence(NamedTuple):
    mode: int
    slices: Array


def exact_dependence(grams: list[Array], weights: list[Array]) -> Dependence | None:
    """One among a slice and those that it is joined to with no penalty, if there is any."""
    for mode, (gram, weight) in enumerate(zip(grams, weights, strict=True)):
        free = weight == 0
        joined = np.flatnonzero(free.sum(axis=1) > 1)
        if not joined.size or _is_definite(_correlations(gram, joined)):
            continue
        for node in joined:
            members = np.flatnonzero(free[node])
            values, vectors = np.linalg.eigh(_correlations(gram, members))
            if values[0] < ROUNDING:
                # A slice whose weight is less adds only rounding to the combination's variance.
                return Dependence(mode, members[vectors[:, 0] ** 2 > ROUNDING])
    return None


def _correlations(gram: Array, members: Array) -> Array:
    roots = np.sqrt(gram.diagonal()[members])
    return np.asarray(gram[np.ix_(members, members)] / np.outer(roots, roots))


def _is_definite(correlations: Array) -> bool:
    try:
        np.linalg.cholesky(correlations - ROUNDING * np.eye(len(correlations)))
    except np.linalg.LinAlgError:
        return False
    return True
