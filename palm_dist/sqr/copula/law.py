"""The copula's joint distribution: cells, and a latent normal law on the chosen edges."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike
from scipy.special import ndtr, ndtri

from palm_dist.arrays import Array
from palm_dist.sqr.copula.cells import GAP, Cells, lower_bounds, position
from palm_dist.sqr.copula.inference import cavities, log_probabilities, row_seeds
from palm_dist.sqr.copula.normal import ENDLESS, log_mass
from palm_dist.sqr.distribution.conditionals import quantile_levels
from palm_dist.sqr.refit.gaussian import groups
from palm_dist.sqr.refit.moments import BAND_ENTRIES, EdgeMoments

_GRID = np.linspace(-7, 7, 113)
_STRATA = 64


@dataclass(frozen=True, eq=False)
class Copula:
    """The latent vector is `moments.expected` plus a residual of this `precision`.

    Attributes
    ----------
    lower, upper : (cells + 1,)
        The cells' intervals. Over the training design, each has its share of the data.
    """

    cells: Cells
    moments: EdgeMoments
    precision: sp.csr_array
    lower: Array
    upper: Array

    @classmethod
    def of(cls, cells: Cells, moments: EdgeMoments, precision: sp.csr_array) -> "Copula":
        upper, deviations = cells.upper.copy(), np.sqrt(moments.variances)
        # With covariates a latent variable is a mixture of normal ones, which has other quantiles.
        for s in np.flatnonzero(moments.loadings.any(axis=1)):
            means = np.sort((moments.designs - moments.centre) @ moments.loadings[s])
            heads = np.unique(np.arange(_STRATA) * len(means) // _STRATA)
            sizes = np.diff(heads, append=len(means))
            gaps = _GRID[:, None] - np.add.reduceat(means, heads) / sizes
            levels = ndtr(gaps / deviations[s]) @ sizes / len(means)
            inner = slice(cells.starts[s], cells.starts[s + 1] - 1)
            upper[inner] = np.interp(upper[inner], ndtri(np.clip(levels, 1e-15, 1 - 1e-15)), _GRID)
        return cls(cells, moments, precision, lower_bounds(upper), upper)

    def observed(self, z: Array) -> Array:
        """The rows that latent rows stand for, in their place."""
        height = max(1, BAND_ENTRIES // len(self.cells))
        for start in range(0, len(z), height):
            z[start : start + height] = self.values(z[start : start + height])
        return z.astype(np.int64) if self.cells.are_integers else z

    def values(self, z: Array, column: int | None = None) -> Array:
        """The observations that latent values stand for."""
        found = self.cells.search(self.upper, z, column)
        return self.cells.values(found, position(self.lower[found], self.upper[found], z))

    def log_likelihood(self, x: Array, design: Array) -> Array:
        """Of each row, with its gaps summed out."""
        found, lower, upper = self.intervals(x, design)
        return np.asarray(
            self._log_boxes(found, lower, upper) + self._log_within(found, x).sum(axis=1)
        )

    def gain(self, x: Array, design: Array) -> Array:
        """Each row's log-likelihood, less that with no edges."""
        found, lower, upper = self.intervals(x, design)
        deviations = np.sqrt(self.moments.variances)
        alone = log_mass(lower / deviations, upper / deviations).sum(axis=1)
        return np.asarray(self._log_boxes(found, lower, upper) - alone)

    def conditionals(self, x: Array, design: Array) -> tuple[Array, Array]:
        """The mean and standard deviation of each latent entry, given the rest of its row."""
        _, lower, upper = self.intervals(x, design)
        means, deviations = cavities(self.precision, self.moments.variances, lower, upper)
        return means + self.moments.expected(design), deviations

    def conditional(self, column: int, x: Array, design: Array) -> Array:
        """`conditionals` of one column, whose own values are not used; shape (n, 2)."""
        hidden = np.where(np.arange(x.shape[1]) == column, np.nan, x)
        return np.column_stack([part[:, column] for part in self.conditionals(hidden, design)])

    def pseudo_likelihood(self, x: Array, design: Array) -> Array:
        found, (means, deviations) = self.cells.find(x), self.conditionals(x, design)
        masses = log_mass(
            *((ends[found] - means) / deviations for ends in (self.lower, self.upper))
        )
        return np.asarray((masses + self._log_within(found, x)).sum(axis=1))

    def levels(self, x: Array, design: Array) -> tuple[Array, Array]:
        """The conditional probabilities up to each end of each value's cell; NaN for gaps."""
        found, (means, deviations) = self.cells.find(x), self.conditionals(x, design)
        means[found == GAP] = np.nan
        return ndtr((self.lower[found] - means) / deviations), ndtr(
            (self.upper[found] - means) / deviations
        )

    def filled(self, x: Array, design: Array) -> Array:
        """`x` with each gap's conditional mean."""
        result, (means, deviations) = x.copy(), self.conditionals(x, design)
        for s in np.flatnonzero((gaps := np.isnan(x)).any(axis=0)).tolist():
            rows = gaps[:, s]
            result[rows, s] = CopulaConditional(self, s, means[rows, s], deviations[rows, s]).mean()
        return result

    def intervals(self, x: Array, design: Array) -> tuple[Array, Array, Array]:
        """Each value's cell, and the ends of its latent residual."""
        found, means = self.cells.find(x), self.moments.expected(design)
        return found, self.lower[found] - means, self.upper[found] - means

    def _log_boxes(self, found: Array, lower: Array, upper: Array) -> Array:
        totals, seeds = np.zeros(len(found)), row_seeds(found)
        for nodes in groups(self.precision):
            block = self.precision[nodes][:, nodes]
            totals += log_probabilities(block, lower[:, nodes], upper[:, nodes], seeds + nodes[0])
        return totals

    def _log_within(self, found: Array, x: Array) -> Array:
        is_known = (found != GAP) & ~np.isnan(self.cells.first[found])
        with np.errstate(divide="ignore"):
            return np.where(is_known, np.log(self.cells.within(found, x)[1]), 0.0)


