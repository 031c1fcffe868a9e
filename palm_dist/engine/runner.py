"""Run task graphs on whichever scheduler dask has chosen."""

import contextlib
import itertools
import math
import pickle
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import cloudpickle
import dask
import dask.local
import dask.multiprocessing
import dask.threaded
import distributed
from dask.base import get_scheduler
from dask.system import CPU_COUNT
from dask.task_spec import DataNode, Task, TaskRef
from distributed.system import MEMORY_LIMIT

from palm_dist import __version__
from palm_dist.engine.blas import blas_threads, use_one_blas_thread
from palm_dist.engine.store_probes import StoreProbe, store_probes
from palm_dist.engine.worker_checks import WorkerRequirements, require_able_workers, run_checked
from palm_dist.errors import ResourceError, require_within
from palm_dist.io.private_api import rebuilt, unpinned_task
from palm_dist.progress.events import Event, emit

Graph = dict[Any, Any]
Result = TypeVar("Result")
# Where a cluster says what its workers will be like, so that a job can be planned, or refused,
# while they wait in a queue.
EXPECTED_WORKER = "palm_dist expected worker"
# The width of a graph whose tasks each get one BLAS thread, however many cores there are.
NARROW = 2**20
_COPIED_BYTES = 2**19


@dataclass(frozen=True)
class Shared:
    """A value that tasks take as an argument, and that need not travel with each graph."""

    key: Any
    graph: Graph


