"""Proximal Newton with working sets, for a block of nodes in lockstep.

The solver sees data only through `evaluate`, once per round. That is a local computation when the
rows fit a worker, and a pass over row chunks when they do not. In each round every unfinished node

1. is evaluated at its trial point, and shortens its step if the objective has not dropped;
2. otherwise moves there, and takes the Newton step on its working set;
3. when it is time, scans the gradient of all columns, and stops or renews its working set.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from palm_dist.arrays import Array
from palm_dist.penalties import smallest_subgradient
from palm_dist.sqr.newton_step import newton_steps
from palm_dist.sqr.objective import SlopePenalty
from palm_dist.sqr.regressions import (
    CURVATURE,
    INTERCEPT,
    OWN,
    Derivatives,
    Evaluate,
    Regressions,
    Scan,
)
from palm_dist.sqr.rows import Problem
from palm_dist.sqr.search import Search

HESSIAN_ENTRIES = 2**22  # per round; nodes beyond this wait their turn
CAUTIOUS_ROUNDS = 4
NEARLY = 0.85  # a column joins the working set from this share of its threshold
ADMITTED = 12  # the least number of columns that may join at once

# What may change besides c and a: any β, those in the working set, or none.
Scope = Literal["all", "support", "own"]


@dataclass(frozen=True)
class NodeSolver:
    problem: Problem
    evaluate: Evaluate
    penalty: SlopePenalty = SlopePenalty(0.0)  # noqa: RUF009 (immutable)
    scope: Scope = "all"
    watch: Callable[[Search], None] = lambda search: None

    def solve(self, block: Regressions, ceiling: Array | None = None) -> Search:
        search = Search.begin(self.problem, block, ceiling)
        while len(search.live):
            self._advance(search)
            search.record(self.penalty.value(search.block))
            self.watch(search)
        return search

    def _advance(self, search: Search) -> None:
        free = search.block.sizes[search.live] * (self.scope != "own")
        turn = max(1, np.count_nonzero(np.cumsum(free**2) <= HESSIAN_ENTRIES))
        live, waiting, free = search.live[:turn], search.live[turn:], free[:turn]
        trial = search.block[live]
        trial.values[:] += search.length[live, None] * search.step[live]
        derivatives, scan = self.evaluate(trial, free, self.scope == "all")
        moved = np.flatnonzero(self._accept(search, live, trial, derivatives.loss))
        if len(moved):
            self._move(search, live[moved], moved, trial[moved], derivatives, scan)
        search.rounds[live] += 1
        hopeful = (search.length[live] > 1e-12) & np.isfinite(search.loss[live])
        hopeful &= search.rounds[live] < self.problem.max_rounds
        search.live = np.concatenate([live[hopeful & ~search.converged[live]], waiting])

    def _accept(self, search: Search, live: Array, trial: Regressions, loss: Array) -> Array:
        """Armijo's test, allowing for the tables' error; those who fail it shorten their step."""
        growth = np.abs(trial.values[:, OWN:]) - np.abs(search.block.values[live, OWN:])
        expected = search.length[live] * search.promise[live]
        with np.errstate(invalid="ignore", divide="ignore"):
            change = loss - search.loss[live] + (search.weights[live] * growth).sum(axis=1)
            slack = self.problem.accuracy + 1e-13 * np.abs(search.loss[live])
            accepted = change <= 1e-4 * expected + slack
            parabola = 0.5 * expected / (expected - change)
        search.length[live] *= np.where(accepted, 1.0, np.fmin(np.fmax(parabola, 0.2), 0.5))
        return np.asarray(accepted)

    def _move(
        self,
        search: Search,
        at: Array,
        moved: Array,
        block: Regressions,
        found: Derivatives,
        scan: Scan,
    ) -> None:
        tol = self.problem.tol
        starts, gradient = found.starts[moved], found.gradient[moved]
        search.block.values[at], search.loss[at] = block.values, found.loss[moved]
        search.variance[at] = variance = np.maximum(found.hessians[starts], 1e-300)
        search.tie[at] = found.hessians[starts + OWN + found.free[moved]] / variance

        slopes = block.values[:, OWN:]
        weights = self.penalty.weights(block, slopes)
        room = search.ceiling[at] - block.values[:, CURVATURE]
        residual = np.maximum(
            np.abs(smallest_subgradient(slopes, gradient[:, OWN:], weights)).max(1, initial=0.0),
            np.abs(gradient[:, INTERCEPT]),
        )
        if self.problem.family.curved:
            push = gradient[:, CURVATURE]
            residual = np.maximum(residual, np.where(room > 1e-12, np.abs(push), push))
        self._plan_step(search, at, block, found, moved, weights, residual)

        search.residual[at] = residual
        if self.scope != "all":
            search.converged[at] = residual <= tol
            return
        due = (residual <= np.maximum(search.scan_below[at], tol)) | (
            found.correlations is not None
        )
        if due.any():
            violation = self._renew(search, at[due], scan(moved[due]), found.correlations is None)
            search.residual[at[due]] = np.maximum(residual[due], violation)
            search.converged[at[due]] = search.residual[at[due]] <= tol
            far = np.maximum(0.3 * violation, np.where(residual[due] > 0.01, 0.003, 0.0))
            search.scan_below[at[due]] = far

    def _plan_step(
        self,
        search: Search,
        at: Array,
        block: Regressions,
        found: Derivatives,
        moved: Array,
        weights: Array,
        residual: Array,
    ) -> None:
        family, jump = self.problem.family, self.problem.margins.jump
        curvature, slopes = block.values[:, CURVATURE], block.values[:, OWN:]
        rises = search.ceiling[at] - curvature
        if not family.curved:
            rises[:] = np.nan
        elif not family.discrete:  # the loss blows up near a = 0, which Newton's model cannot see
            rises = np.minimum(rises, -0.75 * curvature)
        precisions = np.maximum(np.minimum(residual, 0.1) ** 2 / 100, self.problem.tol / 20)
        gradient, step = found.gradient[moved], np.zeros(block.values.shape)
        model = found.hessians, found.starts[moved], found.free[moved], gradient, block.values
        newton_steps(*model, weights, rises, precisions, step)
        # SCAD and MCP: let the weights settle on the quadratic model, which reads no data. A node
        # that lingers goes on with one reweighting per round, which cannot raise its objective.
        if not self.penalty.shape.convex and search.rounds[at].max() < 30:
            for _ in range(40):
                renewed = self.penalty.weights(block, slopes + step[:, OWN:])
                if (np.abs(renewed - weights) <= precisions[:, None]).all():
                    break
                weights = renewed
                newton_steps(*model, weights, rises, precisions, step)

        growth = np.abs(slopes + step[:, OWN:]) - np.abs(slopes)
        search.promise[at] = (gradient * step).sum(axis=1) + (weights * growth).sum(axis=1)
        search.step[at], search.weights[at], search.length[at] = step, weights, 1.0
        if family.discrete:
            # Between two rare events the model is exponential: where Newton's step multiplies a
            # rate by e^r, the right factor is nearer 1 + r.
            r = (step[:, OWN:] * jump[block.members]).max(axis=1, initial=0.0) * jump[block.nodes]
            r = np.where(search.rounds[at] < CAUTIOUS_ROUNDS, np.maximum(r, 1.0), 1.0)
            search.length[at] = np.where(r > 1, np.log1p(r) / r, 1.0)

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
