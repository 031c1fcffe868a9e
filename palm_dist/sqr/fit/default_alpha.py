"""The default α: a little above the largest correlation that independent columns would show."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq
from scipy.special import kl_div, ndtr

from palm_dist.arrays import Array
from palm_dist.penalties import Penalty
from palm_dist.sqr.design.margins import Margins
from palm_dist.sqr.solver.penalty import SlopePenalty

FALSE_EDGES = 0.1  # expected among all pairs
HANDFUL = 10
ALMOST_ONE = 0.999


def too_rare(margins: Margins) -> Array:
    """The columns that the default α leaves isolated, rather than rise on their account.

    Columns with a handful of non-zeros can coincide perfectly by chance. Where there are many, as
    in gene or word counts, an α above that would hide every other edge.
    """
    rare = margins.varies & (margins.n_nonzero < min(HANDFUL, margins.n_rows / 100))
    if rare.any() and chance_correlation(margins, rare) < 0.8 * chance_correlation(margins):
        return np.asarray(rare)
    return np.zeros_like(rare)


def chance_correlation(margins: Margins, left_out: Array | None = None) -> float:
    """The level that `FALSE_EDGES` pairs are expected to pass if all columns are independent.

    Between two rare events the correlation is a standardised Poisson count of coincidences, whose
    upper tail is far heavier than the normal one. The same law, with the mean n / (jump_s jump_t)²,
    serves for all pairs: it tends to the normal law as the columns do.
    """
    counted = margins.varies if left_out is None else margins.varies & ~left_out
    n, jumps = margins.n_rows, np.maximum(margins.jump[counted], 0.2)
    if len(jumps) < 2:
        return 1.0
    grades, counts = np.unique(np.rint(8 * np.log(jumps)), return_counts=True)
    pairs = (np.outer(counts, counts) - np.diag(counts)) / 2
    coincidences = n * np.exp(-np.add.outer(grades, grades) / 4)

    def surplus(level: float) -> float:
        # About level·√n, but exact tails end at 1.
        score = np.sqrt(-(n - 1) * np.log1p(-(level**2)))
        count = coincidences + score * np.sqrt(coincidences) + 1 / 6
        above = ndtr(-np.sqrt(2 * kl_div(count, coincidences)))  # Poisson's tail, by its deviance
        return float((pairs * (above + ndtr(-score))).sum()) - FALSE_EDGES

    if surplus(ALMOST_ONE) > 0:
        return 1.0
    return float(brentq(surplus, 0.0, ALMOST_ONE, rtol=1e-9))


@dataclass(frozen=True)
class Isolation:
    """`PairWeights` under which no correlation gives an edge to a column that is `barred`."""

    barred: Array
    least = 1.0

    def __call__(self, sources: Array, targets: Array) -> Array:
        return np.where(self.barred[sources] | self.barred[targets], 1e100, 1.0)


@dataclass(frozen=True)
class PenaltyRule:
    """The user's choice of penalty, for any α and any rows."""

    shape: Penalty
    standardize: bool

    def at(self, alpha: float, margins: Margins) -> SlopePenalty:
        return SlopePenalty(alpha, self.shape, None if self.standardize else margins.std)

    def noise_alpha(self, margins: Margins) -> float:
        # Without standardising, the pair of widest columns sets the level of the noise.
        unit = 1.0 if self.standardize else 2 * np.sort(margins.std * margins.varies)[-2:].prod()
        return float(unit * chance_correlation(margins, too_rare(margins)))
