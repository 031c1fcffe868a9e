"""The choice between the two shapes of task graph."""

from palm_dist.io.store.checkpoint import Checkpoint
from palm_dist.sqr.schedule.by_nodes import NodeBlocks, block_size
from palm_dist.sqr.schedule.by_rows import RowPasses
from palm_dist.sqr.schedule.task_graph import MEMORY_SHARE, PassBudget, TaskGraph
from palm_dist.sqr.solver.problem import Problem
from palm_dist.sqr.solver.prox_newton import HESSIAN_ENTRIES

SPARSE_ENTRY_BYTES = 64  # a non-zero, by rows and by columns, and while it is being converted
ROW_VECTORS = 12  # that a kernel holds for one node: predictors, tabulated moments and buffers


def choose_graph(budget: PassBudget, problem: Problem, checkpoint: Checkpoint) -> TaskGraph:
    """Blocks of nodes if the rows, while they are being prepared, fit the smallest worker."""
    source, margins, runner = budget.passes.source, problem.margins, budget.passes.runner
    n, p = source.shape
    sparse = problem.stays_sparse(source.is_sparse)
    prepared = SPARSE_ENTRY_BYTES * margins.n_nonzero.sum() if sparse else 8 * n * p
    prepared += (SPARSE_ENTRY_BYTES if sparse else 8) * n * problem.n_covariates
    scratch = 8 * (ROW_VECTORS * n + 2 * block_size(n, p) * (n + 2 * p) + HESSIAN_ENTRIES)
    side_by_side = runner.worker_memory // runner.task_memory
    needed = 2 * budget.passes.nbytes + prepared + problem.extra_bytes + side_by_side * scratch
    if needed > MEMORY_SHARE * runner.worker_memory:
        return RowPasses(budget, problem, checkpoint)
    return NodeBlocks(budget.passes, problem)
