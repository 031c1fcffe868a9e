"""The norm in which the working-set solver takes its proximal steps.

⟨Δ, S Δ⟩ is a sum over Δ's rows, and a sparse row meets only a small block of S. That is the data
term's Hessian within one mode, and near the optimum the barrier's is at most as large. So steps in
this norm gain about as much on smooth data as on rough.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import scipy.linalg
import scipy.sparse as sp

from palm_dist.arrays import Array
from palm_dist.tensor.algebra.modes import mode_gram, outer_sum, pair_marginals
from palm_dist.tensor.long_modes.spectra import SparseBarrier
from palm_dist.tensor.long_modes.working_set import WorkingSet
from palm_dist.tensor.solvers.admm import RELAXATION, proximal_point
from palm_dist.tensor.solvers.preconditioners import STEP_ERROR
from palm_dist.tensor.solvers.quadratic import Secant, bfgs_middle

# Long rows are cut into pieces until the blocks have no more entries than this, plus so many each.
BLOCK_ENTRIES, NARROWEST = 2**23, 8
# Over a block's median, a floor for its eigenvalues: with few fibres, some are zero.
LEAST_POWER = 0.05
# The modes' coupling is shrunk by this share, or moving along the gauge would cost nothing.
GAUGE = 1e-3
# The boundary is near once m_k · margin² is below this. Then so many eigenvectors of a mode count.
STIFF, LOWEST = 3.0, 4


Secants = Sequence[tuple[Array, Array]]


class _LowRank(NamedTuple):
    """The matrix `directions`ᵀ · `coupling` · `directions`."""

    directions: Array
    coupling: Array

    def plus(self, directions: Array, coupling: Array) -> "_LowRank":
        stacked = np.vstack([self.directions, directions])
        return _LowRank(stacked, scipy.linalg.block_diag(self.coupling, coupling))

    def times(self, vector: Array) -> Array:
        return np.asarray(self.coupling @ (self.directions @ vector) @ self.directions)


class RowMetric:
    """P(Δ)_k = sym(S_k Δ_k) + S_k Σ_{l≠k} ⟨S_l, Δ_l⟩ / d, on a working set.

    That is the Q of a covariance ∝ S_1 ⊗ … ⊗ S_K. Implements `Preconditioner` and `Splitting`.

    Parameters
    ----------
    gram
        S at the given pairs of nodes, which come in the order of their rows.
    """

    def __init__(self, working: WorkingSet, gram: Callable[[Array, Array], Array]) -> None:
        self._working, self.entry_scales = working, np.zeros(len(working))
        places = _pieces(working)
        blocks = _gram_blocks([working.columns[group] for group in places], gram)
        self.grams = gram(working.rows, working.columns)
        # ρ must be symmetric, and a multiple of I within each block: so the blocks are scaled.
        typical = np.ones(len(working.diagonal))
        for group, block in zip(places, blocks, strict=True):
            spread = np.sqrt(np.einsum("gii->gi", block))
            ridged = block / spread[:, :, None] / spread[:, None, :] + 1e-6 * np.eye(len(block[0]))
            mean_logs = np.linalg.slogdet(ridged).logabsdet / len(block[0])
            typical[working.rows[group[:, 0]]] = np.exp(mean_logs)
        typical *= self.grams[working.diagonal]
        self._units = np.sqrt(np.sqrt(typical[working.rows] * typical[working.columns]))
        powers, bases = [], []
        for group, block in zip(places, blocks, strict=True):
            units = self._units[group]
            values, vectors = np.linalg.eigh(block / units[:, :, None] / units[:, None, :])
            powers.append(np.maximum(values, LEAST_POWER).ravel())
            bases.append(vectors.mT.ravel())
        self._powers = np.concatenate(powers)
        widths = np.concatenate([np.full(group.size, group.shape[1]) for group in places])
        columns = [np.repeat(group, group.shape[1], axis=0).ravel() for group in places]
        layout = np.concatenate(columns).astype(np.int32), np.append(0, widths.cumsum())
        self._rotation = sp.csr_array((np.concatenate(bases), *layout))
        self._back = self._rotation.T
        modes = working.broadcast(range(len(working.sizes))) == np.c_[: len(working.sizes)]
        self._traces = self._rotated(modes * self.grams)
        # Scaled so that P stays positive where rows were cut, or eigenvalues raised.
        sizes = np.sqrt(np.einsum("ke,ke->k", self._traces, self._traces / self._powers))
        self._trace_coupling = (1 - GAUGE) * (1 - np.eye(len(sizes))) / np.outer(sizes, sizes)
        self.rho_scale = 1.0

    def adapt(self, barrier: SparseBarrier, secants: Secants, length: float) -> None:
        """Add what S does not know, for a step that is `length` times the gradient's.

        That is the barrier's curvature near the boundary; and a BFGS update, after which P is
        `length` times the Hessian along the recent steps.
        """
        self._terms = _LowRank(self._traces, self._trace_coupling)
        if min(self._working.fibres) * barrier.margin**2 < STIFF:
            directions, hessian = _lowest_curvature(self._working, barrier)
            self._terms = self._terms.plus(self._rotated(directions), length * hessian)
        self._plain_terms, found = self._terms, []
        for step, change in secants:
            rotated = self._rotation @ (self._units * step)
            found.append(Secant(rotated, length * self._rotated(change), self._apply(rotated)))
        if found:
            images = [secant.approximate for secant in found] + [secant.exact for secant in found]
            self._terms = self._terms.plus(np.array(images), bfgs_middle(found))
        self._inverse = self._solver(0.0)
        self.tune(self.rho_scale)

    def squared_norm(self, step: Array) -> float:
        """Before the BFGS update, which the step's length is there to scale."""
        rotated = self._rotation @ (self._units * step)
        return float(rotated @ (self._powers * rotated + self._plain_terms.times(rotated)))

    def proximal_step(self, point: Array, gradient: Array, weights: Array) -> Array:
        return proximal_point(self, point, gradient, weights)

    def tune(self, rho_scale: float) -> None:
        self.rho_scale, self.rho = rho_scale, rho_scale * self._units**2
        self._shifted_inverse = self._solver(rho_scale)

    def symmetric(self, vector: Array) -> Array:
        return self._working.symmetric(vector)

    def relaxed_solve(self, target: Array) -> Array:
        solved = self._back @ self._shifted_inverse(self._rotation @ (self._units * target))
        return np.asarray(RELAXATION * self.rho_scale * solved / self._units, np.float32)

    def is_accurate(self, step: Array, slope: Array) -> bool:
        rotated = self._rotation @ (self._units * step)
        image = self._apply(rotated)
        error = image + self._rotation @ (slope / self._units)
        return bool(error @ self._inverse(error) <= STEP_ERROR**2 * (rotated @ image))

    def _rotated(self, gradients: Array) -> Array:
        return np.ascontiguousarray((self._rotation @ (gradients / self._units).T).T)

    def _apply(self, rotated: Array) -> Array:
        return np.asarray(self._powers * rotated + self._terms.times(rotated))

    def _solver(self, shift: float) -> Callable[[Array], Array]:
        """(P + `shift`)⁻¹ in the blocks' eigenvectors, by Woodbury's identity."""
        diagonal = 1 / (self._powers + shift)
        directions, coupling = self._terms
        scaled = directions * diagonal
        inner = np.eye(len(scaled)) + coupling @ (scaled @ directions.T)
        middle = np.linalg.solve(inner, coupling)
        return lambda vector: diagonal * vector - middle @ (scaled @ vector) @ scaled


