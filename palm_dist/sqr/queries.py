"""The questions that a fitted or given Square Root model answers."""

import warnings
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from palm_dist.arrays import Array
from palm_dist.engine.passes import Passes
from palm_dist.engine.runner import Runner
from palm_dist.errors import InputError, require_count, require_positive
from palm_dist.io.axes.dates import local_days
from palm_dist.model.base import GraphicalModel, root_seed
from palm_dist.sqr import likelihood
from palm_dist.sqr.copula.law import CopulaConditional
from palm_dist.sqr.distribution.conditionals import NodeConditional, RadialConditional
from palm_dist.sqr.distribution.joint import Joint
from palm_dist.sqr.distribution.log_partition import LogPartition, anneal
from palm_dist.sqr.distribution.mean_field import closest_independent
from palm_dist.sqr.distribution.runaway import REMEDY, RunawayWarning
from palm_dist.sqr.distribution.sampling import Mixing, draw_samples, measure_mixing
from palm_dist.sqr.drivers.survey import survey
from palm_dist.sqr.fit.fitter import fit_independent
from palm_dist.sqr.fit.symmetrise import in_data_units
from palm_dist.sqr.fit.validation import open_table
from palm_dist.sqr.gaps import by_row
from palm_dist.sqr.parameters import Parameters
from palm_dist.sqr.refit.pending import Refit
from palm_dist.sqr.row_partitions import RowPartitions
from palm_dist.sqr.solver.problem import Problem

# Between rows with different designs, a chain forgets its state over this many of its usual steps.
SETTLING = 12
LOG_PARTITION_TOL, MAX_UPDATES = 0.05, 2e9

MOST_SWEEPS = 10**8  # before or between rows: thousands of times what slowly mixing chains take


