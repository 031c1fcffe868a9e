"""Fits at many α, on many subsets of the samples, in shared passes.

Each fit is a run of the surrogate solver, and one pass gives every run its exact product.
A pilot fit at the noise level comes first. All runs start from its anchor and its secants, so
most of them need only a pass or two. Where the modes are short, one pass writes Q out in full, and
it takes the surrogate's place.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp

from palm_dist.arrays import Array
from palm_dist.engine.subsets import Split
from palm_dist.errors import InputError
from palm_dist.io.store.checkpoint import Checkpoint
from palm_dist.model.path import PATH_TOL, PathFit
from palm_dist.penalties import is_l1
from palm_dist.progress import timeline
from palm_dist.progress.events import Event, emit
from palm_dist.tensor.data.passes import TensorData
from palm_dist.tensor.edges import edge_table
from palm_dist.tensor.fit.calibration import Calibration, calibrate
from palm_dist.tensor.fit.forms import form_of
from palm_dist.tensor.fit.inference import refit_statistics
from palm_dist.tensor.preparation.completion import Completion
from palm_dist.tensor.solvers.driver import Goal, Run, drive
from palm_dist.tensor.solvers.objective import Objective
from palm_dist.tensor.solvers.quadratic import Surrogate
from palm_dist.tensor.solvers.surrogate import Round, SurrogateSolver, chained_rounds

# The runs that advance together hold about this much, at so many vectors each.
RUN_BYTES, VECTORS_PER_RUN = 2**30, 20
MOST_ROUNDS = 15
# With this share of the noise left, a refit's loss errs by a small part of one unit per edge.
REFIT_TOL = 0.1
SOLVER = SurrogateSolver(accuracy=0.1)


class WarmStart(NamedTuple):
    """What the last fit of a search takes from its path."""

    data: TensorData
    calibration: Calibration
    point: Array
    completion: Completion


class TensorPath:
    """Implements `model.path.Path`. α stands for α · ratios, the largest ratio being 1.

    The α of `objective` give the ratios. With `is_auto` the noise does, for each pair.
    """

    def __init__(
        self,
        data: TensorData,
        objective: Objective,
        is_auto: bool,
        tol: float,
        splits: list[Split],
        completion: Completion,
    ) -> None:
        if not all(objective.alphas):
            raise InputError("In a search, alpha gives the modes' ratios, so none may be 0.")
        rough = max(tol, PATH_TOL * data.assumed_noise().alphas.min())
        with timeline.stage(0.7):
            chance, self._noise, pilot = calibrate(
                data, objective, True, rough, np.inf, Checkpoint(None, {})
            )
        objective = chance if is_auto else objective
        self._data, self._objective, self._tol, self._splits = data, objective, tol, splits
        self.inflation, self._completion = self._noise.inflation, completion
        self._likelihood_unit = data.power / 2  # the log-likelihood has ½ log det Ω
        has_pairs = np.array(data.packing.sizes) > 1
        ratios = np.array(objective.alphas)
        self._ratios = ratios / ratios[has_pairs if has_pairs.any() else ...].max()
        self.noise_alpha = float(np.min(self._noise.alphas / self._ratios))
        self._points: dict[float, Any] = {}
        self._refits: dict[bytes, tuple[float, pd.DataFrame]] = {}

        pilots = [self._run(number, self.noise_alpha) for number in range(len(splits))]
        pilots[0].state = pilot
        empty = self._refit_run(data.packing.identity(), pilots[0].goal.tol)
        self._converge([empty, *pilots])
        if error := next((run.error for run in (empty, *pilots) if run.error), ""):
            raise np.linalg.LinAlgError(error)
        self._pilots: list[Any] = [pilot.state for pilot in pilots]
        self.empty_alpha = self._alpha_for_no_edge(empty)

    @property
    def n_passes(self) -> int:
        return self._data.passes.count

    def trace(self, alphas: Sequence[float], refit: bool) -> list[list[PathFit]]:
        room = self._runs_at_once()
        cells = [(number, alpha) for number in range(len(self._splits)) for alpha in alphas]
        fits = []
        for start in range(0, len(cells), room):
            with timeline.stage(min(1, room / (len(cells) - start))):
                fits += self._trace_cells(cells[start : start + room], refit)
        return [fits[start : start + len(alphas)] for start in range(0, len(fits), len(alphas))]

    def warm_start(self, alpha: float) -> WarmStart:
        point = self._expanded(self._points[alpha])
        objective = replace(self._objective, alphas=(alpha * self._ratios).tolist())
        calibration = Calibration(objective, self._noise, self._pilots[0])
        return WarmStart(self._data, calibration, point, self._completion)

    def _runs_at_once(self) -> int:
        vector_bytes = 8 * self._data.packing.slices[-1].stop
        budget = min(RUN_BYTES, self._data.passes.runner.task_memory // 4)
        return max(1, int(budget // (VECTORS_PER_RUN * vector_bytes)))

    def _alpha_for_no_edge(self, empty: Run) -> float:
        return self._data.run("empty", _empty_alpha, self._run(0, 1.0).goal.objective, empty.state)

    def _expanded(self, point: Any) -> Any:
        return point.toarray()

    def _trace_cells(self, cells: list[tuple[int, float]], refit: bool) -> list[PathFit]:
        runs = [self._run(number, alpha) for number, alpha in cells]
        with timeline.stage(0.25):
            self._start_chains(runs)
        self._converge(runs)
        if not is_l1(penalty := self._objective.penalty):
            for run in runs:
                run.goals = [Goal(replace(run.goal.objective, penalty=penalty), run.goal.tol)]
                run.has_begun = run.is_finished = False
            self._converge(runs)
        whole = {a: run for (n, a), run in zip(cells, runs, strict=True) if n == 0 and run.state}
        for alpha, run in whole.items():
            self._points[alpha] = sp.coo_array(run.point)
        if refit:
            self._refit(list(whole.values()))
        return list(map(self._summarise, runs, self._test_losses(runs)))

    def _start_chains(self, runs: list[Run]) -> None:
        """Give the runs of each set their first proposals, in one task."""
        numbers = sorted({run.number for run in runs})
        chains = {number: [run for run in runs if run.number == number] for number in numbers}
        jobs = [(n, [run.goal for run in chain], self._pilots[n]) for n, chain in chains.items()]
        for chain, states in zip(chains.values(), self._data.each(_chain, jobs), strict=True):
            for run, state in zip(chain, states, strict=False):
                run.state, run.has_begun = state, True

    def _refit(self, fits: list[Run]) -> None:
        """Find the unpenalised loss, and the edges' statistics, on each support that is new."""
        new = {key: fit for fit in fits if (key := _support_key(fit)) not in self._refits}
        runs = [self._refit_run(fit.point, fit.goal.tol, fit.state) for fit in new.values()]
        self._converge(runs)
        done = {key: run for key, run in zip(new, runs, strict=True) if not run.error}
        jobs = [(0, run.goal.objective, run.state, self._noise) for run in done.values()]
        tables = [table for _, table in self._data.each(refit_statistics, jobs)]
        for (key, run), table in zip(done.items(), tables, strict=True):
            loss = run.state.progress.value if run.has_converged else np.nan
            self._refits[key] = self._likelihood_unit * loss, table

    def _test_losses(self, runs: list[Run]) -> list[float]:
        data, losses = self._data, [np.nan] * len(runs)
        tests = {
            position: (run.number, rows, run.point)
            for position, run in enumerate(runs)
            if run.state and (rows := self._splits[run.number].test)
        }
        chosen = [runs[position] for position in tests]
        found = form_of(data).held_out_losses(data, chosen, list(tests.values())) if tests else []
        for position, run, loss in zip(tests, chosen, found, strict=True):
            jacobian = data.packing.entries * np.log(data.sets[run.number].scale)
            losses[position] = self._likelihood_unit * loss + jacobian
        return losses

    def _summarise(self, run: Run, test_loss: float) -> PathFit:
        if run.error:
            return PathFit(None, error=run.error)
        refit_loss, statistics = np.nan, None
        if run.number == 0 and _support_key(run) in self._refits:
            refit_loss, statistics = self._refits[_support_key(run)]
        table = edge_table(self._data.factors(run.point, run.number))
        edges = self._completion.edges(table, statistics)
        return PathFit(edges, run.has_converged, run.state.progress.residual, test_loss, refit_loss)

    def _run(self, number: int, alpha: float) -> Run:
        alphas, term = (alpha * self._ratios).tolist(), self._data.data_term(number)
        objective = replace(self._objective.with_l1(), alphas=alphas, data_term=term)
        return Run(number, [Goal(objective, max(self._tol, PATH_TOL * min(alphas)))])

    def _refit_run(self, point: Array, tol: float, state: Round | None = None) -> Run:
        tol = max(self._tol, min(tol, REFIT_TOL * self._noise.alphas.min()))
        return Run(0, [Goal(self._objective.unpenalised(point), tol)], state)

    def _converge(self, runs: list[Run]) -> None:
        def report() -> None:
            done = sum(run.is_finished or bool(run.error) for run in runs)
            emit(Event("α search", "fit", done, len(runs)))

        with timeline.stage(0.5):  # another penalty, refits or held-out losses may follow
            drive(SOLVER, self._data, runs, lambda steps: steps < MOST_ROUNDS, report)


def _chain(goals: list[Goal], pilot: Round, surrogate: Surrogate) -> list[Round]:
    # Copies, so that the vectors which they cache do not stay with the runs.
    goals = [Goal(replace(objective), tol) for objective, tol in goals]
    try:
        return chained_rounds(goals, surrogate, pilot)
    except np.linalg.LinAlgError:  # each run then starts by itself, and fails by itself
        return []


def _empty_alpha(objective: Objective, empty: Round) -> float:
    """By what factor the α of `objective` must grow to keep every pair out of `empty`."""
    iterate = objective.at(empty.progress.point, empty.product)
    pairs = iterate.weights > 0
    return float(np.max(np.abs(iterate.gradient[pairs]) / iterate.weights[pairs], initial=0.0))


def _support_key(run: Run) -> bytes:
    return np.concatenate(run.point.nonzero()).astype(np.int64).tobytes()
