"""The regressions of a generalized root model, in the standard units of the SQR solver.

With u_j = (r_j − mean) / σ, a product of roots is a product of u, plus products over its subsets.
The β of a set gathers all that the model has of its own product of u: it is the set's effect while
the other columns are at their means. Unlike the φ, the β are nearly orthogonal and have no unit.

A node's values are c, a, γ, the coefficients of its u₃ and u₄, and the β of its sets.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import spsolve_triangular

from palm_dist.arrays import Array
from palm_dist.grm import sets
from palm_dist.grm.distribution.joint import RootJoint
from palm_dist.sqr.solver.problem import (
    CURVATURE,
    INTERCEPT,
    NODE_TERMS,
    PRIOR_STD,
    Problem,
    Regressions,
)
from palm_dist.sqr.solver.state import Solution


@dataclass(frozen=True)
class RootProblem(Problem):
    """What all the regressions of order 3 or 4 share.

    Attributes
    ----------
    mean, std, skewness : (k, p)
        Of each root. σ is what the covariates leave.
    scan_bytes
        The size of the matrix of pairs, if the scan is sparse; otherwise None.
    """

    seconds_per_row: ClassVar[float] = 2e-6

    mean: Array = field(kw_only=True)
    std: Array = field(kw_only=True)
    skewness: Array = field(kw_only=True)
    scan_bytes: float | None = field(kw_only=True)

    @property
    def order(self) -> int:
        return len(self.mean)

    @property
    def n_effects(self) -> int:
        return super().n_covariates

    @property
    def n_covariates(self) -> int:
        """The solver keeps u₃ and u₄ as it keeps covariates."""
        return self.n_effects + self.order - 2

    @property
    def extra_bytes(self) -> float:
        return self.scan_bytes or 8.0 * self.mean.size * self.margins.n_rows

    @cached_property
    def node_roots(self) -> Array:
        """The order of the root that each node term multiplies."""
        return np.array([2, 1, *[2] * self.n_effects, *range(3, self.order + 1)])

    def jumps(self, block: Regressions) -> Array:
        members = sets.decode(block.neighbours)
        return np.asarray(np.append(self.margins.jump, 1.0)[members].prod(axis=-1))

    def prior(self, block: Regressions) -> Array:
        """Chosen sets have no penalty, and columns that never meet would send β to infinity."""
        own = np.repeat(self.margins.jump[block.nodes, None], self.order - 2, axis=1)
        vague = (np.maximum(np.hstack([own, self.jumps(block)]), 1) / PRIOR_STD) ** 2
        effects = super().prior(block)[:, : self.n_effects]
        return np.hstack([effects, vague / self.margins.n_rows])

    def standardising(self, nodes: Array, codes: Array) -> tuple[Array, tuple[Array, Array]]:
        """The entries of the upper triangular map from θ, Γ and φ to standard units.

        On both sides come the terms of each of the sorted `nodes`, and then the sorted `codes`.
        """
        width, scales = len(self.node_roots), self.std[:, nodes]
        first = width * np.arange(len(nodes))
        own = scales[self.node_roots - 1].T
        own[:, CURVATURE] = scales[1] ** 2  # x = z², which also adds to c
        owners, inside, outside = sets.subsets(codes)
        order, inner = sets.orders(codes)[owners], sets.encode(inside)
        factors = sets.products(self.std, order, inside) * sets.products(self.mean, order, outside)
        # A subset of one is the node term of its root.
        slots = np.where(order == 2, INTERCEPT, NODE_TERMS + self.n_effects + order - 3)
        rows = np.where(
            sets.orders(inner) == 1,
            sets.lookup(nodes + 1, first, inner, -width) + slots,
            sets.lookup(codes, own.size + np.arange(len(codes)), inner, -1),
        )
        is_held, diagonal = rows >= 0, np.arange(own.size)
        parts = (
            (own.ravel(), diagonal, diagonal),
            (2 * self.mean[1, nodes] * scales[1], first + INTERCEPT, first + CURVATURE),
            (factors[is_held], rows[is_held], own.size + owners[is_held]),
        )
        values, rows, columns = map(np.concatenate, zip(*parts, strict=True))
        return values, (rows, columns)

    def in_data_units(self, solution: Solution) -> RootJoint:
        """For a `solution` in which all the members of a set agree on its β."""
        codes, first = np.unique(solution.slopes.indices, return_index=True)
        (p, width), codes = solution.node_terms.shape, codes.astype(np.int64)
        natural = spsolve_triangular(
            sp.csr_array(self.standardising(np.arange(p), codes)),
            np.append(solution.node_terms, solution.slopes.data[first]),
            lower=False,
        )
        terms, weights = natural[: p * width].reshape(p, width), natural[p * width :]
        constant, is_pair = ~self.margins.varies, sets.orders(codes) == 2
        terms[constant] = 0.0
        terms[constant, CURVATURE], terms[constant, INTERCEPT] = self.family.point_mass(
            self.margins.highest[constant]
        )
        half = sp.csr_array((weights[is_pair], sets.decode(codes[is_pair]).T[:2]), (p, p))
        effects, higher = np.hsplit(terms[:, NODE_TERMS:], [self.n_effects])
        return RootJoint(
            self.family,
            terms[:, INTERCEPT].copy(),
            terms[:, CURVATURE].copy(),
            sp.csr_array(half + half.T),
            np.zeros(p),
            effects if self.n_effects else None,
            higher_theta=higher,
            codes=codes[~is_pair],
            weights=weights[~is_pair],
        )


def slope_matrix(p: int, codes: Array, values: Array) -> sp.csr_array:
    """`Solution.slopes`, with a column for every code. `values` follow `sets.ends`; zeros stay."""
    positions, nodes = sets.ends(codes)
    return sp.csr_array((values, (nodes, codes[positions])), (p, sets.N_CODES))


def slopes_at_ends(slopes: sp.csr_array, codes: Array) -> Array:
    """The inverse of `slope_matrix`; sets that are new get zero."""
    positions, nodes = sets.ends(codes)
    return np.asarray(slopes[nodes, codes[positions]]) if len(codes) else np.empty(0)


def mean_over_ends(codes: Array, values: Array) -> Array:
    return np.asarray(np.bincount(sets.ends(codes)[0], values, len(codes)) / sets.orders(codes))
