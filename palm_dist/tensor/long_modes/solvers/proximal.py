"""The solver for long modes: proximal steps on a working set, which scans of all pairs renew.

1. Scan all pairs. The working set is the graph, and the pairs that are near to entering it.
2. Take a proximal step in the norm of `RowMetric`, of Barzilai–Borwein length.
3. Make one pass for Q of the step, and sweep for the barrier. Shorten the step until F falls.
4. Go to 2 until the working set's residual is well below what the last scan found, and then to 1.
   Stop when it is within `tol`, and a scan at that very point finds no pair that would enter.

Only sweeps, passes and scans are tasks. The rest takes time in proportion to the edges.
"""

import functools
import types
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from palm_dist.arrays import Array
from palm_dist.tensor.long_modes.barrier import SparseBarrier
from palm_dist.tensor.long_modes.passes import scan
from palm_dist.tensor.long_modes.passes.samples import Samples
from palm_dist.tensor.long_modes.solvers.metric import RowMetric, Secants
from palm_dist.tensor.long_modes.spectra import diagonal_part
from palm_dist.tensor.long_modes.working_set import WorkingSet
from palm_dist.tensor.solvers.barriers import LogDiagonal
from palm_dist.tensor.solvers.driver import ACCURACY, Goal, Progress, Run, drive, is_idle
from palm_dist.tensor.solvers.objective import DataTerm, Iterate, LinearTerm, Objective
from palm_dist.tensor.solvers.proximal_gradient import STEADY, line_search
from palm_dist.tensor.solvers.quadratic import MOST_SECANTS

# No sweep is closer than its own rounding.
LEAST_ERROR = 1e-14
# A scan may err by this share of α.
SCAN_ERROR = 0.002
# Pairs beyond this share of their α all join. Of the other near ones, so many for each edge do:
# where a common pattern puts most pairs near, they would only make the steps costly.
DOUBTFUL, SPARE = 1 - 2 * SCAN_ERROR, 0.5
# The next scan comes when the residual is down to this share of what the last one found.
RESCAN = 0.1
# In one scan a node may bring in as many pairs as it has, or this many.
QUOTA = 4
# The solver gives up after this many idle steps.
PATIENCE = 30


@dataclass(frozen=True)
class WorkingIterate:
    """A point. All but `progress` may be missing from one to start from.

    Attributes
    ----------
    current
        The point on its working set, with its exact gradient there.
    scan_at
        The working set's residual at which to scan again.
    secants
        Recent steps, each with the change in the gradient.
    length, mode_lengths
        Of the next step; and, for PALM, those that the modes' updates in this sweep suggest.
    """

    progress: Progress
    current: Any = field(default=None, compare=False)
    metric: Any = field(default=None, compare=False)
    scan_at: float = np.inf
    length: float = 1.0
    secants: Secants = field(default=(), compare=False)
    mode_lengths: tuple[float, ...] = ()
    lowest_residual: float = np.inf
    idle_steps: int = 0
    is_done: bool = False
    proposal = None  # unlike the surrogate solver's, this state has no step pending


@dataclass(frozen=True)
class WorkingSetSolver:
    """With `is_rough` it keeps to the working set of its first scan."""

    is_rough: bool = False

    def begin(self, data: Any, runs: list[Run]) -> None:
        for run in runs:
            run.state = _begun(data.samples[run.number], run.goal, run.state)

    def step(self, data: Any, runs: list[Run]) -> None:
        for run in runs:
            samples, state = data.samples[run.number], run.state
            if not self.is_rough and _is_solved(state.current, max(run.goal.tol, state.scan_at)):
                run.state = _scanned(samples, run.goal, state)
            else:
                current = state.current
                current.objective = _with_error(current.objective, run.goal, current.residual)
                run.state = self._stepped(samples, run.goal, state)

    def is_done(self, run: Run) -> bool:
        state = run.state
        return bool(state.is_done or (self.is_rough and _is_solved(state.current, run.goal.tol)))

    def _stepped(self, samples: Samples, goal: Goal, state: WorkingIterate) -> WorkingIterate:
        current, working = state.current, state.current.objective.packing
        metric = state.metric or RowMetric(working, samples.gram)
        is_full = goal.objective.barrier is not LogDiagonal
        target = metric.step_from(current, state.secants, state.length, is_full, samples.power)
        step_product = samples.product(working, target - current.point)
        identity_product = metric.grams * (samples.power == 2)
        following = line_search(current, target, step_product, identity_product=identity_product)
        if following is None:
            return replace(state, secants=(), is_done=not state.secants)
        step, change = following.point - current.point, following.gradient - current.gradient
        curvature = float(step @ change)
        # The metric is near the Hessian, so a longer step than Newton's is not believed.
        length = min(1.0, metric.squared_norm(step) / curvature) if curvature > 0 else 1.0
        is_steady = abs(np.log(following.barrier.margin / current.barrier.margin)) < STEADY
        secants = [*state.secants, (step, change)][-MOST_SECANTS:] if is_steady else []
        state = replace(state, metric=metric, length=length, secants=secants)
        return moved(state, following, goal)


