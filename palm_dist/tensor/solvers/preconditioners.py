"""Models P of the Hessian, each able to take a proximal step in its own norm:

argmin_z ⟨gradient, z − x⟩ + ½‖z − x‖²_P + Σ weights·|z|
"""

import functools
import itertools
from typing import Protocol

import numpy as np

from palm_dist.arrays import Array
from palm_dist.penalties import soft_threshold
from palm_dist.tensor.algebra.machine import ROUNDING
from palm_dist.tensor.algebra.modes import symmetric
from palm_dist.tensor.solvers.admm import RELAXATION, STEP_ERROR, proximal_point
from palm_dist.tensor.solvers.barriers import Curvature
from palm_dist.tensor.solvers.quadratic import Surrogate
from palm_dist.tensor.solvers.working_newton import WorkingNewton

# ADMM's first ρ, over the geometric mean of P's scales.
FIRST_RHO_SCALE = 4.0


class Preconditioner(Protocol):
    def squared_norm(self, step: Array) -> float: ...

    def proximal_step(self, point: Array, gradient: Array, weights: Array) -> Array: ...


class DiagonalPreconditioner:
    """Roughly the Hessian's diagonal. Its steps are cheap, and suffice on well-conditioned data.

    Parameters
    ----------
    barrier_diagonals
        The diagonal of the barrier's gradient, by mode.
    """

    def __init__(self, surrogate: Surrogate, barrier_diagonals: list[Array]) -> None:
        modes = zip(surrogate.grams, barrier_diagonals, surrogate.packing.fibres, strict=True)
        self._scales = surrogate.packing.join(
            np.add.outer(half := gram.diagonal() / 2, half) + np.outer(barrier / fibres, barrier)
            for gram, barrier, fibres in modes
        )

    def squared_norm(self, step: Array) -> float:
        return float(step @ (self._scales * step))

    def proximal_step(self, point: Array, gradient: Array, weights: Array) -> Array:
        shifted, target = point * self._scales - gradient, np.zeros_like(point)
        used = np.flatnonzero(np.abs(shifted) > weights)
        target[used] = soft_threshold(shifted[used], weights[used]) / self._scales[used]
        return target


class NewtonPreconditioner:
    """Nearly the Hessian: on a working set once the edges have settled, and until then spectral."""

    def __init__(self, surrogate: Surrogate, curvature: Curvature, rho_scale: float) -> None:
        self._surrogate, self._curvature, self.rho_scale = surrogate, curvature, rho_scale
        self._working: WorkingNewton | None = None

    def squared_norm(self, step: Array) -> float:
        """In the norm of the last step."""
        return (self._working or self._spectral).squared_norm(step)

    def proximal_step(self, point: Array, gradient: Array, weights: Array) -> Array:
        is_held, is_violated = (point != 0) | (weights == 0), np.abs(gradient) > weights
        working = WorkingNewton.if_settled(self._surrogate, self._curvature, is_held, is_violated)
        target = working.proximal_step(point, gradient, weights) if working else None
        self._working = None if target is None else working
        if target is None:
            target = self._spectral.proximal_step(point, gradient, weights)
            self.rho_scale = self._spectral.rho_scale
        return target

    @functools.cached_property
    def _spectral(self) -> "SpectralPreconditioner":
        return SpectralPreconditioner(self._surrogate, self._curvature, self.rho_scale)


