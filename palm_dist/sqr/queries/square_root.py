"""The `Distribution` of the Square Root families."""

import warnings
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning

from palm_dist.arrays import Array
from palm_dist.engine.passes import Passes
from palm_dist.engine.runner import Runner
from palm_dist.engine.slabs import Slab
from palm_dist.model.base import root_seed
from palm_dist.sqr.distribution import likelihood
from palm_dist.sqr.distribution.budget import BUDGETED_ROWS, USE_COPULA, affordable_sweeps
from palm_dist.sqr.distribution.conditionals import NodeConditional, RadialConditional
from palm_dist.sqr.distribution.imputer import JointImputer
from palm_dist.sqr.distribution.joint import Joint
from palm_dist.sqr.distribution.log_partition import (
    CHAINS,
    FIRST_UPDATES,
    TOL,
    LogPartition,
    affordable_updates,
    anneal,
)
from palm_dist.sqr.distribution.mean_field import closest_independent
from palm_dist.sqr.distribution.row_partitions import RowPartitions
from palm_dist.sqr.distribution.runaway import REMEDY, RunawayWarning
from palm_dist.sqr.distribution.sampling import Mixing, draw_samples, measure_mixing
from palm_dist.sqr.fit.fitter import fit_independent
from palm_dist.sqr.fit.stability import in_data_units
from palm_dist.sqr.parameters import Parameters
from palm_dist.sqr.refit.pending import Refit
from palm_dist.sqr.solver.problem import Problem
from palm_dist.sqr.table.gaps import Imputer
from palm_dist.sqr.table.rows import Rows
from palm_dist.sqr.table.survey import survey
from palm_dist.sqr.table.tiles import as_dense

# Between rows with different designs, a chain forgets its state over this many of its usual steps.
SETTLING = 12


