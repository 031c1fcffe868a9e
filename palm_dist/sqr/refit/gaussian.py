"""Covariance selection (Dempster, 1972), and exact draws from its result.

Both work on dense groups of columns, each a task. Ω has no entry between groups.
"""

import numpy as np
import scipy.sparse as sp
from scipy.cluster.hierarchy import DisjointSet
from scipy.linalg import lapack, solve_triangular
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import LinearOperator, cg

from palm_dist.arrays import Array
from palm_dist.engine.runner import Runner
from palm_dist.progress.events import counting
from palm_dist.sqr.refit.moments import EdgeMoments, pair_products, symmetric

TITLE = "Refitting the joint"
LARGEST_GROUP = 2000  # columns: seconds of work, and 32 MB a matrix
PACKED = 128  # small components share a group of about this many columns
SMALL_GAIN = 1e-7  # nats per column that a Newton step must promise
MOST_STEPS, MOST_CG_STEPS = 60, 40


def select_covariance(runner: Runner, moments: EdgeMoments) -> sp.csr_array:
    """The residuals' precision matrix: zero off the edges, with their covariances on them."""
    scale, pairs = np.sqrt(moments.variances), moments.pairs
    correlations = moments.correlations
    kept = _within_groups(pairs, np.abs(correlations), len(scale))
    members = groups(symmetric(pairs[:, kept], np.ones(kept.sum()), scale))
    owner, place = np.empty((2, len(scale)), np.int64)
    for k, nodes in enumerate(members):
        owner[nodes], place[nodes] = k, np.arange(len(nodes))
    edges = [np.flatnonzero(kept & (owner[pairs[0]] == k)) for k in range(len(members))]
    problems = [
        (len(nodes), place[pairs[:, e]], correlations[e], moments.errors[e])
        for nodes, e in zip(members, edges, strict=True)
    ]
    found = runner.map(
        "refit",
        _select,
        problems,
        on_result=counting(TITLE, "group", len(members)),
    )
    diagonal, values = np.empty(len(scale)), np.zeros(len(kept))
    for nodes, e, entries in zip(members, edges, found, strict=True):
        diagonal[nodes], values[e] = entries[: len(nodes)], entries[len(nodes) :]
    return symmetric(pairs, values / scale[pairs].prod(axis=0), diagonal / scale**2)


def groups(precision: sp.csr_array) -> list[Array]:
    """Sets of columns with no edge between them."""
    labels = connected_components(precision, directed=False)[1]
    sizes = np.bincount(labels)
    packs = np.where(sizes > PACKED, -1 - np.arange(len(sizes)), np.cumsum(sizes) // PACKED)[labels]
    order = np.argsort(packs, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(packs[order])) + 1)


def normal_draws(runner: Runner, precision: sp.csr_array, n: int, seed: int) -> Array:
    """Shape (n, p), with mean zero."""
    members, draws = groups(precision), np.empty((n, precision.shape[0]))
    blocks = list(enumerate(precision[nodes][:, nodes] for nodes in members))
    for nodes, part in zip(members, runner.map("draws", _draw, blocks, n, seed), strict=True):
        draws[:, nodes] = part
    return draws


def _within_groups(pairs: Array, strengths: Array, p: int) -> Array:
    """Which edges to keep, the strongest first, so that no component outgrows a group."""
    kept = np.ones(len(strengths), bool)
    if p > LARGEST_GROUP:
        components = DisjointSet(range(p))
        for e in np.argsort(-strengths, kind="stable"):
            s, t = pairs[:, e].tolist()
            if components.subset_size(s) + components.subset_size(t) <= LARGEST_GROUP:
                components.merge(s, t)
            kept[e] = components.connected(s, t)
    return kept


def _select(problem: tuple[int, Array, Array, Array]) -> Array:
    """Ω's diagonal and then its edges, by Newton's method with conjugate gradients.

    It minimises tr(SΩ) − log det Ω + Σ_edges error · Ω_st². Correlations that were estimated
    pair by pair need not belong to any distribution; the last term lets each yield by its error.
    """
    p, pairs, correlations, errors = problem
    places = np.hstack([np.tile(np.arange(p), (2, 1)), pairs])
    twice = np.append(np.ones(p), np.full(len(errors), 2.0))  # each edge is two entries
    targets, ridge = np.append(np.ones(p), correlations), np.pad(errors, (p, 0))

    numbers = np.arange(1, len(twice) + 1)
    pattern = symmetric(pairs, numbers[p:], numbers[:p].astype(float))
    stored = pattern.data.astype(int) - 1

    def matrix(entries: Array) -> sp.csr_array:
        pattern.data = entries[stored]  # to build it anew would take longer than to use it
        return pattern

    def objective(entries: Array) -> tuple[float, Array]:
        factor, failed = lapack.dpotrf(matrix(entries).toarray())
        if failed:
            return np.inf, factor
        linear = (twice * entries) @ (targets + ridge * entries / 2)
        return float(linear - 2 * np.log(factor.diagonal()).sum()), factor

    def sandwich(outer: Array, entries: Array) -> Array:
        return pair_products(outer, np.ascontiguousarray((matrix(entries) @ outer).T), places)

    def newton_step(precision: Array, covariance: Array, gradient: Array) -> Array:
        shape = (len(gradient),) * 2
        hessian = LinearOperator(
            shape, lambda v: twice * (sandwich(covariance, v) + ridge * v), dtype=float
        )
        # With every pair an edge, this would be the Hessian's inverse.
        inverse = LinearOperator(shape, lambda v: sandwich(precision, v / twice), dtype=float)
        return np.asarray(cg(hessian, -gradient, rtol=0.03, maxiter=MOST_CG_STEPS, M=inverse)[0])

    entries = np.append(np.ones(p), np.zeros(len(errors)))
    value, factor = objective(entries)
    for _ in range(MOST_STEPS):
        upper = lapack.dpotri(factor)[0]
        covariance = np.ascontiguousarray(upper + np.triu(upper, 1).T)
        gradient = twice * (targets + ridge * entries - covariance[tuple(places)])
        step = newton_step(matrix(entries).toarray(), covariance, gradient)
        if not (promise := -gradient @ step) > SMALL_GAIN * p:
            break
        length = 1.0
        while (trial := objective(entries + length * step))[0] > value - length * promise / 10:
            length /= 2
        entries, (value, factor) = entries + length * step, trial
    return entries


def _draw(block: tuple[int, sp.csr_array], n: int, seed: int) -> Array:
    position, precision = block
    noise = np.random.default_rng([seed, 2, position]).standard_normal((n, precision.shape[0]))
    return np.asarray(solve_triangular(lapack.dpotrf(precision.toarray())[0], noise.T).T)
