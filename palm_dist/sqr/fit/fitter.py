"""One table, made ready for fits: its preparation, its independent model and its task graph."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from palm_dist.arrays import Array
from palm_dist.engine.passes import Passes
from palm_dist.engine.subsets import Subset
from palm_dist.penalties import L1, is_l1
from palm_dist.sqr.design.matrix import DenseDesign
from palm_dist.sqr.families import Family
from palm_dist.sqr.fit.preparation import Preparation
from palm_dist.sqr.schedule.by_gram import GramTiles
from palm_dist.sqr.schedule.choice import choose_graph
from palm_dist.sqr.schedule.task_graph import BlockJob, PassBudget, TaskGraph
from palm_dist.sqr.solver.penalty import SlopePenalty
from palm_dist.sqr.solver.problem import (
    CURVATURE,
    INTERCEPT,
    NODE_TERMS,
    Problem,
    Regressions,
    SolverCoroutine,
)
from palm_dist.sqr.solver.prox_newton import NodeSolver
from palm_dist.sqr.solver.state import Solution, SolverState, TraceEntry
from palm_dist.sqr.table.margins import Margins

WIDE_SWING = 2.0  # of a column's mean with the covariates, in σ
POISSON_VARIANCE = 0.25  # of z, and the most that a yes-or-no column has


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
    rows = DenseDesign(
        stand_in, 2, [(margins.mean + np.outer([-1, 1], margins.std), np.empty((2, 0)))]
    )
    state = rows.answer(NodeSolver(stand_in, scope="node terms").solve(start))
    # Its stricter tolerance only gives the regressions a good start; they judge convergence.
    state.converged[:] = True
    return Solution.edgeless(np.zeros((len(margins.mean), NODE_TERMS))).updated([state])


class Work(NamedTuple):
    """Jobs that may share their passes with others, and what makes one result of theirs."""

    jobs: list[BlockJob[Any]]
    finish: Callable[[list[Any]], Any]


@dataclass(frozen=True)
class Fitter:
    """`edgeless` is the independent model; on a subset with covariates, a start near it."""

    budget: PassBudget
    preparation: Preparation
    problem: Problem
    edgeless: Solution
    graph: TaskGraph

    @classmethod
    def of(
        cls,
        passes: Passes,
        preparation: Preparation,
        family: Family,
        tol: float,
        max_rounds: int = Problem.max_rounds,
    ) -> "Fitter":
        """Its `budget` has no limit yet."""
        margins, budget = preparation.residual_margins, PassBudget(passes)
        if family.name == "gaussian":
            problem = Problem(family, margins, tol, max_rounds, removed=preparation.coefficients)
            if (gram := GramTiles(passes, problem)).fits:
                return cls(budget, preparation, problem, fit_independent(problem), gram)
        problem = Problem(family, margins, tol, max_rounds, preparation.loadings)
        graph = choose_graph(budget, problem, passes.checkpoint)
        edgeless = _edgeless(problem, preparation.margins)
        if problem.n_covariates:
            fit = partial(_fitted_alone, graph, problem, edgeless)
            edgeless = passes.cached("independent", Solution, fit)
        return cls(budget, preparation, problem, edgeless, graph)

    @property
    def passes(self) -> Passes:
        return self.budget.passes

    def on_subset(self, rows: Subset, margins: Margins) -> "Fitter":
        problem = replace(self.problem, margins=self.preparation.residual_margins_of(margins))
        if problem.removed is not None:  # its constant is relative to the mean
            constant = problem.removed[0] + self.problem.margins.mean - margins.mean
            problem = replace(problem, removed=np.vstack([constant, problem.removed[1:]]))
        graph = self.graph.on_subset(problem, rows)
        edgeless = self.edgeless if problem.n_covariates else fit_independent(problem)
        return replace(self, problem=problem, edgeless=edgeless, graph=graph)

    def regress(self, penalty: SlopePenalty, start: Solution) -> tuple[Solution, list[TraceEntry]]:
        """Every node's regression, and the totals after each round."""
        blocks = self.graph.blocks(np.flatnonzero(self.problem.margins.varies))
        jobs = [partial(regress, start.block(nodes), penalty) for nodes in blocks]
        results = self.graph.run("solve", jobs, resumable=True)
        traces = [[row for state in result for row in state.trace] for result in results]
        return start.updated([result[-1] for result in results]), _totals(
            list(filter(None, traces))
        )

    def node_terms(self, solution: Solution, nodes: Array, ceiling: Array | None = None) -> Work:
        """Refit the c, a and γ of `nodes`, with a under its `ceiling` (p,), for a `Solution`."""
        jobs: list[BlockJob[Any]] = [
            partial(_refit, solution.block(block), None if ceiling is None else ceiling[block])
            for block in self.graph.blocks(nodes)
        ]
        return Work(jobs, solution.updated)

    def run(self, label: str, *works: Work) -> list[Any]:
        results = iter(self.graph.run(label, [job for work in works for job in work.jobs]))
        return [work.finish([next(results) for _ in work.jobs]) for work in works]


