"""Samples for a fit on working sets: those with a long mode, or too large for a worker.

No Gram matrix is formed.
"""

import functools
import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from palm_dist.arrays import Array
from palm_dist.engine.runner import Runner
from palm_dist.engine.subsets import Subset
from palm_dist.errors import require_within
from palm_dist.io.source import Source
from palm_dist.tensor.data import noise
from palm_dist.tensor.data.mean import Mean
from palm_dist.tensor.data.pair_scales import PairScales
from palm_dist.tensor.data.problem import (
    REFIT_STEPS,
    IrregularSamples,
    Problem,
    RowHessians,
    Standardisation,
)
from palm_dist.tensor.data.statistics import GramMoments
from palm_dist.tensor.dense.problem import dense_memory
from palm_dist.tensor.long_modes.barrier import CLOSE_SWEEP, SparseBarrier
from palm_dist.tensor.long_modes.passes.held import HeldSamples, held_memory
from palm_dist.tensor.long_modes.passes.samples import Moments, Samples
from palm_dist.tensor.long_modes.passes.stored import StoredSamples, too_large
from palm_dist.tensor.long_modes.solvers.information import row_hessians
from palm_dist.tensor.long_modes.solvers.palm import SparsePalmSolver
from palm_dist.tensor.long_modes.solvers.proximal import (
    RESCAN,
    WorkingIterate,
    WorkingSetSolver,
    evaluated,
    outside,
    solved,
)
from palm_dist.tensor.long_modes.spectra import stored_form
from palm_dist.tensor.long_modes.working_set import WorkingSet
from palm_dist.tensor.solvers.barriers import LogDiagonal
from palm_dist.tensor.solvers.driver import Goal, Progress, Result, Run, Solver
from palm_dist.tensor.solvers.objective import DataTerm, Iterate, Objective, QuadraticTerm
from palm_dist.tensor.solvers.surrogate import SurrogateSolver

# A scan meets every pair of slices, so its time grows with the square of a mode's length.
LONGEST_MODE = 500_000
# On working sets each step of a refit costs a pass. So many must halve the residual, or it is
# pressed against the barrier, where further steps gain little.
TRIAL_STEPS = 10
PATH_STEPS, RUNS_AT_ONCE = 100, 32