@dataclass(frozen=True, eq=False)
class CopulaConditional:
    """Like `NodeConditional`. The latent variable has these `means` and `deviations`, (n,)."""

    copula: Copula
    column: int
    means: Array
    deviations: Array

    def logpdf(self, x: ArrayLike) -> Array:
        """The log probability of a whole number or a tied value, and otherwise the log density."""
        x, lower, upper, _, mass = self._locate(x)
        with np.errstate(divide="ignore"):
            return np.where(np.isfinite(x), log_mass(lower, upper) + np.log(mass), -np.abs(x))

    def pdf(self, x: ArrayLike) -> Array:
        return np.asarray(np.exp(self.logpdf(x)))

    def mean(self) -> Array:
        cells = self.copula.cells
        own = slice(*cells.starts[self.column : self.column + 2])
        middles, result = (cells.first[own] + cells.last[own]) / 2, np.zeros(len(self.means))
        for bound, rise in zip(self.copula.upper[own], np.diff(middles), strict=False):
            result += rise * ndtr((self.means - bound) / self.deviations)
        return np.asarray(middles[0] + result)

    def cdf(self, x: ArrayLike) -> Array:
        """Pr(X ≤ x). Values near 0 or 1 mark an odd x."""
        x, lower, upper, level, _ = self._locate(x)
        found = ndtr(lower) + level * (ndtr(upper) - ndtr(lower))
        return np.where(np.isfinite(x), found, np.clip(x, 0, 1))

    def quantile(self, level: ArrayLike) -> Array:
        z = self.means + self.deviations * ndtri(quantile_levels(level))
        return self.copula.values(np.minimum(z, ENDLESS), self.column)

    def _locate(self, x: ArrayLike) -> tuple[Array, Array, Array, Array, Array]:
        """`x`, the standardised interval of its cell, and `Cells.within`."""
        x, copula = np.asarray(x, float), self.copula
        safe = np.where(np.isfinite(x), x, 0.0)
        found = copula.cells.find(safe, self.column)
        lower, upper = (
            (ends[found] - self.means) / self.deviations for ends in (copula.lower, copula.upper)
        )
        return x, lower, upper, *copula.cells.within(found, safe)
