"""The joint's sufficient statistics among Gibbs chains, and steps in their parameters.

With e = u − loadings · d, they are e_s, e_s², e_s e_t on the edges, and e_s d, in that order.
Taking the design's part out of u changes no estimate, and lets a few of its rows stand for all.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from palm_dist.arrays import Array
from palm_dist.sqr.distribution.joint import Joint, scaled
from palm_dist.sqr.refit.moments import EdgeMoments, pair_products, symmetric
from palm_dist.sqr.table.margins import Margins


@dataclass(frozen=True, eq=False)
class Statistics:
    """Each chain keeps its row of `designs`, which are measured from the design's mean."""

    margins: Margins
    moments: EdgeMoments
    designs: Array

    @cached_property
    def extreme_designs(self) -> Array:
        """Those under which a row's total is low, and high. They are the likeliest to tip it."""
        order = np.argsort(self.designs @ self.moments.loadings.sum(axis=0))
        ends = self.designs[order[[len(order) // 50, -1 - len(order) // 50]]] + self.moments.centre
        return ends if ends.size else ends[:1]

    def residuals(self, z: Array) -> Array:
        """e, of shape (p, chains)."""
        u = (z - self.margins.mean) * self.margins.inverse_std
        return np.ascontiguousarray(u.T - self.moments.loadings @ self.designs.T)

    def vector(self, *parts: Array | float) -> Array:
        """One entry per statistic, from an array or a number for each of the four kinds."""
        (p, q), n_edges = self.moments.loadings.shape, self.moments.pairs.shape[1]
        shaped = map(np.broadcast_to, parts, (p, p, n_edges, (p, q)))
        return np.concatenate([part.ravel() for part in shaped], dtype=float)

    def at(self, e: Array) -> Array:
        """At one point (p,), with a design of zero."""
        return self.vector(e, e * e, e[self.moments.pairs].prod(axis=0), 0)

    def average(self, e: Array, designs: Array, weights: Array | float = 1.0) -> Array:
        weighted = e * (weights / len(designs))
        squares, edges = (
            np.einsum("ij,ij->i", weighted, e),
            pair_products(weighted, e, self.moments.pairs),
        )
        return self.vector(weighted.sum(axis=1), squares, edges, weighted @ designs)

    def covariance_times(self, e: Array, step: Array) -> Array:
        """The Fisher information times `step`."""
        linear, quadratic, crossed = self._split(step)
        exponents = linear @ e + np.einsum("ij,ij->j", quadratic @ e + crossed @ self.designs.T, e)
        return self.average(e, self.designs, exponents - exponents.mean())

    def moved(self, joint: Joint, step: Array) -> Joint:
        (linear, quadratic, crossed), unit = self._split(step), self.margins.inverse_std
        change = Joint.from_phi(joint.family, phi := scaled(quadratic, unit), unit * linear)
        added = unit[:, None] * (crossed - 2 * quadratic @ self.moments.loadings)
        return replace(
            joint,
            theta=joint.theta
            + change.theta
            - 2 * phi @ self.margins.mean
            - added @ self.moments.centre,
            diagonal=joint.diagonal + change.diagonal,
            coupling=joint.coupling + change.coupling,
            effects=None if joint.effects is None else joint.effects + added,
        )

    def _split(self, step: Array) -> tuple[Array, sp.csr_array, Array]:
        """The step's c, A and G, which add cᵀe + eᵀAe + eᵀGd to the exponent."""
        (p, q), pairs = self.moments.loadings.shape, self.moments.pairs
        linear, square, edges, crossed = np.split(step, np.cumsum([p, p, pairs.shape[1]]))
        return linear, symmetric(pairs, edges / 2, square), crossed.reshape(p, q)
