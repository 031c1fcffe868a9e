"""Tell a zarr chunk that was lost from one that was left out for holding only the fill value.

zarr reads both as the fill value. The second is believed only where a chunk that was written for
the same variables is nearly empty too.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import zarr

from palm_dist.arrays import Array
from palm_dist.errors import InputError

Position = tuple[int, ...]  # in the grid of chunks

# An absent chunk is believed if one like a written chunk would be empty this often.
_LEAST_CHANCE = 1e-3
# Of the chunks along an axis, at most this many are read for comparison.
_COMPARED = 32
# With fewer chunks along the samples, the loss of all of them is no rarer than that of one.
_CHUNKS_OF_A_MASK = 2


def require_chunks(
    array: "zarr.Array[Any]",
    indices: Sequence[Any],
    values: Array,
    name: str,
    sample_axis: int | None = 0,
    fill_is_missing: bool = False,
) -> None:
    """Raise if `values`, which were read at `indices` along each axis, rest on a lost chunk."""
    if not values.size or values.dtype.kind not in "biuf":
        return
    evidence = _Evidence(array, sample_axis or 0, fill_is_missing or _fill(array) != _fill(array))
    for position in _absent(array, _all_fill(array, indices, values)):
        if not evidence.is_believable(position):
            raise InputError(_describe(array, position, name))


def with_chunks_checked(lazy: Any) -> Any:
    """A dask array or an xarray variable whose every read of a zarr store is checked."""
    from palm_dist.io.private_api import replace_zarr_arrays  # which loads dask

    return replace_zarr_arrays(lazy, CheckedArray.of)


def lacks_chunks(array: "zarr.Array[Any]") -> bool:
    """Numbers are probed, since not every server can list."""
    if array.dtype.kind not in "biuf":
        return array.nchunks_initialized < array.nchunks
    return bool(_absent(array, np.array(list(np.ndindex(array.cdata_shape)))))


def reopened(array: "zarr.Array[Any]") -> "zarr.Array[Any]":
    """By its own metadata: the copy that its group consolidated may be older."""
    return zarr.open_array(array.store_path, mode="r", zarr_format=array.metadata.zarr_format)


@dataclass(frozen=True)
class CheckedArray:
    """As much of a zarr array as dask and xarray ask for."""

    array: "zarr.Array[Any]"
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @classmethod
    def of(cls, array: "zarr.Array[Any]") -> "CheckedArray":
        if (shape := reopened(array).shape) != array.shape:
            raise InputError(
                f"{array.store_path} has the shape {shape}, but was opened as {array.shape}: its "
                "consolidated metadata are stale. Give its path, or consolidated=False."
            )
        return cls(array, array.shape, array.dtype)

    @property
    def oindex(self) -> "CheckedArray":
        return self

    @property
    def vindex(self) -> Any:
        return self.array.vindex

    def __getitem__(self, key: tuple[Any, ...]) -> Any:
        values = self.array.oindex[key]
        parts = (*key, *[slice(None)] * (len(self.shape) - len(key)))
        indices = [
            range(size)[part] if isinstance(part, slice) else np.atleast_1d(part) % size
            for size, part in zip(self.shape, parts, strict=True)
        ]
        boxed = np.reshape(values, [len(side) for side in indices])
        require_chunks(self.array, indices, boxed, str(self.array.store_path))
        return values


@dataclass(frozen=True, eq=False)
class _Evidence:
    """What the written chunks say. Each is read once at most."""

    array: "zarr.Array[Any]"
    sample_axis: int
    fill_is_missing: bool
    _counts: dict[Position, tuple[int, int]] = field(default_factory=dict)

    def is_believable(self, position: Position) -> bool:
        size = math.prod(side.stop - side.start for side in self._box(position))
        others = [axis for axis in range(self.array.ndim) if axis != self.sample_axis]
        for axes in ([self.sample_axis], others):
            is_compared = False
            for count, among in map(self._count, self._in_line(position, axes)):
                # A written chunk holds one value for certain; the rest tell the density.
                if count and (1 - (count - 1) / max(1, among - 1)) ** size >= _LEAST_CHANCE:
                    return True
                is_compared |= count > 0
            if is_compared:
                return False
            if self.fill_is_missing and self._grid[self.sample_axis] > _CHUNKS_OF_A_MASK:
                break  # missing in every sample, as land is
        return self._has_chunks

    @functools.cached_property
    def _grid(self) -> list[int]:
        return [
            math.ceil(n / step) for n, step in zip(self.array.shape, self.array.chunks, strict=True)
        ]

    @functools.cached_property
    def _has_chunks(self) -> bool:
        return self.array.nchunks_initialized > 0

    def _count(self, position: Position) -> tuple[int, int]:
        """How many of a chunk's values are not the fill value, and how many it has."""
        if position not in self._counts:
            is_fill = _is_fill(self.array, self.array[self._box(position)])
            self._counts[position] = is_fill.size - int(is_fill.sum()), is_fill.size
        return self._counts[position]

    def _in_line(self, position: Position, axes: list[int]) -> Iterator[Position]:
        for axis in axes:
            for k in range(0, self._grid[axis], math.ceil(self._grid[axis] / _COMPARED)):
                yield (*position[:axis], k, *position[axis + 1 :])

    def _box(self, position: Position) -> tuple[slice, ...]:
        sides = zip(position, self.array.chunks, self.array.shape, strict=True)
        return tuple(slice(k * step, min((k + 1) * step, size)) for k, step, size in sides)


