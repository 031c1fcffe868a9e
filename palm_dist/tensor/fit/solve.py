"""The solver's stage of a fit, with progress events and a checkpoint after every step."""

import re
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from palm_dist.io.options import listing
from palm_dist.penalties import is_l1
from palm_dist.progress.events import Event, emit
from palm_dist.tensor.data.problem import Problem
from palm_dist.tensor.long_modes.solvers.proximal import WorkingIterate
from palm_dist.tensor.solvers.driver import Goal, Run, Solver, drive
from palm_dist.tensor.solvers.objective import Objective
from palm_dist.tensor.solvers.palm import Sweep
from palm_dist.tensor.solvers.surrogate import Round

# Other penalties start from the ℓ1 solution, which need not be found more closely than this.
START_TOL = 1e-4
# A fit that takes this many steps may have no optimum, which is then looked into.
STEPS_PER_CHECK = 20


History = dict[str, list[float]]


class _Snapshot(NamedTuple):
    state: Round | Sweep | WorkingIterate
    stage: int
    history: History


def run_for(objective: Objective, tol: float) -> Run:
    """One that has not begun."""
    first = [] if is_l1(objective.penalty) else [Goal(objective.with_l1(), max(tol, START_TOL))]
    return Run(0, [*first, Goal(objective, tol)])


def resumed(data: Problem, run: Run) -> History:
    """Set `run` to where the checkpoint has it, or start it from one of an earlier format."""
    checkpoint = data.passes.checkpoint
    if saved := checkpoint.load(_name(data), _Snapshot):
        run.state, run.stage, history = saved
        run.has_begun = not data.is_sparse  # whose working set a scan finds again
        data.passes.count = int(history["passes"][-1])
        return dict(history)
    for _, earlier in checkpoint.earlier(re.compile("(prepared-)?run").fullmatch):
        if (point := _earlier_point(data, earlier)) is not None:
            run.state = data.start_at(point, run.goal.tol)
    return {}


def solve(job: str, solver: Solver, data: Problem, run: Run, history: History, limit: int) -> None:
    """Advance `run` until it is done, or the count of passes is at the `limit`."""
    passes, objective, tol = data.passes, *run.goals[-1]

    def may_step(steps: int) -> bool:
        if steps and steps % STEPS_PER_CHECK == 0 and data.dependence(run):
            return False
        return passes.count < limit or not data.products_take_passes

    def report() -> None:
        if run.error:
            raise np.linalg.LinAlgError(run.error)
        point, value, residual = run.state.progress
        edges, count = objective.packing.edge_counts(point), passes.count
        row = {"passes": count, "objective": value, "residual": residual, "edges": sum(edges)}
        for name, figure in (row | {f"edges_{k}": n for k, n in enumerate(edges)}).items():
            history.setdefault(name, []).append(figure)
        passes.checkpoint.save(_name(data), _Snapshot(run.state, run.stage, history))
        emit(Event(job, "pass", count, None, residual, tol, value, edges))

    if run.has_begun and not history:
        report()
    drive(data.solver(solver), data, [run], may_step, report)
    passes.verify()


def why_unconverged(data: Problem, run: Run) -> str:
    """The cause, and what would help."""
    if found := data.dependence(run):
        axis = data.passes.source.axes[found.mode + 1]
        slices = listing(list(axis.labels_or_positions()[found.slices]))
        return (
            f"There is no optimum: in mode {axis.name or found.mode}, the slices {slices} hold "
            "an exact linear dependence, as copies or too few samples do. Drop a copy, or use "
            "penalty='l1' with alpha above 0."
        )
    if run.is_finished:
        return (
            "More passes would not help: tol is below rounding, or the data hold a nearly "
            "exact linear dependence, which only a larger alpha or penalty='l1' keeps in check."
        )
    other = ", or use solver='surrogate'" if isinstance(run.state, Sweep) else ""
    return f"Raise max_passes{other}."


def _name(data: Problem) -> str:
    return "sparse-run" if data.is_sparse else "run"


def _earlier_point(data: Problem, saved: dict[str, Any]) -> Any:
    """None unless it has the size and the form of these factors."""
    if (parts := saved.get("sparse point")) is not None:
        point = sp.csr_array((parts["values"], parts["columns"], parts["starts"]))
    else:
        point = saved.get("state", {}).get("standing", saved)["point"]
    return point if point.shape == data.packing.identity().shape else None
