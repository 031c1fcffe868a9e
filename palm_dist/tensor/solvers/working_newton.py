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
from palm_dist.tensor.solvers.admm import CHECK_EVERY, STEP_ERROR
from palm_dist.tensor.solvers.barriers import Curvature
from palm_dist.tensor.solvers.quadratic import GAUGE, Surrogate

# ADMM is faster if the set holds this share of all entries, or if this share of it is new.
DENSEST = 0.2
# Each coupling of two modes keeps this rank.
COUPLING_RANK = 4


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
        is_steady = np.sum(~is_held[entries]) <= DENSEST * len(entries)
        is_sparse = len(entries) <= DENSEST * len(is_held)
        return cls(surrogate, curvature, entries) if is_steady and is_sparse else None

    def squared_norm(self, step: Array) -> float:
        return float(step[self._entries] @ self._times(step[self._entries]))

    def proximal_step(self, point: Array, gradient: Array, weights: Array) -> Array | None:
        """Entries that would cross zero stop there. None if that loses much of the gain."""
        start, slope = point[self._entries], gradient[self._entries]
        pulls = weights[self._entries] * np.sign(np.where(start != 0, start, -slope))
        move = self._solve(force := -slope - pulls)
        planned, crossed = force @ move / 2, (start + move) * pulls < 0
        move[crossed] = -start[crossed]
        if not force @ move - move @ self._times(move) / 2 > (1 - STEP_ERROR) * planned > 0:
            return None
        target = point.copy()
        target[self._entries] = start + move
        return target

    def _solve(self, rest: Array) -> Array:
        """By conjugate gradients. The last few gains tell the error (Hestenes and Stiefel 1952)."""
        inverse = 1 / self._diagonal
        solution, direction, gains = np.zeros_like(rest), rest * inverse, []
        size = rest @ direction
        for _ in range(len(rest)):
            image = self._times(direction)
            bend = direction @ image
            if not bend > 0:
                break
            solution += size / bend * direction
            rest = rest - size / bend * image
            gains.append(size**2 / bend / 2)
            if sum(gains[-CHECK_EVERY:]) <= STEP_ERROR**2 * sum(gains[:-CHECK_EVERY]):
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
                    spectrum = np.float32(np.sqrt((1 - GAUGE) * value) * units[mode] * vector)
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
