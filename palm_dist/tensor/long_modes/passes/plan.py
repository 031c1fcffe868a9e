"""Which slabs to read, where a sample is too large for a worker.

With R = Σ_l Y ×_l B_l, the product R_(k) Y_(k)ᵀ is a sum of terms (k, l). Each is a plain sum over
slabs that are cut along any third mode, so cuts along three modes give all of them. With only two,
a task gathers Y ×_l B_l from the slabs that hold its slices' neighbours: a blocked matrix product.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from palm_dist.engine.boxes import chunk_shape, ranges
from palm_dist.io.source import Source

# A slab takes this share of a worker at most, and needs no more bytes than this unless one layer
# of the storage's chunks has more.
WORKER_SHARE, AMPLE_BYTES = 1 / 6, 2**27
# A task works on a few slices at a time, with copies of about so many bytes for each entry.
WORKING_BYTES = 32


class Term(NamedTuple):
    """On slabs along `cut`: R from `factors` alone, and its products for `modes`, times `sign`.

    Sums that belong to no mode, such as those of R², count `common` times.
    """

    cut: int
    modes: frozenset[int]
    factors: frozenset[int]
    sign: int = 1
    common: int = 0


@dataclass(frozen=True)
class Plan:
    """`slabs` has the ranges along each mode that is cut: the two or three cheapest to read.

    Attributes
    ----------
    room
        The bytes of a slab at most.
    """

    sizes: tuple[int, ...]
    slabs: dict[int, list[slice]]
    room: int

    @classmethod
    def of(cls, source: Source, worker_memory: int) -> "Plan":
        sizes, chunks, room = (
            source.shape[1:],
            chunk_shape(source)[1:],
            worker_memory * WORKER_SHARE,
        )
        entries = [math.prod(source.shape) // size for size in sizes]
        cuts = [k for k, count in enumerate(entries) if WORKING_BYTES * count <= room]
        steps, itemsize = {}, source.dtype.itemsize
        for k in cuts:
            if len(cuts) == 2:  # its own slab, another, and what it gathers; the fewer the better
                most = 1.5 * room / ((2 * itemsize + 8) * entries[k])
            else:
                slice_bytes = itemsize * entries[k]
                most = min(room / slice_bytes, max(chunks[k], AMPLE_BYTES / slice_bytes))
            # A chunk that is split is decoded once for each part.
            parts = math.ceil(chunks[k] / int(most))
            steps[k] = math.ceil(chunks[k] / parts) * max(1, int(most // chunks[k]))
        cuts.sort(key=lambda k: math.ceil(chunks[k] / steps[k]))
        return cls(sizes, {k: ranges(sizes[k], steps[k]) for k in cuts[:3]}, int(room))

    @staticmethod
    def least_memory(source: Source) -> float:
        """Of a worker on which two modes can be cut. Infinite for a single mode."""
        if source.ndim < 3:
            return math.inf
        return (
            WORKING_BYTES * (math.prod(source.shape) // sorted(source.shape[1:])[-2]) / WORKER_SHARE
        )

    def gram_terms(self) -> list[Term]:
        """Each mode once, with all the factors."""
        (first, second, *_), every = self.slabs, self._without()
        return [
            Term(first, self._without(first), every, common=1),
            Term(second, _set(first), every),
        ]

    def linear_terms(self) -> list[Term]:
        """Each (k, l) once."""
        if len(self.slabs) == 2:
            return self.gram_terms()
        a, b, c = self.slabs
        return [
            Term(a, self._without(a), self._without(a)),
            Term(b, _set(a), self._without(b)),
            Term(b, self._without(a, b), _set(a)),
            Term(c, _set(a), _set(b)),
            Term(c, _set(b), _set(a)),
        ]

    def quadratic_terms(self) -> list[Term]:
        """By inclusion and exclusion, for any sum whose terms each involve two modes at most."""
        if len(self.slabs) == 2:
            return self.gram_terms()
        a, b, c = self.slabs
        terms = []
        for left_out in [(a,), (b,), (c,), (a, b), (b, c), (c, a), (a, b, c)]:
            kept, sign = self._without(*left_out), -((-1) ** len(left_out))
            terms.append(Term(left_out[0], kept, kept, sign, sign))
        return terms

    def _without(self, *modes: int) -> frozenset[int]:
        return frozenset(range(len(self.sizes))) - set(modes)


def _set(mode: int) -> frozenset[int]:
    return frozenset([mode])