class SparseProblem(Problem):
    """Points are those of `SparsePacking`, and the `grams` hold only their diagonals.

    Where dense data hand a job their surrogate, these hand it their `Samples`.
    """

    is_sparse = True
    samples: list[Samples]

    @classmethod
    def require_memory(cls, source: Source, runner: Runner, subsets: int) -> None:
        if max(source.shape[1:]) > LONGEST_MODE:
            require_within(
                max(dense_memory(source, subsets)),
                runner.worker_memory,
                runner.holder,
                f"A mode may have at most {LONGEST_MODE:,} slices with sparse factors. With dense "
                f"ones, a sample of shape {source.shape[1:]}",
                "Check which axis holds the samples, or shorten the mode.",
            )

    def data_term(self, number: int) -> DataTerm:
        """A linear term's slope depends on the working set, so the solver puts it in."""
        return QuadraticTerm()

    def each(self, function: Callable[..., Result], jobs: Sequence[Any]) -> list[Result]:
        """In the driver, since each job launches tasks of its own."""
        return [function(*arguments, self.samples[number]) for number, *arguments in jobs]

    def solver(self, chosen: Solver) -> Solver:
        return WorkingSetSolver() if isinstance(chosen, SurrogateSolver) else SparsePalmSolver()

    def first_pilot(self, goal: Goal) -> WorkingIterate:
        """Thresholds that may be far too low would fill the working set, so it is not renewed.

        The pairs that it lacks are then off by more than a close solution would gain.
        """
        rough = goal._replace(tol=goal.tol / RESCAN)
        return solved(self.samples[0], rough, None, np.inf, is_rough=True)

    def next_pilot(self, before: Objective, goal: Goal, pilot: Any, product: Array) -> Any:
        return solved(self.samples[0], goal, pilot, np.inf)

    def resume(self, run: Run, before: Objective, pilot: Any, product: Array) -> None:
        run.state = pilot

    def start_at(self, point: Any, tol: float, pilot: Any = None) -> WorkingIterate:
        return WorkingIterate(Progress(sp.csr_array(point), np.nan, np.inf))

    @staticmethod
    def refit(goal: Goal, state: Any, known: Samples) -> tuple[Array, Iterate]:
        end = solved(known, goal, state, REFIT_STEPS, trial_steps=TRIAL_STEPS)
        return end.progress.point, end.current

    @staticmethod
    def row_hessians(refit: Any, edges: Array, barrier: Any, known: Samples) -> RowHessians:
        return row_hessians(refit, edges, barrier is LogDiagonal, known)

    def runs_at_once(self) -> int:
        return RUNS_AT_ONCE

    def start_chains(self, runs: list[Run], pilots: list[Any], report: Callable[[], None]) -> None:
        """Each fit has its own working set, so they are solved in turn."""
        last = list(pilots)
        for run in sorted(runs, key=lambda run: -max(run.goal.objective.alphas)):
            run.state = last[run.number]
            self.converge([run], report)
            last[run.number] = run.state

    def converge(self, runs: list[Run], report: Callable[[], None]) -> None:
        for run in (run for run in runs if not run.has_begun):
            run.state = solved(self.samples[run.number], run.goal, run.state, PATH_STEPS)
            run.has_begun = run.is_finished = True
            report()

    def entry_factor(self, goal: Goal, empty: WorkingIterate) -> float:
        found = outside(self.samples[0], goal, empty.current)
        return float(np.max(found.gradients / found.alphas, initial=1.0))

    def held_out_losses(self, runs: list[Run], rows: list[Subset]) -> list[float]:
        tests, losses = {run.number: x for run, x in zip(runs, rows, strict=True)}, []

        @functools.lru_cache(1)
        def samples(number: int) -> Samples:
            (average, scale, _, _), own = self.sets[number], self.samples[number]
            gain = 1 / (scale * math.sqrt(tests[number].size))
            return own.held_out(self.samples[0], tests[number], average, gain)

        with self._runner.scope():
            for run in runs:
                goal = Goal(replace(run.goal.objective, pair_scales=None), CLOSE_SWEEP)
                working = WorkingSet.of(self.packing, run.point)
                losses.append(evaluated(samples(run.number), goal, working, run.point, 0.0).loss)
        return losses

    def pair_scales(self, found: noise.Noise) -> PairScales:
        return PairScales.of(found.modes)

    def factors(self, point: Any, number: int = 0) -> list[Any]:
        """Dense, but for those of very long modes."""
        return list(map(stored_form, super().factors(point, number)))

    def measure(self, point: Any) -> tuple[noise.Noise, Array]:
        samples, cuts = self.samples[0], self._cuts
        nodes, factors = samples.packing.nodes, samples.packing.split(point)
        pairs = [
            [index + n.start for index in np.broadcast_arrays(*noise.partners(n.stop - n.start))]
            for n in nodes
        ]
        ends = (np.concatenate(end, axis=None) for end in zip(*pairs, strict=True))
        working = WorkingSet(self.packing.sizes, *ends)
        residual_factors = factors if self.power == 2 else None
        found = samples.batch_sums("noise", residual_factors, working.by_mode, cuts)
        probes = samples.probes(residual_factors)
        sums = noise.BatchSums([], [], [], probes)
        for (batches, squares), (rows, columns), part, n in zip(
            found, pairs, working.slices, nodes, strict=True
        ):
            places = working.places(rows, columns)
            both = batches[:, places - part.start] + batches[:, working.mirror[places] - part.start]
            diagonal = batches[:, working.diagonal[n] - part.start].sum(axis=0)
            sums.products.append(sp.diags_array(self.degrees * diagonal))
            sums.batches.append(self.degrees * both / 2)
            sums.squares.append(self.degrees * squares)
        counts = self.degrees, self.distinct_degrees
        measured = noise.measured(self.packing, sums, cuts, self.variances(0), *counts)
        if self.power == 1:
            diagonals = WorkingSet.of(self.packing, self.packing.identity()).by_mode
            barrier = SparseBarrier(factors, diagonals, 1e-4, samples.compute)
            measured = replace(measured, expected_tau=barrier.fibre_dependence())
        return measured, np.empty(0)

    def _assumed_squares(self, variances: Array) -> Array:
        return np.ones_like(variances) if self.power == 2 else variances

    @abstractmethod
    def _sample_sets(self, drift: Mean, centring: str) -> Sequence[tuple[Samples, Moments]]: ...

    def _sets(self, drift: Mean, center: bool) -> list[Standardisation]:
        """No checkpoint holds them, for the samples must be read in any case."""
        self.samples = []
        sets = self._standardise(drift, center)
        self.packing = self.samples[0].packing
        return sets

    def _moments(self, drift: Mean, centring: str) -> list[GramMoments]:
        found = []
        for samples, (count, mean, squares) in self._sample_sets(drift, centring):
            self.samples.append(samples)
            grams = [sp.diags_array(diagonal, format="csr") for diagonal in squares]
            if mean.shape != self.packing.sizes:
                mean = np.broadcast_to(mean, self.packing.sizes)
            found.append(GramMoments(count, mean, grams))
        return found


class HeldProblem(SparseProblem):
    """Every worker holds the samples."""

    @classmethod
    def require_memory(cls, source: Source, runner: Runner, subsets: int) -> None:
        super().require_memory(source, runner, subsets)
        # The tasks share what is held, so it does not limit how many run side by side.
        require_within(
            held_memory(source, subsets),
            runner.worker_memory,
            runner.holder,
            f"Holding {len(source):,} sample(s) of shape {source.shape[1:]}, as a long mode needs,",
            "Use fewer samples or a shorter mode, or workers with more memory.",
        )

    def _sample_sets(self, drift: Mean, centring: str) -> Sequence[tuple[Samples, Moments]]:
        return HeldSamples.sets(self.passes, self.power, centring, self._rows, drift)


class StoredProblem(SparseProblem):
    """Every pass reads slabs of the samples, and nothing of a sample's size is held."""

    reads_whole_samples = False

    @classmethod
    def require_memory(cls, source: Source, runner: Runner, subsets: int) -> None:
        super().require_memory(source, runner, subsets)
        if source.window is not None:
            raise too_large(source, "Windows", "Fit the series as one sample")
        if "design" in source.aligned:
            raise too_large(source, "Covariates", "Regress them out first")
        if "time" in source.aligned:
            raise too_large(source, "Cycles", "Set cycles=False (--cycles none)")
        StoredSamples.require_memory(source, runner)

    def _sample_sets(self, drift: Mean, centring: str) -> Sequence[tuple[Samples, Moments]]:
        return StoredSamples.sets(self.passes, self.power, centring, self._rows)

    def _standardise(self, drift: Mean, center: bool) -> Any:
        try:
            return super()._standardise(drift, center)
        except IrregularSamples as error:
            cause = str(error).partition(" Give that mode")[0]
            raise too_large(
                self.passes.source, f"{cause} Dropped slices and scales", "Crop or scale it first"
            ) from None


def _for_each_power(kind: type[SparseProblem]) -> dict[int, type[SparseProblem]]:
    return {power: type(kind.__name__, (kind,), {"power": power}) for power in (1, 2)}


HELD, STORED = _for_each_power(HeldProblem), _for_each_power(StoredProblem)
