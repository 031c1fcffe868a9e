"""Stores that misbehave on cue, small fits, and ways to watch processes."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import zarr
from threadpoolctl import threadpool_info
from zarr.storage import LocalStore

import palm_dist
from palm_dist.engine import passes, slabs
from palm_dist.sqr.schedule import choice

COMMAND = [sys.executable, "-m", "palm_dist"]
KINDS = ["sylvester", "node blocks", "row passes"]
N_CHUNKS = 8


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return found


def names_in(folder):
    return sorted(path.name for path in Path(folder).iterdir())


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE or not process.is_running()
    except psutil.NoSuchProcess:
        return True


def listeners(processes):
    """The addresses on which `processes` accept connections."""
    sockets = [socket for process in processes for socket in process.net_connections("inet")]
    return [socket.laddr for socket in sockets if socket.status == psutil.CONN_LISTEN]


@contextlib.contextmanager
def running(command, **options):
    """A process in a group of its own, which does not outlive the block and cannot hang it."""
    # Tests that run in the background, or under nohup, would pass on their deafness to signals.
    hearing = ["env", "--default-signal"] if sys.platform == "linux" else []
    with subprocess.Popen(
        [*hearing, *command], start_new_session=True, text=True, **options
    ) as process:
        watchdog = threading.Timer(900, os.killpg, (process.pid, signal.SIGKILL))
        watchdog.start()
        try:
            yield process
        finally:
            watchdog.cancel()
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def environment(**changes):
    """For a worker that must be able to import the tests' functions."""
    return os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), **changes}


def plain_worker(address, *options):
    command = [sys.executable, "-m", "distributed.cli.dask_worker", address, "--no-nanny"]
    command += ["--no-dashboard", "--host=127.0.0.1", "--dashboard-address=127.0.0.1:0", *options]
    return running(command, stderr=subprocess.DEVNULL, env=environment(OPENBLAS_NUM_THREADS="2"))


def blas(*_):
    (count,) = {info["num_threads"] for info in threadpool_info() if info["user_api"] == "blas"}
    return count


def samples(kind, seed=0):
    random = np.random.default_rng(seed)
    if kind == "sylvester":
        noise = random.normal(size=(160, 6, 5))
        return noise + 0.6 * np.roll(noise, 1, axis=1) + 0.4 * np.roll(noise, 1, axis=2)
    shared = random.poisson(1.5, size=(4800, 24))
    return shared + np.roll(shared, 1, axis=1)


def write_store(path, values, **options):
    chunks = (len(values) // N_CHUNKS, *values.shape[1:])
    zarr.create_array(path, data=values, chunks=chunks, overwrite=True, **options)
    return path


def act_large(monkeypatch, kind):
    """Have small data treated as large ones are: in several slabs, each read again in each pass."""
    monkeypatch.setattr(slabs, "SMALLEST_SLAB", 1)
    monkeypatch.setattr(passes, "KEPT_PER_THREAD", 0)
    if kind == "row passes":
        monkeypatch.setattr(choice, "MEMORY_SHARE", 0)


def fit(kind, data, **settings):
    if kind == "sylvester":
        return palm_dist.SylvesterGraphicalModel(0.02, **settings).fit(data)
    return palm_dist.SquareRootGraphicalModel(
        "poisson", alpha=0.2, stabilize=False, **settings
    ).fit(data)


def parameters(model):
    if hasattr(model, "psi_"):
        return np.concatenate([factor.ravel() for factor in model.psi_])
    phi = model.phi_.toarray() if hasattr(model.phi_, "toarray") else model.phi_
    return np.concatenate([phi.ravel(), model.theta_])


def assert_same(model, expected):
    """The same edges, and values far within `tol`: BLAS threads and numba's cache sway rounding."""
    assert model.converged_ and len(model.edges())
    np.testing.assert_allclose(parameters(model), parameters(expected), rtol=1e-7, atol=0)


class ScriptedStore(LocalStore):
    """Logs which process reads each chunk, and calls `action()` at read number `cue` of chunk 3."""

    def __init__(self, root, log, cue=None, action=None, read_only=True):
        super().__init__(root, read_only=read_only)
        self.log, self.cue, self.action = Path(log), cue, action
        self.log.touch()

    def array(self):
        return zarr.open_array(self, mode="r")

    def reads(self):
        """Pairs of a chunk's number and a process's."""
        return [tuple(map(int, line.split())) for line in self.log.read_text().splitlines()]

    def passes(self):
        return len(self.reads()) / N_CHUNKS

    async def get(self, key, *arguments, **options):
        if key.startswith("c/"):
            with self.log.open("a") as log:
                log.write(f"{key.split('/')[1]} {os.getpid()}\n")
            if key.startswith("c/3/") and [n for n, _ in self.reads()].count(3) == self.cue:
                self.action()
        return await super().get(key, *arguments, **options)


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def kill_all(pids):
    for pid in sorted(pids, key=lambda pid: pid == os.getpid()):
        os.kill(pid, signal.SIGKILL)


def drop_connection():
    raise ConnectionResetError("the file server hung up")
