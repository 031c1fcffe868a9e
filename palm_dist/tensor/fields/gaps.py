"""The law of a sample's missing entries M, given its observed entries O, at zero mean.

It is Gaussian, with precision Ω_MM and mean −Ω_MM⁻¹ Ω_MO y_O. Adding (Ω^½ ε)_M to the right-hand
side, with ε white noise, turns the mean into an exact draw (Papandreou and Yuille, 2010).
"""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import scipy.linalg

from palm_dist.arrays import Array
from palm_dist.tensor.algebra.machine import blocks_of
from palm_dist.tensor.distribution.normal import TensorNormal
from palm_dist.tensor.fields.stencils import Stencils

# Solutions are within about this many conditional standard deviations.
EXACT, ROUGH, COARSE = 1e-8, 0.02, 0.05
MOST_ITERATIONS = 1000
# Few gaps, and coarse solutions, first try Ω's diagonal as the preconditioner. Gaps that need more
# steps than this to get COARSE are wide, and it would leave their smooth parts out.
DIAGONAL_ITERATIONS = 10
# Gaps are few if their rows of ⊕Ψ have so many non-zeros for each entry of the sample.
STENCIL_COST = 4
# The other is (Ω + cI)⁻¹, with c this share of Ω's mean eigenvalue. Observed neighbours pin down
# the smoothest directions, so a smaller c overshoots; a larger one is slow in wide gaps.
SHIFT = 0.01
# Up to this many gaps in a sample, Ω_MM is factorised. Beyond it, seeded probes stand in.
MOST_FACTORISED = 1024
PROBES, LANCZOS_STEPS = 32, 60
# On samples this small, one product with a whole matrix beats several along very short modes.
MOST_WRITTEN_OUT = 256

Linear = Callable[[Array], Array]


def fill(
    normal: TensorNormal, samples: Array, noise: Array | None = None, tol: float = EXACT
) -> Array:
    """`samples` with each NaN replaced by its conditional mean or, given white `noise`, a draw."""
    missing, filled = np.isnan(samples), np.array(samples, np.float64, order="C")
    # With a mean eigenvalue near 1, single precision holds data in any unit.
    root = math.sqrt(np.mean(normal.spectrum))
    dtype = dtype_for(tol)
    unit = normal.times(root ** (-2 / normal.power), dtype)
    system = _GapSystem(unit, tol)
    incomplete = np.flatnonzero(missing.reshape(len(samples), -1).any(axis=1))
    for rows in _blocks(incomplete, math.prod(normal.shape)):
        block, gaps = filled[rows], missing[rows]
        target = -system.product(np.where(gaps, 0.0, block * root).astype(dtype))
        if noise is not None:
            target += unit.root_product(noise[rows].astype(dtype, copy=False))
        filled[rows] = np.where(gaps, system.solved(target, gaps) / np.float64(root), block)
    return filled


def dtype_for(tol: float) -> Any:
    return np.float32 if tol >= ROUGH else np.float64


