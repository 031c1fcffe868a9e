"""Counts.

The log-terms f(x) = η₁x + η₂√x − log x! are convex up to about (η₂/4)² when η₂ < 0, and concave
beyond. So there are at most two modes, one of them at zero, and sums run outwards from each until
the terms vanish. Counts are held as floats.
"""

import math

import numpy as np
from scipy.special import factorial, gammaln, logit

from palm_dist.arrays import Array
from palm_dist.kernels import kernel, vector_kernel
from palm_dist.sqr.families.base import Cumulants, Family

LARGEST_COUNT = 1e15  # whole numbers stay exact in a float somewhat beyond this
NEGLIGIBLE = 33.0  # a term this many nats below its mode ends a sum
UNDERFLOW = 800.0  # a mode this many nats below zero adds nothing to a float
TABULATED = 2048
LOG_MOST_MASS = math.log(2) - 2  # that any Poisson law has at one count above 1
SMALL_MODE, BATCH = 400, 32  # below this mode, every term is summed, in whole batches
TAYLOR = 1 / factorial(np.arange(12, -1, -1))
ROOTS = np.sqrt(np.arange(TABULATED))
LOG_FACTORIALS = gammaln(np.arange(TABULATED) + 1.0)


@kernel
def _log_ratio(eta1: float, eta2: float, x: float, origin: float) -> float:
    """f(x) − f(origin), without the cancellation of two large factorials."""
    gap = x - origin
    if x < TABULATED and origin < TABULATED:
        i, j = np.uint64(x), np.uint64(origin)
        return float(
            eta1 * gap + eta2 * (ROOTS[i] - ROOTS[j]) - (LOG_FACTORIALS[i] - LOG_FACTORIALS[j])
        )
    if x < 1000 or origin < 1000:
        factorials = math.lgamma(x + 1) - math.lgamma(origin + 1)
    else:  # Stirling's series
        factorials = (x + 0.5) * math.log1p(gap / origin) + gap * (math.log(origin) - 1)
        factorials -= gap / (12 * x * origin)
    return eta1 * gap + eta2 * gap / (math.sqrt(x) + math.sqrt(origin)) - factorials


@kernel
def _upper_mode(eta1: float, eta2: float) -> float:
    """The mode above zero; 0 if none matters, and inf if it passes `LARGEST_COUNT`."""
    low = np.floor(min(eta2 * eta2 / 16, LARGEST_COUNT)) if eta2 < 0 else 0.0
    if _log_ratio(eta1, eta2, low + 1, low) <= 0:
        return 0.0
    high = 2 * low + 1
    while high <= LARGEST_COUNT and _log_ratio(eta1, eta2, high + 1, high) > 0:
        low, high = high, 2 * high
    if high > LARGEST_COUNT:
        return math.inf
    while high - low > 1:
        middle = np.floor(0.5 * (low + high))
        if _log_ratio(eta1, eta2, middle + 1, middle) > 0:
            low = middle
        else:
            high = middle
    return float(high) if _log_ratio(eta1, eta2, high, 0.0) > -UNDERFLOW else 0.0


@vector_kernel
def _exp(t: float) -> float:
    """exp(t) = 2^k exp(r) for t < 700. Unlike the library's exp, this runs on whole vectors."""
    bounded = t if t > -700 else -700.0
    k = np.floor(bounded * (1 / math.log(2)) + 0.5)
    r, series = bounded - k * math.log(2), 0.0
    for j in range(len(TAYLOR)):
        series = series * r + TAYLOR[j]
    power = np.int64((np.int64(k) + 1023) << 52).view(np.float64)
    return float(series * power) if t > -700 else 0.0


@vector_kernel
def _sum_all(eta1: float, eta2: float, pivot: int, end: int) -> Cumulants:
    """Σ term · (√x − √pivot)ᵏ for k = 0…4 and x < end, in units of the pivot's term, without it."""
    root, log_factorial = ROOTS[pivot], LOG_FACTORIALS[pivot]
    rest = m1 = m2 = m3 = m4 = 0.0
    for x in range(end):
        d = ROOTS[x] - root
        log_term = eta1 * (x - pivot) + eta2 * d - (LOG_FACTORIALS[x] - log_factorial)
        term = _exp(log_term) if x != pivot else 0.0
        rest += term
        m1 += term * d
        m2 += term * d * d
        m3 += term * d * d * d
        m4 += term * d * d * d * d
    return rest, m1, m2, m3, m4


