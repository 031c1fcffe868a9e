"""The joint distribution of a generalized root model. With r_j = x^(1/j),

log Pr(x) = Σ_j θ_jᵀ r_j + Σ_A φ_A Π_{s∈A} r_|A|[s] + Σ_s B(x_s) − A
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from palm_dist.arrays import Array
from palm_dist.grm import sets
from palm_dist.grm.distribution.conditional import RootConditional
from palm_dist.grm.distribution.quadrature import nth_root, roots
from palm_dist.sqr.distribution.joint import Joint
from palm_dist.sqr.parameters import upper_pairs
from palm_dist.sqr.table.tiles import Table

PERRON_STEPS = 200

Roots = Callable[[Array], Array]  # gives those of some c columns in n rows, (k, c, n)


class Incidence(NamedTuple):
    """Node s is in the sets from pointers[s] to pointers[s + 1], beside their `others` (m, 4)."""

    pointers: Array
    others: Array
    orders: Array
    weights: Array


@dataclass(frozen=True)
class RootJoint(Joint):
    """The terms of order 1 and 2 are an SQR joint's: θ₁ is `diagonal`, and φ_st is `coupling`.

    Attributes
    ----------
    higher_theta : (p, k − 2)
        θ₃, and for order 4 also θ₄.
    codes, weights : (m,)
        The sets of three or more, sorted, and their φ.
    """

    higher_theta: Array = field(kw_only=True)
    codes: Array = field(kw_only=True)
    weights: Array = field(kw_only=True)

    @property
    def order(self) -> int:
        return 2 + int(self.higher_theta.shape[1])

    @cached_property
    def node_terms(self) -> Array:
        """θ_j in column j − 1, (p, k)."""
        return np.column_stack([self.diagonal, self.theta, self.higher_theta])

    @cached_property
    def incidence(self) -> Incidence:
        *pairs, couplings = upper_pairs(self.coupling)
        codes = np.append(sets.encode(np.column_stack(pairs)), self.codes)
        positions, nodes = sets.ends(codes)
        by_node = np.argsort(nodes, kind="stable")
        positions, nodes = positions[by_node], nodes[by_node]
        return Incidence(
            np.searchsorted(nodes, np.arange(len(self.theta) + 1)),
            sets.others(codes[positions], nodes),
            sets.orders(codes[positions]),
            np.append(couplings, self.weights)[positions],
        )

    @property
    def linked(self) -> Array:
        """The nodes whose law is not that of an isolated SQR node."""
        return np.asarray((np.diff(self.incidence.pointers) > 0) | self.higher_theta.any(axis=1))

    def __getitem__(self, nodes: Array) -> Joint:
        """For sorted `nodes` that hold all the linked ones, or none."""
        pairwise = super().__getitem__(nodes)
        if not self.linked[nodes].any():
            return pairwise
        members = sets.decode(self.codes)
        members = np.where(members == sets.NOBODY, members, np.searchsorted(nodes, members))
        return RootJoint(
            **vars(pairwise),
            higher_theta=self.higher_theta[nodes],
            codes=sets.encode(members),
            weights=self.weights,
        )

    def exact_log_partition(self) -> float | None:
        return None if self.linked.any() else super().exact_log_partition()

    def log_weight(self, x: Table) -> Array:
        total, orders = super().log_weight(x), sets.orders(self.codes)
        for order, theta in enumerate(self.higher_theta.T, start=3):
            r = nth_root(x, order)
            members = sets.decode(self.codes[orders == order]).T[:order]
            terms = reduce(operator.mul, (r[:, column] for column in members))
            total = total + r @ theta + terms @ self.weights[orders == order]
        return total

    def natural_parameters(self, node: int, roots_of: Roots, design: Array) -> Array:
        """The η (n, k) of `node`, in rows with this `design` (n, q)."""
        pointers, *entries = self.incidence
        others, orders, weights = (part[pointers[node] : pointers[node + 1]] for part in entries)
        eta = np.tile(self.node_terms[node], (len(design), 1))
        if len(weights):
            needed, others = sets.neighbourhood(others)
            terms = sets.products(roots_of(needed), orders, others)
            eta += terms.T @ (weights[:, None] * np.eye(self.order)[orders - 1])
        if self.effects is not None:
            eta[:, 1] += design @ self.effects[node]
        return eta

    def conditional(self, node: int, roots_of: Roots, design: Array) -> RootConditional:
        return RootConditional(self.family, self.natural_parameters(node, roots_of, design))

    def loads(self, scales: Array) -> Array:
        """For the exponential family: the joint can be normalised if θ₁ + loads < 0.

        A product of the j-th roots of j values x/scale is at most their mean, for any `scales`.
        """
        pointers, others, orders, weights = self.incidence
        nodes, table = (
            np.repeat(np.arange(len(scales)), np.diff(pointers)),
            roots(scales, self.order),
        )
        bounds = np.maximum(weights, 0) * sets.products(table, orders, others) / orders
        return np.bincount(nodes, bounds * table[orders - 1, nodes], len(scales)) / scales

    def load_bound(self) -> float:
        """The largest load over −θ₁, at scales that a power iteration makes nearly the best."""
        scales, bound = -1 / self.diagonal, np.inf
        for _ in range(PERRON_STEPS):
            ratios = self.loads(scales) / -self.diagonal
            if (bound := min(bound, float(ratios.max()))) < 0.9:
                break
            scales *= np.sqrt((1 + ratios) / (1 + ratios.max()))
        return bound
