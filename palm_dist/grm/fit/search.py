"""The search for the sets that matter, one order after another.

It starts from the pairwise graph, refitted with no penalty. Each round

1. scans all the sets of each node whose regression is new, and tests the best;
2. puts those that pass to a lasso, in which sets that stand in for one another compete;
3. refits the survivors with no penalty, and drops those that the others then leave nothing to do.

A set always brings its subsets with it, unpenalised. Otherwise it would be chosen, and weighed, for
what its pairs can explain.
"""

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import scipy.sparse as sp

from palm_dist.arrays import Array
from palm_dist.grm import sets
from palm_dist.grm.fit.problem import mean_over_ends, slope_matrix, slopes_at_ends
from palm_dist.grm.fit.scan import Scanner
from palm_dist.io.store.checkpoint import Checkpoint
from palm_dist.progress import timeline
from palm_dist.progress.events import Event, emit
from palm_dist.sqr.fit.fitter import Fitter
from palm_dist.sqr.solver.newton_step import DAMPING
from palm_dist.sqr.solver.penalty import SlopePenalty
from palm_dist.sqr.solver.problem import (
    NODE_TERMS,
    DerivativeRequest,
    Regressions,
    SolverCoroutine,
)
from palm_dist.sqr.solver.prox_newton import NodeSolver
from palm_dist.sqr.solver.state import Solution, SolverState, with_rows

MOST_SCANS = 3  # of each order
SEARCH_TOL = 0.1  # of a score's standard error; only the last fit is taken to `tol`
# The lasso is there to choose among sets that passed the test, not to repeat it.
LENIENCE = 0.75
REDUNDANT = 0.5  # a set is dropped if its Wald score falls under this share of the critical one
_RECORDS = ("chosen", "tried", "p_values", "thresholds", "solution")


@dataclass(frozen=True)
class _Thresholds:
    """As `PairWeights`: the ℓ1 weight of each of the sorted `codes`, and none for other sets."""

    codes: Array
    values: Array
    least: float = 0.0

    def __call__(self, sources: Array, targets: Array) -> Array:
        return sets.lookup(self.codes, self.values, targets, 0.0)


