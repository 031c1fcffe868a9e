"""Workers as SLURM jobs, which are replaced as they end."""

import contextlib
import shutil
import socket
import tempfile
from collections.abc import Iterator
from pathlib import Path

import distributed

from palm_dist.cluster.local import own_scheduler, supervised
from palm_dist.cluster.slurm_jobs import SlurmJobs
from palm_dist.cluster.slurm_settings import SlurmSettings
from palm_dist.cluster.tls import read_credentials, write_credentials
from palm_dist.engine.runner import EXPECTED_WORKER
from palm_dist.errors import InputError, ResourceError
from palm_dist.io.paths import PathLike, absolute


@contextlib.contextmanager
def slurm_cluster(settings: PathLike, *, dashboard: bool = False) -> Iterator[distributed.Client]:
    """Run the `with` block on SLURM jobs, as the TOML file `settings` describes them.

    The scheduler runs in this process, and talks only to holders of credentials that are made for
    the occasion. On exit the jobs are cancelled; their logs stay only if the block failed.
    """
    chosen = SlurmSettings.read(settings)
    if shutil.which("sbatch") is None:
        raise ResourceError("There is no sbatch command here. Run this on a SLURM login node.")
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
            jobs = SlurmJobs(chosen, folder, scheduler.address)
            scheduler.add_plugin(jobs)
            stack.callback(jobs.cancel)
            with supervised(client, jobs.tend, chosen.poll_seconds):
                yield client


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
