"""What the machine sets: the sizes of its caches, and its rounding."""

from collections.abc import Iterator

import numpy as np

# So many doubles stay in a core's own cache; and so many in the one that the cores share.
INNER_CACHE, OUTER_CACHE = 2**17, 2**20
# What is left of double precision after sums over a sample, or a factorisation. A variance, being
# a square, is lost at the square of this share.
ROUNDING = 1e-10
SINGLE_ROUNDING = float(np.finfo(np.float32).eps)


def blocks_of(count: int, entries: int, room: int | None = None) -> Iterator[slice]:
    """Runs of `count` items of so many `entries`, each within `room` or else the inner cache."""
    step = max(1, (room or INNER_CACHE) // entries)
    return (slice(start, min(start + step, count)) for start in range(0, count, step))
