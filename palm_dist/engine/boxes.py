"""Read part of every sample, where one whole sample is too large for a task."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import dask.array as da
import numpy as np

from palm_dist.arrays import Array
from palm_dist.engine.slabs import read_patiently
from palm_dist.engine.store_probes import StoreProbe
from palm_dist.io.source import Source

# One read decodes chunks of so many bytes in all, or a single chunk.
RUN_BYTES = 2**24

Box = tuple[slice, ...]


def whole_box(sizes: Sequence[int]) -> Box:
    return tuple(slice(0, size) for size in sizes)


def narrowed(box: Box, axis: int, part: slice) -> Box:
    return (*box[:axis], part, *box[axis + 1 :])


def box_shape(box: Box) -> tuple[int, ...]:
    return tuple(side.stop - side.start for side in box)


def ranges(size: int, step: int, start: int = 0) -> list[slice]:
    return [slice(first, min(first + step, size)) for first in range(start, size, step)]


def chunk_shape(source: Source) -> list[int]:
    """What the storage decodes at once, with the samples' axis first."""
    chunks = list(map(int, getattr(source.array, "chunksize", (1,) * source.array.ndim)))
    return [1 if source.sample_axis is None else chunks.pop(source.sample_axis), *chunks]


def read_box(source: Source, box: Box, stores: tuple[StoreProbe, ...], slowest: int) -> Array:
    """`source.read()[box]`. In memory, its slices along the axis `slowest` lie together."""
    if source.in_memory:
        return np.asarray(source.read()[box])
    shape = list(box_shape(box))
    values = np.moveaxis(np.empty([shape.pop(slowest), *shape], source.dtype), 0, slowest)
    for run in _runs(box, chunk_shape(source), source.dtype.itemsize):
        sides = zip(run, box, strict=True)
        within = tuple(
            slice(ours.start - side.start, ours.stop - side.start) for ours, side in sides
        )
        place = ", ".join(f"{side.start}:{side.stop}" for side in run)
        values[within] = read_patiently(
            lambda run=run: _read(source, run),  # type: ignore[misc]
            stores,
            f"[{place}] of {source.name}",
        )
    return values


def computed_here(array: Any) -> Array:
    """Within a task. A dask array's own tasks run in turn, so that few of its chunks are held."""
    if isinstance(array, da.Array):
        array = array.compute(scheduler="sync")
    return np.asarray(array)


def _read(source: Source, box: Box) -> Array:
    (samples, *sides), axis = box, source.sample_axis
    if axis is None:
        return computed_here(source.array[tuple(sides)])
    return np.moveaxis(
        computed_here(source.array[(*sides[:axis], samples, *sides[axis:])]), axis, 0
    )


def _runs(box: Box, chunks: list[int], itemsize: int) -> Iterator[Box]:
    room, sides = max(1, RUN_BYTES // (math.prod(chunks) * itemsize)), list[list[slice]]()
    for side, chunk in zip(box[::-1], chunks[::-1], strict=True):
        first = side.start // chunk
        count = min(room, math.ceil(side.stop / chunk) - first)
        parts, room = ranges(side.stop, count * chunk, first * chunk), room // count
        sides.insert(0, [slice(side.start, parts[0].stop), *parts[1:]])
    return itertools.product(*sides)
