"""Submit, watch and cancel the SLURM jobs of one cluster.

dask-jobqueue is not used: when a job of its `SLURMCluster.adapt` fails, it neither replaces the job
nor says so, and the fit waits for ever. It also joins paths into the script without quoting.
"""

import itertools
import logging
import math
import os
import re
import shlex
import subprocess
import sys
import warnings
from pathlib import Path
from typing import NamedTuple

import distributed

from palm_dist.cluster.processes import log_ending
from palm_dist.cluster.slurm_settings import SlurmSettings
from palm_dist.errors import ResourceError
from palm_dist.io.retry import patiently

# Once any job has worked, this many more may fail in a row: a cluster can have a bad node.
SPARE_FAILURES = 3
# These would hide jobs from squeue and scancel, or overrule the settings.
_OVERRULING_VARIABLES = ("SQUEUE_", "SCANCEL_", "SBATCH_MEM_PER_", "SBATCH_TIMELIMIT")
# The reason codes of a job that breaks a rule by itself, so that no wait can help. Not among them
# is PartitionNodeLimit, which squeue also gives while nodes are down.
_NEVER_STARTS = re.compile(
    "Partition(TimeLimit|Config)|BadConstraints|DependencyNeverSatisfied|MaxMemPerLimit"
    r"|(Account|QOS)NotAllowed|QOSMin\w+|(Assoc|QOS)Max\w+Per(Job|Node)(Limit)?"
)


class JobId(NamedTuple):
    """`cluster` is empty unless sbatch was given `--clusters`."""

    number: str
    cluster: str


class JobStatus(NamedTuple):
    """What squeue says of a job."""

    state: str = ""
    partition: str = ""
    reason: str = ""

    @property
    def can_never_start(self) -> bool:
        # A job in several partitions shows the reason of only one.
        return "," not in self.partition and bool(_NEVER_STARTS.fullmatch(self.reason))


class SlurmJobs(distributed.SchedulerPlugin):
    """The jobs of one cluster. They bear the name of its folder, which no other cluster has."""

    def __init__(self, settings: SlurmSettings, folder: Path, address: str) -> None:
        self._settings, self._folder, self._address = settings, folder, address
        self._names = (f"job{number}" for number in itertools.count(1))
        self._queued: dict[str, JobId] = {}
        self._clusters: set[str] = set()
        self._joined: set[str] = set()
        self._reasons_shown = {"None"}  # which a job has until SLURM first considers it
        self._failures = 0

    def add_worker(self, scheduler: distributed.Scheduler, worker: str) -> None:
        self._joined.add(str(scheduler.workers[worker].name).partition("-")[0])

    def tend(self) -> None:
        """Keep the queue filled, unless jobs cannot start, or keep ending before workers join."""
        listed = self._listed()
        for name in [name for name, job in self._queued.items() if job not in listed]:
            job = self._queued.pop(name)
            self._failures = 0 if name in self._joined else self._failures + 1
            if self._failures >= self._settings.jobs + SPARE_FAILURES * bool(self._joined):
                log = self._folder / f"{name}.log"
                raise ResourceError(
                    f"SLURM job {job.number} ended before its workers reached the scheduler at "
                    f"{self._address}. See {log}."
                    + (log_ending(log) or " It wrote no log: can the nodes see that folder?")
                )
        if all(status.state == "PENDING" for status in listed.values()):
            self._explain_wait(listed)
        try:
            self._submit()
        except OSError as error:
            if not self._queued:  # otherwise the fit goes on, and this is tried again
                raise ResourceError(f"SLURM refused a job: {error}") from error

    def cancel(self) -> None:
        for cluster in sorted(self._clusters or {""}):
            command = ["scancel", *self._selection(cluster)]
            try:
                patiently(lambda: _run(*command))  # noqa: B023  (it is called at once)
            except OSError as error:
                warnings.warn(
                    f"SLURM's jobs could not be cancelled ({error}). Cancel them with: "
                    + shlex.join(command),
                    stacklevel=1,
                )

    def _submit(self) -> None:
        while len(self._queued) < self._settings.jobs:
            name = next(self._names)
            script = job_script(self._settings, self._folder, self._address, name)
            answer = _run(*sbatch_command(self._settings, self._folder, name), script=script)
            number, _, cluster = answer.split()[-1].partition(";")
            self._queued[name] = JobId(number, cluster)
            self._clusters.add(cluster)

    def _explain_wait(self, pending: dict[JobId, JobStatus]) -> None:
        is_hopeless = all(status.can_never_start for status in pending.values())
        for job, (_, partition, reason) in pending.items():
            if is_hopeless:
                raise ResourceError(
                    f"SLURM job {job.number} can never start in the partition {partition}: squeue "
                    f"gives the reason {reason}. It asks for {self._settings.cores} core(s) and "
                    f"{self._settings.memory} for {self._settings.walltime}. Ask for less, or for "
                    "another partition, account or QOS."
                )
            if reason not in self._reasons_shown:
                self._reasons_shown.add(reason)
                logging.getLogger(__name__).warning(
                    "SLURM job %s waits in the partition %s: %s.", job.number, partition, reason
                )

    def _listed(self) -> dict[JobId, JobStatus]:
        listed: dict[JobId, JobStatus] = {}
        command = ["squeue", "--noheader", "--all", "--format=%A|%T|%P|%r"]
        for cluster in self._clusters:
            try:
                lines = _run(*command, *self._selection(cluster)).splitlines()
            except OSError:  # the controller is busy or restarting, and the jobs run on
                listed |= {j: JobStatus() for j in self._queued.values() if j.cluster == cluster}
            else:  # with --clusters, a line names the cluster
                rows = [line.split("|", 3) for line in lines if "|" in line]
                listed |= {JobId(number, cluster): JobStatus(*rest) for number, *rest in rows}
        return listed

    def _selection(self, cluster: str) -> list[str]:
        # By number, since LOGNAME and USER may name someone else, as after `su`.
        ours = [f"--name={self._folder.name}", f"--user={os.getuid()}"]
        return [*ours, f"--clusters={cluster}"] if cluster else ours


