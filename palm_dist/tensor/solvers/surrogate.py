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

from dataclasses import dataclass, replace

import numpy as np

from palm_dist.arrays import Array
from palm_dist.tensor.solvers.objective import Iterate, Objective
from palm_dist.tensor.solvers.protocols import Data, Standing
from palm_dist.tensor.solvers.proximal_gradient import descend, line_search
from palm_dist.tensor.solvers.quadratic import CorrectedSurrogate, Secant, Surrogate

# Secants travel with each round's task, so large factors keep fewer.
MOST_SECANTS, FEWEST_SECANTS, SECANT_BYTES = 12, 3, 64 * 2**20
# The solver gives up after this many passes in which neither residual nor objective clearly falls.
PATIENCE = 6
# A descent aims at this share of `tol`, which leaves room for the surrogate's error if it has any.
AIM, EXACT_AIM = 0.25, 0.95
# Far from its anchor the surrogate errs by many times `tol`, so a first guess need be no closer.
FIRST_GUESS = 10.0


@dataclass(frozen=True)
class Round:
    """The anchor with its exact Q, and the next point to try, if there is one."""

    standing: Standing
    product: Array
    proposal: Array | None
    secants: list[Secant]
    is_stiff: bool
    lowest_residual: float
    idle_passes: int = 0


class SurrogateSolver:
    def begin(self, data: Data, objective: Objective, tol: float, warm: Round | None) -> Round:
        return data.run("solve", first_round, objective, data.surrogate(), tol, warm)

    def step(self, data: Data, objective: Objective, tol: float, state: Round) -> Round:
        assert state.proposal is not None
        layout = objective.layout
        step = layout.split(state.proposal - state.standing.point)
        product = layout.join(data.product("gradient", step, range(len(step)), tol / 100))
        return data.run("solve", next_round, objective, data.surrogate(), tol, state, product)

    def is_done(self, state: Round, tol: float) -> bool:
        return state.proposal is None


def first_round(
    objective: Objective, surrogate: Surrogate, tol: float, warm: Round | None
) -> Round:
    if warm is not None:
        anchor = objective.at(warm.standing.point, warm.product)
        return _propose(anchor, surrogate, warm.secants, warm.is_stiff, tol, 0.1)
    # Q(I) is the Gram matrices, so the start is exact without a pass.
    anchor = objective.at(objective.layout.identity(), objective.layout.join(surrogate.grams))
    # The surrogate's first error is sampling noise, and so is the scale of a sensible α.
    closeness = float(np.clip(max(objective.alphas) / 10, 1e-3, 3e-2))
    return _propose(anchor, surrogate, [], False, tol, closeness)


def chained_rounds(
    goals: list[tuple[Objective, float]], surrogate: Surrogate, pilot: Round
) -> list[Round]:
    """First rounds, anchored at `pilot`, for objectives and tolerances that change little in turn.

    Each descent starts where the one before it ended.
    """
    quadratic = CorrectedSurrogate(surrogate, pilot.secants)
    point, product, is_stiff, rounds = pilot.standing.point, pilot.product, pilot.is_stiff, []
    unknown = pilot.standing._replace(value=np.nan, residual=np.inf)
    ends: list[Iterate] = []
    for objective, tol in reversed(goals):  # the last is the nearest to the pilot
        # On stiff data the path bends too sharply for a straight line.
        is_straight = len(ends) == 2 and not is_stiff
        guess = _carried_on(ends[0], ends[1], objective, quadratic) if is_straight else None
        start = guess or objective.at(point, product)
        goal = tol * (EXACT_AIM if surrogate.is_exact else FIRST_GUESS)
        best, is_stiff = descend(start, surrogate, quadratic, goal, is_stiff)
        point, product, ends = best.point, best.product, [*ends[-1:], best]
        rounds.append(Round(unknown, pilot.product, point, pilot.secants, is_stiff, np.inf))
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
    objective: Objective, surrogate: Surrogate, tol: float, state: Round, step_product: Array
) -> Round:
    assert state.proposal is not None
    previous = state.standing
    anchor = objective.at(state.proposal, state.product + step_product)
    if anchor.residual > state.lowest_residual / 2:
        start = objective.at(previous.point, state.product)
        anchor = line_search(start, state.proposal, step_product, kept_margin=0.0) or start
    step = state.proposal - previous.point
    room = min(MOST_SECANTS, max(FEWEST_SECANTS, SECANT_BYTES // (3 * step.nbytes)))
    secants = [*state.secants, Secant(step, step_product, surrogate(step))][-room:]
    # There is no use in solving the surrogate much more closely than it matches F.
    gain = anchor.residual / previous.residual if previous.residual < np.inf else 1.0
    closeness = min(0.3 * gain, 0.1)
    following = _propose(anchor, surrogate, secants, state.is_stiff, tol, closeness)
    has_fallen = anchor.value < previous.value - 1e-4 * objective.layout.entries
    is_idle = anchor.residual > 0.9 * state.lowest_residual and not has_fallen
    idle_passes = state.idle_passes + 1 if is_idle else 0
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
    is_stiff: bool,
    tol: float,
    closeness: float,
) -> Round:
    proposal = None
    if anchor.residual > tol:
        quadratic = CorrectedSurrogate(surrogate, secants)
        goal = (
            EXACT_AIM * tol if surrogate.is_exact else max(AIM * tol, closeness * anchor.residual)
        )
        best, is_stiff = descend(anchor, surrogate, quadratic, goal, is_stiff)
        proposal = None if best is anchor else best.point
    standing = Standing(anchor.point, anchor.value, anchor.residual)
    return Round(standing, anchor.product, proposal, secants, is_stiff, anchor.residual)
