"""Cycles along the rows, as lines in the spectra of a few series.

A cycle that two variables share adds to their correlation however many rows there are.
"""

from dataclasses import dataclass

import numpy as np
from scipy.fft import next_fast_len, rfft
from scipy.optimize import minimize_scalar
from scipy.special import fdtrc

from palm_dist.arrays import Array
from palm_dist.stats.series import sinusoids

LEADING_ROWS = 2**16  # only these are searched: they show a cycle with 0.1% of the variance
FEWEST_ROWS, MOST_LINES = 40, 12
FEWEST_REPEATS = 7  # unless the series are prewhitened, a slower cycle looks like a drift
PADDING = 2  # so that the grid of frequencies finds four fifths of a line's power
# The noise around a line is read off so many frequencies on each side, beyond its own width.
NEIGHBOURS, OWN_WIDTH = 12, 2
SIGNIFICANCE = 0.01
# A whole period stands in if it misses less than this many times the noise: three standard errors.
WHOLE_PERIOD_LOSS = 4.5


@dataclass(frozen=True)
class Series:
    """Shape (rows, k). Adding two joins them."""

    values: Array

    def __add__(self, later: "Series") -> "Series":
        return Series(np.vstack([self.values, later.values]))


def periods_in(
    series: Array, significance: float = SIGNIFICANCE, repeats: int = FEWEST_REPEATS
) -> Array:
    """In rows, strongest first. Each is taken out before the next is sought."""
    periods: list[float] = []
    if len(series) < FEWEST_ROWS or not (varies := np.ptp(series, axis=0) > 0).any():
        return np.array(periods)
    rest = series[:, varies] - series[:, varies].mean(axis=0)
    rest /= rest.std(axis=0)
    while len(periods) < MOST_LINES and (frequency := _strongest_line(rest, significance, repeats)):
        periods.append(_rounded(rest, 1 / _refined(rest, frequency)))
        rest -= _fitted(rest, periods[-1])
    return np.array(periods)


def _strongest_line(series: Array, significance: float, repeats: int) -> float | None:
    """By an F test against the higher of the two sides, so that no slope passes for a line."""
    n, near, far = len(series), PADDING * OWN_WIDTH, PADDING * (OWN_WIDTH + NEIGHBOURS)
    length = next_fast_len(PADDING * n, real=True)
    power = np.square(np.abs(rfft(series, length, axis=0))).sum(axis=1)
    sums, counts = (
        np.convolve(np.pad(values, far), np.ones(far - near), "valid")
        for values in (power, np.ones(len(power)))
    )
    sides = sums / np.maximum(counts, 1)
    noise = np.maximum(sides[: len(power)], sides[-len(power) :]) + 1e-9 * n
    is_line = power > noise
    is_line[: PADDING * repeats] = False
    degrees = np.minimum(4 * counts[: len(power)], 4 * NEIGHBOURS)  # few lie below a slow line
    is_line[is_line] = fdtrc(2, degrees[is_line], (power / noise)[is_line]) * n < significance
    return int((power * is_line).argmax()) / length if is_line.any() else None


def _refined(series: Array, frequency: float) -> float:
    def loss(cycles: float) -> float:
        return -_power(series, 1 / (frequency + cycles / len(series)))

    best = minimize_scalar(loss, bounds=(-0.5, 0.5), options={"xatol": 1e-4})
    return frequency + float(best.x) / len(series)


def _rounded(series: Array, period: float) -> float:
    """Most periods are whole numbers of rows, and any error in one grows beyond the series."""
    rest, offsets = series - _fitted(series, period), np.array([-2.5, -1.5, 1.5, 2.5])
    noise = np.mean([_power(rest, 1 / f) for f in 1 / period + offsets / len(series)])
    loss = _power(series, period) - _power(series, round(period))
    return round(period) if loss < WHOLE_PERIOD_LOSS * noise else period


def _power(series: Array, period: float) -> float:
    return float(np.square(_fitted(series, period)).sum())


def _fitted(series: Array, period: float) -> Array:
    waves = sinusoids(np.arange(len(series)), (period,))
    waves -= waves.mean(axis=0)
    return np.asarray(waves @ (np.linalg.pinv(waves.T @ waves, 1e-6) @ (waves.T @ series)))
