"""Conditional laws: one variable given the rest, and the scale given a direction."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from palm_dist.arrays import Array
from palm_dist.errors import InputError
from palm_dist.sqr.distribution.joint import Joint
from palm_dist.sqr.families import Family

GRID = 8001
NEGLIGIBLE = 45.0  # nats below the peak


@dataclass(frozen=True)
class NodeConditional:
    """The law of one variable given the others, for each of n rows.

    Arguments broadcast against (n,): pass shape (k, 1) to get k values for every row.

    Attributes
    ----------
    eta1 : float
    eta2 : (n,)
    centre : float
        A z near the mass, about which densities are computed without cancellation.
    """

    family: Family
    eta1: float
    eta2: Array
    centre: float = 0.0

    def logpdf(self, x: ArrayLike) -> Array:
        """The log density, or log probability for counts; −inf outside the support."""
        x = np.asarray(x, float)
        inside = np.isfinite(x) & self.family.allows(x)
        safe = np.where(inside, x, 0.0)
        gap, slope = self.family.root(safe) - self.centre, self.eta2 + 2 * self.eta1 * self.centre
        weight = (self.eta1 * gap + slope) * gap + self.family.log_base(safe)
        weight -= self.family.moments(self.eta1, slope, self.centre).log_partition
        return np.where(inside, weight, np.where(np.isnan(x), np.nan, -np.inf))

    def pdf(self, x: ArrayLike) -> Array:
        return np.asarray(np.exp(self.logpdf(x)))

    def mean(self) -> Array:
        return self.family.mean(self.family.moments(self.eta1, self.eta2))

    def cdf(self, x: ArrayLike) -> Array:
        """Pr(X ≤ x). Values near 0 or 1 mark an odd x."""
        eta1, eta2, x = np.broadcast_arrays(self.eta1, self.eta2, np.asarray(x, float))
        found = self.family.cdf(eta1, eta2, np.where(np.isfinite(x), x, 0.0))
        return np.where(np.isfinite(x), found, np.clip(x, 0, 1))

    def quantile(self, level: ArrayLike) -> Array:
        return self.family.quantile(
            *np.broadcast_arrays(self.eta1, self.eta2, quantile_levels(level))
        )


class RadialConditional:
    """The law of r in x = r·v, for a direction with ‖v‖₁ = 1.

    For counts, r is a whole number and the factorials of r·v are gamma functions. For continuous
    data the density in r carries the Jacobian r^(p−1). A Bernoulli ray holds just two points.

    Attributes
    ----------
    eta1, eta2 : float
        With w the z of v: wᵀΦw and θᵀw.
    """

    def __init__(self, joint: Joint, direction: ArrayLike) -> None:
        self._family, v = joint.family, np.asarray(direction, float)
        if v.shape != joint.theta.shape or not np.isfinite(v).all() or not v.any():
            raise InputError(f"A direction needs {len(joint.theta)} finite numbers, not all zero.")
        if v.min() < 0 and not joint.family.signed:
            raise InputError(f"A direction of the {joint.family.name} family cannot be negative.")
        self.direction = v / np.abs(v).sum()
        self._parts, self._repeats = np.unique(self.direction, return_counts=True)
        w = joint.family.root(self.direction)
        self.eta1, self.eta2 = float(w @ joint.phi @ w), float(joint.theta @ w)

        self._scales, spacing = self._cover()
        log_masses = self._log_weight(self._scales) + np.log(spacing)
        masses = np.exp(log_masses - log_masses.max())
        self._log_total = float(log_masses.max() + np.log(masses.sum()))
        self._masses = masses / masses.sum()
        if self._family.discrete:
            self._cumulative = np.cumsum(self._masses)
        else:
            self._cumulative = cumulative_mass(self._masses)

    def logpdf(self, r: ArrayLike) -> Array:
        """The log density of the scale, or its log probability for counts."""
        r = np.asarray(r, float)
        inside = (r >= 0) & (r < np.inf) & ((r == np.floor(r)) | (not self._family.discrete))
        if self._family.binary:
            inside &= np.isin(r, self._scales)
        weight = self._log_weight(np.where(inside, r, 1.0)) - self._log_total
        return np.where(inside, weight, np.where(np.isnan(r), np.nan, -np.inf))

    def pdf(self, r: ArrayLike) -> Array:
        return np.asarray(np.exp(self.logpdf(r)))

    def mean(self) -> float:
        return float(self._scales @ self._masses)

    def cdf(self, r: ArrayLike) -> Array:
        r = np.asarray(r, float)
        if self._family.discrete:
            return np.append(0.0, self._cumulative)[np.searchsorted(self._scales, r, "right")]
        return np.asarray(np.interp(r, self._scales, self._cumulative))

    def quantile(self, level: ArrayLike) -> Array:
        if self._family.discrete:
            return self._scales[np.searchsorted(self._cumulative[:-1], quantile_levels(level))]
        return np.asarray(np.interp(quantile_levels(level), self._cumulative, self._scales))

    def _log_weight(self, r: Array) -> Array:
        # Measured from a continuous law's peak, the squares of a large scale do not cancel.
        peak = 0.0 if self._family.discrete else max(-0.5 * self.eta2 / self.eta1, 0.0)
        gap = self._family.root(r) - peak
        weight = np.asarray((self.eta1 * gap + (0.0 if peak else self.eta2)) * gap)
        for part, repeats in zip(self._parts, self._repeats, strict=True):
            weight = weight + repeats * self._family.log_base(r * part)
        if self._family.discrete or len(self.direction) == 1:
            return weight
        with np.errstate(divide="ignore"):
            return np.asarray(weight + (len(self.direction) - 1) * np.log(r))

    def _cover(self) -> tuple[Array, Array | float]:
        """Scales that hold all the mass, and the length of r that each stands for."""
        if self._family.binary:
            size = np.count_nonzero(self.direction)
            if not np.allclose(self.direction[self.direction > 0] * size, 1):
                raise InputError("A Bernoulli direction must be a multiple of a row of 0 and 1.")
            return np.array([0.0, size]), 1.0
        low, high = (-1.0, 34.0) if self._family.discrete else (-300.0, 300.0)
        for _ in range(4):  # close in on the mass, in log r
            logs = np.linspace(low, high, GRID)
            heights = self._log_weight(np.exp(logs)) + logs
            held = np.flatnonzero(heights >= heights.max() - NEGLIGIBLE)
            low, high = logs[max(held[0] - 1, 0)], logs[min(held[-1] + 1, GRID - 1)]
        if not self._family.discrete:
            logs, step = np.linspace(low, high, GRID, retstep=True)
            return np.exp(logs), step * np.exp(logs)
        if np.exp(high) - np.exp(low) > 1e7:
            raise InputError("In this direction the counts run away, beyond what can be summed.")
        return np.union1d(0.0, np.arange(np.floor(np.exp(low)), np.exp(high) + 2)), 1.0


def cumulative_mass(density: Array) -> Array:
    """By Simpson's rule, for points one unit apart."""
    from scipy.integrate import cumulative_simpson  # slow to load, and no fit needs it

    return np.asarray(np.maximum.accumulate(cumulative_simpson(density, initial=0)))


def quantile_levels(level: ArrayLike) -> Array:
    levels = np.asarray(level, float)
    if not ((levels > 0) & (levels < 1)).all():
        raise InputError(f"A quantile's level must lie strictly between 0 and 1; got {level!r}.")
    return levels
