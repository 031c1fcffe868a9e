"""The search for sets that the regressions lack, by Rao's score test.

A node's score for a set is Σ residual · f, where f is the product of the other members' u. Each
node screens all sets. The best few are then tested at all their members, with what their subsets
explain taken out of f, and with the variance and the skewness that the rows themselves show.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from palm_dist.arrays import Array
from palm_dist.grm import sets
from palm_dist.grm.fit.problem import mean_over_ends, slope_matrix, slopes_at_ends
from palm_dist.grm.fit.scores import Screen, normal_scores, score_sums
from palm_dist.progress import timeline
from palm_dist.sqr.fit.fitter import Fitter
from palm_dist.sqr.noise.thresholds import FALSE_EDGES
from palm_dist.sqr.schedule.task_graph import BlockJob
from palm_dist.sqr.solver.problem import Regressions
from palm_dist.sqr.solver.state import Solution, with_rows

NEARLY = 0.85  # a set is tested from this share of the critical score, at any one member
SCAN_ENTRIES = 2**24  # nodes times sets in one task: 128 MiB of sums
ENTRY_BYTES = 100  # in a pass: a worker holds a few tasks' sums while the tree adds them
WIDEST_BLOCK, FEWEST_BLOCKS = 64, 8  # products are no faster with more nodes at once


class Findings(NamedTuple):
    """Sorted sets that passed the test, and the gradient in β at which each would just have."""

    codes: Array
    p_values: Array
    thresholds: Array


@dataclass(frozen=True)
class Scanner:
    """For the sets of one `order`, at the regressions in `solution`.

    Attributes
    ----------
    alpha
        The score that a set must pass, as a correlation; None allows for the number of sets.
    stems : (m, order − 1) or None
        The sets that each node may extend. None stands for all pairs.
    """

    fitter: Fitter
    solution: Solution
    order: int
    alpha: float | None
    stems: Array | None

    @property
    def critical_score(self) -> float:
        margins = self.fitter.problem.margins
        if self.alpha is not None:
            return self.alpha * math.sqrt(margins.n_rows)
        count = max(math.comb(int(margins.varies.sum()), self.order), 1)
        return float(-ndtri(FALSE_EDGES / (2 * count)))

    def find(self, nodes: Array, tried: Array) -> Findings:
        """Among the sets that hold one of `nodes`, but for the sorted ones that were `tried`."""
        with timeline.stage(0.8):
            codes = self._screened(nodes, tried)
        score, modelled, squares, cubes = self._score_sums(codes)
        # If the score counts coincidences, this is the size of one, and `squares` holds each.
        skew = np.maximum(np.sign(score) * cubes / np.maximum(squares, 1e-300), 0)
        variance = np.maximum(modelled, squares - np.abs(score) * skew)
        z = normal_scores(score, variance, skew) / np.sqrt(self._autocorrelation(codes))
        thresholds = np.abs(score) / self.fitter.problem.margins.n_rows * self.critical_score
        passed = z > self.critical_score
        return Findings(codes[passed], 2 * ndtr(-z[passed]), thresholds[passed] / z[passed])

    def _screened(self, nodes: Array, tried: Array) -> Array:
        margins = self.fitter.problem.margins
        count = math.comb(len(margins.mean), 2) if self.stems is None else len(self.stems)
        if not count or margins.varies.sum() < self.order:
            return tried[:0]
        is_by_pass, runner = self.fitter.graph.reads_each_round, self.fitter.passes.runner
        room = min(SCAN_ENTRIES, runner.task_memory // ENTRY_BYTES) if is_by_pass else SCAN_ENTRIES
        n_blocks = math.ceil(len(nodes) / min(room // max(count, margins.n_rows) + 1, WIDEST_BLOCK))
        if not is_by_pass:
            n_blocks = max(n_blocks, min(FEWEST_BLOCKS, len(nodes) // FEWEST_BLOCKS))
        screen = Screen(self.order, self.stems, NEARLY * self.critical_score, tried)
        blocks = np.array_split(nodes, n_blocks)
        jobs = [partial(screen.best_sets, self.solution.block(block)) for block in blocks]
        return np.unique(np.concatenate(self._run("scan", jobs)))

    def _score_sums(self, codes: Array) -> Array:
        """`score_sums`, (4, m), averaged over each set's members: they test one and the same φ."""
        p = len(self.solution.node_terms)
        wanted = slope_matrix(p, codes, np.ones(self.order * len(codes)))
        blocks = self.fitter.graph.blocks(np.flatnonzero(np.diff(wanted.indptr)))
        lists = [Regressions.from_matrix(b, np.empty((len(b), 2)), wanted) for b in blocks]
        jobs = [partial(score_sums, self.solution.block(part.nodes), part) for part in lists]
        found, sums = self._run("test", jobs), np.empty((4, len(codes)))
        for k in range(len(sums)):
            parts = [part.with_slopes(each[:, k]) for part, each in zip(lists, found, strict=True)]
            sums[k] = mean_over_ends(codes, slopes_at_ends(with_rows(wanted, parts), codes))
        return sums

    def _autocorrelation(self, codes: Array) -> Array | float:
        """A product of three series forgets at least as fast as that of any two of them."""
        if self.alpha is not None:
            return 1.0
        one, other = np.triu_indices(self.order, 1)
        members, noise = sets.decode(codes), self.fitter.preparation.noise
        tau = noise.autocorrelation(members[:, one], members[:, other])
        return np.asarray(np.broadcast_to(tau, (len(codes), len(one))).min(axis=1))

    def _run(self, label: str, jobs: Sequence[BlockJob[Array]]) -> list[Array]:
        graph, budget = self.fitter.graph, self.fitter.budget
        if not graph.reads_each_round:
            return graph.run(label, jobs)
        # Each block's sums fill a task, so each takes a pass; `max_passes` is for the solver's.
        left, budget.limit = budget.limit - budget.passes.count, math.inf
        results = [graph.run(label, [job])[0] for job in jobs]
        budget.limit = budget.passes.count + left
        return results
