"""The barrier of sparse factors. Each mode takes polynomials or eigenvectors, whichever is cheaper.

Its gradient in B_k is −g(B_k), with g(λ) = Σ 1 / (λ + μ) over the other modes' summed eigenvalues
μ. So all that one mode needs of another is a quadrature rule for its spectrum.
"""

import functools
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
import scipy.sparse as sp
from numpy.polynomial.chebyshev import chebvander

from palm_dist.arrays import Array
from palm_dist.tensor.algebra.modes import symmetric
from palm_dist.tensor.long_modes import chebyshev
from palm_dist.tensor.long_modes.chebyshev import GROUP, Interval, Recurrence
from palm_dist.tensor.long_modes.ends import LowEnd, spectral_interval
from palm_dist.tensor.long_modes.working_set import Entries

# From this length of mode on, working sets cost less than dense factors.
LONG_MODE = 512
# Up to this length eigenvectors cost less than the bounds of a polynomial; past that they are never
# found, for they would fill hundreds of megabytes.
ALWAYS_DENSE, NEVER_DENSE = 128, 4000
# Measured seconds: per column, degree and group of a sweep; and per d³ of finding eigenvectors.
SWEEP_SECONDS, EIGEN_SECONDS = 3e-10, 1.5e-10
# A task is long enough to hide dask's overhead, and there are few enough to keep graphs small.
TASK_SECONDS, MOST_TASKS = 0.02, 1024
# The rounding of a sweep in single precision, for each unit of the spectrum's width. It grows
# once the margin is less than roomy.
SINGLE_PRECISION, ROOMY = 5e-8, 0.1
# So many of Lanczos' steps bound a margin that is at least this share of a spectrum's width. For
# a narrower one, the lowest eigenvectors are found, and the series need only cover the others.
ROUGH_STEPS, NARROW = 192, 0.025
# A degree beyond this means a margin that is lost in the error of the bounds.
HIGHEST_DEGREE = 5000
# Standard errors need the Hessian to no more than this share.
CURVATURE_ERROR = 1e-5
# An outer sum of the modes' nodes can be as large as a sample. Past this size it is condensed.
MOST_SUMS = 2**20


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
        self._vectors, self._terms = low[1], len(moments)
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
        interval, degree = _interpolation(eigenvalues, margin)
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


