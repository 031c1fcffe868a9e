"""What a fitted model offers to `compare`."""

from collections.abc import Callable
from typing import NamedTuple

from palm_dist.arrays import Array
from palm_dist.engine.passes import Passes
from palm_dist.engine.slabs import Slab


class Residuals(NamedTuple):
    """`of(slab)` has the shape of a slab of `passes`.

    If one edge's strength were greater by δ than in the model, then to first order only the
    residuals of its two nodes would correlate differently: by `sensitivity` · δ.
    """

    passes: Passes
    of: Callable[[Slab], Array]
    sensitivity: float
