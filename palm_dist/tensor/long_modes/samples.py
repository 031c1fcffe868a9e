"""One set of standardised samples that the workers hold, and the tasks that ask about it."""

import itertools
import math
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from palm_dist.arrays import Array
from palm_dist.engine.passes import Passes
from palm_dist.engine.runner import Graph, Runner, Shared
from palm_dist.io.private_api import unpinned_task
from palm_dist.tensor.data.noise import BATCHES, Cut
from palm_dist.tensor.long_modes import scan
from palm_dist.tensor.long_modes.held import Factors, Held
from palm_dist.tensor.long_modes.spectra import Job
from palm_dist.tensor.long_modes.working_set import Entries, SparsePacking, WorkingSet

# A task of a pass covers so many entries, in graphs of at most so many tasks.
TASK_ENTRIES, MOST_TASKS = 2**18, 128
# It also covers this many fibres of the other modes, whose sums it must return.
TASK_SLICES = 256


def compute(runner: Runner, jobs: list[Job]) -> list[Any]:
    """The jobs' results. An argument that several of them take enters the graph once."""
    graph: Graph = {}
    uses = Counter(id(argument) for job in jobs for argument in job.arguments)
    names = {label: runner.name(label) for label in {job.label for job in jobs}}
    references: dict[int, Any] = {}
    keys = [(names[job.label], position) for position, job in enumerate(jobs)]
    for key, (_, function, arguments) in zip(keys, jobs, strict=True):
        for argument in arguments:
            if id(argument) not in references:
                (references[id(argument)],) = runner.references(
                    graph, [argument], uses[id(argument)]
                )
        graph[key] = unpinned_task(key, function, *(references[id(a)] for a in arguments))
    return runner.compute(graph, keys)


@dataclass(frozen=True)
class Samples:
    """`held` is a `Held`. The model's data term is quadratic for `power` 2, and linear for 1."""

    passes: Passes
    held: Shared
    packing: SparsePacking
    count: int
    power: int

    def compute(self, jobs: list[Job]) -> list[Any]:
        return compute(self.passes.runner, jobs)

    @property
    def longest(self) -> int:
        return int(np.argmax(self.packing.sizes))

    def batch_sums(
        self, label: str, factors: Factors, entries: list[Entries], cuts: list[Cut] | None = None
    ) -> list[tuple[Array, Array]]:
        """`Held.products` over all the slices: one pass."""
        longest, jobs = self.longest, []
        (rows, columns), others = entries[longest], entries[:longest] + entries[longest + 1 :]
        size, work = self.packing.sizes[longest], self.count * self.packing.entries
        most = MOST_TASKS // BATCHES if cuts else MOST_TASKS
        tasks = min(most, math.ceil(work / TASK_ENTRIES), math.ceil(size / TASK_SLICES))
        for start, stop in itertools.pairwise(size * task // tasks for task in range(tasks + 1)):
            part = slice(*np.searchsorted(rows, [start, stop]))
            own = Entries(rows[part], columns[part])
            jobs.append(Job(label, _products, (self.held, factors, own, others, cuts, start, stop)))
        self.passes.count += 1
        modes: Any = (zip(*parts, strict=True) for parts in zip(*self.compute(jobs), strict=True))
        return [
            (np.hstack(sums) if k == longest else np.sum(sums, axis=0), np.sum(squares, axis=0))
            for k, (sums, squares) in enumerate(modes)
        ]

    def entries_of_product(self, label: str, factors: Factors, entries: list[Entries]) -> Array:
        """Of each R_(k) Y_(k)ᵀ / n in turn."""
        return np.concatenate([sums[0] for sums, _ in self.batch_sums(label, factors, entries)])

    def gram(self, rows: Array, columns: Array) -> Array:
        """S at these pairs of nodes, which come in the order of their rows."""
        entries = []
        for nodes in self.packing.nodes:
            part = slice(*np.searchsorted(rows, [nodes.start, nodes.stop]))
            entries.append(Entries(rows[part] - nodes.start, columns[part] - nodes.start))
        return self.entries_of_product("gram", None, entries)

    def product(self, working: WorkingSet, point: Array, mode: int | None = None) -> Array:
        """Q(`point`) on the working set; with a `mode`, its tasks are named after it."""
        if self.power == 1:
            return np.zeros(len(working))
        label = "gradient" if mode is None else f"mode{mode}"
        factors = working.factors(working.split(point))
        return working.symmetric(self.entries_of_product(label, factors, working.by_mode))

    def candidates(
        self, working: WorkingSet, gradients: list[scan.Gradient], quotas: Array
    ) -> scan.ScannedPairs:
        """One pass over all the pairs. Each node may bring in `quotas` of them."""
        jobs, offsets = [], []
        for gradient, nodes, (rows, columns) in zip(
            gradients, self.packing.nodes, working.by_mode, strict=True
        ):
            for start, stop in scan.column_blocks(nodes.stop - nodes.start):
                part = slice(*np.searchsorted(rows, [start, stop]))
                block = start, Entries(rows[part], columns[part]), quotas[nodes][start:stop]
                label = f"mode{gradient.mode}_scan"
                jobs.append(Job(label, scan.candidates, (self.held, gradient, *block)))
                offsets.append(nodes.start)
        self.passes.count += 1
        parts = [
            found._replace(rows=found.rows + offset, columns=found.columns + offset)
            for found, offset in zip(self.compute(jobs), offsets, strict=True)
        ]
        return scan.ScannedPairs(*map(np.concatenate, zip(*parts, strict=True)))


def _products(
    held: Held, factors: Factors, own: Entries, others: list[Entries], *rest: Any
) -> list[tuple[Array, Array]]:
    return held.products(factors, [*others[: held.longest], own, *others[held.longest :]], *rest)
