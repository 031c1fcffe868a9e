"""Splines in those numeric covariates whose effects are not straight lines."""

from dataclasses import dataclass

import numpy as np

from palm_dist.arrays import Array
from palm_dist.sqr.design.rows import with_constant
from palm_dist.sqr.drivers.curvature import natural_spline
from palm_dist.sqr.drivers.relevance import would_join

ROWS_PER_KNOT = (0, 0, 0, 100, 300, 1000, 3000, 10_000, 30_000)  # a spline gets a knot at each
ROWS_PER_COLUMN = 10  # of the design, with the spline
KNOT_MARGIN = 0.01  # the share of the rows beyond each outer knot, where the spline is straight


@dataclass(frozen=True)
class Bends:
    """Each covariate is the user's design times one of `axes` (r, k), and has a row of `knots`."""

    axes: Array
    knots: Array

    @classmethod
    def of(cls, numbers: Array, design: Array, residuals: Array, n_rows: int) -> "Bends | None":
        """From a sample of the `n_rows` rows: their covariates `numbers` (m, j), and design."""
        count, known = sum(n_rows >= rows for rows in ROWS_PER_KNOT), with_constant(design)
        levels, kept = np.linspace(KNOT_MARGIN, 1 - KNOT_MARGIN, count), []
        for axis in np.linalg.lstsq(known, numbers)[0][1:].T:
            axis = axis / max(np.linalg.norm(axis), 1e-300)
            distinct = np.unique((x := design @ axis).round(9))
            if len(distinct) < count or (known.shape[1] + count) * ROWS_PER_COLUMN > n_rows:
                continue
            columns = natural_spline(x[:, None], places := np.quantile(distinct, levels))[:, 1:]
            if would_join(columns, known, residuals, n_rows):
                known = np.hstack([known, columns])
                kept.append((axis, places))
        return cls(*map(np.array, zip(*kept, strict=True))) if kept else None

    def columns(self, design: Array) -> Array:
        splines = map(natural_spline, (self.axes @ design.T)[..., None], self.knots)
        return np.hstack([spline[:, 1:] for spline in splines])
