"""What a block of nodes computes in a scan: a screen of all sets, and the sums that test a few."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce

import numpy as np

from palm_dist.arrays import Array
from palm_dist.grm import sets
from palm_dist.grm.fit.design import Probe
from palm_dist.grm.fit.problem import RootProblem
from palm_dist.grm.fit.products import StandardRoots, pair_positions, pairs_at
from palm_dist.sqr.solver.problem import DerivativeRequest, Regressions, SolverCoroutine, unscreened
from palm_dist.sqr.solver.prox_newton import NodeSolver

ADMITTED = 12  # the most sets that a node puts forward in one scan
# Among a node's neighbours, the pairs may explain all but this share of a product's variance.
LEAST_UNEXPLAINED = 0.25
COLLINEAR = 1e-9  # of a product's variance: columns that never meet leave only rounding
PRODUCT_ENTRIES = 2**17  # of the sets that are tested at once, which stay in the cache


def normal_scores(score: Array, variance: Array, skew: Array) -> Array:
    """The root of the deviance of a Poisson count with this variance, in steps of `skew`."""
    variance = np.maximum(variance, 1e-30)
    excess = np.maximum(np.abs(score) * skew / variance, 1e-3)  # of the count, over its mean
    flattening = 2 * ((1 + excess) * np.log1p(excess) - excess) / excess**2
    return np.asarray(np.abs(score) * np.sqrt(flattening / variance))


@dataclass(frozen=True)
class Screen:
    """A `Probe` of each node with all `stems` (m, order − 1); None stands for all pairs."""

    order: int
    stems: Array | None
    least_score: float
    tried: Array

    def __call__(self, columns: StandardRoots, residuals: Array, variances: Array) -> Array:
        if self.stems is None:
            return columns.pair_sums(residuals, variances).transpose(2, 0, 1)
        return columns.set_sums(self.stems, residuals, variances).transpose(2, 0, 1)

    def best_sets(self, block: Regressions, solver: NodeSolver) -> SolverCoroutine[Array]:
        """The codes of each node's best sets, of those that were not `tried`."""
        problem = solver.problem
        assert isinstance(problem, RootProblem)
        scores, variances = (yield from _probed(block, self)).transpose(1, 2, 0)
        for slot, node in enumerate(block.nodes):
            variances[self._among_neighbours(node, block.neighbours[slot]), slot] *= (
                LEAST_UNEXPLAINED
            )
        stems, slots = self._normally_significant(scores, variances)
        score, variance = scores[stems, slots].astype(float), variances[stems, slots]
        stems = pairs_at(stems) if self.stems is None else self.stems[stems]
        members = np.vstack([block.nodes[slots], stems.T])
        z = normal_scores(score, variance, _skews(problem.skewness[self.order - 1], members, score))
        chosen = np.flatnonzero((z > self.least_score) & (members[1:] != members[0]).all(axis=0))
        chosen = chosen[~np.isin(sets.encode(members[:, chosen].T), self.tried)]
        chosen = chosen[np.lexsort((-z[chosen], slots[chosen]))]
        ranks = np.arange(len(chosen)) - np.searchsorted(slots[chosen], slots[chosen])
        return sets.encode(members[:, chosen[ranks < ADMITTED]].T)

    def _among_neighbours(self, node: int, codes: Array) -> Array:
        neighbours = sets.others(codes[sets.orders(codes) == 2], node).max(axis=1)
        if self.stems is None:
            return pair_positions(*neighbours[np.array(np.tril_indices(len(neighbours), -1))])
        return np.flatnonzero(np.isin(self.stems, neighbours).all(axis=1))

    def _normally_significant(self, scores: Array, variances: Array) -> tuple[Array, Array]:
        """No skewed law has a lighter tail than the normal one, so few are worked out in full."""
        step, found = PRODUCT_ENTRIES // scores.shape[1], []
        for start in range(0, len(scores), step):
            part = slice(start, start + step)
            passes = np.square(scores[part]) > self.least_score**2 * variances[part]
            found.append(start * scores.shape[1] + np.flatnonzero(passes))
        return np.divmod(np.concatenate(found), scores.shape[1])


