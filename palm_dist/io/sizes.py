"""Refuse a file that declares more than this machine can hold, before anything is allocated."""

from palm_dist.errors import InputError

# What every machine that can import this package has to spare.
_ALWAYS_FITS = 2**27
CONVERT = "To fit data larger than memory, copy them with palm-dist convert."


def require_room(nbytes: float, what: str, remedy: str = "") -> None:
    """`what` starts a sentence: "a.mtx declares 10 entries"."""
    if nbytes <= _ALWAYS_FITS:
        return
    from distributed.system import memory_limit  # slow to import; knows of containers' limits

    if nbytes > (memory := memory_limit()):
        raise InputError(
            f"{what}, which would take {nbytes / 2**30:,.1f} GiB; this machine allows "
            f"{memory / 2**30:,.1f} GiB. {remedy}".strip()
        )
