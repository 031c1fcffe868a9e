"""Yes-or-no data: the Ising model. Here z = T(x) = x, so η₁ is redundant and held at zero."""

import math

import numpy as np
from scipy.special import expit, logit

from palm_dist.arrays import Array
from palm_dist.sqr.families.base import Cumulants, Family


class Bernoulli(Family):
    name = "bernoulli"
    support = "0 or 1"
    discrete = True
    binary = True
    always_normalisable = True
    curved = False

    @staticmethod
    def scalar_moments(eta1: float, slope: float, centre: float) -> Cumulants:
        odds = math.exp(-abs(slope))
        rare, common = odds / (1 + odds), 1 / (1 + odds)
        one, zero = (common, rare) if slope > 0 else (rare, common)
        variance = one * zero
        return (
            max(slope, 0.0) + math.log1p(odds) - slope * centre,
            one - centre,
            variance,
            variance * (zero - one),
            variance * (1 - 3 * variance),
        )

    @staticmethod
    def scalar_draw(eta1: float, eta2: float, z: float, rng: np.random.Generator) -> float:
        return 1.0 if rng.random() * (1 + math.exp(-eta2)) < 1 else 0.0

    def allows(self, x: Array) -> Array:
        return np.asarray((x == 0) | (x == 1))

    def guess(self, mean: Array, std: Array) -> tuple[Array, Array]:
        return np.zeros_like(mean), logit(mean)

    def point_mass(self, z: Array) -> tuple[Array, Array]:
        return np.zeros_like(z), 40 * z - 20

    def cdf(self, eta1: Array, eta2: Array, x: Array) -> Array:
        return np.where(x < 1, expit(-eta2) * (x >= 0), 1.0)

    def quantile(self, eta1: Array, eta2: Array, level: Array) -> Array:
        return np.where(level > expit(-eta2), 1.0, 0.0)
