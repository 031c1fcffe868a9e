"""A pass: every task reads its own slabs of samples, and a tree adds what they return."""

import copy
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from typing import Any

import dask.array as da
import numpy as np
from dask.task_spec import Task, TaskRef

from palm_dist.arrays import Array
from palm_dist.engine.digest import MODULUS, slab_digest
from palm_dist.engine.runner import NARROW, Graph, Result, Runner, Shared
from palm_dist.engine.slabs import (
    LARGEST_SLAB,
    SMALLEST_SLAB,
    Slab,
    SlabRun,
    slab_bounds,
    slab_graph,
)
from palm_dist.engine.sums import Combine, add, pairwise_sum
from palm_dist.io.private_api import unpinned_task
from palm_dist.io.source import Axis, Source
from palm_dist.io.store.checkpoint import Checkpoint

FAN_IN = 4  # a power of two, as `pairwise_sum` needs
# Workers keep stored data this small between passes; anything larger is read again.
KEPT_PER_THREAD = 128 * 2**20
# Slabs that take several times as long to derive as to use get so many times that room.
COSTLY_ROOM = 16
# On a cluster a task adds up a run of slabs, so that traffic does not grow with the data. There
# remain enough tasks to even out the load, and none so long that losing it would hurt.
TASKS_PER_THREAD = 8
LONGEST_RUN = 64


@dataclass
class _Rider:
    function: Shared
    combine: Combine
    result: Any = None


