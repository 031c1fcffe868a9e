"""The steps of a fit that differ with the form of its factors: dense, or on working sets."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from palm_dist.arrays import Array
from palm_dist.tensor.data.dense import DenseData
from palm_dist.tensor.long_modes.data import LongData
from palm_dist.tensor.long_modes.passes.samples import Samples
from palm_dist.tensor.long_modes.solvers.information import row_hessians
from palm_dist.tensor.long_modes.solvers.palm import SparsePalmSolver
from palm_dist.tensor.long_modes.solvers.proximal import (
    WorkingIterate,
    WorkingSetSolver,
    evaluated,
    solved,
)
from palm_dist.tensor.long_modes.working_set import WorkingSet
from palm_dist.tensor.solvers.barriers import LogDiagonal
from palm_dist.tensor.solvers.degeneracy import Dependence, exact_dependence
from palm_dist.tensor.solvers.driver import Goal, Progress, Run, Solver, Step
from palm_dist.tensor.solvers.objective import Iterate, Objective
from palm_dist.tensor.solvers.proximal_gradient import descend
from palm_dist.tensor.solvers.quadratic import CorrectedSurrogate, Surrogate
from palm_dist.tensor.solvers.surrogate import (
    Round,
    SurrogateSolver,
    anchored,
    first_round,
    next_round,
)

# The noise is measured at a pilot, which must therefore be an optimum, and not wherever a solver
# happens to stand. It is solved to this share of α, whatever `tol` is.
PILOT_TOL = 0.02
# A refit that needs more steps than this has next to no optimum.
REFIT_STEPS = 30
# On working sets each step costs a pass. So many must halve the residual, or the refit is pressed
# against the barrier, where further steps gain little.
TRIAL_STEPS = 10
# Held-out losses are compared with each other, so their sweeps are close whatever the fits' `tol`.
LOSS_TOL = 1e-6

RowHessians = Callable[[int, Array], Array]


class Form(Protocol):
    """`known` is what `TensorData.each` hands a job: a `Surrogate`, or the `Samples`."""

    is_dense: bool

    def solver(self, chosen: Solver) -> Solver: ...

    def first_pilot(self, objective: Objective, tol: float, known: Any) -> Any: ...

    def next_pilot(
        self, before: Objective, goal: Goal, pilot: Any, product: Array, known: Any
    ) -> Any:
        """On from a `pilot` for `before`, with the `product` that `TensorData.measure` gave."""

    def start_at(self, data: Any, point: Array, pilot: Any, tol: float) -> Any:
        """A state from which a solver can begin."""

    def dependence(self, data: Any, run: Run) -> Dependence | None: ...

    def refit(self, goal: Goal, state: Any, known: Any) -> tuple[Array, Iterate]: ...

    def row_hessians(self, refit: Any, edges: Array, barrier: Any, known: Any) -> RowHessians:
        """For (mode, members): the Hessian in the row of each first member, among all of them."""

    def held_out_losses(self, data: Any, runs: list[Run], tests: list[Any]) -> list[float]:
        """Of each run, on the rows of its test: see `DenseData.held_out`."""


def form_of(data: Any) -> Form:
    """For a `TensorData`, or for what it hands a job."""
    return WorkingSets() if isinstance(data, LongData | Samples) else DenseFactors()


class DenseFactors:
    is_dense = True

    def solver(self, chosen: Solver) -> Solver:
        return chosen

    def first_pilot(self, objective: Objective, tol: float, known: Surrogate) -> Round:
        return first_round(objective, known, tol, None)

    def next_pilot(
        self, before: Objective, goal: Goal, pilot: Round, product: Array, known: Surrogate
    ) -> Round:
        """Take the step that was proposed, and propose the next."""
        if pilot.proposal is None:
            return first_round(goal.objective, known, goal.tol, pilot)
        change = product - pilot.product
        return next_round(before, known, goal.tol, pilot, change, then=goal.objective)

    def start_at(self, data: DenseData, point: Array, pilot: Round, tol: float) -> Round:
        (product,) = data.products([Step(0, point, SurrogateSolver.accuracy * tol)])
        return anchored(point, product, pilot)

    def dependence(self, data: DenseData, run: Run) -> Dependence | None:
        weights = run.goal.objective.weights(run.point)
        return exact_dependence(data.grams, data.packing.split(weights))

    def refit(self, goal: Goal, state: Any, known: Surrogate) -> tuple[Array, Iterate]:
        """It is a short step from a point where Q is exact, so a surrogate serves, with no pass."""
        point = state.progress.point
        start = goal.objective.at(point, state.product)
        last = state if isinstance(state, Round) else anchored(point, state.product)
        quadratic = CorrectedSurrogate(known, last.secants)
        refit = descend(start, known, quadratic, goal.tol, last.ill_conditioned, REFIT_STEPS)[0]
        return refit.point, refit

    def row_hessians(self, refit: Any, edges: Array, barrier: Any, known: Surrogate) -> RowHessians:
        bases, scales, _, diagonals = refit.barrier.curvature()

        def hessians(mode: int, members: Array) -> Array:
            basis = bases[mode][members]
            blocks = basis * (np.square(basis[:, :1]) @ scales[mode]) @ basis.mT
            blocks[:, 0, 0] += diagonals[mode][members[:, 0]]
            grams = known.grams[mode][members[:, :, np.newaxis], members[:, np.newaxis]]
            return np.asarray(blocks + grams)

        return hessians

    def held_out_losses(self, data: DenseData, runs: list[Run], tests: list[Any]) -> list[float]:
        losses = []
        for run, (term, product) in zip(runs, data.held_out(tests), strict=True):
            objective = replace(run.goal.objective, data_term=term)
            losses.append(data.run("test-loss", _loss, objective, run.point, product))
        return losses


class WorkingSets:
    is_dense = False

    def solver(self, chosen: Solver) -> Solver:
        return WorkingSetSolver() if isinstance(chosen, SurrogateSolver) else SparsePalmSolver()

    def first_pilot(self, objective: Objective, tol: float, known: Samples) -> WorkingIterate:
        """Levels that may be far too low would fill the working set, so it is not renewed."""
        return solved(known, _pilot_goal(objective, tol), None, np.inf, is_rough=True)

    def next_pilot(
        self, before: Objective, goal: Goal, pilot: WorkingIterate, product: Array, known: Samples
    ) -> WorkingIterate:
        return solved(known, _pilot_goal(*goal), pilot, np.inf)

    def start_at(self, data: LongData, point: Array, pilot: Any, tol: float) -> WorkingIterate:
        return WorkingIterate(Progress(point, np.nan, np.inf))

    def dependence(self, data: LongData, run: Run) -> None:
        """There are no Gram matrices to look in."""

    def refit(self, goal: Goal, state: Any, known: Samples) -> tuple[Array, Iterate]:
        end = solved(known, goal, state, REFIT_STEPS, trial_steps=TRIAL_STEPS)
        return end.progress.point, end.current

    def row_hessians(self, refit: Any, edges: Array, barrier: Any, known: Samples) -> RowHessians:
        return row_hessians(refit, edges, barrier is LogDiagonal, known)

    def held_out_losses(self, data: LongData, runs: list[Run], tests: list[Any]) -> list[float]:
        rows, losses = {number: held_out for number, held_out, _ in tests}, []

        @functools.lru_cache(1)
        def samples(number: int) -> Samples:
            return data.held_out_samples(number, rows[number])

        with data.passes.runner.scope():
            for run in runs:
                goal = Goal(replace(run.goal.objective, pair_scales=None), LOSS_TOL)
                working = WorkingSet.of(data.packing, run.point)
                losses.append(evaluated(samples(run.number), goal, working, run.point, 0.0).loss)
        return losses


def _pilot_goal(objective: Objective, tol: float) -> Goal:
    return Goal(objective, PILOT_TOL * min(objective.alphas) or tol)


def _loss(objective: Objective, point: Array, product: Array) -> float:
    return objective.at(point, product).loss
