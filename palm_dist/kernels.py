"""The one place where numba's options are set."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile `function` on first use: serial, without the GIL, cached on disk where possible.

    Parallelism is dask's job; numba's `parallel=True` can abort under dask's threads.
    """
    return _compile(function, fastmath=False)


def vector_kernel(function: Function) -> Function:
    """Like `kernel`, but sums may be reordered so that loops vectorise. NaN and inf still work."""
    return _compile(function, fastmath={"reassoc", "contract", "nsz"})


def _compile(function: Function, fastmath: bool | set[str]) -> Function:
    options = {"nogil": True, "error_model": "numpy", "fastmath": fastmath}
    try:
        compiled = numba.njit(cache=True, **options)(function)
    except RuntimeError:  # numba found no writable folder for its cache
        compiled = numba.njit(**options)(function)
    return cast(Function, compiled)
