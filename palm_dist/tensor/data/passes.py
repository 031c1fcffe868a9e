"""Standardised samples as the solvers see them: each question is a pass of dask tasks."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from palm_dist.arrays import Array
from palm_dist.engine.passes import Passes
from palm_dist.engine.runner import Runner, Shared
from palm_dist.engine.slabs import Slab
from palm_dist.engine.subsets import Subset
from palm_dist.engine.sums import combine_present
from palm_dist.errors import InputError
from palm_dist.io.source import Source
from palm_dist.io.store.checkpoint import Checkpoint
from palm_dist.tensor.algebra.modes import symmetric
from palm_dist.tensor.algebra.packing import Packing
from palm_dist.tensor.data import noise, statistics
from palm_dist.tensor.data.mean import Mean
from palm_dist.tensor.data.statistics import GramMoments
from palm_dist.tensor.solvers.driver import Result, Step
from palm_dist.tensor.solvers.objective import DataTerm
from palm_dist.tensor.solvers.quadratic import Surrogate

# Below this length of mode, BLAS threads cost more than they give.
WIDE_MODE = 200
# A slice with this share of the widest one's variance is lost in that one's rounding.
ROUNDING = 1e-24


class IrregularSamples(InputError):
    """The samples cannot be fitted as they are: they have gaps, or slices that hardly vary."""


class Standardisation(NamedTuple):
    """Y = (X − drift − average) / scale, its degrees of freedom n, and its Gram matrices S_k."""

    average: Array
    scale: float
    degrees: float
    grams: list[Array]


class Question(NamedTuple):
    """`statistic(samples, mean, scale, *inputs)` over `rows`, standardised as set `number` is."""

    number: int
    rows: Subset | None
    statistic: Callable[..., list[Array]]
    scale: float
    degrees: float
    inputs: tuple[Any, ...]


class TensorData(ABC):
    """Implements `driver.Data`. Making one costs a pass, unless the checkpoint holds its result.

    Set 0 is all the samples. A search adds `subsets`, if only an empty list of them. All the sets
    share the same passes, and the effects in `drift`; each has its own average. Each model adds
    its data term, and has Ω = (⊕Ψ_k)^`power`.
    """

    power: ClassVar[int]
    observed_shares: list[Array] | None = None  # of each mode's slices, if gaps were filled
    gap_weights: Array | float = 1.0  # on each pair's level, packed
    products_take_passes = reads_whole_samples = True

    def __init__(
        self,
        passes: Passes,
        drift: Mean,
        center: bool,
        checkpoint: Checkpoint,
        subsets: Sequence[Subset | None] | None = None,
    ) -> None:
        self.passes, self.packing = passes, Packing(passes.source.shape[1:])
        self._runner, self._checkpoint = passes.runner, checkpoint
        self._is_search, self._rows = subsets is not None, [None, *(subsets or ())]
        if saved := checkpoint.load("standardisation"):
            self.sets = [Standardisation(saved["mean"], saved["scale"], saved["n"], saved["grams"])]
        else:
            self.sets = self._standardise(drift, center)
            mean, scale, n, grams = self.sets[0]
            checkpoint.save(
                "standardisation", {"mean": mean, "scale": scale, "n": n, "grams": grams}
            )
        _, self.scale, self.degrees, self.grams = self.sets[0]
        self.mean = replace(drift, average=self.sets[0].average)

    @functools.cached_property
    def _means(self) -> Shared:
        return self._runner.share([replace(self.mean, average=s.average) for s in self.sets])

    @classmethod
    def require_memory(cls, source: Source, runner: Runner, subsets: int) -> None:
        for_pass, for_solve = dense_memory(source, subsets)
        runner.require_memory(
            for_pass,
            f"One sample of shape {source.shape[1:]}",
            "Use smaller samples (check which axis holds them), or workers with more memory.",
        )
        runner.require_memory(
            for_solve,
            f"Solving for factors of sizes {source.shape[1:]}",
            "Shorten the longest mode, or use workers with more memory.",
        )

    @abstractmethod
    def data_term(self, number: int) -> DataTerm: ...

    @abstractmethod
    def products(self, steps: list[Step]) -> list[Array]: ...

    @abstractmethod
    def held_out(self, tests: list[tuple[int, Subset, Array]]) -> list[tuple[DataTerm, Array]]:
        """For each (set, other rows, point), those rows' data term and Q(point), in one pass."""

    @property
    @abstractmethod
    def surrogates(self) -> list[Shared]:
        """Q̃ of each set."""

    @property
    def distinct_degrees(self) -> float:
        """n, with each window counted for its new part only."""
        source = self.passes.source
        return self.degrees * source.distinct_samples / len(source)

    def assumed_noise(self) -> noise.Noise:
        """A first guess, which takes no pass."""
        modes = []
        for s, m in zip(self.variances(0), self.packing.fibres, strict=True):
            q, observations = self._assumed_squares(s), self.distinct_degrees * m
            modes.append(noise.ModeNoise(s, q, np.sqrt(s * q), observations, np.ones_like(s)))
        return noise.Noise(modes)

    def pair_scales(self, found: noise.Noise) -> Any:
        """For `Objective.pair_scales`."""
        return found.pair_scales * self.gap_weights

    @abstractmethod
    def measure(self, point: Array) -> tuple[noise.Noise, Array]:
        """The noise in the gradient at `point`, and Q(`point`), in one pass at most."""

    @abstractmethod
    def _assumed_squares(self, variances: Array) -> Array:
        """The slice means of R², in a mode whose slices have these `variances`."""

    @property
    def _cuts(self) -> list[noise.Cut]:
        return noise.cuts(self.passes.source.shape, self.passes.source.distinct_samples)

    def _measure(self, factors: list[Array] | None) -> tuple[noise.Noise, Array]:
        """The noise in sym(R_(k) Y_(k)ᵀ) / n, and its value: see `noise.batch_sums`."""
        cuts = self._cuts
        sums = self.passes.reduce("noise", noise.batch_sums, self._means, self.scale, factors, cuts)
        counts = self.degrees, self.distinct_degrees
        measured = noise.measured(self.packing, sums, cuts, self.variances(0), *counts)
        return measured, self.packing.join(sums.products) / self.degrees

    def factors(self, point: Array, number: int = 0) -> list[Array]:
        """The Ψ_k of a point, in the data's unit."""
        return self.packing.split(point / self.sets[number].scale ** (2 / self.power))

    def point(self, factors: Sequence[Array]) -> Any:
        """The inverse of `factors`."""
        return self.packing.join(factors) * self.scale ** (2 / self.power)

    def variances(self, number: int) -> list[Array]:
        """The mean square of each slice of Y, by mode."""
        grams = self.sets[number].grams
        return [gram.diagonal() / m for gram, m in zip(grams, self.packing.fibres, strict=True)]

    def run(self, label: str, function: Callable[..., Result], *arguments: Any) -> Result:
        """Work that touches no data, on a worker if there are any."""
        is_wide = max(self.packing.sizes) >= WIDE_MODE
        return self._runner.call(label, function, *arguments, wide=is_wide)

    def each(self, function: Callable[..., Result], jobs: Sequence[Any]) -> list[Result]:
        if len(jobs) == 1:
            number, *arguments = jobs[0]
            return [self.run("solve", function, *arguments, self.surrogates[number])]
        return self._runner.map("solve", _with_surrogate, jobs, function, *self.surrogates)

    def _question(
        self, number: int, statistic: Callable[..., Any], *inputs: Any, rows: Subset | None = None
    ) -> Question:
        """About the set's own samples, or about other `rows`."""
        _, scale, degrees, _ = self.sets[number]
        if rows is None:
            return Question(number, self._rows[number], statistic, scale, degrees, inputs)
        return Question(number, rows, statistic, scale, rows.size, inputs)

    def _ask(self, label: str, questions: list[Question], *then: Any) -> Any:
        """One pass for all `questions`. Its last task may be `then[0](answers, *then[1:])`."""
        finish = {"finish": then[0], "finish_arguments": then[1:]} if then else {}
        return self.passes.reduce(label, _answers, self._means, questions, **finish)

    def _moments(self, drift: Mean, centring: str) -> list[GramMoments]:
        """Of each set."""
        merge = functools.partial(combine_present, statistics.merge_moments)
        arguments = (drift, centring, self._rows)
        return list(self.passes.reduce("moments", _slab_moments, *arguments, combine=merge))

    def _standardise(self, drift: Mean, center: bool) -> list[Standardisation]:
        source = self.passes.source
        centring = "none" if not center else "entries" if len(source) > 1 else "grand"
        found = self._moments(drift, centring)
        if not math.isfinite(found[0].grams[0].trace()):
            raise IrregularSamples(f"The squares of the values of {source.name} are not finite.")
        sets = []
        for moments, rows in zip(found, self._rows, strict=True):
            _require_variance(moments.grams, source, rows)
            degrees = moments.samples * (1 - drift.used_share) - (centring == "entries")
            if degrees < 0.5:
                raise InputError(
                    f"There are too many covariates and cycles for {moments.samples} samples."
                )
            variance = moments.grams[0].trace() / (degrees * self.packing.entries)
            grams = [symmetric(gram) / (variance * degrees) for gram in moments.grams]
            sets.append(Standardisation(moments.mean, math.sqrt(variance), degrees, grams))
        return sets


