"""The default solver, which moves the iterations off the data.

1. Minimise F with the surrogate in place of Q, anchored where Q is known exactly.
2. Make one pass for the exact Q of that step.
3. Q is linear, so F is now exact along the whole step. Unless the step halves the lowest residual
   so far, shorten it until F falls.
4. Stop if the exact residual is within `tol`. Otherwise correct the surrogate, so that it is exact
   along the recent steps, and go to 1.

Each surrogate is convex and has F's gradient at the anchor, so each step is a direction of
descent, and 3 makes the method converge however poor the surrogate is.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from palm_dist.arrays import Array
from palm_dist.tensor.solvers.driver import Data, Goal, Progress, Run, Step, is_idle
from palm_dist.tensor.solvers.objective import Iterate, Objective
from palm_dist.tensor.solvers.proximal_gradient import descend, line_search
from palm_dist.tensor.solvers.quadratic import MOST_SECANTS, CorrectedSurrogate, Secant, Surrogate

# Q is the sum of all the passes' products, so each may err by only this share of `tol`.
PASS_ERROR = 0.01
# The solver gives up after this many idle passes.
PATIENCE = 6
# A descent cuts the residual as far as the last pass did, and at least to this share.
LOOSEST = 0.1
# It aims no lower than this share of `tol`, which leaves room for the surrogate's error.
AIM = 0.25


@dataclass(frozen=True)
class Round:
    """The anchor with its exact Q, and the next point to try, if there is one."""

    progress: Progress
    product: Array
    proposal: Array | None
    secants: list[Secant]
    ill_conditioned: bool
    lowest_residual: float
    idle_passes: int = 0


class SurrogateSolver:
    def begin(self, data: Data, runs: list[Run]) -> None:
        _advance(data, runs, [None] * len(runs))

    def step(self, data: Data, runs: list[Run]) -> None:
        steps = [
            Step(run.number, run.state.proposal - run.point, PASS_ERROR * run.goal.tol)
            for run in runs
        ]
        _advance(data, runs, data.products(steps))

    def is_done(self, run: Run) -> bool:
        return run.state.proposal is None


def _advance(data: Data, runs: list[Run], products: Sequence[Array | None]) -> None:
    jobs = [(r.number, r.goal, r.state, q) for r, q in zip(runs, products, strict=True)]
    for run, outcome in zip(runs, data.each(_round, jobs), strict=True):
        run.state, run.error = outcome


def _round(
    goal: Goal, state: Any, product: Array | None, surrogate: Surrogate
) -> tuple[Round | None, str]:
    # A copy, so that the vectors which it caches do not stay with the run.
    objective = replace(goal.objective)
    try:
        if product is None:
            return first_round(objective, surrogate, goal.tol, state), ""
        return next_round(objective, surrogate, goal.tol, state, product), ""
    except np.linalg.LinAlgError as error:
        return None, str(error)


def anchored(point: Array, product: Array, earlier: Round | None = None) -> Round:
    """A state to start from, with what an `earlier` one has learnt about the same samples."""
    secants, ill_conditioned = (
        (earlier.secants, earlier.ill_conditioned) if earlier else ([], False)
    )
    return Round(Progress(point, np.nan, np.inf), product, None, secants, ill_conditioned, np.inf)


def first_round(
    objective: Objective, surrogate: Surrogate, tol: float, warm: Round | None
) -> Round:
    if warm is not None:
        anchor = objective.at(warm.progress.point, warm.product)
        return _propose(anchor, surrogate, warm.secants, warm.ill_conditioned, tol, LOOSEST)
    # Q(I) is the Gram matrices, so the start is exact without a pass.
    anchor = objective.at(objective.packing.identity(), objective.packing.join(surrogate.grams))
    # The surrogate's first error is sampling noise, which is a small part of a sensible α.
    closeness = LOOSEST * min(AIM, max(objective.alphas) or AIM)
    return _propose(anchor, surrogate, [], False, tol, closeness)


def chained_rounds(goals: list[Goal], surrogate: Surrogate, pilot: Round) -> list[Round]:
    """First rounds, anchored at `pilot`, for objectives and tolerances that change little in turn.

    Each descent starts where the one before it ended.
    """
    quadratic = CorrectedSurrogate(surrogate, pilot.secants)
    point, product, ill_conditioned, rounds = (
        pilot.progress.point,
        pilot.product,
        pilot.ill_conditioned,
        [],
    )
    unknown = anchored(pilot.progress.point, pilot.product, pilot)
    ends: list[Iterate] = []
    for objective, tol in reversed(goals):  # the last is the nearest to the pilot
        # On ill-conditioned data the path bends too sharply for a straight line.
        is_straight = len(ends) == 2 and not ill_conditioned
        guess = _carried_on(ends[0], ends[1], objective, quadratic) if is_straight else None
        start = guess or objective.at(point, product)
        # Far from its anchor the surrogate errs by many times `tol`.
        goal = tol if surrogate.is_exact else tol / LOOSEST
        best, ill_conditioned = descend(start, surrogate, quadratic, goal, ill_conditioned)
        point, product, ends = best.point, best.product, [*ends[-1:], best]
        rounds.append(replace(unknown, proposal=point, ill_conditioned=ill_conditioned))
    return rounds[::-1]


def _carried_on(
    before: Iterate, last: Iterate, objective: Objective, quadratic: CorrectedSurrogate
) -> Iterate | None:
    """Where the line through two solutions meets the α of `objective`, unless near the boundary."""
    first, second, third = (max(o.alphas) for o in (before.objective, last.objective, objective))
    point = last.point + (third - second) / (second - first) * (last.point - before.point)
    point[(point * last.point <= 0) & (objective.entry_alphas > 0)] = 0.0
    guess = objective.at(point, last.product + quadratic(point - last.point))
    return guess if guess.barrier.margin > last.barrier.margin / 2 else None


def next_round(
    objective: Objective,
    surrogate: Surrogate,
    tol: float,
    state: Round,
    step_product: Array,
    then: Objective | None = None,
) -> Round:
    """Judge the proposal, and make the next one: for the objective `then`, if it changes here."""
    assert state.proposal is not None
    previous = state.progress
    anchor = objective.at(state.proposal, state.product + step_product)
    if anchor.residual > state.lowest_residual / 2:
        start = objective.at(previous.point, state.product)
        anchor = line_search(start, state.proposal, step_product, kept_margin=0.0) or start
    step = state.proposal - previous.point
    secants = [*state.secants, Secant(step, step_product, surrogate(step))][-MOST_SECANTS:]
    # There is no use in solving the surrogate much more closely than it matches F.
    reduction = anchor.residual / previous.residual if previous.residual < np.inf else 1.0
    closeness = min(reduction, LOOSEST)
    if then is not None:
        anchor = then.at(anchor.point, anchor.product)
        return _propose(anchor, surrogate, secants, state.ill_conditioned, tol, closeness)
    following = _propose(anchor, surrogate, secants, state.ill_conditioned, tol, closeness)
    was_idle = is_idle(anchor, previous.value, state.lowest_residual)
    idle_passes = state.idle_passes + 1 if was_idle else 0
    return replace(
        following,
        proposal=following.proposal if idle_passes < PATIENCE else None,
        lowest_residual=min(anchor.residual, state.lowest_residual),
        idle_passes=idle_passes,
    )


def _propose(
    anchor: Iterate,
    surrogate: Surrogate,
    secants: list[Secant],
    ill_conditioned: bool,
    tol: float,
    closeness: float,
) -> Round:
    proposal = None
    if anchor.residual > tol:
        quadratic = CorrectedSurrogate(surrogate, secants)
        goal = tol if surrogate.is_exact else max(AIM * tol, closeness * anchor.residual)
        best, ill_conditioned = descend(anchor, surrogate, quadratic, goal, ill_conditioned)
        proposal = None if best is anchor else best.point
    progress = Progress(anchor.point, anchor.value, anchor.residual)
    return Round(progress, anchor.product, proposal, secants, ill_conditioned, anchor.residual)
