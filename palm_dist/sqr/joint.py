"""The joint distribution, log Pr(x) = θᵀz + zᵀΦz + Σ_s B(x_s) − A(θ, Φ)."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from palm_dist.arrays import Array
from palm_dist.sqr.families import Family
from palm_dist.sqr.margins import Margins
from palm_dist.sqr.regressions import CURVATURE, INTERCEPT
from palm_dist.sqr.sparse_rows import Compressed, compressed


@dataclass(frozen=True)
class Joint:
    """θ and Φ, with Φ split so that node s has η₁ = diagonal[s] and η₂ = (θ + coupling · z)[s].

    Attributes
    ----------
    theta, diagonal : (p,)
    coupling : (p, p) sparse
        2Φ off the diagonal. It is symmetric, except where it holds the separate regressions.
    """

    family: Family
    theta: Array
    diagonal: Array
    coupling: sp.csr_array

    @classmethod
    def from_phi(cls, family: Family, phi: Array | sp.csr_array, theta: Array) -> "Joint":
        matrix = sp.csr_array(phi)
        coupling = sp.csr_array(2 * (matrix - sp.diags_array(matrix.diagonal())))
        coupling.eliminate_zeros()
        return cls(family, theta, matrix.diagonal(), coupling)

    @classmethod
    def edgeless(cls, family: Family, theta: Array, diagonal: Array) -> "Joint":
        return cls(family, theta, diagonal, sp.csr_array((len(theta), len(theta))))

    @classmethod
    def from_standard(
        cls, family: Family, margins: Margins, own: Array, slopes: sp.csr_array | None = None
    ) -> "Joint":
        """Convert each node's c and a, (p, 2), and β, (p, p), to the data's units."""
        p, gain = len(own), margins.gain
        coupling = sp.csr_array((p, p)) if slopes is None else scaled(slopes, gain)
        diagonal = own[:, CURVATURE] * gain**2
        theta = own[:, INTERCEPT] * gain - 2 * diagonal * margins.mean - coupling @ margins.mean
        constant = ~margins.varies
        diagonal[constant], theta[constant] = family.point_mass(margins.highest[constant])
        return cls(family, theta, diagonal, coupling)

    @property
    def phi(self) -> sp.csr_array:
        return sp.csr_array(self.coupling / 2 + sp.diags_array(self.diagonal))

    @property
    def linked(self) -> Array:
        """Which nodes have an edge."""
        return np.asarray(np.diff(self.coupling.indptr) > 0)

    @property
    def neighbours(self) -> Compressed:
        return compressed(self.coupling)

    def __getitem__(self, nodes: Array) -> "Joint":
        coupling = self.coupling[nodes][:, nodes]
        return Joint(self.family, self.theta[nodes], self.diagonal[nodes], coupling)

    def node_log_partitions(self) -> Array:
        """A(Φ_ss, θ_s) of each node; for isolated nodes, their share of the joint's."""
        return self.family.moments(self.diagonal, self.theta).log_partition

    def exact_log_partition(self) -> float | None:
        """A(θ, Φ), if it has a closed form."""
        if not self.coupling.nnz:
            return float(self.node_log_partitions().sum())
        return self.family.joint_log_partition(self.phi, self.theta)

    def log_weight(self, x: Array | sp.csr_array) -> Array:
        """log Pr(x) + A for each row of `x` (n, p)."""
        z = entrywise(self.family.root, x)
        pairs = ((z @ self.coupling) * z).sum(axis=1) / 2
        base = entrywise(self.family.log_base, x).sum(axis=1)
        return np.asarray(z @ self.theta + (z * z) @ self.diagonal + pairs + base)


def scaled(matrix: sp.csr_array, factors: Array) -> sp.csr_array:
    """diag(factors) · matrix · diag(factors); a symmetric matrix stays exactly symmetric."""
    both = np.repeat(factors, np.diff(matrix.indptr)) * factors[matrix.indices]
    return sp.csr_array((matrix.data * both, matrix.indices, matrix.indptr), shape=matrix.shape)


def entrywise(function: Callable[[Array], Array], x: Array | sp.csr_array) -> Array | sp.csr_array:
    """Apply a `function` that keeps zero at zero to a dense or sparse matrix."""
    if isinstance(x, np.ndarray):
        return function(x)
    return sp.csr_array((function(x.data), x.indices, x.indptr), shape=x.shape)
