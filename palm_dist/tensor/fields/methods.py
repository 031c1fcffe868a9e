"""The estimators' methods that answer about data with gaps."""

import functools
from abc import abstractmethod
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from palm_dist.arrays import Array
from palm_dist.engine.passes import Passes
from palm_dist.engine.runner import Runner
from palm_dist.engine.slabs import Slab
from palm_dist.errors import InputError
from palm_dist.io.arrays.stack import with_variables
from palm_dist.io.outline import dressed
from palm_dist.io.source import Source
from palm_dist.io.times.time_steps import TimeStep, cut_windows, dated, times_of
from palm_dist.model.base import GraphicalModel
from palm_dist.model.residuals import Residuals
from palm_dist.tensor.fields import checking, gaps, queries, series, spread
from palm_dist.tensor.fields.field import Field


class FieldMethods(GraphicalModel):
    """`impute` and `check`, for any tensor model."""

    step_: TimeStep | None = None

    def impute(self, X: Any, *, covariates: Any = None, return_std: bool = False) -> Any:
        """`X` with each NaN replaced by its mean, given the observed entries of its sample.

        `X` holds samples, or is one series for a model of its windows. Entries that the fit never
        saw, such as land, stay NaN. `return_std` adds the standard deviation of each value, which
        is 0 where it was observed, and is calibrated by hiding some of the values of `X`. Results
        are labelled and lazy as in `forecast`.
        """
        source = self._open_samples(X, covariates, is_series=True)
        field = self._field(to_predict=True)
        samples, parts = source, tuple[Any, ...]()
        task: Any = queries.answered
        if self._is_series(source):
            samples, cover = series.covered(self._long_enough(source), self.axes_[0].size)
            task, parts = series.by_step, (cover.of_rows, cover.steps)
        self._require_same_axes(samples)
        samples = self._with_times(samples)
        answers: list[Any] = [field.filled]
        if return_std:
            inflation = spread.gap_inflation(field, samples)
            answers.append(functools.partial(field.gap_deviations, inflation=inflation))
        results = [
            queries.mapped("imputation", task, answer, samples, source.shape[1:], *parts)
            for answer in answers
        ]
        if isinstance(X, pd.DataFrame) or any(axis.name for axis in source.axes):
            names = source.variable, "standard_deviation"
            results = [
                _like(X, dressed(result, source.axes, source, names[k], is_spread=k > 0))
                for k, result in enumerate(results)
            ]
        return tuple(results) if return_std else results[0]

    def check(self, X: Any, *, covariates: Any = None, random_state: Any = 0) -> pd.DataFrame:
        """The statistics of `X` beside those of the model's samples.

        The variables are a sample's entries, or 2,000 of them at random, each named by its labels.
        `coverage` is that of each entry's 90% interval, given all the other entries.
        """
        source = self._open_series(X, covariates)
        return checking.comparison(self._field(), source, np.random.default_rng(random_state))

    @abstractmethod
    def _field(self, to_predict: bool = False) -> Field: ...

    @abstractmethod
    def _with_times(self, source: Source) -> Source: ...

    def _residuals(self, source: Source, runner: Runner) -> Residuals:
        samples, field = self._open_series(source, None), self._field(to_predict=True)
        passes = Passes(samples, runner, bounds=queries.slabs_for(samples))
        return Residuals(passes, functools.partial(_residuals, field), field.normal.power)

    def _open_samples(self, X: Any, covariates: Any, is_series: bool = False) -> Source:
        """New data, with the model's variables, and refused if they move at another step."""
        source = queries.dense_source(self._open_new(X, covariates, is_series=is_series))
        source = with_variables(source, self.axes_[-1])
        axes = list(source.axes[1:])
        if source.window is not None or self._is_series(source):
            if times_of(source.array_axes[0]) is None:
                source = dated(source, self.step_)
            axes = list(source.array_axes)
        for k, axis in enumerate(axes[: len(self.axes_)]):
            step, times = self._step_along(k), times_of(axis)
            if step is not None and step.contradicts(times):
                raise InputError(
                    f"The model has a step of {step}, but {source.name} has one of "
                    f"{TimeStep.of(times)}. Resample it, or fit a model to data at that step."
                )
        return source

    def _open_series(self, X: Any, covariates: Any) -> Source:
        """Samples of the model's shape: those of `X`, or its windows if it is a series."""
        source = self._open_samples(X, covariates, is_series=True)
        if source.window is not None or self._is_series(source):
            stride = source.window.stride if source.window else 1
            source = cut_windows(self._long_enough(source), self.axes_[0].size, stride)
        self._require_same_axes(source)
        return self._with_times(source)

    def _step_along(self, k: int) -> TimeStep | None:
        return self.step_ if k == 0 and self.step_ else TimeStep.of(times_of(self.axes_[k]))

    def _is_series(self, source: Source) -> bool:
        return source.window is None and source.ndim == len(self.axes_)

    def _long_enough(self, source: Source) -> Source:
        whole, length = replace(source, window=None), self.axes_[0].size
        if len(whole) < length:
            raise InputError(
                f"{source.name} has {len(whole)} steps, fewer than the model's window of {length}."
            )
        return whole


def _residuals(field: Field, slab: Slab) -> Array:
    """(⊕Ψ)^½ Ω^½ y, whose covariance is ⊕Ψ. Gaps are drawn: their means would be too smooth."""
    normal, y = field.normal, field.standardised(slab.values, slab.aligned)
    if np.isnan(y).any():
        y = gaps.fill(normal, y, gaps.white_noise(slab.start, len(y), y.shape[1:]), gaps.ROUGH)
    return normal.filtered(y, normal.spectrum ** ((1 + 1 / normal.power) / 2))


def _like(X: Any, result: xr.DataArray | xr.Dataset) -> Any:
    if isinstance(X, pd.DataFrame):
        table = result.to_pandas()
        return table.set_axis(X.index) if len(table) == len(X) else table
    return (
        result.transpose(*X.dims, missing_dims="ignore") if isinstance(X, xr.DataArray) else result
    )
