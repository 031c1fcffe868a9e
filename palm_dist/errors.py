"""Errors that the user can mend, which the command line prints without a traceback."""

import math
from collections.abc import Collection
from numbers import Integral, Real

_ALWAYS_FITS = 2**27  # bytes that any machine which can import this package has to spare


class InputError(ValueError):
    """The data, a file or a setting cannot be used. The message names the cause and the place."""


class ResourceError(RuntimeError):
    """The machine or the cluster cannot do the job: too little memory, or an unusable worker."""


class SearchWarning(UserWarning):
    """A search for α ended at an empty graph, or at the end of its path."""


def require_count(name: str, value: object, least: int = 1, most: int | None = None) -> None:
    if not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number from {least}; got {value!r}.")
    if most is not None and int(value) > most:
        raise InputError(f"{name} may be {most:,} at most; got {value:,}.")


def require_choice(name: str, value: object, known: Collection[str]) -> None:
    if not isinstance(value, str) or value not in known:
        raise InputError(f"{name} must be one of {', '.join(known)}; got {value!r}.")


def require_positive(name: str, value: object) -> None:
    if not (isinstance(value, Real) and 0 < float(value) < math.inf):
        raise InputError(f"{name} must be a positive number; got {value!r}.")


def require_room(needed: float, purpose: str, remedy: str) -> None:
    """Refuse a result of `needed` bytes that this process could not hold."""
    if needed > _ALWAYS_FITS:
        from distributed.system import memory_limit  # slow to load, and heeds a job's cgroup

        require_within(needed, memory_limit(), "this machine", purpose, remedy)


def require_within(needed: float, memory: int, holder: str, purpose: str, remedy: str) -> None:
    from dask.utils import format_bytes

    if needed > memory:
        raise ResourceError(
            f"{purpose} needs about {format_bytes(int(needed))} of memory, but {holder} has "
            f"{format_bytes(memory)}. {remedy}"
        )


def require_rate(name: str, value: object) -> None:
    if not (isinstance(value, Real) and 0 < float(value) <= 1):
        raise InputError(f"{name} must be above 0 and at most 1; got {value!r}.")
