"""Mean-field states: the independent models that lie locally closest to a joint."""

import math
from dataclasses import replace

import numpy as np
from scipy.sparse.csgraph import connected_components

from palm_dist.arrays import Array
from palm_dist.errors import InputError
from palm_dist.kernels import kernel
from palm_dist.sqr.distribution.joint import Joint
from palm_dist.sqr.families.base import MomentsFunction
from palm_dist.sqr.table.tiles import CompressedArrays

OVERFLOW = 1e8  # stands for the mean of z in a law too large to sum
LARGEST_MEAN = 1e5  # of z, in a mode that chains start from
DECISIVE = 5.0  # a mode that leads another by this many nats holds all the mass that matters


@kernel
def _relax(
    moments: MomentsFunction, node_terms: Array, neighbours: CompressedArrays, means: Array
) -> None:
    pointers, columns, data = neighbours
    last = np.empty((2, len(means)))  # each node's field and precision when it was last updated
    for sweep in range(300):
        moved = False
        for s in range(len(means)):
            field = node_terms[1, s]
            for e in range(pointers[s], pointers[s + 1]):
                field += data[e] * means[columns[e]]
            if sweep == 0 or not abs(field - last[0, s]) * last[1, s] < 3e-3:
                _, mean, variance, _, _ = moments(node_terms[0, s], field, 0.0)
                means[s], moved = min(mean, OVERFLOW) if mean == math.inf else mean, True
                last[0, s], last[1, s] = field, min(max(math.sqrt(variance), 1e-300), 1e300)
        if not moved:
            return


def relaxed(joint: Joint, means: Array) -> Array:
    """The means of z reached from `means` by giving each node its neighbours' means in turn."""
    means, node_terms = np.array(means, float), np.array([joint.diagonal, joint.theta])
    _relax(joint.family.compiled_moments(), node_terms, joint.neighbours, means)
    return means


def highest_state(joint: Joint, start: Array) -> Array:
    """The state reached from far above. Repulsion is left out at first, lest it hide a mode."""
    return relaxed(joint, relaxed(replace(joint, coupling=joint.coupling.maximum(0)), start))


def advantage(joint: Joint, rival: Array, state: Array) -> Array:
    """For each node, the log mass that its cluster gains by moving from `state` to `rival`.

    A cluster is a connected set of nodes on which the two states differ; other nodes get −inf.
    """
    means = np.array([rival, state])
    fields = means @ joint.coupling
    moments = joint.family.moments(joint.diagonal, joint.theta + fields)
    gains = np.full(len(state), -np.inf)
    moved = np.flatnonzero(~(np.abs(rival - state) <= 0.3 * np.sqrt(moments.variance.max(axis=0))))
    if len(moved):
        # The change in free energy, with each pair's term shared so that unmoved nodes have none.
        shares = moments.log_partition[0] - moments.log_partition[1]
        shares -= (rival + state) * (fields[0] - fields[1]) / 2
        _, clusters = connected_components(joint[moved].coupling, directed=False)
        gains[moved] = np.bincount(clusters, np.nan_to_num(shares[moved], nan=np.inf))[clusters]
    return gains


def closest_independent(joint: Joint, margins: Joint | None) -> Joint:
    """An edgeless model that covers the mass of `joint`, from which chains can start.

    That is `margins`, the model fitted to the columns, except for clusters whose mass lies in a
    lower or higher mode. Between modes of like mass it stands midway, so that chains reach both.
    """
    family, p = joint.family, len(joint.theta)
    start = np.zeros(p) if margins is None else family.moments(margins.diagonal, margins.theta).mean
    means = state = relaxed(joint, start)
    replaced = np.full(p, margins is None)
    if family.always_normalisable:  # only then can there be several modes
        for rival in (relaxed(joint, np.zeros(p)), highest_state(joint, 1e3 + 10 * state)):
            gains = advantage(joint, rival, state)
            means = np.select(
                [gains > DECISIVE, gains > -DECISIVE], [rival, (rival + state) / 2], means
            )
            replaced |= gains > -DECISIVE
        if not (means[replaced] < LARGEST_MEAN).all():
            raise InputError(
                f"The model has a runaway mode, where variable {np.argmax(means)} takes counts "
                "beyond ten billion. Weaken Φ, or fit with a larger alpha or stabilize=True."
            )
    theta, diagonal = joint.theta + joint.coupling @ means, joint.diagonal
    if margins is not None:
        theta = np.where(replaced, theta, margins.theta)
        diagonal = np.where(replaced, diagonal, margins.diagonal)
    return replace(Joint.edgeless(family, theta, diagonal), centre=joint.centre)
