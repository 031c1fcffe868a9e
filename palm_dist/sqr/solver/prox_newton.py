"""Proximal Newton with working sets, for a block of nodes in lockstep.

The method is that of Lee, Sun and Saunders (2014), with working sets that grow as in Johnson and
Guestrin (2015).

The solver sees data only by yielding one request per round. The answer is a local computation when
the rows fit a worker, and a pass over row chunks when they do not. In a round each unfinished node

1. is evaluated at its trial point, and shortens its step if the objective has not dropped;
2. otherwise moves there, and takes the Newton step on its working set;
3. when it is time, scans the gradient of all columns, and stops or renews its working set.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from palm_dist.arrays import Array
from palm_dist.penalties import is_l1
from palm_dist.sqr.solver.line_search import accept_trials, plan_trials, working_residuals
from palm_dist.sqr.solver.newton_step import newton_steps
from palm_dist.sqr.solver.penalty import SlopePenalty
from palm_dist.sqr.solver.problem import (
    CURVATURE,
    NODE_TERMS,
    DerivativeRequest,
    Derivatives,
    Problem,
    Regressions,
    Scan,
    SolverCoroutine,
)
from palm_dist.sqr.solver.screening import Screening, joined
from palm_dist.sqr.solver.state import SolverState

HESSIAN_ENTRIES = 2**22  # per round; nodes beyond this wait their turn
ADMITTED = 12  # the least number of columns that may join at once
SHORTEST_STEP = 1e-12  # a node whose line search gets here is stuck
FLATTENING = 0.75  # the share of the way to a = 0 that one step may go
# The next scan waits until the working set's residual is this share of the last scan's violation.
RESCAN_SHARE = 0.3
# A scan made far from the optimum overstates little, so the next need not wait for a residual
# below the second of these.
FAR_RESIDUAL, RESCAN_FLOOR = 0.01, 0.003
# In rows with more non-zeros a scan costs more than a round, so it waits for the set's optimum.
CHEAP_SCAN = 200
REWEIGHTINGS, REWEIGHTING_ROUNDS = 40, 30  # per round, and the rounds that have so many

# What may change besides c, a and γ: any β, those in the working set, or none.
Scope = Literal["all", "support", "node terms"]


@dataclass(frozen=True)
class NodeSolver:
    """`watch` is told of each round, and `observe` of the points that it accepted.

    Its arguments are their positions in the block and among the `Derivatives`.
    """

    problem: Problem
    penalty: SlopePenalty = SlopePenalty(0.0)  # noqa: RUF009 (immutable)
    scope: Scope = "all"
    watch: Callable[[SolverState], None] = lambda state: None
    observe: Callable[[SolverState, Array, Derivatives, Array], None] = lambda *_: None

    def solve(
        self, block: Regressions, ceiling: Array | None = None
    ) -> SolverCoroutine[SolverState]:
        state = SolverState.begin(self.problem, block, ceiling)
        while len(state.live) and (yield from self._advance(state)):
            state.record(self.penalty.value(state.block))
            self.watch(state)
        return state

    def _advance(self, state: SolverState) -> SolverCoroutine[bool]:
        """Make one round, unless the data may not be read again."""
        free = state.block.sizes[state.live]
        if self.scope == "node terms":
            free[:] = state.block.n_covariates
        turn = max(1, np.count_nonzero(np.cumsum(free**2) <= HESSIAN_ENTRIES))
        live, waiting, free = state.live[:turn], state.live[turn:], free[:turn]
        trial = state.block[live]
        trial.values[:] += state.length[live, None] * state.step[live]
        if (answer := (yield DerivativeRequest(trial, free, self.scope == "all"))) is None:
            return False
        derivatives, scan = self.with_prior(trial, answer[0]), answer[1]
        passed = accept_trials(
            live,
            (trial.values, derivatives.loss),
            self.problem.accuracy,
            (state.block.values, state.loss),
            (state.weights, state.predicted_change, state.length),
        )
        if len(moved := passed.nonzero()[0]):
            self._move(state, live[moved], moved, trial[moved], derivatives, scan)
        state.rounds[live] += 1
        goes_on = (state.length > SHORTEST_STEP) & np.isfinite(state.loss) & ~state.converged
        goes_on &= state.rounds < self.problem.max_rounds
        state.live = np.concatenate([live[goes_on[live]], waiting])
        return True

    def with_prior(self, block: Regressions, found: Derivatives) -> Derivatives:
        if not block.n_covariates:
            return found
        precisions = self.problem.prior(block)
        rows, slots = np.nonzero(np.arange(precisions.shape[1]) < found.free[:, None])
        places, ridge = NODE_TERMS + slots, precisions[rows, slots]
        values = block.values[rows, places]
        gradient, hessians = found.gradient.copy(), found.hessians.copy()
        gradient[rows, places] += ridge * values
        hessians[found.starts[rows] + places * (NODE_TERMS + found.free[rows] + 1)] += ridge
        loss = found.loss + np.bincount(rows, ridge * values**2, len(found.loss)) / 2
        return replace(found, loss=loss, gradient=gradient, hessians=hessians)

    def _move(
        self,
        state: SolverState,
        at: Array,
        moved: Array,
        block: Regressions,
        found: Derivatives,
        scan: Scan,
    ) -> None:
        self.observe(state, at, found, moved)
        tol, starts = self.problem.tol, found.starts[moved]
        state.variance[at] = variance = np.maximum(found.hessians[starts], 1e-300)
        state.h_ca_over_h_cc[at] = (
            found.hessians[starts + NODE_TERMS + found.free[moved]] / variance
        )
        state.residual[at] = residual = self._plan_step(state, at, block, found, moved)
        if self.scope != "all":
            state.converged[at] = residual <= tol
            return
        is_cheap = found.correlations is None
        due = (residual <= np.maximum(state.scan_below[at], tol)) | (not is_cheap)
        if due.any():
            at, residual = at[due], residual[due]
            screen = Screening(self.penalty, state.block[at], ADMITTED * (1 if is_cheap else 4))
            if self.problem.loadings is not None:
                in_effects = found.gradient[moved[due], NODE_TERMS:][:, : block.n_covariates]
                screen = replace(screen, pending=(in_effects, self.problem.loadings))
            violation, candidates, merit = joined(scan(moved[due], screen))
            if (stale := violation > tol).any():
                state.admit(at[stale], candidates[stale], merit[stale], screen.quota)
            state.residual[at] = np.maximum(residual, violation)
            state.converged[at] = state.residual[at] <= tol
            floor = np.where((residual > FAR_RESIDUAL) & (violation > 0), RESCAN_FLOOR, 0.0)
            margins = self.problem.margins
            may_hurry = margins.density * len(margins.mean) <= CHEAP_SCAN
            state.scan_below[at] = may_hurry * np.maximum(RESCAN_SHARE * violation, floor)

    def _plan_step(
        self, state: SolverState, at: Array, block: Regressions, found: Derivatives, moved: Array
    ) -> Array:
        """Set the next trials of the nodes `at`, and return their residuals on the working sets."""
        family = self.problem.family
        curvature, weights_at = block.values[:, CURVATURE], self.penalty.tangent(block)
        rises = state.ceiling[at] - curvature
        if not family.curved:
            rises[:] = np.nan
        elif not family.always_normalisable:
            # The loss blows up near a = 0, which Newton's model cannot see.
            rises = np.minimum(rises, -FLATTENING * curvature)
        gradient, step = found.gradient[moved], np.zeros(block.values.shape)
        weights = weights_at(block.values)
        residual = working_residuals(block.values, gradient, weights, rises)
        # Inner errors of the residual's square keep Newton's quadratic convergence.
        precisions = np.maximum(np.minimum(residual, 0.1) ** 2 / 100, self.problem.tol / 20)
        model = found.hessians, found.starts[moved], found.free[moved], gradient, block.values
        newton_steps(*model, weights, rises, precisions, step)
        # SCAD and MCP: let the weights settle on the quadratic model, which reads no data. A node
        # that lingers goes on with one reweighting per round, which cannot raise its objective.
        if not is_l1(self.penalty.shape) and state.rounds[at].max() < REWEIGHTING_ROUNDS:
            shares, change = np.ones_like(weights), np.zeros_like(weights)
            for _ in range(REWEIGHTINGS):
                last, change = change, weights_at(block.values + step) - weights
                if not (due := (np.abs(change) > precisions[:, None]).any(axis=1)).any():
                    break
                shares[change * last < 0] /= 2  # the weights of a convex penalty can overshoot
                weights[due] = np.maximum(weights + shares * change, 0.0)[due]
                by_node = [part[due] for part in (*model[1:], weights, rises, precisions, step)]
                newton_steps(found.hessians, *by_node)
                step[due] = by_node[-1]
        jumps = np.zeros(weights.shape)
        if family.discrete:
            jumps[:, block.n_covariates :] = self.problem.jumps(block)
        plan_trials(
            at,
            (block.values, gradient, weights, step),
            jumps,
            (state.step, state.weights, state.predicted_change, state.length, state.rounds),
        )
        return residual
