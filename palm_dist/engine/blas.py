"""Share the process's BLAS threads between jobs and tasks that overlap in time."""

import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import Any

from threadpoolctl import OpenBLASController, ThreadpoolController

_lock = threading.Lock()
_requests: list[int] = []
_own_limits: list[int] = []


@contextlib.contextmanager
def blas_threads(count: int, may_raise: bool = False) -> Iterator[None]:
    """Run the block on `count` BLAS threads, or on fewer while another thread asks for fewer.

    The setting belongs to the whole process, so plain nesting would leave the wrong one behind
    when blocks end out of order. The user's own limit holds unless `may_raise`.
    """
    with _lock:
        if not _requests:
            _own_limits[:] = [library.num_threads for library in _libraries()]
        count = count if may_raise else min([count, *_own_limits])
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
    for library, own_limit in zip(_libraries(), _own_limits, strict=True):
        library.set_num_threads(min(_requests, default=own_limit))
    # Or threadpoolctl would from now on ignore every thread but this one.
    OpenBLASController.clear_controlling_thread()


@functools.cache
def _libraries() -> list[Any]:
    import scipy.linalg  # noqa: F401  (SciPy's own BLAS must be loaded to be found)

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)
