"""The covariates and times of the frames to come, and the tasks that forecast with them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from palm_dist.arrays import Array
from palm_dist.engine.slabs import Slab
from palm_dist.errors import InputError
from palm_dist.io.axes.row_data import covariate_table
from palm_dist.io.open import windows as windows_of
from palm_dist.io.options import listing
from palm_dist.io.source import Source
from palm_dist.io.times.time_steps import unbroken_runs
from palm_dist.nuisance.covariates import Covariates, LazyDesign
from palm_dist.nuisance.cycles import Cycles
from palm_dist.tensor.data.mean import Mean
from palm_dist.tensor.forecasting.predictor import Predictor


class Future(NamedTuple):
    """What continues `Source.aligned`: for each window in turn, a row for each of its `leads`."""

    leads: int
    aligned: Mapping[str, Any]

    def of_rows(self, start: int, stop: int) -> "Future":
        rows = slice(start * self.leads, stop * self.leads)
        return Future(self.leads, {name: values[rows] for name, values in self.aligned.items()})

    def after(self, past: Mapping[str, Array]) -> dict[str, Array]:
        joined = dict(past)
        for name, values in self.aligned.items():
            shape = (len(past[name]), self.leads, *past[name].shape[2:])
            joined[name] = np.concatenate([past[name], np.asarray(values).reshape(shape)], axis=1)
        return joined


def last_steps(windows: Source) -> Array:
    """Where in its series each window ends."""
    assert windows.window is not None
    return np.asarray(
        windows.window.first_steps(windows.array_axes[0].size) + windows.window.length - 1
    )


def pasts_of(series: Source, length: int) -> Source:
    """The windows of `series`, of which the last must end with it."""
    pasts = windows_of(series, length)
    if last_steps(pasts)[-1] < len(series) - 1:
        raise InputError(
            f"A forecast needs the last {length} steps of {series.name}, but they span a gap in "
            "time. Put the series on a regular grid, with NaN for the absent steps."
        )
    return pasts


def of(
    past: Source,
    mode: int,
    leads: int,
    valid: Array | None,
    mean: Mean,
    known: Covariates | None,
    given: Any,
) -> Future:
    """Only a model of windows has a mean that moves on with the frames, and only along its lags."""
    later: dict[str, Any] = {}
    if mode == 0 and mean.effects is not None and mean.effects.shape[1] == 1:
        if mean.cycles is not None and "time" in past.aligned:
            later["time"] = _times(past, leads, valid, mean.cycles)
        if known is not None and past.window is not None:
            later["design"] = _design(past, leads, valid, known, given)
    if given is not None and "design" not in later:
        raise InputError("future_covariates are for windows, and a model that has covariates.")
    return Future(leads, later)


def _times(past: Source, leads: int, valid: Array | None, cycles: Cycles) -> Array:
    """On the clock of `cycles`: the `valid` times or, without any, times at the usual distance."""
    clock = np.asarray(past.aligned["time"])
    last = clock[:, -1] if past.window is None else clock[last_steps(past)]
    if valid is not None and (found := cycles.times_of(valid.ravel())) is not None:
        return np.broadcast_to(found.reshape(-1, leads), (len(last), leads)).ravel()
    step = np.median(np.diff(clock)) if clock.shape[-1] > 1 else 1.0
    return np.ravel(np.add.outer(last, step * np.arange(1, leads + 1)))


def _design(
    windows: Source, leads: int, valid: Array | None, known: Covariates, given: Any
) -> LazyDesign:
    """Within the series the covariates are its own. `given` holds those beyond its end."""
    if given is None and valid is not None and known.names == [windows.array_axes[0].name]:
        return known.design(covariate_table({known.names[0]: valid.ravel()}))
    if given is None or len(table := covariate_table(given)) != leads:
        raise InputError(
            f"The forecast depends on {listing(known.names)} in the {leads} step(s) after the end "
            f"of {windows.name}. Give a row for each as future_covariates (--future-covariates)."
        )
    rows = np.add.outer(last_steps(windows), np.arange(1, leads + 1))
    before_gaps = [stop for _, stop in unbroken_runs(windows)[:-1]]
    if np.isin(before_gaps, rows).any():
        raise InputError(
            f"Some forecasts fall in a gap in the time of {windows.name}, where the covariates are "
            "not known. Forecast from each unbroken part of the series by itself."
        )
    codes = np.concatenate([windows.aligned["design"].codes, known.design(table).codes])
    return LazyDesign(known, codes[rows.ravel()])


def forecast(slab: Slab, predictor: Predictor, future: Future) -> Array:
    return predictor.mean(slab.values, future.after(slab.aligned))


def standard_deviation(slab: Slab, predictor: Predictor, _: Future) -> Array:
    return np.sqrt(predictor.variance(slab.values))