def job_script(settings: SlurmSettings, folder: Path, address: str, name: str) -> str:
    """No quoting is safe in its directives, so they hold only numbers; sbatch gets the names."""
    memory, lifetime = settings.worker_memory, settings.lifetime_seconds
    worker = [settings.python or sys.executable, "-P", "-m", "palm_dist_workers", address]
    worker += [f"--name={name}", f"--tls={folder / 'tls'}", "--no-dashboard", "--death-timeout=60"]
    worker += [f"--nworkers={settings.processes}", f"--memory-limit={memory}"]
    worker += [f"--nthreads={settings.cores // settings.processes}"]
    worker += [f"--lifetime={0.95 * lifetime:.3f}s", f"--lifetime-stagger={0.05 * lifetime:.3f}s"]
    worker += [f"--interface={settings.interface}"] if settings.interface else []
    lines = [
        "#!/usr/bin/env bash",
        f"#SBATCH --ntasks=1 --cpus-per-task={settings.cores} --time={settings.walltime}",
        f"#SBATCH --mem={math.ceil(memory * settings.processes / 2**20)}M",
        *settings.setup,
        f"exec {shlex.join(worker)}\n",
    ]
    return "\n".join(lines)


def sbatch_command(settings: SlurmSettings, folder: Path, name: str) -> list[str]:
    log = _literal_pattern(str(folder / f"{name}.log"))
    command = ["sbatch", "--parsable", "--no-requeue", *settings.sbatch]
    command += [f"--partition={settings.partition}"] if settings.partition else []
    command += [f"--account={settings.account}"] if settings.account else []
    return [*command, f"--job-name={folder.name}", f"--output={log}", f"--error={log}"]


def _literal_pattern(path: str) -> str:
    """SLURM expands % in the name of a log, unless the name holds a backslash."""
    return path.replace("\\", "\\\\") if "\\" in path else path.replace("%", "%%")


def _run(*command: str, script: str = "") -> str:
    """What the command printed, or an `OSError` with its complaint."""
    settings = {k: v for k, v in os.environ.items() if not k.startswith(_OVERRULING_VARIABLES)}
    # In a session of its own, so that Ctrl-C stops neither scancel, nor an sbatch whose job
    # could then arrive after scancel has looked.
    done = subprocess.run(
        command, input=script, capture_output=True, text=True, env=settings, start_new_session=True
    )
    if done.returncode or "scancel: error" in done.stderr:  # for some errors its status is 0
        raise OSError(done.stderr.strip())
    return done.stdout
