"""What a worker must have to take part in a job.

All workers are asked before the job's first task. Each task then checks its own worker, which
covers those that join later.
"""

import functools
import threading
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import distributed
from dask.utils import format_bytes

import palm_dist
from palm_dist.engine.blas import blas_threads
from palm_dist.engine.store_probes import StoreProbe
from palm_dist.errors import ResourceError

USABLE_MEMORY = 0.75  # dask pauses a worker at 0.8 of its limit


class StoreNotVisible(ResourceError):
    """Worth another try: a file system may be away only for a moment."""


class WorkerRequirements(NamedTuple):
    """The driver's version of palm_dist, and the bytes that the largest task needs."""

    version: str
    memory: int = 0

    def side_by_side(self, threads: int, memory: int | None) -> int:
        """How many tasks may run at once: one per thread, unless they would not fit together."""
        if not (memory and self.memory):
            return threads
        return max(1, min(threads, int(USABLE_MEMORY * memory / self.memory)))


def require_able_workers(
    client: distributed.Client, requirements: WorkerRequirements, stores: Iterable[StoreProbe]
) -> None:
    """Ask every worker at once, and name the first that cannot do the job."""
    answers = client.run(_check, requirements, tuple(stores), on_error="return")
    # An OSError means that the worker has just left, and dask does without it.
    faults = {
        address: answer
        for address, answer in sorted(answers.items())
        if answer is not None and not isinstance(answer, OSError)
    }
    if not faults:
        return
    address, fault = next(iter(faults.items()))
    if isinstance(fault, BaseException):
        fault = (
            f"The worker at {address} cannot run palm_dist {requirements.version} ({fault!r}). "
            "Install the same packages there as here."
        )
    others = f" {len(faults) - 1} more of the {len(answers)} workers failed the check too."
    raise ResourceError(fault + (others if len(faults) > 1 else ""))


def run_checked(
    requirements: WorkerRequirements, width: int, function: Callable[..., Any], *arguments: Any
) -> Any:
    """A task on a worker, whose threads are shared between `width` such tasks."""
    worker = distributed.get_worker()
    _require_able_worker(worker, requirements)
    threads = worker.state.nthreads
    places = requirements.side_by_side(threads, worker.memory_manager.memory_limit)
    blas = blas_threads(threads, min(width, places), may_raise=True)
    with _places(worker.address, places), blas:
        return function(*arguments)


def require_visible(stores: Iterable[StoreProbe], worker: distributed.Worker | None = None) -> None:
    """Raise, naming the worker that this runs on, unless it sees all of `stores`."""
    for store in stores:
        try:
            if store.is_visible():
                continue
            cause = ""
        except Exception as error:  # each kind of store has errors of its own
            cause = f" ({error!r})"
        raise StoreNotVisible(
            f"{_name(worker or distributed.get_worker())} cannot see {store.name}{cause}. Keep the "
            "data where every worker can read them: on a shared file system, or at a URL."
        )


@functools.cache
def _places(address: str, count: int) -> threading.Semaphore:
    return threading.Semaphore(count)


def _check(
    requirements: WorkerRequirements,
    stores: tuple[StoreProbe, ...],
    dask_worker: distributed.Worker,
) -> str | None:
    try:
        _require_able_worker(dask_worker, requirements)
        require_visible(stores, dask_worker)
    except ResourceError as error:
        return str(error)
    return None


def _require_able_worker(worker: distributed.Worker, requirements: WorkerRequirements) -> None:
    if palm_dist.__version__ != requirements.version:
        raise ResourceError(
            f"{_name(worker)} has palm_dist {palm_dist.__version__}, but this is "
            f"{requirements.version}. Install the same version on both."
        )
    limit = worker.memory_manager.memory_limit
    if limit and limit < requirements.memory:
        raise ResourceError(
            f"{_name(worker)} has {format_bytes(limit)} of memory, but the job needs about "
            f"{format_bytes(requirements.memory)}."
        )


def _name(worker: distributed.Worker) -> str:
    name = "" if worker.name == worker.address else f"{worker.name} "
    return f"The worker {name}at {worker.address}"
