"""Factors to predict with. A penalty that keeps out every chance edge is too strong for that."""

import math

from palm_dist.arrays import Array
from palm_dist.tensor.data.noise import Noise
from palm_dist.tensor.data.problem import Problem
from palm_dist.tensor.fit.inference import unshrunk
from palm_dist.tensor.solvers.driver import Run

# A pair that is no edge keeps this share of its penalty: about one standard deviation of its noise.
OTHERS = 0.25
# Chance pairs then add a tenth of the pairs' share of the values to the squared error. Beyond this
# share, only the edges are refitted.
MOST_PAIRS_PER_VALUE = 1 / 3


def predictive_factors(data: Problem, noise: Noise, run: Run, refitted: Array) -> list[Array]:
    """The edges with no penalty, as in `refitted`, and other pairs with a weak one."""
    pairs = sum(math.comb(size, 2) for size in data.packing.sizes)
    values = data.distinct_degrees * data.packing.entries / noise.inflation.max()
    if pairs > MOST_PAIRS_PER_VALUE * values:
        return data.factors(refitted)
    (point,) = data.each(unshrunk, [(0, type(data), run.goal.objective, run.state, noise, OTHERS)])
    return data.factors(run.point if point is None else point)
