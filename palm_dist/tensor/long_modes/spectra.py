"""What the barrier needs of one sparse factor's spectrum, from polynomials or from eigenvectors."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np
import scipy.sparse as sp
from numpy.polynomial.chebyshev import chebvander

from palm_dist.arrays import Array
from palm_dist.tensor.long_modes import chebyshev
from palm_dist.tensor.long_modes.chebyshev import Interval, Recurrence
from palm_dist.tensor.long_modes.working_set import Entries

# From this length of mode on, working sets cost less than dense factors.
LONG_MODE = 512
# Up to this length eigenvectors cost less than the bounds of a polynomial; past that they are never
# found, for they would fill hundreds of megabytes.
ALWAYS_DENSE, NEVER_DENSE = 128, 4000


class Job(NamedTuple):
    """The task `function(*arguments)`, which dask's dashboard shows as `label`."""

    label: str
    function: Callable[..., Any]
    arguments: tuple[Any, ...]


Compute = Callable[[list[Job]], list[Any]]
Columns = Callable[[int, int], Array]
Pairs = tuple[Array, Array]  # eigenvalues, and their eigenvectors as columns


def in_turn(jobs: list[Job]) -> list[Any]:
    """A `Compute` for use within a task."""
    return [function(*arguments) for _, function, arguments in jobs]


class Spectrum(Protocol):
    """Of one factor B. A function f is given by its `values` at the `nodes`.

    tr f(B) is `weights @ values`.
    """

    nodes: Array
    weights: Array

    def entries(self, values: Array) -> Array:
        """Of f(B), at the entries that the spectrum was made for."""

    def diagonal_weights(self) -> Array:
        """The matrix that takes `values` to the diagonal of f(B)."""

    def columns(self, values: Array, error: float) -> Columns | None:
        """For (start, stop), those columns of f(B) from row `start` down; None if B is diagonal."""


class Polynomial:
    """From the `moments` T_j(B) at the entries of the upper triangle.

    The eigenpairs `low` may lie below the `interval`. They are taken out of the moments, and
    count exactly. That far down T_j grows, but more slowly than the series' coefficients fall.
    """

    def __init__(
        self, factor: Any, interval: Interval, low: Pairs, entries: Entries, moments: Array
    ) -> None:
        self._factor, self._interval, self._entries = factor, interval, entries
        self._moments, self._upper = moments, np.flatnonzero(entries.rows <= entries.columns)
        self._vectors, self._terms, self.degree = low[1], len(moments), len(moments) - 1
        self._at_low = chebvander(interval.mapped(low[0]), len(moments) - 1)
        diagonals = moments[:, (entries.rows == entries.columns)[self._upper]].T
        self._diagonals = diagonals - self._vectors**2 @ self._at_low
        self.nodes = np.append(interval.nodes(len(moments) - 1), low[0])
        weights = chebyshev.quadrature_weights(self._diagonals.sum(axis=0))
        self.weights = np.append(weights, np.ones(len(low[0])))

    def entries(self, values: Array) -> Array:
        (rows, columns), upper = self._entries, self._upper
        series, found = chebyshev.coefficients(values[: self._terms]), np.empty(len(rows))
        found[upper] = np.einsum("j,je->e", series, self._moments)
        ends = self._missed(values, series)[rows[upper]], self._vectors[columns[upper]]
        found[upper] += np.einsum("ei,ei->e", *ends)
        found[rows >= columns] = found[upper[np.argsort(columns[upper], kind="stable")]]
        return found

    def diagonal_weights(self) -> Array:
        return np.hstack([chebyshev.quadrature_weights(self._diagonals), self._vectors**2])

    def columns(self, values: Array, error: float) -> Columns:
        series = chebyshev.coefficients(values[: self._terms])
        series = series[: 1 + np.count_nonzero(np.cumsum(np.abs(series[:0:-1])) > error)]
        recurrence = Recurrence.of(self._factor, self._interval, np.float32)
        left, right = np.array([self._missed(values, series), self._vectors], np.float32)
        return functools.partial(_series_columns, recurrence, series, left, right)

    def _missed(self, values: Array, series: Array) -> Array:
        """The low eigenvectors, each times what `series` lacks of f at its eigenvalue."""
        lack = values[self._terms :] - self._at_low[:, : len(series)] @ series
        return np.asarray(self._vectors * lack)


class Diagonalised:
    """From B's eigenvalues, and its eigenvectors unless it is diagonal.

    A long list of eigenvalues is interpolated from fewer nodes, so that the modes' outer sum is
    not as large as a sample.
    """

    def __init__(
        self, eigenvalues: Array, basis: Array | None, entries: Entries, margin: float
    ) -> None:
        self._basis, self._entries = basis, entries
        interval, degree = interpolation(eigenvalues, margin)
        self.nodes, self.weights, self._polynomials = eigenvalues, np.ones(len(eigenvalues)), None
        if degree:
            self._polynomials = chebvander(interval.mapped(eigenvalues), degree)
            self.nodes = interval.nodes(degree)
            self.weights = chebyshev.quadrature_weights(self._polynomials.sum(axis=0))

    def entries(self, values: Array) -> Array:
        (rows, columns), values = self._entries, self._at_eigenvalues(values)
        if self._basis is None:
            return np.where(rows == columns, values[rows], 0.0)
        return np.asarray((self._basis * values @ self._basis.T)[rows, columns])

    def diagonal_weights(self) -> Array:
        weights = np.eye(len(self.nodes))
        if self._polynomials is not None:
            weights = chebyshev.quadrature_weights(self._polynomials)
        return weights if self._basis is None else np.asarray(self._basis**2 @ weights)

    def columns(self, values: Array, error: float) -> Columns | None:
        if self._basis is None:
            return None
        return functools.partial(_dense_columns, self._basis, self._at_eigenvalues(values))

    def _at_eigenvalues(self, values: Array) -> Array:
        if self._polynomials is None:
            return values
        return np.asarray(self._polynomials @ chebyshev.coefficients(values))


def interpolation(points: Array, margin: float) -> tuple[Interval, int]:
    """The degree that is exact to rounding at these points; 0 unless it halves their number."""
    interval = Interval(points.min(), points.max() + 1e-3 * margin)
    degree = interval.degree(margin, 1e-15)
    return interval, degree if 2 * degree < len(points) else 0


def is_diagonal(factor: Any) -> bool:
    return bool(factor.nnz == np.count_nonzero(factor.diagonal()))


def is_direct(factor: Any) -> bool:
    return factor.shape[0] <= ALWAYS_DENSE or is_diagonal(factor)


def may_be_dense(size: int) -> bool:
    return size <= NEVER_DENSE


def stored_form(factor: Any) -> Any:
    """A sparse factor as a model keeps it: dense, unless its mode is very long."""
    return factor.toarray() if may_be_dense(factor.shape[0]) else factor


def diagonal_part(factor: Any) -> Any:
    return sp.diags_array(factor.diagonal(), format="csr")


def _series_columns(
    recurrence: Recurrence, series: Array, left: Array, right: Array, start: int, stop: int
) -> Array:
    found = recurrence.series(series, start, stop)
    if left.size:
        found += left[start:] @ right[start:stop].T
    return found


def _dense_columns(basis: Array, values: Array, start: int, stop: int) -> Array:
    return np.asarray(basis[start:] @ (basis[start:stop] * values).T)
