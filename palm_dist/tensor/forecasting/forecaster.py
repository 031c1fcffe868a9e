"""The conditional law of the last frame along one mode, given the frames before it."""

import numpy as np

from palm_dist.arrays import Array
from palm_dist.tensor.algebra.eigen import dense
from palm_dist.tensor.algebra.modes import outer_sum
from palm_dist.tensor.distribution.normal import TensorNormal
from palm_dist.tensor.fields import gaps


class Forecaster:
    """−Ω₂₂⁻¹ Ω₂₁ y₁, with no linear solve. Frames lie along `mode`, and y has mean zero.

    In the eigenbases of the other modes, each entry of a frame is a series by itself, with
    precision (T + μ)^power: T is the mode's factor, and μ the entry's sum of the others'
    eigenvalues. So each entry follows an autoregression, and rolling the forecast runs that on.
    """

    def __init__(self, normal: TensorNormal, mode: int) -> None:
        self.normal, self.mode = normal, mode
        self._frame, factor = normal.without(mode), normal.factors[mode]
        # The last row of (T + μ)^power is a polynomial in μ, with these coefficients.
        self._last = dense(factor[[-1]])[0]
        rows = [self._last @ factor, self._last] if normal.power == 2 else [self._last]
        self._rows, self._gains = np.stack(rows)[:, :-1], self._law(self._frame.sums)[1]

    def _law(self, shift: Array) -> tuple[Array, Array]:
        """For each μ: the innovation's variance, and the gain of each of the rows."""
        last, power = self._last, self.normal.power
        variance = 1 / ((power - 1) * last[:-1] @ last[:-1] + (last[-1] + shift) ** power)
        return variance, -variance * np.stack([np.ones_like(shift), 2 * shift][:power])

    def mean(self, past: Array, steps: int, places: Array | None = None) -> Array:
        """From complete samples that are one frame short, the next `steps` frames, of their type.

        When a frame moves one place back in the window, it is measured from that place's mean.
        `places`, of a sample's shape, is each place's mean less the last one's.
        """
        lags, axis, dtype = self._rows.shape[1], self.mode + 1, past.dtype
        # In these units, single precision holds the factors of any data.
        units = np.abs(self._last).max() ** np.arange(len(self._rows), 0, -1)
        rows, gains = (
            (self._rows.T / units).T.astype(dtype),
            (self._gains.T * units).T.astype(dtype),
        )
        frame, frames = self._frame.times(1 / units[-1], dtype), np.moveaxis(past, axis, 0)
        offsets = np.zeros((lags, 1, *frames.shape[2:]), dtype)
        if places is not None:
            offsets[:, 0] = np.moveaxis(places, self.mode, 0)[:-1]
        series = np.empty((lags + steps, *frames.shape[1:]), dtype)
        np.add(frames, offsets, out=series[:lags])
        offset_sums = np.tensordot(rows, offsets, axes=1)
        for step in range(steps):
            sums = np.tensordot(rows, series[step : step + lags], axes=1) - offset_sums
            series[lags + step] = frame.mixed(sums, gains)
        return np.moveaxis(series[lags:], 0, axis)

    def completed(self, past: Array, tol: float) -> Array:
        """`past` with its gaps at their means, given the rest of it and nothing of what follows."""
        rows = np.flatnonzero(np.isnan(past).reshape(len(past), -1).any(axis=1))
        if len(rows):
            past = past.copy()
            past[rows] = self._cut(gaps.fill(self.normal, self._extended(past[rows]), tol=tol))
        return past

    def variance(self, steps: int) -> Array:
        """Of one sample's `steps` frames. Errors of earlier steps carry into the later ones."""
        variance, gains = self._law(outer_sum([np.zeros(()), *self._frame.eigenvalues]))
        newest_first = np.tensordot(self._rows.T[::-1][: steps - 1], gains, axes=1)
        responses = [np.ones_like(variance)]
        for _ in range(steps - 1):
            responses.append(sum(map(np.multiply, newest_first, responses[::-1]), np.zeros(())))
        variances = self._frame.diagonal_of(np.cumsum(np.square(responses), axis=0) * variance)
        return np.moveaxis(variances, 0, self.mode)

    def gap_variance(self, missing: Array, steps: int, draws: int) -> Array:
        """What the gaps in each past add to `variance`, from so many seeded `draws`."""
        blank, total = self._extended(np.where(missing, np.nan, 0.0)), np.zeros(())
        for draw in range(draws):
            noise = np.broadcast_to(gaps.white_noise(draw, 1, blank.shape[1:]), blank.shape)
            errors = self._cut(gaps.fill(self.normal, blank, noise, gaps.COARSE))
            total = total + self.mean(errors, steps) ** 2
        return total / draws

    def _extended(self, past: Array) -> Array:
        widths = [(0, int(axis == self.mode + 1)) for axis in range(past.ndim)]
        return np.pad(past, widths, constant_values=np.nan)

    def _cut(self, samples: Array) -> Array:
        return np.delete(samples, -1, axis=self.mode + 1)
