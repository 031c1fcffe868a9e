"""What a shape of task graph offers. Each runs the same jobs, with the one solver."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self

from palm_dist.arrays import Array
from palm_dist.engine.passes import Passes
from palm_dist.engine.subsets import Subset
from palm_dist.sqr.solver.problem import Problem, Result, SolverCoroutine
from palm_dist.sqr.solver.prox_newton import NodeSolver

TITLE = "SQR fit"
MEMORY_SHARE = 0.45  # of a worker: dask starts to spill at 0.6, and Python itself needs some
SOLVE_PORTION = 0.7  # of the time left, that the regressions take; refits follow them

BlockJob = Callable[[NodeSolver], SolverCoroutine[Result]]


@dataclass
class PassBudget:
    """The count of `passes` at which a fit must stop reading its data."""

    passes: Passes
    limit: float = math.inf

    def allow(self, count: float) -> None:
        self.limit = self.passes.count + count

    @property
    def is_spent(self) -> bool:
        return self.passes.count >= self.limit


class TaskGraph(Protocol):
    @property
    def reads_each_round(self) -> bool:
        """Whether a round of the solver costs a pass, which jobs that run together share."""

    def on_subset(self, problem: Problem, subset: Subset) -> Self:
        """The same shape for some of the rows, to be run by `run_together`."""

    def blocks(self, nodes: Array) -> list[Array]:
        """Cut `nodes` into the groups that are solved together."""

    def run(
        self, label: str, jobs: Sequence[BlockJob[Result]], resumable: bool = False
    ) -> list[Result]:
        """The jobs' results. If `resumable`, each is a list of states, and worth a checkpoint."""

    def run_together(
        self, label: str, work: Sequence[tuple[Self, Sequence[BlockJob[Any]]]]
    ) -> Iterator[list[Any]]:
        """The results of each graph's jobs, with the passes over the data shared between them."""
