"""A box of a stored array: a description that travels with a task, which then reads it."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from palm_dist.arrays import Array

# To take some columns, runs of whole rows of about this size are read.
RUN_BYTES = 32 * 2**20


@dataclass(frozen=True, eq=False)
class Region:
    """Slicing narrows the box; `numpy.asarray` reads it.

    Attributes
    ----------
    array
        Has `shape` and `dtype`, takes a tuple of slices, and pickles without its values.
    columns
        In a matrix: the axis of the variables, and which of them were chosen.
    """

    array: Any
    box: tuple[range, ...]
    name: str
    columns: tuple[int, Array] | None = field(default=None, kw_only=True)

    @classmethod
    def whole(cls, array: Any, name: str) -> Self:
        return cls(array, tuple(range(size) for size in array.shape), name)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(side) for side in self.box)

    @property
    def ndim(self) -> int:
        return len(self.box)

    @property
    def dtype(self) -> np.dtype[Any]:
        stored: np.dtype[Any] = self.array.dtype
        return stored.newbyteorder("=")

    @property
    def chunksize(self) -> tuple[int, ...]:
        """The shape of what the storage decodes at once."""
        stored = getattr(self.array, "encoding", {}).get("preferred_chunks")  # as xarray says it
        if stored:
            return tuple(int(np.max(stored.get(name, 1))) for name in self.array.dims)
        return getattr(self.array, "chunks", None) or (1,) * self.ndim

    def take(self, positions: Array, axis: int) -> Self:
        """These `positions` along one `axis` of a matrix, still unread."""
        stored = np.asarray(self.box[axis])[positions]
        if self.columns is not None:
            stored = self.columns[1][stored]
        box = (*self.box[:axis], range(len(stored)), *self.box[axis + 1 :])
        return replace(self, box=box, columns=(axis, stored))

    def __getitem__(self, slices: tuple[slice, ...]) -> Self:
        narrowed = tuple(side[part] for side, part in zip(self.box, slices, strict=False))
        return replace(self, box=narrowed + self.box[len(slices) :])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if 0 in self.shape:
            return np.empty(self.shape, dtype or self.dtype)
        values = self._values() if self.columns is None else self._chosen_values(*self.columns)
        return np.asarray(values, dtype=dtype or self.dtype)

    def _values(self) -> Array:
        return self._read()

    def _read(self) -> Array:
        values = self.array[tuple(slice(side.start, side.stop) for side in self.box)]
        return np.asarray(values.tocsr().toarray() if hasattr(values, "tocsr") else values)

    def _chosen_values(self, axis: int, stored: Array) -> Array:
        stored, rows = stored[self.box[axis]], self.box[1 - axis]
        span = range(stored.min(), stored.max() + 1)
        step = max(self.chunksize[1 - axis], RUN_BYTES // (len(span) * self.dtype.itemsize))
        runs = []
        for start in range(0, len(rows), step):
            run = rows[start : start + step]
            part = replace(self, box=(run, span) if axis else (span, run), columns=None)
            runs.append(part._values().take(stored - span.start, axis))
        return np.concatenate(runs, 1 - axis)
