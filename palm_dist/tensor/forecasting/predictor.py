"""Forecasts and their spread, in the data's units, from pasts that may have gaps."""

from typing import NamedTuple

import numpy as np

from palm_dist.arrays import Array
from palm_dist.tensor.fields import gaps
from palm_dist.tensor.fields.field import Aligned, Field, divided
from palm_dist.tensor.forecasting.forecaster import Forecaster

# A gap's share of a forecast's standard deviation is then known to about a sixth.
GAP_DRAWS = 16


class SpreadCalibration(NamedTuple):
    """For forecasts along `mode`: each entry's measured variance of error, over the model's own.

    `inflation` has a sample's shape, but with the leads along `mode`. The last serves beyond.
    """

    mode: int
    inflation: Array


class Predictor:
    """The next `steps` frames along `mode`. Arguments have the samples first.

    `aligned` is that of the past. Where each frame has its own covariates or time, as in windows,
    it continues through the `steps` frames to come.
    """

    def __init__(
        self, field: Field, mode: int, steps: int, calibration: SpreadCalibration | None = None
    ) -> None:
        self.mode, self.steps, self._field = mode, steps, field
        self._forecaster = Forecaster(field.normal, mode)
        self._past_scale, self._last_scale = np.split(field.scale, [-1], mode)
        average = field.mean.average
        last = average.take([-1], mode)
        self._places = np.nan_to_num(divided(average - last, self._last_scale))
        self._variance = self._forecaster.variance(steps)
        self._gain = np.where(np.isnan(last), np.nan, self._last_scale**2)
        if calibration is not None and calibration.mode == mode:
            self._gain = self._gain * calibration.inflation.take(range(steps), mode, mode="clip")
        self._is_modelled = (self._past_scale > 0) & ~np.isnan(np.delete(average, -1, mode))

    def mean(self, past: Array, aligned: Aligned, tol: float = gaps.EXACT) -> Array:
        before, after = self._means(aligned)
        standardised = past - before
        if self._field.is_scaled:
            standardised = divided(standardised, self._past_scale)
        complete = self._forecaster.completed(standardised, tol)
        ahead = self._forecaster.mean(complete, self.steps, self._places)
        return np.asarray(ahead * self._last_scale + after)

    def variance(self, past: Array, draws: int = GAP_DRAWS) -> Array:
        """Gaps in a past widen it. Those that the fit always had are part of the calibration."""
        missing = np.isnan(past) & self._is_modelled
        variance = np.repeat(self._variance[np.newaxis], len(past), axis=0)
        if len(rows := np.flatnonzero(missing.reshape(len(past), -1).any(axis=1))):
            variance[rows] += self._forecaster.gap_variance(missing[rows], self.steps, draws)
        return np.asarray(variance * self._gain)

    def _means(self, aligned: Aligned) -> tuple[Array, Array]:
        """Of the past, and of the frames to come."""
        average, drift = self._field.mean.average, np.asarray(self._field.mean.drift(aligned))
        lags = len(average) - 1
        if self.mode == 0 and drift.shape[1:2] == (lags + self.steps,):
            return average[:-1] + drift[:, :lags], average[-1] + drift[:, lags:]
        before, after = np.split(average[np.newaxis] + drift, [-1], self.mode + 1)
        return before, after
