"""Gibbs sweeps whose updates are slice steps (Neal, 2003) that span all of a node's modes."""

import itertools
import math

import numpy as np

from palm_dist.arrays import Array
from palm_dist.grm.distribution.joint import RootJoint
from palm_dist.grm.distribution.quadrature import POWER, roots
from palm_dist.grm.sets import HIGHEST_ORDER, NOBODY
from palm_dist.kernels import kernel
from palm_dist.sqr.distribution.gibbs import (
    annealed_log_weights,
    annealing_schedule,
    independent_draws,
    run_chain,
)
from palm_dist.sqr.distribution.joint import Joint
from palm_dist.sqr.families.poisson import LARGEST_COUNT

Eta = tuple[float, float, float, float]
JACOBIAN = 1 - 1 / POWER  # dx/dy is this power of x
GROWTH = 4.0  # of the bracket; shrinking it again takes fewer steps than doubling would


@kernel
def _roots(x: float) -> Eta:
    root = math.sqrt(x)
    return x, root, x if x == root else x ** (1 / 3), math.sqrt(root)


@kernel
def _height(eta: Array, x: float, is_count: bool) -> float:
    """The log mass at a count; for an amount, the log density of its y = x^(1/12)."""
    r1, r2, r3, r4 = _roots(x)
    if is_count:
        base = -math.lgamma(x + 1) if x > 1 else 0.0
    else:
        base = JACOBIAN * math.log(max(x, 1e-300))
    return float(eta[0] * r1 + eta[1] * r2 + eta[2] * r3 + eta[3] * r4 + base)


@kernel
def _falls_from(eta: Array, x: float, is_count: bool) -> bool:
    """Whether a bound on the height's slope, which itself only falls, is negative."""
    _, r2, r3, r4 = _roots(x)
    rise = max(eta[1], 0.0) * r2 / 2 + max(eta[2], 0.0) * r3 / 3 + max(eta[3], 0.0) * r4 / 4
    return bool(eta[0] + rise / x + (-math.log(x) if is_count else JACOBIAN / x) < 0)


@kernel
def _slice_step(eta: Array, x: float, is_count: bool, rng: np.random.Generator) -> float:
    """The bracket holds the whole slice, and depends on x only through the level.

    Amounts move in y, where a spike at zero is about as wide as any other mode.
    """
    level = _height(eta, x, is_count) - rng.standard_exponential()
    low, high = 0.0, GROWTH if is_count else -1 / eta[0]
    while not (_falls_from(eta, high, is_count) and _height(eta, high, is_count) < level):
        if is_count and high > LARGEST_COUNT:
            break
        high *= GROWTH
    here, high = (x, high) if is_count else (x ** (1 / POWER), high ** (1 / POWER))
    while True:
        place = low + rng.random() * (high - low)
        place = np.floor(place) if is_count else place
        if place == here:
            return x
        if _height(eta, proposal := place if is_count else place**POWER, is_count) >= level:
            return float(proposal)
        if place < here:
            low = place + is_count
        else:
            high = place


@kernel
def _sweeps(
    rng: np.random.Generator,
    is_count: bool,
    node_terms: Array,
    incidence: tuple[Array, ...],
    shifts: Array,
    thinning: int,
    tables: Array,
    states: Array,
) -> None:
    """Fill `states` with z, from one chain or from one each.

    `tables` (chains, 4, p) holds the chains' roots, and `shifts` what the design adds to η₂.
    """
    pointers, others, orders, weights = incidence
    eta = np.empty(HIGHEST_ORDER)
    for i in range(len(states)):
        table = tables[i % len(tables)]
        for _ in range(thinning):
            for s in range(len(node_terms)):
                for j in range(HIGHEST_ORDER):
                    eta[j] = node_terms[s, j]
                eta[1] += shifts[i % len(shifts), s]
                for e in range(pointers[s], pointers[s + 1]):
                    j, term = orders[e] - 1, weights[e]
                    for slot in range(j + 1):
                        if others[e, slot] != NOBODY:
                            term *= table[j, others[e, slot]]
                    eta[j] += term
                drawn = _roots(_slice_step(eta, table[0, s], is_count, rng))
                for j in range(HIGHEST_ORDER):
                    table[j, s] = drawn[j]
                states[i, s] = table[1, s]


@run_chain.register
def _run_chain(
    joint: RootJoint,
    z: Array,
    n_states: int,
    thinning: int,
    rng: np.random.Generator,
    design: Array | None = None,
) -> Array:
    states, tables = np.empty((n_states, len(z))), _tables(joint, z[None])
    shifts = np.zeros((1, len(z)))
    if design is not None and joint.effects is not None:
        shifts = design @ joint.effects.T
    terms, incidence = _padded(joint.node_terms), tuple(joint.incidence)
    _sweeps(rng, joint.family.discrete, terms, incidence, shifts, thinning, tables, states)
    z[:] = tables[0, 1]
    return states


@annealed_log_weights.register
def _annealed_log_weights(
    joint: RootJoint, base: Joint, n_chains: int, n_steps: int, rng: np.random.Generator
) -> Array:
    z, log_weights = independent_draws(base, n_chains, rng), np.zeros(n_chains)
    start, end = _padded(np.column_stack([base.diagonal, base.theta])), _padded(joint.node_terms)
    tables, shifts = _tables(joint, z), np.zeros((1, z.shape[1]))
    for before, strength in itertools.pairwise(annealing_schedule(n_steps)):
        gains = joint.log_weight(tables[:, 0]) - base.log_weight(tables[:, 0])
        log_weights += (strength - before) * gains
        terms = start + strength * (end - start)
        incidence = *joint.incidence[:3], strength * joint.incidence.weights
        _sweeps(rng, joint.family.discrete, terms, incidence, shifts, 1, tables, z)
    return log_weights


def _padded(node_terms: Array) -> Array:
    padded = np.zeros((len(node_terms), HIGHEST_ORDER))
    padded[:, : node_terms.shape[1]] = node_terms
    return padded


def _tables(joint: RootJoint, z: Array) -> Array:
    return np.stack(list(roots(joint.family.unroot(z).astype(float), HIGHEST_ORDER)), axis=1)
