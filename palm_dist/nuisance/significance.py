"""The one test of a term: do some series hold more of it than their noise would give?

Each coefficient of the series on the term's orthonormal columns is compared with the noise's
spectrum at that column's own frequencies (Hannan, 1970, chapter 7). So autocorrelation, even a
random walk's, is taken for no trend and no cycle. All the work is done on cosine transforms, in
which such noise is nearly uncorrelated.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.fft import dct
from scipy.ndimage import uniform_filter1d

from palm_dist.arrays import Array

# How often noise alone may pass for a term.
SIGNIFICANCE = 1e-3
# The spectrum is a mean over so many cosines on each side, which are its degrees of freedom.
NEIGHBOURS, SHORTEST_REACH = 24, 3
# Spectra fall no faster than an integrated random walk's, with this power of the frequency.
STEEPEST = 4.0
# A column or a series with less than this share of its own is rounding.
ROUNDING = 1e-10


class Support(NamedTuple):
    """−log of a bound on the p-value; and how many of the nested parts are worth their columns."""

    evidence: float
    size: int

    def is_significant(self, trials: float = 1.0) -> bool:
        """If the term was the best of so many."""
        return bool(self.evidence > np.log(trials / SIGNIFICANCE))


NO_SUPPORT = Support(0.0, 1)


@dataclass(frozen=True)
class Residuals:
    """What an orthonormal `basis` (q, m) leaves of some `series` (k, m), as cosine transforms."""

    series: Array
    basis: Array

    @classmethod
    def of(cls, series: Array) -> Self:
        """From `series` (m, k) in their order in time, less their means."""
        cosines = dct(series.T, norm="ortho")
        cosines[:, 0] = 0.0
        return cls(cosines, np.eye(1, len(series)))

    def without(self, columns: Array) -> "Residuals":
        """Less their regression on `columns` (m, w) too."""
        added = self._orthonormal(columns, np.empty(0))[0]
        return Residuals(
            self.series - self.series @ added.T @ added, np.vstack([self.basis, added])
        )

    @cached_property
    def white(self) -> Array:
        return np.asarray(self._whitening @ self.series)

    def may_support(self, columns: Array, ends: Array) -> bool:
        """A quick screen, which gives the noise the benefit of no doubt. Most terms fail it."""
        added, parts = self._orthonormal(columns, ends)
        if not (len(added) and len(self.white)):
            return False
        ratios = np.square(self.white @ added.T) / (self._spectrum @ np.square(added).T)
        return bool(_judged(ratios, 1.0, parts).evidence > 1)

    def support(self, columns: Array, ends: Array) -> Support:
        """For the term whose nested parts end at these of its `columns` (m, w)."""
        added, parts = self._orthonormal(columns, ends)
        slopes, weights = self.series @ added.T, np.square(added)
        if not _varies(slopes).any():
            return NO_SUPPORT
        rest = Residuals(self.series - slopes @ added, np.vstack([self.basis, added]))
        if not (count := len(rest.white)):  # the series are this term and nothing else
            return Support(np.inf, len(ends))
        power, leverage = np.square(rest.white), rest.leverage
        # Together, the series show humps in the spectrum that are too narrow for each to show.
        ratios = (power / rest._spectrum).mean(axis=0, keepdims=True)
        pooled = _local_mean(ratios, leverage, max(SHORTEST_REACH, NEIGHBOURS // count))
        spectrum = rest._spectrum * np.maximum(pooled, 1.0)
        # Hotelling's correction, for the whitening has been fitted to the same noise.
        noise = spectrum @ weights.T / (1 - count / np.sum(1 - leverage))
        dispersion = _dispersion(rest.white / np.sqrt(spectrum), leverage) @ weights.T
        return _judged(np.square(rest._whitening @ slopes) / noise, dispersion, parts)

    @cached_property
    def leverage(self) -> Array:
        """The share of each cosine that the basis has taken."""
        return np.asarray(np.square(self.basis).sum(axis=0))

    @cached_property
    def _spectrum(self) -> Array:
        return local_spectrum(np.square(self.white), self.leverage)

    @cached_property
    def _whitening(self) -> Array:
        """It mixes the series as little as makes their innovations uncorrelated.

        Whitening the series themselves would sort red noise by frequency, into false peaks.
        """
        if not (varies := _varies(self.series)).any():
            return np.empty((0, len(varies)))
        units = np.linalg.norm(self.series[varies], axis=1, keepdims=True)
        series = self.series[varies] / units
        spectrum = local_spectrum(np.square(series).mean(axis=0, keepdims=True), self.leverage)
        variances, directions = np.linalg.eigh(series / spectrum @ series.T)
        kept = variances > ROUNDING * variances[-1]
        mixing = (directions[:, kept] / np.sqrt(variances[kept])).T
        return np.asarray(
            (directions @ mixing if kept.all() else mixing) @ (np.eye(len(varies))[varies] / units)
        )

    def _orthonormal(self, columns: Array, ends: Array) -> tuple[Array, Array]:
        """What each column adds to the basis and to those before it, and which part that is in."""
        cosines = dct(columns.T, norm="ortho")
        cosines -= cosines @ self.basis.T @ self.basis
        # With a ridge of the size of rounding, a column that adds nothing has that as its pivot.
        ridge = ROUNDING * len(columns) * np.eye(len(cosines))
        gram = cosines @ cosines.T
        pivots = np.linalg.cholesky(gram + ridge / 1e3).diagonal()
        kept = np.flatnonzero(pivots**2 > 1e3 * ridge.diagonal())
        factor = np.linalg.cholesky(gram[np.ix_(kept, kept)] + ridge[np.ix_(kept, kept)] / 1e3)
        parts = np.searchsorted(ends, kept, side="right")[:, np.newaxis] == np.arange(len(ends))
        return np.linalg.inv(factor) @ cosines[kept], parts


def local_spectrum(power: Array, leverage: Array, gap: int = 0) -> Array:
    """A smooth estimate of each row of `power` (k, m), at each of its frequencies.

    A regression has taken the share `leverage` of each. The `gap` on either side is left out.
    """
    shape = _power_law(power, leverage)
    return np.asarray(_local_mean(power / shape, leverage, NEIGHBOURS, gap) * shape)


def chi_squared(ratios: Array) -> Array:
    """Ratios of a square to its `local_spectrum` follow F. This makes them χ² (Wallace, 1959)."""
    return np.asarray(2 * NEIGHBOURS * np.log1p(ratios / (2 * NEIGHBOURS)))


def _varies(cosines: Array) -> Array:
    """Which of some series that had a variance of 1 hold more than rounding."""
    return np.asarray(np.einsum("km,km->k", cosines, cosines) > ROUNDING * cosines.shape[1])


def _local_mean(power: Array, leverage: Array, reach: int, gap: int = 0) -> Array:
    """Over the nearest frequencies of which a regression has left more than half."""
    free = np.flatnonzero(leverage < 0.5)
    usable = power.take(free, axis=1) / (1 - leverage[free])
    sums, counts = (
        _window_sums(x, reach + gap) - (_window_sums(x, gap) if gap else 0.0)
        for x in (usable, np.ones(len(free)))
    )
    nearest = (np.cumsum(leverage < 0.5) - 1).clip(0)
    floor = ROUNDING * usable.mean(axis=1, keepdims=True) + np.finfo(float).tiny
    return np.asarray(np.maximum(sums / counts, floor).take(nearest, axis=1))


def _window_sums(x: Array, reach: int) -> Array:
    return np.asarray(uniform_filter1d(x, 2 * reach + 1, mode="constant") * (2 * reach + 1))


def _power_law(power: Array, leverage: Array) -> Array:
    """The spectra's fall over their lowest frequencies, whose neighbours all lie on one side.

    Below all those that a regression has left, it may steepen to a random walk's, as far as the
    series together show that next to them.
    """
    lowest = np.flatnonzero(leverage < 0.5)[: 3 * NEIGHBOURS]
    levels = power[:, lowest] / (1 - leverage[lowest]) + np.finfo(float).tiny
    slopes, shape = _fall(levels, lowest, np.pi**2 / 2)[:, np.newaxis], np.ones(power.shape)
    shape[:, : lowest[-1]] = (np.arange(lowest[-1]).clip(1) / lowest[-1]) ** -slopes
    near = lowest[: NEIGHBOURS // 3]
    relative = levels / levels.mean(axis=1, keepdims=True)
    pooled = min(2, _fall(relative.mean(axis=0)[: len(near)], near, 8 / len(power)))
    unseen = np.arange(lowest[0]).clip(1) / lowest[SHORTEST_REACH // 2]
    shape[:, : lowest[0]] *= unseen ** np.minimum(slopes - pooled, 0)
    return shape


def _fall(power: Array, frequencies: Array, variance: float) -> Array:
    """By log-periodogram regression (Geweke and Porter-Hudak, 1983), plus a standard error."""
    logs = np.log(frequencies) - np.log(frequencies).mean()
    slopes = np.sqrt(variance / (logs @ logs)) - np.log(power) @ logs / (logs @ logs)
    return np.asarray(slopes.clip(0, STEEPEST))


def _dispersion(cosines: Array, leverage: Array) -> Array:
    """At each frequency, the variance of the series' summed χ² over that of independent ones.

    It is high where they are coherent, and so alike at neighbouring frequencies; or volatile.
    """
    count, squares = len(cosines), np.square(cosines)
    totals = chi_squared(squares).sum(axis=0) / np.maximum(1 - leverage, 0.5)
    excess = np.square(totals - count) * (1 - leverage) / (2 * count)
    sizes, later = squares.sum(axis=0), np.roll(cosines, 2, axis=1)
    alike = np.square(np.einsum("km,km->m", cosines, later)), sizes * np.roll(sizes, 2)
    scatter, shared, most = _local_mean(np.array([excess, *alike]), leverage, NEIGHBOURS // 4)
    return np.asarray(
        np.maximum(np.maximum(scatter, count * shared / most), max(1, scatter.mean()))
    )


def _judged(ratios: Array, dispersion: Array | float, parts: Array) -> Support:
    """From each series' squared coefficients over their noise, and the `parts` that they are in.

    A term may be faint in all the series, or strong in just the two that it would join.
    """
    scores, count = chi_squared(ratios), len(ratios)
    degrees = count / np.broadcast_to(dispersion, len(parts))
    views = [_support(scores.mean(axis=0) * degrees @ parts, degrees @ parts)]
    if count > 1:
        second = np.argsort(_evidence(scores @ parts, parts.sum(axis=0)))[-2]
        evidence, size = _support(scores[second] @ parts, parts.sum(axis=0))
        views.append(Support(evidence - np.log(count), size))
    sizes = [view.size for view in views if view.is_significant()]
    return Support(max(views).evidence, max(sizes, default=1))


def _evidence(scores: Array, degrees: Array) -> Array:
    """Chernoff's bound for the χ² of the first parts, however many of them give the most."""
    total, expected = scores.cumsum(axis=-1), np.maximum(degrees.cumsum(), ROUNDING)
    ratios = np.maximum(total / expected, 1.0)
    return np.asarray((expected * (ratios - 1 - np.log(ratios)) / 2).max(axis=-1))


def _support(scores: Array, degrees: Array) -> Support:
    """A part is worth its columns if, with those before it, it is three standard errors high."""
    gains = scores - degrees - 3 * np.sqrt(2 * degrees)
    return Support(float(_evidence(scores, degrees)), int(gains.cumsum().argmax()) + 1)
