"""A block of node regressions in standard units, and its loss with derivatives.

With u = (z − mean) / σ, node s has the exponent a u_s² + (c + Σ_t β_t u_t) u_s. So a = σ_s² Φ_ss
and β_t = 2 σ_s σ_t Φ_st: no parameter, gradient or tolerance has a unit. Covariates w add γᵀw to c,
and σ is then the standard deviation that they leave unexplained.
"""

from collections.abc import Callable, Generator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np
import scipy.sparse as sp

from palm_dist.arrays import Array
from palm_dist.sqr.families import Family
from palm_dist.sqr.table.margins import FAR, Margins

INTERCEPT, CURVATURE, NODE_TERMS = 0, 1, 2  # `values` starts with the two node terms, c and a
SPARSE_BELOW = 0.2  # the share of non-zeros under which the sparse kernels are the faster

LEAST_UNEXPLAINED = 1e-6  # of a column's variance; a smaller unit would lose the gradient's digits
PRIOR_STD = 5.0  # for a rare event, in log-odds per standard deviation of a covariate

Result = TypeVar("Result")


@dataclass(frozen=True)
class Problem:
    """What all the regressions of one fit share.

    Attributes
    ----------
    loadings : (p, q) or None
        The least-squares coefficients of each u on the design, if there are covariates.
    removed : (1 + q, p) or None
        In place of `loadings`: those of each centred z on a constant and the design, if the
        regressions see only what that leaves. For the Gaussian family the optimum is the same.
    seconds_per_row
        What one node costs, by which tasks are sized: a rough guess, and mostly a low one.
    """

    seconds_per_row: ClassVar[float] = 1e-7

    family: Family
    margins: Margins
    tol: float
    max_rounds: int = 100
    loadings: Array | None = None
    removed: Array | None = None

    @property
    def n_covariates(self) -> int:
        return 0 if self.loadings is None else int(self.loadings.shape[1])

    @cached_property
    def explained(self) -> Array:
        """The variance of each u that the covariates explain; they leave 1."""
        if self.loadings is None:
            return np.zeros(len(self.margins.mean))
        return np.asarray(np.square(self.loadings).sum(axis=1))

    @cached_property
    def ridge(self) -> Array:
        """The precision of a vague normal prior on each node's γ, per row.

        Only columns whose γ could be infinite have one: those that may be zero throughout a group,
        and those that the covariates explain entirely.
        """
        margins = self.margins
        has_zeros = (margins.n_nonzero < margins.n_rows) & (not self.family.signed)
        variance = (PRIOR_STD / np.maximum(margins.jump, 1)) ** 2 * (1 + self.explained)
        is_needed = has_zeros | (self.explained > 0.5 / LEAST_UNEXPLAINED)
        return np.asarray(is_needed / (variance * margins.n_rows))

    @cached_property
    def accuracy(self) -> float:
        """The error allowed in tabulated moments: well inside `tol`, and above rounding."""
        scale = 1 + self.explained.max(initial=0)  # of u², to which the error is relative
        return float(max(min(self.tol / 30, 1e-7) / scale, 1e-13))

    @property
    def extra_bytes(self) -> float:
        """What a worker that holds all the rows needs besides their standardised columns."""
        return 0.0

    def prior(self, block: "Regressions") -> Array:
        """The precision per row of a normal prior on each of the first so many members' β."""
        return np.repeat(self.ridge[block.nodes, None], block.n_covariates, axis=1)

    def jumps(self, block: "Regressions") -> Array:
        """For each neighbour, how much a unit of its β raises the log of a rare event's rate."""
        jump = self.margins.jump
        return np.asarray(jump[block.neighbours] * jump[block.nodes, None])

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
    n_covariates
        The first so many members are the design's columns, and their β are γ. They always stay.
    """

    nodes: Array
    members: Array
    values: Array
    n_covariates: int = 0

    @classmethod
    def from_matrix(cls, nodes: Array, node_terms: Array, slopes: sp.csr_array) -> "Regressions":
        """The rows `nodes` of `slopes` (p, p), with their c, a and γ in `node_terms` (b, 2 + q)."""
        sizes, (b, width) = np.diff(slopes.indptr)[nodes], node_terms.shape
        slots, q = np.arange(sizes.max(initial=0)), width - NODE_TERMS
        used = slots < sizes[:, None]
        stored = (slopes.indptr[nodes, None] + slots)[used]
        members = np.repeat(nodes[:, None], q + len(slots), axis=1)
        values = np.zeros((b, width + len(slots)))
        members[:, q:][used], values[:, width:][used] = slopes.indices[stored], slopes.data[stored]
        members[:, :q], values[:, :width] = slopes.shape[1] + np.arange(q), node_terms
        return cls(nodes, members, values, q)

    @classmethod
    def isolated(cls, nodes: Array, node_terms: Array) -> "Regressions":
        return cls(nodes, np.empty((len(nodes), 0), np.int64), np.array(node_terms, order="C"))

    @property
    def neighbours(self) -> Array:
        """The members that are columns of the table."""
        return self.members[:, self.n_covariates :]

    @property
    def slopes(self) -> Array:
        """The β of `neighbours`."""
        return self.values[:, NODE_TERMS + self.n_covariates :]

    @property
    def sizes(self) -> Array:
        return np.asarray((self.members != self.nodes[:, None]).sum(axis=1))

    def with_slopes(self, slopes: Array) -> "Regressions":
        """The same members, with other numbers in the places of their β."""
        block = replace(self, values=self.values.copy())
        block.slopes[:] = np.where(self.neighbours == self.nodes[:, None], 0.0, slopes)
        return block

    def entries(self) -> tuple[Array, Array, Array]:
        """The non-zero β, with their nodes and columns."""
        rows, slots = np.nonzero(self.slopes)
        return self.slopes[rows, slots], self.nodes[rows], self.neighbours[rows, slots]

    def __getitem__(self, which: Array | slice) -> "Regressions":
        parts = self.nodes[which], self.members[which], self.values[which]
        return Regressions(*parts, self.n_covariates)

    def overwritten(self, positions: Array, part: "Regressions") -> "Regressions":
        """A copy in which `part`, which is at least as wide, stands at `positions`."""
        block = self.widened(part.members.shape[1] - self.members.shape[1])
        block.members[positions], block.values[positions] = part.members, part.values
        return block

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

    def scan(self, which: Array, screen: "Screen") -> list[Any]:
        assert self.correlations is not None
        return [screen(self.correlations[which], 0)]

    def __add__(self, other: "Derivatives") -> "Derivatives":
        parts = [part for part in (self.correlations, other.correlations) if part is not None]
        return Derivatives(
            self.loss + other.loss,
            self.gradient + other.gradient,
            self.hessians + other.hessians,
            self.free,
            sum(parts[1:], parts[0]) if parts else None,
        )


# Keeps what matters of the gradient in the β of some columns, given the first one's number.
Screen = Callable[[Array, int], Any]
# Screens the gradient for some nodes of the evaluated block, where each tile of columns is held.
Scan = Callable[[Array, Screen], list[Any]]


def unscreened(gradient: Array, _: int) -> Array:
    return gradient


class DerivativeRequest(NamedTuple):
    """For the derivatives in c, a and the first `free` members of each node, and perhaps a scan.

    `scans` is True for the scan of all columns. Other designs take a description of theirs.
    """

    block: Regressions
    free: Array
    scans: Any


# Work that sees data only by yielding requests. Whoever answers them may serve many at once, and
# answers None if the data may not be read again.
SolverCoroutine = Generator[DerivativeRequest, tuple[Derivatives, Scan] | None, Result]