class Passes:
    """Passes over one source. `count` is how many times the whole of it has been read.

    Each method calls `function(slab, *arguments)` once per `Slab`. Wrap a large argument that
    several passes take in `runner.share`.

    Parameters
    ----------
    checkpoint
        Where `cached` keeps results. The first pass also takes a digest of the data, and holds it
        against the checkpoint's.
    expansion
        How many times its slab's bytes a task needs at most; slabs shrink to fit.
    bounds
        The ranges of samples to read, if not all.
    """

    def __init__(
        self,
        source: Source,
        runner: Runner,
        *,
        checkpoint: Checkpoint | None = None,
        expansion: float = 2.0,
        bounds: list[tuple[int, int]] | None = None,
    ) -> None:
        self.source, self.runner, self.nbytes = source, runner, source.nbytes
        self._stored = source
        self._reads = [0]  # in a list, so that derived tables share it
        self._derivations: tuple[Shared, ...] = ()
        self.checkpoint = checkpoint or Checkpoint()
        self._unverified = None if self.checkpoint.path is None else self.checkpoint
        self._rider: _Rider | None = None
        # As stored, as decoded, the slab cut from it, and the last read's, if not yet freed.
        runner.require_memory(
            4 * _chunk_bytes(source),
            f"Decoding one chunk of {source.name}",
            "Store the data in smaller chunks, as palm-dist convert does.",
        )
        if source.in_memory:
            runner.require_room_to_send(source.nbytes, source.name)
        largest = min(LARGEST_SLAB, int(runner.task_memory / (5 * expansion)))
        self.bounds = bounds or slab_bounds(source, largest)
        self.stores = () if source.in_memory else runner.require_stores(source.array)
        added = 0 if source.in_memory and not source.is_copied else source.nbytes
        self._keep = can_keep(added, runner, is_costly=source.is_sparse)
        # A slab that is read by the task that uses it can never be sent to another worker.
        self._reads_in_task = not (
            self._keep or source.in_memory or isinstance(source.array, da.Array)
        )
        self._name = runner.name("read")
        self._keys = [(self._name, i) for i in range(len(self.bounds))]
        self._graph: Graph = {}
        self._hold = runner.hold_later()
        self._plan: Callable[[], Graph] = partial(
            slab_graph, source, self.bounds, self._name, self.stores
        )

    @property
    def count(self) -> int:
        return self._reads[0]

    @count.setter
    def count(self, count: int) -> None:
        self._reads[0] = count

    def cached(self, name: str, kind: Any, compute: Callable[[], Result]) -> Result:
        """`compute()`, a `kind`; or what the checkpoint holds of it, with the `count` as it was."""
        found, count = self.checkpoint.cached(name, kind, lambda: (compute(), self.count))
        self.count = max(self.count, count)
        return found

    def saving_to(self, checkpoint: Checkpoint) -> "Passes":
        """The same passes, with another checkpoint or another stage of one."""
        self.verify()
        if self._keep:
            self._slabs()
        other = copy.copy(self)
        other.checkpoint = checkpoint
        return other

    def over(self, source: Source, bounds: list[tuple[int, int]] | None = None) -> "Passes":
        """Passes over the same values, otherwise aligned or cut. They share this `count`."""
        self.verify()
        other = Passes(source, self.runner, bounds=bounds)
        other._reads, other.checkpoint = self._reads, self.checkpoint
        return other

    def alongside(
        self, label: str, function: Callable[[Slab], Any], combine: Combine = add
    ) -> Callable[[], Any]:
        """Let the next `reduce` find this too. If none has, asking for it makes a pass."""
        rider = self._rider = _Rider(self.runner.share(function), combine)

        def result() -> Any:
            if self._rider is rider:
                self.reduce(label, len)
            return rider.result

        return result

    def derived(
        self,
        function: Callable[[Slab], Slab],
        nbytes: int | None = None,
        axes: tuple[Axis, ...] | None = None,
        *,
        is_costly: bool = False,
    ) -> "Passes":
        """Passes over `function(slab)`, which keeps the samples and takes `nbytes` in all.

        They share this `count`. The workers keep the result if it is small, or if it `is_costly`
        and they have room. Otherwise each pass computes it again. With the `axes` of one new
        sample, their `source` has that shape, and no values.
        """
        self.verify()
        other, shared = copy.copy(self), self.runner.share(function)
        other._rider, other._hold = None, self.runner.hold_later()
        other.nbytes = self.nbytes if nbytes is None else nbytes
        other.source = self.source if axes is None else _with_axes(self.source, axes)
        other._derivations = (*self._derivations, shared)
        other._keep = (self._keep or is_costly) and can_keep(other.nbytes, self.runner, is_costly)
        other._reads_in_task &= not other._keep
        name = self.runner.name("derive")
        other._keys, other._graph = [(name, i) for i in range(len(self.bounds))], {}
        tasks = {
            key: Task(key, operator.call, TaskRef(shared.key), TaskRef(slab))
            for key, slab in zip(other._keys, self._keys, strict=True)
        }
        other._plan = lambda: self._slabs() | shared.graph | tasks
        return other

    def reduce(
        self,
        label: str,
        function: Callable[..., Any],
        *arguments: Any,
        combine: Combine = add,
        finish: Callable[..., Any] | None = None,
        finish_arguments: tuple[Any, ...] = (),
    ) -> Any:
        """Combine the slabs' results, neighbours first and always in the same order.

        `finish(total, *finish_arguments)`, if given, is the graph's last task.
        """
        if finish is None and (rider := self._rider) is not None:
            self._rider, both = None, partial(_combine_both, combine, rider.combine)
            task = partial(_with_rider, function)
            total, rider.result = self.reduce(label, task, rider.function, *arguments, combine=both)
            return total
        if self._unverified is None:
            graph, key = self._sum(label, function, arguments, combine)
            if finish is not None:
                inputs = [TaskRef(key), *self.runner.references(graph, finish_arguments)]
                key = self.runner.name(f"{label}-step")
                graph[key] = Task(key, finish, *inputs)
            return self._run(graph, [key])[0]
        task, both = partial(_with_rider, function), partial(_combine_both, combine, add)
        graph, key = self._sum(label, task, (slab_digest, *arguments), both)
        total, digest = self._run(graph, [key])[0]
        self._require_same_data(digest)
        if finish is None:
            return total
        return self.runner.call(f"{label}-step", finish, total, *finish_arguments)

    def map(self, label: str, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        """The slabs' results, in order."""
        if self._unverified is None:
            return self._run(*self._tasks(label, function, arguments))
        pairs = self._run(
            *self._tasks(label, partial(_with_rider, function), (slab_digest, *arguments))
        )
        self._require_same_data(sum(digest for _, digest in pairs))
        return [result for result, _ in pairs]

    def gather(self, label: str, function: Callable[..., Any], *arguments: Any) -> Shared:
        """Leave `function(slabs, *arguments)` on the workers, with the list of all the slabs."""
        self.verify()
        graph, key = self._slabs(), self.runner.name(label)
        slabs = Task(None, _listed, *map(TaskRef, self._keys))
        graph[key] = Task(key, function, slabs, *self.runner.references(graph, arguments))
        self.count += 1
        return Shared(key, self.runner.hold(graph, [key]))

    def kept_sum(
        self,
        label: str,
        function: Callable[..., Any],
        *arguments: Any,
        finish: Callable[..., Any],
        finish_arguments: tuple[Any, ...] = (),
    ) -> Shared:
        """Like `reduce`, but the result stays on the workers."""
        self.verify()
        graph, key = self._sum(label, function, arguments, add)
        last = self.runner.deferred(f"{label}-step", finish, Shared(key, graph), *finish_arguments)
        self.count += 1
        return self.runner.keep(last, self._width)

    def sampled(self, positions: Array) -> "Passes":
        """Passes over the samples at these sorted `positions`, which count from 0 again."""
        share = len(positions) / len(self.source)
        other = self.derived(partial(_sample, positions), int(self.nbytes * share), is_costly=True)
        has_some = np.diff(np.searchsorted(positions, self.bounds))[:, 0] > 0
        other.bounds = list(compress(self.bounds, has_some))
        other._keys = list(compress(other._keys, has_some))
        other.source = self.source.select(0, len(positions))
        return other

    @property
    def is_verified(self) -> bool:
        return self._unverified is None

    def verify(self, digest: int | None = None) -> None:
        """Hold the data, or their `digest`, against the checkpoint, unless a pass has done so."""
        if self._unverified is not None:
            if digest is None:
                graph, key = self._sum("digest", slab_digest, (), add)
                digest = self._run(graph, [key])[0]
            self._require_same_data(digest)

    def _require_same_data(self, digest: int) -> None:
        assert self._unverified is not None
        self._unverified.require_same_data(digest % MODULUS)
        self._unverified = None

    def _slabs(self) -> Graph:
        if not self._graph:
            graph = self._plan()
            self._graph = self._hold(graph, self._keys) if self._keep else graph
        return dict(self._graph)

    def _tasks(
        self,
        label: str,
        function: Callable[..., Any],
        arguments: tuple[Any, ...],
        combine: Combine | None = None,
    ) -> tuple[Graph, list[Any]]:
        """One task per slab or, if their results are to be combined, per run of slabs."""
        self.runner.require_room_for(self.source.shape[1:])
        graph = {} if self._reads_in_task else self._slabs()
        name, step = self.runner.name(label), self._run_length() if combine else 1
        if self._reads_in_task and self._derivations:
            function = partial(_on_derived, function, len(self._derivations))
            arguments = (*self._derivations, *arguments)
        references = self.runner.references(graph, arguments, math.ceil(len(self.bounds) / step))
        if self._reads_in_task:
            source = self._stored.unlabelled()
            runs = []
            for first in range(0, len(self.bounds), step):
                bounds = self.bounds[first : first + step]
                part = source.select(bounds[0][0], bounds[-1][1])
                runs.append(SlabRun(part, first, bounds, self.stores))
            tasks = [
                unpinned_task((name, i), _sum_run, run, combine or add, function, *references)
                for i, run in enumerate(runs)
            ]
        else:
            tasks = [
                Task((name, i), function, TaskRef(key), *references)
                for i, key in enumerate(self._keys)
            ]
        return graph | {task.key: task for task in tasks}, [task.key for task in tasks]

    def _run_length(self) -> int:
        is_long = self._reads_in_task and len(self.bounds) >= 2 * TASKS_PER_THREAD
        if self.runner.client is None or not is_long:
            return 1
        return run_length(len(self.bounds), max(1, self.runner.current_threads()))

    def _sum(
        self, label: str, function: Callable[..., Any], arguments: tuple[Any, ...], combine: Combine
    ) -> tuple[Graph, Any]:
        graph, keys = self._tasks(label, function, arguments, combine)
        return graph, add_tree(self.runner, graph, keys, label, combine)

    def _run(self, graph: Graph, keys: list[Any]) -> list[Any]:
        self.count += 1
        return self.runner.compute(graph, keys, self._width)

    @property
    def _width(self) -> int:
        # On small products, BLAS threads gain nothing, and on a busy machine lose much.
        is_small = self.source.nbytes < 2 * SMALLEST_SLAB
        return NARROW if is_small else min(len(self.bounds), self.runner.threads)


def add_tree(
    runner: Runner, graph: Graph, keys: list[Any], label: str, combine: Combine = add
) -> Any:
    """Put tasks into `graph` that combine the values of `keys`, and give the last one's key."""
    while len(keys) > 1:
        name = runner.name(f"{label}-sum")
        groups = [keys[i : i + FAN_IN] for i in range(0, len(keys), FAN_IN)]
        keys = [(name, i) for i in range(len(groups))]
        for key, group in zip(keys, groups, strict=True):
            graph[key] = Task(key, _sum_results, combine, *map(TaskRef, group))
    return keys[0]


def can_keep(size: int, runner: Runner, is_costly: bool = False) -> bool:
    """Whether the workers should hold so many bytes of slabs from one pass to the next."""
    per_thread = KEPT_PER_THREAD * (COSTLY_ROOM if is_costly else 1)
    room = min(runner.threads * per_thread, runner.workers * runner.worker_memory // 8)
    return size <= room and not runner.uses_process_pool


def run_length(slabs: int, threads: int) -> int:
    """How many slabs each task of a pass on a cluster adds up: a power of two."""
    most = max(1, slabs // (TASKS_PER_THREAD * threads))
    return min(LONGEST_RUN, 1 << (most.bit_length() - 1))


def _with_axes(source: Source, axes: tuple[Axis, ...]) -> Source:
    window = source.window
    if window is not None and window.length != axes[0].size:  # there are as many as before
        starts = window.first_steps(source.array_axes[0].size)
        window = window._replace(length=axes[0].size, starts=starts)
    array_axes = (source.array_axes[0], *axes[window is not None :])
    blank = np.broadcast_to(np.nan, [axis.size for axis in array_axes])
    return replace(source, array=blank, array_axes=array_axes, sample_axis=0, window=window)


def _sample(positions: Array, slab: Slab) -> Slab:
    first, last = np.searchsorted(positions, [slab.start, slab.start + slab.values.shape[0]])
    return slab.rows(positions[first:last] - slab.start)._replace(start=int(first))


def _chunk_bytes(source: Source) -> int:
    chunk = getattr(source.array, "chunksize", (0,))
    return math.prod(map(int, chunk)) * source.dtype.itemsize


def _sum_run(run: SlabRun, combine: Combine, function: Callable[..., Any], *arguments: Any) -> Any:
    # Unlike a loop, `map` lets go of each slab before it reads the next.
    return pairwise_sum(combine, map(lambda slab: function(slab, *arguments), run))  # noqa: C417


def _on_derived(function: Callable[..., Any], depth: int, slab: Slab, *arguments: Any) -> Any:
    for derive in arguments[:depth]:
        slab = derive(slab)
    return function(slab, *arguments[depth:])


def _sum_results(combine: Combine, *results: Any) -> Any:
    return pairwise_sum(combine, results)


def _with_rider(
    function: Callable[..., Any], slab: Slab, rider: Callable[[Slab], Any], *arguments: Any
) -> tuple[Any, Any]:
    return function(slab, *arguments), rider(slab)


def _combine_both(first: Combine, second: Combine, left: Any, right: Any) -> tuple[Any, Any]:
    return first(left[0], right[0]), second(left[1], right[1])


def _listed(*slabs: Slab) -> list[Slab]:
    return list(slabs)
