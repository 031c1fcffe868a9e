"""Natural cubic splines in those numeric covariates whose effects are not straight lines."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from palm_dist.arrays import Array
from palm_dist.nuisance.covariates import LazyDesign
from palm_dist.nuisance.probe import Probe
from palm_dist.nuisance.regression import with_constant
from palm_dist.nuisance.selection import FEWEST_STEPS, STEPS_PER_COLUMN
from palm_dist.nuisance.terms import INNER_KNOTS, natural_spline

KNOT_MARGIN = 0.01  # the share of the rows beyond each outer knot, where the spline is straight


@dataclass(frozen=True)
class Splines:
    """Each covariate is the user's design times one of `axes` (r, k), and has a row of `knots`."""

    axes: Array
    knots: Array

    @classmethod
    def of(cls, probe: Probe, given: LazyDesign) -> Self | None:
        """With as many knots as the probe supports. The rest repeat the lowest, and are idle."""
        rows = given[probe.positions[view := probe.views[-1]]]
        if len(rows) < FEWEST_STEPS or not rows.straight_numbers.size:
            return None
        design, kept = np.asarray(rows), []
        residuals = probe.residuals(view).without(design)
        for axis in np.linalg.lstsq(with_constant(design), rows.straight_numbers)[0][1:].T:
            axis = axis / max(np.linalg.norm(axis), np.finfo(float).tiny)
            distinct = np.unique((x := design @ axis).round(9))
            knots = np.quantile(distinct, [*INNER_KNOTS, KNOT_MARGIN, 1 - KNOT_MARGIN])
            room = min(len(distinct) - 2, len(x) // STEPS_PER_COLUMN - len(residuals.basis))
            if room < 1:
                continue
            columns = natural_spline(x[:, np.newaxis], knots)[:, 1 : 1 + room]
            nested = columns, np.arange(columns.shape[1]) + 1
            if (
                residuals.may_support(*nested)
                and (support := residuals.support(*nested)).is_significant()
            ):
                residuals, knots[support.size : -2] = (
                    residuals.without(columns[:, : support.size]),
                    knots[-2],
                )
                kept.append((axis, knots))
        return cls(*map(np.array, zip(*kept, strict=True))) if kept else None

    def columns(self, design: Array) -> Array:
        splines = map(natural_spline, (self.axes @ design.T)[..., None], self.knots)
        return np.hstack([spline[:, 1:] for spline in splines])