def _require_variance(grams: list[Array], source: Source, rows: Subset | None) -> None:
    for k, (gram, axis) in enumerate(zip(grams, source.axes[1:], strict=True)):
        variances = gram.diagonal()
        if not (faint := np.flatnonzero(variances <= ROUNDING * variances.max())).size:
            continue
        first, mode = int(faint[0]), f"mode {k}{f' ({axis.name})' if axis.name else ''}"
        place = f"{faint.size} slice(s) of {mode}; the first is index {axis.describe(first)}"
        if rows is not None:
            raise InputError(
                f"A fold or subsample of {source.name} has next to no variance in {place}. "
                "Choose α by the extended BIC, which uses all the samples."
            )
        raise IrregularSamples(
            f"{source.name} has next to no variance in {place}. Give that mode scales (rescale)."
        )


def dense_memory(source: Source, subsets: int) -> tuple[int, int]:
    """The bytes that a task needs for a pass, and for a solve."""
    packing = Packing(source.shape[1:])
    factors = 8 * sum(size**2 for size in packing.sizes)
    sample = (88 + 24 * subsets + source.dtype.itemsize) * packing.entries
    return sample + 4 * factors, 48 * factors + 56 * packing.entries


def _slab_moments(
    slab: Slab, drift: Mean, centring: str, subsets: list[Subset | None]
) -> list[GramMoments | None]:
    about = None
    if centring != "entries":
        with np.errstate(invalid="ignore"):
            first = np.float64(slab.values.flat[0])  # so that a constant deviates by exactly 0
            level = first + (slab.values - first).mean() if centring == "grand" else 0.0
        about = np.full(slab.values.shape[1:], level)
    parts = (drift.without_drift(slab.take(rows)) for rows in subsets)
    return [statistics.moments(part, about) if len(part) else None for part in parts]


def _answers(slab: Slab, means: list[Mean], questions: list[Question]) -> list[list[Array]]:
    answers = []
    for number, rows, statistic, scale, degrees, inputs in questions:
        mean = means[number]
        totals = statistic(mean.without_drift(slab.take(rows)), mean.average, scale, *inputs)
        answers.append([np.divide(total, degrees, out=total) for total in totals])
    return answers


def _with_surrogate(job: Any, function: Callable[..., Result], *surrogates: Surrogate) -> Result:
    number, *arguments = job
    return function(*arguments, surrogates[number])
