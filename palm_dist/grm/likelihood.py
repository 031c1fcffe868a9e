"""Passes that put a joint of order 3 or 4 to a table."""

from functools import partial
from typing import NamedTuple

import numpy as np

from palm_dist.arrays import Array
from palm_dist.engine.passes import Passes
from palm_dist.grm.distribution.conditional import RootConditional
from palm_dist.grm.distribution.joint import RootJoint
from palm_dist.grm.distribution.quadrature import roots
from palm_dist.grm.fit.design import by_column
from palm_dist.sqr.design.rows import Rows
from palm_dist.sqr.design.tiles import Table, as_dense
from palm_dist.sqr.fit.validation import checked

MOST_SWEEPS, SETTLED = 100, 1e-4  # of the gaps' mean field, and its relative change at the end


class RootImputer(NamedTuple):
    """A `gaps.Imputer`. The gaps of a row get their mean field, from the `typical` x (p,)."""

    joint: RootJoint
    typical: Array

    def filled(self, x: Array, design: Array) -> Array:
        return np.asarray(self._relaxed(x, design)[0].T)

    def levels(self, x: Array, design: Array) -> tuple[Array, Array]:
        table, levels = self._relaxed(x, design), np.empty((2, *x.shape))
        for node, column in enumerate(x.T):
            law = self.joint.conditional(node, partial(table.take, axis=1), design)
            levels[:, :, node] = law.cdf([column - self.joint.family.discrete, column])
        return levels[0], levels[1]

    def _relaxed(self, x: Array, design: Array) -> Array:
        """The roots (k, p, n) of `x`, with their expected values in the gaps."""
        table = roots(np.where(np.isnan(x), self.typical, x).T, self.joint.order)
        gaps = np.isnan(x.T)
        for _ in range(MOST_SWEEPS):
            before = table[0].copy()
            for node in np.flatnonzero(gaps.any(axis=1)).tolist():
                rows = np.flatnonzero(gaps[node])
                law = self.joint.conditional(node, partial(_in_rows, table, rows), design[rows])
                table[:, node, rows] = law.mean_roots().T
            gaps &= (np.abs(table[0] - before) > SETTLED * self.typical[:, None]).any(axis=0)
            if not gaps.any():
                break
        return table


def conditional(passes: Passes, joint: RootJoint, node: int) -> RootConditional:
    """The column `node` is not read, so it may be missing."""
    shared = passes.runner.share(joint)
    parts = checked(passes, "conditional", joint.family, _eta, shared, node, ignore=node)
    return RootConditional(joint.family, np.concatenate(parts))


def mean_pseudo_likelihood(passes: Passes, joint: RootJoint) -> float:
    shared = passes.runner.share(joint)
    total: float = checked(passes, "pseudo-score", joint.family, _pseudo_likelihood, shared)
    return total / len(passes.source)


def _eta(rows: Rows, joint: RootJoint, node: int) -> list[Array]:
    roots_of = partial(_roots_of, by_column(rows.values), joint.order)
    return [joint.natural_parameters(node, roots_of, rows.design)]


def _pseudo_likelihood(rows: Rows, joint: RootJoint) -> float:
    columns, total = by_column(rows.values), 0.0
    for node in range(len(joint.theta)):
        law = joint.conditional(node, partial(_roots_of, columns, joint.order), rows.design)
        total += law.logpdf(as_dense(columns[[node]])).sum()
    return float(total)


def _roots_of(columns: Table, order: int, wanted: Array) -> Array:
    return roots(as_dense(columns[wanted]), order)


def _in_rows(table: Array, rows: Array, wanted: Array) -> Array:
    return table[:, wanted[:, None], rows]
