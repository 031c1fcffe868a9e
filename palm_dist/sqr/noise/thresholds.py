"""The correlation that each pair must pass to be an edge, and the chance of passing any other.

Between two rare events the correlation is a standardised Poisson count of coincidences, whose upper
tail is far heavier than the normal one. The same law, with the mean n / (jump_s jump_t)², serves
for all pairs: it tends to the normal law as the columns do.
"""

import functools
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import gammaln, kl_div, ndtr

from palm_dist.arrays import Array
from palm_dist.penalties import Penalty
from palm_dist.sqr.noise.measure import Noise
from palm_dist.sqr.solver.penalty import SlopePenalty
from palm_dist.sqr.table.margins import Margins

FALSE_EDGES = 0.1  # expected among all pairs
LOG_COINCIDENCES = np.arange(-24.0, 20.1, 0.5)  # the range over which the law changes
LEAST_JUMP = 0.01
FEWEST_DEGREES = 0.5
UNREACHABLE = 2.0  # a correlation
TABULATED_COLUMNS = 160  # up to these, a fit asks for more levels than there are pairs


@dataclass(frozen=True)
class Thresholds:
    """The levels that `FALSE_EDGES` pairs are expected to pass if all columns are independent.

    As `PairWeights` they are relative to `alpha`.
    """

    margins: Margins
    noise: Noise
    n_covariates: int = 0

    @cached_property
    def inflation(self) -> float:
        """The variance of a correlation over that under independent rows, on average."""
        return math.prod(self.noise.means)

    @property
    def effective_samples(self) -> float:
        return max(1.0, self.margins.n_rows / self.inflation)

    @cached_property
    def alpha(self) -> float:
        """The level of a pair of normal columns with the table's average noise."""
        return float(self._level(LOG_COINCIDENCES[-1], self._degrees(self.inflation)))

    @cached_property
    def least(self) -> float:
        # Skew thins the lower tail less than it fattens the upper, so no pair is below this.
        return float(self._level(LOG_COINCIDENCES[-1], self._degrees(1.0))) / self.alpha

    def __call__(self, sources: Array, targets: Array) -> Array:
        if len(self.margins.mean) <= TABULATED_COLUMNS:
            return np.asarray(self._table[sources, targets])
        return self._weights(sources, targets)

    @cached_property
    def _table(self) -> Array:
        columns = np.arange(len(self.margins.mean))
        return self._weights(columns[:, None], columns)

    def _weights(self, sources: Array, targets: Array) -> Array:
        levels = self._level(*self._law(sources, targets))
        is_hopeless = self._least_p_values(sources, targets) * self._pairs > FALSE_EDGES
        return np.where(is_hopeless, np.maximum(levels, UNREACHABLE), levels) / self.alpha

    def p_values(self, sources: Array, targets: Array, correlations: Array) -> Array:
        """The chance that independent columns correlate so strongly, in either direction."""
        log_coincidences, degrees = self._law(sources, targets)
        bound = _boundedness(log_coincidences)
        squares = np.minimum(bound * correlations**2, 1 - 1e-16)
        scores = np.sqrt(-degrees * np.log1p(-squares) / bound)
        return _tail(scores, np.exp(log_coincidences)).clip(
            self._least_p_values(sources, targets), 1
        )

    def _least_p_values(self, sources: Array, targets: Array) -> Array:
        """Two columns line up perfectly in one of the orders that either can be put in."""
        return np.maximum(self._order_chances[sources], self._order_chances[targets])

    @cached_property
    def _order_chances(self) -> Array:
        """One over each column's number of distinct orders, as far as its margins show its ties."""
        margins, n = self.margins, self.margins.n_rows
        skewness = margins.cubes / n * margins.inverse_std**3
        rarer = n * (1 - np.abs(skewness) / np.sqrt(skewness**2 + 4)) / 2
        has_two_values = margins.kurtosis < (skewness**2 + 1) * (1 + 1e-9)  # Pearson's bound
        ties = gammaln(rarer + 1) + gammaln(n - rarer + 1)
        ties = np.where(has_two_values, ties, gammaln(n - margins.n_nonzero + 1))
        return np.asarray(np.exp(ties - gammaln(n + 1)))

    @cached_property
    def _pairs(self) -> int:
        return max(math.comb(int(self.margins.varies.sum()), 2), 1)

    @cached_property
    def _log_jumps(self) -> Array:
        return np.asarray(2 * np.log(np.maximum(self.margins.jump, LEAST_JUMP)))

    @cached_property
    def _log_scores(self) -> Array:
        return _critical_log_scores(self._pairs)

    def _degrees(self, inflation: Array | float) -> Array:
        rows = (self.margins.n_rows - self.n_covariates) / inflation
        return np.asarray(np.maximum(rows - 1, FEWEST_DEGREES))

    def _law(self, sources: Array, targets: Array) -> tuple[Array, Array]:
        """The log of each pair's expected coincidences, and its degrees of freedom."""
        tau = self.noise.autocorrelation(sources, targets)  # events then come in bursts
        logs = (
            np.log(self.margins.n_rows / tau) - self._log_jumps[sources] - self._log_jumps[targets]
        )
        degrees = self._degrees(tau * self.noise.shared_variance(sources, targets))
        return logs.clip(LOG_COINCIDENCES[0], LOG_COINCIDENCES[-1]), degrees

    def _level(self, log_coincidences: Array, degrees: Array) -> Array:
        squares = np.exp(2 * np.interp(log_coincidences, LOG_COINCIDENCES, self._log_scores))
        bound = _boundedness(log_coincidences)
        return np.asarray(np.sqrt(-np.expm1(-squares * bound / degrees) / bound))


@dataclass(frozen=True)
class PenaltyRule:
    """The user's choice of penalty, for any α and any rows. `by_pair` gives each its own level."""

    shape: Penalty
    standardize: bool
    by_pair: bool

    def at(self, alpha: float, margins: Margins, levels: Thresholds) -> SlopePenalty:
        std = None if self.standardize else margins.std
        return SlopePenalty(alpha, self.shape, std, levels if self.by_pair else None)

    def noise_alpha(self, levels: Thresholds) -> float:
        # Without standardising, the pair of widest columns sets the level of the noise.
        widths = np.sort(levels.margins.std * levels.margins.varies)
        return float(levels.alpha * (1.0 if self.standardize else 2 * widths[-2:].prod()))


def _boundedness(log_coincidences: Array) -> Array:
    """1 for normal columns, whose tail ends at a correlation of 1; 0 for the rarest events."""
    return np.asarray(1 / (1 + np.exp(-log_coincidences)))


def _tail(scores: Array, coincidences: Array) -> Array:
    """Poisson's upper tail, by the signed root of its deviance, and the normal lower tail."""
    count = coincidences + scores * np.sqrt(coincidences) + 1 / 6
    return np.asarray(ndtr(-np.sqrt(2 * np.abs(kl_div(count, coincidences)))) + ndtr(-scores))


@functools.lru_cache
def _critical_log_scores(pairs: int) -> Array:
    """At each of `LOG_COINCIDENCES`, by bisection."""
    logs, step = np.full(len(LOG_COINCIDENCES), 8.0), 8.0
    while (step := step / 2) > 1e-6:
        is_likely = _tail(np.exp(logs), np.exp(LOG_COINCIDENCES)) * pairs > FALSE_EDGES
        logs += np.where(is_likely, step, -step)
    return logs