def _fill(array: "zarr.Array[Any]") -> Any:
    return 0 if array.fill_value is None else array.fill_value


def _is_fill(array: "zarr.Array[Any]", values: Any) -> Array:
    fill = _fill(array)
    return np.asarray(values == fill if fill == fill else values != values)


def _all_fill(array: "zarr.Array[Any]", indices: Sequence[Any], values: Array) -> Array:
    """The positions (m, ndim) of the chunks whose part of `values` is all the fill value."""
    numbers, starts = zip(*map(_chunks_along, indices, array.chunks), strict=True)
    flags = _is_fill(array, values[np.ix_(*starts)])
    if flags.any():  # in most data, each chunk's first value settles it
        flags = _is_fill(array, values)
        for axis in reversed(range(array.ndim)):
            flags = np.logical_and.reduceat(flags, starts[axis], axis)
    return np.stack([side[k] for side, k in zip(numbers, np.nonzero(flags), strict=True)], axis=1)


def _chunks_along(side: Any, length: int) -> tuple[Array, Array]:
    """The chunks that these indices fall in, and where each starts among them."""
    if isinstance(side, range) and side.step == 1:  # it may have millions
        numbers = np.arange(side[0] // length, side[-1] // length + 1)
        return numbers, np.maximum(numbers * length - side.start, 0)
    numbers = np.asarray(side) // length
    starts = np.flatnonzero(np.diff(numbers, prepend=-1))
    return numbers[starts], starts


def _absent(array: "zarr.Array[Any]", positions: Array) -> list[Position]:
    """Under another fill value, only absent chunks read otherwise, in a shard or out of one."""
    if not len(positions):
        return []
    other = array.dtype.type(_fill(array) != 1).item()
    twin = zarr.Array.from_dict(array.store_path, array.metadata.to_dict() | {"fill_value": other})
    corners = twin.vindex[tuple((positions * array.chunks).T)]
    return [tuple(position) for position in positions[corners == other].tolist()]


def _describe(array: "zarr.Array[Any]", position: Position, name: str) -> str:
    first = tuple(k * step for k, step in zip(position, array.chunks, strict=True))
    stored = tuple(i // step for i, step in zip(first, array.shards or array.chunks, strict=True))
    key = (array.store_path / array.metadata.encode_chunk_key(stored)).path
    chunk = f"Shard {key}, or a chunk of it," if array.shards else f"Chunk {key}"
    return (
        f"{chunk} is missing from {name}; it holds index {first}. The other chunks are too full "
        f"for it to hold only the fill value, {_fill(array)}. If it does, write the store again "
        "with write_empty_chunks=True"
        + ("." if _fill(array) else ", or copy it with palm-dist convert --absent-is-zero.")
    )
