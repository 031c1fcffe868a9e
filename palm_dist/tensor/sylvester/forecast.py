"""The conditional law of the last frame along one mode, given the frames before it."""

import numpy as np

from palm_dist.arrays import Array
from palm_dist.tensor.algebra.modes import multiply_modes, outer_sum
from palm_dist.tensor.distribution import TensorNormal


class Forecaster:
    """mean₂ − Ω₂₂⁻¹ Ω₂₁ (x₁ − mean₁), with no linear solve.

    In the eigenbases of the other modes, each entry of a frame is a series by itself, with
    precision (T + μ)²: T is the mode's factor, and μ the entry's sum of the others' eigenvalues.
    So each entry follows an autoregression, and rolling the forecast runs that forward.
    """

    def __init__(self, normal: TensorNormal, mode: int) -> None:
        self._mode = mode
        self._mean = np.moveaxis(normal.mean, mode, 0)
        self._bases = normal.bases[:mode] + normal.bases[mode + 1 :]
        others = normal.eigenvalues[:mode] + normal.eigenvalues[mode + 1 :]
        shift = outer_sum([np.zeros(()), *others])
        factor = normal.factors[mode]
        row, squared_row = factor[-1], factor[-1] @ factor
        self._variance = 1 / (row[:-1] @ row[:-1] + (row[-1] + shift) ** 2)
        # Ω₂₁ = rows[0] + 2μ rows[1], so two sums over the past say all that matters about it.
        self._rows = np.stack([squared_row[:-1], row[:-1]])
        self._gains = np.stack([-self._variance, -2 * shift * self._variance])

    def mean(self, past: Array, steps: int) -> Array:
        """From samples that are one frame short, the next `steps` frames along the same axis."""
        lags = self._rows.shape[1]
        forecasts = np.empty((steps, len(past), *self._mean.shape[1:]))
        frames = np.moveaxis(past, self._mode + 1, 0)
        for step in range(steps):
            recent = np.concatenate([frames[step:], forecasts[max(0, step - lags) : step]])
            recent -= self._mean[:-1, np.newaxis]
            sums = np.tensordot(self._rows, recent, axes=1)
            rotated = multiply_modes(sums, [basis.T for basis in self._bases])
            deviation = rotated[0] * self._gains[0] + rotated[1] * self._gains[1]
            forecasts[step] = multiply_modes(deviation, self._bases) + self._mean[-1]
        return np.moveaxis(forecasts, 0, self._mode + 1)

    def standard_deviation(self, steps: int) -> Array:
        """Of one sample's `steps` frames. Errors of earlier steps carry into the later ones."""
        newest_first = np.tensordot(self._rows.T[::-1], self._gains, axes=1)
        responses = [np.ones_like(self._variance)]
        for _ in range(steps - 1):
            responses.append(sum(map(np.multiply, newest_first, responses[::-1]), np.zeros(())))
        variances = np.cumsum(np.square(responses), axis=0) * self._variance
        variances = multiply_modes(variances, [basis**2 for basis in self._bases])
        return np.moveaxis(np.sqrt(variances), 0, self._mode)
