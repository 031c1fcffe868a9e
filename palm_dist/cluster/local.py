"""Start or join the cluster that the user asked for."""

import asyncio
import contextlib
import logging
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import dask
import distributed
from distributed.comm.addressing import get_address_host_port

from palm_dist.cluster.processes import WorkerProcesses
from palm_dist.cluster.tls import read_credentials
from palm_dist.errors import InputError, ResourceError
from palm_dist.io.paths import PathLike

LOOPBACK = "127.0.0.1"


@contextlib.contextmanager
def local_cluster(
    workers: int,
    *,
    threads: int | None = None,
    memory: int | str | None = None,
    dashboard: bool = False,
) -> Iterator[distributed.Client]:
    """Run the `with` block on local worker processes. Everything listens on loopback only.

    Parameters
    ----------
    threads, memory
        For each worker: a count, and bytes or text such as "4GB". By default, an even share.
    dashboard
        Serve dask's dashboard, at the client's `dashboard_link`.
    """
    with (
        WorkerProcesses(workers, threads, memory) as processes,
        cluster_of(processes, dashboard) as client,
    ):
        yield client


@contextlib.contextmanager
def cluster_of(processes: WorkerProcesses, dashboard: bool = False) -> Iterator[distributed.Client]:
    """Give a scheduler to workers that are already starting, and wait for them all."""
    with own_scheduler(dashboard, host=LOOPBACK, protocol="tcp") as (client, scheduler):
        processes.connect(scheduler.address)
        while len(scheduler.running) < processes.count:
            processes.require_alive()
            time.sleep(0.01)
        with supervised(client, processes.require_alive, interval=0.5):
            yield client


@contextlib.contextmanager
def join_cluster(address: str, tls: PathLike | None = None) -> Iterator[distributed.Client]:
    """Run the `with` block on the scheduler at `address`. `tls` is a folder of credentials."""
    if tls is not None:
        address = address if "://" in address else f"tls://{address}"
        if not address.startswith("tls://"):
            raise InputError(
                f"With credentials, the address must start with tls://; got {address}."
            )
    security = distributed.Security() if tls is None else read_credentials(tls)
    if address.startswith("tls://") and not security.get_tls_config_for_role("client")["cert"]:
        raise InputError(f"{address} needs credentials. Give their folder with --tls.")
    try:
        get_address_host_port(address)  # a Client that fails on this would stay the default one
        client = distributed.Client(address, security=security)
    except ValueError as error:
        raise InputError(f"{address} is not the address of a scheduler: {error}") from error
    except OSError as error:
        raise ResourceError(
            f"Cannot join the scheduler at {address} ({error.__cause__ or error}). Check that it "
            "is running, and that --tls gives its credentials if it has any."
        ) from error
    with client:
        yield client


@contextlib.contextmanager
def own_scheduler(
    dashboard: bool, security: distributed.Security | None = None, **options: Any
) -> Iterator[tuple[distributed.Client, Any]]:
    """A quiet scheduler in this process, and its client. `options` say where it listens."""
    # dask runs a web server, with no password, even when it serves no dashboard.
    options |= {"dashboard": dashboard, "dashboard_address": f"{LOOPBACK}:0", "security": security}
    with dask.config.set({} if dashboard else {"distributed.scheduler.http.routes": []}):
        cluster = distributed.SpecCluster(
            scheduler={"cls": distributed.Scheduler, "options": {"port": 0, **options}},
            security=security,
            silence_logs=logging.CRITICAL,
        )
    # It reports a worker's lost connection with a traceback, even after the silence has ended.
    logging.getLogger("distributed.batched").setLevel(logging.WARNING)
    # If the client closes early, no job may quietly run here, perhaps on a login node.
    with cluster, dask.config.set(scheduler="distributed"), distributed.Client(cluster) as client:
        yield client, cluster.scheduler


@contextlib.contextmanager
def supervised(
    client: distributed.Client, tend: Callable[[], None], interval: float
) -> Iterator[None]:
    """Call `tend` now and every `interval` seconds. If it raises, so does the `with` block.

    Without this, a job whose workers will never come would wait for ever. `tend` has a thread of
    its own, so Ctrl-C never leaves it half done.
    """
    has_begun, is_over, failures = threading.Event(), threading.Event(), list[Exception]()

    def watch() -> None:
        try:
            tend()
            has_begun.set()
            while not is_over.wait(interval):
                tend()
        except Exception as error:
            failures.append(error)
            client.close()
            has_begun.set()

    watcher = threading.Thread(target=watch, name="palm_dist supervisor", daemon=True)
    try:
        watcher.start()
        has_begun.wait()
        if not failures:
            yield
    except (Exception, asyncio.CancelledError):
        if not failures:
            raise
    finally:
        is_over.set()
        watcher.join()
    if failures:
        raise failures[0]
