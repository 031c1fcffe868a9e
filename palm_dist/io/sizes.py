"""Refuse a file that declares more than this machine can hold, before anything is allocated."""

from palm_dist.errors import InputError, ResourceError, require_room

CONVERT = "To fit data larger than memory, copy them with palm-dist convert."


def require_declared_room(nbytes: float, claim: str, remedy: str = "") -> None:
    """`claim` starts a sentence: "a.mtx declares 10 entries"."""
    try:
        require_room(nbytes, f"{claim}, which", remedy)
    except ResourceError as error:
        raise InputError(str(error).strip()) from None
