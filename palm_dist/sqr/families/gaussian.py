"""Real data. With z = x the joint is the normal law whose precision matrix is −2Φ."""

import math

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import splu
from scipy.special import ndtr, ndtri

from palm_dist.arrays import Array
from palm_dist.sqr.families.base import Cumulants, Family, Moments


class Gaussian(Family):
    name = "gaussian"
    support = "real numbers"
    discrete = False
    signed = True

    @staticmethod
    def scalar_moments(eta1: float, slope: float, centre: float) -> Cumulants:
        if not eta1 < 0:
            return math.inf, math.inf, math.inf, math.inf, math.inf
        variance = -0.5 / eta1
        mean = slope * variance
        log_partition = 0.5 * (slope * mean + math.log(-math.pi / eta1))
        return log_partition, mean, variance, 0.0, 3 * variance * variance

    @staticmethod
    def scalar_draw(eta1: float, eta2: float, z: float, rng: np.random.Generator) -> float:
        variance = -0.5 / eta1
        return eta2 * variance + math.sqrt(variance) * rng.standard_normal()

    def allows(self, x: Array) -> Array:
        return np.ones(np.shape(x), bool)

    def root(self, x: Array) -> Array:
        return x

    def unroot(self, z: Array) -> Array:
        return z

    def mean(self, moments: Moments) -> Array:
        return moments.mean

    def joint_log_partition(self, phi: sp.csr_array, theta: Array) -> float:
        # A positive definite matrix needs no pivoting, so the fill-reducing order can stay.
        factors = splu(
            sp.csc_array(-phi),
            "MMD_AT_PLUS_A",
            diag_pivot_thresh=0,
            options={"SymmetricMode": True},
        )
        log_determinant = np.log(np.abs(factors.U.diagonal()) / np.pi).sum()
        return float(theta @ factors.solve(theta) / 4 - log_determinant / 2)

    def guess(self, mean: Array, std: Array) -> tuple[Array, Array]:
        return -0.5 / std**2, np.zeros_like(mean)

    def point_mass(self, z: Array) -> tuple[Array, Array]:
        eta1 = -1e6 / np.where(z == 0, 1.0, z * z)
        return eta1, -2 * eta1 * z

    def cdf(self, eta1: Array, eta2: Array, x: Array) -> Array:
        return np.asarray(ndtr((x + 0.5 * eta2 / eta1) * np.sqrt(-2 * eta1)))

    def quantile(self, eta1: Array, eta2: Array, level: Array) -> Array:
        return np.asarray(ndtri(level) / np.sqrt(-2 * eta1) - 0.5 * eta2 / eta1)
