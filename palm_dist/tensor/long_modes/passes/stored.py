"""Samples that are too large to hold: each task of a pass reads one slab of them."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import dask.array as da
import numpy as np
from distributed import futures_of

from palm_dist.arrays import Array
from palm_dist.engine.boxes import chunk_shape, read_box, whole_box
from palm_dist.engine.passes import Passes
from palm_dist.engine.runner import Runner, Shared
from palm_dist.engine.subsets import Subset
from palm_dist.errors import ResourceError, require_within
from palm_dist.io.source import Source
from palm_dist.tensor.algebra.machine import OUTER_CACHE
from palm_dist.tensor.data.noise import Cut
from palm_dist.tensor.data.series import Probes
from palm_dist.tensor.long_modes.passes import scan, slabs
from palm_dist.tensor.long_modes.passes.plan import WORKING_BYTES, Plan, Term
from palm_dist.tensor.long_modes.passes.samples import Moments, Samples, summed
from palm_dist.tensor.long_modes.passes.slabs import Stored
from palm_dist.tensor.long_modes.passes.slices import Factors
from palm_dist.tensor.long_modes.spectra import Job
from palm_dist.tensor.long_modes.working_set import Entries, SparsePacking

# A task holds a slab, and pieces and tiles that come to as much again; and it decodes chunks.
SLABS_PER_TASK = 2.5


@dataclass(frozen=True)
class StoredSamples(Samples):
    stored: Stored
    shared: Shared

    @classmethod
    def of(cls, passes: Passes, power: int, **standardisation: Any) -> Self:
        """See `Stored` for the `standardisation`."""
        source, runner = passes.source, passes.runner
        plan = Plan.of(source, runner.worker_memory)
        stored = Stored(source.unlabelled(), passes.stores, plan, **standardisation)
        packing = SparsePacking(source.shape[1:])
        return cls(passes, packing, stored.count, power, stored, runner.share(stored))

    @staticmethod
    def require_memory(source: Source, runner: Runner, shipped: int = 0) -> None:
        """A worker also needs so many `shipped` bytes, and the samples if they are in memory."""
        remedy = "Use fewer samples, or workers with more memory."
        purpose = f"Reading slabs of {len(source):,} sample(s) of shape {source.shape[1:]}"
        require_within(
            Plan.least_memory(source), runner.worker_memory, runner.holder, purpose, remedy
        )
        if isinstance(source.array, da.Array) and futures_of(source.array):
            raise too_large(source, "Persisted dask arrays", "Give the array before persist()")
        plan = Plan.of(source, runner.worker_memory)
        thickest = max(parts[0].stop / plan.sizes[k] for k, parts in plan.slabs.items())
        slab = min(plan.room, WORKING_BYTES * thickest * math.prod(source.shape))
        runner.require_memory(SLABS_PER_TASK * slab, purpose, remedy)
        if runner.client is not None or runner.uses_process_pool:
            require_within(
                2 * (shipped + source.nbytes * source.in_memory),  # it is copied as it arrives
                runner.worker_memory,
                runner.holder,
                "Sending arrays of that size from this process's memory",
                "Give the data as a path or URL, or use threads.",
            )

    @classmethod
    def sets(
        cls, passes: Passes, power: int, centring: str, subsets: Sequence[Subset | None]
    ) -> list[tuple[Self, Moments]]:
        """One pass to check the values, and one for each set."""
        source, found = passes.source, []
        corner = read_box(source, whole_box([1] * source.ndim), (), 0)
        first = float(corner.item())  # so that a constant deviates by exactly 0
        shifted = cls.of(passes, power, mean=first)
        once = shifted.stored.plan.gram_terms()[:1]
        total, digest = shifted._total("survey", slabs.survey, once, not passes.is_verified)
        passes.verify(digest)
        level = first + total / math.prod(source.shape) if centring == "grand" else 0.0
        for rows in subsets:
            own = rows or Subset(np.array([0]), np.array([len(source)]))
            mean = own if centring == "entries" else level
            raw = cls.of(passes, power, rows=rows, mean=mean)
            squares = raw._total("moments", slabs.squares, once)
            gain = math.sqrt(raw.packing.entries / s) if 0 < (s := squares[0].sum()) < np.inf else 1
            average = _lazy_mean(source, own) if centring == "entries" else np.array(level)
            samples = cls.of(passes, power, rows=rows, mean=mean, gain=gain)
            found.append((samples, Moments(raw.count, average, squares)))
        return found

    def held_out(self, whole: Samples, rows: Subset, average: Array, gain: float) -> Self:
        stored = replace(self.stored, rows=rows, gain=gain)
        return replace(
            self, count=rows.size, stored=stored, shared=self.passes.runner.share(stored)
        )

    def batch_sums(
        self, label: str, factors: Factors, entries: list[Entries], cuts: list[Cut] | None = None
    ) -> list[tuple[Array, Array]]:
        terms = self._terms(factors, is_quadratic=cuts is not None)
        return list(self._total(label, slabs.products, terms, factors, entries, cuts))

    def probes(self, factors: Factors) -> Probes:
        if self.count == 1:
            return Probes.none(self.packing.sizes)
        terms = [term for term in self._terms(factors, is_quadratic=True) if term.common]
        return Probes(self._total("probes", slabs.probes, terms, factors))

    def _tile_entries(self) -> int:
        return min(scan.TILE_ENTRIES, self.stored.plan.room // WORKING_BYTES)

    def _scanned(self, blocks: list[list[scan.Block]]) -> list[scan.ScannedPairs]:
        """One block of each mode at a time, since their tiles are sums over all the slabs."""
        found: list[list[scan.ScannedPairs]] = [[] for _ in blocks]
        factors = blocks[0][0].gradient.factors
        for together in itertools.zip_longest(*blocks):
            present = {k: block for k, block in enumerate(together) if block is not None}
            terms = [t for t in self._terms(factors, False) if t.modes & present.keys()]
            columns = [block and block.columns for block in together]
            tiles = self._total("scan", slabs.tiles, terms, factors, columns)
            jobs = [Job(b.label, scan.candidates, (tiles[k], b)) for k, b in present.items()]
            for k, pairs in zip(present, self.compute(jobs), strict=True):
                found[k].append(pairs)
        return list(itertools.chain(*found))

    def _terms(self, factors: Factors, is_quadratic: bool) -> list[Term]:
        plan = self.stored.plan
        if factors is None:
            return plan.gram_terms()
        return plan.quadratic_terms() if is_quadratic else plan.linear_terms()

    def _total(
        self, label: str, function: Callable[..., Any], terms: list[Term], *arguments: Any
    ) -> Any:
        """One pass: the sum of `function(stored, a cut's terms, a slab's range, *arguments)`."""
        jobs = []
        for cut, parts in self.stored.plan.slabs.items():
            if ours := [term for term in terms if term.cut == cut]:
                jobs += [Job(label, function, (self.shared, ours, p, *arguments)) for p in parts]
        self.passes.count += 1
        return summed(self.passes.runner, jobs)


def too_large(source: Source, needs: str, remedy: str) -> ResourceError:
    """The refusal of what `needs` an array of a sample's size."""
    return ResourceError(
        f"{needs} need whole samples, but those of {source.name}, of shape {source.shape[1:]}, are "
        f"too large for a worker. {remedy}, or use workers with more memory."
    )


def _lazy_mean(source: Source, rows: Subset) -> Any:
    """Each entry's mean over `rows`, as a dask array that reads the samples again."""
    array, axis = source.array, source.sample_axis or 0
    if not isinstance(array, da.Array):
        one, *stored = chunk_shape(source)
        chunks = da.core.normalize_chunks(
            "auto", source.shape[1:], 8 * OUTER_CACHE, np.float64, previous_chunks=tuple(stored)
        )
        steps = [side[0] for side in chunks]
        array = da.from_array(
            array, (*steps[:axis], one, *steps[axis:]), name=False, meta=np.empty(0, source.dtype)
        )
    mean = da.take(array, rows.within(0, len(source)), axis).mean(axis, dtype=np.float64)
    return mean.rechunk(mean.chunksize)  # zarr takes only a regular grid