def _skews(skewness: Array, members: Array, scores: Array) -> Array:
    """The size of the rare steps by which a product of u moves the way that its score has.

    All the members can be far out at once; or all but one, which is then a little the other way.
    """
    all_out = reduce(np.multiply, skewness[members]) * np.sign(scores)
    size = np.abs(skewness)
    reversal = 1 / np.maximum(size * (size + np.hypot(size, 2)) / 2, 1.0)  # as with two values
    one_in = -all_out * reduce(np.maximum, reversal[members])
    return np.asarray(np.maximum(all_out, one_in))


def score_sums(block: Regressions, wanted: Regressions, _: NodeSolver) -> SolverCoroutine[Array]:
    """With c = residual · f: Σ c, Σ variance · f², Σ c² and Σ c³, (b, 4, m), of the `wanted` sets.

    f is what is left of the product after a weighted regression on those over its subsets.
    """
    order = int(sets.orders(wanted.members[0, 0]))
    grams = yield from _probed(block, _Grams(order, wanted))
    floor = COLLINEAR * np.einsum("...jj", grams)[..., None, None] + 1e-300
    inverses = np.linalg.inv(grams + floor * np.eye(grams.shape[-1]))
    sums = yield from _probed(
        block, _Sums(order, wanted, inverses[:, :, -1] / inverses[:, :, -1, -1:])
    )
    sums[:, 1] += floor[..., 0, 0]
    return np.asarray(sums)


@dataclass(frozen=True)
class _Grams:
    """Σ variance · g h for each two of a set's `_products`, (b, m, w, w)."""

    order: int
    wanted: Regressions

    def __call__(self, columns: StandardRoots, residuals: Array, variances: Array) -> Array:
        width = 2 ** (self.order - 1)
        grams = np.zeros((*self.wanted.members.shape, width, width))
        for b, part, products in _products(columns, self.wanted, residuals.shape[1]):
            grams[b, part] = (products * variances[b]) @ products.transpose(0, 2, 1)
        return grams


@dataclass(frozen=True)
class _Sums:
    """`contrasts` (b, m, w) make f of a set's `_products`."""

    order: int
    wanted: Regressions
    contrasts: Array

    def __call__(self, columns: StandardRoots, residuals: Array, variances: Array) -> Array:
        sums = np.zeros((len(residuals), 4, self.wanted.members.shape[1]))
        for b, part, products in _products(columns, self.wanted, residuals.shape[1]):
            f = (self.contrasts[b, part, None] @ products)[:, 0]
            c = f * residuals[b]
            squares = c * c
            sums[b, :, part] = c.sum(1), f * f @ variances[b], squares.sum(1), np.vecdot(squares, c)
        return sums


def _products(
    columns: StandardRoots, wanted: Regressions, n: int
) -> Iterator[tuple[int, slice, Array]]:
    """For some of node b's sets, Π u over each subset of the others: (m, w, n), the whole last."""
    for b, (node, size) in enumerate(zip(wanted.nodes, wanted.sizes, strict=True)):
        others = sets.others(wanted.members[b, :size], node)
        needed, others = np.unique(
            others[others != sets.NOBODY].reshape(size, -1), return_inverse=True
        )
        u, width = columns.centred(needed), 2 ** others.shape[1]
        step = PRODUCT_ENTRIES // (width * n) + 1
        for part in (slice(start, min(start + step, size)) for start in range(0, size, step)):
            products = np.ones((len(others[part]), width, n))
            for k, column in enumerate(others[part].T):
                np.multiply(
                    products[:, : 2**k], u[column, None], out=products[:, 2**k : 2 ** (k + 1)]
                )
            yield b, part, products


def _probed(block: Regressions, probe: Probe) -> SolverCoroutine[Array]:
    answer = yield DerivativeRequest(block, np.zeros_like(block.nodes), probe)
    assert answer is not None  # a scan has no budget of passes
    return np.asarray(answer[1](np.arange(len(block.nodes)), unscreened)[0])
