"""The Kronecker-sum model's data term, Σ_k ⟨S_k, B_k⟩. The Gram matrices are all that it needs."""

import functools
import itertools
from dataclasses import replace
from typing import ClassVar

import numpy as np

from palm_dist.arrays import Array
from palm_dist.engine.runner import Shared
from palm_dist.engine.slabs import Slab
from palm_dist.engine.subsets import Subset
from palm_dist.engine.sums import combine_present
from palm_dist.tensor.algebra.eigen import Eigensystem
from palm_dist.tensor.algebra.modes import outer_sum
from palm_dist.tensor.data import noise, statistics
from palm_dist.tensor.data.mean import Mean
from palm_dist.tensor.data.noise import Noise
from palm_dist.tensor.data.series import Probes
from palm_dist.tensor.data.statistics import GramMoments
from palm_dist.tensor.dense.problem import DenseProblem
from palm_dist.tensor.solvers.driver import Step
from palm_dist.tensor.solvers.objective import DataTerm, LinearTerm
from palm_dist.tensor.solvers.quadratic import ZeroQuadratic

# The first pass also measures the noise, if each batch's mean and Gram matrices are this small.
BATCH_BYTES = 2**21
# Over so many entries, the rounding of blocks in single precision averages out to about 1e-8.
MANY_ENTRIES = 2**22

BatchGrams = tuple[list[GramMoments | None], Probes]


class KroneckerSumProblem(DenseProblem):
    """The gradient's noise is that of the Gram matrices, so it is the same at every point."""

    power: ClassVar[int] = 1
    products_take_passes = False
    allows_float32 = False
    _batch_grams: list[list[Array]] | None = None
    _noise: Noise | None = None
    _probes: Probes

    def data_term(self, number: int) -> DataTerm:
        return LinearTerm(self.packing.join(self.sets[number].grams))

    @functools.cached_property
    def surrogates(self) -> list[Shared]:
        return [self._runner.share(ZeroQuadratic.of(known.grams)) for known in self.sets]

    def products(self, steps: list[Step]) -> list[Array]:
        return [np.zeros_like(step.vector) for step in steps]

    def held_out(self, tests: list[tuple[int, Subset, Array]]) -> list[tuple[DataTerm, Array]]:
        folds = {number: rows for number, rows, _ in tests}
        questions = [self._question(number, _grams, rows=rows) for number, rows in folds.items()]
        slopes = dict(zip(folds, map(self.packing.join, self._ask("test", questions)), strict=True))
        return [(LinearTerm(slopes[number]), np.zeros_like(point)) for number, _, point in tests]

    def assumed_noise(self) -> Noise:
        assumed = super().assumed_noise()
        if self._noise is None and self._batch_grams is not None:
            modes, least = [], self._probes.inflation() * self.distinct_degrees / self.degrees
            for k, (mode, cut) in enumerate(zip(assumed.modes, self._cuts, strict=True)):
                batches = [grams[k][noise.partners(len(mode.s))] for grams in self._batch_grams]
                unit = self.scale**2 * self.degrees * self.packing.fibres[k]
                modes.append(noise.with_batches(mode, np.array(batches) / unit, cut, least))
            self._noise = Noise(modes)
        return self._noise or assumed

    def measure(self, point: Array) -> tuple[Noise, Array]:
        self._noise = self._noise or self._measure(None)[0]
        expected = self.run("expected-noise", _expected_tau, self.packing.split(point))
        return replace(self._noise, expected_tau=expected), np.zeros_like(point)

    def _assumed_squares(self, variances: Array) -> Array:
        return variances  # R is Y

    def _moments(self, drift: Mean, centring: str) -> list[GramMoments]:
        size = 8 * (self.packing.entries + self.packing.slices[-1].stop)
        is_by_samples = centring == "entries" and not any(cut.axis for cut in self._cuts)
        if len(self._rows) > 1 or size > BATCH_BYTES or not is_by_samples:
            return super()._moments(drift, centring)
        bounds = self._cuts[0].bounds
        is_large = len(self.passes.source) * self.packing.entries >= MANY_ENTRIES
        arguments = (drift, bounds, self.allows_float32 and is_large)
        batches, self._probes = self.passes.reduce(
            "moments", _batch_moments, *arguments, combine=_merge
        )
        whole, self._batch_grams = self.run("batches", _about_common_mean, batches)
        return [whole]


class SinglePrecisionProblem(KroneckerSumProblem):
    """Twice as fast on large data, for fits that an error of 1e-8 in S_k / m_k cannot disturb."""

    allows_float32 = True


def _batch_moments(slab: Slab, drift: Mean, bounds: Array, allows_float32: bool) -> BatchGrams:
    with np.errstate(invalid="ignore", over="ignore"):
        spread = np.abs(slab.values[-1].astype(float) - slab.values[0]).max()
    dtype = statistics.cheapest_dtype(spread) if allows_float32 else np.float64
    ranges = itertools.pairwise(np.clip(bounds - slab.start, 0, len(slab.values)))
    batches = [
        statistics.moments(drift.without_drift(slab, start, stop), dtype=dtype)
        if start < stop
        else None
        for start, stop in ranges
    ]
    return batches, Probes.of(drift.without_drift(slab), None, slab.start)


def _merge(left: BatchGrams, right: BatchGrams) -> BatchGrams:
    return combine_present(statistics.merge_moments, left[0], right[0]), left[1] + right[1]


def _about_common_mean(batches: list[GramMoments]) -> tuple[GramMoments, list[list[Array]]]:
    """The moments of all the samples, and each batch's part of their Gram matrices."""
    counts, first = [batch.samples for batch in batches], batches[0].mean
    with np.errstate(invalid="ignore", over="ignore"):  # the caller looks for NaN in the result
        mean = first + np.average([batch.mean - first for batch in batches], 0, counts)
        parts = [statistics.add_grams(b.grams, b.mean - mean, b.samples) for b in batches]
        return GramMoments(
            sum(counts), mean, [np.sum(mode, axis=0) for mode in zip(*parts, strict=True)]
        ), parts


def _grams(samples: Array, mean: Array, scale: float) -> list[Array]:
    return [gram / scale**2 for gram in statistics.moments(samples, mean).grams]


def _expected_tau(factors: list[Array]) -> Array:
    """The model's fibres depend on each other, so even its own samples have a τ above 1."""
    variances = 1 / outer_sum([Eigensystem(factor).eigenvalues for factor in factors])
    by_fibre = [variances.mean(axis=k) for k in range(variances.ndim)]
    return np.array([np.mean(np.square(means / variances.mean())) for means in by_fibre])
