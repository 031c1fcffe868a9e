"""Worker processes on this machine.

This imports nothing heavy, so that the command can start them first and load its own libraries
while they load theirs. dask's `LocalCluster` takes three times the processor time to have four
workers ready and twice the memory, and needs a `__main__` guard in the user's script.
"""

import contextlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Self

import psutil

from palm_dist.errors import InputError, ResourceError

LEAST_MEMORY = 400_000_000


class WorkerProcesses:
    """`count` workers that start on entry, wait for `connect`, and end on exit or with the driver.

    By default they share the machine's cores and memory evenly. A worker that dies is replaced.
    """

    def __init__(
        self, count: int, threads: int | None = None, memory: int | str | None = None
    ) -> None:
        if count < 1 or (threads is not None and threads < 1):
            raise InputError(f"Workers and threads are counted from 1; got {count} and {threads}.")
        self.count = count
        self._options = [f"--nworkers={count}", "--no-dashboard"]
        self._options += [f"--nthreads={threads}"] if threads else []
        self._options += [f"--memory-limit={memory}"] if memory else []

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            scratch = tempfile.TemporaryDirectory(prefix="palm-dist-", ignore_cleanup_errors=True)
            folder = stack.enter_context(scratch)
            self._log = Path(folder) / "workers.log"
            launcher = [sys.executable, "-P", "-m", "palm_dist_workers", "--no-warm-up"]
            with self._log.open("wb") as log:
                self._launcher = subprocess.Popen(
                    [*launcher, f"--attached={folder}", *self._options],
                    stdin=subprocess.PIPE,
                    stdout=log,
                    stderr=log,
                    bufsize=0,
                    env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
                    # Ctrl-C is for the driver, which then ends them.
                    process_group=0 if os.name == "posix" else None,
                )
            stack.enter_context(self._launcher)
            stack.callback(self._stop)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def connect(self, address: str) -> None:
        assert self._launcher.stdin is not None
        with contextlib.suppress(BrokenPipeError):  # `require_alive` says why
            self._launcher.stdin.write(f"{address}\n".encode())

    def require_alive(self) -> None:
        if (status := self._launcher.poll()) is not None:
            raise ResourceError(f"The workers ended with status {status}.{log_ending(self._log)}")

    def _stop(self) -> None:
        """Workers hold nothing that is worth an orderly end, which would take a second."""
        if self._launcher.poll() is not None:
            return
        descendants = psutil.Process(self._launcher.pid).children(recursive=True)
        self._launcher.kill()
        self._launcher.wait()
        for process in descendants:
            # Not kill(): multiprocessing's resource tracker ignores this, and removes semaphores.
            with contextlib.suppress(psutil.NoSuchProcess):
                process.terminate()


def require_worker_memory(limit: int) -> None:
    """With less, the libraries alone fill a worker, and dask pauses or restarts it for ever."""
    if limit < LEAST_MEMORY:
        raise InputError(
            f"Each worker would have {limit / 1e6:.0f} MB of memory, and needs at least "
            f"{LEAST_MEMORY / 1e6:.0f} MB. Use fewer workers, or more memory."
        )


def log_ending(log: Path) -> str:
    """The last lines of `log`, to end a message with."""
    lines = log.read_text(errors="replace").splitlines()[-12:] if log.exists() else []
    return "\n  ".join([" The log ends:", *lines]) if lines else ""
