"""The norm in which the working-set solver takes its proximal steps.

⟨Δ, S Δ⟩ is a sum over Δ's rows, and a sparse row meets only a small block of S. That is the data
term's Hessian within one mode, and the barrier's is like it, or like a ridge. So steps in
this norm gain about as much on smooth data as on rough.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
import scipy.sparse as sp

from palm_dist.arrays import Array
from palm_dist.tensor.long_modes.solvers import boundary
from palm_dist.tensor.long_modes.working_set import WorkingSet
from palm_dist.tensor.solvers.admm import RELAXATION, STEP_ERROR, proximal_point
from palm_dist.tensor.solvers.quadratic import GAUGE, Secant, bfgs_middle

# Long rows are cut into pieces until the blocks have no more entries than this, plus so many each.
# That is a last resort against running out of memory: with cut rows, single cells never converge.
BLOCK_ENTRIES, NARROWEST = 2**25, 8
# Over a block's median, a floor for its eigenvalues: with few fibres, some are zero.
LEAST_POWER = 0.05
# A step near the boundary is solved for again, at most so many times in all, if it would cross.
MOST_SOLVES = 4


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

    That is the Q of a covariance ∝ S_1 ⊗ … ⊗ S_K. Implements `Splitting`.

    Parameters
    ----------
    gram
        S at the given pairs of nodes, which come in the order of their rows.
    """

    def __init__(self, working: WorkingSet, gram: Callable[[Array, Array], Array]) -> None:
        self._working, self.entry_scales = working, np.zeros(len(working))
        places = _pieces(working)
        self.grams, blocks = _gram_blocks(working, places, gram)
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
        self._gram_powers, self._order = np.concatenate(powers), np.concatenate(places, axis=None)
        widths = np.concatenate([np.full(group.size, group.shape[1]) for group in places])
        columns = [np.repeat(group, group.shape[1], axis=0).ravel() for group in places]
        layout = np.concatenate(columns).astype(np.int32), np.append(0, widths.cumsum())
        self._rotation = sp.csr_array((np.concatenate(bases), *layout))
        self._back = self._rotation.T
        self._widths = np.concatenate([np.full(len(group), group.shape[1]) for group in places])
        self._starts = self._widths.cumsum() - self._widths
        modes = working.broadcast(range(len(working.sizes))) == np.c_[: len(working.sizes)]
        self._traces = self._rotated(modes * self.grams)
        self._identities = self._rotated(modes * (working.rows == working.columns) * self._units**2)
        self.rho_scale, self._secants = 1.0, list[Any]()

    def step_from(
        self, current: Any, secants: Secants, length: float, is_full: bool, power: int
    ) -> Array:
        """The end of a proximal step, for which P stands for `length` times the Hessian.

        P takes in what S does not know: the barrier's usual curvature, if it `is_full` and not of
        the diagonals only; its curvature near the boundary; and the `secants`, by a BFGS update.
        """
        working, gain = self._working, np.ones(())
        curvature = self._curvature(current)
        ridge = self._row_means(curvature / self._units**2) * is_full
        if power == 1:  # all is the barrier's, and S only tells how a row's entries correlate
            variances = self.grams[working.diagonal][working.columns]
            gain, ridge = self._row_means(curvature / variances) / 2, ridge / 2
        self._powers = gain * self._gram_powers + ridge
        traces = gain * self._traces + ridge * self._identities
        # Scaled so that P stays positive where rows were cut, or eigenvalues raised.
        sizes = np.sqrt(np.einsum("ke,ke->k", traces, traces / self._powers))
        coupling = (1 - GAUGE) * (1 - np.eye(len(sizes))) / np.outer(sizes, sizes)
        known = {id(secant): rotated for secant, rotated in self._secants}
        self._secants = [(s, known.get(id(s)) or self._rotated_secant(*s)) for s in secants]
        terms = _LowRank(traces, coupling)
        if not boundary.is_near(working, current.barrier):
            return self._solved(current, length, terms, np.empty((0, len(self._powers))))
        near = boundary.Boundary(working, current.barrier)
        directions, vectors = self._rotated(near.directions), self._rotated(near.vectors)
        modes = working.broadcast(range(len(sizes))).astype(int)[self._order]
        for _ in range(MOST_SOLVES):
            row_terms = np.sqrt(length * near.turning())[:, modes] * vectors
            stiffer = terms.plus(directions, length * near.hessian())
            target = self._solved(current, length, stiffer, row_terms)
            if not near.resists(target - current.point):
                break
        return target

    def squared_norm(self, step: Array) -> float:
        """Before the BFGS update, which the step's length is there to scale."""
        rotated = self._rotation @ (self._units * step)
        return float(rotated @ (self._by_rows(rotated) + self._plain_terms.times(rotated)))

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

    def _solved(self, current: Any, length: float, terms: _LowRank, row_terms: Array) -> Array:
        self._terms = self._plain_terms = terms
        self._row_terms = row_terms
        if found := [Secant(s, length * y, self._apply(s)) for _, (s, y) in self._secants]:
            images = [secant.approximate for secant in found] + [secant.exact for secant in found]
            self._terms = terms.plus(np.array(images), bfgs_middle(found))
        self._inverse = self._solver(0.0)
        self.tune(self.rho_scale)
        gradient, weights = length * current.gradient, length * current.weights
        return proximal_point(self, current.point, gradient, weights)

    def _curvature(self, current: Any) -> Array:
        """The barrier's usual curvature in each entry, m_k v_a v_b, where −m_k v is its slope.

        Where a strong penalty keeps the factors small, it is many times S's.
        """
        working = self._working
        slopes = (current.data_gradient - current.gradient)[working.diagonal]
        return np.asarray(slopes[working.rows] * slopes[working.columns] / current.objective.fibres)

    def _row_means(self, values: Array) -> Array:
        return np.repeat(self._row_sums(values[self._order]) / self._widths, self._widths)

    def _rotated_secant(self, step: Array, change: Array) -> tuple[Array, Array]:
        return self._rotation @ (self._units * step), self._rotated(change)

    def _apply(self, rotated: Array) -> Array:
        return np.asarray(self._by_rows(rotated) + self._terms.times(rotated))

    def _by_rows(self, rotated: Array) -> Array:
        """The part of P that keeps each row to itself."""
        shares = self._row_sums(self._row_terms * rotated)
        return np.asarray(self._powers * rotated + self._spread(shares, self._row_terms))

    def _row_sums(self, terms: Array) -> Array:
        return np.add.reduceat(terms, self._starts, axis=-1)

    def _spread(self, shares: Array, terms: Array) -> Array:
        """The sum of `terms`, each times its share in each row."""
        return np.asarray(np.einsum("te,te->e", np.repeat(shares, self._widths, axis=1), terms))

    def _solver(self, shift: float) -> Callable[[Array], Array]:
        """(P + `shift`)⁻¹ in the blocks' eigenvectors, by Woodbury's identity: rows, then all."""
        diagonal, terms = 1 / (self._powers + shift), self._row_terms * 1.0
        for i, term in enumerate(terms):  # by_rows is then diagonal − Σ term termᵀ in each row
            image = diagonal * term - self._spread(self._row_sums(terms[:i] * term), terms[:i])
            term[:] = image / np.repeat(np.sqrt(1 + self._row_sums(image * term)), self._widths)

        def by_rows(vector: Array) -> Array:
            if not len(terms):
                return np.asarray(diagonal * vector)
            return np.asarray(
                diagonal * vector - self._spread(self._row_sums(terms * vector), terms)
            )

        directions, coupling = self._terms
        scaled = np.array(list(map(by_rows, directions)))
        inner = np.eye(len(scaled)) + coupling @ (scaled @ directions.T)
        middle = np.linalg.solve(inner, coupling)
        return lambda vector: by_rows(vector) - middle @ (scaled @ vector) @ scaled


