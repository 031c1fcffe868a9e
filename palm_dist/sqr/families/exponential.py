"""Skewed positive data.

With y = z√−η₁ and u = η₂ / (2√−η₁), y has a density proportional to y exp(−y² + 2uy). The
integrals I_k = ∫ yᵏ exp(−y² + 2uy) dy over y > 0 obey I_{k+1} = u I_k + (k/2) I_{k−1}.
"""

import math

import numpy as np
from scipy.special import erfc, erfcx

from palm_dist.arrays import Array
from palm_dist.kernels import kernel
from palm_dist.sqr.families.base import Cumulants, Family


@kernel
def _about_zero(u: float) -> Cumulants:
    """log I₁ and E[yᵏ], k = 1…4. For u < 0 the recurrence is stable only downwards."""
    r1 = r2 = r3 = r4 = r5 = 0.0  # r_k = I_k / I_{k−1}
    for k in range(30 + int(220 / (u * u)), 0, -1):
        r1, r2, r3, r4, r5 = 0.5 * k / (r1 - u), r1, r2, r3, r4
    return math.log(0.5 * r1) - math.log(r1 - u), r2, r2 * r3, r2 * r3 * r4, r2 * r3 * r4 * r5


@kernel
def _about_peak(u: float) -> Cumulants:
    """log I₁ − u² and E[(y − u)ᵏ], k = 1…4, from J_k = ∫ wᵏ exp(−w²) dw over w > −u."""
    j0 = 0.5 * math.sqrt(math.pi) * math.erfc(-u)
    j1 = 0.5 * math.exp(-u * u)
    mass = j1 + u * j0
    j2 = 0.5 * j0 - u * j1
    j3 = j1 * (1 + u * u)
    # Integrating by parts, ∫ wᵏ (w + u) exp(−w²) dw = (k/2) J_{k−1} + u (k − 1)/2 J_{k−2}.
    return (
        math.log(mass),
        0.5 * j0 / mass,
        (j1 + 0.5 * u * j0) / mass,
        (1.5 * j2 + u * j1) / mass,
        (2 * j3 + 1.5 * u * j2) / mass,
    )


class Exponential(Family):
    name = "exponential"
    support = "numbers from 0 up"
    discrete = False

    @staticmethod
    def scalar_moments(eta1: float, slope: float, centre: float) -> Cumulants:
        if not (eta1 < 0 and abs(slope) < math.inf):
            return math.inf, math.inf, math.inf, math.inf, math.inf
        unit = 1 / math.sqrt(-eta1)
        peak = 0.5 * slope * unit  # u, measured from the centre
        u = peak + centre / unit
        if u < -1.5:
            log_mass, m1, m2, m3, m4 = _about_zero(u)
            log_mass += (eta1 * centre - slope) * centre
            mean = m1 * unit - centre
        else:
            log_mass, m1, m2, m3, m4 = _about_peak(u)
            log_mass += peak * peak
            mean = (peak + m1) * unit
        square = unit * unit
        return (
            log_mass + math.log(2 * square),
            mean,
            (m2 - m1 * m1) * square,
            (m3 - m1 * (3 * m2 - 2 * m1 * m1)) * square * unit,
            (m4 - m1 * (4 * m3 - m1 * (6 * m2 - 3 * m1 * m1))) * square * square,
        )

    @staticmethod
    def scalar_draw(eta1: float, eta2: float, z: float, rng: np.random.Generator) -> float:
        unit = 1 / math.sqrt(-eta1)
        u = 0.5 * eta2 * unit
        if u > 0:  # rejection from a normal law around the mode
            mode = 0.5 * (u + math.sqrt(u * u + 2))
            while True:
                ratio = 1 + math.sqrt(0.5) * rng.standard_normal() / mode
                if ratio > 0 and rng.standard_exponential() > ratio - 1 - math.log(ratio):
                    return ratio * mode * unit
        mean = 2 / (math.sqrt(u * u + 4) - u)
        while True:  # rejection from the gamma law of shape 2 and this mean
            y = 0.5 * mean * (rng.standard_exponential() + rng.standard_exponential())
            if not rng.standard_exponential() < (y - mean) * (y - mean):
                return y * unit

    def allows(self, x: Array) -> Array:
        return np.asarray(x >= 0)

    def guess(self, mean: Array, std: Array) -> tuple[Array, Array]:
        # Cancel the slope of the Jacobian z, and leave it its share of the curvature.
        return -np.maximum(0.5 / std**2 - 0.5 / mean**2, 0.1 / std**2), -1 / mean

    def point_mass(self, z: Array) -> tuple[Array, Array]:
        eta1 = -1e6 / np.where(z == 0, 1.0, z * z)
        return eta1, -2 * eta1 * z

    def cdf(self, eta1: Array, eta2: Array, x: Array) -> Array:
        unit = 1 / np.sqrt(-eta1)
        u, y = 0.5 * eta2 * unit, np.sqrt(np.maximum(x, 0)) / unit
        # The mass beyond y is ½exp(−(y − u)²) + u √π/2 erfc(y − u), in units of exp(u²).
        ahead, ends = np.maximum(u, 0), np.stack([y, np.zeros_like(y)])
        masses = np.exp(-((ends - ahead) ** 2)) + ahead * math.sqrt(math.pi) * erfc(ends - ahead)
        # For u < 0 that cancels. There it is exp(−y² + 2uy) (I₁ + y I₀), with the I at u − y.
        behind = np.minimum(u, 0)
        i1 = np.exp(self.moments(-1.0, 2 * (behind - ends)).log_partition) / 2
        i0 = 0.5 * math.sqrt(math.pi) * erfcx(y - behind)
        tail = np.exp(y * (2 * behind - y)) * (i1[0] + y * i0) / i1[1]
        return np.asarray(np.clip(1 - np.where(u < 0, tail, masses[0] / masses[1]), 0, 1))

    def quantile(self, eta1: Array, eta2: Array, level: Array) -> Array:
        moments = self.moments(eta1, eta2)
        reach = 40 * np.sqrt(moments.variance)  # z is log-concave, so its tails end before this
        low, high = np.maximum(moments.mean - reach, 0), moments.mean + reach
        for _ in range(48):
            middle = 0.5 * (low + high)
            below = self.cdf(eta1, eta2, middle**2) < level
            low, high = np.where(below, middle, low), np.where(below, high, middle)
        return np.asarray(high**2)