class SquareRootDistribution:
    """Rows are drawn by Gibbs sampling, and normalised by annealing (Neal, 2001)."""

    def __init__(self, parameters: Parameters) -> None:
        self.parameters = parameters
        # By seed and settings.
        self._estimates: dict[Any, LogPartition] = {}
        if parameters.log_partition is not None:
            self._estimates["saved"] = parameters.log_partition

    @property
    def joint(self) -> Joint:
        fitted = self.parameters
        if fitted.refit is None or fitted.independent is None:
            return fitted.joint
        return fitted.refit.of(fitted.joint, fitted.independent)

    @cached_property
    def base(self) -> Joint:
        """The edgeless model from which chains start."""
        return closest_independent(self.joint, self.parameters.independent)

    @property
    def best_estimate(self) -> LogPartition | None:
        return min(
            self._estimates.values(), key=lambda e: (not e.converged, e.stderr), default=None
        )

    def sample(
        self, runner: Runner, design: Array, seed: int, burn_in: int | None, thinning: int | None
    ) -> Array:
        if burn_in is None or thinning is None:
            mixing = self.mixing(runner, seed)
            burn_in = mixing.burn_in if burn_in is None else burn_in
            if not mixing.mixed:
                warn(
                    f"The Gibbs chains did not mix: R̂ is {mixing.r_hat:.3g} after "
                    f"{2 * mixing.burn_in:,} sweeps. The model has separate modes or is nearly "
                    "singular, so the rows may not be in its proportions. Give a larger "
                    f"burn_in and thinning, or fit with a larger alpha. {USE_COPULA}"
                )
            thinning = thinning or self._thinning(mixing, design)
        effort = len(design), int(burn_in), int(thinning)
        return draw_samples(runner, self.joint, self.base, *effort, seed, design)

    def mixing(self, runner: Runner, seed: int) -> Mixing:
        return measure_mixing(runner, self.joint, self.base, seed)

    def log_partition(self, seed: int, tol: float, max_updates: float) -> LogPartition:
        joint, key = self.joint, (seed, tol, max_updates)
        if key not in self._estimates:
            if (exact := joint.exact_log_partition()) is not None:
                self._estimates[key] = LogPartition(exact)
            else:
                with Runner() as runner:
                    self._estimates[key] = anneal(runner, joint, self.base, tol, max_updates, seed)
        return self._with_warnings(self._estimates[key])

    def log_density(self, passes: Passes) -> Array:
        return likelihood.log_likelihoods(passes, self.joint, self._log_partitions())

    def gain(self, passes: Passes) -> Array:
        if (alone := self.parameters.independent) is None:
            family = self.parameters.joint.family
            problem = Problem(family, survey(passes, family).margins, 1e-6)
            alone = in_data_units(problem, fit_independent(problem))
        partitions: float | RowPartitions = float(alone.node_log_partitions().sum())
        if alone.effects is not None:
            partitions = RowPartitions(alone, alone, np.empty(0), np.empty(0))
        baseline = likelihood.log_likelihoods(passes, alone, partitions)
        return np.asarray(self.log_density(passes) - baseline)

    def pseudo_log_density(self, passes: Passes) -> float:
        return likelihood.mean_pseudo_likelihood(passes, self.joint)

    def conditional(self, passes: Passes, node: int) -> Any:
        joint = self.joint
        eta1, eta2 = float(joint.diagonal[node]), likelihood.fields(passes, joint, node)
        return NodeConditional(joint.family, eta1, eta2, float(joint.centre[node]))

    def radial_conditional(self, direction: ArrayLike) -> RadialConditional:
        return RadialConditional(self.joint, direction)

    def imputer(self) -> Imputer:
        base = self.base
        return JointImputer(self.joint, base.family.moments(base.diagonal, base.theta).mean)

    def residuals(self) -> Callable[[Slab], Array]:
        return partial(_residuals, self.parameters.regressions)

    def _thinning(self, mixing: Mixing, design: Array) -> int:
        """What the pilot asks for, as far as the budget goes."""
        wanted = mixing.thinning * (SETTLING if design.size else 1)
        most = max(SETTLING, affordable_sweeps(self.joint) // min(len(design), BUDGETED_ROWS))
        if mixing.mixed and most < mixing.thinning * (SETTLING**0.5 if design.size else 1):
            warn(
                f"The Gibbs chains mix slowly: rows should be {wanted:,} sweeps apart, and will be "
                f"{most:,}, so each resembles the last. Give a larger thinning. {USE_COPULA}"
            )
        return min(wanted, most)

    def _log_partitions(self) -> float | RowPartitions:
        """What normalises the joint's log weights: a number, or with covariates one per row."""
        if self.parameters.joint.effects is not None:
            return self._row_partitions
        if best := self.best_estimate:
            return self._with_warnings(best).value
        return self.log_partition(root_seed(0), TOL, affordable_updates(self.joint, TOL)).value

    @cached_property
    def _row_partitions(self) -> RowPartitions:
        left = limit = affordable_updates(self.joint, TOL)  # which all the anchors share

        def annealed(joint: Joint, independent: Joint) -> float | None:
            nonlocal left
            if left <= 0:
                return None
            base = closest_independent(joint, independent)
            with Runner() as runner:
                found = anneal(runner, joint, base, TOL, limit, root_seed(0))
            # The first run costs next to nothing, however many sweeps a small joint makes of it.
            left -= max(found.n_steps * CHAINS * joint.linked.sum() - FIRST_UPDATES, 0)
            return self._with_warnings(found).value

        adjustment, independent = self.parameters.adjustment, self.parameters.independent
        assert independent is not None  # only a fit gives effects
        typical = adjustment.typical_design(len(adjustment.typical), np.random.default_rng(0))
        return RowPartitions.of(self.joint, independent, typical, annealed)

    def _with_warnings(self, found: LogPartition) -> LogPartition:
        warn_of_runaway(self.parameters)
        if not found.converged:
            warn(
                f"The log-partition could not be pinned down: after {found.n_steps:,} annealing "
                f"steps its standard error is {found.stderr:.2g}, from an effective "
                f"{found.effective_sample_size:.0f} chains, and it may be too low by more. Call "
                f"log_partition with a larger max_updates, or use pseudo_score. {USE_COPULA}"
            )
        return found


class GaussianDistribution(SquareRootDistribution):
    """A refitted Gaussian joint, whose draws are exact."""

    def sample(
        self, runner: Runner, design: Array, seed: int, burn_in: int | None, thinning: int | None
    ) -> Array:
        assert isinstance(self.parameters.refit, Refit)
        return self.parameters.refit.normal_rows(runner, self.joint, design, seed)


def warn_of_runaway(parameters: Parameters) -> None:
    if len(nodes := parameters.runaway):
        names = ", ".join(parameters.axis.describe(int(s)) for s in nodes[:3])
        warn(
            f"The model has a runaway mode far from the data, in {len(nodes)} variable(s) "
            f"such as {names}. Its samples and likelihoods say little about the data. {REMEDY}",
            RunawayWarning,
        )


def warn(message: str, category: type[Warning] = ConvergenceWarning) -> None:
    warnings.warn(message, category, stacklevel=4)


def _residuals(regressions: Joint, slab: Slab) -> Array:
    """z − E[z | the rest], under the nodes' own regressions."""
    z = regressions.family.root(np.asarray(as_dense(slab.values), np.float64))
    eta2 = regressions.theta + z @ regressions.coupling.T
    if regressions.effects is not None:
        eta2 += Rows.of(slab).design @ regressions.effects.T
    return np.asarray(z - regressions.family.moments(regressions.diagonal, eta2).mean)
