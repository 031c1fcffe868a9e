"""The one place where numba's options are set."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile `function` on first use: serial, without the GIL, cached on disk where possible.

    Parallelism is dask's job; numba's `parallel=True` can abort under dask's threads.
    """
    return cast(Function, _compile(numba.njit, function, nogil=True))


def vector_kernel(function: Function) -> Function:
    """Like `kernel`, but sums may be reordered so that loops vectorise. NaN and inf still work."""
    reordering = {"reassoc", "contract", "nsz"}
    return cast(Function, _compile(numba.njit, function, nogil=True, fastmath=reordering))


def callback(function: Callable[..., Any], signature: Any) -> Any:
    """Compile `function` now, as a value that kernels can take without being compiled again."""
    return _compile(functools.partial(numba.cfunc, signature), function)


def _compile(compiler: Callable[..., Any], function: Callable[..., Any], **options: Any) -> Any:
    try:
        return compiler(cache=True, error_model="numpy", **options)(function)
    except RuntimeError:  # numba found no writable folder for its cache
        return compiler(error_model="numpy", **options)(function)
