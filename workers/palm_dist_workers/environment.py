"""Set up a process for tasks. The libraries read these settings as they load, so do it first."""

import atexit
import os
import shutil
import tempfile
from pathlib import Path

from palm_dist.errors import ResourceError

THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)
SHARED_MEMORY = "/dev/shm"


def limit_threads() -> None:
    """Tasks run side by side, so each starts with one thread. A lone task raises that itself."""
    os.environ.update(dict.fromkeys(THREAD_VARIABLES, "1"))


def limit_heaps() -> None:
    """glibc keeps freed memory in a heap per thread, and zarr reads on many threads.

    dask's own remedy, handing all memory back at once, makes a pass much slower.
    """
    os.environ.setdefault("MALLOC_ARENA_MAX", "2")


def scratch_folder() -> Path:
    """A private folder until exit: in the temporary folder or, if that is read-only, in memory."""
    for parent in (os.environ.get("TMPDIR"), "/tmp", SHARED_MEMORY, os.environ.get("TEMP")):
        if parent and os.access(parent, os.W_OK):
            folder = tempfile.mkdtemp(prefix="palm-dist-", dir=parent)
            atexit.register(shutil.rmtree, folder, ignore_errors=True)
            return Path(folder)
    raise ResourceError(
        f"A worker needs one writable folder, and neither /tmp nor {SHARED_MEMORY} is. "
        "Name one in TMPDIR."
    )


def use_scratch(folder: Path) -> None:
    """Send all that a worker writes to `folder`."""
    os.environ["TMPDIR"] = tempfile.tempdir = str(folder)
    # numba will not even read compiled kernels from a folder that it cannot write to.
    kernels = os.environ.get("NUMBA_CACHE_DIR")
    if kernels and Path(kernels).is_dir() and not os.access(kernels, os.W_OK):
        copy = shutil.copytree(kernels, folder / "kernels")
        for path in (copy, *copy.rglob("*")):
            path.chmod(0o700)
        os.environ["NUMBA_CACHE_DIR"] = str(copy)
