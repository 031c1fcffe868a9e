"""One table, made ready for fits: its margins, its independent model and its task graph."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from palm_dist.arrays import Array
from palm_dist.engine.passes import Passes
from palm_dist.engine.subsets import Subset
from palm_dist.errors import InputError
from palm_dist.io.store.checkpoint import Checkpoint
from palm_dist.penalties import L1, is_l1
from palm_dist.sqr.design.margins import Margins
from palm_dist.sqr.design.matrix import DenseDesign
from palm_dist.sqr.design.tiles import Table, entrywise
from palm_dist.sqr.families import Family
from palm_dist.sqr.fit.validation import checked
from palm_dist.sqr.schedule.choice import choose_graph
from palm_dist.sqr.schedule.snapshots import save_margins, saved_margins
from palm_dist.sqr.schedule.task_graph import PassBudget, TaskGraph
from palm_dist.sqr.solver.penalty import SlopePenalty
from palm_dist.sqr.solver.problem import NODE_TERMS, Problem, Regressions, SolverCoroutine
from palm_dist.sqr.solver.prox_newton import NodeSolver
from palm_dist.sqr.solver.state import Solution, SolverState, TraceEntry

BYTES_PER_COLUMN = 4000  # the least that a task needs: a tile of rows, and a block's gradients


def survey(passes: Passes, family: Family) -> Margins:
    """Check every value against the family, and summarise the columns, in one pass."""
    margins: Margins = checked(passes, "margins", family, margins_of, family)
    extent = np.maximum(margins.highest, -margins.lowest)
    extreme = (extent > 1e60) | ((extent > 0) & (extent < 1e-60))
    if extreme.any():
        column = passes.source.axes[1].describe(int(extreme.argmax()))
        raise InputError(f"Column {column} is too large or too small to work with. Rescale it.")
    return margins


def fit_independent(problem: Problem) -> Solution:
    """The model with no edges. It needs no rows: it matches each column's mean and variance of z.

    Constant columns are left with zeros for c and a.
    """
    margins = problem.margins
    nodes = np.flatnonzero(margins.varies)
    mean, std = margins.mean[nodes], margins.std[nodes]
    eta1, slope = problem.family.guess(mean, std)
    start = Regressions.isolated(nodes, np.column_stack([slope * std, eta1 * std**2]))

    # Two rows at u = ±1 have the same mean and variance as the data.
    pair = replace(margins, n_rows=2, squares=margins.squares * 2 / margins.n_rows)
    stand_in = replace(problem, margins=pair, tol=problem.tol / 10, max_rounds=100)
    rows = DenseDesign(stand_in, 2, [margins.mean + np.outer([-1, 1], margins.std)])
    state = rows.answer(NodeSolver(stand_in, scope="node terms").solve(start))
    # Its stricter tolerance only gives the regressions a good start; they judge convergence.
    state.converged[:] = True
    return Solution.edgeless(np.zeros((len(margins.mean), NODE_TERMS))).updated([state])


@dataclass(frozen=True)
class Fitter:
    budget: PassBudget
    problem: Problem
    independent: Solution
    graph: TaskGraph

    @classmethod
    def open(
        cls, budget: PassBudget, family: Family, tol: float, max_rounds: int, checkpoint: Checkpoint
    ) -> "Fitter":
        p = budget.passes.source.shape[1]
        budget.passes.runner.require_memory(
            BYTES_PER_COLUMN * p, f"A fit to {p:,} columns", "Drop columns, or use larger workers."
        )
        if (margins := saved_margins(checkpoint)) is None:
            save_margins(checkpoint, margins := survey(budget.passes, family))
        problem = Problem(family, margins, tol, max_rounds)
        return cls(
            budget, problem, fit_independent(problem), choose_graph(budget, problem, checkpoint)
        )

    @property
    def passes(self) -> Passes:
        return self.budget.passes

    def on_subset(self, rows: Subset, margins: Margins) -> "Fitter":
        problem = replace(self.problem, margins=margins)
        graph = self.graph.on_subset(problem, rows)
        return Fitter(self.budget, problem, fit_independent(problem), graph)

    def regress(self, penalty: SlopePenalty, start: Solution) -> tuple[Solution, list[TraceEntry]]:
        """Every node's regression, and the totals after each round."""
        blocks = self.graph.blocks(np.flatnonzero(self.problem.margins.varies))
        jobs = [partial(regress, start.block(nodes), penalty) for nodes in blocks]
        results = self.graph.run("solve", jobs, resumable=True)
        traces = [[row for state in result for row in state.trace] for result in results]
        return start.updated([result[-1] for result in results]), _totals(
            list(filter(None, traces))
        )

    def refit(self, solution: Solution, nodes: Array, ceiling: Array) -> Solution:
        """Refit the node terms of `nodes`, with a under its `ceiling` (p,)."""
        jobs = [partial(_refit, solution.block(b), ceiling[b]) for b in self.graph.blocks(nodes)]
        return solution.updated([state for (state,) in self.graph.run("refit", jobs)])


def regress(
    block: Regressions, penalty: SlopePenalty, solver: NodeSolver
) -> SolverCoroutine[list[SolverState]]:
    """The ℓ1 solution, and for SCAD and MCP then the one that is reached from it."""
    states = [(yield from replace(solver, penalty=replace(penalty, shape=L1())).solve(block))]
    if not is_l1(penalty.shape):
        states.append((yield from replace(solver, penalty=penalty).solve(states[0].block)))
    return states


def _refit(
    block: Regressions, ceiling: Array, solver: NodeSolver
) -> SolverCoroutine[list[SolverState]]:
    return [(yield from replace(solver, scope="node terms").solve(block, ceiling))]


def margins_of(tile: Table, family: Family) -> Margins:
    with np.errstate(over="ignore", invalid="ignore"):  # `survey` names such a column
        return Margins.of(entrywise(family.root, tile))


def _totals(traces: Sequence[list[TraceEntry]]) -> list[TraceEntry]:
    """Add the blocks' rounds up; a block that has finished stays where it ended."""
    totals = []
    for k in range(max(map(len, traces), default=0)):
        objectives, residuals, counts = zip(*(t[min(k, len(t) - 1)] for t in traces), strict=True)
        totals.append(TraceEntry(sum(objectives), max(residuals), sum(counts)))
    return totals
