"""Models P of the Hessian, each able to take a proximal step in its own norm:

argmin_z ⟨gradient, z − x⟩ + ½‖z − x‖²_P + Σ weights·|z|
"""

import itertools
from typing import Protocol

import numpy as np

from palm_dist.arrays import Array
from palm_dist.penalties import soft_threshold
from palm_dist.sylvester.anderson import Anderson
from palm_dist.sylvester.barriers import Curvature
from palm_dist.sylvester.quadratic import Surrogate
from palm_dist.sylvester.tensors import symmetric

# ADMM's ρ, over the geometric mean of P's scales. With Anderson mixing, 1 to 10 all do well.
STIFFNESS = 4.0
RELAXATION = 1.7
MOST_ITERATIONS = 200
CHECK_EVERY = 4
# ADMM stops once the step's error, in P's norm, is below this share of the step.
STEP_ERROR = 0.3


class Metric(Protocol):
    def squared_norm(self, step: Array) -> float: ...

    def proximal_step(self, point: Array, gradient: Array, weights: Array) -> Array: ...


class DiagonalMetric:
    """Roughly the Hessian's diagonal. Its steps are cheap, and suffice on well-conditioned data.

    Parameters
    ----------
    pulls
        The diagonal of the barrier's gradient, by mode.
    """

    def __init__(self, surrogate: Surrogate, pulls: list[Array]) -> None:
        modes = zip(surrogate.grams, pulls, surrogate.layout.fibres, strict=True)
        self._scales = surrogate.layout.join(
            np.add.outer(half := gram.diagonal() / 2, half) + np.outer(pull / fibres, pull)
            for gram, pull, fibres in modes
        )

    def squared_norm(self, step: Array) -> float:
        return float(step @ (self._scales * step))

    def proximal_step(self, point: Array, gradient: Array, weights: Array) -> Array:
        pulls, target = point * self._scales - gradient, np.zeros_like(point)
        used = np.flatnonzero(np.abs(pulls) > weights)
        target[used] = soft_threshold(pulls[used], weights[used]) / self._scales[used]
        return target


