"""The two shapes of task graph. Both run the same jobs, with the same node solver.

If the rows fit a worker, each task solves a block of nodes and no task talks to another. If not,
the solver runs in the driver, and each of its rounds is a pass over the row chunks.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from palm_dist.arrays import Array
from palm_dist.engine.events import Event, emit
from palm_dist.engine.passes import Passes
from palm_dist.engine.slabs import Slab
from palm_dist.io.checkpoint import Checkpoint
from palm_dist.sqr.regressions import Derivatives, Regressions, Scan
from palm_dist.sqr.rows import SPARSE_BELOW, Problem, Rows, standardised
from palm_dist.sqr.search import Round, Search
from palm_dist.sqr.solver import HESSIAN_ENTRIES, NodeSolver
from palm_dist.sqr.tables import Table, add_up, tiles

JOB = "SQR fit"
MEMORY_SHARE = 0.45  # of a worker: dask starts to spill at 0.6, and Python itself needs some
BLOCK_ENTRIES = 2**22  # in the arrays that a block holds per node and row, or node and column

# Solves one block, given a solver that is bound to the data. It may solve it several times.
Job = Callable[[NodeSolver], list[Search]]


class TaskGraph(Protocol):
    def blocks(self, nodes: Array) -> list[Array]:
        """Cut `nodes` into the groups that are solved together."""

    def run(self, label: str, jobs: Sequence[Job], resumable: bool = False) -> list[list[Search]]:
        """The results of `jobs`. A `resumable` run is one that is worth a checkpoint."""


def choose_graph(passes: Passes, problem: Problem, checkpoint: Checkpoint) -> TaskGraph:
    """Blocks of nodes if the rows, while they are being prepared, fit the smallest worker."""
    source, margins = passes.source, problem.margins
    n, p = source.shape
    sparse = source.is_sparse or margins.density < SPARSE_BELOW
    prepared = 64 * margins.n_nonzero if sparse else 16 * n * p
    scratch = 8 * (12 * n + 2 * _block_size(n, p) * (n + 2 * p) + HESSIAN_ENTRIES)
    side_by_side = passes.runner.worker_memory // passes.runner.task_memory
    needed = 2 * source.nbytes + prepared + side_by_side * scratch
    fits = needed <= MEMORY_SHARE * passes.runner.worker_memory
    return (NodeBlocks if fits else RowPasses)(passes, problem, checkpoint)


class NodeBlocks:
    def __init__(self, passes: Passes, problem: Problem, checkpoint: Checkpoint) -> None:
        self._runner, self._shape, self._checkpoint = passes.runner, passes.source.shape, checkpoint
        self._rows = passes.gather("standardise", _prepare, problem)

    def blocks(self, nodes: Array) -> list[Array]:
        # The cut follows the data alone, so that the number of workers changes no result.
        n, p = self._shape
        seconds = len(nodes) * (1e-7 * n + 5e-8 * p)  # a rough guess, and mostly a low one
        wanted = max(min(8, 2 * math.ceil(seconds / 0.05)) if seconds > 0.004 else 1, seconds / 0.1)
        count = max(min(wanted, len(nodes) / 6), len(nodes) / _block_size(n, p))
        count = min(math.ceil(count), len(nodes))
        return [nodes[k::count].copy() for k in range(count)]  # dealt out, to even the load

    def run(self, label: str, jobs: Sequence[Job], resumable: bool = False) -> list[list[Search]]:
        names, types = [f"{label}-{k}" for k in range(len(jobs))], (Search, Regressions, Round)
        results: list[Any] = [
            self._checkpoint.load(name, types) if resumable else None for name in names
        ]
        missing = [k for k, result in enumerate(results) if result is None]
        done = len(jobs) - len(missing)

        def finished(position: int, searches: list[Search]) -> None:
            nonlocal done
            results[missing[position]], done = searches, done + 1
            if resumable and searches[-1].converged.all():
                self._checkpoint.save(names[missing[position]], searches)
            if resumable:
                emit(Event(JOB, "node block", done, len(jobs)))

        self._runner.map(label, _run, [jobs[k] for k in missing], self._rows, on_result=finished)
        return results


class RowPasses:
    """The solver is deterministic, so a resumed fit replays the recorded passes without data."""

    def __init__(self, passes: Passes, problem: Problem, checkpoint: Checkpoint) -> None:
        self._passes, self._problem, self._checkpoint = passes, problem, checkpoint
        self._shared = passes.runner.share(problem)
        self._rounds = 0

    def blocks(self, nodes: Array) -> list[Array]:
        # A worker holds a few tasks' gradients, of p numbers per node, while the tree adds them.
        size = max(1, self._passes.runner.task_memory // (250 * self._passes.source.shape[1]))
        return np.array_split(nodes, math.ceil(len(nodes) / size)) if len(nodes) else []

    def run(self, label: str, jobs: Sequence[Job], resumable: bool = False) -> list[list[Search]]:
        solver = NodeSolver(self._problem, self._evaluate, watch=self._report)
        return [job(solver) for job in jobs]

    def _evaluate(self, block: Regressions, free: Array, scans: bool) -> tuple[Derivatives, Scan]:
        self._rounds += 1
        name = f"pass-{self._rounds}"
        saved = self._checkpoint.load(name, (Regressions, Derivatives))
        if saved and _same_request(saved[0], block) and np.array_equal(saved[1].free, free):
            found = saved[1]
        else:
            found = self._passes.reduce("newton", _derivatives, self._shared, block, free, scans)
            self._checkpoint.save(name, (block, found))
        return found, lambda which: found.correlations[which]

    def _report(self, search: Search) -> None:
        objective, residual, n_slopes = search.trace[-1]
        edges, tol = ((n_slopes + 1) // 2,), self._problem.tol
        emit(Event(JOB, "pass", self._passes.count, None, residual, tol, objective, edges))


def _block_size(n: int, p: int) -> int:
    return max(8, min(256, BLOCK_ENTRIES // (n + 2 * p)))


def _prepare(values: Table, problem: Problem) -> Rows:
    return standardised(problem, tiles(values))


def _run(job: Job, rows: Rows) -> list[Search]:
    return job(NodeSolver(rows.problem, rows.evaluate))


def _derivatives(slab: Slab, problem: Problem, block: Regressions, free: Array, scans: bool) -> Any:
    def share(tile: Table) -> Derivatives:
        found, scan = standardised(problem, [tile]).evaluate(block, free, scans)
        return replace(found, correlations=scan(np.arange(len(free)))) if scans else found

    return add_up(map(share, tiles(slab.values)))


def _same_request(left: Regressions, right: Regressions) -> bool:
    return (
        np.array_equal(left.nodes, right.nodes)
        and np.array_equal(left.members, right.members)
        and np.allclose(left.values, right.values, rtol=1e-12, atol=1e-12)
    )
