"""Cycles along the rows, as lines in the spectra of a few sums of columns.

A cycle that two columns share adds to their correlation however many rows there are. Without dates
it cannot be a covariate, since a new row's place in it is unknown.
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
FEWEST_REPEATS = 3  # a slower cycle looks like a drift, for which τ allows
PADDING = 2  # so that the grid of frequencies finds four fifths of a line's power
# The noise around a line is read off so many frequencies on each side, beyond its own width.
NEIGHBOURS, OWN_WIDTH = 12, 2
SIGNIFICANCE = 0.01


@dataclass(frozen=True)
class Series:
    """Shape (rows, k). Adding two joins them."""

    values: Array

    def __add__(self, later: "Series") -> "Series":
        return Series(np.vstack([self.values, later.values]))


def periods_in(series: Array) -> Array:
    """In rows, strongest first. Each is taken out before the next is sought."""
    periods: list[float] = []
    if len(series) < FEWEST_ROWS or not (varies := np.ptp(series, axis=0) > 0).any():
        return np.array(periods)
    rest = series[:, varies] - series[:, varies].mean(axis=0)
    rest /= rest.std(axis=0)
    while len(periods) < MOST_LINES and (frequency := _strongest_line(rest)):
        periods.append(1 / _refined(rest, frequency))
        rest -= _fitted(rest, periods[-1])
    return np.array(periods)


def _strongest_line(series: Array) -> float | None:
    """By an F test against the higher of the two sides, so that no slope passes for a line."""
    n, near, far = len(series), PADDING * OWN_WIDTH, PADDING * (OWN_WIDTH + NEIGHBOURS)
    length = next_fast_len(PADDING * n, real=True)
    power = np.square(np.abs(rfft(series, length, axis=0))).sum(axis=1)
    sides = np.convolve(np.pad(power, far, "reflect"), np.ones(far - near), "valid") / (far - near)
    noise = np.maximum(sides[: len(power)], sides[-len(power) :]) + 1e-9 * n
    is_line = power > noise
    is_line[: PADDING * FEWEST_REPEATS] = False
    is_line[is_line] = fdtrc(2, 4 * NEIGHBOURS, (power / noise)[is_line]) * n < SIGNIFICANCE
    return int((power * is_line).argmax()) / length if is_line.any() else None


def _refined(series: Array, frequency: float) -> float:
    def loss(cycles: float) -> float:
        return -float(np.square(_fitted(series, 1 / (frequency + cycles / len(series)))).sum())

    best = minimize_scalar(loss, bounds=(-0.5, 0.5), options={"xatol": 0.01})
    return frequency + float(best.x) / len(series)


def _fitted(series: Array, period: float) -> Array:
    waves = sinusoids(np.arange(len(series)), (period,))
    return np.asarray(waves @ (np.linalg.pinv(waves.T @ waves, 1e-6) @ (waves.T @ series)))
