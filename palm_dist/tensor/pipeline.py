"""The fit of a tensor, stage by stage."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from palm_dist.arrays import Array
from palm_dist.engine.passes import Passes
from palm_dist.engine.runner import Runner
from palm_dist.engine.subsets import Subset
from palm_dist.io.source import Source
from palm_dist.io.store.checkpoint import Checkpoint
from palm_dist.model.settings import is_auto
from palm_dist.nuisance.cycles import Clock, Cycles
from palm_dist.penalties import Penalty
from palm_dist.progress import timeline
from palm_dist.progress.events import Event, emit
from palm_dist.tensor.data.mean import NO_DRIFT, estimate_drift
from palm_dist.tensor.data.noise import Noise
from palm_dist.tensor.data.problem import Problem
from palm_dist.tensor.fit.inference import predictive_factors, refit_statistics
from palm_dist.tensor.fit.noise import at_noise, measure_noise
from palm_dist.tensor.fit.solve import History, resumed, run_for, solve
from palm_dist.tensor.long_modes.routes import cheapest_problem
from palm_dist.tensor.preparation.cycles import seek_cycles
from palm_dist.tensor.preparation.inverse import InverseTransform
from palm_dist.tensor.preparation.rescaling import Rescaling
from palm_dist.tensor.preparation.standardise import Standardiser
from palm_dist.tensor.solvers.barriers import Barrier, LogDeterminant
from palm_dist.tensor.solvers.driver import Run, Solver
from palm_dist.tensor.solvers.objective import Objective
from palm_dist.tensor.solvers.surrogate import SurrogateSolver


@dataclass(frozen=True)
class TensorSettings:
    """An estimator's settings, checked.

    Attributes
    ----------
    job
        The fit's name in its events.
    dense
        The model's `Problem` with dense factors.
    alphas, multiple
        Each mode's α; or, if there are none, this multiple of each pair's noise.
    """

    job: str
    dense: type[Problem]
    barrier: Callable[[list[Array]], Barrier]
    solver: Solver
    alphas: list[float]
    multiple: float
    penalty: Penalty
    center: bool
    cycles: Any
    rescale: Rescaling
    tol: float
    max_passes: int

    def objective(self, data: Problem) -> Objective:
        return Objective(data.packing, self.barrier, data.data_term(0), self.alphas, self.penalty)


class PreparedTensor(NamedTuple):
    """The stages before the noise, which a search shares."""

    data: Problem
    inverse: InverseTransform


class TensorResult(NamedTuple):
    """`statistics` are those of the edges, and `predictive` the factors to forecast with."""

    data: Problem
    inverse: InverseTransform
    noise: Noise
    run: Run
    history: History
    statistics: pd.DataFrame
    predictive: list[Array] | None


def prepare_tensor(
    source: Source,
    runner: Runner,
    checkpoint: Checkpoint,
    settings: TensorSettings,
    subsets: list[Subset | None] | None = None,
) -> PreparedTensor:
    """Choose the cycles, take them and the covariates out, and fill gaps and find scales."""
    clock, count = Clock.of(source.array_axes[0]), len(subsets or ())
    kind = cheapest_problem(settings.dense, source, runner, count, settings.alphas)
    kind.require_memory(source, runner, count)
    passes = Passes(source, runner, checkpoint=checkpoint)
    standardiser = Standardiser(kind, settings.center, settings.rescale, subsets)

    is_sought = is_auto(settings.cycles) and settings.center
    named = [] if is_auto(settings.cycles) else clock.terms(settings.cycles)
    found = seek_cycles(passes, clock, kind.reads_whole_samples) if is_sought else named.copy
    # Most samples without dates or covariates have nothing to take out. So their first pass, on
    # which the search for cycles rides, is the one that the fit begins with.
    may_be_plain = not settings.rescale.required
    is_bare = may_be_plain and not (source.aligned or clock.calendar or named)
    data = standardiser.plain(passes, NO_DRIFT) if is_bare else None

    if cycles := Cycles.of(found(), clock):
        passes = passes.over(source := source.aligning(time=clock.times))
        kind.require_memory(source, runner, count)
    if (cycles and data) or (may_be_plain and not is_bare):
        data = standardiser.plain(passes, estimate_drift(passes, cycles))

    with timeline.stage(0.4):
        miscaled = None if data is None else standardiser.miscaled(data)
        if data is not None and miscaled is None:
            return PreparedTensor(data, InverseTransform(source))
        return PreparedTensor(*standardiser.transformed(passes, cycles, miscaled))


def fit_tensor(
    prepared: PreparedTensor, settings: TensorSettings, start: tuple[Any, Any] | None = None
) -> TensorResult:
    """Measure the noise, minimise the objective, and refit on the edges to test them.

    A search gives the `start`: a point on its path, and the pilot of that path.
    """
    data, stated = prepared.data, settings.objective(prepared.data)
    if not data.passes.checkpoint.names():
        emit(Event(settings.job, "pass", data.passes.count))
    with timeline.stage(0.6):
        measured = measure_noise(data, stated)
    run = run_for(at_noise(data, stated, measured.noise, settings.multiple), settings.tol)

    limit, history = data.passes.count + settings.max_passes, resumed(data, run)
    if start is not None:
        run.state = data.start_at(start[0], settings.tol, start[1])
    elif run.state is None and isinstance(settings.solver, SurrogateSolver):
        measured.start(data, stated, run)
    solve(settings.job, settings.solver, data, run, history, limit)

    job = (0, type(data), run.goal.objective, run.state, measured.noise)
    [(refitted, statistics)] = data.each(refit_statistics, [job])
    predictive, is_series = None, prepared.inverse.source.window is not None
    if is_series and not settings.alphas and settings.barrier is LogDeterminant:
        predictive = predictive_factors(data, measured.noise, run, refitted)
    return TensorResult(*prepared, measured.noise, run, history, statistics, predictive)
