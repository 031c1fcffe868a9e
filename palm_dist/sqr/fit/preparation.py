"""What is learnt about a table before any regression: its drivers, its margins and its noise."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from palm_dist.arrays import Array
from palm_dist.engine.passes import Passes
from palm_dist.errors import InputError
from palm_dist.io.store.checkpoint import Checkpoint
from palm_dist.sqr.design.margins import Margins
from palm_dist.sqr.drivers.adjustment import Adjustment, KnownCycles
from palm_dist.sqr.drivers.depth import FEWEST_COLUMNS
from palm_dist.sqr.drivers.survey import sample_positions, survey
from palm_dist.sqr.families import Family
from palm_dist.sqr.noise.levels import Levels
from palm_dist.sqr.noise.measure import Noise, Projection, measure, project, with_cycles
from palm_dist.sqr.schedule.snapshots import picked
from palm_dist.sqr.schedule.task_graph import PassBudget
from palm_dist.sqr.solver.problem import Problem

NOTEWORTHY = 1.2  # a factor on the noise's variance
STRONG = 0.6  # if chance can give a correlation this strong, the rows are too few

# The keys of a checkpoint's snapshots.
_PROJECTION = ("gram", "products", "depths")
_MARGINS = (
    "n_rows",
    "mean",
    "squares",
    "cubes",
    "fourths",
    "lowest",
    "highest",
    "n_nonzero",
    "largest_total",
)
_NOISE = ("spectral", "by_design", "by_row", "cyclic", "periods")


@dataclass(frozen=True)
class Preparation:
    """A table, as the regressions will see it.

    Attributes
    ----------
    margins, residual_margins
        Of the rows that are fitted: of each z, and with the moments that the design leaves of it.
    loadings
        See `Problem`.
    depths : (n,) or None
        Each row's depth or exposure, over their mean.
    """

    adjustment: Adjustment
    margins: Margins
    residual_margins: Margins
    loadings: Array | None
    noise: Noise
    depths: Array | None

    @classmethod
    def of(
        cls,
        budget: PassBudget,
        family: Family,
        depth: bool | str,
        cycles: KnownCycles,
        checkpoint: Checkpoint,
    ) -> tuple["Preparation", Passes]:
        """In two passes, or three with a design. Also returns the passes whose slabs carry it."""
        if saved := checkpoint.load("drivers"):
            adjustment, margins = Adjustment.from_plain(saved[0]), Margins(**saved[1])
        else:
            adjustment, margins = learn_drivers(budget.passes, family, depth, cycles)
            checkpoint.save("drivers", [adjustment.to_plain(), picked(margins, _MARGINS)])
        budget = replace(budget, passes=adjusted(budget.passes, adjustment))
        return cls.measured(budget, family, adjustment, margins, checkpoint), budget.passes

    @classmethod
    def measured(
        cls,
        budget: PassBudget,
        family: Family,
        adjustment: Adjustment,
        margins: Margins,
        checkpoint: Checkpoint | None = None,
    ) -> "Preparation":
        """From passes whose slabs carry the design already."""
        checkpoint, projection = checkpoint or Checkpoint(None, {}), None
        problem, noise = Problem(family, margins, 0.0), Noise.assumed(len(margins.mean))
        if adjustment.width:
            problem = replace(problem, loadings=np.zeros((len(margins.mean), adjustment.width)))
            if saved := checkpoint.load("projection"):
                projection = Projection(**saved)
            elif not budget.is_spent:
                projection = project(budget.passes, problem)
                checkpoint.save("projection", picked(projection, _PROJECTION))
        problem = problem if projection is None else projection.applied_to(problem)
        residual = problem.margins
        if saved := checkpoint.load("noise"):
            residual, noise = Margins(**saved[0]), Noise(**saved[1])
        elif not budget.is_spent:
            residual, noise = measure(budget.passes, problem, projection)
            if noise.periods.size and not budget.is_spent:
                noise = with_cycles(budget.passes, problem, projection, noise)
            checkpoint.save("noise", [picked(residual, _MARGINS), picked(noise, _NOISE)])
        depths = None if projection is None else projection.depths
        return cls(adjustment, margins, residual, problem.loadings, noise, depths)

    @cached_property
    def levels(self) -> Levels:
        return Levels(self.residual_margins, self.noise, self.adjustment.width)

    def residual_margins_of(self, part: Margins) -> Margins:
        """For some of the rows, taking the design to explain as much there as in all."""
        if self.loadings is None:
            return part
        whole, share = self.residual_margins, part.n_rows / self.margins.n_rows
        moments = {key: getattr(whole, key) * share for key in ("squares", "cubes", "fourths")}
        return replace(part, **moments)

    def notes(self, n_rows: int, names: list[str]) -> list[str]:
        """What was decided about a table of `n_rows`, whose covariates have these `names`."""
        adjustment, (tau, kappa), lines = self.adjustment, self.noise.means, []
        if adjustment.skips_empty:
            lines.append(
                f"Left out {n_rows - self.margins.n_rows:,} empty row(s), "
                "which would join every column."
            )
        if names:
            lines.append(f"Adjusted for the covariate(s) {', '.join(names)}.")
        if adjustment.rhythm is not None:
            periods = ", ".join(f"{period:.3g}" for period in adjustment.rhythm.periods)
            lines.append(f"Adjusted for cycles along the rows, which repeat every {periods}.")
        elif adjustment.calendar is not None:
            lines.append(f"Adjusted for {adjustment.calendar.describe()} in the rows' dates.")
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
        if self.noise.cyclic.size:
            lines.append(
                f"The rows repeat every {self.noise.periods[0]:.3g}, so the columns that follow "
                "this cycle need more to be joined. Dates or covariates that explain it would "
                "show weaker edges."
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


def adjusted(passes: Passes, adjustment: Adjustment) -> Passes:
    """Passes over the training data, whose slabs carry the whole design."""
    if not adjustment.changes_rows:
        return passes
    return passes.derived(
        adjustment.attach, passes.nbytes + 8 * len(passes.source) * adjustment.width
    )


def learn_drivers(
    passes: Passes, family: Family, depth: bool | str, cycles: KnownCycles, is_curved: bool = False
) -> tuple[Adjustment, Margins]:
    source, (n, p) = passes.source, passes.source.shape
    may_count = not (family.signed or family.binary)
    seeks_depth = may_count and (depth is True or (bool(depth) and p >= FEWEST_COLUMNS))
    positions = sample_positions(n, p) if seeks_depth or source.aligned else np.empty(0, int)
    found = survey(passes, family, positions)
    skips_empty = bool(depth) and found.has_failed_rows(family)
    margins = found.filled if skips_empty and found.filled else found.margins
    sample = found.sample
    has_counts = seeks_depth and (family.discrete or bool((sample == np.rint(sample)).all()))
    if depth is True and not (has_counts and "exposure" not in source.aligned):
        raise InputError(
            "depth=True estimates each row's depth from its counts, so it needs whole numbers, the "
            "poisson, exponential or copula family, and no exposure."
        )
    if not len(positions):
        return replace(Adjustment.none(), skips_empty=skips_empty), margins
    roots = family.root(sample)
    depth = has_counts and depth
    adjustment = Adjustment.learn(source, positions, roots, depth, cycles, skips_empty, is_curved)
    return adjustment, margins