@dataclass
class SparseBarrier:
    """−log det(⊕ factors), to within `error` an entry. Implements `Barrier`.

    The `margin` is cheap. The first question after it runs the sweeps, as tasks of `compute`.
    Factors that are only some of a sum's take the `known_margin` of all of them.
    """

    factors: list[Any]
    entries: list[Entries]
    error: float
    compute: Compute
    known_margin: float | None = None

    def __post_init__(self) -> None:
        lows = [factor.diagonal().min() for factor in self.factors]  # above the lowest eigenvalue
        self.intervals, self._low_ends = list[Interval](), dict[int, LowEnd]()
        for k, factor in enumerate(self.factors):
            self.intervals.append(_interval(factor, lows[k] - sum(lows)))
            lows[k] = self.intervals[k].low
        margin = self.known_margin or sum(lows)
        for k, (factor, (low, high)) in enumerate(zip(self.factors, self.intervals, strict=True)):
            if abs(margin) < NARROW * (high - low) and not _is_direct(factor):
                self._low_ends[k] = LowEnd(factor, self.intervals[k])
                lows[k] = self._low_ends[k].whole.low
        for k, end in 2 * list(self._low_ends.items()):  # each bound depends on the others
            end.bound(lows[k] - (self.known_margin or sum(lows)))
            self.intervals[k], lows[k] = end.whole, end.whole.low
        self.margin = self.known_margin or float(sum(lows))
        if self.margin > 0 and max(map(self._degree, range(len(lows)))) > HIGHEST_DEGREE:
            self.margin = 0.0

    @functools.cached_property
    def value(self) -> float:
        if not self.margin > 0:
            return np.inf
        sums, weights = self._sums(0)
        return -float(self.spectra[0].weights @ np.log(sums) @ weights)

    def gradient(self) -> list[Array]:
        return [-s.entries(self.summed(k)) for k, s in enumerate(self.spectra)]

    def curvature(self) -> Any:
        raise TypeError("The Hessian of a sparse barrier is never formed.")

    def summed(self, mode: int, power: int = 1) -> Array:
        """Σ (λ + μ)^−`power` over the other modes' μ, at the mode's nodes λ."""
        sums, weights = self._sums(mode)
        return np.asarray((1 / sums) ** power @ weights)

    def lowest(self, mode: int, count: int) -> Pairs:
        """So many of a factor's lowest eigenvalues at most, roughly, and their eigenvectors."""
        factor = self.factors[mode]
        if _is_diagonal(factor):
            nodes = np.argsort(factor.diagonal(), kind="stable")[:count]
            return factor.diagonal()[nodes], 1.0 * (np.c_[: factor.shape[0]] == nodes)
        if factor.shape[0] <= ALWAYS_DENSE:
            values, vectors = np.linalg.eigh(factor.toarray())
            return values[:count], vectors[:, :count]
        end = self._low_ends.get(mode) or LowEnd(factor, self.intervals[mode])
        values, vectors = end.pairs
        return values[:count], vectors[:, :count]

    def stiffness(self, mode: int, lowest: Array) -> Array:
        """By how much more it curves between each of these eigenvalues and a typical one."""
        (sums, weights), first = self._sums(mode), self.spectra[mode].nodes[0]
        others = sums[0] - first
        typical = 1 / (np.median(self.factors[mode].diagonal()) + others)
        excess: Array = (1 / np.add.outer(lowest, others) - typical) @ (weights * typical)
        return np.maximum(0.0, excess)

    def curvature_functions(self, mode: int) -> Array:
        """Rows f, at the mode's nodes, with Σ f(λ) f(λ′) ≈ Σ_μ 1 / ((λ + μ)(λ′ + μ))."""
        sums, weights = self._sums(mode)
        scales = symmetric(weights / sums @ (1 / sums).T)
        roots = np.sqrt(np.abs(scales.diagonal()))
        values, vectors = np.linalg.eigh(scales / np.outer(roots, roots))
        kept = values > CURVATURE_ERROR * values[-1]
        return np.asarray((vectors[:, kept] * np.sqrt(values[kept])).T * roots)

    def fibre_dependence(self) -> Array:
        """For each mode, the mean square of the fibres' variances under ⊕, over their mean's."""
        found = []
        for k, spectrum in enumerate(self.spectra):
            sums, weights = self._sums(k)
            means = spectrum.weights @ (1 / sums)
            found.append(weights @ means**2 * weights.sum() / (weights @ means) ** 2)
        return np.array(found)

    @functools.cached_property
    def spectra(self) -> list[Spectrum]:
        plans = list(map(self._plan, range(len(self.factors))))
        results = iter(self.compute([job for jobs, _ in plans for job in jobs]))
        return [finish(*itertools.islice(results, len(jobs))) for jobs, finish in plans]

    def _sums(self, mode: int) -> tuple[Array, Array]:
        """λ + μ, of the mode's nodes λ and those of a rule for the others' sum; and its weights."""
        nodes: Array = np.zeros(1)
        weights: Array = np.ones(1)
        for other in self.spectra[:mode] + self.spectra[mode + 1 :]:
            nodes, weights = self._condensed(nodes, weights, len(other.nodes))
            nodes, weights = np.add.outer(nodes, other.nodes), np.outer(weights, other.weights)
        ours = self.spectra[mode].nodes
        nodes, weights = self._condensed(nodes, weights, len(ours))
        return np.add.outer(ours, nodes), weights

    def _condensed(self, nodes: Array, weights: Array, times: int) -> tuple[Array, Array]:
        """An equal rule with fewer nodes, if so many `times` these would be too many."""
        nodes, weights = nodes.ravel(), weights.ravel()
        if len(nodes) * times > MOST_SUMS:
            interval, degree = _interpolation(nodes, self.margin)
            if degree:
                return interval.nodes(degree), interval.condensed(nodes, weights, degree)
        return nodes, weights

    def _degree(self, mode: int, rest: Interval | None = None) -> int:
        """For a series on the mode's whole spectrum, or on the `rest` of it."""
        interval = rest or self.intervals[mode]
        margin = self.margin + interval.low - self.intervals[mode].low
        error = self.error * min(1.0, margin)  # g can be as large as m_k / margin
        return 0 if _is_direct(self.factors[mode]) else interval.degree(margin, error)

    def _plan(self, mode: int) -> tuple[list[Job], Callable[..., Spectrum]]:
        """The tasks of one mode, and what makes a spectrum of their results."""
        factor, interval, entries = self.factors[mode], self.intervals[mode], self.entries[mode]
        size, label = factor.shape[0], f"mode{mode}"

        def diagonalised(system: Any = None) -> Spectrum:
            values, basis = system or _eigensystem(factor)
            return Diagonalised(values, basis, entries, self.margin)

        if _is_direct(factor):
            return [], diagonalised
        floor, low = interval.low - self.margin, (np.empty(0), np.empty((size, 0)))
        if end := self._low_ends.get(mode):
            end.resolve(floor, self.error)
            interval, low = end.rest, end.pairs
        degree = self._degree(mode, interval)
        rounding = SINGLE_PRECISION * (interval.high - interval.low)
        is_single = rounding <= self.error * min(1.0, (interval.low - floor) / ROOMY) ** 2
        seconds = SWEEP_SECONDS * (2 - is_single) * degree * size * (size + factor.nnz / GROUP)
        if size <= NEVER_DENSE and EIGEN_SECONDS * size**3 < seconds:
            return [Job(f"{label}_eigenvectors", _eigensystem, (factor,))], diagonalised
        recurrence = Recurrence.of(factor, interval, np.float32 if is_single else np.float64)
        rows, columns = (part[entries.rows <= entries.columns] for part in entries)
        width = chebyshev.LANES * math.ceil(
            size / chebyshev.LANES / min(MOST_TASKS, math.ceil(seconds / TASK_SECONDS))
        )
        cuts = np.searchsorted(rows, np.arange(0, size + width, width))
        jobs = [
            Job(f"{label}_sweep", Recurrence.moments, (recurrence, degree, columns[p], rows[p]))
            for p in itertools.starmap(slice, itertools.pairwise(cuts))
        ]
        return jobs, lambda *parts: Polynomial(factor, interval, low, entries, np.hstack(parts))


