"""Standardised samples as the solvers see them: each question is a pass of dask tasks."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from palm_dist.arrays import Array
from palm_dist.engine.passes import Passes
from palm_dist.engine.runner import Runner
from palm_dist.engine.subsets import Subset
from palm_dist.errors import InputError
from palm_dist.io.source import Source
from palm_dist.tensor.algebra.eigen import LARGE
from palm_dist.tensor.algebra.machine import ROUNDING
from palm_dist.tensor.algebra.modes import symmetric
from palm_dist.tensor.algebra.packing import Packing
from palm_dist.tensor.data import noise
from palm_dist.tensor.data.mean import Mean
from palm_dist.tensor.data.statistics import GramMoments
from palm_dist.tensor.solvers.degeneracy import Dependence
from palm_dist.tensor.solvers.driver import Goal, Result, Run, Solver
from palm_dist.tensor.solvers.objective import DataTerm, Iterate, Objective

# A refit that needs more steps than this has next to no optimum.
REFIT_STEPS = 30

# For (mode, members): the Hessian in the row of each first member, among all of them.
RowHessians = Callable[[int, Array], Array]


class IrregularSamples(InputError):
    """The samples cannot be fitted as they are: they have gaps, or slices that hardly vary."""


class Standardisation(NamedTuple):
    """Y = (X − drift − average) / scale, its degrees of freedom n, and its Gram matrices S_k."""

    average: Array
    scale: float
    degrees: float
    grams: list[Array]


class Problem(ABC):
    """Standardised samples, and the steps of a fit that depend on the form of its factors.

    Set 0 is all the samples. A search adds `subsets`, if only an empty list of them. All the sets
    share the same passes, and the effects in `drift`; each has its own average. Each model adds
    its data term, and has Ω = (⊕Ψ_k)^`power`. Making one costs a pass.

    Parameters
    ----------
    stage
        Its name in the checkpoint; None keeps it out of there.

    Attributes
    ----------
    warm_start
        The solver's state in a rough default fit, if the test for scales has made one.
    """

    power: ClassVar[int]
    observed_shares: list[Array] | None = None  # of each mode's slices, if gaps were filled
    gap_weights: Array | float = 1.0  # on each pair's level, packed
    warm_start: Any = None
    products_take_passes = reads_whole_samples = True
    is_sparse = False

    def __init__(
        self,
        passes: Passes,
        drift: Mean,
        center: bool,
        stage: str | None = None,
        subsets: Sequence[Subset | None] | None = None,
    ) -> None:
        self.passes, self.packing = passes, Packing(passes.source.shape[1:])
        self._runner, self._stage, self._known = passes.runner, stage, dict[str, Any]()
        self._is_search, self._rows = subsets is not None, [None, *(subsets or ())]
        self.sets = self._sets(drift, center)
        _, self.scale, self.degrees, self.grams = self.sets[0]
        self.mean = replace(drift, average=self.sets[0].average)

    def cached(self, name: str, kind: Any, compute: Callable[[], Result]) -> Result:
        """`compute()`, once for these samples: it is kept in memory, and in the checkpoint."""
        if name not in self._known:
            saved = f"{self._stage}-{name}"
            self._known[name] = (
                self.passes.cached(saved, kind, compute) if self._stage else compute()
            )
        found: Result = self._known[name]
        return found

    @classmethod
    @abstractmethod
    def require_memory(cls, source: Source, runner: Runner, subsets: int) -> None: ...

    @abstractmethod
    def data_term(self, number: int) -> DataTerm: ...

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
    def solver(self, chosen: Solver) -> Solver:
        """The form of the `chosen` one that suits these factors."""

    @abstractmethod
    def first_pilot(self, goal: Goal) -> Any:
        """A solver's state, from the identity. Its `proposal`, or else its point, is measured."""

    @abstractmethod
    def next_pilot(self, before: Objective, goal: Goal, pilot: Any, product: Array) -> Any:
        """On from a `pilot` for `before`, with the `product` that `measure` gave."""

    @abstractmethod
    def resume(self, run: Run, before: Objective, pilot: Any, product: Array) -> None:
        """Let `run` go on from such a pilot."""

    @abstractmethod
    def start_at(self, point: Any, tol: float, pilot: Any = None) -> Any:
        """A state from which a solver can begin, at a dense or a sparse `point`."""

    def dependence(self, run: Run) -> Dependence | None:
        """An exact one among the slices, if the Gram matrices are there to show it."""
        return None

    @staticmethod
    @abstractmethod
    def refit(goal: Goal, state: Any, known: Any) -> tuple[Array, Iterate]:
        """A short way on from `state`. `known` is what `each` hands a job."""

    @staticmethod
    @abstractmethod
    def row_hessians(refit: Any, edges: Array, barrier: Any, known: Any) -> RowHessians: ...

    @abstractmethod
    def runs_at_once(self) -> int:
        """How many fits of a path may be held together."""

    @abstractmethod
    def start_chains(self, runs: list[Run], pilots: list[Any], report: Callable[[], None]) -> None:
        """Start each of a path's `runs` from its neighbour, or from the pilot of its set."""

    @abstractmethod
    def converge(self, runs: list[Run], report: Callable[[], None]) -> None: ...

    @abstractmethod
    def entry_factor(self, goal: Goal, empty: Any) -> float:
        """By what factor the α of `goal` must grow, for no pair to enter the edgeless fit."""

    @abstractmethod
    def held_out_losses(self, runs: list[Run], rows: list[Subset]) -> list[float]:
        """Of each run on those other rows, standardised as its own set is."""

    def _sets(self, drift: Mean, center: bool) -> list[Standardisation]:
        return self.cached("moments", Standardisation, lambda: self._standardise(drift, center))

    @abstractmethod
    def _assumed_squares(self, variances: Array) -> Array:
        """The slice means of R², in a mode whose slices have these `variances`."""

    @property
    def _cuts(self) -> list[noise.Cut]:
        return noise.cuts(self.passes.source.shape, self.passes.source.distinct_samples)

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
        is_wide = max(self.packing.sizes) >= LARGE
        return self._runner.call(label, function, *arguments, wide=is_wide)

    @abstractmethod
    def each(self, function: Callable[..., Result], jobs: Sequence[Any]) -> list[Result]:
        """For each job (number, *arguments): `function(*arguments, what is known of that set)`."""

    @abstractmethod
    def _moments(self, drift: Mean, centring: str) -> list[GramMoments]:
        """Of each set."""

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
        if not (faint := np.flatnonzero(variances <= ROUNDING**2 * variances.max())).size:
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
