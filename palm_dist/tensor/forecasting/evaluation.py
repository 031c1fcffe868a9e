"""Passes that hold forecasts against what followed: to calibrate their spread, or to report."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.special

from palm_dist.arrays import Array
from palm_dist.engine.passes import Passes
from palm_dist.engine.runner import Runner
from palm_dist.errors import InputError
from palm_dist.io.source import Axis, Source, Window
from palm_dist.io.times.time_steps import times_of, unbroken_runs
from palm_dist.tensor.fields import queries
from palm_dist.tensor.fields.field import Field
from palm_dist.tensor.forecasting import errors
from palm_dist.tensor.forecasting.correction import Correction, learned
from palm_dist.tensor.forecasting.predictor import Predictor, SpreadCalibration

MOST_LEADS = 12
# A fit calibrates on so many pasts: a variance is then known to an eighth, and costs little.
PASTS, FEWEST_PASTS = 128, 4
# Small frames get as many pasts as hold these entries. So do samples that are not windows, down to
# the fewest; and more of them if a mode is of time, for then they are likely to be forecast.
ENTRIES, ENTRIES_IN_TIME, FEWEST_SAMPLES = 2**17, 2**20, 16
# Pasts that are taken this many steps apart meet every hour of the day, and month of the year.
THINNING = 5
MOST_LEVERAGE = 0.5
# A correction is learnt in one place, from pasts whose errors take 64 MiB at most. Frames so large
# that this leaves under half of `PASTS` get none.
FEWEST_CASES, MOST_CASES, HELD_ERRORS = 24, 8192, 2**24


class _Plan(NamedTuple):
    """The pasts that a fit forecasts from: in a series, they are `spacing` steps apart."""

    mode: int
    spacing: int | None
    pasts: int
    corrects: bool


def calibrated(
    field: Field, correction: Correction | None, source: Source, mode: int, runner: Runner
) -> SpreadCalibration | None:
    """From all the errors on `source`: samples of the model's shape, or windows of its length."""
    stride = source.window.stride if source.window and mode == 0 else None
    pasts, leads = _with_futures(source, stride)
    if len(pasts) < FEWEST_PASTS or pasts.shape[mode + 1] < 2:
        return None
    sums = _error_sums(Predictor(field, mode, leads, None, correction), pasts, None, runner)
    return SpreadCalibration(mode, errors.inflation(sums, mode, stride or 1))


def from_training(
    field: Field, source: Source, effective_samples: float, may_correct: bool, runner: Runner
) -> tuple[SpreadCalibration | None, Correction | None]:
    """Along the mode of time. The errors are enlarged to those of a fit that had left them out."""
    mode, spacing, wanted, corrects = _plan(source, may_correct)
    pasts, leads = _with_futures(source, spacing)
    if len(pasts) < FEWEST_PASTS or pasts.shape[mode + 1] < 2:
        return None, None
    predictor = Predictor(field, mode, leads)
    if corrects:
        sums, correction = _corrected(predictor, pasts, wanted, runner)
    else:
        sums, correction = _error_sums(predictor, pasts, wanted, runner), None
    overlap = np.arange(1, leads + 1) / (source.window.stride if source.window else 1)
    noise = source.distinct_samples / effective_samples
    leverage = _leverage(field, len(source), np.maximum(1, overlap), noise)
    by_lead = np.moveaxis(errors.inflation(sums, mode, spacing or 1), mode, -1)
    inflation = np.moveaxis(by_lead * (1 + leverage) / (1 - leverage), -1, mode)
    return SpreadCalibration(mode, inflation), correction


def skill_table(
    predictor: Predictor, source: Source, level: float, by: tuple[int, Axis] | None
) -> pd.DataFrame:
    """What `backtest` returns. The samples of `source` are pasts with the frames that followed."""
    modes = [predictor.mode] + ([by[0]] if by else [])
    width = float(scipy.special.ndtri((1 + level) / 2))
    with Runner() as runner:
        passes = queries.checked_passes(source, runner)
        skill = passes.reduce("backtest", errors.skill_sums, predictor, width, modes)
    index: pd.Index = pd.RangeIndex(1, predictor.steps + 1, name="lead")
    if by:
        groups = pd.Index(by[1].labels_or_positions(), name=by[1].name or f"mode_{by[0]}")
        index = pd.MultiIndex.from_product([index, groups])
    counts, squares, variances = (total.ravel() for total in skill.errors)
    if not counts.any():
        raise InputError(
            f"{source.name} has no value to hold a forecast against. The last frame along mode "
            f"{predictor.mode} is missing, or has no observed past, or was constant in the fit."
        )
    known = np.maximum(counts, 1)
    columns = {
        "rmse": np.sqrt(squares / known),
        "persistence_rmse": np.sqrt(skill.persistence.ravel() / known),
        "std": np.sqrt(variances / known),
        "coverage": skill.covered.ravel() / known,
        "level": level,
        "count": counts.astype(np.int64),
    }
    return pd.DataFrame(columns, index)[counts > 0]


