"""What tables and tensors share about samples in time: periods, sines, and overlapping spectra."""

import numpy as np

from palm_dist.arrays import Array

PERIODS = {"daily": 1.0, "weekly": 7.0, "yearly": 365.2425}  # in days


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
