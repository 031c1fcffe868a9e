"""The penalty strength that needs no search."""

import math
from typing import Any

import numpy as np
import scipy.optimize
import scipy.special

from palm_dist.arrays import Array
from palm_dist.errors import InputError

# How many pairs of one mode, on average, noise alone may carry past `alpha="auto"`.
# It is small because the shrinkage of true edges lets some false ones in as well.
CHANCE_EDGES = 0.003


def noise_alphas(variances: list[Array], degrees: float) -> Array:
    """For each mode, an α a little above the largest noise in the gradient at the true factors.

    Entry (a, b) of that gradient, over m_k, has a variance near (s_a + s_b) / (4 n m_k), where s
    are the `variances` of the mode's slices and n the `degrees` of freedom.
    """
    entries = math.prod(map(len, variances))
    levels = [_chance_level(slices) for slices in variances]
    fibres = np.array([entries / len(slices) for slices in variances])
    return np.asarray(levels / np.sqrt(degrees * fibres))


def _chance_level(slices: Array) -> float:
    """The level that `CHANCE_EDGES` pairs pass, if pair (a, b) has variance (s_a + s_b) / 4."""
    if len(slices) == 1:
        slices = np.repeat(slices, 2)
    # Slices of like variance count together, so that the cost is not the square of their number.
    _, groups, counts = np.unique(
        np.round(100 * slices / slices.max()), return_inverse=True, return_counts=True
    )
    means = np.bincount(groups, slices) / counts
    spreads = np.sqrt(np.add.outer(means, means)) / 2
    pairs = (np.outer(counts, counts) - np.diag(counts)) / 2

    def surplus(level: float) -> float:
        return float(np.sum(pairs * 2 * scipy.special.ndtr(-level / spreads))) - CHANCE_EDGES

    return float(scipy.optimize.brentq(surplus, 0, 10 * spreads.max()))


def given_alphas(alpha: Any, modes: int) -> Array | None:
    """`alpha` as one value per mode; None for "auto"."""
    if isinstance(alpha, str) and alpha == "auto":
        return None
    values = np.asarray(alpha)
    is_valid = values.dtype.kind in "iuf" and values.shape in [(), (modes,)]
    if not (is_valid and np.all((values >= 0) & (values < np.inf))):
        raise InputError(
            f"alpha must be 'auto', a number from 0, or one for each of the {modes} modes; "
            f"got {alpha!r}."
        )
    return np.full(modes, values, dtype=np.float64)
