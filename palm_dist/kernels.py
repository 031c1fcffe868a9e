"""The one place where numba's options are set, and its cache is kept fresh."""

import contextlib
import hashlib
import inspect
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core.caching import FunctionCache
from numba.core.ccallback import CFunc
from numba.core.sigutils import normalize_signature

Function = TypeVar("Function", bound=Callable[..., Any])
_OPTIONS = {"error_model": "numpy"}
# Only callbacks are passed as values. The wrapper for that is a sixth of the time to compile.
_KERNEL_OPTIONS = _OPTIONS | {"nogil": True, "no_cfunc_wrapper": True}


def kernel(function: Function) -> Function:
    """Compile `function` on first use: serial, without the GIL, cached on disk where possible.

    Parallelism is dask's job; numba's `parallel=True` can abort under dask's threads.
    """
    return cast(Function, _cached(numba.njit(function, **_KERNEL_OPTIONS)))


def vector_kernel(function: Function) -> Function:
    """Like `kernel`, but sums may be reordered so that loops vectorise. NaN and inf still work."""
    reordering = {"reassoc", "contract", "nsz"}
    compiled = numba.njit(function, fastmath=reordering, **_KERNEL_OPTIONS)
    return cast(Function, _cached(compiled))


def callback(function: Callable[..., Any], signature: Any) -> Any:
    """Compile `function` now, as a value that kernels can take without being compiled again."""
    compiled = _cached(CFunc(function, normalize_signature(signature), {}, dict(_OPTIONS)))
    compiled.compile()
    return compiled


class _FreshCache(FunctionCache):  # type: ignore[misc]
    """numba notices a change only in a kernel's own file, yet builds in what it uses from others.

    So the key also covers those, and this file's options. It is worked out at the first call.
    """

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        parts = _ingredients((self._py_func, kernel, vector_kernel, callback), set())
        digest = hashlib.sha256("\0".join(parts).encode()).hexdigest()
        return *super()._index_key(signature, codegen), digest


def _cached(compiled: Any) -> Any:
    with contextlib.suppress(RuntimeError):  # numba found no writable folder for its cache
        compiled._cache = _FreshCache(getattr(compiled, "__wrapped__", compiled))
    return compiled


def _ingredients(value: Any, seen: set[Any], names: tuple[str, ...] = ()) -> Iterator[str]:
    """The code and the constants that `value` reaches. Of a module, only `names` count."""
    value = inspect.unwrap(value) if callable(value) else value
    if isinstance(value, FunctionType) and value not in seen:
        seen.add(value)
        names = tuple(_names(value.__code__))
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        used = [value.__globals__[name] for name in names if name in value.__globals__]
        yield from _ingredients((value.__code__, value.__defaults__, *cells, *used), seen, names)
    elif isinstance(value, ModuleType) and value.__name__.startswith(f"{__package__}."):
        members = [vars(value)[name] for name in names if name in vars(value)]
        yield from _ingredients(members, seen)
    elif isinstance(value, CodeType):
        yield from _ingredients((value.co_code, value.co_names, value.co_consts), seen)
    elif isinstance(value, dict):
        yield from _ingredients(list(value.items()), seen)
    elif isinstance(value, tuple | list | frozenset):
        for item in sorted(value, key=repr) if isinstance(value, frozenset) else value:
            yield from _ingredients(item, seen, names)
    elif isinstance(value, np.ndarray):
        yield f"{value.dtype} {value.shape} {value.tobytes().hex()}"
    elif isinstance(value, int | float | complex | str | bytes | np.generic):
        yield repr(value)
    else:
        yield repr(getattr(value, "_fields", None))  # the order of a named tuple's fields


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner)
