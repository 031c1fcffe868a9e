"""Whether a driver would join columns, were it left out of the design."""

import numpy as np
from scipy.special import chdtri

from palm_dist.arrays import Array

# A share of the variance that two columns have in common is their correlation. Below this many of
# its standard errors it gives no edge.
HARMLESS = 1.0
SIGNIFICANCE = 0.01


def would_join(columns: Array, known: Array, residuals: Array, n_rows: int) -> bool:
    """For what the driver's `columns` add to the `known` ones, in a sample of the `n_rows` rows."""
    (count, width), harmless = columns.shape, HARMLESS / np.sqrt(n_rows)
    basis = np.linalg.qr(np.hstack([known, columns]))[0][:, known.shape[1] :]
    variances = np.maximum(np.einsum("ij,ij->j", residuals, residuals), 1e-300)
    shares = ((basis.T @ residuals) ** 2).sum(axis=0) / variances
    one_column = chdtri(width, SIGNIFICANCE / len(shares)) / count
    in_two = np.sort(shares)[-2:][0] > max(one_column, harmless)
    return bool(in_two or np.median(shares) > 2 * width / count + harmless)


def residuals_of(values: Array, columns: Array) -> Array:
    """What a constant and the `columns` leave of the `values`."""
    centred, columns = values - values.mean(axis=0), columns - columns.mean(axis=0)
    if columns.size:
        centred -= columns @ (np.linalg.pinv(columns, 1e-8) @ centred)
    return np.asarray(centred)
