"""The default α: a little above the largest correlation that independent columns would show."""

import numpy as np
from scipy.optimize import brentq
from scipy.special import kl_div, ndtr

from palm_dist.sqr.margins import Margins

FALSE_EDGES = 0.1  # expected among all pairs
ALMOST_ONE = 0.999


def chance_correlation(margins: Margins) -> float:
    """The level that `FALSE_EDGES` pairs are expected to pass if all columns are independent.

    Between two rare events the correlation is a standardised Poisson count of coincidences, whose
    upper tail is far heavier than the normal one. The same law, with the mean n / (jump_s jump_t)²,
    serves for all pairs: it tends to the normal law as the columns do.
    """
    n, jumps = margins.n_rows, np.maximum(margins.jump[margins.varies], 0.2)
    if len(jumps) < 2:
        return 1.0
    grades, counts = np.unique(np.rint(8 * np.log(jumps)), return_counts=True)
    pairs = (np.outer(counts, counts) - np.diag(counts)) / 2
    coincidences = n * np.exp(-np.add.outer(grades, grades) / 4)

    def surplus(level: float) -> float:
        score = np.sqrt(
            -(n - 1) * np.log1p(-(level**2))
        )  # about level·√n, but exact tails end at 1
        count = coincidences + score * np.sqrt(coincidences) + 1 / 6
        above = ndtr(-np.sqrt(2 * kl_div(count, coincidences)))  # Poisson's tail, by its deviance
        return float((pairs * (above + ndtr(-score))).sum()) - FALSE_EDGES

    if surplus(ALMOST_ONE) > 0:
        return 1.0
    return float(brentq(surplus, 0.0, ALMOST_ONE, rtol=1e-9))
