"""For the Gaussian family: the rows are read into a Gram matrix, whose tiles the workers keep.

If a worker can hold them all, each task solves a block of nodes. If not, the solver runs in the
driver, and sends its slopes to the tiles, which return the working sets' entries and the violators.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from palm_dist.arrays import Array
from palm_dist.engine.passes import Passes
from palm_dist.engine.runner import Runner, Shared
from palm_dist.engine.slabs import Slab
from palm_dist.engine.subsets import Subset
from palm_dist.sqr.design.gram import GramDesign, Tile
from palm_dist.sqr.schedule.by_nodes import BLOCK_ENTRIES, dealt, run_blocks, search_reporter
from palm_dist.sqr.schedule.task_graph import MEMORY_SHARE, BlockJob
from palm_dist.sqr.solver.problem import LEAST_UNEXPLAINED, Problem, Result
from palm_dist.sqr.solver.prox_newton import NodeSolver
from palm_dist.sqr.table.products import Products, mirrored, precision_for
from palm_dist.sqr.table.rows import Rows

TILE_BYTES = 2**27
TILES_IN_A_TASK = 8  # the partial sums that wait for each other, and the rows that they are of
NODES_IN_A_BLOCK = 512  # their work then outweighs Python's


class GramTiles:
    """A search has many subsets, whose matrices come and go."""

    reads_each_round = False

    def __init__(self, passes: Passes, problem: Problem, subset: Subset | None = None) -> None:
        self._passes, self._problem, self._subset = passes, problem, subset
        runner, p = passes.runner, passes.source.shape[1]
        self._dtype = precision_for(len(passes.source), p, problem.tol)
        self._bytes: int = np.dtype(self._dtype).itemsize * p**2
        count = math.ceil(self._bytes / min(TILE_BYTES, runner.task_memory / TILES_IN_A_TASK))
        self._columns = [slice(k * p // count, (k + 1) * p // count) for k in range(min(count, p))]
        self._tiles: list[Shared] = []

    @property
    def fits(self) -> bool:
        """Whether the workers have room for the matrix, and for a subset's beside it."""
        runner = self._passes.runner
        return 2 * self._bytes <= MEMORY_SHARE * runner.workers * runner.worker_memory

    def on_subset(self, problem: Problem, subset: Subset) -> "GramTiles":
        return GramTiles(self._passes, problem, subset)

    def blocks(self, nodes: Array) -> list[Array]:
        scanned = max(1, BLOCK_ENTRIES // self._columns[0].stop)
        size = min(scanned, NODES_IN_A_BLOCK) if self._fits_a_worker else scanned
        return dealt(nodes, math.ceil(len(nodes) / size))

    def run(
        self, label: str, jobs: Sequence[BlockJob[Result]], resumable: bool = False
    ) -> list[Result]:
        solve = partial(self._solve, label)
        return run_blocks(label, jobs, solve, self._passes.checkpoint if resumable else None)

    def run_together(
        self, label: str, work: Sequence[tuple["GramTiles", Sequence[BlockJob[Result]]]]
    ) -> Iterator[list[Result]]:
        report = search_reporter(sum(len(jobs) for _, jobs in work))
        for graph, jobs in work:
            yield graph._solve(label, jobs, report)

    @property
    def _fits_a_worker(self) -> bool:
        return 2 * self._bytes <= MEMORY_SHARE * self._passes.runner.worker_memory

    def _solve(
        self, label: str, jobs: Sequence[BlockJob[Result]], report: Callable[[int, Any], None]
    ) -> list[Result]:
        runner, results = self._passes.runner, list[Result]()
        if not jobs:
            return results
        if self._subset is None and not self._tiles:
            self._tiles = self._read()
        with runner.scope():
            tiles = self._tiles or self._read()
            if self._fits_a_worker:
                return runner.map(label, _run, jobs, self._problem, *tiles, on_result=report)
            design = GramDesign(self._problem, partial(_as_tasks, runner, label, tiles))
            for position, job in enumerate(jobs):
                results.append(design.answer(job(NodeSolver(self._problem))))
                report(position, results[-1])
        return results

    def _read(self) -> list[Shared]:
        """One pass for each tile. Its part above the diagonal is in the tiles before it."""
        margins, removed, runner = self._problem.margins, self._problem.removed, self._passes.runner
        fitted = np.zeros((1, len(margins.mean))) if removed is None else removed.copy()
        # A column that the design explains entirely keeps a little variance, so its a stays finite.
        floors = LEAST_UNEXPLAINED * np.square(fitted * margins.inverse_std).sum(axis=0)
        fitted[0] += margins.mean
        products = runner.share(Products(fitted, margins.inverse_std, self._dtype))
        tiles: list[Shared] = []
        for columns in self._columns:
            above = [runner.deferred("gram-mirror", _rows_of, tile, columns) for tile in tiles]
            arguments = "gram", _products, products, self._subset, columns
            last = margins.n_rows, floors[columns], *above
            tiles.append(self._passes.kept_sum(*arguments, finish=_tile, finish_arguments=last))
        return tiles


def _products(slab: Slab, products: Products, subset: Subset | None, columns: slice) -> Array:
    return products.of(Rows.fitted(slab, subset), columns)


def _rows_of(tile: Tile, rows: slice) -> Array:
    return tile.entries[rows]


def _tile(sums: Array, n: int, floors: Array, *above: Array) -> Tile:
    width = len(sums)
    means = sums / n
    own = mirrored(means[:, :width])
    np.fill_diagonal(own, np.maximum(own.diagonal(), floors))
    blocks = [*(block.T for block in above), own, means[:, width:].T]
    entries = np.empty((sum(map(len, blocks)), width), sums.dtype)
    return Tile(sum(block.shape[1] for block in above), np.concatenate(blocks, out=entries))


def _run(job: BlockJob[Result], problem: Problem, *tiles: Tile) -> Result:
    design = GramDesign(problem, lambda function: list(map(function, tiles)))
    return design.answer(job(NodeSolver(problem)))


def _as_tasks(
    runner: Runner, label: str, tiles: list[Shared], function: Callable[[Tile], Any]
) -> list[Any]:
    return runner.values([runner.deferred(label, function, tile) for tile in tiles])
