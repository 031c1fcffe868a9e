"""`palm-dist-worker`, behind TLS and on a read-only file system."""

import contextlib
import importlib.util
import os
import stat
import subprocess
import sys
from pathlib import Path

import dask
import distributed
import numba
import psutil
import pytest
from click.testing import CliRunner
from palm_dist_workers.launcher import TASK_MODULES

import palm_dist
from palm_dist.cli import main
from palm_dist.cluster.local import own_scheduler
from palm_dist.cluster.tls import read_credentials
from tests.engine import rigs

pytestmark = pytest.mark.end_to_end

LAUNCHER = [sys.executable, "-m", "palm_dist_workers"]
# In a mount namespace of its own, so that nothing changes for any other process.
READ_ONLY = """
for folder in / /tmp; do mount -o remount,bind,ro "$(findmnt -no TARGET --target $folder)"; done
mount -t tmpfs memory /dev/shm
exec "$@"
"""


@pytest.fixture(scope="module")
def credentials(tmp_path_factory):
    """The cluster's, and another cluster's."""
    pytest.importorskip("cryptography")
    folders = [tmp_path_factory.mktemp("tls") / "folder" for _ in range(2)]
    for folder in folders:
        assert CliRunner().invoke(main, ["credentials", str(folder)]).exit_code == 0
    return folders


@pytest.fixture(scope="module")
def cluster(credentials):
    security = read_credentials(credentials[0])
    with own_scheduler(False, security, host="127.0.0.1", protocol="tls") as pair:
        yield pair


@contextlib.contextmanager
def launched(cluster, command, count, **options):
    _, scheduler = cluster
    with rigs.running([*command, scheduler.address], **options) as launcher:
        rigs.wait_until(lambda: len(scheduler.running) == count or launcher.poll() is not None, 600)
        assert launcher.poll() is None
        yield psutil.Process(launcher.pid)
        launcher.terminate()
        assert launcher.wait() == 0
    rigs.wait_until(lambda: not scheduler.workers)


def compiled_kernels():
    modules = [module for name, module in sys.modules.items() if name.startswith("palm_dist.")]
    values = [value for module in modules for value in vars(module).values()]
    kernels = [value for value in values if isinstance(value, numba.core.dispatcher.Dispatcher)]
    return {f"{kernel.__name__}{types}" for kernel in kernels for types in kernel.signatures}


def test_credentials_are_fresh_private_and_never_replaced(credentials):
    assert len({(folder / "tls.key").read_text() for folder in credentials}) == 2
    for path in (credentials[0], *credentials[0].iterdir()):
        assert not path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO)
    assert "already exists" in CliRunner().invoke(main, ["credentials", str(credentials[0])]).output


def test_a_client_without_the_credentials_is_refused(cluster, credentials):
    _, scheduler = cluster
    clients = set(scheduler.clients)
    with dask.config.set({"distributed.comm.timeouts.connect": "0.3s"}):
        for address, tls in [(scheduler.address, credentials[1]), (scheduler.address[6:], None)]:
            refusal = pytest.raises(palm_dist.ResourceError, match="Cannot join")
            with refusal, palm_dist.join_cluster(address, tls):
                pass
        # This one trusts the scheduler, so it is the scheduler that must refuse.
        stranger = read_credentials(credentials[1])
        stranger.tls_ca_file = str(credentials[0] / "ca.crt")
        with pytest.raises(OSError):
            distributed.Client(scheduler.address, security=stranger)
    assert set(scheduler.clients) == clients and distributed.default_client() is cluster[0]


def test_launched_workers_are_warm_and_serve_the_command(cluster, credentials, short_folder):
    client, scheduler = cluster
    command = [*LAUNCHER, f"--tls={credentials[0]}", "--nworkers=2", "--memory-limit=1GB"]
    settings = rigs.environment(TMPDIR=str(short_folder), OPENBLAS_NUM_THREADS="2")
    with launched(cluster, command, 2, env=settings) as launcher:
        family = [launcher, *launcher.children(recursive=True)]
        assert {address.ip for address in rigs.listeners(family)} == {"127.0.0.1"}
        assert all(address.startswith("tls://") for address in scheduler.workers)
        assert set(client.run(rigs.blas).values()) == {1}
        warm = client.run(compiled_kernels)
        rigs.fit("node blocks", rigs.samples("counts"))
        assert all(warm.values()) and client.run(compiled_kernels) == warm
        before = scheduler.n_tasks
        joining = [f"--scheduler={scheduler.address}", f"--tls={credentials[0]}"]
        assert CliRunner().invoke(main, ["demo", *joining]).exit_code == 0
        assert scheduler.n_tasks > before
    assert not list(short_folder.glob("palm-dist-*"))


def test_a_worker_on_a_read_only_file_system(cluster, credentials, tmp_path):
    if sys.platform != "linux" or subprocess.run(["unshare", "--mount", "true"]).returncode:
        pytest.skip("a read-only view of the file system needs a mount namespace")
    client, _ = cluster
    (tmp_path / "kernels").mkdir()
    (tmp_path / "kernels" / "baked").touch()
    command = ["unshare", "--mount", "sh", "-ec", READ_ONLY, "-", *LAUNCHER, "--no-warm-up"]
    settings = rigs.environment(NUMBA_CACHE_DIR=str(tmp_path / "kernels"))
    with launched(cluster, [*command, f"--tls={credentials[0]}"], 1, env=settings):
        for folder in (tmp_path, Path.home(), Path(palm_dist.__file__).parent):
            assert not client.submit(os.access, folder, os.W_OK).result()
        assert rigs.fit(
            "sylvester", rigs.samples("sylvester"), checkpoint=tmp_path / "c"
        ).converged_
        cache = client.submit(lambda: rigs.names_in(numba.config.CACHE_DIR)).result()
        assert cache[0] == "baked" and any(name.startswith("engine") for name in cache)


def test_the_preload_sets_up_a_plain_dask_worker(cluster, credentials):
    client, scheduler = cluster
    files = {"ca-file": "ca.crt", "cert": "tls.crt", "key": "tls.key"}
    options = [f"--tls-{option}={credentials[0] / name}" for option, name in files.items()]
    with rigs.plain_worker(scheduler.address, "--preload=palm_dist_workers.preload", *options):
        client.wait_for_workers(1, timeout=600)
        assert client.submit(rigs.blas).result() == 1
        assert any("_hash_sum" in name for name in client.submit(compiled_kernels).result())
    rigs.wait_until(lambda: not scheduler.workers)


@pytest.mark.parametrize("module", TASK_MODULES)
def test_the_modules_to_preload_exist(module):
    """The fork server passes over a wrong name in silence."""
    assert importlib.util.find_spec(module)
