"""Factors to predict with. A penalty that keeps out every chance edge is too strong for that."""

import math

from palm_dist.arrays import Array
from palm_dist.tensor.fit.fitter import Fit
from palm_dist.tensor.fit.inference import unshrunk

# A pair that is no edge keeps this share of its penalty: about one standard deviation of its noise.
OTHERS = 0.25
# Chance pairs then add a tenth of the pairs' share of the values to the squared error. Beyond this
# share, only the edges are refitted.
MOST_PAIRS_PER_VALUE = 1 / 3


def predictive_factors(fit: Fit, refitted: Array) -> list[Array]:
    """The edges with no penalty, as in `refitted`, and other pairs with a weak one."""
    data, noise, run = fit.data, fit.noise, fit.run
    pairs = sum(math.comb(size, 2) for size in data.packing.sizes)
    values = data.distinct_degrees * data.packing.entries / noise.inflation.max()
    if pairs > MOST_PAIRS_PER_VALUE * values:
        return data.factors(refitted)
    (point,) = data.each(unshrunk, [(0, run.goal.objective, run.state, noise, OTHERS)])
    return data.factors(point)
