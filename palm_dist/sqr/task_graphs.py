"""The two shapes of task graph. Both run the same jobs, with the same node solver.

If the rows fit a worker, each task solves a block of nodes and no task talks to another. If not,
the solver runs in the driver, and each of its rounds is a pass over the row chunks.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Protocol, TypeVar

import numpy as np

from palm_dist.arrays import Array
from palm_dist.engine.events import Event, emit
from palm_dist.engine.passes import Passes
from palm_dist.engine.runner import Runner, Shared
from palm_dist.engine.slabs import Slab
from palm_dist.io.checkpoint import Checkpoint
from palm_dist.selection.path import Rows as Subset
from palm_dist.sqr.regressions import Derivatives, Regressions, Scan
from palm_dist.sqr.rows import Problem, TravellingRows, standardised
from palm_dist.sqr.search import Round, Search
from palm_dist.sqr.solver import HESSIAN_ENTRIES, NodeSolver
from palm_dist.sqr.tables import select
from palm_dist.sqr.tiles import tiles

JOB = "SQR fit"
MEMORY_SHARE = 0.45  # of a worker: dask starts to spill at 0.6, and Python itself needs some
BLOCK_ENTRIES = 2**22  # in the arrays that a block holds per node and row, or node and column

Result = TypeVar("Result")
# Works on one block of nodes, given a solver that is bound to the data.
Job = Callable[[NodeSolver], Result]


class TaskGraph(Protocol):
    def blocks(self, nodes: Array) -> list[Array]:
        """Cut `nodes` into the groups that are solved together."""

    def run(self, label: str, jobs: Sequence[Job[Result]], resumable: bool = False) -> list[Result]:
        """The results of `jobs`. If `resumable`, they are lists of searches, worth a checkpoint."""


def choose_graph(
    passes: Passes, problem: Problem, checkpoint: Checkpoint, subset: Subset | None = None
) -> TaskGraph:
    """Blocks of nodes if the rows, while they are being prepared, fit the smallest worker."""
    source, margins, runner = passes.source, problem.margins, passes.runner
    n, p = margins.n_rows, source.shape[1]
    sparse = problem.stays_sparse(source.is_sparse)
    prepared = 64 * margins.n_nonzero.sum() if sparse else 8 * n * p
    scratch = 8 * (12 * n + 2 * _block_size(n, p) * (n + 2 * p) + HESSIAN_ENTRIES)
    side_by_side = runner.worker_memory // runner.task_memory
    needed = 2 * source.nbytes * n / len(source) + prepared + side_by_side * scratch
    if needed > MEMORY_SHARE * runner.worker_memory:
        return RowPasses(passes, problem, checkpoint, subset)
    rows: Shared | TravellingRows
    if subset is None:
        rows = passes.gather("rows", TravellingRows, problem)
    else:  # a search has many subsets; each travels with its graph, so workers hold one at a time
        rows = TravellingRows(passes.map("subset", select, subset), problem)
    return NodeBlocks(runner, rows, (n, p), checkpoint)


class NodeBlocks:
    def __init__(
        self,
        runner: Runner,
        rows: Shared | TravellingRows,
        shape: tuple[int, int],
        checkpoint: Checkpoint,
    ) -> None:
        self._runner, self._rows, self._shape, self._checkpoint = runner, rows, shape, checkpoint

    def blocks(self, nodes: Array) -> list[Array]:
        # The cut follows the data alone, so that the number of workers changes no result.
        n, p = self._shape
        seconds = len(nodes) * (1e-7 * n + 5e-8 * p)  # a rough guess, and mostly a low one
        wanted = 2 * math.ceil(seconds / 0.25) if seconds > 0.004 else 1
        count = max(min(wanted, len(nodes) / 6), len(nodes) / _block_size(n, p))
        count = min(math.ceil(count), len(nodes))
        return [nodes[k::count].copy() for k in range(count)]  # dealt out, to even the load

    def run(self, label: str, jobs: Sequence[Job[Result]], resumable: bool = False) -> list[Result]:
        names = [f"{label}-block-{k}-of-{len(jobs)}" for k in range(len(jobs))]
        results: list[Any] = [
            _saved_job(self._checkpoint, name) if resumable else None for name in names
        ]
        missing = [k for k, result in enumerate(results) if result is None]
        done = len(jobs) - len(missing)

        def finished(position: int, searches: Any) -> None:
            nonlocal done
            results[missing[position]], done = searches, done + 1
            if resumable:
                _save_job(self._checkpoint, names[missing[position]], searches)
                emit(Event(JOB, "node block", done, len(jobs)))

        self._runner.map(label, _run, [jobs[k] for k in missing], self._rows, on_result=finished)
        return results


class RowPasses:
    """The solver is deterministic, so a resumed fit replays the recorded passes without data."""

    def __init__(
        self, passes: Passes, problem: Problem, checkpoint: Checkpoint, subset: Subset | None
    ) -> None:
        self._passes, self._problem, self._checkpoint = passes, problem, checkpoint
        self._shared = passes.runner.share((problem, subset))
        self._record, self._rounds = "later", 0

    def blocks(self, nodes: Array) -> list[Array]:
        # A worker holds a few tasks' gradients, of p numbers per node, while the tree adds them.
        size = max(1, self._passes.runner.task_memory // (250 * self._passes.source.shape[1]))
        return np.array_split(nodes, math.ceil(len(nodes) / size)) if len(nodes) else []

    def run(self, label: str, jobs: Sequence[Job[Result]], resumable: bool = False) -> list[Result]:
        solver = NodeSolver(self._problem, self._evaluate, watch=self._report)
        if not resumable:
            return [job(solver) for job in jobs]
        results = []
        for k, job in enumerate(jobs):
            # Recorded passes are large. Each group's replace the last one's, whose result is kept.
            name, self._record, self._rounds = f"{label}-group-{k}-of-{len(jobs)}", label, 0
            if (searches := _saved_job(self._checkpoint, name)) is None:
                searches = job(solver)
                _save_job(self._checkpoint, name, searches)
            results.append(searches)
        self._record, self._rounds = "later", 0
        return results

    def _evaluate(self, block: Regressions, free: Array, scans: bool) -> tuple[Derivatives, Scan]:
        self._rounds += 1
        name = f"{self._record}-pass-{self._rounds}"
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


def _saved_job(checkpoint: Checkpoint, name: str) -> Any:
    return checkpoint.load(name, (Search, Regressions, Round))


def _save_job(checkpoint: Checkpoint, name: str, searches: Any) -> None:
    if searches[-1].converged.all():  # the others may get further with a larger `max_passes`
        checkpoint.save(name, searches)


def _block_size(n: int, p: int) -> int:
    return max(8, min(256, BLOCK_ENTRIES // (n + 2 * p)))


def _run(job: Job[Result], travelling: TravellingRows) -> Result:
    rows = travelling.laid_out()
    return job(NodeSolver(rows.problem, rows.evaluate))


def _derivatives(
    slab: Slab, data: tuple[Problem, Subset | None], block: Regressions, free: Array, scans: bool
) -> Derivatives:
    (problem, subset), total = data, Derivatives.zeros(block, free)
    for tile in tiles(select(slab, subset)):
        found, scan = standardised(problem, [tile]).evaluate(block, free, scans)
        total += replace(found, correlations=scan(np.arange(len(free)))) if scans else found
    return total


def _same_request(left: Regressions, right: Regressions) -> bool:
    return (
        np.array_equal(left.nodes, right.nodes)
        and np.array_equal(left.members, right.members)
        and np.allclose(left.values, right.values, rtol=1e-12, atol=1e-12)
    )
