"""For rows that fit no worker: the solvers run in the driver, and each round is a pass.

One pass answers the requests of as many jobs as memory allows, on whichever rows each fits.
"""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from palm_dist.arrays import Array
from palm_dist.engine.passes import Passes
from palm_dist.engine.slabs import Slab
from palm_dist.engine.subsets import Subset
from palm_dist.io.store.checkpoint import Checkpoint
from palm_dist.progress.events import Event, emit
from palm_dist.sqr.design.matrix import Problem, standardised
from palm_dist.sqr.design.tiles import tiles
from palm_dist.sqr.schedule.jobs import TITLE, Job, save_searches, saved_searches
from palm_dist.sqr.solver.problem import Asking, Derivatives, Regressions, Request, Result
from palm_dist.sqr.solver.prox_newton import HESSIAN_ENTRIES, NodeSolver
from palm_dist.sqr.solver.state import Search


class _Pending(NamedTuple):
    """Job `position` of graph `number`, which waits for the answer to `request`."""

    number: int
    position: int
    job: Asking[Any]
    request: Request


class RowPasses:
    """The solver is deterministic, so a resumed fit replays the recorded passes without data."""

    def __init__(
        self, passes: Passes, problem: Problem, checkpoint: Checkpoint, subset: Subset | None
    ) -> None:
        self._passes, self._problem, self._checkpoint = passes, problem, checkpoint
        self._shared = passes.runner.share((problem, subset))
        self._record, self._requests = "later", 0
        # A worker holds a few tasks' gradients, of p numbers per node, while the tree adds them.
        self._most_nodes = max(1, passes.runner.task_memory // (250 * passes.source.shape[1]))

    def blocks(self, nodes: Array) -> list[Array]:
        return np.array_split(nodes, math.ceil(len(nodes) / self._most_nodes)) if len(nodes) else []

    def run(self, label: str, jobs: Sequence[Job[Result]], resumable: bool = False) -> list[Result]:
        if not resumable:
            return self.run_together(label, [(self, jobs)])[0]
        results = []
        for k, job in enumerate(jobs):
            # Recorded passes are large. Each group's replace the last one's, whose result is kept.
            name, self._record, self._requests = f"{label}-group-{k}-of-{len(jobs)}", label, 0
            if (searches := saved_searches(self._checkpoint, name)) is None:
                [[searches]] = self.run_together(label, [(self, [job])])
                save_searches(self._checkpoint, name, searches)
            results.append(searches)
        self._record, self._requests = "later", 0
        return results

    @staticmethod
    def run_together(
        label: str, work: Sequence[tuple["RowPasses", Sequence[Job[Result]]]]
    ) -> list[list[Result]]:
        graphs, queue = [graph for graph, _ in work], deque[_Pending]()
        results: list[list[Any]] = [[None] * len(jobs) for _, jobs in work]

        def resume(number: int, position: int, job: Asking[Any], answer: Any) -> None:
            try:
                queue.append(_Pending(number, position, job, job.send(answer)))
            except StopIteration as end:
                results[number][position] = end.value

        for number, (graph, jobs) in enumerate(work):
            for position, job in enumerate(jobs):
                resume(number, position, job(NodeSolver(graph._problem, watch=graph._report)), None)
        while queue:
            batch = [queue.popleft() for _ in range(graphs[0]._room_for(queue))]
            for pending, found in zip(batch, _answers(label, graphs, batch), strict=True):
                resume(*pending[:3], (found, found.scan))
        return results

    def _room_for(self, queue: Sequence[_Pending]) -> int:
        """How many of the first requests one pass can answer."""
        nodes = np.cumsum([len(pending.request.free) for pending in queue])
        entries = np.cumsum([(pending.request.free**2).sum() for pending in queue])
        return max(1, int(((nodes <= self._most_nodes) & (entries <= HESSIAN_ENTRIES)).sum()))

    def _recall(self, request: Request) -> tuple[str, Derivatives | None]:
        """The name of the next request's record, and the answer if the checkpoint holds it."""
        self._requests += 1
        name = f"{self._record}-pass-{self._requests}"
        saved = self._checkpoint.load(name, (Regressions, Derivatives))
        return name, saved[1] if saved and _is_same(request, *saved) else None

    def _report(self, search: Search) -> None:
        objective, residual, n_slopes = search.trace[-1]
        edges, tol = ((n_slopes + 1) // 2,), self._problem.tol
        emit(Event(TITLE, "pass", self._passes.count, None, residual, tol, objective, edges))


def _answers(label: str, graphs: list[RowPasses], batch: list[_Pending]) -> list[Derivatives]:
    names, answers = map(
        list, zip(*(graphs[p.number]._recall(p.request) for p in batch), strict=True)
    )
    if missing := [k for k, answer in enumerate(answers) if answer is None]:
        requests = [(batch[k].number, batch[k].request) for k in missing]
        sets = [graph._shared for graph in graphs]
        found = graphs[0]._passes.reduce(label, _derivatives, requests, *sets)
        for k, answer in zip(missing, found, strict=True):
            graphs[batch[k].number]._checkpoint.save(names[k], (batch[k].request.block, answer))
            answers[k] = answer
    return answers


def _derivatives(
    slab: Slab, requests: list[tuple[int, Request]], *sets: tuple[Problem, Subset | None]
) -> list[Derivatives]:
    totals = [Derivatives.zeros(request.block, request.free) for _, request in requests]
    for number, (problem, subset) in enumerate(sets):
        own = [k for k, (wanted, _) in enumerate(requests) if wanted == number]
        for tile in tiles(slab.take(subset).values) if own else ():
            rows = standardised(problem, tile)
            for k in own:
                _, free, scans = request = requests[k][1]
                found, scan = rows.evaluate(*request)
                correlations = scan(np.arange(len(free))) if scans else None
                totals[k] += replace(found, correlations=correlations)
    return totals


def _is_same(request: Request, block: Regressions, found: Derivatives) -> bool:
    return (
        np.array_equal(request.block.nodes, block.nodes)
        and np.array_equal(request.block.members, block.members)
        and np.array_equal(request.free, found.free)
        and np.allclose(request.block.values, block.values, rtol=1e-12, atol=1e-12)
    )
