"""Samples for a fit on working sets: those with a long mode, or too large for a worker.

No Gram matrix is formed.
"""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from palm_dist.arrays import Array
from palm_dist.engine.passes import Passes
from palm_dist.engine.runner import Runner
from palm_dist.engine.subsets import Subset
from palm_dist.errors import require_within
from palm_dist.io.source import Source
from palm_dist.io.store.checkpoint import Checkpoint
from palm_dist.tensor.data import noise
from palm_dist.tensor.data.dense import dense_memory
from palm_dist.tensor.data.mean import Mean
from palm_dist.tensor.data.pair_scales import PairScales
from palm_dist.tensor.data.passes import IrregularSamples, TensorData
from palm_dist.tensor.data.statistics import GramMoments
from palm_dist.tensor.long_modes.barrier import SparseBarrier
from palm_dist.tensor.long_modes.passes.held import HeldSamples, held_memory
from palm_dist.tensor.long_modes.passes.samples import Moments, Samples
from palm_dist.tensor.long_modes.passes.stored import StoredSamples, too_large
from palm_dist.tensor.long_modes.spectra import stored_form
from palm_dist.tensor.long_modes.working_set import WorkingSet
from palm_dist.tensor.solvers.driver import Result
from palm_dist.tensor.solvers.objective import DataTerm, QuadraticTerm

# A scan meets every pair of slices, so its time grows with the square of a mode's length.
LONGEST_MODE = 500_000
# The entry in a checkpoint that says which kind of fit it holds.
LONG_ENTRY = "long"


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
        if max(source.shape[1:]) > LONGEST_MODE:
            require_within(
                max(dense_memory(source, subsets)),
                runner.worker_memory,
                runner.holder,
                f"A mode may have at most {LONGEST_MODE:,} slices with sparse factors. With dense "
                f"ones, a sample of shape {source.shape[1:]}",
                "Check which axis holds the samples, or shorten the mode.",
            )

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
        return self.samples[number].held_out(whole, rows, average, gain)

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
        probes = samples.probes(residual_factors)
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

    @abstractmethod
    def _sample_sets(self, drift: Mean, centring: str) -> Sequence[tuple[Samples, Moments]]: ...

    def _moments(self, drift: Mean, centring: str) -> list[GramMoments]:
        found = []
        for samples, (count, mean, squares) in self._sample_sets(drift, centring):
            self.samples.append(samples)
            grams = [sp.diags_array(diagonal, format="csr") for diagonal in squares]
            if mean.shape != self.packing.sizes:
                mean = np.broadcast_to(mean, self.packing.sizes)
            found.append(GramMoments(count, mean, grams))
        return found


class HeldData(LongData):
    """Every worker holds the samples."""

    @classmethod
    def require_memory(cls, source: Source, runner: Runner, subsets: int) -> None:
        super().require_memory(source, runner, subsets)
        # The tasks share what is held, so it does not limit how many run side by side.
        require_within(
            held_memory(source, subsets),
            runner.worker_memory,
            runner.holder,
            f"Holding {len(source):,} sample(s) of shape {source.shape[1:]}, as a long mode needs,",
            "Use fewer samples or a shorter mode, or workers with more memory.",
        )

    def _sample_sets(self, drift: Mean, centring: str) -> Sequence[tuple[Samples, Moments]]:
        return HeldSamples.sets(self.passes, self.power, centring, self._rows, drift)


class StoredData(LongData):
    """Every pass reads slabs of the samples, and nothing of a sample's size is held."""

    reads_whole_samples = False

    @classmethod
    def require_memory(cls, source: Source, runner: Runner, subsets: int) -> None:
        super().require_memory(source, runner, subsets)
        if source.window is not None:
            raise too_large(source, "Windows", "Fit the series as one sample")
        if "design" in source.aligned:
            raise too_large(source, "Covariates", "Regress them out first")
        if "time" in source.aligned:
            raise too_large(source, "Cycles", "Set cycles=False (--cycles none)")
        StoredSamples.require_memory(source, runner)

    def _sample_sets(self, drift: Mean, centring: str) -> Sequence[tuple[Samples, Moments]]:
        return StoredSamples.sets(self.passes, self.power, centring, self._rows)

    def _standardise(self, drift: Mean, center: bool) -> Any:
        try:
            return super()._standardise(drift, center)
        except IrregularSamples as error:
            cause = str(error).partition(" Give that mode")[0]
            raise too_large(
                self.passes.source, f"{cause} Dropped slices and scales", "Crop or scale it first"
            ) from None


def _for_each_power(kind: type[LongData]) -> dict[int, type[LongData]]:
    return {power: type(kind.__name__, (kind,), {"power": power}) for power in (1, 2)}


HELD_DATA, STORED_DATA = _for_each_power(HeldData), _for_each_power(StoredData)