def solved(
    samples: Samples,
    goal: Goal,
    start: WorkingIterate | None,
    most_steps: float,
    is_rough: bool = False,
    trial_steps: float = np.inf,
) -> WorkingIterate:
    """One fit by itself. It holds on to no metric, which is far larger than the factors.

    It ends after `trial_steps` if they have not halved the residual.
    """
    run, data = Run(0, [goal], start), types.SimpleNamespace(samples=[samples])
    residuals: list[float] = []

    def may_step(steps: int) -> bool:
        residuals.append(run.state.current.residual)
        return steps < most_steps and (steps < trial_steps or min(residuals) < residuals[0] / 2)

    drive(WorkingSetSolver(is_rough), data, [run], may_step, lambda: None)
    state: WorkingIterate = replace(run.state, metric=None)
    return state


def moved(
    state: WorkingIterate, following: Iterate, goal: Goal, patience: int = PATIENCE
) -> WorkingIterate:
    """The state after a step. Until a scan says so, no residual counts as within `tol`."""
    working: Any = following.objective.packing
    residual = following.residual
    was_idle = is_idle(following, state.progress.value, state.lowest_residual)
    idle_steps = state.idle_steps + 1 if was_idle else 0
    shown = max(residual, _above(goal.tol))
    return replace(
        state,
        progress=Progress(working.matrix(following.point), following.value, shown),
        current=following,
        lowest_residual=min(residual, state.lowest_residual),
        idle_steps=idle_steps,
        is_done=idle_steps >= patience,
    )


def evaluated(
    samples: Samples, goal: Goal, working: WorkingSet, point: Any, residual: float = np.inf
) -> Iterate:
    """F on a working set, at a sparse `point` whose residual is thought to be near `residual`."""
    vector, term = working.vector(point), goal.objective.data_term
    if samples.power == 1:
        term = LinearTerm(samples.gram(working.rows, working.columns))
    objective = _with_error(_restricted(samples, goal, working, term), goal, residual)
    return objective.at(vector, samples.product(working, vector))


def _restricted(samples: Samples, goal: Goal, working: WorkingSet, term: DataTerm) -> Objective:
    whole: Any = goal.objective
    scales = None
    if whole.pair_scales is not None:
        scales = working.join(whole.pair_scales(k, *e) for k, e in enumerate(working.by_mode))
    barrier: Any = functools.partial(_barrier, samples, working, whole.barrier)
    return Objective(working, barrier, term, whole.alphas, whole.penalty, scales)


def _with_error(objective: Objective, goal: Goal, residual: float) -> Objective:
    error = float(max(ACCURACY * max(min(residual, ACCURACY), goal.tol), LEAST_ERROR))
    swept: Any = objective.barrier
    return replace(objective, barrier=functools.partial(swept, error=error))


def _barrier(
    samples: Samples, working: WorkingSet, kind: Any, parts: list[Array], error: float
) -> SparseBarrier:
    factors = working.factors(parts)
    if kind is LogDiagonal:
        factors = list(map(diagonal_part, factors))
    return SparseBarrier(factors, working.by_mode, error, samples.compute)


def _is_solved(current: Any, tol: float) -> bool:
    return bool(current.residual + current.barrier.error <= tol)