@kernel
def _sum_around_modes(
    eta1: float, eta2: float, mode: float, height: float, cutoff: float
) -> Cumulants:
    """Like `_sum_all`, for a far mode `height` nats above zero. Terms near zero end at `cutoff`."""
    pivot, peak = (mode, height) if height > 0 else (0.0, 0.0)
    # A smooth bell of width σ is summed to within exp(−2π²σ²/h²) by every h-th term.
    stride = 1.0
    if _log_ratio(eta1, eta2, np.floor(mode / 16), mode) < -NEGLIGIBLE:
        width = math.sqrt(mode / (1 + max(eta2, 0.0) / (4 * math.sqrt(mode))))
        stride = max(np.floor(width / 1.6), 1.0)
    rest = m1 = m2 = m3 = m4 = 0.0
    unvisited = mode
    for run in range(3):  # up from the mode, down from it, and up from zero
        x, origin, step = mode - run * stride, mode, stride * (1 - 2 * run)
        level, end, least = height - peak, math.inf, -NEGLIGIBLE
        if run == 2:
            x, origin, step, level, end, least = 0.0, 0.0, 1.0, -peak, unvisited, cutoff
        while 0 <= x < end:
            log_term = _log_ratio(eta1, eta2, x, origin)
            term, d = abs(step) * math.exp(level + log_term), math.sqrt(x) - math.sqrt(pivot)
            rest += term - 1 if x == pivot else term
            m1 += term * d
            m2 += term * d * d
            m3 += term * d * d * d
            m4 += term * d * d * d * d
            unvisited = min(unvisited, x)
            if log_term < least:
                break
            x += step
    return rest, m1, m2, m3, m4


@kernel
def _accumulate(eta1: Array, eta2: Array, log_partition: Array, x: Array, mass: Array) -> None:
    """Add probabilities from zero up, until `x` or `mass` is reached; store both as reached.

    Quantiles of one law at rising levels share one walk.
    """
    mode = foot = log_peak = count = total = before = 0.0
    for i in range(len(x)):
        same = i > 0 and eta1[i] == eta1[i - 1] and eta2[i] == eta2[i - 1]
        if not same:
            mode = foot = _upper_mode(eta1[i], eta2[i])
            while (
                0 < foot < math.inf and _log_ratio(eta1[i], eta2[i], foot, mode) > -2 * NEGLIGIBLE
            ):
                foot -= 1
            log_peak = _log_ratio(eta1[i], eta2[i], mode, 0.0) - log_partition[i]
        if not (same and x[i] == math.inf and before < mass[i]):
            count = before = 0.0  # `before` is the probability below `count`
        total = before
        while count <= x[i]:
            log_term = log_peak + _log_ratio(eta1[i], eta2[i], count, mode)
            total = before + math.exp(log_term)
            spent = not log_term > -2 * NEGLIGIBLE
            if total >= mass[i] or (spent and count >= mode):
                break
            count, before = max(count + 1, foot) if spent else count + 1, total
        x[i], mass[i] = count, min(total, 1.0)


