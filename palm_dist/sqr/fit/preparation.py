"""The noise stage of a table's fit: what its design leaves of each column, and its noise."""

import operator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from palm_dist.arrays import Array
from palm_dist.engine.passes import Passes
from palm_dist.engine.slabs import Slab
from palm_dist.engine.sums import add_present
from palm_dist.nuisance.regression import Regression
from palm_dist.sqr.adjustment.design import Adjustment
from palm_dist.sqr.families import Family
from palm_dist.sqr.noise.measure import Noise, Peaks, adjusted, measure, regress_roots
from palm_dist.sqr.noise.thresholds import Thresholds
from palm_dist.sqr.solver.problem import Problem
from palm_dist.sqr.table.margins import Margins
from palm_dist.sqr.table.survey import fitted_margins

NOTEWORTHY = 1.2  # a factor on the noise's variance
STRONG = 0.6  # if chance can give a correlation this strong, the rows are too few


@dataclass(frozen=True)
class Preparation:
    """A table, as the regressions will see it.

    Attributes
    ----------
    margins, residual_margins
        Of the rows that are fitted: of each z, and with the moments that the design leaves of it.
    coefficients : (1 + q, p) or None
        Of each centred z, on a constant and the design.
    depths : (n,) or None
        Each row's depth or exposure, over their mean.
    """

    margins: Margins
    residual_margins: Margins
    coefficients: Array | None
    noise: Noise
    depths: Array | None

    @classmethod
    def of(
        cls,
        passes: Passes,
        family: Family,
        adjustment: Adjustment,
        margins: Margins | None,
        peaks: Peaks | None,
    ) -> "Preparation":
        """In one pass; or in two with a design, which the slabs carry, or without `margins`."""
        regression, centre, known = None, 0.0 if margins is None else margins.mean, margins
        if known is None:
            pending = passes.alongside("margins", partial(fitted_margins, family), add_present)
        if adjustment.width:
            fit = partial(regress_roots, passes, family, centre, adjustment.width)
            regression = passes.cached("regression", Regression, fit)
        margins = known or passes.cached("margins", Margins, pending)
        problem = Problem(family, margins, 0.0)
        problem = problem if regression is None else adjusted(problem, regression)
        depths = passes.alongside("depths", _depths, operator.add) if adjustment.has_size else None
        residual, noise = measure(passes, problem, regression, peaks)
        coefficients = None if regression is None else regression.coefficients
        return cls(margins, residual, coefficients, noise, depths and np.concatenate(depths()))

    @property
    def loadings(self) -> Array | None:
        """See `Problem`."""
        if self.coefficients is None:
            return None
        return np.asarray((self.coefficients[1:] * self.residual_margins.inverse_std).T)

    @cached_property
    def levels(self) -> Thresholds:
        width = 0 if self.coefficients is None else len(self.coefficients) - 1
        return Thresholds(self.residual_margins, self.noise, width)

    def residual_margins_of(self, part: Margins) -> Margins:
        """For some of the rows, taking the design to explain as much there as in all."""
        if self.coefficients is None:
            return part
        whole, share = self.residual_margins, part.n_rows / self.margins.n_rows
        moments = {key: getattr(whole, key) * share for key in ("squares", "cubes", "fourths")}
        return replace(part, **moments)

    def notes(self, adjustment: Adjustment, n_rows: int, names: list[str]) -> list[str]:
        """What was decided about a table of `n_rows`, whose covariates have these `names`."""
        (tau, kappa), lines = self.noise.means, []
        if adjustment.skips_empty:
            lines.append(
                f"Left out {n_rows - self.margins.n_rows:,} empty row(s), "
                "which would join every column."
            )
        if names:
            lines.append(f"Adjusted for the covariate(s) {', '.join(names)}.")
        if (cycles := adjustment.cycles) is not None:
            where = "in the rows' dates" if cycles.is_dated else "along the rows"
            lines.append(
                f"Adjusted for {cycles.describe()} {where}; cycles=False (--cycles none) turns "
                "that off."
            )
        if self.depths is not None:
            low, high = np.quantile(self.depths[self.depths > 0], [0.05, 0.95])
            fold = float(f"{high / low:.2g}")
            spread = f"which varies {fold:,g}-fold among the middle 90% of rows"
            if adjustment.depth is None:
                lines.append(f"Adjusted for the exposure, {spread}.")
            else:
                lines.append(
                    f"Adjusted for depth, {spread}; depth=False (--no-depth) turns that off."
                )
        causes = {"are autocorrelated": tau, "differ in their variance": kappa}
        if found := [cause for cause, factor in causes.items() if factor > NOTEWORTHY]:
            lines.append(
                f"The rows {' and '.join(found)}, so {self.margins.n_rows:,} count as about "
                f"{self.levels.effective_samples:,.0f} independent ones."
            )
        return lines

    def why_empty(self, alpha: float | None) -> str:
        """The reason for a graph with no edge, at the user's `alpha` or else the default."""
        levels = self.levels
        if self.margins.varies.sum() < 2:
            return "The graph is empty: fewer than two columns vary."
        if levels.alpha > STRONG:
            return (
                f"The graph is empty: too few rows. With {levels.effective_samples:,.0f} "
                f"independent ones, chance alone gives correlations up to {levels.alpha:.2f}."
            )
        if alpha is not None:
            return f"The graph is empty: no pair passes alpha={alpha:.3g}."
        return (
            "The graph is empty: nothing stands above the noise, which reaches a correlation of "
            f"{levels.alpha:.2g}, and more for rare or skewed columns."
        )


def _depths(slab: Slab) -> list[Array]:
    return [slab.aligned["depth"]]
