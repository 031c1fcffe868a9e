"""One fit to all the samples, with progress events and checkpoints."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from palm_dist.arrays import Array
from palm_dist.io.options import listing
from palm_dist.io.store.checkpoint import Checkpoint
from palm_dist.penalties import is_l1
from palm_dist.progress import timeline
from palm_dist.progress.events import Event, emit
from palm_dist.tensor.data.noise import Noise
from palm_dist.tensor.data.passes import TensorData
from palm_dist.tensor.fit import snapshots
from palm_dist.tensor.fit.calibration import Calibration, calibrate
from palm_dist.tensor.fit.forms import form_of
from palm_dist.tensor.solvers.driver import Goal, Run, Solver, drive
from palm_dist.tensor.solvers.objective import Objective
from palm_dist.tensor.solvers.palm import Sweep
from palm_dist.tensor.solvers.surrogate import SurrogateSolver

# Other penalties start from the ℓ1 solution, which need not be found more closely than this.
START_TOL = 1e-4
# A fit that takes this many steps may have no optimum, which is then looked into.
STEPS_PER_CHECK = 20


class Fit(NamedTuple):
    data: TensorData
    noise: Noise
    run: Run
    history: dict[str, list[float]]

    def remedy(self) -> str:
        """Why the fit did not converge, and what would help."""
        data, run = self.data, self.run
        if found := form_of(data).dependence(data, run):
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


@dataclass(frozen=True)
class Fitter:
    """`job` names the fit in its events."""

    job: str
    solver: Solver
    data: TensorData
    tol: float
    max_passes: int
    checkpoint: Checkpoint

    def fit(self, objective: Objective, is_auto: bool, start: Array | None = None) -> Fit:
        """Measure the noise, and `minimise`. See `calibrate` for `is_auto`."""
        if "run" not in self.checkpoint.names():
            emit(Event(self.job, "pass", self.data.passes.count))
        tol = self._goals(objective, start)[0].tol
        with timeline.stage(0.6):
            found = calibrate(self.data, objective, is_auto, tol, self.max_passes, self.checkpoint)
        return self.minimise(found, start)

    def minimise(self, calibration: Calibration, start: Array | None = None) -> Fit:
        """Run until the solver is done or `max_passes` are made.

        It starts from the checkpoint, else from the point `start`. Else the surrogate solver goes
        on from its pilot, and any other starts at the identity.
        """
        objective, noise, pilot = calibration
        passes, goals = self.data.passes, self._goals(objective, start)
        run, history, form = Run(0, goals), dict[str, list[float]](), form_of(self.data)
        if saved := self.checkpoint.load("run"):
            run, history = snapshots.read_run(saved, goals)
            passes.count = int(history["passes"][-1])
        else:
            if released := self.checkpoint.load_format_1("run"):
                start, run.stage = snapshots.read_format_1_run(released)
            if start is not None:
                run.state = form.start_at(self.data, start, pilot, self.tol)
            elif isinstance(self.solver, SurrogateSolver):
                run.state, run.has_begun = pilot, form.is_dense

        def may_step(steps: int) -> bool:
            if steps and steps % STEPS_PER_CHECK == 0 and form.dependence(self.data, run):
                return False
            return passes.count < self.max_passes or not self.data.products_take_passes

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

        if run.has_begun and not history:
            report()
        drive(form.solver(self.solver), self.data, [run], may_step, report)
        passes.verify()
        return Fit(self.data, noise, run, history)

    def _goals(self, objective: Objective, start: Array | None) -> list[Goal]:
        if is_l1(objective.penalty) or start is not None:
            return [Goal(objective, self.tol)]
        return [Goal(objective.with_l1(), max(self.tol, START_TOL)), Goal(objective, self.tol)]
