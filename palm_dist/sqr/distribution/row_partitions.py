"""The log-partition of each row of a model with covariates, A(θ + Γw, Φ).

It is exact for Gaussian and for edgeless models. Otherwise it is the mean-field bound plus the next
term of Plefka's (1982) expansion, scaled so that it agrees with annealing at a few designs.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse.linalg import spsolve

from palm_dist.arrays import Array
from palm_dist.sqr.distribution.joint import Joint
from palm_dist.sqr.distribution.mean_field import relaxed

MOST_ANCHORS = 8  # each costs a run of annealing


@dataclass(frozen=True)
class RowPartitions:
    """Like all log-partitions, these are less the offset of each row's own joint.

    Attributes
    ----------
    anchors : (k, q)
        The designs at which A is known.
    factors : (k,)
        There, A less the mean-field bound, over Plefka's term.
    quadratic
        For the Gaussian family, A at w = 0 with its gradient and Hessian in w.
    """

    joint: Joint
    independent: Joint
    anchors: Array
    factors: Array
    quadratic: tuple[float, Array, Array] | None = None

    @classmethod
    def of(
        cls,
        joint: Joint,
        independent: Joint,
        typical: Array,
        anneal: Callable[[Joint, Joint], float | None],
    ) -> "RowPartitions":
        """For designs like `typical` (m, q).

        `anneal` takes a row's joint and independent model, and gives None once its budget is spent.
        """
        assert joint.effects is not None
        found = cls(joint, independent, typical[:0], np.empty(0))
        if not joint.coupling.nnz:
            return found
        if (exact := joint.exact_log_partition()) is not None:
            shifts = spsolve((-2 * joint.phi).tocsc(), joint.effects).reshape(joint.effects.shape)
            return replace(found, quadratic=(exact, joint.slope @ shifts, joint.effects.T @ shifts))
        anchors = np.unique(typical.round(9), axis=0)
        if len(anchors) > MOST_ANCHORS:
            from sklearn.cluster import kmeans_plusplus  # slow to load, and seldom needed

            anchors = kmeans_plusplus(typical, MOST_ANCHORS, random_state=0)[0]
        annealed = (anneal(joint.given(w), independent.given(w)) for w in anchors)
        values = np.array([value for value in annealed if value is not None])
        anchors = anchors[: len(values)]
        bounds, terms = found._expansion(anchors)
        return replace(found, anchors=anchors, factors=(values - bounds) / terms)

    def at(self, design: Array) -> Array:
        if self.quadratic is not None:
            value, gradient, hessian = self.quadratic
            return np.asarray(
                value + design @ gradient + (design @ hessian * design).sum(axis=1) / 2
            )
        distinct, places = np.unique(design, axis=0, return_inverse=True)
        values, terms = self._expansion(distinct)
        if len(self.anchors):  # Shepard's (1968) interpolation
            nearness = 1 / (((distinct[:, None] - self.anchors) ** 2).sum(axis=2) + 1e-12) ** 2
            values += terms * (nearness @ self.factors) / nearness.sum(axis=1)
        return np.asarray(values[places])

    def _expansion(self, design: Array) -> tuple[Array, Array]:
        """For each row, the mean-field bound on A, and ½ Σ_{s<t} coupling_st² var(z_s) var(z_t)."""
        joint, family, nodes = self.joint, self.joint.family, np.flatnonzero(self.joint.linked)
        assert joint.effects is not None
        means = np.zeros((len(design), len(joint.theta)))
        if len(nodes):
            linked, alone = joint[nodes], self.independent[nodes]
            for mean, w in zip(means, design, strict=True):
                start = family.moments(alone.diagonal, alone.given(w).theta).mean
                mean[nodes] = relaxed(linked.given(w), start) - linked.centre
        fields = means @ joint.coupling
        slopes = joint.slope + design @ joint.effects.T + fields
        moments = family.moments(joint.diagonal, slopes, joint.centre)
        bounds = (moments.log_partition - means * fields / 2).sum(axis=1)
        terms = (moments.variance @ joint.coupling.power(2) * moments.variance).sum(axis=1) / 4
        return bounds, np.maximum(terms, 1e-300)