def _pieces(working: WorkingSet) -> list[Array]:
    """The places of the rows' entries, as one array (rows, width) for each width."""
    counts = np.diff(working.starts)
    widest = int(counts.max())
    while counts @ np.minimum(counts, widest) > BLOCK_ENTRIES + NARROWEST * len(working):
        widest = widest * 3 // 4
    starts = np.flatnonzero((np.arange(len(working)) - working.starts[working.rows]) % widest == 0)
    widths = np.diff(starts, append=len(working))
    return [starts[widths == width, np.newaxis] + np.arange(width) for width in np.unique(widths)]


def _gram_blocks(
    working: WorkingSet, places: list[Array], gram: Callable[[Array, Array], Array]
) -> tuple[Array, list[Array]]:
    """S on the working set, and among the columns of each row of `places`, in one pass."""
    count, members = len(working.diagonal), [working.columns[group] for group in places]
    triangles = [np.triu_indices(group.shape[1]) for group in members]
    keys = [g[:, i] * count + g[:, j] for g, (i, j) in zip(members, triangles, strict=True)]
    ends = working.rows, working.columns
    keys.append(np.minimum(*ends) * count + np.maximum(*ends))
    pairs, inverse = np.unique(np.concatenate(keys, axis=None), return_inverse=True)
    values = gram(*np.divmod(pairs, count))[inverse]
    (*parts, own), blocks = np.split(values, np.cumsum([key.size for key in keys])[:-1]), []
    for group, (i, j), part in zip(members, triangles, parts, strict=True):
        blocks.append(block := np.empty((*group.shape, group.shape[1])))
        block[:, i, j] = block[:, j, i] = part.reshape(len(group), -1)
    return own, blocks
