"""A Newton step by conjugate gradients, on the edges and the few pairs that would join them.

Smooth data make the Hessian ill-conditioned, but far less so on the entries of a sparse graph: for
EEG the condition number falls from 10⁶ to a few thousand. While their signs hold, the penalty is
linear, so the step solves a linear system.
"""

import itertools
from collections.abc import Iterator
from typing import Self

import numpy as np

from palm_dist.arrays import Array
from palm_dist.tensor.solvers.barriers import Curvature
from palm_dist.tensor.solvers.quadratic import Surrogate

# ADMM is faster if the set holds this share of all entries, or would change by this share.
DENSEST, MOST_CHANGE = 0.2, 0.1
# Entries that cross zero are held there, and the rest solved for again, so many times at most,
# until the step keeps this share of its gain.
MOST_SOLVES, KEPT_GAIN = 3, 0.9
# Iterations end when the last few gave this share of the gain (Hestenes and Stiefel 1952, §4).
LAST_FEW, SMALL_GAIN, MOST_ITERATIONS = 4, 0.03, 80
# Each coupling of two modes keeps this rank, and this share: in full it has a null direction.
COUPLING_RANK, COUPLING_SHARE = 4, 0.99


class WorkingNewton:
    """The Hessian on some `entries`, as Δ_k ↦ sym(S_k Δ_k + Z_k Δ_k G_k) and a low rank.

    The barrier's scales are (z_a g_b + z_b g_a) / 2 to within a few per cent. Z and G have the
    factor's eigenvectors, and the eigenvalues z and g.
    """

    def __init__(self, surrogate: Surrogate, curvature: Curvature, entries: Array) -> None:
        self._packing, self._entries = surrogate.packing, entries
        self._mirror = np.searchsorted(entries, self._packing.transposed[entries])
        self._modes, diagonals = [], []
        for gram, basis, scales, own in zip(
            surrogate.grams, curvature.bases, curvature.scales, curvature.diagonals, strict=True
        ):
            z, g = ((basis * values) @ basis.T for values in _two_factors(scales))
            self._modes.append([matrix.astype(np.float32) for matrix in (gram, z, g, own)])
            half = gram.diagonal() + np.outer(z.diagonal(), g.diagonal())
            diagonals.append((half + half.T) / 2 + np.diag(own))
        self._diagonal = self._packing.join(diagonals)[entries]
        modes = zip(surrogate.grams, surrogate.bases, strict=True)
        powers = [np.einsum("ia,ia->a", gram @ basis, basis) for gram, basis in modes]
        stiffness = [scales.diagonal() for scales in curvature.scales]
        sides = [
            *self._coupled_sides(surrogate.couplings, surrogate.bases, powers),
            *self._coupled_sides(curvature.couplings, curvature.bases, stiffness),
        ]
        self._sides = np.reshape(sides, (len(sides) // 2, 2, len(entries)))

    @classmethod
    def if_settled(
        cls, surrogate: Surrogate, curvature: Curvature, is_held: Array, is_violated: Array
    ) -> Self | None:
        """On the entries that are held or violate optimality, if that set is sparse and steady."""
        entries = np.flatnonzero(is_held | is_violated)
        is_steady = np.sum(~is_held[entries]) <= MOST_CHANGE * len(entries)
        is_sparse = len(entries) <= DENSEST * len(is_held)
        return cls(surrogate, curvature, entries) if is_steady and is_sparse else None

    def squared_norm(self, step: Array) -> float:
        return float(step[self._entries] @ self._times(step[self._entries]))

    def proximal_step(self, point: Array, gradient: Array, weights: Array) -> Array | None:
        """None if too many signs would change."""
        start, slope = point[self._entries], gradient[self._entries]
        pulls = weights[self._entries] * np.sign(np.where(start != 0, start, -slope))
        slope, move, inverse = slope + pulls, np.zeros_like(start), 1 / self._diagonal
        rest, planned = -slope, 0.0
        for _ in range(MOST_SOLVES):
            move += self._solve(rest, inverse, planned)
            planned, crossed = -slope @ move / 2, (start + move) * pulls < 0
            if crossed.mean() > MOST_CHANGE:
                break
            move[crossed], inverse[crossed] = -start[crossed], 0.0
            rest = -slope - self._times(move)
            if (rest - slope) @ move / 2 > KEPT_GAIN * planned > 0:
                target = point.copy()
                target[self._entries] = start + move
                return target
        return None

    def _solve(self, rest: Array, inverse: Array, gained: float) -> Array:
        """Conjugate gradients, preconditioned by `inverse`. Entries where that is 0 stay put."""
        solution, direction, gains = np.zeros_like(rest), rest * inverse, []
        size = rest @ direction
        for _ in range(MOST_ITERATIONS):
            image = self._times(direction)
            bend = direction @ image
            if not bend > 0:
                break
            solution += size / bend * direction
            rest = rest - size / bend * image
            gains.append(size**2 / bend / 2)
            if sum(gains[-LAST_FEW:]) <= SMALL_GAIN * (gained + sum(gains[:-LAST_FEW])):
                break
            before, size = size, rest @ (rest * inverse)
            direction = rest * inverse + size / before * direction
        return self._symmetric(solution)

    def _times(self, values: Array) -> Array:
        whole = np.zeros(len(self._packing.transposed), np.float32)
        whole[self._entries] = values
        for step, (gram, z, g, own) in zip(self._packing.split(whole), self._modes, strict=True):
            image = z @ (step @ g)
            image.flat[:: len(step) + 1] += own * step.diagonal()
            np.add(image, gram @ step, out=step)
        coupled = np.tensordot((self._sides @ values)[:, ::-1], self._sides, 2)
        return self._symmetric(whole[self._entries] + coupled)

    def _symmetric(self, values: Array) -> Array:
        return np.asarray((values + values[self._mirror]) / 2)

    def _coupled_sides(
        self, couplings: list[Array], bases: list[Array], scales: list[Array]
    ) -> Iterator[Array]:
        """Vectors u, v, u, v, … such that the `couplings` are about Σ u vᵀ + v uᵀ."""
        units = [np.sqrt(np.maximum(scale, np.finfo(np.float32).tiny)) for scale in scales]
        singles = [basis.astype(np.float32) for basis in bases]
        pairs = itertools.combinations(range(len(bases)), 2)
        for (k, j), coupling in zip(pairs, couplings, strict=True):
            left, values, right = np.linalg.svd(coupling / np.outer(units[k], units[j]), False)
            for rank, value in enumerate(values[:COUPLING_RANK]):
                for mode, vector in ((k, left[:, rank]), (j, right[rank])):
                    spectrum = np.float32(np.sqrt(COUPLING_SHARE * value) * units[mode] * vector)
                    side = np.zeros(len(self._packing.transposed), np.float32)
                    self._packing.split(side)[mode][...] = (
                        singles[mode] * spectrum @ singles[mode].T
                    )
                    yield side[self._entries]


def _two_factors(scales: Array) -> tuple[Array, Array]:
    """z and g. Their product is the diagonal, and a typical column, where z = g, has their mean."""
    product = scales.diagonal()
    if not product.any():
        return product, product
    typical = np.argsort(product)[len(product) // 2]
    mean = np.sqrt(np.maximum(scales[typical] ** 2 / product[typical], product))
    larger = mean + np.sqrt(np.maximum(mean**2 - product, 0))
    return larger, product / larger
