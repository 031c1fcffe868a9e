"""A pass: every task reads its own slab of samples, and a tree adds what they return."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse
from dask.task_spec import Task, TaskRef

from palm_dist.engine.digest import MODULUS, slab_digest
from palm_dist.engine.runner import Graph, Runner, Shared
from palm_dist.engine.slabs import LARGEST_SLAB, Slab, slab_bounds, slab_graph
from palm_dist.io.checkpoint import Checkpoint
from palm_dist.io.source import Source
from palm_dist.io.zarr_region import ZarrRegion

FAN_IN = 4
# Workers keep stored data this small between passes; anything larger is read again.
KEPT_PER_WORKER = 128 * 2**20


def add(left: Any, right: Any) -> Any:
    """Add two results: arrays and numbers, or lists, tuples and named tuples of them."""
    if not isinstance(left, list | tuple):
        return left + right
    sums = [add(a, b) for a, b in zip(left, right, strict=True)]
    return left._make(sums) if hasattr(left, "_make") else type(left)(sums)


class Passes:
    """Passes over one source. `count` is how many times the whole of it has been read.

    Each method calls `function(slab, *arguments)` once per `Slab`. Wrap a large argument that
    several passes take in `runner.share`.

    Parameters
    ----------
    checkpoint
        The first pass also takes a digest of the data, and holds it against the checkpoint's.
    absent_is_zero
        Read a chunk that is absent from a zarr store as zeros, as is usual for counts.
    expansion
        How many times its slab's bytes a task needs at most; slabs shrink to fit.
    """

    def __init__(
        self,
        source: Source,
        runner: Runner,
        *,
        checkpoint: Checkpoint | None = None,
        absent_is_zero: bool = False,
        expansion: float = 2.0,
    ) -> None:
        if absent_is_zero and isinstance(source.array, ZarrRegion):
            source = replace(source, array=replace(source.array, absent_is_zero=True))
        self.source, self.runner, self.count = source, runner, 0
        self._unverified = checkpoint if checkpoint and checkpoint.path is not None else None
        largest = min(LARGEST_SLAB, int(runner.task_memory / (5 * expansion)))
        self.bounds = slab_bounds(source, largest)
        name = runner.name("read")
        self._keys = [(name, i) for i in range(len(self.bounds))]
        self._graph = slab_graph(source, self.bounds, name)
        room = runner.workers * min(KEPT_PER_WORKER, runner.worker_memory // 8)
        self._keep = (source.in_memory or source.nbytes <= room) and not runner.uses_process_pool

    def reduce(
        self,
        label: str,
        function: Callable[..., Any],
        *arguments: Any,
        combine: Callable[[Any, Any], Any] = add,
        finish: Callable[..., Any] | None = None,
        finish_arguments: tuple[Any, ...] = (),
    ) -> Any:
        """Combine the slabs' results, neighbours first and always in the same order.

        `finish(total, *finish_arguments)`, if given, is the graph's last task.
        """
        graph, keys = self._tasks(label, function, arguments)
        key = self._tree(graph, keys, f"{label}-sum", combine)
        if finish is not None:
            total, key = TaskRef(key), self.runner.name(f"{label}-step")
            graph[key] = Task(key, finish, total, *self.runner.references(graph, finish_arguments))
        return self._run(graph, [key])[0]

    def map(self, label: str, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        """The slabs' results, in order."""
        return self._run(*self._tasks(label, function, arguments))

    def gather(self, label: str, function: Callable[..., Any], *arguments: Any) -> Shared:
        """Join the slabs into one array, and leave `function(array, *arguments)` on the workers."""
        graph, key = self._slabs(), self.runner.name(label)
        joined = Task(None, _join, *map(TaskRef, self._keys))
        graph[key] = Task(key, function, joined, *self.runner.references(graph, arguments))
        self.verify()
        self.count += 1
        return Shared(key, self.runner.hold(graph, [key]))

    def verify(self) -> None:
        """Hold the data against the checkpoint, unless a pass has done so already."""
        if self._unverified is not None:
            self._run(self._slabs(), [])

    def _slabs(self) -> Graph:
        if self._keep:
            self._graph, self._keep = self.runner.hold(self._graph, self._keys), False
        return dict(self._graph)

    def _tasks(
        self, label: str, function: Callable[..., Any], arguments: tuple[Any, ...]
    ) -> tuple[Graph, list[Any]]:
        graph = self._slabs()
        return graph, self._add_tasks(graph, label, function, arguments)

    def _add_tasks(
        self, graph: Graph, label: str, function: Callable[..., Any], arguments: tuple[Any, ...]
    ) -> list[Any]:
        name, references = self.runner.name(label), self.runner.references(graph, arguments)
        keys = [(name, i) for i in range(len(self._keys))]
        for key, slab in zip(keys, self._keys, strict=True):
            graph[key] = Task(key, function, TaskRef(slab), *references)
        return keys

    def _tree(
        self, graph: Graph, keys: list[Any], label: str, combine: Callable[[Any, Any], Any]
    ) -> Any:
        while len(keys) > 1:
            name = self.runner.name(label)
            groups = [keys[i : i + FAN_IN] for i in range(0, len(keys), FAN_IN)]
            keys = [(name, i) for i in range(len(groups))]
            for key, group in zip(keys, groups, strict=True):
                graph[key] = Task(key, _fold, combine, *map(TaskRef, group))
        return keys[0]

    def _run(self, graph: Graph, keys: list[Any]) -> list[Any]:
        self.count += 1
        width = min(len(self._keys), self.runner.threads)
        if self._unverified is None:
            return self.runner.compute(graph, keys, width)
        digests = self._add_tasks(graph, "digest", slab_digest, ())
        digest_key = self._tree(graph, digests, "digest-sum", add)
        *results, digest = self.runner.compute(graph, [*keys, digest_key], width)
        self._unverified.require_same_data(digest % MODULUS)
        self._unverified = None
        return results


def _fold(combine: Callable[[Any, Any], Any], *results: Any) -> Any:
    return functools.reduce(combine, results)


def _join(*slabs: Slab) -> Any:
    parts = [slab.values for slab in slabs]
    if scipy.sparse.issparse(parts[0]):
        return scipy.sparse.vstack(parts, format="csr")
    return np.concatenate(parts)
