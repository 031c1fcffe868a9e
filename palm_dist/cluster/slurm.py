"""Workers as SLURM jobs, which are replaced as they end."""

import contextlib
import getpass
import itertools
import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import distributed

from palm_dist.cluster.local import own_scheduler, supervised
from palm_dist.cluster.processes import log_ending
from palm_dist.cluster.slurm_settings import SlurmSettings
from palm_dist.cluster.tls import read_credentials, write_credentials
from palm_dist.engine.runner import EXPECTED_WORKER
from palm_dist.errors import InputError, ResourceError
from palm_dist.io.formats import import_extra
from palm_dist.io.paths import PathLike, absolute

# Once any job has worked, this many more may fail in a row: a cluster can have a bad node.
SPARE_FAILURES = 3


@contextlib.contextmanager
def slurm_cluster(settings: PathLike, *, dashboard: bool = False) -> Iterator[distributed.Client]:
    """Run the `with` block on SLURM jobs, as the TOML file `settings` describes them.

    The scheduler runs in this process, and talks only to holders of credentials that are made for
    the occasion. On exit the jobs are cancelled; their logs stay only if the block failed.
    """
    chosen = SlurmSettings.read(settings)
    if shutil.which("sbatch") is None:
        raise ResourceError("There is no sbatch command here. Run this on a SLURM login node.")
    _jobqueue()
    with _private_folder(chosen.folder) as folder:
        security = read_credentials(folder / "tls")
        place = {"interface": chosen.interface or None, "protocol": "tls"}
        place["host"] = None if chosen.interface else chosen.host or socket.gethostname()
        with contextlib.ExitStack() as stack:
            try:
                client, scheduler = stack.enter_context(own_scheduler(dashboard, security, **place))
            except RuntimeError as error:
                raise InputError(f"{error}. Check host or interface in {settings}.") from error
            worker = {"nthreads": chosen.cores // chosen.processes}
            client.set_metadata([EXPECTED_WORKER], worker | {"memory_limit": chosen.worker_memory})
            jobs = Jobs(chosen, folder, scheduler.address)
            scheduler.add_plugin(jobs)
            stack.callback(jobs.cancel)
            with supervised(client, jobs.tend, chosen.poll_seconds):
                yield client


class Jobs(distributed.SchedulerPlugin):
    """The jobs of one cluster. They bear the name of its folder, which no other cluster has."""

    def __init__(self, settings: SlurmSettings, folder: Path, address: str) -> None:
        self._settings, self._folder, self._address = settings, folder, address
        self._selection = [f"--name={folder.name}", f"--user={getpass.getuser()}"]
        self._names = (f"job{number}" for number in itertools.count(1))
        self._queued: dict[str, str] = {}
        self._joined: set[str] = set()
        self._failures = 0

    def add_worker(self, scheduler: distributed.Scheduler, worker: str) -> None:
        self._joined.add(str(scheduler.workers[worker].name).partition("-")[0])

    def tend(self) -> None:
        """Keep the queue filled, unless jobs keep ending before their workers join."""
        for job_id in self._ended():
            name = self._queued.pop(job_id)
            self._failures = 0 if name in self._joined else self._failures + 1
            if self._failures >= self._settings.jobs + SPARE_FAILURES * bool(self._joined):
                log = self._folder / f"{name}.log"
                raise ResourceError(
                    f"SLURM job {job_id} ended before its workers reached the scheduler at "
                    f"{self._address}. See {log}."
                    + (log_ending(log) or " It wrote no log: can the nodes see that folder?")
                )
        try:
            self._submit()
        except ResourceError:
            if not self._queued:  # otherwise the fit goes on, and this is tried again
                raise

    def cancel(self) -> None:
        _run("scancel", *self._selection)

    def _submit(self) -> None:
        while len(self._queued) < self._settings.jobs:
            job = worker_job(self._settings, self._folder, self._address, next(self._names))
            answer = _run(*shlex.split(job.submit_command), script=job.job_script())
            if answer.returncode:
                raise ResourceError(f"SLURM refused a job: {answer.stderr.strip()}")
            self._queued[answer.stdout.split()[-1].partition(";")[0]] = job.name

    def _ended(self) -> list[str]:
        listing = _run("squeue", "--noheader", "--all", "--format=%A", *self._selection)
        if listing.returncode:  # the controller is busy or restarting, and the jobs run on
            return []
        return sorted(self._queued.keys() - set(listing.stdout.split()))


def worker_job(settings: SlurmSettings, folder: Path, address: str, name: str) -> Any:
    """A job of dask-jobqueue's, in which every path and name is text and nothing more.

    dask-jobqueue joins the worker's command without quoting, and no quoting is safe in an #SBATCH
    line. So the first is quoted here, and names go to sbatch as its arguments.
    """
    lifetime = settings.lifetime_seconds
    options = [f"--tls={folder / 'tls'}", f"--nworkers={settings.processes}", "--no-dashboard"]
    options += [f"--lifetime={0.95 * lifetime:.3f}s", f"--lifetime-stagger={0.05 * lifetime:.3f}s"]
    options += [f"--interface={settings.interface}"] if settings.interface else []
    job = _jobqueue().SLURMJob(
        shlex.quote(address),
        name=name,
        cores=settings.cores,
        processes=settings.processes,
        memory=settings.worker_memory * settings.processes,
        walltime=settings.walltime,
        job_name=folder.name,
        job_script_prologue=settings.setup,
        python=shlex.join(["exec", settings.python or sys.executable, "-P"]),
        worker_command="palm_dist_workers",
        worker_extra_args=[shlex.quote(option) for option in options],
    )
    log = _literal_pattern(str(folder / f"{name}.log"))
    sbatch = ["sbatch", "--parsable", "--no-requeue", *settings.sbatch]
    sbatch += [f"--partition={settings.partition}"] if settings.partition else []
    sbatch += [f"--account={settings.account}"] if settings.account else []
    sbatch += [f"--job-name={folder.name}", f"--output={log}", f"--error={log}"]
    job.submit_command = shlex.join(sbatch)
    return job


def _jobqueue() -> Any:
    """Importing it makes Ctrl-C exit with status 0, as if all had gone well. Undo that."""
    handler = signal.getsignal(signal.SIGINT)
    module = import_extra("dask_jobqueue.slurm")
    if signal.getsignal(signal.SIGINT) is not handler:
        signal.signal(signal.SIGINT, handler)
    return module


@contextlib.contextmanager
def _private_folder(parent: str) -> Iterator[Path]:
    folder = Path(tempfile.mkdtemp(prefix="palm-dist-", dir=absolute(parent)))
    keeps_logs = False
    try:
        write_credentials(folder / "tls")
        yield folder
    except Exception:
        keeps_logs = any(folder.glob("*.log"))
        raise
    finally:
        shutil.rmtree(folder / "tls" if keeps_logs else folder, ignore_errors=True)


def _literal_pattern(path: str) -> str:
    """SLURM expands % in the name of a log, unless the name holds a backslash."""
    return path.replace("\\", "\\\\") if "\\" in path else path.replace("%", "%%")


def _run(*command: str, script: str = "") -> "subprocess.CompletedProcess[str]":
    # In a session of its own, so that Ctrl-C stops neither scancel, nor an sbatch whose job
    # could then arrive after scancel has looked.
    # Variables such as SQUEUE_STATES would hide jobs from these commands.
    settings = {k: v for k, v in os.environ.items() if not k.startswith(("SQUEUE_", "SCANCEL_"))}
    return subprocess.run(
        command, input=script, capture_output=True, text=True, env=settings, start_new_session=True
    )
