"""A block of node regressions in standard units, and its loss with derivatives.

With u = (z − mean) / σ, node s has the exponent a u_s² + (c + Σ_t β_t u_t) u_s. So a = σ_s² Φ_ss
and β_t = 2 σ_s σ_t Φ_st: no parameter, gradient or tolerance has a unit.
"""

from collections.abc import Callable, Generator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np
import scipy.sparse as sp

from palm_dist.arrays import Array
from palm_dist.sqr.design.margins import FAR, Margins
from palm_dist.sqr.families import Family

INTERCEPT, CURVATURE, NODE_TERMS = 0, 1, 2  # `values` starts with the two node terms, c and a
SPARSE_BELOW = 0.2  # the share of non-zeros under which the sparse kernels are the faster

Result = TypeVar("Result")


@dataclass(frozen=True)
class Problem:
    """What all the regressions of one fit share."""

    family: Family
    margins: Margins
    tol: float
    max_rounds: int = 100

    @property
    def accuracy(self) -> float:
        """The error allowed in tabulated moments: well inside `tol`, and above rounding."""
        return min(max(self.tol / 30, 1e-13), 1e-7)

    def stays_sparse(self, given_sparse: bool) -> bool:
        """Whether rows are laid out for the sparse kernels."""
        margins = self.margins
        if given_sparse:  # beyond this, dense columns are the smaller form
            return margins.density < 0.5
        # The sparse kernels centre after summing, which cancels for a column far from zero.
        return (
            margins.density < SPARSE_BELOW
            and (np.abs(margins.mean) * margins.inverse_std).max() < FAR
        )


@dataclass(frozen=True)
class Regressions:
    """Each node's working set and parameters, padded to one width.

    Attributes
    ----------
    nodes : (b,) int
    members : (b, k) int
        The columns in each working set, padded with the node itself.
    values : (b, 2 + k)
        c, a, and the β of the members, padded with zeros.
    """

    nodes: Array
    members: Array
    values: Array

    @classmethod
    def from_matrix(cls, nodes: Array, node_terms: Array, slopes: sp.csr_array) -> "Regressions":
        """The rows `nodes` of `slopes` (p, p), with their c and a in `node_terms` (b, 2)."""
        sizes = np.diff(slopes.indptr)[nodes]
        slots = np.arange(sizes.max(initial=0))
        used = slots < sizes[:, None]
        stored = (slopes.indptr[nodes, None] + slots)[used]
        members = np.repeat(nodes[:, None], used.shape[1], axis=1)
        values = np.zeros((len(nodes), NODE_TERMS + used.shape[1]))
        members[used], values[:, NODE_TERMS:][used] = slopes.indices[stored], slopes.data[stored]
        values[:, :NODE_TERMS] = node_terms
        return cls(nodes, members, values)

    @classmethod
    def isolated(cls, nodes: Array, node_terms: Array) -> "Regressions":
        return cls(nodes, np.empty((len(nodes), 0), np.int64), np.array(node_terms, order="C"))

    @property
    def sizes(self) -> Array:
        return np.asarray((self.members != self.nodes[:, None]).sum(axis=1))

    def entries(self) -> tuple[Array, Array, Array]:
        """The non-zero β, with their nodes and columns."""
        rows, slots = np.nonzero(self.values[:, NODE_TERMS:])
        return self.values[rows, slots + NODE_TERMS], self.nodes[rows], self.members[rows, slots]

    def __getitem__(self, which: Array | slice) -> "Regressions":
        return Regressions(self.nodes[which], self.members[which], self.values[which])

    def overwritten(self, positions: Array, part: "Regressions") -> "Regressions":
        """A copy in which `part`, which is at least as wide, stands at `positions`."""
        block = self.widened(part.members.shape[1] - self.members.shape[1])
        block.members[positions], block.values[positions] = part.members, part.values
        return block

    def on_support(self, support: sp.csr_array) -> tuple["Regressions", Array]:
        """The block with the members that `support` (b, p) marks, and the positions that changed.

        Members that stay keep their β, and new ones start from zero.
        """
        positions = np.arange(len(self.nodes))
        pattern = Regressions.from_matrix(positions, self.values[:, :NODE_TERMS], support)
        used = pattern.values[:, NODE_TERMS:] != 0
        members = np.where(used, pattern.members, self.nodes[:, None])
        block = Regressions(self.nodes, members, self.values_at(members))
        marked = replace(self, values=np.ones(self.values.shape)).values_at(members)[:, NODE_TERMS:]
        joined = (used & (marked == 0)).any(axis=1)
        return block, np.flatnonzero(joined | (block.sizes != self.sizes))

    def values_at(self, members: Array) -> Array:
        """`values` for other working sets (b, k); columns that are new get zero."""
        lines = np.arange(len(self.nodes))[:, None] << 32
        keys, wanted = np.append(lines + self.members, 2**62), lines + members
        order = np.argsort(keys)
        places = order[np.searchsorted(keys, wanted, sorter=order)]
        slopes = np.where(
            keys[places] == wanted, np.append(self.values[:, NODE_TERMS:], 0.0)[places], 0.0
        )
        return np.hstack([self.values[:, :NODE_TERMS], slopes])

    def widened(self, extra: int) -> "Regressions":
        members = np.hstack([self.members, np.repeat(self.nodes[:, None], extra, axis=1)])
        values = np.hstack([self.values, np.zeros((len(self.nodes), extra))])
        return replace(self, members=members, values=values)


@dataclass(frozen=True)
class Derivatives:
    """The share of some rows in the mean loss of a block of regressions; shares add up.

    Attributes
    ----------
    loss : (b,)
        inf where a node's law does not exist.
    gradient : (b, 2 + k)
    hessians : flat
        One square matrix per node, over c, a and the first `free` members.
    free : (b,) int
    correlations : (b, p) or None
        The gradient in every column's β, if it was computed along with the rest.
    """

    loss: Array
    gradient: Array
    hessians: Array
    free: Array
    correlations: Array | None = None

    @classmethod
    def zeros(cls, block: Regressions, free: Array) -> "Derivatives":
        hessians = np.zeros(int(((free + NODE_TERMS) ** 2).sum()))
        return cls(np.zeros(len(free)), np.zeros(block.values.shape), hessians, free)

    @cached_property
    def starts(self) -> Array:
        """Where each node's matrix begins in `hessians`."""
        areas = (self.free + NODE_TERMS) ** 2
        return np.asarray(np.cumsum(areas) - areas)

    def scan(self, which: Array) -> Array:
        assert self.correlations is not None
        return np.asarray(self.correlations[which])

    def __add__(self, other: "Derivatives") -> "Derivatives":
        parts = [part for part in (self.correlations, other.correlations) if part is not None]
        return Derivatives(
            self.loss + other.loss,
            self.gradient + other.gradient,
            self.hessians + other.hessians,
            self.free,
            sum(parts[1:], parts[0]) if parts else None,
        )


# Gives the gradient in every column's β, (len(which), p), for some nodes of the evaluated block.
Scan = Callable[[Array], Array]


class DerivativeRequest(NamedTuple):
    """For the derivatives in c, a and the first `free` members of each node, and perhaps a scan."""

    block: Regressions
    free: Array
    scans: bool


# Work that sees data only by yielding requests. Whoever answers them may serve many at once, and
# answers None if the data may not be read again.
SolverCoroutine = Generator[DerivativeRequest, tuple[Derivatives, Scan] | None, Result]