class Poisson(Family):
    name = "poisson"
    support = "whole numbers from 0 to 1e13"
    difficulty = (
        "Counts that vary far more than Poisson counts, such as raw RNA-seq, suit the exponential "
        "family better."
    )
    largest_std = 3.0  # a Poisson count has 0.5, and only a spike at zero takes this law far beyond
    discrete = True
    always_normalisable = True
    exact_draws = False
    may_run_away = True

    @staticmethod
    def scalar_moments(eta1: float, slope: float, centre: float) -> Cumulants:
        eta2 = slope - 2 * eta1 * centre
        mode = _upper_mode(eta1, eta2) if abs(eta1) + abs(eta2) < math.inf else math.inf
        if mode == math.inf:
            return math.inf, math.inf, math.inf, math.inf, math.inf
        height = _log_ratio(eta1, eta2, mode, 0.0)
        pivot, peak = (mode, height) if height > 0 else (0.0, 0.0)
        # Where zero is the mode, the mean rests on the next term: go on to far below that one.
        cutoff = max(min(eta1 + eta2, 0.0), height - 2 * NEGLIGIBLE) - NEGLIGIBLE
        if mode < SMALL_MODE:
            end = BATCH * (np.floor(mode / BATCH) + 1)
            while _log_ratio(eta1, eta2, end, 0.0) > (height - NEGLIGIBLE if mode else cutoff):
                end += BATCH
            rest, m1, m2, m3, m4 = _sum_all(eta1, eta2, int(pivot), int(end))
        else:
            rest, m1, m2, m3, m4 = _sum_around_modes(eta1, eta2, mode, height, cutoff)
        share = 1 / (1 + rest)
        m1, m2, m3, m4 = m1 * share, m2 * share, m3 * share, m4 * share
        return (
            peak + math.log1p(rest) + (eta1 * centre - slope) * centre,
            math.sqrt(pivot) - centre + m1,
            m2 - m1 * m1,
            m3 - m1 * (3 * m2 - 2 * m1 * m1),
            m4 - m1 * (4 * m3 - m1 * (6 * m2 - 3 * m1 * m1)),
        )

    @staticmethod
    def scalar_draw(eta1: float, eta2: float, z: float, rng: np.random.Generator) -> float:
        # A slice step. Its bracket holds both modes and depends on x only through the level.
        x = np.floor(z * z + 0.5)
        level = -rng.standard_exponential()
        # A rare count's slice mostly holds zero alone: f(1) and a bound on the rest are below it.
        is_rare = x == 0 and eta2 <= 0 and eta1 + eta2 < level
        if is_rare and eta2 * math.sqrt(2) + math.exp(eta1) + LOG_MOST_MASS < level:
            return 0.0
        low, high = 0.0, 1.0
        while high < LARGEST_COUNT and (
            high <= x
            or _log_ratio(eta1, eta2, high, x) >= level
            or _log_ratio(eta1, max(eta2, 0.0), high + 1, high) > 0
        ):
            high *= 2
        while True:
            proposal = low + np.floor(rng.random() * (high - low))
            if proposal == x or _log_ratio(eta1, eta2, proposal, x) >= level:
                return math.sqrt(proposal)
            if proposal < x:
                low = proposal + 1
            else:
                high = proposal

    def allows(self, x: Array) -> Array:
        return np.asarray((x >= 0) & (x <= LARGEST_COUNT / 100) & (x == np.floor(x)))

    def log_base(self, x: Array) -> Array:
        return np.asarray(-gammaln(x + 1))

    def guess(self, mean: Array, std: Array) -> tuple[Array, Array]:
        ratio = mean + std**2 / mean  # E[x] / E[z]: the z of a typical non-zero count
        # Common counts: bend the Poisson bell, at most until zero is a mode of the same height.
        bend = np.where(mean > 1.5, np.maximum(1 / std**2 - 4, -2.0), 0.0)
        peak = np.where(std > 1, ratio, np.sqrt(mean * ratio))
        bend[std > 1] = -2.0
        eta1, eta2 = 2 * np.log(peak) - bend / 2, bend * peak
        # Rare counts: match the odds of 1 to 0, and of 2 to 1. With no 2, the optimum is η₁ = −∞.
        rare = (ratio < 1.5) & ((mean < 0.5) | (ratio < 1 + 1e-12))
        odds = logit(mean[rare] / ratio[rare] ** 2)
        doubles = np.clip(ratio[rare] - 1, 1e-12, 0.25)
        eta1[rare] = np.minimum((np.log(2 * doubles) - 0.41 * odds) / 0.59, 2.0)
        eta2[rare] = odds - eta1[rare]
        return eta1, eta2 + 2 * eta1 * mean

    def point_mass(self, z: Array) -> tuple[Array, Array]:
        sharpness = 20 + np.minimum(100 * z * z, 1e10 / (1 + z * z))  # log terms keep 6 decimals
        return np.log(z * z + 0.5) - sharpness, 2 * sharpness * z

    def cdf(self, eta1: Array, eta2: Array, x: Array) -> Array:
        return self._cumulative(eta1, eta2, x, np.full(x.shape, np.inf))[1]

    def quantile(self, eta1: Array, eta2: Array, level: Array) -> Array:
        return self._cumulative(eta1, eta2, np.full(level.shape, np.inf), level)[0]

    def _cumulative(self, eta1: Array, eta2: Array, x: Array, mass: Array) -> tuple[Array, Array]:
        table = np.array([eta1, eta2, self.moments(eta1, eta2).log_partition, x, mass], float)
        _accumulate(*table.reshape(5, -1))
        return table[3], table[4]
