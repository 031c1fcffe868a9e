"""Cut a source into slabs of samples, one per task."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import dask.array as da
from dask.task_spec import Task, TaskRef

from palm_dist.arrays import Array
from palm_dist.engine.runner import Graph, Result
from palm_dist.engine.store_probes import StoreProbe
from palm_dist.engine.subsets import Subset
from palm_dist.engine.worker_checks import StoreNotVisible, require_visible
from palm_dist.errors import InputError
from palm_dist.io.retry import patiently
from palm_dist.io.source import Source

LARGEST_SLAB = 48 * 2**20
SMALLEST_SLAB = 2**20
# Fixed, not taken from the cluster, so that the number of workers changes no result.
ENOUGH_SLABS = 8


class Slab(NamedTuple):
    """What a task of a pass receives. `values` may be a view of the user's array: never write.

    `aligned` holds these samples' part of each array in `Source.aligned`.
    """

    position: int
    start: int
    values: Any
    aligned: Mapping[str, Array] = {}

    def take(self, subset: Subset | None) -> "Slab":
        """Those of its samples that are in `subset`; None stands for all."""
        count = self.values.shape[0]
        if subset is None or len(rows := subset.within(self.start, count)) == count:
            return self
        return self.rows(rows)

    def rows(self, which: Array | slice) -> "Slab":
        aligned = {name: values[which] for name, values in self.aligned.items()}
        return self._replace(values=self.values[which], aligned=aligned)


@dataclass(frozen=True)
class SlabRun:
    """Slabs number `first` and on, which are read one at a time as they are iterated over.

    `source` holds just their samples.
    """

    source: Source
    first: int
    bounds: list[tuple[int, int]]
    stores: tuple[StoreProbe, ...]

    def __iter__(self) -> Iterator[Slab]:
        offset = self.bounds[0][0]
        for position, (start, stop) in enumerate(self.bounds, self.first):
            part = self.source.select(start - offset, stop - offset)
            yield _read_slab(part, part.array, position, start, self.stores)


def slab_bounds(source: Source, largest: int = LARGEST_SLAB) -> list[tuple[int, int]]:
    """Ranges of samples of at most `largest` bytes (or one sample), along the storage's chunks."""
    n = len(source)
    sample_bytes = source.nbytes / n
    most = max(1, int(largest / sample_bytes))
    # Windows are views, so there is more work in them than their bytes say.
    work = source.nbytes if source.is_sparse else math.prod(source.shape) * source.dtype.itemsize
    wanted = min(ENOUGH_SLABS, 2 ** int(math.log2(max(1, work / SMALLEST_SLAB))))
    size = math.ceil(n / max(wanted, math.ceil(n / most)))
    chunk = min(n, source.samples_per_chunk)
    if chunk <= size:
        starts = list(range(0, n, size // chunk * chunk))
    else:  # a chunk that is split is decoded once per part, so split only where memory asks
        step = math.ceil(chunk / math.ceil(chunk / most))
        starts = [s for c in range(0, n, chunk) for s in range(c, min(c + chunk, n), step)]
    return list(itertools.pairwise([*starts, n]))


def slab_graph(
    source: Source, bounds: list[tuple[int, int]], name: str, stores: tuple[StoreProbe, ...] = ()
) -> Graph:
    """A graph whose key `(name, i)` is slab i. Stored data appear in it as descriptions only."""
    source = source.unlabelled()
    parts = [source.select(start, stop) for start, stop in bounds]
    graph: Graph = {}
    arrays = [part.array for part in parts]
    if isinstance(source.array, da.Array):
        joined = da.concatenate([array.rechunk(-1) for array in arrays], source.sample_axis or 0)
        blocks = joined.to_delayed().ravel()
        graph.update(blocks[0].dask)
        arrays = [TaskRef(block.key) for block in blocks]
    for i, (part, array, (start, _)) in enumerate(zip(parts, arrays, bounds, strict=True)):
        layout = replace(part, array=None)
        graph[name, i] = Task((name, i), _read_slab, layout, array, i, start, stores)
    return graph


def _read_slab(
    layout: Source, array: Any, position: int, start: int, stores: tuple[StoreProbe, ...]
) -> Slab:
    def read() -> Slab:
        return Slab(position, start, replace(layout, array=array).read(), layout.read_aligned())

    place = f"samples {start} to {start + len(layout) - 1} of {layout.name}"
    return read_patiently(read, stores, place)


def read_patiently(
    read: Callable[[], Result], stores: tuple[StoreProbe, ...], place: str
) -> Result:
    """`read()`, once this worker sees the `stores`. An error names the `place`."""

    def checked() -> Result:
        require_visible(stores)
        return read()

    try:
        return patiently(checked, StoreNotVisible)
    except OSError as error:
        raise InputError(f"Cannot read {place}: {error}") from error
