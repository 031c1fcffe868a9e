"""The penalty strength that needs no search."""

import math
from typing import Any

import numpy as np
import scipy.special

from palm_dist.arrays import Array
from palm_dist.errors import InputError

# How many pairs of one mode, on average, noise alone may carry past `alpha="auto"`.
CHANCE_EDGES = 0.01


def noise_alphas(variances: list[Array], degrees: float) -> Array:
    """For each mode, an α a little above the largest noise in the gradient at the true factors.

    Entry (a, b) of that gradient, over m_k, has a variance near (s_a + s_b) / (4 n m_k), where s
    are the `variances` of the mode's slices and n the `degrees` of freedom.
    """
    entries = math.prod(map(len, variances))
    alphas = []
    for slices in variances:
        pairs = max(1, math.comb(len(slices), 2))
        spread = math.sqrt(np.sort(slices)[-2:].mean() / (2 * degrees * entries / len(slices)))
        alphas.append(-scipy.special.ndtri(CHANCE_EDGES / (2 * pairs)) * spread)
    return np.array(alphas)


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
