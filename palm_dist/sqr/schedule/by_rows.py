"""For rows that fit no worker: the solvers run in the driver, and each round is a pass.

One pass answers the requests of as many jobs as memory allows, on whichever rows each fits.
"""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from palm_dist.arrays import Array
from palm_dist.engine.slabs import Slab
from palm_dist.engine.subsets import Subset
from palm_dist.io.store.checkpoint import Checkpoint
from palm_dist.progress import timeline
from palm_dist.progress.events import Event, emit
from palm_dist.sqr.design.matrix import standardised
from palm_dist.sqr.schedule.snapshots import save_states, saved_answer
from palm_dist.sqr.schedule.task_graph import SOLVE_PORTION, TITLE, BlockJob, PassBudget
from palm_dist.sqr.solver.problem import (
    DerivativeRequest,
    Derivatives,
    Problem,
    Result,
    SolverCoroutine,
    unscreened,
)
from palm_dist.sqr.solver.prox_newton import HESSIAN_ENTRIES, NodeSolver
from palm_dist.sqr.solver.state import SolverState
from palm_dist.sqr.table.rows import Rows

# For each node and column: a worker holds a few tasks' gradients while the tree adds them.
PAIR_BYTES = 250
PASS_PORTION = 0.05  # of the time left: a path or a refit takes some tens of passes


class _Pending(NamedTuple):
    """BlockJob `position` of graph `number`, which waits for the answer to `request`."""

    number: int
    position: int
    job: SolverCoroutine[Any]
    request: DerivativeRequest


class RowPasses:
    """The solver is deterministic, so a resumed fit replays the recorded passes without data."""

    reads_each_round = True

    def __init__(
        self,
        budget: PassBudget,
        problem: Problem,
        checkpoint: Checkpoint,
        subset: Subset | None = None,
    ) -> None:
        self._budget, self._problem, self._checkpoint = budget, problem, checkpoint
        self._passes = passes = budget.passes
        self._shared = passes.runner.share((problem, subset))
        self._record, self._requests = "later", 0
        self._most_nodes = max(
            1, passes.runner.task_memory // (PAIR_BYTES * passes.source.shape[1])
        )

    def on_subset(self, problem: Problem, subset: Subset) -> "RowPasses":
        return RowPasses(self._budget, problem, Checkpoint(), subset)

    def blocks(self, nodes: Array) -> list[Array]:
        return np.array_split(nodes, math.ceil(len(nodes) / self._most_nodes)) if len(nodes) else []

    def run(
        self, label: str, jobs: Sequence[BlockJob[Result]], resumable: bool = False
    ) -> list[Result]:
        if not resumable:
            return next(self.run_together(label, [(self, jobs)]))
        results = []
        for k, job in enumerate(jobs):
            # Recorded passes are large. Each group's replace the last one's, whose result is kept.
            name, self._record, self._requests = f"{label}-group-{k}-of-{len(jobs)}", label, 0
            if (states := self._checkpoint.load(name, SolverState)) is None:
                with timeline.stage(1 / (len(jobs) / SOLVE_PORTION - k)):  # an equal part each
                    [[states]] = self.run_together(label, [(self, [job])])
                save_states(self._checkpoint, name, states)
            results.append(states)
        self._record, self._requests = "later", 0
        return results

    def run_together(
        self, label: str, work: Sequence[tuple["RowPasses", Sequence[BlockJob[Result]]]]
    ) -> Iterator[list[Result]]:
        graphs, queue = [graph for graph, _ in work], deque[_Pending]()
        results: list[list[Any]] = [[None] * len(jobs) for _, jobs in work]

        def resume(number: int, position: int, job: SolverCoroutine[Any], answer: Any) -> None:
            try:
                queue.append(_Pending(number, position, job, job.send(answer)))
            except StopIteration as end:
                results[number][position] = end.value

        for number, (graph, jobs) in enumerate(work):
            for position, job in enumerate(jobs):
                resume(number, position, job(NodeSolver(graph._problem, watch=graph._report)), None)
        while queue:
            batch = [queue.popleft() for _ in range(self._room_for(queue))]
            # Only in a fit's own regressions does one residual tell how far they have come.
            with timeline.stage(PASS_PORTION) if self._record == "later" else nullcontext():
                for pending, found in zip(batch, _answers(label, graphs, batch), strict=True):
                    resume(*pending[:3], found and (found, found.scan))
        return iter(results)

    def _room_for(self, queue: Sequence[_Pending]) -> int:
        """How many of the first requests one pass can answer."""
        nodes = np.cumsum([len(pending.request.free) for pending in queue])
        entries = np.cumsum([(pending.request.free**2).sum() for pending in queue])
        return max(1, int(((nodes <= self._most_nodes) & (entries <= HESSIAN_ENTRIES)).sum()))

    def _recall(self, request: DerivativeRequest) -> tuple[str, Derivatives | None]:
        """The name of the next request's record, and the answer if the checkpoint holds it."""
        self._requests += 1
        name = f"{self._record}-pass-{self._requests}"
        return name, saved_answer(self._checkpoint, name, request)

    def _report(self, state: SolverState) -> None:
        objective, residual, n_slopes = state.trace[-1]
        edges, tol = ((n_slopes + 1) // 2,), self._problem.tol
        emit(Event(TITLE, "pass", self._passes.count, None, residual, tol, objective, edges))


def _answers(
    label: str, graphs: list[RowPasses], batch: list[_Pending]
) -> list[Derivatives | None]:
    names, answers = map(
        list, zip(*(graphs[p.number]._recall(p.request) for p in batch), strict=True)
    )
    missing = [k for k, answer in enumerate(answers) if answer is None]
    if missing and not graphs[0]._budget.is_spent:
        requests = [(batch[k].number, batch[k].request) for k in missing]
        sets = [graph._shared for graph in graphs]
        found = graphs[0]._passes.reduce(label, _derivatives, requests, *sets)
        for k, answer in zip(missing, found, strict=True):
            graphs[batch[k].number]._checkpoint.save(names[k], (batch[k].request.block, answer))
            answers[k] = answer
    return answers


def _derivatives(
    slab: Slab, requests: list[tuple[int, DerivativeRequest]], *sets: tuple[Problem, Subset | None]
) -> list[Derivatives]:
    totals = [Derivatives.zeros(request.block, request.free) for _, request in requests]
    for number, (problem, subset) in enumerate(sets):
        own = [k for k, (wanted, _) in enumerate(requests) if wanted == number]
        for tile in Rows.fitted(slab, subset).tiles() if own else ():
            rows = standardised(problem, tile)
            for k in own:
                _, free, scans = request = requests[k][1]
                found, scan = rows.evaluate(*request)
                correlations = scan(np.arange(len(free)), unscreened)[0] if scans else None
                totals[k] += replace(found, correlations=correlations)
    return totals
