"""Proximal Newton with working sets, for a block of nodes in lockstep.

The solver sees data only by yielding one request per round. The answer is a local computation when
the rows fit a worker, and a pass over row chunks when they do not. In a round each unfinished node

1. is evaluated at its trial point, and shortens its step if the objective has not dropped;
2. otherwise moves there, and takes the Newton step on its working set;
3. when it is time, scans the gradient of all columns, and stops or renews its working set.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from palm_dist.arrays import Array
from palm_dist.penalties import is_l1
from palm_dist.sqr.design.matrix import Problem
from palm_dist.sqr.solver.line_search import accept_trials, plan_trials, working_residuals
from palm_dist.sqr.solver.newton_step import newton_steps
from palm_dist.sqr.solver.penalty import SlopePenalty
from palm_dist.sqr.solver.problem import (
    CURVATURE,
    OWN,
    Asking,
    Derivatives,
    Regressions,
    Request,
    Scan,
)
from palm_dist.sqr.solver.state import Search

HESSIAN_ENTRIES = 2**22  # per round; nodes beyond this wait their turn
NEARLY = 0.85  # a column joins the working set from this share of its threshold
ADMITTED = 12  # the least number of columns that may join at once

# What may change besides c and a: any β, those in the working set, or none.
Scope = Literal["all", "support", "own"]


@dataclass(frozen=True)
class NodeSolver:
    problem: Problem
    penalty: SlopePenalty = SlopePenalty(0.0)  # noqa: RUF009 (immutable)
    scope: Scope = "all"
    watch: Callable[[Search], None] = lambda search: None

    def solve(self, block: Regressions, ceiling: Array | None = None) -> Asking[Search]:
        search = Search.begin(self.problem, block, ceiling)
        while len(search.live):
            yield from self._advance(search)
            search.record(self.penalty.value(search.block))
            self.watch(search)
        return search

    def _advance(self, search: Search) -> Asking[None]:
        free = search.block.sizes[search.live] * (self.scope != "own")
        turn = max(1, np.count_nonzero(np.cumsum(free**2) <= HESSIAN_ENTRIES))
        live, waiting, free = search.live[:turn], search.live[turn:], free[:turn]
        trial = search.block[live]
        trial.values[:] += search.length[live, None] * search.step[live]
        derivatives, scan = yield Request(trial, free, self.scope == "all")
        passed = accept_trials(
            live,
            (trial.values, derivatives.loss),
            self.problem.accuracy,
            (search.block.values, search.loss),
            (search.weights, search.promise, search.length),
        )
        if len(moved := passed.nonzero()[0]):
            self._move(search, live[moved], moved, trial[moved], derivatives, scan)
        search.rounds[live] += 1
        goes_on = (search.length > 1e-12) & np.isfinite(search.loss) & ~search.converged
        goes_on &= search.rounds < self.problem.max_rounds
        search.live = np.concatenate([live[goes_on[live]], waiting])

    def _move(
        self,
        search: Search,
        at: Array,
        moved: Array,
        block: Regressions,
        found: Derivatives,
        scan: Scan,
    ) -> None:
        tol, starts = self.problem.tol, found.starts[moved]
        search.variance[at] = variance = np.maximum(found.hessians[starts], 1e-300)
        search.tie[at] = found.hessians[starts + OWN + found.free[moved]] / variance
        search.residual[at] = residual = self._plan_step(search, at, block, found, moved)
        if self.scope != "all":
            search.converged[at] = residual <= tol
            return
        is_cheap = found.correlations is None
        due = (residual <= np.maximum(search.scan_below[at], tol)) | (not is_cheap)
        if due.any():
            at, residual = at[due], residual[due]
            violation = self._renew(search, at, scan(moved[due]), is_cheap)
            search.residual[at] = np.maximum(residual, violation)
            search.converged[at] = search.residual[at] <= tol
            search.scan_below[at] = np.maximum(
                0.3 * violation, 0.003 * (residual > 0.01) * (violation > 0)
            )

    def _plan_step(
        self, search: Search, at: Array, block: Regressions, found: Derivatives, moved: Array
    ) -> Array:
        """Set the next trials of the nodes `at`, and return their residuals on the working sets."""
        family, jump = self.problem.family, self.problem.margins.jump
        curvature, slopes = block.values[:, CURVATURE], block.values[:, OWN:]
        rises = search.ceiling[at] - curvature
        if not family.curved:
            rises[:] = np.nan
        elif not family.discrete:  # the loss blows up near a = 0, which Newton's model cannot see
            rises = np.minimum(rises, -0.75 * curvature)
        gradient, step = found.gradient[moved], np.zeros(block.values.shape)
        weights = self.penalty.weights(block, slopes)
        residual = working_residuals(block.values, gradient, weights, rises)
        precisions = np.maximum(np.minimum(residual, 0.1) ** 2 / 100, self.problem.tol / 20)
        model = found.hessians, found.starts[moved], found.free[moved], gradient, block.values
        newton_steps(*model, weights, rises, precisions, step)
        # SCAD and MCP: let the weights settle on the quadratic model, which reads no data. A node
        # that lingers goes on with one reweighting per round, which cannot raise its objective.
        if not is_l1(self.penalty.shape) and search.rounds[at].max() < 30:
            shares, change = np.ones_like(weights), np.zeros_like(weights)
            for _ in range(40):
                last, change = change, self.penalty.weights(block, slopes + step[:, OWN:]) - weights
                if (np.abs(change) <= precisions[:, None]).all():
                    break
                shares[change * last < 0] /= 2  # the weights of a convex penalty can overshoot
                weights = np.maximum(weights + shares * change, 0.0)
                newton_steps(*model, weights, rises, precisions, step)
        plan_trials(
            at,
            (block.values, gradient, weights, step),
            jump[block.members] * (family.discrete * jump[block.nodes, None]),
            (search.step, search.weights, search.promise, search.length, search.rounds),
        )
        return residual

    def _renew(self, search: Search, at: Array, correlations: Array, cheap: bool) -> Array:
        """How far the columns outside each working set violate optimality; admit those that do."""
        block = search.block[at]
        thresholds = self.penalty.thresholds(block.nodes)
        excess = np.abs(correlations, out=correlations)
        excess -= thresholds
        np.put_along_axis(excess, np.column_stack([block.members, block.nodes]), -np.inf, axis=1)
        excess[:, self.penalty.barred] = -np.inf
        violation = np.maximum(excess.max(axis=1), 0.0)
        stale = violation > self.problem.tol
        if stale.any():
            excess += (1 - NEARLY) * thresholds
            search.admit(at[stale], excess[stale], ADMITTED if cheap else 4 * ADMITTED)
        return np.asarray(violation)
