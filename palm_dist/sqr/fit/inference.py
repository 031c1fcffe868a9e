"""Each edge's strength, standard error and p-value, from a refit on the graph with no penalty."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.special import exprel

from palm_dist.arrays import Array
from palm_dist.sqr.fit.fitter import Fitter, Work
from palm_dist.sqr.noise.thresholds import Thresholds
from palm_dist.sqr.parameters import EdgeStatistics, upper_pairs
from palm_dist.sqr.schedule.task_graph import BlockJob
from palm_dist.sqr.solver.newton_step import DAMPING
from palm_dist.sqr.solver.problem import (
    CURVATURE,
    INTERCEPT,
    NODE_TERMS,
    Derivatives,
    Regressions,
    SolverCoroutine,
)
from palm_dist.sqr.solver.prox_newton import NodeSolver
from palm_dist.sqr.solver.state import Solution, SolverState, with_rows

REFIT_TOL = 0.3  # of a correlation's standard error; one more Newton step is then taken unchecked
# A pair that never occurs together, or always does, has its optimum at infinity.
MOST_ROUNDS = 6


@dataclass(frozen=True)
class SupportFit:
    """The regressions on a graph's edges, and three statistics (p, p) of each of their slopes."""

    solution: Solution
    statistics: list[sp.csr_array]

    def updated(self, parts: Sequence[tuple[SolverState, Array]]) -> "SupportFit":
        states = [state.polished for state, _ in parts]
        statistics = [
            with_rows(matrix, [state.block.with_slopes(found[k]) for state, found in parts])
            for k, matrix in enumerate(self.statistics)
        ]
        return SupportFit(self.solution.updated(states), statistics)

    def of_edges(self, graph: sp.csr_array, levels: Thresholds, is_normal: bool) -> EdgeStatistics:
        """For the pairs above the diagonal of `graph`. Each figure averages the two ends."""
        s, t, _ = upper_pairs(graph)
        if not len(s):
            return EdgeStatistics(*np.empty((3, 0)))
        ends, others = np.concatenate([s, t]), np.concatenate([t, s])
        both = np.array(
            [matrix[ends, others] for matrix in (self.solution.slopes, *self.statistics)]
        )
        both[2:] /= self.solution.variance[ends]
        slope, correlation, variance, null_variance = (both[:, : len(s)] + both[:, len(s) :]) / 2
        unit = np.sqrt(self.solution.variance[s] * self.solution.variance[t])
        strength, noise = slope * unit, levels.noise
        variance = np.maximum(variance, null_variance * noise.shared_variance(s, t))
        variance *= noise.autocorrelation(s, t) / max(
            levels.margins.n_rows - levels.n_covariates, 1
        )
        # The unit is estimated too, and takes back part of the slope's error: for normal columns,
        # a partial correlation ρ has the variance (1 − ρ²)² / n.
        variance *= np.maximum(1 - strength**2, 0.0 if is_normal else 0.5)
        return EdgeStatistics(
            strength, unit * np.sqrt(variance), levels.p_values(s, t, correlation)
        )


def refits(
    fitter: Fitter,
    solutions: Sequence[Solution],
    stretches: Sequence[slice],
    with_statistics: bool = True,
) -> Work:
    """A `SupportFit` for each of `solutions`. Only nodes with new neighbours are fitted again."""
    start = fitter.edgeless
    before, changed, supports = start.slopes, [], []
    for solution in solutions:
        supports.append(sp.csr_array(abs(solution.slopes) + abs(solution.slopes.T)).sign())
        changed.append(np.diff((supports[-1] != before).indptr) > 0)
        before = supports[-1]
    blocks = fitter.graph.blocks(np.flatnonzero(np.any(changed, axis=0)))

    def starts(nodes: Array, part: slice) -> list[Regressions]:
        cells = zip(solutions[part], supports[part], changed[part], strict=True)
        return [
            _on_support(solution, support, nodes[due[nodes]]) for solution, support, due in cells
        ]

    def finish(results: list[Any]) -> list[SupportFit]:
        parts = [part for result in results for part in result]  # by block, then by solution
        found = [SupportFit(start, [start.slopes] * 3)]
        for k in range(len(solutions)):
            found.append(found[-1].updated(parts[k :: len(solutions)]))
        return found[1:]

    jobs: list[BlockJob[Any]] = [
        partial(_refit, starts(nodes, part), with_statistics)
        for nodes in blocks
        for part in stretches
    ]
    return Work(jobs, finish)


