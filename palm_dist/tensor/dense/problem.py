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
from palm_dist.tensor.algebra.eigen import dense
from palm_dist.tensor.algebra.packing import Packing
from palm_dist.tensor.data import noise, statistics
from palm_dist.tensor.data.mean import Mean
from palm_dist.tensor.data.problem import REFIT_STEPS, Problem, RowHessians
from palm_dist.tensor.data.statistics import GramMoments
from palm_dist.tensor.solvers.degeneracy import Dependence, exact_dependence
from palm_dist.tensor.solvers.driver import Goal, Result, Run, Solver, Step, drive
from palm_dist.tensor.solvers.objective import DataTerm, Iterate, Objective
from palm_dist.tensor.solvers.proximal_gradient import descend
from palm_dist.tensor.solvers.quadratic import CorrectedSurrogate, Surrogate
from palm_dist.tensor.solvers.surrogate import (
    PASS_ERROR,
    Round,
    SurrogateSolver,
    anchored,
    chained_rounds,
    first_round,
    next_round,
)

# The runs of a path that advance together hold about this much, at so many vectors each.
RUN_BYTES, VECTORS_PER_RUN = 2**30, 20
# They get so many passes.
MOST_ROUNDS = 15


class Question(NamedTuple):
    """`statistic(samples, mean, scale, *inputs)` over `rows`, standardised as set `number` is."""

    number: int
    rows: Subset | None
    statistic: Callable[..., list[Array]]
    scale: float
    degrees: float
    inputs: tuple[Any, ...]


class DenseProblem(Problem):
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

    def solver(self, chosen: Solver) -> Solver:
        return chosen

    def first_pilot(self, goal: Goal) -> Round:
        return self.each(_first_pilot, [(0, goal)])[0]

    def next_pilot(self, before: Objective, goal: Goal, pilot: Round, product: Array) -> Round:
        return self.each(_next_pilot, [(0, before, goal, pilot, product)])[0]

    def resume(self, run: Run, before: Objective, pilot: Round, product: Array) -> None:
        run.state, run.has_begun = self.next_pilot(before, run.goal, pilot, product), True

    def start_at(self, point: Any, tol: float, pilot: Round | None = None) -> Round:
        point = np.ravel(dense(point))
        (product,) = self.products([Step(0, point, PASS_ERROR * tol)])
        return anchored(point, product, pilot)

    def dependence(self, run: Run) -> Dependence | None:
        weights = run.goal.objective.weights(run.point)
        return exact_dependence(self.grams, self.packing.split(weights))

    @staticmethod
    def refit(goal: Goal, state: Any, known: Surrogate) -> tuple[Array, Iterate]:
        """It is a short step from a point where Q is exact, so a surrogate serves, with no pass."""
        point = state.progress.point
        start = goal.objective.at(point, state.product)
        last = state if isinstance(state, Round) else anchored(point, state.product)
        quadratic = CorrectedSurrogate(known, last.secants)
        refit = descend(start, known, quadratic, goal.tol, last.ill_conditioned, REFIT_STEPS)[0]
        return refit.point, refit

    @staticmethod
    def row_hessians(refit: Any, edges: Array, barrier: Any, known: Surrogate) -> RowHessians:
        bases, scales, _, diagonals = refit.barrier.curvature()

        def hessians(mode: int, members: Array) -> Array:
            basis = bases[mode][members]
            blocks = basis * (np.square(basis[:, :1]) @ scales[mode]) @ basis.mT
            blocks[:, 0, 0] += diagonals[mode][members[:, 0]]
            grams = known.grams[mode][members[:, :, np.newaxis], members[:, np.newaxis]]
            return np.asarray(blocks + grams)

        return hessians

    def runs_at_once(self) -> int:
        budget = min(RUN_BYTES, self._runner.task_memory // 4)
        return max(1, int(budget // (VECTORS_PER_RUN * 8 * self.packing.slices[-1].stop)))

    def start_chains(self, runs: list[Run], pilots: list[Any], report: Callable[[], None]) -> None:
        """The runs of each set get their first proposals in one task."""
        numbers = sorted({run.number for run in runs})
        chains = {number: [run for run in runs if run.number == number] for number in numbers}
        jobs = [(n, [run.goal for run in chain], pilots[n]) for n, chain in chains.items()]
        for chain, states in zip(chains.values(), self.each(_chain, jobs), strict=True):
            for run, state in zip(chain, states, strict=False):
                run.state, run.has_begun = state, True

    def converge(self, runs: list[Run], report: Callable[[], None]) -> None:
        """One pass gives every run its exact product."""
        drive(SurrogateSolver(), self, runs, lambda steps: steps < MOST_ROUNDS, report)

    def entry_factor(self, goal: Goal, empty: Round) -> float:
        return self.run("empty", _entry_factor, goal.objective, empty)

    def held_out_losses(self, runs: list[Run], rows: list[Subset]) -> list[float]:
        tests, losses = [(r.number, x, r.point) for r, x in zip(runs, rows, strict=True)], []
        for run, (term, product) in zip(runs, self.held_out(tests), strict=True):
            objective = replace(run.goal.objective, data_term=term)
            losses.append(self.run("test-loss", _loss, objective, run.point, product))
        return losses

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
    return sample + 4 * factors, 62 * factors + 56 * packing.entries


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


def _first_pilot(goal: Goal, known: Surrogate) -> Round:
    return first_round(goal.objective, known.for_pilots, goal.tol, None)


def _next_pilot(
    before: Objective, goal: Goal, pilot: Round, product: Array, known: Surrogate
) -> Round:
    """Take the step that was proposed, and propose the next."""
    if pilot.proposal is None:
        return first_round(goal.objective, known.for_pilots, goal.tol, pilot)
    change = product - pilot.product
    return next_round(before, known.for_pilots, goal.tol, pilot, change, then=goal.objective)


def _chain(goals: list[Goal], pilot: Round, surrogate: Surrogate) -> list[Round]:
    # Copies, so that the vectors which they cache do not stay with the runs.
    goals = [Goal(replace(objective), tol) for objective, tol in goals]
    try:
        return chained_rounds(goals, surrogate, pilot)
    except np.linalg.LinAlgError:  # each run then starts by itself, and fails by itself
        return []


def _entry_factor(objective: Objective, empty: Round) -> float:
    iterate = objective.at(empty.progress.point, empty.product)
    pairs = iterate.weights > 0
    return float(np.max(np.abs(iterate.gradient[pairs]) / iterate.weights[pairs], initial=0.0))


def _loss(objective: Objective, point: Array, product: Array) -> float:
    return objective.at(point, product).loss
