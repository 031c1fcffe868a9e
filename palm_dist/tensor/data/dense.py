"""Samples for a fit with dense factors: each task of a pass reads some whole ones."""

import functools
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from palm_dist.arrays import Array
from palm_dist.engine.runner import Runner, Shared
from palm_dist.engine.slabs import Slab
from palm_dist.engine.subsets import Subset
from palm_dist.engine.sums import combine_present
from palm_dist.io.source import Source
from palm_dist.tensor.algebra.packing import Packing
from palm_dist.tensor.data import noise, statistics
from palm_dist.tensor.data.mean import Mean
from palm_dist.tensor.data.passes import TensorData
from palm_dist.tensor.data.statistics import GramMoments
from palm_dist.tensor.solvers.driver import Result, Step
from palm_dist.tensor.solvers.objective import DataTerm
from palm_dist.tensor.solvers.quadratic import Surrogate


class Question(NamedTuple):
    """`statistic(samples, mean, scale, *inputs)` over `rows`, standardised as set `number` is."""

    number: int
    rows: Subset | None
    statistic: Callable[..., list[Array]]
    scale: float
    degrees: float
    inputs: tuple[Any, ...]


class DenseData(TensorData):
    """Implements `driver.Data`."""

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
    def products(self, steps: list[Step]) -> list[Array]: ...

    @abstractmethod
    def held_out(self, tests: list[tuple[int, Subset, Array]]) -> list[tuple[DataTerm, Array]]:
        """For each (set, other rows, point), those rows' data term and Q(point), in one pass."""

    @property
    @abstractmethod
    def surrogates(self) -> list[Shared]:
        """Q̃ of each set."""

    def _measure(self, factors: list[Array] | None) -> tuple[noise.Noise, Array]:
        """The noise in sym(R_(k) Y_(k)ᵀ) / n, and its value: see `noise.batch_sums`."""
        cuts = self._cuts
        sums = self.passes.reduce("noise", noise.batch_sums, self._means, self.scale, factors, cuts)
        counts = self.degrees, self.distinct_degrees
        measured = noise.measured(self.packing, sums, cuts, self.variances(0), *counts)
        return measured, self.packing.join(sums.products) / self.degrees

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
        merge = functools.partial(combine_present, statistics.merge_moments)
        arguments = (drift, centring, self._rows)
        return list(self.passes.reduce("moments", _slab_moments, *arguments, combine=merge))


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