def _on_support(solution: Solution, support: sp.csr_array, nodes: Array) -> Regressions:
    """The regressions of `nodes`, where members that only the other end chose start at 0."""
    block = Regressions.from_matrix(nodes, solution.node_terms[nodes], support)
    return replace(block, values=solution.block(nodes).values_at(block.members))


def _refit(
    blocks: list[Regressions], with_statistics: bool, solver: NodeSolver
) -> SolverCoroutine[list[tuple[SolverState, Array]]]:
    problem, results = solver.problem, []
    tol = max(problem.tol, REFIT_TOL / np.sqrt(problem.margins.n_rows))
    problem = replace(problem, tol=tol, max_rounds=min(problem.max_rounds, MOST_ROUNDS))
    for block in blocks:
        found = np.zeros((3, *block.slopes.shape))
        found[1] = np.nan  # a variance stays unknown if the passes run out
        refitter = NodeSolver(problem, scope="support")
        if with_statistics:
            refitter = replace(refitter, observe=partial(_observe, found))
        results.append(((yield from refitter.solve(block)), found))
    return results


def _observe(
    found: Array, state: SolverState, at: Array, derivatives: Derivatives, moved: Array
) -> None:
    """Take the statistics at the penalised fit, which is finite even if the optimum is not."""
    is_first, block = state.rounds[at] == 0, state.block
    at, moved = at[is_first], moved[is_first]
    for size in np.unique(derivatives.free[moved]):
        alike, width = derivatives.free[moved] == size, NODE_TERMS + size
        places = derivatives.starts[moved[alike], None] + np.arange(width**2)
        lower = derivatives.hessians[places].reshape(-1, width, width)
        hessians = np.where(np.tri(width, dtype=bool), lower, lower.transpose(0, 2, 1))
        k, gradients = size - block.n_covariates, derivatives.gradient[moved[alike], :width]
        found[:, at[alike], :k] = _slope_statistics(
            hessians, gradients, block.slopes[at[alike], :k]
        )


def _slope_statistics(hessians: Array, gradients: Array, slopes: Array) -> Array:
    """Shape (3, b, k), with a held fixed.

    They are Rao's score test of each β = 0, as a correlation; n times the variance of β; and that
    variance with the score as noisy as it would be with no edge. The last two are multiplied by the
    node's variance, which the penalty inflates, so that the refit's can take its place.
    """
    model_variance = np.maximum(hessians[:, :1, INTERCEPT], DAMPING)
    # Where a is on its bound, the residuals' variance differs from the model's by a's gradient.
    dispersion = np.maximum(1 - gradients[:, CURVATURE, None] / model_variance, 1.0)
    hessians = np.delete(np.delete(hessians, CURVATURE, 1), CURVATURE, 2)
    hessians += DAMPING * (1 + np.abs(hessians).max()) * np.eye(hessians.shape[1])
    inverse, first = np.linalg.inv(hessians), hessians.shape[1] - slopes.shape[1]
    step = -(inverse @ np.delete(gradients, CURVATURE, 1)[..., None])[:, first:, 0]
    information = 1 / np.maximum(np.einsum("bjj->bj", inverse)[:, first:], DAMPING)

    # Between rare events the information grows as e^β. Its value at β = 0 follows from a column's
    # variance, which is 1 once the node terms are taken out.
    border = hessians[:, :first, first:]
    explained = (border * np.linalg.solve(hessians[:, :first, :first], border)).sum(axis=1)
    growth = (
        np.maximum(np.einsum("bjj->bj", hessians)[:, first:] - explained, DAMPING) / model_variance
    )
    at_zero = information / growth
    score = information * step + at_zero * slopes * exprel(np.log(growth))
    # With no edge, the residuals would also hold the variance that this one has explained.
    restored = 1 + at_zero * np.maximum((slopes + step) ** 2 - step**2, 0.0)
    correlation = score / np.sqrt(at_zero * dispersion * restored)
    variance = dispersion * model_variance / information
    return np.array([correlation, variance, variance * at_zero / information])
