"""Share the process's BLAS threads between jobs and tasks that overlap in time.

BLAS threads wait for each other by spinning. When they must share their cores, an eigensolver takes
tens of times as long on two of them as on one. So there are never more of them than free cores.
"""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

from threadpoolctl import OpenBLASController, ThreadpoolController

from palm_dist.engine.free_cores import free_cores

_lock = threading.Lock()
_requests: list[Callable[[], int]] = []
_own_limits: list[int] = []


@contextlib.contextmanager
def blas_threads(cores: int, tasks: int = 1, *, may_raise: bool = False) -> Iterator[None]:
    """Run the block on one of `tasks` equal shares of `cores`, or on fewer if another asks so.

    The setting belongs to the whole process, so plain nesting would leave the wrong one behind
    when blocks end out of order. The user's own limit holds unless `may_raise`.
    """

    def count() -> int:
        share = max(1, cores // tasks)
        share = share if may_raise else min([share, *_own_limits])
        return share if share == 1 else min(share, max(1, free_cores() // tasks))

    with _lock:
        if not _requests:
            _own_limits[:] = [library.num_threads for library in _libraries()]
        _requests.append(count)
        _apply()
    try:
        yield
    finally:
        with _lock:
            _requests.remove(count)
            _apply()


def use_one_blas_thread() -> None:
    """For a process that runs nothing but tasks."""
    with _lock:
        _own_limits[:] = [1] * len(_libraries())
        _apply()


def _apply() -> None:
    counts = [count() for count in _requests]
    for library, own_limit in zip(_libraries(), _own_limits, strict=True):
        library.set_num_threads(min(counts, default=own_limit))
    # Or threadpoolctl would from now on ignore every thread but this one.
    OpenBLASController.clear_controlling_thread()


@functools.cache
def _libraries() -> list[Any]:
    import scipy.linalg  # noqa: F401  (SciPy's own BLAS must be loaded to be found)

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)
