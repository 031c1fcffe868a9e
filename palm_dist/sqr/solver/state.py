"""The state of the solver on a block of regressions, and the solution that blocks make together."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from palm_dist.arrays import Array
from palm_dist.sqr.solver.problem import CURVATURE, NODE_TERMS, Problem, Regressions

# The bound on a where the law ends at a = 0, as the exponential one does. The optimum of a column
# with a heavy tail or many zeros would lie there.
FLATTEST = -1e-3
SAFE_STEP = 0.05  # in standard units; so short a Newton step needs no line search


class TraceEntry(NamedTuple):
    objective: float
    residual: float
    n_slopes: int


@dataclass
class SolverState:
    """The solver's state for a block of nodes. Arrays have one row per node.

    Attributes
    ----------
    block
        The accepted points.
    ceiling
        Upper bounds on a.
    step, length, weights, predicted_change
        The next trial is the point plus length · step. The step was made for these ℓ1 weights,
        under which the objective's slope along it is at most `predicted_change`.
    loss, variance, h_ca_over_h_cc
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
    predicted_change: Array
    loss: Array
    variance: Array
    h_ca_over_h_cc: Array
    residual: Array
    scan_below: Array
    converged: Array
    rounds: Array
    live: Array
    trace: list[TraceEntry]

    @classmethod
    def begin(
        cls, problem: Problem, block: Regressions, ceiling: Array | None = None
    ) -> "SolverState":
        b = len(block.nodes)
        bound = np.full(b, np.inf if problem.family.always_normalisable else FLATTEST)
        bound = bound if ceiling is None else np.minimum(bound, ceiling)
        block = replace(block, members=block.members.copy(), values=block.values.copy())
        block.values[:, CURVATURE] = np.minimum(block.values[:, CURVATURE], bound)
        return cls(
            block,
            ceiling=bound,
            step=np.zeros(block.values.shape),
            length=np.ones(b),
            weights=np.zeros(block.members.shape),
            predicted_change=np.zeros(b),
            loss=np.full(b, np.inf),
            variance=np.ones(b),
            h_ca_over_h_cc=np.zeros(b),
            residual=np.full(b, np.inf),
            scan_below=np.full(b, np.inf),
            converged=np.zeros(b, bool),
            rounds=np.zeros(b, np.int64),
            live=np.arange(b),
            trace=[],
        )

    @property
    def polished(self) -> "SolverState":
        """After the next step, which is small and safe for nodes that converged.

        The loss is as with no penalty, and the variance as in a normal law.
        """
        safe = self.converged & (np.abs(self.step).max(axis=1) < SAFE_STEP)
        step = safe[:, None] * self.step
        return replace(
            self,
            block=replace(self.block, values=self.block.values + step),
            loss=self.loss + safe * self.predicted_change / 2,
            variance=self.variance * np.exp(2 * self.variance * step[:, CURVATURE]),
        )

    def record(self, penalty: float) -> None:
        n_slopes = int(np.count_nonzero(self.block.slopes))
        self.trace.append(
            TraceEntry(self.loss.sum() + penalty, self.residual.max(initial=0), n_slopes)
        )

    def admit(self, at: Array, candidates: Array, merit: Array, quota: int) -> None:
        """Drop the idle members of the nodes `at`, and add the `candidates` of best `merit` > 0.

        A working set gains at most `quota` columns, or as many as it keeps.
        """
        block = self.block[at]
        kept = (block.values[:, NODE_TERMS:] != 0) | (self.step[at, NODE_TERMS:] != 0)
        kept[:, : block.n_covariates] = True
        quotas = np.maximum(kept.sum(axis=1) - block.n_covariates, quota)
        lines = np.arange(len(at))[:, None]
        best = np.argsort(-merit, axis=1, kind="stable")[:, : quotas.max()]
        joins = (merit[lines, best] > 0) & (np.arange(best.shape[1]) < quotas[:, None])

        chosen = np.hstack([kept, joins])
        if (extra := int(chosen.sum(axis=1).max()) - kept.shape[1]) > 0:
            padding = np.zeros((len(self.step), extra))
            self.block = self.block.widened(extra)
            self.step = np.hstack([self.step, padding])
            self.weights = np.hstack([self.weights, padding])
        rows, slots = np.nonzero(chosen)
        places = np.cumsum(chosen, axis=1)[rows, slots] - 1
        self.block.members[at] = block.nodes[:, None]
        members = np.hstack([block.members, candidates[lines, best]])
        self.block.members[at[rows], places] = members[rows, slots]
        old = slots < kept.shape[1]
        rows, slots, places = at[rows[old]], slots[old], places[old]
        for table in (self.block.values[:, NODE_TERMS:], self.step[:, NODE_TERMS:], self.weights):
            carried = table[rows, slots]
            table[at] = 0.0
            table[rows, places] = carried


@dataclass(frozen=True)
class Solution:
    """The regressions of all p nodes, in standard units; see `SolverState` for the rest.

    Attributes
    ----------
    node_terms : (p, 2 + q)
        c, a and γ.
    slopes : (p, p) sparse
        β; row s is node s.
    """

    node_terms: Array
    slopes: sp.csr_array
    loss: Array
    variance: Array
    h_ca_over_h_cc: Array
    residual: Array
    converged: Array

    @classmethod
    def edgeless(cls, node_terms: Array) -> "Solution":
        p = len(node_terms)
        zeros = np.zeros(p)
        return cls(
            node_terms, sp.csr_array((p, p)), zeros, np.ones(p), zeros, zeros, np.ones(p, bool)
        )

    def block(self, nodes: Array) -> Regressions:
        return Regressions.from_matrix(nodes, self.node_terms[nodes], self.slopes)

    def updated(self, states: Sequence[SolverState]) -> "Solution":
        """A copy, with the nodes of `states` as they ended there."""
        names = ("loss", "variance", "h_ca_over_h_cc", "residual", "converged")
        node_terms, fields = (
            self.node_terms.copy(),
            {name: getattr(self, name).copy() for name in names},
        )
        for state in states:
            nodes = state.block.nodes
            node_terms[nodes] = state.block.values[:, : node_terms.shape[1]]
            for name, field in fields.items():
                # A node that had no round, for want of passes, keeps what was known of it.
                known = (state.rounds > 0) | state.converged | (name == "converged")
                field[nodes[known]] = getattr(state, name)[known]
        return Solution(
            node_terms, with_rows(self.slopes, [state.block for state in states]), **fields
        )


def with_rows(matrix: sp.csr_array, blocks: Sequence[Regressions]) -> sp.csr_array:
    """`matrix` (p, p), with the slopes of `blocks` as the rows of their nodes."""
    untouched = np.ones(matrix.shape[0], bool)
    for block in blocks:
        untouched[block.nodes] = False
    rows = np.repeat(np.arange(len(untouched)), np.diff(matrix.indptr))
    stay = untouched[rows]
    parts = [(matrix.data[stay], rows[stay], matrix.indices[stay])]
    parts += [block.entries() for block in blocks]
    values, rows, columns = map(np.concatenate, zip(*parts, strict=True))
    return sp.csr_array((values, (rows, columns)), matrix.shape)
