"""How busy the workers are."""

from typing import Any, NamedTuple

import distributed
import psutil
from dask.base import get_scheduler
from dask.system import CPU_COUNT
from distributed.system import MEMORY_LIMIT

MOST_ROWS = 8


class Load(NamedTuple):
    """`cpu` is in cores, and memory in bytes. A `memory_limit` of 0 is no limit."""

    name: str
    threads: int
    cpu: float
    memory: int
    memory_limit: int

    @property
    def busy(self) -> float:
        return self.cpu / self.threads


class LoadGauge:
    """After each `measure`, `loads` has a row per worker, and `link` is dask's dashboard if any."""

    def __init__(self) -> None:
        self.loads: list[Load] = []
        self.link: str | None = None
        self._client: distributed.Client | None = None
        self._process = psutil.Process()
        self._process.cpu_percent()  # each reading is the mean since the one before

    def measure(self) -> None:
        try:
            client = getattr(get_scheduler(), "__self__", None)
            if isinstance(client, distributed.Client):
                self._measure_cluster(client)
                return
        except Exception:  # a closing client raises errors of many kinds; the fit reports it
            self._client = self.link = None
            return
        cpu, memory = self._process.cpu_percent() / 100, self._process.memory_info().rss
        self.loads = [Load("this process", CPU_COUNT, cpu, memory, MEMORY_LIMIT)]
        self._client = self.link = None

    def _measure_cluster(self, client: distributed.Client) -> None:
        workers = client.scheduler_info(n_workers=-1).get("workers", {})
        self.loads = _few([_load_of(address, worker) for address, worker in workers.items()])
        if client is not self._client:
            self._client, self.link = client, None
            # A scheduler has a link even when it has no dashboard. A lambda travels by value, so
            # the scheduler needs no palm_dist.
            is_served = client.run_on_scheduler(
                lambda dask_scheduler: bool(dask_scheduler.http_application.applications)
            )
            # This follows dask's setting for proxies, distributed.dashboard.link.
            self.link = client.dashboard_link if is_served else None


def _load_of(address: str, worker: dict[str, Any]) -> Load:
    cpu, memory = worker["metrics"].get("cpu", 0) / 100, worker["metrics"].get("memory", 0)
    return Load(address, worker["nthreads"], cpu, memory, worker["memory_limit"] or 0)


def _few(loads: list[Load]) -> list[Load]:
    """On a large cluster: the workers that hold the most memory, and one row for the others."""
    if len(loads) <= MOST_ROWS:
        return loads
    loads = sorted(loads, key=lambda load: -load.memory)
    _, *columns = zip(*loads[MOST_ROWS - 1 :], strict=True)
    return [*loads[: MOST_ROWS - 1], Load(f"{len(columns[0])} others", *map(sum, columns))]
