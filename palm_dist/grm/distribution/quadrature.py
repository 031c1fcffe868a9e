"""The law of one node, exp(Σ_j η_j x^(1/j) + B(x) − A(η)), summed on a grid.

It has no closed form, and may have several modes. A ladder of powers of two finds the stretch of x
that holds the mass, and how sharp it is there. One grid then serves many η, by matrix products.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from palm_dist.arrays import Array
from palm_dist.sqr.families import Family
from palm_dist.sqr.table.tiles import Table, entrywise

NEGLIGIBLE = 32.0  # nats below the peak
COUNT_LADDER = 2.0 ** np.arange(50)  # whole numbers stay exact in a float somewhat beyond
AMOUNT_LADDER = 2.0 ** np.arange(-50, 36)  # in units of −1/η₁
# In y = x^(1/12) the exponent is a polynomial and the integrand vanishes like y¹¹ at zero, so the
# trapezoid rule converges at its fastest (Trefethen and Weideman, 2014).
POWER = 12
FEWEST_POINTS, MOST_POINTS = 64, 2**16
# Large counts are smooth, and their sum is an integral. A normal step hands over to it.
HANDOVER, HANDOVER_WIDTH, HANDOVER_STEP = 64, 6.0, 0.006
MOST_ROWS, GRID_ENTRIES = 1024, 2**18  # that share a grid; more would leave the cache
LOWEST_EXPONENT = -200.0  # subnormal numbers are slow


class Moments(NamedTuple):
    """A (m,), and the mean (m, k) and covariance (m, k, k) of the roots."""

    log_partition: Array
    mean: Array
    covariance: Array


class Stretch(NamedTuple):
    """The range of x with all the mass, a typical x, and the spacing in y that resolves it."""

    low: float
    high: float
    typical: float
    step: float


def roots(x: Array, order: int) -> Array:
    """x, √x, ∛x and so on, along a new first axis."""
    root = np.sqrt(x)
    return np.array([x, root, np.cbrt(x), np.sqrt(root)][:order])


def nth_root(table: Table, order: int) -> Table:
    return entrywise(lambda x: x ** (1 / order), table)


def log_weights(family: Family, eta: Array, x: Array, log_spacings: Array | float = 0.0) -> Array:
    """The exponent without A, (len(x), m), for each row of `eta` (m, k)."""
    return np.asarray(
        roots(x, eta.shape[1]).T @ eta.T + (family.log_base(x) + log_spacings)[:, None]
    )


def stretch(family: Family, eta: Array) -> Stretch | None:
    """For all the rows of `eta` (m, k), which share η₁. None if some mass is out of reach."""
    if not (np.isfinite(eta).all() and (family.discrete or eta[0, 0] < 0)):
        return None
    x = COUNT_LADDER if family.discrete else AMOUNT_LADDER / -eta[0, 0]
    heights = log_weights(family, eta, x, 0.0 if family.discrete else np.log(x))  # per rung
    peaks = heights.max(axis=0, initial=0.0 if family.discrete else -np.inf)
    bends = np.zeros_like(heights)
    bends[1:-1] = heights[2:] + heights[:-2] - 2 * heights[1:-1]
    typical = x[heights[:, 0].argmax()]
    # A peak between two rungs is at most an eighth of the bend above them, if it is a parabola.
    heights -= np.minimum(bends, 0) / 4
    held = np.flatnonzero((heights > peaks - NEGLIGIBLE).any(axis=1))
    first, last = held.min(initial=len(x)) - 1, held.max(initial=0) + 1
    reaches_zero = first < 0 or (family.discrete and peaks.min() < NEGLIGIBLE)
    # No rung is held where the heights are so great that rounding hides their differences.
    if last == len(x) or not (len(held) or reaches_zero):
        return None
    rungs = slice(0 if reaches_zero else first, last + 1)
    widths = math.log(2) / np.sqrt(np.maximum(np.abs(bends[rungs]).max(axis=1), 1e-12))  # in log x
    step = (widths * x[rungs] ** (1 / POWER)).min() / POWER
    return Stretch(0.0 if reaches_zero else x[first], x[last], typical, step)


def moments(family: Family, eta: Array) -> Moments | None:
    """For each row of `eta` (m, k). None if some law does not exist, or is too wide to sum."""
    m, k = eta.shape
    if m <= MOST_ROWS:
        if (found := stretch(family, eta)) is None:
            return None
        grid = _grid(family, found)
        if grid is not None and m * len(grid[0]) <= GRID_ENTRIES:
            return _summed(family, eta, *grid, roots(np.array([found.typical]), k))
    if m == 1 or not (first := moments(family, eta[: m // 2])):
        return None
    second = moments(family, eta[m // 2 :])
    return second and Moments(*map(np.concatenate, zip(first, second, strict=True)))


def _summed(family: Family, eta: Array, x: Array, log_spacings: Array, centre: Array) -> Moments:
    """Roots are measured from the `centre` (k, 1), lest their squares cancel."""
    (m, k), terms = eta.shape, log_weights(family, eta, x, log_spacings)
    terms -= (peaks := terms.max(axis=0))
    np.exp(np.maximum(terms, LOWEST_EXPONENT, out=terms), out=terms)
    gaps = roots(x, k) - centre
    sums = np.vstack([np.ones(len(x)), gaps, (gaps * gaps[:, None]).reshape(k * k, -1)]) @ terms
    mean, squares = sums[1 : k + 1] / sums[0], (sums[k + 1 :] / sums[0]).reshape(k, k, m)
    return Moments(peaks + np.log(sums[0]), (mean + centre).T, (squares - mean * mean[:, None]).T)


def _grid(family: Family, found: Stretch) -> tuple[Array, Array] | None:
    """Points x, and the log of the length or the number of counts that each stands for."""
    low, high = found.low ** (1 / POWER), found.high ** (1 / POWER)
    step = min(found.step, HANDOVER_STEP) if family.discrete else found.step
    count = max(math.ceil((high - low) / step), FEWEST_POINTS)
    if count > MOST_POINTS:
        return None
    if family.discrete and found.high - found.low <= count + 2 * HANDOVER:
        x = np.arange(found.low, found.high + 1)
        return x, np.zeros(len(x))
    step = (high - low) / count
    y = low + step * (np.arange(count) + 0.5)
    x, spacings = y**POWER, POWER * y ** (POWER - 1) * step
    if family.discrete:
        whole = np.arange(found.low, 2 * HANDOVER)
        shares = ndtr(np.concatenate([HANDOVER - whole, x - HANDOVER]) / HANDOVER_WIDTH)
        x, spacings = np.append(whole, x), np.append(np.ones(len(whole)), spacings) * shares
    return x, np.log(spacings)
