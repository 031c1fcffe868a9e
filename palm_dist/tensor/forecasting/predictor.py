"""Forecasts and their spread, in the data's units, from pasts that may have gaps."""

from typing import NamedTuple

import numpy as np

from palm_dist.arrays import Array
from palm_dist.tensor.fields import gaps
from palm_dist.tensor.fields.field import Aligned, Field, divided
from palm_dist.tensor.forecasting.correction import Correction, states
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
    it continues through the `steps` frames to come. A `correction` is for the first mode.
    """

    def __init__(
        self,
        field: Field,
        mode: int,
        steps: int,
        calibration: SpreadCalibration | None = None,
        correction: Correction | None = None,
    ) -> None:
        self.mode, self.steps, self._field = mode, steps, field
        self._correction = correction if mode == 0 else None
        self._forecaster = Forecaster(field.normal, mode)
        self._past_scale, self._last_scale = np.split(field.scale, [-1], mode)
        average = field.mean.average
        last = average.take([-1], mode)
        self._places = np.nan_to_num(divided(average - last, self._last_scale))
        self._variance = self._forecaster.variance(steps)
        # In this unit, a correction can be learnt and kept in single precision.
        self._unit = float(np.sqrt(self._variance.take(0, mode).mean()))
        self._gain = np.where(np.isnan(last), np.nan, self._last_scale**2)
        if calibration is not None and calibration.mode == mode:
            self._gain = self._gain * calibration.inflation.take(range(steps), mode, mode="clip")
        self._is_modelled = np.delete(field.varies, -1, mode)

    @property
    def unit(self) -> Array:
        """Of each entry of a frame, in `cases`."""
        return np.asarray(self._unit * self._last_scale)

    def mean(self, past: Array, aligned: Aligned, tol: float = gaps.EXACT) -> Array:
        before, after = self._means(aligned)
        complete, ahead = self._standardised(past - before, tol)
        if self._correction is not None:
            found = self._correction.of(states(complete, ahead), self._waves(aligned, len(past)))
            ahead += self._carried_on(found[:, : self.steps], past.shape[1])
        return np.asarray(ahead * self.unit + after)

    def cases(self, past: Array, truth: Array, aligned: Aligned) -> tuple[Array, Array, Array]:
        """The states, waves and errors that a correction learns from. Unknown errors are NaN."""
        before, after = self._means(aligned)
        complete, ahead = self._standardised(past - before, gaps.COARSE)
        errors = np.empty(truth.shape, ahead.dtype)
        np.divide(truth - after, np.where(self.unit > 0, self.unit, np.nan), out=errors)
        errors -= ahead
        return states(complete, ahead), self._waves(aligned, len(past)), errors

    def variance(self, past: Array, draws: int = GAP_DRAWS) -> Array:
        """Gaps in a past widen it. Those that the fit always had are part of the calibration."""
        missing = np.isnan(past) & self._is_modelled
        variance = np.repeat(self._variance[np.newaxis], len(past), axis=0)
        if len(rows := np.flatnonzero(missing.reshape(len(past), -1).any(axis=1))):
            variance[rows] += self._forecaster.gap_variance(missing[rows], self.steps, draws)
        return np.asarray(variance * self._gain)

    def _standardised(self, deviations: Array, tol: float) -> tuple[Array, Array]:
        """The past without gaps, and the model's own forecast, both in `unit`."""
        if self._field.is_scaled:
            deviations = divided(deviations, self._past_scale)
        complete = self._forecaster.completed(deviations, tol)
        complete = np.divide(
            complete, self._unit, out=np.empty(complete.shape, gaps.dtype_for(tol))
        )
        return complete, self._forecaster.mean(complete, self.steps, self._places / self._unit)

    def _waves(self, aligned: Aligned, count: int) -> Array:
        """The cycles' columns at the first lead. A trend is no cycle: it would grow for ever."""
        if (cycles := self._field.mean.cycles) is None:
            return np.zeros((count, 0))
        columns = np.zeros((count, cycles.width))
        if "time" in aligned:
            columns[:] = cycles.columns(aligned["time"][:, -self.steps])
        return columns[:, cycles.waves]

    def _carried_on(self, corrections: Array, lags: int) -> Array:
        """Beyond the leads that were learnt, corrections go on as any anomaly does."""
        if not (remaining := self.steps - corrections.shape[1]):
            return corrections
        padded = np.pad(corrections, [(0, 0), (lags, 0)] + [(0, 0)] * (corrections.ndim - 2))
        return np.hstack([corrections, self._forecaster.mean(padded[:, -lags:], remaining)])

    def _means(self, aligned: Aligned) -> tuple[Array, Array]:
        """Of the past, and of the frames to come."""
        average, drift = self._field.mean.average, np.asarray(self._field.mean.drift(aligned))
        lags = len(average) - 1
        if self.mode == 0 and drift.shape[1:2] == (lags + self.steps,):
            return average[:-1] + drift[:, :lags], average[-1] + drift[:, lags:]
        before, after = np.split(average[np.newaxis] + drift, [-1], self.mode + 1)
        return before, after + self._field.mean.turning(aligned, self.mode, self.steps)
