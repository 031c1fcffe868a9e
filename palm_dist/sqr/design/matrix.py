"""Rows of data, standardised and laid out for the regressions."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, cast

import numpy as np
import scipy.sparse as sp

from palm_dist.arrays import Array
from palm_dist.sqr.design.dense import dense_derivatives
from palm_dist.sqr.design.margins import Margins
from palm_dist.sqr.design.sparse import compressed, sparse_correlations, sparse_derivatives
from palm_dist.sqr.design.tiles import Table, tiles
from palm_dist.sqr.distribution.joint import FAR, entrywise
from palm_dist.sqr.families import Family
from palm_dist.sqr.solver.problem import Asking, Derivatives, Regressions, Result, Scan

SPARSE_BELOW = 0.2  # the share of non-zeros under which the sparse kernels are the faster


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
        return margins.density < SPARSE_BELOW and (np.abs(margins.mean) * margins.gain).max() < FAR


class Rows(ABC):
    """Some or all of the rows. Their sums are divided by the number of rows in the whole data."""

    _kernel: ClassVar[Callable[..., None]]

    def __init__(self, problem: Problem, n_rows: int, *data: Any):
        self.problem, self.n_rows, self._data = problem, n_rows, data

    def answer(self, work: Asking[Result]) -> Result:
        """Run `work` to its end on these rows."""
        try:
            request = next(work)
            while True:
                request = work.send(self.evaluate(*request))
        except StopIteration as end:
            return cast(Result, end.value)

    def evaluate(self, block: Regressions, free: Array, scans: bool) -> tuple[Derivatives, Scan]:
        """See `regressions.Request`. Only the lower triangles of the Hessians are filled."""
        margins, nodes = self.problem.margins, block.nodes
        result = Derivatives.zeros(block, free)
        sums = result.loss, result.gradient, result.hessians
        # With no scan to follow, the nodes can take turns on one row of residuals.
        residuals = np.empty((len(nodes) if scans else 1, self.n_rows))
        type(self)._kernel(
            self.problem.family.compiled_moments(),
            self.problem.accuracy,
            (margins.mean, margins.spread),
            (nodes, block.members, block.values),
            (*sums, free, result.starts),
            residuals,
            *self._data,
        )
        for total in sums:
            total /= margins.n_rows

        def scan(which: Array) -> Array:
            residuals[np.isinf(result.loss)] = 0.0
            correlations = self._correlate(residuals, which)
            correlations /= margins.n_rows
            return correlations

        return result, scan

    @abstractmethod
    def _correlate(self, residuals: Array, which: Array) -> Array:
        """Σ_i residuals[which, i] u_it, of shape (len(which), p)."""


class DenseRows(Rows):
    _kernel = dense_derivatives

    def __init__(self, problem: Problem, n_rows: int, roots: Iterable[Array]):
        margins, start = problem.margins, 0
        self._columns = np.empty((len(margins.mean), n_rows))
        for z in roots:
            columns = self._columns[:, start : start + len(z)]
            np.subtract(z.T, margins.mean[:, None], out=columns)
            columns *= margins.gain[:, None]
            start += len(z)
        super().__init__(problem, n_rows, self._columns)

    def _correlate(self, residuals: Array, which: Array) -> Array:
        chosen = residuals if len(which) == len(residuals) else residuals[which]
        return np.asarray(chosen @ self._columns.T)


class SparseRows(Rows):
    _kernel = sparse_derivatives

    def __init__(self, problem: Problem, z: sp.csr_array):
        gain = problem.margins.gain
        scaled = sp.csr_array((z.data * gain[z.indices], z.indices, z.indptr), shape=z.shape)
        self._by_row, self._shift = compressed(scaled), problem.margins.mean * gain
        by_column = compressed(scaled.tocsc())
        super().__init__(problem, z.shape[0], by_column, self._shift)

    def _correlate(self, residuals: Array, which: Array) -> Array:
        result = np.zeros((len(which), len(self._shift)))
        sparse_correlations(residuals, which, self._by_row, self._shift, result)
        return result


def standardised(problem: Problem, tile: Table) -> Rows:
    """Lay one of `tiles` out for the kernels."""
    return _lay_out(problem, [tile], tile.shape[0], sp.issparse(tile))


class TravellingRows:
    """Rows that each process lays out for itself, when a task first needs them.

    As the user gave them they are often several times smaller, and so quicker to send.
    """

    def __init__(self, parts: Sequence[Table], problem: Problem) -> None:
        self._parts, self._problem, self._lock = parts, problem, threading.Lock()
        self._rows: Rows | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return TravellingRows, (self._parts, self._problem)

    def laid_out(self) -> Rows:
        with self._lock:
            if self._rows is None:
                pieces = (tile for part in self._parts for tile in tiles(part))
                n_rows, is_sparse = self._problem.margins.n_rows, sp.issparse(self._parts[0])
                self._rows = _lay_out(self._problem, pieces, n_rows, is_sparse)
            return self._rows


def _lay_out(problem: Problem, pieces: Iterable[Table], n_rows: int, is_sparse: bool) -> Rows:
    root = problem.family.root
    if not problem.stays_sparse(is_sparse):
        return DenseRows(problem, n_rows, map(root, map(_as_dense, pieces)))
    roots = [entrywise(root, _as_sparse(tile)) for tile in pieces]
    return SparseRows(problem, sp.vstack(roots, format="csr") if roots[1:] else roots[0])


def _as_dense(tile: Table) -> Array:
    return tile if isinstance(tile, np.ndarray) else np.asarray(tile.toarray())


def _as_sparse(tile: Table) -> sp.csr_array:
    if not isinstance(tile, np.ndarray):
        return tile
    n, p = tile.shape
    places = np.flatnonzero(tile != 0)  # several times faster than SciPy's conversion
    rows, columns = np.divmod(places, p)
    pointers = np.searchsorted(places, p * np.arange(n + 1))
    return sp.csr_array((tile[rows, columns], columns, pointers), shape=tile.shape)
