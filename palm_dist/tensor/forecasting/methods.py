"""The estimators' methods that look ahead."""

import warnings
from dataclasses import replace
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from palm_dist.arrays import Array
from palm_dist.engine.runner import Runner
from palm_dist.errors import InputError, require_count
from palm_dist.io.arrays.stack import VARIABLES
from palm_dist.io.options import listing
from palm_dist.io.outline import dressed
from palm_dist.io.source import Axis, Source, find_axis, mode_position
from palm_dist.io.times.dates import local_days
from palm_dist.io.times.time_steps import TimeStep, cut_windows, times_of
from palm_dist.io.write.arrays import VALID_TIME
from palm_dist.tensor.fields import queries
from palm_dist.tensor.fields.methods import FieldMethods
from palm_dist.tensor.forecasting import evaluation, future
from palm_dist.tensor.forecasting.correction import Correction
from palm_dist.tensor.forecasting.predictor import Predictor, SpreadCalibration

BACKTEST_STEPS, MOST_STEPS = 6, 100_000


class ForecastMethods(FieldMethods):
    """`forecast`, `backtest` and `calibrate`, for any tensor model."""

    effective_samples_: float
    _calibration: SpreadCalibration | None = None
    _correction: Correction | None = None
    _period: list[float] | None = None  # the training data's first and last day, since 1970
    _predictive: list[Array] | None = None  # the factors that forecast and impute, if not `psi_`

    def forecast(
        self,
        past: Any,
        mode: int | str = 0,
        *,
        steps: int | None = None,
        return_std: bool = False,
        covariates: Any = None,
        future_covariates: Any = None,
    ) -> Any:
        """The last frame along `mode`, given the frames before it.

        Parameters
        ----------
        past : shape (n, d_1, …, d_mode − 1, …, d_K)
            Anything that `open_source` takes. It may have gaps. One series, of shape
            (steps, d_2, …, d_K), gives the one forecast that follows its end.
        mode
            The position, or the name, of the mode along which to forecast.
        steps
            Roll the forecast this many frames ahead. They lie along `mode`'s axis.
        return_std
            Also return the standard deviation, in the same shape. It is calibrated by entry and
            lead along the mode of time, or else the first; or along that of the last `calibrate`.
        covariates
            Those of `past`, as in `fit`.
        future_covariates
            For windows: a row of covariates for each step that follows the series' end.

        Returns
        -------
        A DataArray or Dataset if `past` has named dimensions, with `valid_time` if it has times.
        The values are a lazy dask array unless `past` is in memory.
        """
        source = self._open_samples(past, covariates, is_series=True)
        k = self._forecast_mode(mode)
        if is_series := k == 0 and self._is_series(source):
            source = future.pasts_of(source, self.axes_[0].size - 1)
        leads = 1 if steps is None else steps
        require_count("steps", leads, most=MOST_STEPS)
        self._require_past(source, k)
        source, field = self._with_times(source), self._field(to_predict=True)
        if is_series:  # only now, since all of it helps to find its place in the cycles
            source = source.select(len(source) - 1, len(source))
        valid = self._valid_times(source, k, leads)
        later = future.of(source, k, leads, valid, field.mean, self._covariates, future_covariates)
        predictor = Predictor(field, k, leads, self._calibration, self._correction)
        shape = (*source.shape[1 : k + 1], leads, *source.shape[k + 2 :])
        axes = list(source.axes)
        axes[k + 1] = Axis(leads, "step", np.arange(1, leads + 1))
        results: list[Any] = []
        for task in (future.forecast, future.standard_deviation)[: 1 + bool(return_std)]:
            name = task.__name__
            result = queries.mapped(name, task, predictor, source, shape, later.of_rows)
            if any(axis.name for axis in source.axes[1:]):
                result = dressed(result, axes, source, name, is_spread=bool(results))
                if valid is not None:
                    dims = ("window_start", "step")[-valid.ndim :]
                    result = result.assign_coords({VALID_TIME: (dims, valid)})
                results.append(result.isel(step=0) if steps is None else result)
            else:
                results.append(result[(slice(None),) * (k + 1) + (0,)] if steps is None else result)
        return tuple(results) if return_std else results[0]

    def backtest(
        self,
        series: Any,
        mode: int | str = 0,
        *,
        steps: int | None = None,
        level: float = 0.9,
        by: int | str | None = None,
        covariates: Any = None,
    ) -> pd.DataFrame:
        """Forecast from every point of `series`, and compare with what followed.

        Parameters
        ----------
        series : shape (steps, d_2, …, d_K)
            Data that the fit has not seen. `windows` of it set the stride. Samples of the model's
            own shape give one lead, along any `mode`.
        steps
            How many leads: by default six, for a series.
        level
            The share of the values that the intervals should cover.
        by
            A mode whose slices get a row each. By default it is that of a Dataset's variables.

        Returns
        -------
        DataFrame, by lead
            `rmse`; `persistence_rmse`, of each entry's last observed value; `std`, the root mean
            square of the stated spread; `coverage` beside its `level`; and the `count` of values.
            Constant slices are not compared, and a row with no value to compare is left out.
        """
        source, k = self._open_series(series, covariates), self._forecast_mode(mode)
        if not (isinstance(level, Real) and 0 < level < 1):
            raise InputError(f"level must lie between 0 and 1; got {level!r}.")
        is_series = source.window is not None and k == 0
        leads = (BACKTEST_STEPS if is_series else 1) if steps is None else steps
        require_count("steps", leads, most=MOST_STEPS)
        if source.window is not None and is_series:
            length, whole = source.shape[1] - 1 + leads, replace(source, window=None)
            if length > len(whole):
                raise InputError(
                    f"A backtest of {leads} steps needs a series of {length}, but {source.name} "
                    f"has {len(whole)}. Give fewer steps."
                )
            source = cut_windows(whole, length, source.window.stride)
        elif leads > 1:
            raise InputError(
                "Samples hold one frame after their past. Give a series for more steps."
            )
        self._warn_if_seen(source)
        group = find_axis(self.axes_, VARIABLES) if by is None else mode_position(self.axes_, by)
        if by is not None and group == k:
            raise InputError(f"by={by!r} is the mode of the forecasts, whose rows are the leads.")
        split = None if group is None or group == k else (group, self.axes_[group])
        field = self._field(to_predict=True)
        predictor = Predictor(field, k, leads, self._calibration, self._correction)
        return evaluation.skill_table(predictor, source, level, split)

    def calibrate(self, series: Any, mode: int | str = 0, *, covariates: Any = None) -> Self:
        """Set the forecasts' spread from their errors on data that the fit has not seen.

        It takes what `backtest` takes, and replaces the calibration that the fit made.
        """
        source, k = self._open_series(series, covariates), self._forecast_mode(mode)
        with Runner() as runner:
            field = self._field(to_predict=True)
            found = evaluation.calibrated(field, self._correction, source, k, runner)
        if found is None:
            raise InputError(
                f"{source.name} gives fewer than {evaluation.FEWEST_PASTS} forecasts to learn from."
            )
        self._calibration = found
        return self

    def _learn_time(self, source: Source, runner: Runner) -> None:
        """The last step of a fit to `source`."""
        self.step_ = TimeStep.of(times_of(source.array_axes[0])) if source.window else None
        dates = local_days(source.array_axes[0].labels)
        self._period = None if dates is None else [float(dates.min()), float(dates.max())]
        field, may_correct = self._field(to_predict=True), self._predictive is not None
        self._calibration, self._correction = evaluation.from_training(
            field, source, self.effective_samples_, may_correct, runner
        )

    def _forecast_mode(self, mode: int | str) -> int:
        if self.axes_[k := mode_position(self.axes_, mode)].size < 2:
            raise InputError(
                f"Mode {mode!r} has one frame, so there is no past to forecast from. Give another "
                "mode, or fit to windows of the series."
            )
        return k

    def _warn_if_seen(self, source: Source) -> None:
        if self._period is None or (dates := local_days(source.array_axes[0].labels)) is None:
            return
        if (share := np.mean((self._period[0] <= dates) & (dates <= self._period[1]))) > 0.5:
            warnings.warn(
                f"{share:.0%} of the dates of {source.name} are those of the fit. If these are the "
                "same data, the backtest flatters the model: give it later ones.",
                stacklevel=3,
            )

    def _require_past(self, source: Source, k: int) -> None:
        axes = list(self.axes_)
        size, name, labels = axes[k]
        # Numbers and dates along the mode move on with time; names must stay as they were.
        names_stay = labels is not None and labels.dtype.kind in "OU"
        axes[k] = Axis(size - 1, name, labels[:-1] if labels is not None and names_stay else None)
        self._require_same_axes(source, tuple(axes))
        theirs = source.axes[k + 1].labels
        if labels is None or theirs is None or {labels.dtype.kind, theirs.dtype.kind} - set("iuf"):
            return
        known, given = (set(np.sign(np.diff(x.astype(float)))) for x in (labels, theirs))
        if len(known) == 1 and not given <= known:
            raise InputError(
                f"The frames of {source.name} along {name or f'axis {k + 1}'} are in another order "
                f"than the model's: {listing(list(theirs))}, against {listing(list(labels))}."
            )

    def _valid_times(self, source: Source, k: int, leads: int) -> Array | None:
        """Shape (n, leads) for windows, and (leads,) along a mode that is labelled with times."""
        is_series = source.window is not None and k == 0
        times = times_of(source.array_axes[0] if is_series else source.axes[k + 1])
        known = self._step_along(k)  # a few times may not show that they are months, or weekdays
        step = known if known is not None and known.measures(times) else TimeStep.of(times)
        if times is None or step is None:
            return None
        if not is_series:
            return np.asarray(step.after(times, np.arange(1, leads + 1), [-1])[0])
        return step.after(times, np.arange(1, leads + 1), future.last_steps(source))

    def _time_dataset(self) -> xr.Dataset:
        content = xr.Dataset()
        if self.step_ is not None:
            content.attrs["step"] = {"size": self.step_.size, "unit": self.step_.unit}
        if self._period is not None:
            content.attrs["period"] = self._period
        if self._calibration is not None:
            mode, inflation = self._calibration
            dimensions = ["lead" if k == mode else f"mode_{k}" for k in range(inflation.ndim)]
            content["inflation"] = (dimensions, inflation)
        if self._correction is not None:
            frame = tuple(f"mode_{k}" for k in range(1, len(self.axes_)))
            patterns, directions, effects = self._correction
            content["correction_patterns"] = (("pattern", "state", *frame), patterns)
            content["correction_directions"] = (("regressor", "direction"), directions)
            content["correction_effects"] = (("direction", "corrected_lead", *frame), effects)
        return content

    def _read_time(self, content: xr.Dataset) -> None:
        self.step_ = TimeStep(**content.attrs["step"]) if "step" in content.attrs else None
        self._period = content.attrs.get("period")
        if "inflation" in content:
            stored = content["inflation"]
            self._calibration = SpreadCalibration(stored.dims.index("lead"), stored.to_numpy())
        if "correction_effects" in content:
            parts = (content[f"correction_{name}"].to_numpy() for name in Correction._fields)
            self._correction = Correction(*parts)
