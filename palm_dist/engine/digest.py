"""A digest of the data's values that does not depend on their chunks, dtype or sparsity."""

import math

import numpy as np
import scipy.sparse

from palm_dist.arrays import Array
from palm_dist.engine.slabs import Slab
from palm_dist.kernels import kernel

MODULUS = 2**64
_BLOCK_ENTRIES = 2**16


def slab_digest(slab: Slab) -> int:
    """The sum of a hash of each non-zero value and its place. Digests add, modulo `MODULUS`."""
    width = math.prod(slab.values.shape[1:])
    if scipy.sparse.issparse(slab.values):
        entries = slab.values.tocoo()
        places = (entries.row.astype(np.int64) + slab.start) * width + entries.col
        return _hash(entries.data, places)
    total, step = 0, max(1, _BLOCK_ENTRIES // width)
    for row in range(0, len(slab.values), step):
        values = slab.values[row : row + step].ravel()
        total += _hash(values, np.arange(values.size) + (slab.start + row) * width)
    return total % MODULUS


def box_digest(values: Array, box: tuple[slice, ...], shape: tuple[int, ...]) -> int:
    """Likewise, of the `values` in a `box` of dense data of this `shape`."""
    return _hash(values.ravel(), np.ravel_multi_index(np.ogrid[box], shape).ravel())


def _hash(values: Array, places: Array) -> int:
    bits = np.add(values, 0.0, dtype=np.float64).view(np.uint64)  # adding 0 turns −0 into 0
    return int(_hash_sum(bits, places.view(np.uint64)))


@kernel
def _hash_sum(bits: Array, places: Array) -> np.uint64:
    total = np.uint64(0)
    for i in range(len(bits)):
        mixed = bits[i] + places[i] * np.uint64(0x9E3779B97F4A7C15)
        for _ in range(2):
            mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
        total += mixed ^ (mixed >> np.uint64(32)) if bits[i] else np.uint64(0)
    return total
