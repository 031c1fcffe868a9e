"""Share the process's BLAS threads between jobs and tasks that overlap in time."""

import contextlib
import functools
import threading
from collections.abc import Iterator

from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_requests: list[int] = []
_original = contextlib.ExitStack()


@contextlib.contextmanager
def blas_threads(count: int, may_raise: bool = False) -> Iterator[None]:
    """Run the block on `count` BLAS threads, or on fewer while another thread asks for fewer.

    The setting belongs to the whole process, so plain nesting would leave the wrong one behind
    when blocks end out of order. The user's own limit holds unless `may_raise`.
    """
    with _lock:
        if not _requests:
            _original.enter_context(_blas().limit(limits=None))
        if not may_raise:
            count = min([count, *(library.num_threads for library in _blas().lib_controllers)])
        _requests.append(count)
        _set(min(_requests))
    try:
        yield
    finally:
        with _lock:
            _requests.remove(count)
            if _requests:
                _set(min(_requests))
            else:
                _original.close()


def use_one_blas_thread() -> None:
    """For a process that runs nothing but tasks."""
    _set(1)


def _set(count: int) -> None:
    for library in _blas().lib_controllers:
        library.set_num_threads(count)


@functools.cache
def _blas() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (SciPy's own BLAS must be loaded to be found)

    return ThreadpoolController().select(user_api="blas")
