"""The `Distribution` of a model of order 3 or 4."""

from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from palm_dist.arrays import Array
from palm_dist.engine.passes import Passes
from palm_dist.errors import InputError
from palm_dist.grm.distribution.conditional import RootConditional
from palm_dist.grm.distribution.joint import RootJoint
from palm_dist.grm.distribution.quadrature import roots
from palm_dist.grm.fit.design import by_column
from palm_dist.grm.parameters import RootParameters
from palm_dist.sqr.distribution.conditionals import RadialConditional
from palm_dist.sqr.distribution.joint import Joint
from palm_dist.sqr.distribution.mean_field import closest_independent
from palm_dist.sqr.distribution.row_partitions import RowPartitions
from palm_dist.sqr.queries.square_root import SquareRootDistribution
from palm_dist.sqr.table.rows import Rows
from palm_dist.sqr.table.tiles import Table, as_dense
from palm_dist.sqr.table.validation import checked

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


class RootDistribution(SquareRootDistribution):
    parameters: RootParameters

    @property
    def joint(self) -> RootJoint:
        return self.parameters.joint

    @cached_property
    def base(self) -> Joint:
        return self.parameters.independent or closest_independent(self.parameters.regressions, None)

    def pseudo_log_density(self, passes: Passes) -> float:
        shared = passes.runner.share(self.joint)
        total: float = checked(
            passes, "pseudo-score", self.joint.family, _pseudo_likelihood, shared
        )
        return total / len(passes.source)

    def conditional(self, passes: Passes, node: int) -> RootConditional:
        family, shared = self.joint.family, passes.runner.share(self.joint)
        parts = checked(passes, "conditional", family, _eta, shared, node, ignore=node)
        return RootConditional(family, np.concatenate(parts))

    def radial_conditional(self, direction: ArrayLike) -> RadialConditional:
        raise InputError("Only a model of order 2 has a radial conditional.")

    def imputer(self) -> RootImputer:
        family, base = self.joint.family, self.base
        return RootImputer(self.joint, family.mean(family.moments(base.diagonal, base.theta)))

    def _log_partitions(self) -> float | RowPartitions:
        if self.joint.effects is not None:
            raise InputError(
                "This model is adjusted for covariates, dates or depth. Beyond order 2, each row's "
                "likelihood is then out of reach: use pseudo_score (--pseudo)."
            )
        return super()._log_partitions()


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
