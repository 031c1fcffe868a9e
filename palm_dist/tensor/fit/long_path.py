"""A path for long modes. Each fit has its own working set, and starts from its neighbour's end."""

from typing import Any

import numpy as np

from palm_dist.progress.events import Event, emit
from palm_dist.tensor.fit.path import TensorPath
from palm_dist.tensor.long_modes.data import LongData
from palm_dist.tensor.long_modes.solvers.proximal import outside, solved
from palm_dist.tensor.solvers.driver import Run

MOST_STEPS, RUNS_AT_ONCE = 100, 32


class LongPath(TensorPath):
    _data: LongData

    def _runs_at_once(self) -> int:
        return RUNS_AT_ONCE

    def _expanded(self, point: Any) -> Any:
        return point.tocsr()

    def _alpha_for_no_edge(self, empty: Run) -> float:
        """The pairs that pass the noise level by most are the first to enter."""
        alpha = self.noise_alpha / 2
        goal = self._run(0, alpha).goal
        found = outside(self._data.samples[0], goal, empty.state.current)
        return alpha * float(np.max(found.gradients / found.alphas, initial=1.0))

    def _start_chains(self, runs: list[Run]) -> None:
        last: dict[int, Any] = {}
        for run in sorted(runs, key=lambda run: -max(run.goal.objective.alphas)):
            run.state = last.get(run.number, self._pilots[run.number])
            self._solve(run, runs)
            last[run.number] = run.state

    def _converge(self, runs: list[Run]) -> None:
        for run in runs:
            if not run.has_begun:
                self._solve(run, runs)

    def _solve(self, run: Run, runs: list[Run]) -> None:
        run.state = solved(self._data.samples[run.number], run.goal, run.state, MOST_STEPS)
        run.has_begun = run.is_finished = True
        emit(Event("α search", "fit", sum(other.is_finished for other in runs), len(runs)))
