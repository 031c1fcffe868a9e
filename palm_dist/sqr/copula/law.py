"""The copula's joint distribution: cells, and a latent normal law on the chosen edges."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike
from scipy.special import ndtr, ndtri

from palm_dist.arrays import Array
from palm_dist.engine.runner import Runner
from palm_dist.sqr.copula.boxes import Boxes, row_seeds
from palm_dist.sqr.copula.cells import GAP, Cells, lower_bounds, position
from palm_dist.sqr.copula.inference import cavities
from palm_dist.sqr.copula.mixture import Mixture
from palm_dist.sqr.copula.normal import ENDLESS, log_mass, mean_of_steps
from palm_dist.sqr.distribution.conditionals import quantile_levels
from palm_dist.sqr.refit.gaussian import normal_draws
from palm_dist.sqr.refit.moments import EdgeMoments
from palm_dist.sqr.table.rows import BAND_ENTRIES


@dataclass(frozen=True, eq=False)
class Copula:
    """The latent vector is `moments.expected` plus a residual.

    That is the sum of standard normal factors, with the loadings `factors` (p, k), and a normal
    vector of this `precision`.

    Attributes
    ----------
    lower, upper : (cells + 1,)
        The cells' intervals. Over the training design, each has its share of the data.
    """

    cells: Cells
    moments: EdgeMoments
    precision: sp.csr_array
    factors: Array
    lower: Array
    upper: Array

    @classmethod
    def of(
        cls, cells: Cells, moments: EdgeMoments, precision: sp.csr_array, factors: Array
    ) -> "Copula":
        upper, deviations = cells.upper.copy(), np.sqrt(moments.variances)
        for s in np.flatnonzero(moments.loadings.any(axis=1)).tolist():
            mixture = Mixture.of((moments.designs - moments.centre) @ moments.loadings[s])
            inner = upper[cells.of_column(s)][:-1]
            inner[:] = mixture.quantiles(1.0, deviations[s], inner)
        # In these axes, the factors are independent given the latent variables.
        factors = factors @ np.linalg.eigh(factors.T @ (precision @ factors))[1]
        return cls(cells, moments, precision, factors, lower_bounds(upper), upper)

    @cached_property
    def precision_with_factors(self) -> sp.csr_array:
        """That of the residuals and, after them, the factors."""
        pulls = self.precision @ self.factors
        own = np.diag(1 + (self.factors * pulls).sum(axis=0))
        return sp.csr_array(sp.block_array([[self.precision, -pulls], [-pulls.T, own]]))

    def with_factors(self, lower: Array, upper: Array) -> tuple[sp.csr_array, Array, Array, Array]:
        """The arguments of `cavities`, where each factor is like a column of gaps."""
        added = (0, self.factors.shape[1])
        return (
            self.precision_with_factors,
            np.pad(self.moments.variances, added, constant_values=1.0),
            np.pad(lower, ((0, 0), added), constant_values=-ENDLESS),
            np.pad(upper, ((0, 0), added), constant_values=ENDLESS),
        )

    @cached_property
    def marginal_precision(self) -> sp.csr_array:
        """That of the residuals, with the factors summed out."""
        p, whole = len(self.cells), self.precision_with_factors
        pulls = whole[:p, p:].toarray() / np.sqrt(whole.diagonal()[p:])
        return sp.csr_array(self.precision - pulls @ pulls.T) if pulls.size else self.precision

    @cached_property
    def _boxes(self) -> Boxes:
        return Boxes.of(self.marginal_precision)

    def sample(self, runner: Runner, design: Array, seed: int) -> Array:
        """A row for each of `design`."""
        z = normal_draws(runner, self.precision, len(design), seed)
        rng, height = np.random.default_rng([seed, 4]), max(1, BAND_ENTRIES // len(self.cells))
        for start in range(0, len(z), height):
            band = z[start : start + height]
            band += rng.standard_normal((len(band), self.factors.shape[1])) @ self.factors.T
            band[:] = self.values(band + self.moments.expected(design[start : start + height]))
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
        found = cavities(*self.with_factors(lower, upper))
        means, deviations = (part[:, : len(self.cells)] for part in found)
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
        gaps = np.isnan(x)
        result[gaps] = self.expected(np.nonzero(gaps)[1], means[gaps], deviations[gaps])
        return result

    def expected(self, columns: Array, means: Array, deviations: Array) -> Array:
        """The means of observations in these `columns`, whose latent variables have these laws."""
        middles = (self.cells.first + self.cells.last) / 2
        laws = (np.ascontiguousarray(part) for part in (columns, means, deviations))
        return mean_of_steps(self.cells.starts, self.upper, middles, *laws)

    def intervals(self, x: Array, design: Array) -> tuple[Array, Array, Array]:
        """Each value's cell, and the ends of its latent residual."""
        found, means = self.cells.find(x), self.moments.expected(design)
        return found, self.lower[found] - means, self.upper[found] - means

    def _log_boxes(self, found: Array, lower: Array, upper: Array) -> Array:
        return self._boxes.log_probabilities(lower, upper, row_seeds(found))

    def _log_within(self, found: Array, x: Array) -> Array:
        """The log probability or density of each value, given its cell."""
        cells = self.cells
        logs, is_odd = self._usual_logs[found], (x < cells.first[found]) | (x > cells.last[found])
        is_odd |= cells.whole & (x > np.floor(x))
        with np.errstate(divide="ignore"):  # a value that its column cannot take
            logs[is_odd] = np.log(cells.within(found[is_odd], x[is_odd])[1])
        return np.asarray(np.where(np.isnan(cells.first[found]), 0.0, logs))

    @cached_property
    def _usual_logs(self) -> Array:
        """For each cell, that of any value that its training values span."""
        cells = self.cells
        with np.errstate(invalid="ignore"):  # a column with no value
            return np.append(np.log(cells.within(np.arange(len(cells.first)), cells.first)[1]), 0)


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
        columns = np.full(len(self.means), self.column)
        return self.copula.expected(columns, self.means, self.deviations)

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
