"""The state of the solver on a block of regressions, and the solution that blocks make together."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from palm_dist.arrays import Array
from palm_dist.sqr.design.matrix import Problem
from palm_dist.sqr.solver.problem import CURVATURE, OWN, Regressions

# The bound on a for continuous families. Their laws end at a = 0, where the optimum of an
# exponential column with a heavy tail or many zeros would lie.
FLATTEST = -1e-3


class Round(NamedTuple):
    objective: float
    residual: float
    n_slopes: int


@dataclass
class Search:
    """Where each node of a block stands. Arrays have one row per node.

    Attributes
    ----------
    block
        The accepted points.
    ceiling
        Upper bounds on a.
    step, length, weights, promise
        The next trial is the point plus length · step. The step was made for these ℓ1 weights,
        under which the objective's slope along it is at most `promise`.
    loss, variance, tie
        At the point: the mean loss, the mean variance of u, and how far c falls as a rises.
    residual
        The largest known entry of the smallest subgradient.
    scan_below
        The residual at which all columns are next scanned.
    live
        The positions of the unfinished nodes.
    """

    block: Regressions
    ceiling: Array
    step: Array
    length: Array
    weights: Array
    promise: Array
    loss: Array
    variance: Array
    tie: Array
    residual: Array
    scan_below: Array
    converged: Array
    rounds: Array
    live: Array
    trace: list[Round]

    @classmethod
    def begin(cls, problem: Problem, block: Regressions, ceiling: Array | None = None) -> "Search":
        b = len(block.nodes)
        bound = np.full(b, np.inf if problem.family.discrete else FLATTEST)
        bound = bound if ceiling is None else np.minimum(bound, ceiling)
        block = replace(block, members=block.members.copy(), values=block.values.copy())
        block.values[:, CURVATURE] = np.minimum(block.values[:, CURVATURE], bound)
        return cls(
            block,
            ceiling=bound,
            step=np.zeros(block.values.shape),
            length=np.ones(b),
            weights=np.zeros(block.members.shape),
            promise=np.zeros(b),
            loss=np.full(b, np.inf),
            variance=np.ones(b),
            tie=np.zeros(b),
            residual=np.full(b, np.inf),
            scan_below=np.full(b, np.inf),
            converged=np.zeros(b, bool),
            rounds=np.zeros(b, np.int64),
            live=np.arange(b),
            trace=[],
        )

    @property
    def polished(self) -> Regressions:
        """The points after their next step, which is small and safe for nodes that converged."""
        safe = self.converged & (np.abs(self.step).max(axis=1) < 0.05)
        return replace(self.block, values=self.block.values + safe[:, None] * self.step)

    def record(self, penalty: float) -> None:
        n_slopes = int(np.count_nonzero(self.block.values[:, OWN:]))
        self.trace.append(Round(self.loss.sum() + penalty, self.residual.max(initial=0), n_slopes))

    def admit(self, at: Array, merit: Array, quota: int) -> None:
        """Drop the idle members of the nodes `at`, and add the columns of best positive `merit`.

        A working set gains at most `quota` columns, or as many as it keeps.
        """
        block = self.block[at]
        kept = (block.values[:, OWN:] != 0) | (self.step[at, OWN:] != 0)
        quotas = np.maximum(kept.sum(axis=1), quota)
        most = min(int(quotas.max()), merit.shape[1])
        lines = np.arange(len(at))[:, None]
        best = np.argpartition(merit, -most, axis=1)[:, -most:]
        best = best[lines, np.argsort(-merit[lines, best], axis=1)]
        joins = (merit[lines, best] > 0) & (np.arange(most) < quotas[:, None])

        chosen = np.hstack([kept, joins])
        if (extra := int(chosen.sum(axis=1).max()) - kept.shape[1]) > 0:
            padding = np.zeros((len(self.step), extra))
            self.block = self.block.widened(extra)
            self.step = np.hstack([self.step, padding])
            self.weights = np.hstack([self.weights, padding])
        rows, slots = np.nonzero(chosen)
        places = np.cumsum(chosen, axis=1)[rows, slots] - 1
        self.block.members[at] = block.nodes[:, None]
        self.block.members[at[rows], places] = np.hstack([block.members, best])[rows, slots]
        old = slots < kept.shape[1]
        rows, slots, places = at[rows[old]], slots[old], places[old]
        for table in (self.block.values[:, OWN:], self.step[:, OWN:], self.weights):
            carried = table[rows, slots]
            table[at] = 0.0
            table[rows, places] = carried


@dataclass(frozen=True)
class Solution:
    """The regressions of all p nodes, in standard units; see `Search` for the other attributes.

    Attributes
    ----------
    own : (p, 2)
        c and a.
    slopes : (p, p) sparse
        β; row s is node s.
    """

    own: Array
    slopes: sp.csr_array
    loss: Array
    variance: Array
    tie: Array
    residual: Array
    converged: Array

    @classmethod
    def edgeless(cls, own: Array) -> "Solution":
        p = len(own)
        zeros = np.zeros(p)
        return cls(own, sp.csr_array((p, p)), zeros, np.ones(p), zeros, zeros, np.ones(p, bool))

    def block(self, nodes: Array) -> Regressions:
        return Regressions.from_matrix(nodes, self.own[nodes], self.slopes)

    def updated(self, searches: Sequence[Search]) -> "Solution":
        """A copy, with the nodes of `searches` as they ended there."""
        names = ("loss", "variance", "tie", "residual", "converged")
        own, fields = self.own.copy(), {name: getattr(self, name).copy() for name in names}
        untouched = np.ones(len(own), bool)
        for search in searches:
            nodes = search.block.nodes
            own[nodes], untouched[nodes] = search.block.values[:, :OWN], False
            for name, field in fields.items():
                field[nodes] = getattr(search, name)
        rows = np.repeat(np.arange(len(own)), np.diff(self.slopes.indptr))
        stay = untouched[rows]
        parts = [(self.slopes.data[stay], rows[stay], self.slopes.indices[stay])]
        parts += [search.block.entries() for search in searches]
        values, rows, columns = map(np.concatenate, zip(*parts, strict=True))
        return Solution(own, sp.csr_array((values, (rows, columns)), self.slopes.shape), **fields)
