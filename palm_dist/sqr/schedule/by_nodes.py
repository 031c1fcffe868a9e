"""For rows that fit a worker: each task solves a block of nodes, and no task talks to another."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from palm_dist.arrays import Array
from palm_dist.engine.passes import Passes
from palm_dist.engine.runner import Shared
from palm_dist.engine.slabs import Slab
from palm_dist.engine.subsets import Subset
from palm_dist.io.store.checkpoint import Checkpoint
from palm_dist.progress import timeline
from palm_dist.progress.events import Event, emit
from palm_dist.sqr.design.matrix import PortableDesign
from palm_dist.sqr.schedule.snapshots import save_states
from palm_dist.sqr.schedule.task_graph import SOLVE_PORTION, TITLE, BlockJob
from palm_dist.sqr.solver.problem import Problem, Result
from palm_dist.sqr.solver.prox_newton import NodeSolver
from palm_dist.sqr.solver.state import SolverState
from palm_dist.sqr.table.rows import Rows

BLOCK_ENTRIES = 2**22  # in the arrays that a block holds per node and row, or node and column
SECONDS_PER_COLUMN = 5e-8  # of a node, beside `Problem.seconds_per_row`
# A task is long beside dask's overhead, and has enough nodes to share the solver's own.
TASK_SECONDS, UNSPLIT_SECONDS, FEWEST_NODES = 0.125, 0.008, 6
FETCHED_BYTES = 256 * 2**20  # one pass fetches as many subsets as fit in this

Report = Callable[[int, Any], None]  # is told of each job that ends: its position and its result


class NodeBlocks:
    """All the rows stay on the workers. A search has many subsets, which come and go."""

    reads_each_round = False

    def __init__(self, passes: Passes, problem: Problem, subset: Subset | None = None) -> None:
        self._passes, self._problem = passes, problem
        self._subset = subset
        self._rows = passes.gather("rows", _portable, problem) if subset is None else None

    def on_subset(self, problem: Problem, subset: Subset) -> "NodeBlocks":
        return NodeBlocks(self._passes, problem, subset)

    def blocks(self, nodes: Array) -> list[Array]:
        # The cut follows the data alone, so that the number of workers changes no result.
        n, p = self._problem.margins.n_rows, self._passes.source.shape[1]
        seconds = len(nodes) * (self._problem.seconds_per_row * n + SECONDS_PER_COLUMN * p)
        wanted = 2 * math.ceil(seconds / (2 * TASK_SECONDS)) if seconds > UNSPLIT_SECONDS else 1
        count = max(min(wanted, len(nodes) / FEWEST_NODES), len(nodes) / block_size(n, p))
        return dealt(nodes, min(math.ceil(count), len(nodes)))

    def run(
        self, label: str, jobs: Sequence[BlockJob[Result]], resumable: bool = False
    ) -> list[Result]:
        """The results of `jobs` on all the rows."""

        def solve(left: Sequence[BlockJob[Result]], report: Report) -> list[Result]:
            return self._passes.runner.map(label, _run, left, self._rows, on_result=report)

        return run_blocks(label, jobs, solve, self._passes.checkpoint if resumable else None)

    def run_together(
        self, label: str, work: Sequence[tuple["NodeBlocks", Sequence[BlockJob[Result]]]]
    ) -> Iterator[list[Result]]:
        """Each graph's jobs in turn. A subset travels with them, so workers hold one at a time."""
        passes = self._passes
        waiting = [graph._subset for graph, _ in work if graph._subset is not None]
        largest = max((subset.size for subset in waiting), default=1)
        at_once = max(1, FETCHED_BYTES * len(passes.source) // (largest * passes.nbytes))
        fetched: list[tuple[Rows, ...]] = []
        report = search_reporter(sum(len(jobs) for _, jobs in work))
        for graph, jobs in work:
            rows: Shared | PortableDesign | None = graph._rows
            if rows is None:
                if not fetched:
                    by_slab = passes.map("subsets", _select_each, waiting[:at_once])
                    fetched, waiting = list(zip(*by_slab, strict=True)), waiting[at_once:]
                    del by_slab
                rows = PortableDesign(fetched.pop(0), graph._problem)
            yield passes.runner.map(label, _run, jobs, rows, on_result=report)


def run_blocks(
    label: str,
    jobs: Sequence[BlockJob[Result]],
    solve: Callable[[Sequence[BlockJob[Result]], Report], list[Result]],
    checkpoint: Checkpoint | None,
) -> list[Result]:
    """`solve` those of the `jobs` whose states the `checkpoint` lacks, and save each as it ends."""
    names = [f"{label}-block-{k}-of-{len(jobs)}" for k in range(len(jobs))]
    results: list[Any] = [checkpoint and checkpoint.load(name, SolverState) for name in names]
    missing = [k for k, result in enumerate(results) if result is None]
    done = len(jobs) - len(missing)

    def finished(position: int, states: Any) -> None:
        nonlocal done
        results[missing[position]], done = states, done + 1
        if checkpoint:
            save_states(checkpoint, names[missing[position]], states)
            emit(Event(TITLE, "node block", done, len(jobs)))
        timeline.reach(done / len(jobs))

    with timeline.stage(SOLVE_PORTION if checkpoint else 0.4):
        solve([jobs[k] for k in missing], finished)
    return results


def search_reporter(total: int) -> Report:
    done = itertools.count(1)

    def report(*_: Any) -> None:
        count = next(done)
        with timeline.stage(1 / (total / SOLVE_PORTION - count + 1)):  # an equal part each
            emit(Event("α search", "node block", count, total))

    return report


def dealt(nodes: Array, count: int) -> list[Array]:
    """Like cards, to even the load."""
    return [nodes[k::count].copy() for k in range(count)]


def block_size(n: int, p: int) -> int:
    return max(8, min(256, BLOCK_ENTRIES // (n + 2 * p)))


def _select_each(slab: Slab, subsets: list[Subset]) -> list[Rows]:
    return [Rows.fitted(slab, subset) for subset in subsets]


def _portable(slabs: list[Slab], problem: Problem) -> PortableDesign:
    return PortableDesign([Rows.fitted(slab) for slab in slabs], problem)


def _run(job: BlockJob[Result], portable: PortableDesign) -> Result:
    rows = portable.laid_out()
    return rows.answer(job(NodeSolver(rows.problem)))
