"""The law of one variable given the rest."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from palm_dist.arrays import Array
from palm_dist.errors import InputError
from palm_dist.grm.distribution.quadrature import (
    POWER,
    Moments,
    log_weights,
    moments,
    roots,
    stretch,
)
from palm_dist.sqr.distribution.conditionals import cumulative_mass, quantile_levels
from palm_dist.sqr.families import Family

POINTS_PER_STEP = 64  # of the quadrature's spacing; a cdf is interpolated between them
MOST_COUNTS = 10**7


@dataclass(frozen=True)
class RootConditional:
    """The law exp(Σ_j η_j x^(1/j) + B(x) − A(η)) of one variable, for each of n rows.

    Arguments broadcast against (n,): pass shape (m, 1) to get m values for every row.

    Attributes
    ----------
    eta : (n, k)
    """

    family: Family
    eta: Array

    def logpdf(self, x: ArrayLike) -> Array:
        """The log density, or log probability for counts; −inf outside the support."""
        x = np.asarray(x, float)
        inside = np.isfinite(x) & self.family.allows(x)
        safe = np.where(inside, x, 0.0)
        weight = (np.moveaxis(roots(safe, self.eta.shape[1]), 0, -1) * self.eta).sum(axis=-1)
        weight += self.family.log_base(safe) - self._moments.log_partition[self._laws[1]]
        return np.where(inside, weight, np.where(np.isnan(x), np.nan, -np.inf))

    def pdf(self, x: ArrayLike) -> Array:
        return np.asarray(np.exp(self.logpdf(x)))

    def mean(self) -> Array:
        return self.mean_roots()[:, 0]

    def mean_roots(self) -> Array:
        """E[x^(1/j)] in column j − 1, (n, k)."""
        return np.asarray(self._moments.mean[self._laws[1]])

    def cdf(self, x: ArrayLike) -> Array:
        """Pr(X ≤ x). Values near 0 or 1 mark an odd x."""

        def read(x: Array, points: Array, levels: Array) -> Array:
            return np.asarray(np.interp(np.floor(x) if is_count else x, points, levels, left=0.0))

        is_count = self.family.discrete
        return self._from_tables(read, np.asarray(x, float))

    def quantile(self, level: ArrayLike) -> Array:
        """The least x with Pr(X ≤ x) ≥ level."""

        def read(level: Array, points: Array, levels: Array) -> Array:
            if self.family.discrete:
                return np.asarray(points[np.searchsorted(levels[:-1], level)])
            return np.asarray(np.interp(level, levels, points))

        return self._from_tables(read, quantile_levels(level))

    @cached_property
    def _laws(self) -> tuple[Array, Array]:
        """The distinct η, and which of them each row has. Sparse rows share few."""
        order = np.lexsort(self.eta.T)
        is_new = np.append(True, np.diff(self.eta[order], axis=0).any(axis=1))
        which = np.empty(len(order), int)
        which[order] = np.cumsum(is_new) - 1
        return self.eta[order[is_new]], which

    @cached_property
    def _moments(self) -> Moments:
        if (found := moments(self.family, self._laws[0])) is None:
            raise _too_wide()
        return found

    def _from_tables(self, read: Callable[[Array, Array, Array], Array], values: Array) -> Array:
        laws, which = self._laws
        values, which = np.broadcast_arrays(values, which)
        order, result = np.argsort(which, axis=None, kind="stable"), np.empty(values.size)
        stops, flat = np.cumsum(np.bincount(which.ravel(), minlength=len(laws))), values.ravel()
        for law, places in zip(laws, np.split(order, stops[:-1]), strict=True):
            result[places] = read(flat[places], *self._table(law[None]))
        return result.reshape(values.shape)

    def _table(self, eta: Array) -> tuple[Array, Array]:
        """Points that span one law, and its cdf at them."""
        found = stretch(self.family, eta)
        if found is None or (self.family.discrete and found.high - found.low > MOST_COUNTS):
            raise _too_wide()
        if self.family.discrete:
            x = np.arange(found.low, found.high + 1)
        else:
            ends = found.low ** (1 / POWER), found.high ** (1 / POWER)
            y = np.arange(*ends, found.step / POINTS_PER_STEP)
            x = y**POWER
        logs = log_weights(self.family, eta, x)[:, 0]
        masses = np.exp(logs - logs.max())
        if self.family.discrete:
            levels = np.cumsum(masses)
        else:
            levels = cumulative_mass(masses * y ** (POWER - 1))
        return x, levels / levels[-1]


def _too_wide() -> InputError:
    return InputError(
        "Some rows lie so far from the training data that a column's law, given the rest of them, "
        "is too wide to be summed."
    )