def _begun(samples: Samples, goal: Goal, start: WorkingIterate | None) -> WorkingIterate:
    packing, support = samples.packing, goal.objective.support
    if start is None:
        start = WorkingIterate(Progress(packing.identity(), np.nan, np.inf))
    point, _, residual = start.progress
    if start.is_done and support is None and _has_goal(start.current, goal):
        return replace(start, is_done=_is_solved(start.current, goal.tol), idle_steps=0)
    if start.current is None or support is not None:
        working = WorkingSet.of(packing, point if support is None else support)
        current = evaluated(samples, goal, working, point, residual if support is None else np.inf)
    else:  # only the penalty has changed
        known = start.current
        objective = _restricted(samples, goal, known.objective.packing, known.objective.data_term)
        current = _with_error(objective, goal, np.inf).at(known.point, known.product)
        current.barrier = known.barrier
    return _scanned(samples, goal, WorkingIterate(start.progress, current, length=start.length))


def _has_goal(current: Any, goal: Goal) -> bool:
    """Whether it was solved for this objective, so that its last scan still holds."""
    ours, theirs = current and current.objective, goal.objective
    return bool(ours) and (ours.alphas, ours.penalty) == (theirs.alphas, theirs.penalty)


def _scanned(samples: Samples, goal: Goal, state: WorkingIterate) -> WorkingIterate:
    current, point = state.current, state.progress.point
    working, violation = current.objective.packing, 0.0
    if goal.objective.support is None:
        found = outside(samples, goal, current)
        violation = float(np.max(found.gradients - found.alphas, initial=0.0))
        # The gradients will move by about as much as is left to solve.
        if np.any(found.gradients + max(current.residual, violation) > DOUBTFUL * found.alphas):
            working = _renewed(current, found)
            current = evaluated(samples, goal, working, point, max(current.residual, violation))
            state = WorkingIterate(state.progress, length=state.length)
    # Where a quota binds, it has hidden only pairs that are further out than those just taken.
    is_done = _is_solved(current, goal.tol)
    residual = current.residual if is_done else max(current.residual, _above(goal.tol))
    progress = Progress(point, current.value, residual)
    return replace(
        state, progress=progress, current=current, scan_at=RESCAN * violation, is_done=is_done
    )


def _renewed(current: Iterate, found: scan.ScannedPairs) -> WorkingSet:
    """The edges, and the pairs that are nearest to being edges."""
    working: Any = current.objective.packing
    is_edge = current.point != 0
    idle = np.flatnonzero(~is_edge & (working.rows > working.columns))
    gradients = np.append(np.abs(current.gradient[idle]), found.gradients)
    alphas = np.append(current.weights[idle], found.alphas)
    shares = np.divide(gradients, alphas, out=np.full(len(alphas), np.inf), where=alphas > 0)
    near, room = np.sort(shares[shares < DOUBTFUL]), int(SPARE * np.count_nonzero(is_edge) / 2)
    kept = shares >= max(scan.NEAR, near[-room] if 0 < room < len(near) else 0.0)
    rows, columns = (
        np.concatenate([ours[is_edge], np.append(ours[idle], theirs)[kept]])
        for ours, theirs in ((working.rows, found.rows), (working.columns, found.columns))
    )
    return WorkingSet(working.sizes, rows, columns)


def _above(tol: float) -> float:
    return float(np.nextafter(tol, np.inf))


def outside(samples: Samples, goal: Goal, current: Any) -> scan.ScannedPairs:
    """The best pairs outside the working set of `current`."""
    working, barrier, whole = current.objective.packing, current.barrier, goal.objective
    factors = working.factors(working.split(current.point)) if samples.power == 2 else None
    gradients = []
    if np.array_equal(current.point, working.identity()):
        factors = None
    for k, (m, alpha) in enumerate(zip(working.fibres, whole.alphas, strict=True)):
        values = barrier.summed(k) / m
        columns = barrier.spectra[k].columns(values, SCAN_ERROR * alpha)
        gradients.append(scan.Gradient(k, factors, 1 / m, columns, alpha, whole.pair_scales))
    degrees = np.bincount(working.rows[current.point != 0], minlength=sum(working.sizes))
    return samples.candidates(working, gradients, np.maximum(QUOTA, degrees))
