"""Whether a joint can be normalised: zᵀΦz < 0 for every z ≠ 0 in the support.

Scaled to a diagonal of −1, Φ is K − I, so the question is whether zᵀKz < ‖z‖².
"""

import itertools
from collections.abc import Iterator

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import eigsh

from palm_dist.arrays import Array
from palm_dist.errors import InputError
from palm_dist.io.source import Axis
from palm_dist.sqr.distribution.joint import Joint, scaled

CERTAIN = 1 - 1e-10  # a bound below this is below 1 despite rounding
TARGET_BOUND = 0.99  # for a repair, as chains mix ever more slowly towards 1
SAFE_BOUND = (1 + TARGET_BOUND) / 2
ENUMERABLE = 12  # linked nodes whose subsets can all be tried


def positive_coupling(joint: Joint) -> sp.csr_array:
    """The size of each entry of K that can make zᵀKz grow."""
    matrix = _unit_coupling(joint)
    return abs(matrix) if joint.family.signed else matrix.maximum(0)


def spectral_bound(joint: Joint) -> float:
    """An upper bound on zᵀKz / ‖z‖² over the support. It is proportional to the off-diagonals."""
    positive = positive_coupling(joint)
    if (row_bound := float(positive.sum(axis=1).max())) < 0.9:
        return row_bound
    bound = _top_eigenpair(_unit_coupling(joint))[0]
    if joint.family.signed or bound < 0.9:
        return bound
    return min(bound, _top_eigenpair(positive)[0])


def flattest_direction(joint: Joint) -> Array:
    """The z in which `spectral_bound` is reached. Its entries may have either sign."""
    pairs = _top_eigenpair(_unit_coupling(joint)), _top_eigenpair(positive_coupling(joint))
    return np.asarray(min(pairs, key=lambda pair: pair[0])[1] / np.sqrt(-joint.diagonal))


def require_normalisable(joint: Joint, axis: Axis) -> None:
    """Raise, with the reason, unless `joint` is certainly a distribution."""
    if joint.family.always_normalisable:
        return
    refusal = f"The {joint.family.name} model cannot be normalised"
    if joint.diagonal.max() >= 0:
        s = int(joint.diagonal.argmax())
        raise InputError(
            f"{refusal}: the diagonal of phi must be negative, but it is {joint.diagonal[s]:g} for "
            f"variable {axis.describe(s)}. The density does not fall in that variable's direction."
        )
    if spectral_bound(joint) < CERTAIN:
        return
    nodes = np.flatnonzero(joint.linked)
    matrix = _unit_coupling(joint[nodes])
    for direction in _suspects(matrix, joint.family.signed):
        if direction @ matrix @ direction >= CERTAIN * (direction @ direction) > 0:
            z = np.zeros(axis.size)
            z[nodes] = direction / np.sqrt(-joint.diagonal[nodes])
            z /= z[np.abs(z).argmax()]
            need = "be negative definite" if joint.family.signed else "give zᵀΦz < 0 for all z ≥ 0"
            raise InputError(
                f"{refusal}: phi must {need}, but zᵀΦz = {z @ joint.phi @ z:.3g} in the direction "
                f"z = {np.array2string(z, precision=3, threshold=40, separator=', ')}."
            )
    if len(nodes) > ENUMERABLE:
        raise InputError(
            f"{refusal} with certainty: phi is not negative definite, neither as it is nor with "
            "its negative off-diagonals zeroed, although no z ≥ 0 with zᵀΦz ≥ 0 was found. "
            f"Multiply the off-diagonals by less than {1 / spectral_bound(joint):.3g}."
        )


def _unit_coupling(joint: Joint) -> sp.csr_array:
    return scaled(joint.coupling, np.sqrt(-0.5 / joint.diagonal))


def _top_eigenpair(matrix: sp.csr_array) -> tuple[float, Array]:
    p = matrix.shape[0]
    if p <= 150 or not matrix.nnz:
        values, vectors = np.linalg.eigh(matrix[:150, :150].toarray())
    else:
        start = np.random.default_rng(0).random(p)
        values, vectors = eigsh(matrix, k=1, which="LA", v0=start, ncv=60, tol=1e-11)
    top = vectors[:, -1]
    return float(values[-1]), top * np.copysign(1.0, top.sum())  # or the processor picks the sign


def _suspects(matrix: sp.csr_array, signed: bool) -> Iterator[Array]:
    """Directions in the support that make zᵀKz large. For few nodes, the largest is among them."""
    p = matrix.shape[0]
    top = _top_eigenpair(matrix)[1]
    if signed:
        yield top
    elif p <= ENUMERABLE:  # the maximum is a top eigenvector of the nodes on which it is positive
        dense = matrix.toarray()
        for size in range(2, p + 1):
            for subset in map(list, itertools.combinations(range(p), size)):
                direction = np.zeros(p)
                direction[subset] = np.abs(np.linalg.eigh(dense[np.ix_(subset, subset)])[1][:, -1])
                yield direction
    else:
        pair = np.zeros(p)
        pair[list(np.unravel_index(matrix.argmax(), matrix.shape))] = 1.0
        starts = [top, -top, pair, *np.random.default_rng(0).random((8, p))]
        directions, shift = np.array(starts).T, abs(matrix).sum(axis=1).max()
        for _ in range(500):  # power iteration, kept within z ≥ 0
            directions = np.maximum(matrix @ directions + shift * directions, 0)
            directions /= np.maximum(np.linalg.norm(directions, axis=0), 1e-300)
        yield from directions.T
