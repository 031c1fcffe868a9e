"""The joint distribution, log Pr(x) = θᵀz + zᵀΦz + Σ_s B(x_s) − A(θ, Φ)."""

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from palm_dist.arrays import Array
from palm_dist.sqr.families import Family
from palm_dist.sqr.table.margins import FAR
from palm_dist.sqr.table.tiles import CompressedArrays, compressed, entrywise


@dataclass(frozen=True)
class Joint:
    """θ and Φ, with Φ split so that node s has η₁ = diagonal[s] and η₂ = (θ + coupling · z)[s].

    Attributes
    ----------
    theta, diagonal : (p,)
    coupling : (p, p) sparse
        2Φ off the diagonal. It is symmetric, except where it holds the separate regressions.
    centre : (p,)
        Zero, except where z lies so far from zero that its squares would cancel. Log weights and
        log-partitions are given less `offset`, the exponent at the centre.
    effects : (p, q) or None
        Γ. In a row whose design is w, θ is θ + Γw; all but `given` take w to be zero.
    """

    family: Family
    theta: Array
    diagonal: Array
    coupling: sp.csr_array
    centre: Array
    effects: Array | None = None

    @classmethod
    def from_phi(cls, family: Family, phi: Array | sp.csr_array, theta: Array) -> "Joint":
        matrix = sp.csr_array(phi)
        coupling = sp.csr_array(2 * (matrix - sp.diags_array(matrix.diagonal())))
        coupling.eliminate_zeros()
        return cls(family, theta, matrix.diagonal(), coupling, np.zeros(len(theta)))

    @classmethod
    def edgeless(cls, family: Family, theta: Array, diagonal: Array) -> "Joint":
        return cls(
            family, theta, diagonal, sp.csr_array((len(theta), len(theta))), np.zeros(len(theta))
        )

    def given(self, design: Array) -> "Joint":
        """The joint of a row with this design (q,)."""
        return replace(self, theta=self.theta + self.effects @ design, effects=None)

    def centred(self, mean: Array, std: Array) -> "Joint":
        far = (np.abs(mean) > FAR * std) & (not self.family.discrete)
        return replace(self, centre=np.where(far, mean, 0.0))

    @property
    def slope(self) -> Array:
        """The exponent's gradient at the centre."""
        return np.asarray(
            self.theta + 2 * self.diagonal * self.centre + self.coupling @ self.centre
        )

    @property
    def offset(self) -> float:
        return float((self.theta + self.slope) @ self.centre / 2)

    @property
    def phi(self) -> sp.csr_array:
        return sp.csr_array(self.coupling / 2 + sp.diags_array(self.diagonal))

    @property
    def linked(self) -> Array:
        """Which nodes have an edge."""
        return np.asarray(np.diff(self.coupling.indptr) > 0)

    @property
    def neighbours(self) -> CompressedArrays:
        return compressed(self.coupling)

    def __getitem__(self, nodes: Array) -> "Joint":
        terms = self.theta[nodes], self.diagonal[nodes], self.coupling[nodes][:, nodes]
        effects = None if self.effects is None else self.effects[nodes]
        return Joint(self.family, *terms, self.centre[nodes], effects)

    def node_log_partitions(self) -> Array:
        """A(Φ_ss, θ_s) of each node; for isolated nodes, their share of the joint's."""
        slope = self.theta + 2 * self.diagonal * self.centre
        return self.family.moments(self.diagonal, slope, self.centre).log_partition

    def exact_log_partition(self) -> float | None:
        """A(θ, Φ), if it has a closed form."""
        if not self.coupling.nnz:
            return float(self.node_log_partitions().sum())
        return self.family.joint_log_partition(self.phi, self.slope)

    def log_weight(self, x: Array | sp.csr_array) -> Array:
        """log Pr(x) + A for each row of `x` (n, p)."""
        z = entrywise(self.family.root, x)
        if self.centre.any():
            z = np.asarray(z - self.centre)
        pairs = ((z @ self.coupling) * z).sum(axis=1) / 2
        base = entrywise(self.family.log_base, x).sum(axis=1)
        return np.asarray(z @ self.slope + (z * z) @ self.diagonal + pairs + base)


def scaled(matrix: sp.csr_array, factors: Array) -> sp.csr_array:
    """diag(factors) · matrix · diag(factors); a symmetric matrix stays exactly symmetric."""
    both = np.repeat(factors, np.diff(matrix.indptr)) * factors[matrix.indices]
    return sp.csr_array((matrix.data * both, matrix.indices, matrix.indptr), shape=matrix.shape)
