"""Samples with a long mode. The workers hold them, and no Gram matrix is formed."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp
from dask.task_spec import Task

from palm_dist.arrays import Array
from palm_dist.engine.passes import Passes
from palm_dist.engine.runner import Runner, Shared
from palm_dist.engine.slabs import Slab
from palm_dist.engine.subsets import Subset
from palm_dist.errors import require_within
from palm_dist.io.source import Source
from palm_dist.io.store.checkpoint import Checkpoint
from palm_dist.tensor.data import noise
from palm_dist.tensor.data.mean import Mean
from palm_dist.tensor.data.pair_scales import PairScales
from palm_dist.tensor.data.passes import TensorData, dense_memory
from palm_dist.tensor.data.statistics import GramMoments
from palm_dist.tensor.long_modes import scan
from palm_dist.tensor.long_modes.held import Held
from palm_dist.tensor.long_modes.samples import Samples
from palm_dist.tensor.long_modes.spectra import LONG_MODE, NEVER_DENSE, SparseBarrier, stored_form
from palm_dist.tensor.long_modes.working_set import SparsePacking, WorkingSet
from palm_dist.tensor.solvers.driver import Result, Step
from palm_dist.tensor.solvers.objective import DataTerm, QuadraticTerm

# Below so many standard deviations of the noise, α lets in too many pairs for sparsity to pay.
SPARSE_ALPHA = 2.0
# A scan meets every pair of slices, so its time grows with the square of a mode's length.
LONGEST_MODE = 500_000
# The entries in a checkpoint that say which of the two kinds of fit it holds.
LONG_ENTRY, DENSE_ENTRY = "long", "standardisation"


def is_long(
    source: Source, runner: Runner, checkpoint: Checkpoint, subsets: int, alphas: Array | None
) -> bool:
    """Whether to fit with working sets. The optimum is the same either way."""
    if begun := {LONG_ENTRY, DENSE_ENTRY} & set(checkpoint.names()):
        return LONG_ENTRY in begun
    packing = SparsePacking(source.shape[1:])
    if max(packing.sizes) < LONG_MODE:
        return False
    held = held_memory(source, subsets)
    if (dense := max(dense_memory(source, subsets))) > runner.worker_memory:
        return held < dense or max(packing.sizes) > NEVER_DENSE
    longest = int(np.argmax(packing.sizes))
    deviation = 1 / math.sqrt(len(source) * packing.fibres[longest])
    is_sparse = alphas is None or alphas[longest] >= SPARSE_ALPHA * deviation
    return is_sparse and held <= runner.worker_memory / 2


def held_memory(source: Source, subsets: int) -> int:
    """The slabs, each set in double precision, and the mean; and the tiles of a scan."""
    sample, longest = math.prod(source.shape[1:]), max(source.shape[1:])
    data = (source.dtype.itemsize + 8 * (1 + 2 * bool(subsets) + subsets)) * len(source) * sample
    return data + 8 * sample + 16 * min(scan.TILE_ENTRIES, longest**2)


class LongData(TensorData):
    """Points are those of `SparsePacking`, and the `grams` hold only their diagonals.

    Where dense data hand a job their surrogate, these hand it their `Samples`.
    """

    def __init__(
        self,
        passes: Passes,
        drift: Mean,
        center: bool,
        checkpoint: Checkpoint,
        subsets: Sequence[Subset | None] | None = None,
    ) -> None:
        self.samples: list[Samples] = []
        super().__init__(passes, drift, center, Checkpoint(None, {}), subsets)
        self.packing = self.samples[0].packing
        checkpoint.save(LONG_ENTRY, {"sizes": list(self.packing.sizes)})

    @classmethod
    def require_memory(cls, source: Source, runner: Runner, subsets: int) -> None:
        holder = "this machine" if runner.client is None else "the smallest worker"
        if max(source.shape[1:]) > LONGEST_MODE:
            require_within(
                max(dense_memory(source, subsets)),
                runner.worker_memory,
                holder,
                f"A mode may have at most {LONGEST_MODE:,} slices with sparse factors. With dense "
                f"ones, a sample of shape {source.shape[1:]}",
                "Check which axis holds the samples, or shorten the mode.",
            )
        # The tasks share what is held, so it does not limit how many run side by side.
        require_within(
            held_memory(source, subsets),
            runner.worker_memory,
            holder,
            f"Holding {len(source):,} sample(s) of shape {source.shape[1:]}, as a long mode needs,",
            "Use fewer samples or a shorter mode, or workers with more memory.",
        )

    def products(self, steps: list[Step]) -> list[Array]:
        raise TypeError("With a long mode, Q is known only on a working set.")

    def held_out(self, tests: list[tuple[int, Subset, Array]]) -> list[tuple[DataTerm, Array]]:
        raise TypeError("With a long mode, Q is known only on a working set.")

    @property
    def surrogates(self) -> list[Shared]:
        raise TypeError("With a long mode, there is no surrogate.")

    def data_term(self, number: int) -> DataTerm:
        """A linear term's slope depends on the working set, so the solver puts it in."""
        return QuadraticTerm()

    def each(self, function: Callable[..., Result], jobs: Sequence[Any]) -> list[Result]:
        """In the driver, since each job launches tasks of its own."""
        return [function(*arguments, self.samples[number]) for number, *arguments in jobs]

    def held_out_samples(self, number: int, rows: Any) -> Samples:
        """Other `rows`, standardised as set `number` is."""
        average, scale, _, _ = self.sets[number]
        gain, whole = 1 / (scale * math.sqrt(rows.size)), self.samples[0]
        held = self._hold("test", _held_out, whole.held, rows, average, gain)
        return replace(whole, held=held, count=rows.size)

    def pair_scales(self, found: noise.Noise) -> PairScales:
        return PairScales.of(found.modes)

    def factors(self, point: Any, number: int = 0) -> list[Any]:
        """Dense, but for those of very long modes."""
        return list(map(stored_form, super().factors(point, number)))

    def measure(self, point: Any) -> tuple[noise.Noise, Array]:
        samples, cuts = self.samples[0], self._cuts
        nodes, factors = samples.packing.nodes, samples.packing.split(point)
        pairs = [
            [index + n.start for index in np.broadcast_arrays(*noise.partners(n.stop - n.start))]
            for n in nodes
        ]
        ends = (np.concatenate(end, axis=None) for end in zip(*pairs, strict=True))
        working = WorkingSet(self.packing.sizes, *ends)
        residual_factors = factors if self.power == 2 else None
        found = samples.batch_sums("noise", residual_factors, working.by_mode, cuts)
        probes = self._runner.call("probes", Held.probes, samples.held, residual_factors)
        sums = noise.BatchSums([], [], [], probes)
        for (batches, squares), (rows, columns), part, n in zip(
            found, pairs, working.slices, nodes, strict=True
        ):
            places = working.places(rows, columns)
            both = batches[:, places - part.start] + batches[:, working.mirror[places] - part.start]
            diagonal = batches[:, working.diagonal[n] - part.start].sum(axis=0)
            sums.products.append(sp.diags_array(self.degrees * diagonal))
            sums.batches.append(self.degrees * both / 2)
            sums.squares.append(self.degrees * squares)
        counts = self.degrees, self.distinct_degrees
        measured = noise.measured(self.packing, sums, cuts, self.variances(0), *counts)
        if self.power == 1:
            diagonals = WorkingSet.of(self.packing, self.packing.identity()).by_mode
            barrier = SparseBarrier(factors, diagonals, 1e-4, samples.compute)
            measured = replace(measured, expected_tau=barrier.fibre_dependence())
        return measured, np.empty(0)

    def _assumed_squares(self, variances: Array) -> Array:
        return np.ones_like(variances) if self.power == 2 else variances

    def _moments(self, drift: Mean, centring: str) -> list[GramMoments]:
        packing = SparsePacking(self.packing.sizes)
        whole = self.passes.gather("hold", _whole, drift, int(np.argmax(packing.sizes)), centring)
        found = []
        for rows in self._rows:
            held = whole if rows is None else self._hold("subset", _subset, whole, rows, centring)
            count, mean, diagonals = self._runner.call("moments", Held.moments, held)
            self.samples.append(Samples(self.passes, held, packing, count, self.power))
            grams = [sp.diags_array(diagonal, format="csr") for diagonal in diagonals]
            found.append(GramMoments(count, np.full(packing.sizes, mean), grams))
        return found

    def _hold(self, label: str, function: Callable[..., Held], *arguments: Any) -> Shared:
        graph: dict[Any, Any] = {}
        key = self._runner.name(label)
        graph[key] = Task(key, function, *self._runner.references(graph, arguments))
        return Shared(key, self._runner.hold(graph, [key]))


class LongSylvesterData(LongData):
    power = 2


class LongKroneckerSumData(LongData):
    power = 1


LONG_DATA: dict[int, type[LongData]] = {1: LongKroneckerSumData, 2: LongSylvesterData}


def _whole(slabs: list[Slab], drift: Mean, longest: int, centring: str) -> Held:
    return Held.of([drift.without_drift(slab)[:] for slab in slabs], longest, centring)


def _subset(whole: Held, rows: Subset, centring: str) -> Held:
    return Held.of([whole.samples(rows)], whole.longest, centring)


def _held_out(whole: Held, rows: Subset, average: Array, gain: float) -> Held:
    values = np.moveaxis((whole.samples(rows) - average) * gain, whole.longest + 1, 0)
    return replace(whole, values=np.ascontiguousarray(values))
