"""The barrier of sparse factors. Each mode takes polynomials or eigenvectors, whichever is cheaper.

Its gradient in B_k is −g(B_k), with g(λ) = Σ 1 / (λ + μ) over the other modes' summed eigenvalues
μ. So all that one mode needs of another is a quadrature rule for its spectrum.
"""

import functools
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from palm_dist.arrays import Array
from palm_dist.tensor.algebra.machine import OUTER_CACHE, ROUNDING, SINGLE_ROUNDING
from palm_dist.tensor.algebra.modes import symmetric
from palm_dist.tensor.long_modes import chebyshev
from palm_dist.tensor.long_modes.chebyshev import GROUP, Interval, Recurrence
from palm_dist.tensor.long_modes.ends import LowEnd, spectral_interval
from palm_dist.tensor.long_modes.spectra import (
    Compute,
    Diagonalised,
    Job,
    Pairs,
    Polynomial,
    Spectrum,
    interpolation,
    is_diagonal,
    is_direct,
    may_be_dense,
)
from palm_dist.tensor.long_modes.working_set import Entries

# Measured seconds: per column, degree and group of a sweep; and per d³ of finding eigenvectors.
SWEEP_SECONDS, EIGEN_SECONDS = 3e-10, 1.5e-10
# A task is long enough to hide dask's overhead, and there are few enough to keep graphs small.
TASK_SECONDS, MOST_TASKS = 0.02, 1024
# A sweep's rounding grows with the spectrum's width, and once the series' margin is less than this;
# and so does that of eigenvectors below its interval.
ROOMY = 0.1
# So many of Lanczos' steps bound a margin that is at least this share of a spectrum's width. For
# a narrower one, the lowest eigenvectors are found, and the series need only cover the others.
ROUGH_STEPS, NARROW = 192, 0.025
# A degree beyond this means a margin that is lost in the error of the bounds.
HIGHEST_DEGREE = 5000
# The error of a sweep whose result is reported, or compared with others. Its log det errs far less.
CLOSE_SWEEP = 1e-6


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
            if abs(margin) < NARROW * (high - low) and not is_direct(factor):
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

    @property
    def value_error(self) -> float:
        """A logarithm's Chebyshev coefficients are those of its slope, over their degree."""
        degrees = [s.degree for s in self.spectra if isinstance(s, Polynomial)]
        return ROUNDING + sum(self.error / degree for degree in degrees)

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
        if is_diagonal(factor):
            nodes = np.argsort(factor.diagonal(), kind="stable")[:count]
            return factor.diagonal()[nodes], 1.0 * (np.c_[: factor.shape[0]] == nodes)
        if is_direct(factor):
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
        kept = values > CLOSE_SWEEP * values[-1]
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
        """An equal rule with fewer nodes, if so many `times` these would leave the cache."""
        nodes, weights = nodes.ravel(), weights.ravel()
        if len(nodes) * times > OUTER_CACHE:
            interval, degree = interpolation(nodes, self.margin)
            if degree:
                return interval.nodes(degree), interval.condensed(nodes, weights, degree)
        return nodes, weights

    def _degree(self, mode: int, rest: Interval | None = None) -> int:
        """For a series on the mode's whole spectrum, or on the `rest` of it."""
        interval = rest or self.intervals[mode]
        margin = self.margin + interval.low - self.intervals[mode].low
        error = self.error * min(1.0, margin)  # g can be as large as m_k / margin
        return 0 if is_direct(self.factors[mode]) else interval.degree(margin, error)

    def _plan(self, mode: int) -> tuple[list[Job], Callable[..., Spectrum]]:
        """The tasks of one mode, and what makes a spectrum of their results."""
        factor, interval, entries = self.factors[mode], self.intervals[mode], self.entries[mode]
        size, label = factor.shape[0], f"mode{mode}"

        def diagonalised(system: Any = None) -> Spectrum:
            values, basis = system or _eigensystem(factor)
            return Diagonalised(values, basis, entries, self.margin)

        if is_direct(factor):
            return [], diagonalised
        floor, low = interval.low - self.margin, (np.empty(0), np.empty((size, 0)))
        if end := self._low_ends.get(mode):
            end.resolve(floor, self.error)
            interval, low = end.rest, end.pairs
        degree = self._degree(mode, interval)
        rounding = SINGLE_ROUNDING / 2 * (interval.high - interval.low)
        room = min(1.0, ((interval.low - floor) / ROOMY) ** 2, self.margin / ROOMY)
        is_single = rounding <= self.error * room
        seconds = SWEEP_SECONDS * (2 - is_single) * degree * size * (size + factor.nnz / GROUP)
        if may_be_dense(size) and EIGEN_SECONDS * size**3 < seconds:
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


def _eigensystem(factor: Any) -> tuple[Array, Array | None]:
    return (factor.diagonal(), None) if is_diagonal(factor) else np.linalg.eigh(factor.toarray())


def _interval(factor: Any, floor: float) -> Interval:
    if not is_direct(factor):
        return spectral_interval(factor, floor, most_steps=ROUGH_STEPS)
    values = factor.diagonal() if is_diagonal(factor) else np.linalg.eigvalsh(factor.toarray())
    return Interval(values.min(), values.max())
