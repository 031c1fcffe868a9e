"""One set of standardised samples, and the passes that a solver on a working set asks for."""

from abc import ABC, abstractmethod
from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from palm_dist.arrays import Array
from palm_dist.engine.passes import Passes, add_tree
from palm_dist.engine.runner import Graph, Runner
from palm_dist.engine.subsets import Subset
from palm_dist.io.private_api import unpinned_task
from palm_dist.tensor.data.noise import Cut
from palm_dist.tensor.data.series import Probes
from palm_dist.tensor.long_modes.passes import scan
from palm_dist.tensor.long_modes.passes.slices import Factors
from palm_dist.tensor.long_modes.spectra import Job
from palm_dist.tensor.long_modes.working_set import Entries, SparsePacking, WorkingSet


class Moments(NamedTuple):
    """So many samples: their mean, which broadcasts, and the diagonals of their Gram matrices."""

    samples: int
    mean: Any
    squares: list[Array]


def compute(runner: Runner, jobs: list[Job]) -> list[Any]:
    return runner.compute(*_graph(runner, jobs))


def summed(runner: Runner, jobs: list[Job]) -> Any:
    """The sum of the jobs' results, always in the same order."""
    graph, keys = _graph(runner, jobs)
    total = add_tree(runner, graph, keys, jobs[0].label)
    return runner.compute(graph, [total], min(len(jobs), runner.threads))[0]


def _graph(runner: Runner, jobs: list[Job]) -> tuple[Graph, list[Any]]:
    """An argument that several jobs take enters it once."""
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
    return graph, keys


@dataclass(frozen=True)
class Samples(ABC):
    """The model's data term is quadratic for `power` 2, and linear for 1."""

    passes: Passes
    packing: SparsePacking
    count: int
    power: int

    def compute(self, jobs: list[Job]) -> list[Any]:
        return compute(self.passes.runner, jobs)

    @abstractmethod
    def held_out(self, whole: Any, rows: Subset, average: Array, gain: float) -> Self:
        """Other `rows` of the `whole` set, less this set's `average` and times `gain`."""

    @abstractmethod
    def batch_sums(
        self, label: str, factors: Factors, entries: list[Entries], cuts: list[Cut] | None = None
    ) -> list[tuple[Array, Array]]:
        """`Slices.products` over all the slices: one pass."""

    @abstractmethod
    def probes(self, factors: Factors) -> Probes: ...

    @abstractmethod
    def _tile_entries(self) -> int:
        """How large a tile of a scan may be."""

    @abstractmethod
    def _scanned(self, blocks: list[list[scan.Block]]) -> list[scan.ScannedPairs]:
        """For each block of each mode in turn."""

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

    def quadratic_form(self, point: Any) -> float:
        """Σ ⟨Y, ΩY⟩ / n over the samples."""
        working = WorkingSet.of(self.packing, point)
        vector = working.vector(point)
        if self.power == 1:
            return float(vector @ self.gram(working.rows, working.columns))
        return float(vector @ self.product(working, vector))

    def score_sums(self, point: Any) -> list[Array]:
        """Like `scales.score_sums`, over n. With M = R_(k) Y_(k)ᵀ, one pass gives them all."""
        working, factors = WorkingSet.of(self.packing, point), self.packing.split(point)
        whole = [Cut(0, np.array([0, self.count]))] * len(factors)
        found = self.batch_sums("scales", factors, working.by_mode, whole)
        products = np.concatenate([sums[0] for sums, _ in found])
        terms = [products[working.diagonal]]
        if self.power == 1:
            terms.append(self.gram(*[np.arange(len(working.diagonal))] * 2))
        else:  # a slice's sum of Y ∘ ΩY is that of R², but for the mode's own factor
            turned = working.matrix(working.vector(point) * (products[working.mirror] - products))
            terms.insert(0, np.concatenate([s for _, s in found]) + turned.sum(axis=1))
        return [np.array(terms)[:, nodes] for nodes in self.packing.nodes]

    def candidates(
        self, working: WorkingSet, gradients: list[scan.Gradient], quotas: Array
    ) -> scan.ScannedPairs:
        """One pass over all the pairs. Each node may bring in `quotas` of them."""
        blocks, offsets = [list[scan.Block]() for _ in gradients], []
        for gradient, nodes, (rows, columns), ours in zip(
            gradients, self.packing.nodes, working.by_mode, blocks, strict=True
        ):
            for start, stop in scan.column_blocks(nodes.stop - nodes.start, self._tile_entries()):
                part = slice(*np.searchsorted(rows, [start, stop]))
                members = Entries(rows[part], columns[part])
                ours.append(scan.Block(gradient, start, members, quotas[nodes][start:stop]))
                offsets.append(nodes.start)
        parts = [
            found._replace(rows=found.rows + offset, columns=found.columns + offset)
            for found, offset in zip(self._scanned(blocks), offsets, strict=True)
        ]
        return scan.ScannedPairs(*map(np.concatenate, zip(*parts, strict=True)))