def white_noise(start: int, count: int, shape: tuple[int, ...]) -> Array:
    """Noise for samples `start` and on, which depends on nothing but each sample's index."""
    rows = max(1, 2**13 // math.prod(shape))  # a generator costs as much as a few thousand draws
    first, last = start // rows, (start + count - 1) // rows
    parts = [
        np.random.default_rng([0x6A95, block]).standard_normal((rows, *shape), np.float32)
        for block in range(first, last + 1)
    ]
    return np.concatenate(parts)[start - first * rows :][:count]


def fluctuations(normal: TensorNormal, gaps: Array, count: int) -> Iterator[Array]:
    """`count` draws of one sample's error of imputation, a few at a time."""
    for draws in _blocks(np.arange(count), gaps.size):
        blank = np.broadcast_to(np.where(gaps, np.nan, 0.0), (len(draws), *gaps.shape))
        yield fill(normal, blank, white_noise(draws[0], len(draws), gaps.shape), ROUGH)


def by_pattern(missing: Array, function: Callable[[Array], Array | float]) -> Array:
    """`function` of each sample's gaps, computed once for each pattern of them."""
    keys = [np.packbits(gaps).tobytes() for gaps in missing]
    results = {key: function(gaps) for key, gaps in dict(zip(keys, missing, strict=True)).items()}
    return np.array([results[key] for key in keys])


def variances(normal: TensorNormal, gaps: Array) -> Array:
    """The conditional variance of each entry of one sample: 0 where it is observed."""
    result = np.zeros(gaps.shape)
    if gaps.sum() <= MOST_FACTORISED:
        result[gaps] = np.linalg.inv(normal.submatrix(gaps)).diagonal()
        return result
    # Only the share that an entry's neighbours pass on to it is simulated (Sidén and others, 2018).
    diagonal = normal.diagonal
    for draws in fluctuations(normal, gaps, PROBES):
        result += np.square(draws - normal.precision_product(draws) / diagonal).sum(axis=0) / PROBES
    return np.where(gaps, result + 1 / diagonal, 0.0)


def log_determinant(normal: TensorNormal, gaps: Array) -> float:
    """log det Ω_MM for one sample."""
    if gaps.sum() <= MOST_FACTORISED:
        return float(np.linalg.slogdet(normal.submatrix(gaps)).logabsdet)
    weights = gaps / np.sqrt(normal.diagonal)
    total = 0.0
    for probes in _blocks(np.arange(PROBES), gaps.size):
        signs = np.copysign(gaps, white_noise(probes[0], len(probes), gaps.shape), dtype=float)
        total += _log_quadrature(lambda v: weights * normal.precision_product(weights * v), signs)
    return total / PROBES + float(np.log(normal.diagonal[gaps]).sum())


class _GapSystem:
    """Solves Ω_MM x = target, for each sample by itself, whatever the others are like."""

    def __init__(self, unit: TensorNormal, tol: float) -> None:
        self._tol, self._inverse_diagonal = tol, 1 / unit.diagonal
        self._diagonal_steps = math.ceil(DIAGONAL_ITERATIONS * math.log(tol, COARSE))
        filtered = functools.partial(unit.filtered, gains=1 / (unit.spectrum + SHIFT))
        self.product, self._precondition = (
            _quickest(function, unit.shape, dtype_for(tol))
            for function in (unit.precision_product, filtered)
        )
        self._stencils = Stencils(unit) if math.prod(unit.shape) > MOST_WRITTEN_OUT else None

    def solved(self, target: Array, gaps: Array) -> Array:
        solution, is_open = np.zeros_like(target), np.ones(len(gaps), bool)
        length = np.inf if self._stencils is None else self._stencils.mean_length
        are_few = gaps.reshape(len(gaps), -1).sum(axis=1) <= STENCIL_COST * gaps[0].size / length
        first_tries = {self._on_stencils: are_few, self._on_all: ~are_few & (self._tol >= COARSE)}
        for method, chosen in first_tries.items():
            if chosen.any():
                solution[chosen], is_open[chosen] = method(target[chosen], gaps[chosen])
        if is_open.any():
            rest, mask = target[is_open], gaps[is_open].astype(target.dtype)
            if (start := solution[is_open]).any():
                rest -= self.product(start)
            steps = self.product, self._precondition, MOST_ITERATIONS
            solution[is_open] += _conjugate_gradients(*steps, rest, mask, self._tol)[0]
        return solution

    def _on_stencils(self, target: Array, gaps: Array) -> tuple[Array, Array]:
        assert self._stencils is not None
        product = self._stencils.at(gaps)
        inverse, gathered = product.gathered(self._inverse_diagonal), product.gathered(target)
        solution, is_open = self._by_diagonal(product, inverse, gathered, product.is_used)
        return product.scattered(solution).reshape(target.shape), is_open

    def _on_all(self, target: Array, gaps: Array) -> tuple[Array, Array]:
        return self._by_diagonal(self.product, self._inverse_diagonal, target, gaps)

    def _by_diagonal(
        self, product: Linear, inverse: Array, target: Array, mask: Array
    ) -> tuple[Array, Array]:
        steps = product, functools.partial(np.multiply, inverse), self._diagonal_steps
        return _conjugate_gradients(*steps, target, mask.astype(target.dtype), self._tol)


def _quickest(linear: Linear, shape: tuple[int, ...], dtype: Any) -> Linear:
    if (size := math.prod(shape)) > MOST_WRITTEN_OUT:
        return linear
    matrix = linear(np.eye(size, dtype=dtype).reshape(size, *shape)).reshape(size, size)
    return lambda samples: (samples.reshape(-1, size) @ matrix).reshape(samples.shape)


def _conjugate_gradients(
    product: Linear, precondition: Linear, most: int, target: Array, mask: Array, tol: float
) -> tuple[Array, Array]:
    """Within each sample's `mask`: the solutions, and for which `most` steps were too few."""
    solution, residual = np.zeros_like(target), target * mask
    direction = precondition(residual) * mask
    energy, goal = _dots(residual, direction), tol**2 * _dots(mask, mask)
    for _ in range(most):
        if not (is_active := energy > goal).any():
            break
        image = product(direction)
        image *= mask
        length = _ratio(energy, _dots(direction, image), is_active)
        solution += length * direction
        residual -= length * image
        preconditioned = precondition(residual)
        preconditioned *= mask
        previous, energy = energy, _dots(residual, preconditioned)
        direction *= _ratio(energy, previous, is_active)
        direction += preconditioned
    return solution, (energy > goal).ravel()


def _log_quadrature(product: Linear, probes: Array) -> float:
    """Σ vᵀ log(A) v over the probes v, by Lanczos quadrature (Ubaru, Chen and Saad, 2017)."""
    squares = _dots(probes, probes)
    vector, previous, norm = probes / np.sqrt(squares), np.zeros_like(probes), 0 * squares
    diagonals, norms = [], []
    for _ in range(LANCZOS_STEPS):
        following = product(vector) - norm * previous
        diagonals.append(_dots(following, vector))
        following -= diagonals[-1] * vector
        norms.append(norm := np.sqrt(_dots(following, following)))
        if norm.min() < 1e-8:  # A has no more distinct eigenvalues
            break
        previous, vector = vector, following / norm
    total = 0.0
    for i, square in enumerate(squares.ravel()):
        bands = [np.array(band).reshape(len(band), -1)[:, i] for band in (diagonals, norms)]
        nodes, vectors = scipy.linalg.eigh_tridiagonal(bands[0], bands[1][:-1])
        total += square * vectors[0] ** 2 @ np.log(nodes)
    return float(total)


def _dots(left: Array, right: Array) -> Array:
    """One inner product per sample, shaped to multiply the samples."""
    dots = np.vecdot(left.reshape(len(left), -1), right.reshape(len(left), -1))
    return np.asarray(dots).reshape(-1, *[1] * (left.ndim - 1))


def _ratio(above: Array, below: Array, where: Array) -> Array:
    return np.asarray(np.divide(above, below, out=np.zeros_like(above), where=where))


def _blocks(rows: Array, entries: int) -> Iterator[Array]:
    return (rows[part] for part in blocks_of(len(rows), entries))