@dataclass
class Search:
    """The regressions so far, on the sets in `support`.

    Attributes
    ----------
    chosen
        The sets that are in the model on their own account, sorted.
    tried, p_values, thresholds
        All the sets that ever passed the test, sorted, and their `Findings`.
    unfinished
        The orders whose last scan still found sets.
    """

    fitter: Fitter
    solution: Solution
    chosen: Array
    tried: Array = field(default_factory=lambda: np.empty(0, np.int64))
    p_values: Array = field(default_factory=lambda: np.empty(0))
    thresholds: Array = field(default_factory=lambda: np.empty(0))
    unfinished: list[int] = field(default_factory=list)

    @classmethod
    def begin(cls, fitter: Fitter, pairwise: Solution) -> "Search":
        """At the SQR regressions, whose values mean the same here."""
        entries, terms = pairwise.slopes.tocoo(), fitter.edgeless.node_terms.copy()
        codes = sets.encode(np.column_stack(entries.coords))
        slopes = sp.csr_array((entries.data, (entries.row, codes)), fitter.edgeless.slopes.shape)
        terms[:, : pairwise.node_terms.shape[1]] = pairwise.node_terms
        return cls(fitter, replace(pairwise, node_terms=terms, slopes=slopes), np.unique(codes))

    @property
    def support(self) -> Array:
        return sets.with_subsets(self.chosen)

    def run(self, order: int, alpha: float | None, checkpoint: Checkpoint) -> None:
        """Find the sets of three up to `order` columns, and fit all to the problem's `tol`."""
        problem = self.fitter.problem
        varying = np.flatnonzero(problem.margins.varies)
        if not self._resumed(checkpoint, "pairs"):
            with timeline.stage(0.15):
                self._solve(varying, self.support)
            self._save(checkpoint, "pairs")
        for size in range(3, order + 1):
            nodes = varying
            for number in range(MOST_SCANS):
                before, name = self.chosen, f"order-{size}-round-{number}"
                emit(Event(f"Sets of {size}", "scan", number, MOST_SCANS))
                if not self._resumed(checkpoint, name):
                    with timeline.stage(1 / (MOST_SCANS * (order + 1 - size) - number + 1)):
                        self._grow(size, nodes, alpha)
                    self._save(checkpoint, name)
                nodes = sets.columns(np.setdiff1d(self.chosen, before))
                if not len(nodes):
                    break
            else:
                self.unfinished.append(size)
        self._solve(varying, self.support, tol=problem.tol)

    def mean_slopes(self, codes: Array) -> Array:
        """The β of these sets, each the mean of its members' own."""
        return mean_over_ends(codes, slopes_at_ends(self.solution.slopes, codes))

    def averaged(self) -> Solution:
        codes, p = self.support, len(self.solution.node_terms)
        slopes = slope_matrix(p, codes, self.mean_slopes(codes)[sets.ends(codes)[0]])
        return replace(self.solution, slopes=slopes)

    def standard_errors(self, codes: Array) -> Array:
        """Of these sets' β, from the regressions' information; NaN if the passes ran out."""
        solution, blocks = self._on(self.support), self.fitter.graph.blocks(sets.columns(codes))
        jobs = [partial(_variances, solution.block(nodes)) for nodes in blocks]
        found = with_rows(solution.slopes, self.fitter.graph.run("information", jobs))
        variances = mean_over_ends(codes, slopes_at_ends(found, codes))
        return np.asarray(np.sqrt(variances / self.fitter.problem.margins.n_rows))

    def _grow(self, order: int, nodes: Array, alpha: float | None) -> None:
        stems = self.chosen[sets.orders(self.chosen) == order - 1]
        scanner = Scanner(
            self.fitter,
            self._on(self.support),
            order,
            alpha,
            None if order == 3 else sets.decode(stems)[:, : order - 1],
        )
        with timeline.stage(0.5):
            found = scanner.find(nodes, self.tried)
        self.tried, first = np.unique(np.append(self.tried, found.codes), return_index=True)
        self.p_values = np.append(self.p_values, found.p_values)[first]
        self.thresholds = np.append(self.thresholds, found.thresholds)[first]

        candidates, nodes = np.union1d(self.chosen, found.codes), sets.columns(found.codes)
        weights = _Thresholds(self.tried, self.thresholds * (sets.orders(self.tried) == order))
        penalty = SlopePenalty(LENIENCE, pair_weights=weights)
        self._solve(nodes, sets.with_subsets(candidates), penalty)
        sizes = np.abs(slopes_at_ends(self.solution.slopes, candidates))
        self.chosen = candidates[
            (mean_over_ends(candidates, sizes) > 0) | (sets.orders(candidates) < order)
        ]
        while len(nodes):
            self._solve(nodes, self.support)
            dropped = self._redundant(order, REDUNDANT * scanner.critical_score)
            self.chosen, nodes = np.setdiff1d(self.chosen, dropped), sets.columns(dropped)

    def _redundant(self, order: int, least_score: float) -> Array:
        """Each is the weakest at all its members, since two may be weak only beside each other."""
        codes = self.chosen[sets.orders(self.chosen) == order]
        sizes, members = np.abs(self.mean_slopes(codes)), sets.decode(codes)[:, :order]
        scores = np.nan_to_num(sizes / self.standard_errors(codes), nan=np.inf)
        # Wald's test fails for a β on its way to infinity (Hauck and Donner, 1977).
        jumps = np.maximum(self.fitter.problem.margins.jump, 1)[members].prod(axis=1)
        scores[sizes * jumps > 1] = np.inf
        ranks = np.argsort(np.argsort(scores, kind="stable"))
        weakest = np.full(len(self.solution.node_terms), len(codes))
        np.minimum.at(weakest, members, ranks[:, None])
        return np.asarray(codes[(scores < least_score) & (weakest[members].min(axis=1) == ranks)])

    def _on(self, codes: Array) -> Solution:
        """The regressions, with these sets as their members."""
        p, values = len(self.solution.node_terms), slopes_at_ends(self.solution.slopes, codes)
        return replace(self.solution, slopes=slope_matrix(p, codes, values))

    def _solve(
        self,
        nodes: Array,
        codes: Array,
        penalty: SlopePenalty = SlopePenalty(0.0),  # noqa: B008 (immutable)
        tol: float | None = None,
    ) -> None:
        problem, start = self.fitter.problem, self._on(codes)
        tol = tol or max(problem.tol, SEARCH_TOL / np.sqrt(problem.margins.n_rows))
        blocks = self.fitter.graph.blocks(nodes)
        jobs = [partial(_solve, start.block(block), penalty, tol) for block in blocks]
        self.solution = start.updated(self.fitter.graph.run("regress", jobs))

    def _save(self, checkpoint: Checkpoint, name: str) -> None:
        if not self.fitter.budget.is_spent:  # or it may get further with a larger `max_passes`
            checkpoint.save(name, {key: getattr(self, key) for key in _RECORDS})

    def _resumed(self, checkpoint: Checkpoint, name: str) -> bool:
        vars(self).update(saved := checkpoint.load(name, Solution) or {})
        return bool(saved)


def _solve(
    block: Regressions, penalty: SlopePenalty, tol: float, solver: NodeSolver
) -> SolverCoroutine[SolverState]:
    problem = replace(solver.problem, tol=tol)
    return (yield from NodeSolver(problem, penalty, "support", solver.watch).solve(block))


def _variances(block: Regressions, solver: NodeSolver) -> SolverCoroutine[Regressions]:
    """n times the variance of each β, in its place."""
    variances = np.full(block.slopes.shape, np.nan)
    if answer := (yield DerivativeRequest(block, block.sizes, False)):
        found, first = solver.with_prior(block, answer[0]), NODE_TERMS + block.n_covariates
        for b, size in enumerate(NODE_TERMS + found.free):
            hessian = found.hessians[found.starts[b] :][: size**2].reshape(size, size)
            inverse = np.linalg.inv(hessian + DAMPING * np.eye(size))
            variances[b, : size - first] = np.diag(inverse)[first:]
    return block.with_slopes(variances)
