"""What tables and tensors share about samples in time: dates, sines, and overlapping spectra."""

import numpy as np
import pandas as pd
import xarray as xr

from palm_dist.arrays import Array

PERIODS = {"daily": 1.0, "weekly": 7.0, "yearly": 365.2425}  # in days


def days(labels: Array | pd.Series | None) -> Array | None:
    """Dates of any calendar, as days since 1970 by the local clock. None for other labels."""
    if labels is None or not len(labels):
        return None
    index = pd.Index(labels, tupleize_cols=False)
    if hasattr(index[0], "calendar"):
        return np.asarray(xr.CFTimeIndex(index).asi8 / 86_400e6)  # type: ignore[no-untyped-call]
    if isinstance(index, pd.PeriodIndex):
        index = index.to_timestamp()
    if not isinstance(index, pd.DatetimeIndex) or index.hasnans:
        return None
    return np.asarray((index.tz_localize(None) - pd.Timestamp(0)) / pd.Timedelta(days=1))


def sinusoids(times: Array, periods: Array | tuple[float, ...]) -> Array:
    """Shape (n, 2k): a cosine for each period, and then a sine for each."""
    angles = 2 * np.pi * np.divide.outer(times, periods)
    return np.hstack([np.cos(angles), np.sin(angles)])


def mean_product(ours: Array, theirs: Array | None = None) -> float:
    """The mean of ours_s · theirs_t over the pairs of rows s ≠ t. By default, theirs are ours.

    If the rows are spectra, this is Bartlett's (1935) formula: the factor by which autocorrelation
    raises the variance of two independent series' correlation.
    """
    theirs, count = ours if theirs is None else theirs, len(ours)
    total = ours.sum(axis=0) @ theirs.sum(axis=0) - (ours * theirs).sum()
    return float(total / max(count * (count - 1), 1))