class SquareRootDistribution(GraphicalModel):
    """The methods of `SquareRootGraphicalModel` that use its parameters and fit nothing.

    A model that was fitted with `covariates` or an `exposure` needs them for new rows, unless it
    can find the covariates by name. A depth that it estimated, it estimates again.
    """

    _parameters: Parameters

    def conditional(
        self, X: Any, column: Any, *, covariates: Any = None, exposure: Any = None
    ) -> NodeConditional | CopulaConditional:
        """The law of one variable given the others, in each row of `X` (n, p).

        `column` is a label, or else a position. That column of `X` is not used, and may hold NaN.
        """
        joint, node = self._law(), self._position(column)
        with Runner() as runner:
            passes = self._passes(runner, X, covariates, exposure, node)
            if (copula := self._parameters.copula) is not None:
                latent = by_row(
                    passes, "conditional", joint.family, partial(copula.conditional, node)
                )
                return CopulaConditional(copula, node, *latent.T)
            eta2 = likelihood.fields(passes, joint, node)
        return NodeConditional(
            joint.family, float(joint.diagonal[node]), eta2, float(joint.centre[node])
        )

    def radial_conditional(self, direction: ArrayLike) -> RadialConditional:
        """The law of the scale r in x = r·v, where v is `direction` (p,) over its ℓ1 norm."""
        joint = self._law()
        if self._parameters.cells is not None:
            raise InputError(
                "The copula has no radial conditional. Give another family, such as 'poisson'."
            )
        if isinstance(direction, pd.Series):
            self._require_same_axes(
                open_table(pd.DataFrame([direction.to_numpy()], columns=direction.index))
            )
        return RadialConditional(joint, direction)

    def mixing(self, random_state: Any = 0) -> Mixing:
        """Run the pilot chains from which `sample` takes its burn-in and thinning."""
        joint = self._law()
        if self._parameters.cells is not None:
            return Mixing(1.0, 1.0, 0)
        with Runner() as runner:
            return measure_mixing(runner, joint, self._parameters.base, root_seed(random_state))

    def sample(
        self,
        n_samples: int = 1,
        random_state: Any = None,
        *,
        covariates: Any = None,
        exposure: Any = None,
        burn_in: int | None = None,
        thinning: int | None = None,
    ) -> Array:
        """Draw rows, (n_samples, p). One seed gives one result everywhere.

        Parameters
        ----------
        covariates, exposure
            One for each row, or one for all. An estimated depth is given in the unit of `depth_`.
            By default they are drawn from those of the training rows.
        burn_in, thinning
            The sweeps before a chain's first row, and between its rows. By default they come from
            `mixing`, and a `ConvergenceWarning` says if the chains did not mix. Gaussian and
            copula draws are exact, and need neither.
        """
        joint, seed = self._joint(), root_seed(random_state)
        require_count("n_samples", n_samples)
        require_count("burn_in", 0 if burn_in is None else burn_in, least=0, most=MOST_SWEEPS)
        require_count("thinning", 1 if thinning is None else thinning, most=MOST_SWEEPS)
        self._warn_of_runaway()
        with Runner() as runner:
            needed = 24 * int(n_samples) * len(joint.theta) / runner.workers
            runner.require_memory(needed, f"Drawing {n_samples:,} rows", "Draw them in batches.")
            design = self._sampled_design(int(n_samples), seed, covariates, exposure)
            rows = self._draw(runner, design, seed, burn_in, thinning)
        if joint.family.may_run_away and not len(self._parameters.runaway) and exposure is None:
            largest, seen = rows.sum(axis=1).max(), self._parameters.largest_total
            if largest > 10 * max(seen, 1):
                _warn(
                    f"The model has a runaway mode: a sampled row adds up to {largest:,}, and no "
                    f"row of the data to more than {seen:,.0f}. {REMEDY}",
                    RunawayWarning,
                )
        return rows

    def log_partition(
        self,
        random_state: Any = 0,
        *,
        tol: float = LOG_PARTITION_TOL,
        max_updates: float = MAX_UPDATES,
    ) -> LogPartition:
        """A(θ, Φ), with its standard error. It is exact for the Gaussian and for isolated nodes.

        Annealing runs grow until the standard error is within `tol`. If that would take more than
        `max_updates` node updates in one run, a `ConvergenceWarning` says so. With covariates, it
        is that of the average design.
        """
        joint, seed = self._law(), root_seed(random_state)
        require_positive("tol", tol)
        require_positive("max_updates", max_updates)
        key, known = (seed, tol, max_updates), self._parameters.estimates
        if key not in known:
            if (exact := joint.exact_log_partition()) is not None:
                known[key] = LogPartition(exact)
            else:
                with Runner() as runner:
                    known[key] = anneal(
                        runner, joint, self._parameters.base, tol, max_updates, seed
                    )
        return self._with_warnings(known[key])._replace(value=known[key].value + joint.offset)

    def score(
        self, X: Any, y: None = None, *, covariates: Any = None, exposure: Any = None
    ) -> float:
        """The mean log-likelihood of the rows of `X`."""
        return float(self.score_samples(X, covariates=covariates, exposure=exposure).mean())

    def score_samples(self, X: Any, *, covariates: Any = None, exposure: Any = None) -> Array:
        """The log-likelihood of each row, (n,), under the best `log_partition` found so far.

        It is conditional on the row's covariates and depth.
        """
        with Runner() as runner:
            passes = self._passes(runner, X, covariates, exposure)
            if (copula := self._parameters.copula) is not None:
                return by_row(passes, "score", self._joint().family, copula.log_likelihood)
            return likelihood.log_likelihoods(passes, self._law(), self._log_partitions(runner))

    def relative_likelihood(self, X: Any, *, covariates: Any = None, exposure: Any = None) -> float:
        """exp of the mean gain in log-likelihood over the independent model; above 1 is better.

        The independent model is this family's, with no edges but the same covariates. It is fitted
        to the training data, or to `X` if the parameters were given.
        """
        joint, alone = self._law(), self._parameters.independent
        with Runner() as runner:
            passes = self._passes(runner, X, covariates, exposure)
            if (copula := self._parameters.copula) is not None:
                return _exp_of_mean(by_row(passes, "score", joint.family, copula.gain))
            if alone is None:
                problem = Problem(joint.family, survey(passes, joint.family).margins, self.tol)
                alone = in_data_units(problem, fit_independent(problem))
            partitions: float | RowPartitions = float(alone.node_log_partitions().sum())
            if alone.effects is not None:
                partitions = RowPartitions(alone, alone, np.empty(0), np.empty(0))
            baseline = likelihood.log_likelihoods(passes, alone, partitions)
            scores = likelihood.log_likelihoods(passes, joint, self._log_partitions(runner))
        return _exp_of_mean(scores - baseline)

    def pseudo_score(self, X: Any, *, covariates: Any = None, exposure: Any = None) -> float:
        """The mean over rows of Σ_s log Pr(x_s | the rest). It needs no log-partition."""
        with Runner() as runner:
            passes = self._passes(runner, X, covariates, exposure)
            if (copula := self._parameters.copula) is not None:
                return float(
                    by_row(
                        passes, "pseudo-score", self._joint().family, copula.pseudo_likelihood
                    ).mean()
                )
            return likelihood.mean_pseudo_likelihood(passes, self._law())

    def _joint(self) -> Joint:
        check_is_fitted(self, "phi_")
        return self._parameters.joint

    def _law(self) -> Joint:
        check_is_fitted(self, "phi_")
        return self._parameters.law

    def _passes(
        self, runner: Runner, X: Any, covariates: Any, exposure: Any, without: int | None = None
    ) -> Passes:
        """Over new rows, with their design. Depth and phase are estimated `without` that column."""
        source = open_table(self._open_new(X, covariates, exposure))
        self._require_same_axes(source)
        adjustment = self._parameters.adjustment
        if adjustment.exposure_unit is None and "exposure" in source.aligned:
            raise InputError("The model was fitted without an exposure, so it takes none.")
        if adjustment.exposure_unit is not None and "exposure" not in source.aligned:
            raise InputError("The model was fitted with an exposure. Give it for these data.")
        if adjustment.calendar is not None and adjustment.rhythm is None:
            source = source.aligning(days=local_days(source.axes[0].labels))
        passes = Passes(source, runner)
        if adjustment.mixing is None:
            return passes
        if adjustment.rhythm is not None:
            passes = adjustment.rhythm.with_waves(passes, without)
        return passes.derived(partial(adjustment.attach_new, without=without))

    def _sampled_design(self, count: int, seed: int, covariates: Any, exposure: Any) -> Array:
        given, rng = self._design_for(covariates, count), np.random.default_rng([seed, 2])
        return self._parameters.adjustment.typical_design(count, rng, given, exposure)

    def _draw(
        self,
        runner: Runner,
        design: Array,
        seed: int,
        burn_in: int | None = None,
        thinning: int | None = None,
    ) -> Array:
        """A row for each of `design` (n, q)."""
        joint, fitted = self._law(), self._parameters
        if fitted.copula is not None:
            return fitted.copula.sample(runner, design, seed)
        if isinstance(fitted.refit, Refit) and fitted.has_exact_draws:
            return fitted.refit.normal_rows(runner, design, seed)
        if burn_in is None or thinning is None:
            mixing = measure_mixing(runner, joint, self._parameters.base, seed)
            burn_in = mixing.burn_in if burn_in is None else burn_in
            thinning = thinning or mixing.thinning * (SETTLING if design.size else 1)
            if not mixing.mixed:
                _warn(
                    f"The Gibbs chains did not mix: R̂ is {mixing.r_hat:.3g} after "
                    f"{2 * mixing.burn_in:,} sweeps. The model has separate modes or is nearly "
                    "singular, so the rows may not be in its proportions. Give a larger "
                    "burn_in and thinning, or fit with a larger alpha."
                )
        effort = len(design), int(burn_in), int(thinning)
        return draw_samples(runner, joint, self._parameters.base, *effort, seed, design)

    def _log_partitions(self, runner: Runner) -> float | RowPartitions:
        """What normalises the joint's log weights: a number, or with covariates one per row."""
        fitted = self._parameters
        if fitted.joint.effects is None or fitted.independent is None:
            if best := fitted.best_estimate:
                return self._with_warnings(best).value
            self.log_partition()
            return next(iter(fitted.estimates.values())).value

        def annealed(joint: Joint, independent: Joint) -> float:
            base = closest_independent(joint, independent)
            found = anneal(runner, joint, base, LOG_PARTITION_TOL, MAX_UPDATES, root_seed(0))
            return self._with_warnings(found).value

        if not fitted.row_partitions:
            adjustment = fitted.adjustment
            typical = adjustment.typical_design(len(adjustment.typical), np.random.default_rng(0))
            fitted.row_partitions.append(
                RowPartitions.of(fitted.law, fitted.independent, typical, annealed)
            )
        return fitted.row_partitions[0]

    def _position(self, column: Any) -> int:
        axis = self.axes_[0]
        matches = np.flatnonzero(pd.Index(axis.labels_or_positions()).isin([column]))
        if len(matches) == 1:
            return int(matches[0])
        if isinstance(column, int | np.integer) and -axis.size <= column < axis.size:
            return int(column) % axis.size
        count = "several columns" if len(matches) else "no column"
        raise InputError(f"The model has {count} {column!r}. Give a label or a position.")

    def _warn_of_runaway(self) -> None:
        if len(nodes := self._parameters.runaway):
            names = ", ".join(self.axes_[0].describe(int(s)) for s in nodes[:3])
            _warn(
                f"The model has a runaway mode far from the data, in {len(nodes)} variable(s) "
                f"such as {names}. Its samples and likelihoods say little about the data. {REMEDY}",
                RunawayWarning,
            )

    def _with_warnings(self, found: LogPartition) -> LogPartition:
        self._warn_of_runaway()
        if not found.converged:
            _warn(
                f"The log-partition could not be pinned down: after {found.n_steps:,} annealing "
                f"steps its standard error is {found.stderr:.2g}, from an effective "
                f"{found.effective_sample_size:.0f} chains, and it may be too low by more. Call "
                "log_partition with a larger max_updates, or use pseudo_score."
            )
        return found


def _exp_of_mean(values: Array) -> float:
    with np.errstate(over="ignore"):
        return float(np.exp(values.mean()))


def _warn(message: str, category: type[Warning] = ConvergenceWarning) -> None:
    warnings.warn(message, category, stacklevel=3)
