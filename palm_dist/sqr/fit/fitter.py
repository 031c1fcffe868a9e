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
from palm_dist.sqr.design.matrix import Problem
from palm_dist.sqr.design.tiles import Table
from palm_dist.sqr.distribution.joint import entrywise
from palm_dist.sqr.families import Family
from palm_dist.sqr.fit.independent import fit_independent
from palm_dist.sqr.fit.validation import checked
from palm_dist.sqr.schedule.choice import TaskGraph, choose_graph
from palm_dist.sqr.solver.penalty import SlopePenalty
from palm_dist.sqr.solver.problem import Asking, Regressions
from palm_dist.sqr.solver.prox_newton import NodeSolver
from palm_dist.sqr.solver.state import Round, Search, Solution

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


@dataclass(frozen=True)
class Fitter:
    passes: Passes
    problem: Problem
    independent: Solution
    graph: TaskGraph

    @classmethod
    def open(
        cls, passes: Passes, family: Family, tol: float, max_rounds: int, checkpoint: Checkpoint
    ) -> "Fitter":
        p = passes.source.shape[1]
        passes.runner.require_memory(
            BYTES_PER_COLUMN * p, f"A fit to {p:,} columns", "Drop columns, or use larger workers."
        )
        margins = checkpoint.load("margins", [Margins])
        if margins is None:
            margins = survey(passes, family)
            checkpoint.save("margins", margins)
        return cls._of(passes, Problem(family, margins, tol, max_rounds), checkpoint, None)

    def on_subset(self, rows: Subset | None, margins: Margins) -> "Fitter":
        return self._of(
            self.passes, replace(self.problem, margins=margins), Checkpoint(None, {}), rows
        )

    @classmethod
    def _of(
        cls, passes: Passes, problem: Problem, checkpoint: Checkpoint, rows: Subset | None
    ) -> "Fitter":
        independent = fit_independent(problem)
        return cls(passes, problem, independent, choose_graph(passes, problem, checkpoint, rows))

    def regress(self, penalty: SlopePenalty) -> tuple[Solution, list[Round]]:
        """Every node's regression, and the totals after each round."""
        varying = np.flatnonzero(self.problem.margins.varies)
        blocks = self.graph.blocks(np.setdiff1d(varying, penalty.barred, assume_unique=True))
        jobs = [partial(regress, self.independent.block(nodes), penalty) for nodes in blocks]
        results = self.graph.run("regress", jobs, resumable=True)
        traces = [[row for search in result for row in search.trace] for result in results]
        return self.independent.updated([result[-1] for result in results]), _totals(traces)

    def refit(self, solution: Solution, nodes: Array, ceiling: Array) -> Solution:
        """See `symmetrise.Refit`."""
        jobs = [partial(_refit, solution.block(b), ceiling[b]) for b in self.graph.blocks(nodes)]
        return solution.updated([search for (search,) in self.graph.run("refit", jobs)])


def regress(block: Regressions, penalty: SlopePenalty, solver: NodeSolver) -> Asking[list[Search]]:
    """The ℓ1 solution, and for SCAD and MCP then the one that is reached from it."""
    searches = [(yield from replace(solver, penalty=replace(penalty, shape=L1())).solve(block))]
    if not is_l1(penalty.shape):
        searches.append((yield from replace(solver, penalty=penalty).solve(searches[0].block)))
    return searches


def _refit(block: Regressions, ceiling: Array, solver: NodeSolver) -> Asking[list[Search]]:
    return [(yield from replace(solver, scope="own").solve(block, ceiling))]


def margins_of(tile: Table, family: Family) -> Margins:
    with np.errstate(over="ignore", invalid="ignore"):  # `survey` names such a column
        return Margins.of(entrywise(family.root, tile))


def _totals(traces: Sequence[list[Round]]) -> list[Round]:
    """Add the blocks' rounds up; a block that has finished stays where it ended."""
    totals = []
    for k in range(max(map(len, traces), default=0)):
        objectives, residuals, counts = zip(*(t[min(k, len(t) - 1)] for t in traces), strict=True)
        totals.append(Round(sum(objectives), max(residuals), sum(counts)))
    return totals
