"""The design matrix: rows of data, standardised and laid out for the regressions.

The q columns of the covariates' design follow the table's p.
"""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from functools import singledispatch
from typing import Any, ClassVar, cast

import numpy as np
import scipy.sparse as sp

from palm_dist.arrays import Array
from palm_dist.sqr.design.dense import dense_derivatives
from palm_dist.sqr.design.sparse import sparse_correlations, sparse_derivatives
from palm_dist.sqr.solver.problem import (
    Derivatives,
    Problem,
    Regressions,
    Result,
    Scan,
    Screen,
    SolverCoroutine,
)
from palm_dist.sqr.table.rows import Rows
from palm_dist.sqr.table.tiles import as_dense, as_sparse, compressed, entrywise


class Design(ABC):
    """Some or all of the rows. Their sums are divided by the number of rows in the whole data."""

    problem: Problem

    def answer(self, work: SolverCoroutine[Result]) -> Result:
        """Run `work` to its end on these rows."""
        try:
            request = next(work)
            while True:
                request = work.send(self.evaluate(*request))
        except StopIteration as end:
            return cast(Result, end.value)

    @abstractmethod
    def evaluate(self, block: Regressions, free: Array, scans: bool) -> tuple[Derivatives, Scan]:
        """See `DerivativeRequest`. Only the lower triangles of the Hessians are filled."""


class RowDesign(Design):
    _kernel: ClassVar[Callable[..., None]]

    def __init__(self, problem: Problem, n_rows: int, *data: Any):
        self.problem, self.n_rows, self._data = problem, n_rows, data

    def evaluate(self, block: Regressions, free: Array, scans: bool) -> tuple[Derivatives, Scan]:
        margins, nodes = self.problem.margins, block.nodes
        result = Derivatives.zeros(block, free)
        sums = result.loss, result.gradient, result.hessians
        # With no scan to follow, the nodes can take turns on one row of residuals.
        residuals = np.empty((len(nodes) if scans else 1, self.n_rows))
        type(self)._kernel(
            self.problem.family.compiled_moments(),
            self.problem.accuracy,
            (margins.mean, margins.std),
            (nodes, block.members, block.values),
            (*sums, free, result.starts),
            residuals,
            *self._data,
        )
        for total in sums:
            total /= margins.n_rows

        def scan(which: Array, screen: Screen) -> list[Any]:
            residuals[np.isinf(result.loss)] = 0.0
            correlations = self._correlate(residuals, which)
            correlations /= margins.n_rows
            return [screen(correlations, 0)]

        return result, scan

    @abstractmethod
    def _correlate(self, residuals: Array, which: Array) -> Array:
        """Σ_i residuals[which, i] u_it, of shape (len(which), p)."""


class DenseDesign(RowDesign):
    _kernel = dense_derivatives

    def __init__(self, problem: Problem, n_rows: int, roots: Iterable[tuple[Array, Array]]):
        margins, start, p = problem.margins, 0, len(problem.margins.mean)
        stacked = np.empty((p + problem.n_covariates, n_rows))
        self._columns = stacked[:p]
        for z, design in roots:
            columns = self._columns[:, start : start + len(z)]
            np.subtract(z.T, margins.mean[:, None], out=columns)
            columns *= margins.inverse_std[:, None]
            stacked[p:, start : start + len(z)] = design.T
            start += len(z)
        super().__init__(problem, n_rows, stacked)

    def _correlate(self, residuals: Array, which: Array) -> Array:
        chosen = residuals if len(which) == len(residuals) else residuals[which]
        return np.asarray(chosen @ self._columns.T)


class SparseDesign(RowDesign):
    _kernel = sparse_derivatives

    def __init__(self, problem: Problem, z: sp.csr_array, design: Array):
        scales = problem.margins.inverse_std
        scaled = sp.csr_array((z.data * scales[z.indices], z.indices, z.indptr), shape=z.shape)
        self._by_row, self._shift = compressed(scaled), problem.margins.mean * scales
        columns = scaled.tocsc()
        if problem.n_covariates:
            columns = sp.hstack([columns, sp.csc_array(design)], format="csc")
        shift = np.pad(self._shift, (0, problem.n_covariates))
        super().__init__(problem, z.shape[0], compressed(columns), shift)

    def _correlate(self, residuals: Array, which: Array) -> Array:
        result = np.zeros((len(self._shift), len(which)))
        sparse_correlations(residuals, which, self._by_row, self._shift, result)
        return np.ascontiguousarray(result.T)


def standardised(problem: Problem, tile: Rows) -> Design:
    """Lay one of `Rows.tiles` out for the kernels."""
    return lay_out(problem, [tile], len(tile.design), sp.issparse(tile.values))


class PortableDesign:
    """Rows that each process lays out for itself, when a task first needs them.

    As the user gave them they are often several times smaller, and so quicker to send.
    """

    def __init__(self, parts: Sequence[Rows], problem: Problem) -> None:
        self._parts, self._problem, self._lock = parts, problem, threading.Lock()
        self._design: Design | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return PortableDesign, (self._parts, self._problem)

    def laid_out(self) -> Design:
        with self._lock:
            if self._design is None:
                pieces = (tile for part in self._parts for tile in part.tiles())
                n_rows, is_sparse = self._problem.margins.n_rows, sp.issparse(self._parts[0].values)
                self._design = lay_out(self._problem, pieces, n_rows, is_sparse)
            return self._design


@singledispatch
def lay_out(problem: Problem, pieces: Iterable[Rows], n_rows: int, is_sparse: bool) -> Design:
    """A kind of problem that needs another design registers it here."""
    root = problem.family.root
    if not problem.stays_sparse(is_sparse):
        return DenseDesign(problem, n_rows, ((root(as_dense(x)), w) for x, w, _ in pieces))
    roots, designs = zip(*((entrywise(root, as_sparse(x)), w) for x, w, _ in pieces), strict=True)
    z = sp.vstack(roots, format="csr") if roots[1:] else roots[0]
    return SparseDesign(problem, z, np.vstack(designs))