def regress(
    block: Regressions, penalty: SlopePenalty, solver: NodeSolver
) -> SolverCoroutine[list[SolverState]]:
    """The ℓ1 solution, and for SCAD and MCP then the one that is reached from it."""
    states = [(yield from replace(solver, penalty=replace(penalty, shape=L1())).solve(block))]
    if not is_l1(penalty.shape):
        states.append((yield from replace(solver, penalty=penalty).solve(states[0].block)))
    return states


def _refit(
    block: Regressions, ceiling: Array | None, solver: NodeSolver
) -> SolverCoroutine[SolverState]:
    return (yield from replace(solver, scope="node terms").solve(block, ceiling))


def _fitted_alone(graph: TaskGraph, problem: Problem, start: Solution) -> Solution:
    """The independent model with covariates. Most nodes of a sparse graph need no further step."""
    blocks = graph.blocks(np.flatnonzero(problem.margins.varies))
    return start.updated(
        graph.run("independent", [partial(_alone, start.block(b)) for b in blocks])
    )


def _alone(block: Regressions, solver: NodeSolver) -> SolverCoroutine[SolverState]:
    unhurried = replace(solver.problem, max_rounds=Problem.max_rounds)
    return (yield from replace(solver, problem=unhurried, scope="node terms").solve(block))


def _edgeless(problem: Problem, raw: Margins) -> Solution:
    """With covariates, γ starts at least squares, which is exact for the Gaussian family."""
    if problem.loadings is None:
        return fit_independent(problem)
    # Small counts cannot have less variance at their mean than they do, whatever explains it.
    least = np.minimum(raw.squares, POISSON_VARIANCE * raw.n_rows) * problem.family.discrete
    margins = replace(problem.margins, squares=np.maximum(problem.margins.squares, least))
    alone = fit_independent(replace(problem, margins=margins, loadings=None))
    ratios = problem.margins.std / margins.std
    terms = np.column_stack(
        [alone.node_terms[:, INTERCEPT] / ratios, alone.node_terms[:, CURVATURE], problem.loadings]
    )
    terms *= ratios[:, None] ** 2
    if problem.family.discrete:
        swings = np.sqrt(problem.explained)
        # A rare event's rate is exponential in γ, so a straight line's slope overshoots.
        overshoots = np.where(swings < 1, swings * margins.jump, 0.0)
        terms[:, NODE_TERMS:] /= np.maximum(overshoots, 1)[:, None]
        # Large counts start sharper, lest the rows with the lowest means collapse to zero.
        swings = swings * ratios  # in the σ that the start has, however little the design leaves
        relative = swings * margins.std / np.maximum(margins.mean, 1)
        sharpening = np.where(swings > WIDE_SWING, np.minimum(relative, 0.5), 0.0)
        terms[:, CURVATURE] -= sharpening * ratios**2
        terms[:, NODE_TERMS:] *= 1 + 2 * sharpening[:, None]
    return replace(alone, node_terms=terms)


def _totals(traces: Sequence[list[TraceEntry]]) -> list[TraceEntry]:
    """Add the blocks' rounds up; a block that has finished stays where it ended."""
    totals = []
    for k in range(max(map(len, traces), default=0)):
        objectives, residuals, counts = zip(*(t[min(k, len(t) - 1)] for t in traces), strict=True)
        totals.append(TraceEntry(sum(objectives), max(residuals), sum(counts)))
    return totals