class SpectralMetric:
    """The Hessian as it would be if, in each mode, the data and the factor shared eigenvectors.

    In one basis E_k per mode, P scales each entry by itself and couples the modes only through
    the diagonals, so P + ρI has a cheap inverse, and ADMM takes the proximal step. E_k
    diagonalises the Gram matrix plus the barrier's counterpart to it. That keeps P within a small
    factor of the Hessian even where the Gram matrix has a condition number of 10⁶.

    ADMM works on changes from the current point, so single precision is enough.
    """

    def __init__(self, surrogate: Surrogate, curvature: Curvature) -> None:
        layout = self._layout = surrogate.layout
        self._bases, self._scales, data_overlaps, factor_overlaps = [], [], [], []
        for gram, data_basis, factor_basis, scales in zip(
            surrogate.grams, surrogate.bases, curvature.bases, curvature.scales, strict=True
        ):
            basis = np.linalg.eigh(gram + (factor_basis * scales.diagonal()) @ factor_basis.T)[1]
            power = np.einsum("ia,ia->a", gram @ basis, basis)
            power = np.maximum(power, 1e-10 * power.mean())
            overlap = (basis.T @ factor_basis) ** 2
            ours = np.add.outer(power, power) / 2 + overlap @ scales @ overlap.T
            np.fill_diagonal(ours, power + overlap @ scales.diagonal())
            self._bases.append(basis.astype(np.float32))
            self._scales.append(ours)
            data_overlaps.append((basis.T @ data_basis) ** 2)
            factor_overlaps.append(overlap)
        ends = itertools.accumulate(layout.sizes, initial=0)
        self._modes = list(itertools.starmap(slice, itertools.pairwise(ends)))
        self._coupling = self._couple(surrogate.couplings, data_overlaps)
        self._coupling += self._couple(curvature.couplings, factor_overlaps)
        self._entry_scales = layout.join(map(np.diag, curvature.diagonals))

        rhos = [STIFFNESS * np.exp(np.log(scales).mean()) for scales in self._scales]
        self._rho = layout.spread(rhos)
        half = RELAXATION / 2  # `_relaxed_solve` adds the transpose
        self._filters = [
            (half * rho / (scales + rho)).astype(np.float32)
            for scales, rho in zip(self._scales, rhos, strict=True)
        ]
        rho = np.repeat(rhos, layout.sizes)
        system = self._coupling + np.diag(_diagonals(self._scales) + rho)
        self._diagonal_filter = np.linalg.inv(system) * (half * rho)

    def squared_norm(self, step: Array) -> float:
        return self._apply(step)[1]

    def proximal_step(self, point: Array, gradient: Array, weights: Array) -> Array:
        # ADMM in one variable, `state`: the step plus the change in the dual, over ρ.
        start = np.where(
            point == 0, np.clip(-gradient, -weights, weights), weights * np.sign(point)
        )
        low, high, pull = (
            (vector / self._rho).astype(np.float32)
            for vector in (-weights - start, weights - start, gradient + start)
        )
        origin = point.astype(np.float32)
        curved = np.flatnonzero(self._entry_scales != 0)
        share = self._entry_scales[curved] / (self._entry_scales[curved] + self._rho[curved])
        mixing = Anderson(np.sqrt(self._rho).astype(np.float32))
        state = np.zeros_like(pull)
        for iteration in range(MOST_ITERATIONS + 1):
            shifted = state + origin
            dual = np.clip(shifted, low, high)
            dual[curved] = share * state[curved]
            step, slope = state - dual, pull + dual
            is_due = iteration > 0 and iteration % CHECK_EVERY == 0
            if is_due and self._is_accurate(step, slope * self._rho):
                break
            state = mixing(state, self._relaxed_solve(step - slope) - RELAXATION * step)
        target = np.where((low < shifted) & (shifted < high), 0.0, point + step)
        return self._layout.join(map(symmetric, self._layout.split(target)))

    def _relaxed_solve(self, target: Array) -> Array:
        """RELAXATION · (P + ρ)⁻¹ ρ `target`."""
        rotated = self._rotate(target)
        diagonal = self._diagonal_filter @ _diagonals(rotated)
        result = np.empty_like(target)
        for k, out in enumerate(self._layout.split(result)):
            matrix = rotated[k] * self._filters[k]
            matrix.flat[:: len(matrix) + 1] = diagonal[self._modes[k]]
            half = self._bases[k] @ matrix @ self._bases[k].T
            np.add(half, half.T, out=out)
        return result

    def _is_accurate(self, step: Array, slope: Array) -> bool:
        """Compare the duality gap, ½‖P step + slope‖² in the norm of P⁻¹, with the step."""
        images, length = self._apply(step)
        errors = [image + rest for image, rest in zip(images, self._rotate(slope), strict=True)]
        gap = sum(np.vdot(e, e / scales) for e, scales in zip(errors, self._scales, strict=True))
        return bool(gap <= STEP_ERROR**2 * length)

    def _apply(self, step: Array) -> tuple[list[Array], float]:
        """P `step` in our bases, without the part that scales the true diagonals; and ‖step‖²_P."""
        rotated = self._rotate(step)
        across = self._coupling @ _diagonals(rotated)
        images = [scales * matrix for scales, matrix in zip(self._scales, rotated, strict=True)]
        for image, mode in zip(images, self._modes, strict=True):
            image.flat[:: len(image) + 1] += across[mode]
        length = sum(map(np.vdot, rotated, images)) + step @ (self._entry_scales * step)
        return images, float(length)

    def _rotate(self, vector: Array) -> list[Array]:
        matrices = self._layout.split(vector.astype(np.float32, copy=False))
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
