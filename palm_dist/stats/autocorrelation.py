"""How much autocorrelation raises the variance of a correlation (Bartlett, 1935)."""

from palm_dist.arrays import Array


def mean_product(ours: Array, theirs: Array | None = None) -> float:
    """The mean of ours_s · theirs_t over the pairs of rows s ≠ t. By default, theirs are ours.

    If the rows are spectra, this is Bartlett's (1935) formula: the factor by which autocorrelation
    raises the variance of two independent series' correlation.
    """
    theirs, count = ours if theirs is None else theirs, len(ours)
    total = ours.sum(axis=0) @ theirs.sum(axis=0) - (ours * theirs).sum()
    return float(total / max(count * (count - 1), 1))