def _interpolation(points: Array, margin: float) -> tuple[Interval, int]:
    """The degree that is exact to rounding at these points; 0 unless it halves their number."""
    interval = Interval(points.min(), points.max() + 1e-3 * margin)
    degree = interval.degree(margin, 1e-15)
    return interval, degree if 2 * degree < len(points) else 0


def _is_diagonal(factor: Any) -> bool:
    return bool(factor.nnz == np.count_nonzero(factor.diagonal()))


def _is_direct(factor: Any) -> bool:
    return factor.shape[0] <= ALWAYS_DENSE or _is_diagonal(factor)


def _eigensystem(factor: Any) -> tuple[Array, Array | None]:
    return (factor.diagonal(), None) if _is_diagonal(factor) else np.linalg.eigh(factor.toarray())


def _interval(factor: Any, floor: float) -> Interval:
    if not _is_direct(factor):
        return spectral_interval(factor, floor, most_steps=ROUGH_STEPS)
    values = factor.diagonal() if _is_diagonal(factor) else np.linalg.eigvalsh(factor.toarray())
    return Interval(values.min(), values.max())


def stored_form(factor: Any) -> Any:
    """A sparse factor as a model keeps it: dense, unless its mode is very long."""
    return factor if factor.shape[0] > NEVER_DENSE else factor.toarray()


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