def _lowest_curvature(working: WorkingSet, barrier: SparseBarrier) -> _LowRank:
    """The barrier's Hessian, among the outer products of each factor's lowest eigenvectors."""
    pairs = [barrier.lowest(k, LOWEST) for k in range(len(working.sizes))]
    inverse = 1 / np.maximum(outer_sum([values for values, _ in pairs]), barrier.margin)
    directions: list[Array] = []
    own, diagonals = [], []
    for k, ((_, vectors), (rows, columns)) in enumerate(zip(pairs, working.by_mode, strict=True)):
        i, j = np.triu_indices(vectors.shape[1])
        left, right = vectors[rows].T, vectors[columns].T
        diagonals.append(sum(map(len, directions)) + np.flatnonzero(i == j))
        own.append(mode_gram(inverse, inverse, k)[i, j] * (2 - (i == j)))
        directions.append(np.zeros((len(i), len(working))))
        directions[-1][:, working.slices[k]] = (left[i] * right[j] + left[j] * right[i]) / 2
    hessian = np.diag(np.concatenate(own))
    modes = itertools.combinations(diagonals, 2)
    for (ours, theirs), part in zip(modes, pair_marginals(inverse**2), strict=True):
        hessian[np.ix_(ours, theirs)], hessian[np.ix_(theirs, ours)] = part, part.T
    return _LowRank(np.vstack(directions), hessian)


def _pieces(working: WorkingSet) -> list[Array]:
    """The places of the rows' entries, as one array (rows, width) for each width."""
    counts = np.diff(working.starts)
    widest = int(counts.max())
    while counts @ np.minimum(counts, widest) > BLOCK_ENTRIES + NARROWEST * len(working):
        widest = widest * 3 // 4
    starts = np.flatnonzero((np.arange(len(working)) - working.starts[working.rows]) % widest == 0)
    widths = np.diff(starts, append=len(working))
    return [starts[widths == width, np.newaxis] + np.arange(width) for width in np.unique(widths)]


def _gram_blocks(members: list[Array], gram: Callable[[Array, Array], Array]) -> list[Array]:
    """S among each row of `members`. Blocks overlap, and each pair is asked for once."""
    count = max(group.max() for group in members) + 1
    triangles = [np.triu_indices(group.shape[1]) for group in members]
    keys = [g[:, i] * count + g[:, j] for g, (i, j) in zip(members, triangles, strict=True)]
    pairs, inverse = np.unique(np.concatenate(keys, axis=None), return_inverse=True)
    values = gram(*np.divmod(pairs, count))[inverse]
    parts, blocks = np.split(values, np.cumsum([key.size for key in keys])[:-1]), []
    for group, (i, j), part in zip(members, triangles, parts, strict=True):
        blocks.append(block := np.empty((*group.shape, group.shape[1])))
        block[:, i, j] = block[:, j, i] = part.reshape(len(group), -1)
    return blocks
