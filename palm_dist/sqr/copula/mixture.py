"""With covariates, a latent variable is a mixture of normal ones, which has other quantiles."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from palm_dist.arrays import Array

_GRID = np.linspace(-7, 7, 113)
_STRATA = np.append(0, ndtr(np.linspace(-3, 3, 47)))  # where each begins: the tails get many


class Mixture(NamedTuple):
    """The law of an index over the design's rows: the `means` and `shares` of its strata."""

    means: Array
    shares: Array

    @classmethod
    def of(cls, index: Array) -> "Mixture":
        heads = np.unique((_STRATA * len(index)).astype(int))
        sizes = np.diff(heads, append=len(index))
        return cls(np.add.reduceat(np.sort(index), heads) / sizes, sizes / len(index))

    def quantiles(self, loading: float, deviation: float, scores: Array) -> Array:
        """Of loading · index + deviation · noise, at the levels that have these normal `scores`."""
        levels = ndtr((_GRID[:, None] - loading * self.means) / deviation) @ self.shares
        return np.asarray(np.interp(scores, ndtri(np.clip(levels, 1e-15, 1 - 1e-15)), _GRID))

    def slope(self, loading: float, scores: Array, rises: Array) -> float:
        """The covariance of a standardised index with a step function of the latent variable."""
        deviation = np.sqrt(1 - loading**2)
        gaps = loading * self.means - self.quantiles(loading, deviation, scores)[:, None]
        return float(rises @ ndtr(gaps / deviation) @ (self.shares * self.means))
