"""Passes that hold forecasts against what followed: to calibrate their spread, or to report."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd
import scipy.special

from palm_dist.arrays import Array
from palm_dist.engine.passes import Passes
from palm_dist.engine.runner import Runner
from palm_dist.io.axes.time_steps import unbroken_runs
from palm_dist.io.source import Axis, Source, Window
from palm_dist.tensor import queries
from palm_dist.tensor.fields.field import Field
from palm_dist.tensor.forecasting import errors
from palm_dist.tensor.forecasting.predictor import Predictor, SpreadCalibration

MOST_LEADS = 12
# A fit calibrates on so many pasts: a variance is then known to an eighth, and costs little.
PASTS, FEWEST_PASTS = 128, 4
# Small frames are cheap, and get as many pasts as hold these entries. Large ones get fewer.
ENTRIES, MOST_ENTRIES = 2**17, 2**21
# Pasts that are taken this many steps apart meet every hour of the day, and month of the year.
THINNING = 5
MOST_LEVERAGE = 0.5


def calibrated(
    field: Field, source: Source, mode: int, runner: Runner, is_training: bool
) -> SpreadCalibration | None:
    """From the errors on `source`: samples of the model's shape, or windows of its length.

    Errors on the training data are enlarged to those of a fit that had left them out.
    """
    leads, spacing, trained = 1, 1, len(source)
    wanted = max(PASTS, ENTRIES // math.prod(source.shape[2:]))
    if source.window is not None and mode == 0:
        is_thinned = is_training and source.window.stride == 1 and trained >= 3 * wanted
        stride, spacing = source.window.stride, THINNING if is_thinned else source.window.stride
        leads = _affordable_leads(source)
        source = continued(source, source.shape[1] - 1 + leads, spacing)
    else:
        stride, wanted = 1, min(wanted, max(16, MOST_ENTRIES // field.mean.average.size))
    if len(source) < FEWEST_PASTS or source.shape[mode + 1] < 2:
        return None
    bounds = queries.slabs_for(source, wanted if is_training else None)
    predictor = Predictor(field, mode, leads)
    sums = Passes(source, runner, bounds=bounds).reduce("calibrate", errors.error_sums, predictor)
    # Errors at lead ℓ that start less than ℓ steps apart have steps in common.
    lead = np.arange(1, leads + 1)
    inflation = errors.inflation(sums, mode, np.minimum(1, spacing / lead))
    if is_training:
        leverage = _leverage(field, trained, np.maximum(1, lead / stride))
        optimism = (1 + leverage) / (1 - leverage)
        inflation = np.moveaxis(np.moveaxis(inflation, mode, -1) * optimism, -1, mode)
    return SpreadCalibration(mode, inflation)


def skill_table(
    predictor: Predictor, source: Source, level: float, by: tuple[int, Axis] | None
) -> pd.DataFrame:
    """What `backtest` returns. The samples of `source` are pasts with the frames that followed."""
    modes = [predictor.mode] + ([by[0]] if by else [])
    width = float(scipy.special.ndtri((1 + level) / 2))
    with Runner() as runner:
        passes = Passes(source, runner, bounds=queries.slabs_for(source))
        skill = passes.reduce("backtest", errors.skill_sums, predictor, width, modes)
    index: pd.Index = pd.RangeIndex(1, predictor.steps + 1, name="lead")
    if by:
        groups = pd.Index(by[1].labels_or_positions(), name=by[1].name or f"mode_{by[0]}")
        index = pd.MultiIndex.from_product([index, groups])
    counts, squares, variances = (total.ravel() for total in skill.errors)
    known = np.where(counts > 0, counts, np.nan)
    columns = {
        "rmse": np.sqrt(squares / known),
        "persistence_rmse": np.sqrt(skill.persistence.ravel() / known),
        "std": np.sqrt(variances / known),
        "coverage": skill.covered.ravel() / known,
        "level": level,
        "count": counts.astype(np.int64),
    }
    return pd.DataFrame(columns, index)


def continued(windows: Source, length: int, stride: int) -> Source:
    """Windows of another `length` and `stride` on the same series. There may be none."""
    runs = unbroken_runs(windows)
    starts = np.concatenate([np.arange(start, stop - length + 1, stride) for start, stop in runs])
    return replace(windows, window=Window(length, stride, starts if len(runs) > 1 else None))


def _affordable_leads(windows: Source) -> int:
    """As many as leave two thirds of the pasts with a known future."""
    spare = np.array([stop - start for start, stop in unbroken_runs(windows)]) - windows.shape[1]
    pasts = np.maximum(0, spare[:, np.newaxis] + 1 - np.arange(MOST_LEADS)).sum(axis=0)
    return int(np.sum(pasts >= 2 / 3 * pasts[0]))


def _leverage(field: Field, samples: int, overlap: Array) -> Array:
    """The weight of a value in its own fit: through its entry's mean, and through the factors.

    A training error is (1 − h) times its variance, and a new one (1 + h) times (Akaike, 1970).
    """
    mean = field.mean
    per_entry = bool(mean.average.any()) + (0 if mean.effects is None else len(mean.effects))
    shared = sum((len(f.nonzero()[0]) + f.shape[0]) // 2 for f in field.normal.factors)
    leverage = (per_entry * overlap + shared / mean.average.size) / samples
    return np.asarray(np.minimum(leverage, MOST_LEVERAGE))
