"""Peaks in the spectra of some series: the period of the strongest cycle, whatever its shape."""

from typing import NamedTuple

import numpy as np
from scipy.fft import idct, next_fast_len, rfft
from scipy.ndimage import maximum_filter1d
from scipy.optimize import minimize_scalar
from scipy.special import chdtrc

from palm_dist.arrays import Array
from palm_dist.nuisance.significance import (
    NEIGHBOURS,
    ROUNDING,
    SIGNIFICANCE,
    Residuals,
    chi_squared,
    local_spectrum,
)
from palm_dist.nuisance.terms import Harmonics

FEWEST_REPEATS = 3  # a slower cycle cannot be told from a trend
SUMMED_HARMONICS = (1, 2, 4, 8, 16, 32)
# Where the times fill less of their grid than this, it is made coarser.
LEAST_FILLED = 0.25
# A resonance has chance peaks that pass for cycles, so a period is held to a level this much lower.
RESONANCES = 30
MOST_PEAKS = 64  # each is a column in the pass that measures the noise


class Peak(NamedTuple):
    """A `period`, the number of its `harmonics` that were summed, and of the periods tried."""

    period: float
    harmonics: int
    trials: float


def strongest_peak(residuals: Residuals, times: Array, step: float) -> Peak | None:
    """By summing the periodogram over each period's harmonics (Taylor and Huguenin, 1969).

    None if the highest sum is one that chance often gives.
    """
    if not len(residuals.white):
        return None
    step = max(step, LEAST_FILLED * np.ptp(times) / len(times))
    places = np.rint((times - times[0]) / step).astype(int)
    if (steps := places[-1] + 1) < 8 * FEWEST_REPEATS:
        return None
    series, length = _innovations(residuals)[0], 2 * next_fast_len(steps, real=True)
    regular = np.array([np.bincount(places[1:], row, length) for row in series])
    power = np.square(np.abs(rfft(regular)))
    spectrum = local_spectrum(power, np.arange(power.shape[1]) < 2, gap=FEWEST_REPEATS)
    totals = chi_squared(power / spectrum).sum(axis=0)
    low, middle, high = np.quantile(totals, [0.16, 0.5, 0.84])
    scores, best = (totals - middle) / max((high - low) / 2, ROUNDING), (0.0, 0, 0)
    for count in SUMMED_HARMONICS:
        tops = np.arange(int(FEWEST_REPEATS * count * length / steps), len(scores))
        if len(tops):
            sums = sum(scores[(tops * k + count // 2) // count] for k in range(1, count + 1))
            best = max(best, (np.max(sums) / np.sqrt(count), count, tops[np.argmax(sums)]))
    score, count, top = best
    trials = len(SUMMED_HARMONICS) * steps / 2
    # The totals are about χ², with the degrees of freedom that their spread shows.
    degrees = count * 2 * middle**2 / max((high - low) / 2, ROUNDING) ** 2
    if chdtrc(degrees, degrees + score * np.sqrt(2 * degrees)) * trials * count > 1 / RESONANCES:
        return None
    return Peak(step * length * count / top, count, RESONANCES * trials * count)


def narrow_peaks(residuals: Residuals) -> Array:
    """The cosines, strongest first, that stand far above the spectrum at some distance from them.

    They are what is left of cycles that drift, or that were not taken out.
    """
    if not len(power := np.square(residuals.white)):
        return np.empty(0, int)
    gap = min(NEIGHBOURS, power.shape[1] // 8)
    ratios = chi_squared(power / local_spectrum(power, residuals.leverage, gap)).mean(axis=0)
    is_peak = chdtrc(len(power), len(power) * ratios) * len(ratios) < SIGNIFICANCE
    near = np.flatnonzero(maximum_filter1d(is_peak, 3)[1:]) + 1
    return np.asarray(near[np.argsort(-ratios[near], kind="stable")[:MOST_PEAKS]])


def refined(term: Harmonics, residuals: Residuals, times: Array, doubt: float) -> float:
    """The period of greatest likelihood, within `doubt` of the frequency of `term`."""
    series, rho = _innovations(residuals)
    known = np.linalg.qr(_filtered(idct(residuals.basis, norm="ortho"), rho).T)[0].T
    series = series - series @ known.T @ known
    total = series @ series.T
    total += ROUNDING * np.diag(total.diagonal())  # a series may be a cycle and nothing else

    def log_wilks_lambda(shift: float) -> float:
        cycle = Harmonics("", 1 / (1 / term.period + shift * doubt), term.size, term.origin)
        columns = _filtered(cycle.columns(times).T, rho)
        columns -= columns @ known.T @ known
        products, gram = columns @ series.T, columns @ columns.T
        slopes = np.linalg.solve(gram + ROUNDING * len(times) * np.eye(len(gram)), products)
        return float(np.linalg.slogdet(total - products.T @ slopes).logabsdet)

    best = minimize_scalar(log_wilks_lambda, bounds=(-1, 1), options={"xatol": 1e-4})
    return float(1 / (1 / term.period + best.x * doubt))


def _innovations(residuals: Residuals) -> tuple[Array, float]:
    """The series less their common AR(1), since a steep spectrum leaks; and its coefficient."""
    series = idct(residuals.white, norm="ortho")
    rho = float(np.vdot(series[:, 1:], series[:, :-1]) / np.vdot(series, series))
    return _filtered(series, max(rho, 0.0)), max(rho, 0.0)


def _filtered(series: Array, rho: float) -> Array:
    return np.asarray(series[:, 1:] - rho * series[:, :-1])