class Runner:
    """One job's use of the active `Client`, else the configured scheduler, else threads.

    Use it as a context manager; what it holds on the workers is released on exit.

    Attributes
    ----------
    threads
        How many tasks run at once.
    worker_memory
        The bytes that the smallest worker has.
    task_memory
        The bytes that one task may use while its neighbours run too.
    """

    def __init__(self) -> None:
        self._get = get_scheduler() or dask.threaded.get
        owner = getattr(self._get, "__self__", None)
        self.client = owner if isinstance(owner, distributed.Client) else None
        self.uses_process_pool = self._get is dask.multiprocessing.get
        self._options: dict[str, Any] = {}
        self._token = uuid.uuid4().hex[:24]
        self._requirements, self._is_checked = WorkerRequirements(__version__), False
        self._stores: list[StoreProbe] = []
        self._graphs = itertools.count()
        self._cleanup = contextlib.ExitStack()
        if self.client is None:
            in_turn = self._get is dask.local.get_sync
            self.threads = 1 if in_turn else int(dask.config.get("num_workers", None) or CPU_COUNT)
            self.workers = 1
            self.worker_memory = int(MEMORY_LIMIT)
            self.task_memory = self.worker_memory // self.threads
        else:
            self._measure_cluster(self.client)

    def __enter__(self) -> "Runner":
        self._cleanup.enter_context(blas_threads(CPU_COUNT))  # for what runs between the graphs
        if self.uses_process_pool:
            self._options = {"optimize_graph": False, "chunksize": 1}
            if dask.config.get("pool", None) is None:
                # Left to itself, dask would start new processes for every pass.
                pool = ProcessPoolExecutor(
                    self.threads,
                    mp_context=dask.multiprocessing.get_context(),
                    initializer=use_one_blas_thread,
                )
                self._options["pool"] = self._cleanup.enter_context(pool)
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """What is held on the workers inside the `with` block is released at its end."""
        outer = self._cleanup
        try:
            with contextlib.ExitStack() as self._cleanup:
                yield
        finally:
            self._cleanup = outer

    def name(self, label: str) -> str:
        """A task name that no other graph has. dask's dashboard groups tasks by `label`."""
        return f"{label}-{self._token}{next(self._graphs):08x}"

    @property
    def holder(self) -> str:
        """Whose `worker_memory` it is, for a message."""
        return "this machine" if self.client is None else "the smallest worker"

    def require_memory(self, needed: float, purpose: str, remedy: str) -> None:
        """Refuse a task that no worker could run, and from now on run no more than fit at once."""
        require_within(needed, self.worker_memory, self.holder, purpose, remedy)
        self._requirements = self._requirements._replace(
            memory=max(self._requirements.memory, int(needed))
        )

    def require_room_to_send(self, size: int, name: str) -> None:
        """Data that travel in a graph cannot spill: workers that they fill would pause for good."""
        if self.client is not None:
            purpose = f"Sending {name} from memory"
            remedy = "Give the path of a store that the tasks can read, or use more workers."
            room = self.workers * self.worker_memory
            require_within(2.5 * size, room, "the whole cluster", purpose, remedy)

    def require_room_for(self, shape: Sequence[float]) -> None:
        """Refuse a task whose input and result, of this shape in double precision, cannot fit."""
        purpose, remedy = f"Working on whole samples, {tuple(shape)},", "Use larger workers."
        require_within(16 * math.prod(shape), self.worker_memory, self.holder, purpose, remedy)

    def require_stores(self, array: Any) -> tuple[StoreProbe, ...]:
        """Have the workers asked, before the next task, whether they see what `array` reads."""
        if self.client is None:
            return ()
        stores = store_probes(array)
        self._stores += stores
        self._is_checked &= not stores
        return stores

    def current_threads(self) -> int:
        """Like `threads`, but with the workers that have come and gone since."""
        return self.threads if self.client is None else sum(self.client.nthreads().values())

    def share(self, value: Any) -> Shared:
        """Send `value` to the workers once. The scheduler keeps it, so it outlives any worker."""
        key = self.name("shared")
        return Shared(key, self.hold({key: DataNode(key, value)}, [key]))

    def deferred(self, label: str, function: Callable[..., Any], *arguments: Any) -> Shared:
        """A task that runs only as a part of the graphs that use it."""
        graph: Graph = {}
        key = self.name(label)
        graph[key] = Task(key, function, *self.references(graph, arguments))
        return Shared(key, graph)

    def keep(self, value: Shared, width: int = 1) -> Shared:
        """Compute a `deferred` value now, and leave it on the workers."""
        return Shared(value.key, self.hold(value.graph, [value.key], width))

    def values(self, deferred: Sequence[Shared]) -> list[Any]:
        graph = {key: task for value in deferred for key, task in value.graph.items()}
        return self.compute(graph, [value.key for value in deferred])

    def hold(self, graph: Graph, keys: list[Any], width: int | None = None) -> Graph:
        """Compute `keys` now, and return a graph that gives them again at no cost."""
        return self._hold(self._cleanup, graph, keys, width)

    def hold_later(self) -> Callable[[Graph, list[Any]], Graph]:
        """A `hold` for the present scope, even if it is called inside a narrower one."""
        return partial(self._hold, self._cleanup)

    def _hold(
        self, scope: contextlib.ExitStack, graph: Graph, keys: list[Any], width: int | None = None
    ) -> Graph:
        if self.client is None:
            values = self.compute(graph, keys, width)
            return {key: DataNode(key, value) for key, value in zip(keys, values, strict=True)}
        futures = self._submit(self.client, graph, keys, width or len(keys))
        scope.callback(_release, futures)
        return dict(zip(keys, futures, strict=True))

    def references(self, graph: Graph, arguments: Sequence[Any], tasks: int = 1) -> list[Any]:
        """What to give `tasks` tasks of `graph` so that they receive `arguments`.

        A large argument goes into the graph once. A small one goes with each task, which spares
        a cluster three round trips.
        """
        references = []
        for argument in arguments:
            if not isinstance(argument, Shared):
                if self.client is None or tasks == 1 or tasks * _size(argument) <= _COPIED_BYTES:
                    references.append(argument)
                    continue
                key = self.name("parameters")
                argument = Shared(key, {key: DataNode(key, argument)})
            graph.update(argument.graph)
            references.append(TaskRef(argument.key))
        return references

    def call(
        self, label: str, function: Callable[..., Result], *arguments: Any, wide: bool = False
    ) -> Result:
        """Run one task; under a `Client`, on a worker. `wide` gives BLAS all of its threads."""
        task = self.deferred(label, function, *arguments)
        result: Result = self.compute(task.graph, [task.key], width=1 if wide else NARROW)[0]
        return result

    def map(
        self,
        label: str,
        function: Callable[..., Result],
        items: Sequence[Any],
        *arguments: Any,
        on_result: Callable[[int, Result], None] | None = None,
    ) -> list[Result]:
        """Run `function(item, *arguments)` for each item, as independent tasks.

        `on_result(position, result)` is called here, in the driver, as each task ends.
        """
        graph: Graph = {}
        name, references = self.name(label), self.references(graph, arguments, len(items))
        keys = [(name, position) for position in range(len(items))]
        for key, item in zip(keys, items, strict=True):
            graph[key] = unpinned_task(key, function, item, *references)
        return self.compute(graph, keys, on_result=on_result)

    def compute(
        self,
        graph: Graph,
        keys: list[Any],
        width: int | None = None,
        on_result: Callable[[int, Any], None] | None = None,
    ) -> list[Any]:
        """The values of `keys`. `width` is how many of the graph's tasks can run side by side."""
        if not keys:
            return []
        if self.client is not None:
            futures = self._submit(self.client, graph, keys, width or len(keys))
            try:
                return self._collect(self.client, futures, on_result)
            finally:
                _release(futures)
        positions = {key: position for position, key in enumerate(keys)}

        def after_task(key: Any, result: Any, *_: object) -> None:
            if on_result is not None and key in positions:
                on_result(positions[key], result)

        callbacks = [(None, None, None, after_task, None)] if on_result else None
        options, width = dict(self._options), width or min(len(keys), self.threads)
        places = self._requirements.side_by_side(self.threads, self.worker_memory)
        if places < self.threads:
            options["num_workers"], width = places, min(width, places)
        with blas_threads(CPU_COUNT, width):
            return list(self._get(graph, keys, callbacks=callbacks, **options))

    def _submit(
        self, client: distributed.Client, graph: Graph, keys: list[Any], width: int
    ) -> list[Any]:
        if not self._is_checked:
            require_able_workers(client, self._requirements, self._stores)
            self._is_checked = True
        # The tasks of a user's dask array stay as they are: other graphs may share their keys.
        checked = {
            key: rebuilt(node, run_checked, self._requirements, width, node.func, *node.args)
            for key, node in graph.items()
            if isinstance(node, Task) and self._token in str(key)
        }
        # Parameters, and data that only the driver has, must travel in the graph: scattered data
        # would die with their worker.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 PB"}):
            return list(client.get(graph | checked, keys, sync=False))

    def _collect(
        self,
        client: distributed.Client,
        futures: list[Any],
        on_result: Callable[[int, Any], None] | None,
    ) -> list[Any]:
        positions = {future.key: position for position, future in enumerate(futures)}
        results: list[Any] = [None] * len(futures)
        try:
            for batch in distributed.as_completed(futures, loop=client.loop).batches():
                for future, result in zip(batch, client.gather(batch), strict=True):
                    results[positions[future.key]] = result
                    if on_result is not None:
                        on_result(positions[future.key], result)
                _release(batch)  # or the loss of their worker would have them computed again
            return results
        except distributed.KilledWorker as error:
            raise ResourceError(
                f"{error.allowed_failures + 1} workers died while they ran "
                f"{dask.utils.key_split(error.task)!r}, the last at {error.last_worker.address}. "
                f"Their logs say why: most often they lack memory, or palm_dist {__version__}."
            ) from error

    def _measure_cluster(self, client: distributed.Client) -> None:
        while not (workers := list(client.scheduler_info(n_workers=-1)["workers"].values())):
            emit(Event("Waiting for workers", "workers:", 0))
            if expected := client.get_metadata([EXPECTED_WORKER], None):
                workers = [expected]
                break
            client.submit(int, pure=False).result()  # an adaptive cluster grows only for a task
        limits = [int(worker["memory_limit"] or MEMORY_LIMIT) for worker in workers]
        threads = [int(worker["nthreads"]) for worker in workers]
        self.workers, self.threads, self.worker_memory = len(workers), sum(threads), min(limits)
        self.task_memory = min(limit // n for limit, n in zip(limits, threads, strict=True))


def _size(value: Any) -> int:
    buffers: list[pickle.PickleBuffer] = []  # of the arrays, which are then not copied
    frame = cloudpickle.dumps(value, protocol=5, buffer_callback=buffers.append)
    return len(frame) + sum(len(buffer.raw()) for buffer in buffers)


def _release(futures: list[Any]) -> None:
    for future in futures:
        future.release()