def continued(windows: Source, length: int, stride: int) -> Source:
    """Windows of another `length` and `stride` on the same series. There may be none."""
    runs = unbroken_runs(windows)
    starts = np.concatenate([np.arange(start, stop - length + 1, stride) for start, stop in runs])
    return replace(windows, window=Window(length, stride, starts if len(runs) > 1 else None))


def _plan(source: Source, may_correct: bool) -> _Plan:
    if source.window is None:
        entries, modes = math.prod(source.shape[1:]), enumerate(source.axes[1:])
        mode = next((k for k, axis in modes if times_of(axis) is not None), None)
        wanted = (ENTRIES if mode is None else ENTRIES_IN_TIME) // entries
        return _Plan(mode or 0, None, max(FEWEST_SAMPLES, wanted), False)
    frame = math.prod(source.shape[2:])
    every, leads = _with_futures(source, 1)
    room = min(MOST_CASES, HELD_ERRORS // (leads * frame))
    corrects = may_correct and len(every) >= FEWEST_CASES and room >= PASTS // 2
    # A long stride asks for a quick fit, but may meet only some of the hours of the day.
    wanted = min(room, max(PASTS, len(source))) if corrects else max(PASTS, ENTRIES // frame)
    return _Plan(0, THINNING if len(every) >= 3 * wanted else 1, wanted, corrects)


def _with_futures(source: Source, stride: int | None) -> tuple[Source, int]:
    """Pasts with the frames that followed, and how many of those. Without a `stride`, just one."""
    if stride is None:
        return source, 1
    leads = _affordable_leads(source)
    return continued(source, source.shape[1] - 1 + leads, stride), leads


def _error_sums(
    predictor: Predictor, pasts: Source, wanted: int | None, runner: Runner
) -> errors.Errors:
    passes = queries.checked_passes(pasts, runner, wanted)
    return errors.Errors(*passes.reduce("calibrate", errors.error_sums, predictor))


def _corrected(
    predictor: Predictor, pasts: Source, wanted: int, runner: Runner
) -> tuple[errors.Errors, Correction | None]:
    """A correction, and the errors that are left where it has not seen them."""
    passes = Passes(pasts, runner, bounds=queries.slabs_for(pasts, wanted))
    states, waves, left, variances = errors.Cases.joined(
        passes.map("errors", errors.cases, predictor)
    )
    is_known = ~np.isnan(left)
    np.copyto(left, 0, where=~is_known)
    correction = learned(states, waves, left, pasts.window.stride if pasts.window else 1)
    squares = np.einsum("i...,i...,i...->...", left, left, is_known) * predictor.unit**2
    return errors.Errors(is_known.sum(axis=0), squares, variances), correction


def _affordable_leads(windows: Source) -> int:
    """As many as leave five sixths of the pasts with a known future."""
    spare = np.array([stop - start for start, stop in unbroken_runs(windows)]) - windows.shape[1]
    pasts = np.maximum(0, spare[:, np.newaxis] + 1 - np.arange(MOST_LEADS)).sum(axis=0)
    return int(np.sum(pasts >= 5 / 6 * pasts[0]))


def _leverage(field: Field, samples: int, overlap: Array, inflation: float) -> Array:
    """The weight of a value in its own fit: through its entry's mean, and through the factors.

    A training error is (1 − h) times its variance, and a new one (1 + h) times (Akaike, 1970).
    The factors fit as much more of the noise as its measured `inflation` says (Takeuchi, 1976).
    """
    mean = field.mean
    per_entry = bool(mean.average.any()) + (0 if mean.effects is None else len(mean.effects))
    shared = sum((len(f.nonzero()[0]) + f.shape[0]) // 2 for f in field.normal.factors)
    leverage = (per_entry * overlap + inflation * shared / mean.average.size) / samples
    return np.asarray(np.minimum(leverage, MOST_LEVERAGE))
