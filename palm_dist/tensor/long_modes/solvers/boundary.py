"""The barrier's curvature near its boundary, which is that along the factors' lowest eigenvectors.

Their summed eigenvalues s are slacks. Newton's curvature 1 / s² cannot hold back a step that the
data push far harder than the barrier's 1 / s. As in primal–dual interior-point methods (Wright
1997), it then gives way to force / s, with the force that the step itself shows.
"""

import itertools

import numpy as np

from palm_dist.arrays import Array
from palm_dist.tensor.algebra.modes import marginal, mode_gram, outer_sum, pair_marginals
from palm_dist.tensor.long_modes.barrier import SparseBarrier
from palm_dist.tensor.long_modes.working_set import WorkingSet
from palm_dist.tensor.solvers.barriers import bounded_multipliers
from palm_dist.tensor.solvers.proximal_gradient import KEPT_MARGIN

# The boundary is near once m_k · margin² is below this. Then so many eigenvectors of a mode count.
STIFF, LOWEST = 3.0, 4


def is_near(working: WorkingSet, barrier: SparseBarrier) -> bool:
    return min(working.fibres) * barrier.margin**2 < STIFF


class Boundary:
    """At one point, on a working set.

    Attributes
    ----------
    directions
        The outer products of each factor's lowest eigenvectors.
    vectors
        Row i has each mode's eigenvector i, at the entries' columns.
    """

    def __init__(self, working: WorkingSet, barrier: SparseBarrier) -> None:
        pairs = [barrier.lowest(k, LOWEST) for k in range(len(working.sizes))]
        self._slacks = np.maximum(outer_sum([values for values, _ in pairs]), barrier.margin)
        self._forces = 1 / self._slacks
        self._stiffness = [barrier.stiffness(k, values) for k, (values, _) in enumerate(pairs)]
        # What a slack would be, were the mode's eigenvalue a typical one.
        self._gaps = [
            np.maximum(0.0, np.median(factor.diagonal()) - values)
            for factor, (values, _) in zip(barrier.factors, pairs, strict=True)
        ]
        self.vectors = np.zeros((LOWEST, len(working)))
        directions, self._squares = list[Array](), list[Array]()
        for (_, vectors), (rows, columns), part in zip(
            pairs, working.by_mode, working.slices, strict=True
        ):
            i, j = np.triu_indices(vectors.shape[1])
            left, right = vectors[rows].T, vectors[columns].T
            self._squares.append(sum(map(len, directions)) + np.flatnonzero(i == j))
            directions.append(np.zeros((len(i), len(working))))
            directions[-1][:, part] = (left[i] * right[j] + left[j] * right[i]) / 2
            self.vectors[: len(right), part] = right
        self.directions = np.vstack(directions)

    def hessian(self) -> Array:
        """Among the `directions`."""
        own, inverse = [], 1 / self._slacks
        for k, count in enumerate(inverse.shape):
            (i, j), mixed = np.triu_indices(count), mode_gram(self._forces, inverse, k)
            own.append((mixed + mixed.T)[i, j] / (1 + (i == j)))
        hessian, modes = np.diag(np.concatenate(own)), itertools.combinations(self._squares, 2)
        for (ours, theirs), part in zip(modes, pair_marginals(self._forces * inverse), strict=True):
            hessian[np.ix_(ours, theirs)], hessian[np.ix_(theirs, ours)] = part, part.T
        return hessian

    def turning(self) -> Array:
        """c[i, k]: to turn mode k's eigenvector v_i, a row Δ_a has the curvature c (Δ_a · v_i)²."""
        found, extra = np.zeros((LOWEST, self._slacks.ndim)), self._forces - 1 / self._slacks
        for k, (stiffness, gaps) in enumerate(zip(self._stiffness, self._gaps, strict=True)):
            typical = self._slacks + np.expand_dims(gaps, tuple(range(1, extra.ndim - k)))
            found[: len(gaps), k] = 2 * (stiffness + marginal(extra / typical, k))
        return found

    def resists(self, step: Array) -> bool:
        """Whether `step` goes too far. The forces are then raised, to hold it back."""
        changes = self.directions @ step
        used = -outer_sum([changes[squares] for squares in self._squares]) / self._slacks
        if used.max() <= (allowed := 1 - KEPT_MARGIN):
            return False
        # The rest of the Hessian holds the step back too, so the forces aim at half of that.
        raised = self._forces * np.maximum(1.0, 2 * used / allowed)
        self._forces = bounded_multipliers(raised, 1 / self._slacks)
        return True
