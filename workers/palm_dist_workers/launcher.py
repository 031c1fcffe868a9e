"""`palm-dist-worker`: `dask worker`, set up for palm_dist."""

import multiprocessing
import os
import shutil
import sys
import threading
from pathlib import Path

import click

from palm_dist.cluster.processes import require_worker_memory
from palm_dist.errors import InputError, ResourceError
from palm_dist_workers import environment

TASK_MODULES = [
    "palm_dist_workers",
    "palm_dist.tensor.sylvester",
    "palm_dist.sqr.fit.fitter",
    "distributed.http.worker.prometheus",
]
# The fork server's socket lies 32 characters deep in the scratch folder, and Linux allows it 107.
LONGEST_SCRATCH_PATH = 75


@click.command(context_settings={"ignore_unknown_options": True})
@click.option("--tls", metavar="FOLDER", help="Talk only to holders of these credentials.")
@click.option(
    "--warm-up/--no-warm-up",
    default=True,
    help="Compile the kernels before joining the scheduler.  [default: warm-up]",
)
@click.option("--nworkers", type=click.IntRange(1), default=1, help="Processes.  [default: 1]")
@click.option("--nthreads", type=click.IntRange(1), help="In each.  [default: an even share]")
@click.option("--memory-limit", metavar="SIZE", help="For each.  [default: an even share]")
@click.option("--attached", type=Path, hidden=True)
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED, metavar="ADDRESS [DASK OPTIONS]")
def main(
    tls: str | None,
    warm_up: bool,
    nworkers: int,
    nthreads: int | None,
    memory_limit: str | None,
    attached: Path | None,
    arguments: tuple[str, ...],
) -> None:
    """Start workers for the dask scheduler at ADDRESS. Other options are those of `dask worker`.

    Workers start with one BLAS thread and compiled kernels, and write to one scratch folder only.
    They listen only on the address by which they reach the scheduler.
    """
    try:
        scratch = attached or environment.scratch_folder()
        environment.limit_threads()
        environment.limit_heaps()
        environment.use_scratch(scratch)
        # Only on Linux can a process safely fork once it has loaded the numerical libraries.
        forks = sys.platform == "linux" and len(bytes(scratch)) <= LONGEST_SCRATCH_PATH
        if forks:
            _start_fork_server(warm_up)
        options = _shares(nworkers, nthreads, memory_limit) + (_tls_options(tls) if tls else [])
        options += [*arguments, _attach(attached)] if attached else arguments
        options += _listening_options(options)
        options += ["--preload=palm_dist_workers.preload"] if warm_up and not forks else []
        _run_workers(options, forks)
    except (InputError, ResourceError) as error:
        raise click.ClickException(str(error)) from error


def _start_fork_server(warm_up: bool) -> None:
    """Load and compile once for all the workers, and for those that replace them."""
    from multiprocessing import forkserver

    os.environ.setdefault("PYTHONHASHSEED", "6640")  # dask needs one seed on all workers
    forkserver.set_forkserver_preload(TASK_MODULES + ["palm_dist_workers.warmed"] * warm_up)
    forkserver.ensure_running()


def _shares(nworkers: int, nthreads: int | None, memory_limit: str | None) -> list[str]:
    from dask.system import CPU_COUNT
    from dask.utils import parse_bytes
    from distributed.system import MEMORY_LIMIT

    try:
        memory = parse_bytes(memory_limit) if memory_limit else MEMORY_LIMIT // nworkers
    except ValueError as error:
        raise InputError(f"The memory limit must be like 4GB; got {memory_limit!r}.") from error
    require_worker_memory(memory)
    return [
        f"--nworkers={nworkers}",
        f"--nthreads={nthreads or max(1, CPU_COUNT // nworkers)}",
        f"--memory-limit={memory}",
    ]


def _tls_options(folder: str) -> list[str]:
    from palm_dist.cluster.tls import credential_files

    authority, certificate, key = credential_files(folder)
    return [f"--tls-ca-file={authority}", f"--tls-cert={certificate}", f"--tls-key={key}"]


def _listening_options(options: list[str]) -> list[str]:
    """By default, dask's workers and their web servers would listen on every interface."""
    import dask
    from distributed.cli import dask_worker
    from distributed.comm.addressing import get_address_host, unparse_host_port
    from distributed.utils import get_ip

    context = dask_worker.main.make_context("palm-dist-worker", list(options))
    given, extra = context.params, []
    if context.get_parameter_source("dashboard_address") is click.core.ParameterSource.DEFAULT:
        extra.append("--dashboard-address=127.0.0.1:0")
    if not (given["host"] or given["interface"] or given["listen_address"]):
        scheduler = given["scheduler"] or dask.config.get("scheduler-address", None)
        if scheduler is None:
            raise click.UsageError("Give the scheduler's ADDRESS, or else --host or --interface.")
        extra.append(f"--host={unparse_host_port(get_ip(get_address_host(scheduler)))}")
    return extra


def _run_workers(options: list[str], forks: bool) -> None:
    import dask
    from distributed.cli import dask_worker

    if forks:
        dask.config.set({"distributed.worker.multiprocessing-method": "forkserver"})
        _wait_for_fork_server()
    dask_worker.main(options, prog_name="palm-dist-worker")


def _wait_for_fork_server() -> None:
    """Compiling can outlast the time that dask allows a worker to start in."""
    process = multiprocessing.get_context("forkserver").Process(target=int)
    process.start()
    process.join()


def _attach(scratch: Path) -> str:
    """Take the scheduler's address from the driver, on standard input, and end when it does."""

    def end_with_driver() -> None:
        while os.read(0, 1):
            pass
        shutil.rmtree(scratch, ignore_errors=True)
        os._exit(0)  # each worker ends when this process does

    address = sys.stdin.readline().strip()
    if not address:
        end_with_driver()
    threading.Thread(target=end_with_driver, daemon=True).start()
    return address