class SpectralPreconditioner:
    """The Hessian as it would be if, in each mode, the data and the factor shared eigenvectors.

    In one basis E_k per mode, P scales each entry by itself and couples the modes only through
    the diagonals, so P + ρI has a cheap inverse, and ADMM takes the proximal step. E_k
    diagonalises the Gram matrix plus the barrier's counterpart to it. That keeps P within a small
    factor of the Hessian even where the Gram matrix has a condition number of 10⁶.
    """

    def __init__(self, surrogate: Surrogate, curvature: Curvature, rho_scale: float) -> None:
        packing = self._packing = surrogate.packing
        self._bases, self._scales, data_overlaps, factor_overlaps = [], [], [], []
        for gram, data_basis, factor_basis, scales in zip(
            surrogate.grams, surrogate.bases, curvature.bases, curvature.scales, strict=True
        ):
            basis = np.linalg.eigh(gram + (factor_basis * scales.diagonal()) @ factor_basis.T)[1]
            power = np.einsum("ia,ia->a", gram @ basis, basis)
            power = np.maximum(power, ROUNDING * power.mean())  # it can round to below 0
            overlap = (basis.T @ factor_basis) ** 2
            ours = np.add.outer(power, power) / 2 + overlap @ scales @ overlap.T
            np.fill_diagonal(ours, power + overlap @ scales.diagonal())
            self._bases.append(basis.astype(np.float32))
            self._scales.append(ours)
            data_overlaps.append((basis.T @ data_basis) ** 2)
            factor_overlaps.append(overlap)
        ends = itertools.accumulate(packing.sizes, initial=0)
        self._modes = list(itertools.starmap(slice, itertools.pairwise(ends)))
        self._coupling = self._couple(surrogate.couplings, data_overlaps)
        self._coupling += self._couple(curvature.couplings, factor_overlaps)
        self.entry_scales = packing.join(map(np.diag, curvature.diagonals))
        self._typical_scales = np.exp([np.log(scales).mean() for scales in self._scales])
        self.tune(rho_scale)

    def squared_norm(self, step: Array) -> float:
        return self._apply(step)[1]

    def proximal_step(self, point: Array, gradient: Array, weights: Array) -> Array:
        target = proximal_point(self, point, gradient, weights)
        return self._packing.join(map(symmetric, self._packing.split(target)))

    def tune(self, rho_scale: float) -> None:
        rhos = rho_scale * self._typical_scales
        half = RELAXATION / 2  # `relaxed_solve` adds the transpose
        self._filters = [
            (half * rho / (scales + rho)).astype(np.float32)
            for scales, rho in zip(self._scales, rhos, strict=True)
        ]
        rho = np.repeat(rhos, self._packing.sizes)
        system = self._coupling + np.diag(_diagonals(self._scales) + rho)
        self._diagonal_filter = np.linalg.inv(system) * (half * rho)
        self.rho_scale, self.rho = rho_scale, self._packing.broadcast(rhos)

    def symmetric(self, vector: Array) -> Array:
        return vector

    def is_accurate(self, step: Array, slope: Array) -> bool:
        """Compare the duality gap, ½‖P step + slope‖² in the norm of P⁻¹, with the step."""
        images, length = self._apply(step)
        errors = [image + rest for image, rest in zip(images, self._rotate(slope), strict=True)]
        gap = sum(np.vdot(e, e / scales) for e, scales in zip(errors, self._scales, strict=True))
        return bool(gap <= STEP_ERROR**2 * length)

    def relaxed_solve(self, target: Array) -> Array:
        rotated = self._rotate(target)
        diagonal = self._diagonal_filter @ _diagonals(rotated)
        result = np.empty_like(target)
        for k, out in enumerate(self._packing.split(result)):
            matrix = rotated[k] * self._filters[k]
            matrix.flat[:: len(matrix) + 1] = diagonal[self._modes[k]]
            half = self._bases[k] @ matrix @ self._bases[k].T
            np.add(half, half.T, out=out)
        return result

    def _apply(self, step: Array) -> tuple[list[Array], float]:
        """P `step` in our bases, without the part that scales the true diagonals; and ‖step‖²_P."""
        rotated = self._rotate(step)
        across = self._coupling @ _diagonals(rotated)
        images = [scales * matrix for scales, matrix in zip(self._scales, rotated, strict=True)]
        for image, mode in zip(images, self._modes, strict=True):
            image.flat[:: len(image) + 1] += across[mode]
        length = sum(map(np.vdot, rotated, images)) + step @ (self.entry_scales * step)
        return images, float(length)

    def _rotate(self, vector: Array) -> list[Array]:
        matrices = self._packing.split(vector.astype(np.float32, copy=False))
        return [basis.T @ m @ basis for basis, m in zip(self._bases, matrices, strict=True)]

    def _couple(self, couplings: list[Array], overlaps: list[Array]) -> Array:
        """Pair marginals, carried into our bases, as one symmetric matrix over all diagonals."""
        upper = np.zeros((self._modes[-1].stop,) * 2)
        pairs = itertools.combinations(range(len(overlaps)), 2)
        for (k, j), matrix in zip(pairs, couplings, strict=True):
            upper[self._modes[k], self._modes[j]] = overlaps[k] @ matrix @ overlaps[j].T
        return upper + upper.T


def _diagonals(matrices: list[Array]) -> Array:
    return np.concatenate([matrix.diagonal() for matrix in matrices])
