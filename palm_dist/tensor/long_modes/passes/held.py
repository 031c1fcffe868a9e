"""Samples that every worker holds: each task of a pass takes some slices of the longest mode."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from dask.task_spec import Task

from palm_dist.arrays import Array
from palm_dist.engine.passes import Passes
from palm_dist.engine.runner import Runner, Shared
from palm_dist.engine.slabs import Slab
from palm_dist.engine.subsets import Subset
from palm_dist.io.source import Source
from palm_dist.tensor.data.mean import Mean
from palm_dist.tensor.data.noise import BATCHES, Cut
from palm_dist.tensor.data.series import Probes, probed_entries
from palm_dist.tensor.long_modes.passes import scan
from palm_dist.tensor.long_modes.passes.samples import Moments, Samples
from palm_dist.tensor.long_modes.passes.slices import Factors, Slices
from palm_dist.tensor.long_modes.spectra import Job
from palm_dist.tensor.long_modes.working_set import Entries, SparsePacking

# A task of a pass covers so many entries, in graphs of at most so many tasks.
TASK_ENTRIES, MOST_TASKS = 2**18, 128
# It also covers this many fibres of the other modes, whose sums it must return.
TASK_SLICES = 256


def held_memory(source: Source, subsets: int) -> int:
    """The slabs, each set in double precision, and the mean; and the tiles of a scan."""
    sample, longest = math.prod(source.shape[1:]), max(source.shape[1:])
    data = (source.dtype.itemsize + 8 * (1 + 2 * bool(subsets) + subsets)) * len(source) * sample
    return data + 8 * sample * (len(source) > 1) + 16 * min(scan.TILE_ENTRIES, longest**2)


@dataclass(frozen=True)
class Held:
    """The `slices` of Y / √n = (X − `mean`) · `gain`, with the longest mode first."""

    slices: Slices
    mean: Array
    gain: float

    @classmethod
    def of(cls, parts: list[Array], centring: str) -> "Held":
        """From slabs of samples. The `gain` makes the trace of each S_k a sample's entries."""
        longest = 1 + int(np.argmax(parts[0].shape[1:]))
        order = (longest, *(axis for axis in range(parts[0].ndim) if axis != longest))
        moved = [part.transpose(order) for part in parts]
        values = np.empty((len(moved[0]), sum(map(len, parts)), *moved[0].shape[2:]))
        np.concatenate(moved, axis=1, out=values)
        mean = np.zeros((1,) * values.ndim)
        with np.errstate(invalid="ignore", over="ignore"):  # the caller looks for NaN
            if centring != "none":
                # From the first value, so that a constant deviates by exactly 0.
                axis, first = (
                    (1, values[:, :1]) if centring == "entries" else (None, values.flat[0])
                )
                mean = mean + first
                values -= mean
                values -= (offset := values.mean(axis=axis, keepdims=True))
                mean += offset
            squares = float(np.vdot(values, values))
        gain = math.sqrt(values[:, 0].size / squares) if 0 < squares < np.inf else 1.0
        values *= gain
        return cls(Slices(values, order), mean, gain)

    def samples(self, rows: Subset) -> Array:
        """Some of X, with its own order of axes."""
        values, order = self.slices.values, self.slices.order
        chosen = values[:, rows.within(0, values.shape[1])]
        return np.asarray(chosen / self.gain + self.mean).transpose(np.argsort(order))

    def moments(self) -> Moments:
        mean = self.mean.transpose(np.argsort(self.slices.order))[0]
        squares = [total / self.gain**2 for total in self.slices.squares()]
        return Moments(self.slices.values.shape[1], mean, squares)


@dataclass(frozen=True)
class HeldSamples(Samples):
    held: Shared

    @classmethod
    def sets(
        cls,
        passes: Passes,
        power: int,
        centring: str,
        subsets: Sequence[Subset | None],
        drift: Mean,
    ) -> list[tuple[Self, Moments]]:
        """One pass."""
        whole, runner, found = passes.gather("hold", _whole, drift, centring), passes.runner, []
        for rows in subsets:
            held = (
                whole if rows is None else _hold(runner, "subset", _subset, whole, rows, centring)
            )
            moments = runner.call("moments", Held.moments, held)
            packing = SparsePacking(passes.source.shape[1:])
            found.append((cls(passes, packing, moments.samples, power, held), moments))
        return found

    def held_out(self, whole: Any, rows: Subset, average: Array, gain: float) -> Self:
        held = _hold(self.passes.runner, "test", _held_out, whole.held, rows, average, gain)
        return replace(self, held=held, count=rows.size)

    def batch_sums(
        self, label: str, factors: Factors, entries: list[Entries], cuts: list[Cut] | None = None
    ) -> list[tuple[Array, Array]]:
        longest, jobs = int(np.argmax(self.packing.sizes)), []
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

    def probes(self, factors: Factors) -> Probes:
        index = np.array(probed_entries(self.packing.sizes))
        return Probes(self.passes.runner.call("probes", _series, self.held, factors, index))

    def _tile_entries(self) -> int:
        return scan.TILE_ENTRIES

    def _scanned(self, blocks: list[list[scan.Block]]) -> list[scan.ScannedPairs]:
        self.passes.count += 1
        return self.compute(
            [Job(b.label, _candidates, (self.held, *b)) for b in itertools.chain(*blocks)]
        )


def _hold(runner: Runner, label: str, function: Callable[..., Held], *arguments: Any) -> Shared:
    graph: dict[Any, Any] = {}
    key = runner.name(label)
    graph[key] = Task(key, function, *runner.references(graph, arguments))
    return Shared(key, runner.hold(graph, [key]))


def _whole(slabs: list[Slab], drift: Mean, centring: str) -> Held:
    return Held.of([drift.without_drift(slab)[:] for slab in slabs], centring)


def _subset(whole: Held, rows: Subset, centring: str) -> Held:
    return Held.of([whole.samples(rows)], centring)


def _held_out(whole: Held, rows: Subset, average: Array, gain: float) -> Held:
    values = ((whole.samples(rows) - average) * gain).transpose(whole.slices.order)
    return replace(whole, slices=replace(whole.slices, values=np.ascontiguousarray(values)))


def _products(
    held: Held, factors: Factors, own: Entries, others: list[Entries], *rest: Any
) -> list[tuple[Array, Array]]:
    longest = held.slices.longest
    return held.slices.products(factors, [*others[:longest], own, *others[longest:]], *rest)


def _series(held: Held, factors: Factors, index: Array) -> Array:
    return held.slices.series(factors, index)


def _candidates(held: Held, *parts: Any) -> scan.ScannedPairs:
    block = scan.Block(*parts)
    gradient, columns = block.gradient, block.columns
    tile = held.slices.product_columns(gradient.factors, gradient.mode, columns.start, columns.stop)
    return scan.candidates(tile, block)
