"""One fit to all the samples, with progress events and checkpoints."""

from dataclasses import dataclass

import numpy as np

from palm_dist.arrays import Array
from palm_dist.io.store.checkpoint import Checkpoint
from palm_dist.penalties import is_l1
from palm_dist.progress.events import Event, emit
from palm_dist.tensor.data.passes import TensorData
from palm_dist.tensor.fit import snapshots
from palm_dist.tensor.solvers.driver import Goal, Run, Solver, Step, drive
from palm_dist.tensor.solvers.objective import Objective
from palm_dist.tensor.solvers.surrogate import Round, SurrogateSolver, anchored

# Other penalties start from the ℓ1 solution, which need not be found more closely than this.
START_TOL = 1e-4


@dataclass(frozen=True)
class Fitter:
    """`job` names the fit in its events."""

    job: str
    solver: Solver
    data: TensorData
    tol: float
    max_passes: int
    checkpoint: Checkpoint

    def minimise(
        self, objective: Objective, start: Array | None = None, pilot: Round | None = None
    ) -> tuple[Run, dict[str, list[float]]]:
        """The run and its history, once the solver is done or `max_passes` are made.

        It starts from the checkpoint, else from the point `start`, else from the `pilot`.
        """
        passes, goals = self.data.passes, [Goal(objective, self.tol)]
        if not is_l1(objective.penalty) and start is None:
            goals.insert(0, Goal(objective.with_l1(), max(self.tol, START_TOL)))
        if saved := self.checkpoint.load("run"):
            run, history = snapshots.read_run(saved, goals)
            passes.count = int(history["passes"][-1])
        else:
            emit(Event(self.job, "pass", passes.count))
            run, history = Run(0, goals, pilot), {}
            if released := self.checkpoint.load_format_1("run"):
                start, run.stage = snapshots.read_format_1_run(released)
            if start is not None:
                step = Step(0, start, SurrogateSolver.accuracy * self.tol)
                run.state = anchored(start, self.data.products([step])[0], pilot)

        def report() -> None:
            if run.error:
                raise np.linalg.LinAlgError(run.error)
            point, value, residual = run.state.progress
            edges, count = objective.packing.edge_counts(point), passes.count
            row = {"passes": count, "objective": value, "residual": residual, "edges": sum(edges)}
            for name, figure in (row | {f"edges_{k}": n for k, n in enumerate(edges)}).items():
                history.setdefault(name, []).append(figure)
            self.checkpoint.save("run", snapshots.of_run(run, history))
            emit(Event(self.job, "pass", count, None, residual, self.tol, value, edges))

        drive(self.solver, self.data, [run], lambda _: passes.count < self.max_passes, report)
        passes.verify()
        return run, history
