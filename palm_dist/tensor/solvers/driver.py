"""Drive a solver pass by pass, with progress events and checkpoints."""

from dataclasses import dataclass, replace
from typing import Any

from palm_dist.io.store.checkpoint import Checkpoint
from palm_dist.penalties import L1, is_l1
from palm_dist.progress.events import Event, emit
from palm_dist.tensor.data.passes import TensorData
from palm_dist.tensor.solvers.objective import Objective
from palm_dist.tensor.solvers.palm import PalmSolver, Sweep
from palm_dist.tensor.solvers.protocols import Solver, Standing
from palm_dist.tensor.solvers.quadratic import Secant
from palm_dist.tensor.solvers.surrogate import Round, SurrogateSolver

SOLVERS: dict[str, Solver[Any]] = {"surrogate": SurrogateSolver(), "palm": PalmSolver()}
# SCAD and MCP start from the ℓ1 solution, which need not be found more closely than this.
START_TOL = 1e-4


@dataclass
class Run:
    """A fit in progress: the solver's state on objective number `stage`, and the way there."""

    state: Any
    stage: int
    history: dict[str, list[float]]
    is_finished: bool = False


def minimise(
    solver: Solver[Any],
    data: TensorData,
    objective: Objective,
    tol: float,
    max_passes: int,
    checkpoint: Checkpoint,
    warm: Round | None,
) -> Run:
    """Run until `solver` is done or `max_passes` are made, from the checkpoint or from `warm`."""
    stages = [(objective, tol)]
    if not is_l1(objective.penalty) and warm is None:
        stages.insert(0, (replace(objective, penalty=L1()), max(tol, START_TOL)))

    def record(run: Run) -> None:
        point, value, residual = run.state.standing
        edges, passes = objective.layout.edge_counts(point), data.passes.count
        row = {"passes": passes, "objective": value, "residual": residual, "edges": sum(edges)}
        for name, figure in (row | {f"edges_{k}": n for k, n in enumerate(edges)}).items():
            run.history.setdefault(name, []).append(figure)
        checkpoint.save("run", run)
        emit(Event("Sylvester fit", "pass", passes, None, residual, tol, value, edges))

    run: Run | None = checkpoint.load("run", [Run, Round, Sweep, Secant, Standing])
    if run is None:
        emit(Event("Sylvester fit", "pass", data.passes.count))
        run = Run(solver.begin(data, *stages[0], warm), 0, {})
        record(run)
    else:
        data.passes.count = int(run.history["passes"][-1])
    while True:
        if solver.is_done(run.state, stages[run.stage][1]):
            run.is_finished = run.stage == len(stages) - 1
            if run.is_finished:
                break
            run.stage += 1
            run.state = solver.begin(data, *stages[run.stage], run.state)
        elif data.passes.count < max_passes:
            run.state = solver.step(data, *stages[run.stage], run.state)
        else:
            break
        record(run)
    data.passes.verify()
    return run
