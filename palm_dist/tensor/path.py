"""Fits at many α, on many subsets of the samples, in shared passes.

A pilot fit at the noise level comes first. All runs start from it, so most of them need only a pass
or two.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from palm_dist.arrays import Array
from palm_dist.engine.subsets import Split
from palm_dist.errors import InputError
from palm_dist.model.path import PATH_TOL, PathFit
from palm_dist.model.settings import NoiseMultiple
from palm_dist.penalties import is_l1
from palm_dist.progress import timeline
from palm_dist.progress.events import Event, emit
from palm_dist.tensor.edges import edge_table
from palm_dist.tensor.fit.inference import REFIT_TOL, refit_statistics
from palm_dist.tensor.fit.noise import at_noise, measure_noise
from palm_dist.tensor.pipeline import PreparedTensor, TensorResult, TensorSettings, fit_tensor
from palm_dist.tensor.solvers.driver import Goal, Run
from palm_dist.tensor.solvers.surrogate import Round


class TensorPath:
    """Implements `model.path.Path`. α stands for α · ratios, the largest ratio being 1.

    The settings' α give the ratios. If there are none the noise does, for each pair.
    """

    def __init__(
        self, prepared: PreparedTensor, settings: TensorSettings, splits: list[Split]
    ) -> None:
        if not all(settings.alphas):
            raise InputError("In a search, alpha gives the modes' ratios, so none may be 0.")
        data, stated = prepared.data, replace(settings, alphas=[]).objective(prepared.data)
        with timeline.stage(0.7):
            measured = measure_noise(data, stated)
        objective = at_noise(data, settings.objective(data), measured.noise)
        self._prepared, self._settings, self._splits = prepared, settings, splits
        self._data, self._objective, self._tol = data, objective, settings.tol
        self._noise, self.inflation = measured.noise, measured.noise.inflation
        self._likelihood_unit = data.power / 2  # the log-likelihood has ½ log det Ω
        has_pairs = np.array(data.packing.sizes) > 1
        ratios = np.array(objective.alphas)
        self._ratios = ratios / ratios[has_pairs if has_pairs.any() else ...].max()
        self.noise_alpha = float(np.min(self._noise.alphas / self._ratios))
        self._points: dict[float, Any] = {}
        self._refits: dict[bytes, tuple[float, pd.DataFrame]] = {}

        pilots = [self._run(number, self.noise_alpha) for number in range(len(splits))]
        measured.start(data, stated, pilots[0])
        empty = self._refit_run(data.packing.identity(), pilots[0].goal.tol)
        self._converge([empty, *pilots])
        if error := next((run.error for run in (empty, *pilots) if run.error), ""):
            raise np.linalg.LinAlgError(error)
        self._pilots: list[Any] = [pilot.state for pilot in pilots]
        # The pairs that pass half the noise level by most are the first to enter.
        goal = self._run(0, self.noise_alpha / 2).goal
        self.empty_alpha = self.noise_alpha / 2 * data.entry_factor(goal, empty.state)

    @property
    def n_passes(self) -> int:
        return self._data.passes.count

    def trace(self, alphas: Sequence[float], refit: bool) -> list[list[PathFit]]:
        room = self._data.runs_at_once()
        cells = [(number, alpha) for number in range(len(self._splits)) for alpha in alphas]
        fits = []
        for start in range(0, len(cells), room):
            with timeline.stage(min(1, room / (len(cells) - start))):
                fits += self._trace_cells(cells[start : start + room], refit)
        return [fits[start : start + len(alphas)] for start in range(0, len(fits), len(alphas))]

    def fit(self, alpha: float) -> tuple[dict[str, Any], TensorResult]:
        setting: Any = (alpha * self._ratios).tolist()
        settings = replace(self._settings, alphas=setting)
        if not self._settings.alphas:
            setting = NoiseMultiple(alpha / self.noise_alpha)
            settings = replace(self._settings, multiple=setting.factor)
        start = self._points[alpha], self._pilots[0]
        return {"alpha": setting}, fit_tensor(self._prepared, settings, start)

    def _trace_cells(self, cells: list[tuple[int, float]], refit: bool) -> list[PathFit]:
        runs = [self._run(number, alpha) for number, alpha in cells]
        with timeline.stage(0.25):
            self._data.start_chains(runs, self._pilots, partial(_report, runs))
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

    def _refit(self, fits: list[Run]) -> None:
        """Find the unpenalised loss, and the edges' statistics, on each support that is new."""
        new = {key: fit for fit in fits if (key := _support_key(fit)) not in self._refits}
        runs = [self._refit_run(fit.point, fit.goal.tol, fit.state) for fit in new.values()]
        self._converge(runs)
        done = {key: run for key, run in zip(new, runs, strict=True) if not run.error}
        jobs = [
            (0, type(self._data), run.goal.objective, run.state, self._noise)
            for run in done.values()
        ]
        tables = [table for _, table in self._data.each(refit_statistics, jobs)]
        for (key, run), table in zip(done.items(), tables, strict=True):
            loss = run.state.progress.value if run.has_converged else np.nan
            self._refits[key] = self._likelihood_unit * loss, table

    def _test_losses(self, runs: list[Run]) -> list[float]:
        data, losses = self._data, [np.nan] * len(runs)
        tests = {
            position: rows
            for position, run in enumerate(runs)
            if run.state and (rows := self._splits[run.number].test)
        }
        chosen = [runs[position] for position in tests]
        found = data.held_out_losses(chosen, list(tests.values())) if tests else []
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
        edges = self._prepared.inverse.edges(table, statistics)
        return PathFit(edges, run.has_converged, run.state.progress.residual, test_loss, refit_loss)

    def _run(self, number: int, alpha: float) -> Run:
        alphas, term = (alpha * self._ratios).tolist(), self._data.data_term(number)
        objective = replace(self._objective.with_l1(), alphas=alphas, data_term=term)
        return Run(number, [Goal(objective, max(self._tol, PATH_TOL * min(alphas)))])

    def _refit_run(self, point: Array, tol: float, state: Round | None = None) -> Run:
        tol = max(self._tol, min(tol, REFIT_TOL * self._noise.typical.min()))
        return Run(0, [Goal(self._objective.unpenalised(point), tol)], state)

    def _converge(self, runs: list[Run]) -> None:
        with timeline.stage(0.5):  # another penalty, refits or held-out losses may follow
            self._data.converge(runs, partial(_report, runs))


def _report(runs: list[Run]) -> None:
    done = sum(run.is_finished or bool(run.error) for run in runs)
    emit(Event("α search", "fit", done, len(runs)))


def _support_key(run: Run) -> bytes:
    return np.concatenate(run.point.nonzero()).astype(np.int64).tobytes()
