"""Gibbs sweeps, for sampling and for annealing."""

from functools import singledispatch

import numpy as np

from palm_dist.arrays import Array
from palm_dist.kernels import vector_kernel
from palm_dist.sqr.distribution.joint import Joint
from palm_dist.sqr.families.base import DrawFunction
from palm_dist.sqr.table.tiles import CompressedArrays


@vector_kernel
def _sweep(
    draw: DrawFunction,
    rng: np.random.Generator,
    node_terms: Array,
    neighbours: CompressedArrays,
    strength: float,
    z: Array,
) -> float:
    """Update each node, with the coupling times `strength`.

    `node_terms` holds η₁, the slope and the centre, from which `z` is measured in every kernel.
    Returns Σ_{s>t} coupling_st z_s z_t at the new state.
    """
    pointers, columns, data = neighbours
    pairs = 0.0
    for s in range(len(z)):
        field = earlier = 0.0
        for e in range(pointers[s], pointers[s + 1]):
            term = data[e] * z[columns[e]]
            field += term
            earlier += term if columns[e] < s else 0.0
        eta1, centre = node_terms[0, s], node_terms[2, s]
        eta2 = node_terms[1, s] + strength * field - 2 * eta1 * centre
        z[s] = draw(eta1, eta2, z[s] + centre, rng) - centre
        pairs += earlier * z[s]
    return pairs


@vector_kernel
def _run(
    draw: DrawFunction,
    rng: np.random.Generator,
    node_terms: Array,
    neighbours: CompressedArrays,
    z: Array,
    thinning: int,
    slopes: Array,
    states: Array,
) -> None:
    for i in range(len(states)):
        if i < len(slopes):
            for s in range(len(z)):
                node_terms[1, s] = slopes[i, s]
        for _ in range(thinning):
            _sweep(draw, rng, node_terms, neighbours, 1.0, z)
        for s in range(len(z)):
            states[i, s] = z[s]


@vector_kernel
def _advance(
    draw: DrawFunction,
    rng: np.random.Generator,
    node_terms: Array,
    neighbours: CompressedArrays,
    n_sweeps: int,
    slopes: Array,
    states: Array,
) -> None:
    for chain in range(len(states)):
        for s in range(states.shape[1]):
            node_terms[1, s] = slopes[chain, s]
        for _ in range(n_sweeps):
            _sweep(draw, rng, node_terms, neighbours, 1.0, states[chain])


@vector_kernel
def _anneal(
    draw: DrawFunction,
    rng: np.random.Generator,
    start: Array,
    change: Array,
    neighbours: CompressedArrays,
    strengths: Array,
    states: Array,
    log_weights: Array,
) -> None:
    node_terms = np.empty(start.shape)
    for k in range(len(strengths) - 1):
        for s in range(states.shape[1]):
            node_terms[0, s] = start[0, s] + strengths[k] * change[0, s]
            node_terms[1, s] = start[1, s] + strengths[k] * change[1, s]
            node_terms[2, s] = start[2, s]
        for chain in range(len(states)):
            z = states[chain]
            gain = _sweep(draw, rng, node_terms, neighbours, strengths[k], z)
            for s in range(len(z)):
                gain += (change[0, s] * z[s] + change[1, s]) * z[s]
            log_weights[chain] += (strengths[k + 1] - strengths[k]) * gain


@singledispatch
def run_chain(
    joint: Joint,
    z: Array,
    n_states: int,
    thinning: int,
    rng: np.random.Generator,
    design: Array | None = None,
) -> Array:
    """Advance `z` (p,) in place, and return every `thinning`-th state, (n_states, p).

    With a `design` (n_states, q), the sweeps before each state are made under that state's row.
    A kind of joint that needs other sweeps registers them here.
    """
    states, node_terms = np.empty((n_states, len(z))), _node_terms(joint)
    slopes = states[:0]
    if design is not None and joint.effects is not None:
        slopes = joint.slope + design @ joint.effects.T
    z -= joint.centre
    _run(
        joint.family.compiled_draw(), rng, node_terms, joint.neighbours, z, thinning, slopes, states
    )
    z += joint.centre
    states += joint.centre
    return states


def advanced(
    joint: Joint, z: Array, design: Array, n_sweeps: int, rng: np.random.Generator
) -> Array:
    """The states `z` (chains, p) some sweeps later. Each chain has its row of `design`."""
    slopes = np.tile(joint.slope, (len(z), 1))
    if joint.effects is not None:
        slopes += design @ joint.effects.T
    states, draw = np.subtract(z, joint.centre, order="C"), joint.family.compiled_draw()
    _advance(draw, rng, _node_terms(joint), joint.neighbours, n_sweeps, slopes, states)
    return np.asarray(states + joint.centre)


@singledispatch
def annealed_log_weights(
    joint: Joint, base: Joint, n_chains: int, n_steps: int, rng: np.random.Generator
) -> Array:
    """Carry chains from the edgeless `base` to `joint`; mean(exp) estimates exp(A − A_base)."""
    start, change = _node_terms(base), _node_terms(joint) - _node_terms(base)
    strengths = annealing_schedule(n_steps)
    states, log_weights = independent_draws(base, n_chains, rng) - base.centre, np.zeros(n_chains)
    draw = joint.family.compiled_draw()
    _anneal(draw, rng, start, change, joint.neighbours, strengths, states, log_weights)
    return log_weights


def annealing_schedule(n_steps: int) -> Array:
    """Correlations, and with them the weights' variance, build up near the end: slow down there."""
    return 1 - np.linspace(1, 0, n_steps + 1) ** 1.5


def independent_draws(base: Joint, n: int, rng: np.random.Generator) -> Array:
    """Exact draws of z, (n, p), from a model with no edges."""
    family, p = base.family, len(base.theta)
    if family.exact_draws:
        return run_chain(base, np.zeros(p), n, 1, rng)
    levels = np.sort(rng.random((p, n)))  # quantiles are cheap in rising order
    x = family.quantile(*np.broadcast_arrays(base.diagonal[:, None], base.theta[:, None], levels))
    return np.ascontiguousarray(rng.permuted(family.root(x), axis=1).T)


def _node_terms(joint: Joint) -> Array:
    return np.array([joint.diagonal, joint.slope, joint.centre])
