"""The choice between the two shapes of task graph. Both run the same jobs, with one solver."""

from collections.abc import Iterator, Sequence

from palm_dist.engine.passes import Passes
from palm_dist.engine.subsets import Subset
from palm_dist.io.store.checkpoint import Checkpoint
from palm_dist.sqr.design.matrix import Problem
from palm_dist.sqr.schedule.by_nodes import NodeBlocks, block_size
from palm_dist.sqr.schedule.by_rows import RowPasses
from palm_dist.sqr.schedule.jobs import Job
from palm_dist.sqr.solver.problem import Result
from palm_dist.sqr.solver.prox_newton import HESSIAN_ENTRIES

MEMORY_SHARE = 0.45  # of a worker: dask starts to spill at 0.6, and Python itself needs some

# `blocks` cuts nodes into the groups that are solved together, and `run` gives the results of jobs.
# If they are `resumable`, the results are lists of searches, which are worth a checkpoint.
TaskGraph = NodeBlocks | RowPasses


def choose_graph(
    passes: Passes, problem: Problem, checkpoint: Checkpoint, subset: Subset | None = None
) -> TaskGraph:
    """Blocks of nodes if the rows, while they are being prepared, fit the smallest worker."""
    source, margins, runner = passes.source, problem.margins, passes.runner
    n, p = margins.n_rows, source.shape[1]
    sparse = problem.stays_sparse(source.is_sparse)
    prepared = 64 * margins.n_nonzero.sum() if sparse else 8 * n * p
    scratch = 8 * (12 * n + 2 * block_size(n, p) * (n + 2 * p) + HESSIAN_ENTRIES)
    side_by_side = runner.worker_memory // runner.task_memory
    needed = 2 * source.nbytes * n / len(source) + prepared + side_by_side * scratch
    shape = RowPasses if needed > MEMORY_SHARE * runner.worker_memory else NodeBlocks
    return shape(passes, problem, checkpoint, subset)


def run_together(
    label: str, work: Sequence[tuple[TaskGraph, Sequence[Job[Result]]]]
) -> Iterator[list[Result]]:
    """The results of each graph's jobs, with the passes over the data shared between graphs."""
    in_turn = NodeBlocks.run_together(label, [(g, j) for g, j in work if isinstance(g, NodeBlocks)])
    at_once = RowPasses.run_together(label, [(g, j) for g, j in work if isinstance(g, RowPasses)])
    for graph, _ in work:
        yield next(in_turn) if isinstance(graph, NodeBlocks) else at_once.pop(0)
