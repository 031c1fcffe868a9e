"""Sparse matrices too large for memory: read in pieces, then sorted on disk into bands of samples.

Files keep their entries by row, by column or in no order, and either axis may hold the samples.
"""

import math
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

from palm_dist.arrays import Array
from palm_dist.io.arrays.memory import array_source, require_sparse_shape, stored_array_source
from palm_dist.io.region import Region
from palm_dist.io.sizes import CONVERT, require_room
from palm_dist.io.source import Source
from palm_dist.io.write.arrays import chunk_shape

PIECE_ENTRIES = 2**20


@dataclass(frozen=True)
class Pieces:
    """A matrix in its file. `read` yields sparse matrices of its shape, which add up to it."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[], Iterator[Any]]
    is_dense: bool = False

    def whole(self) -> Any:
        parts = [piece.tocoo() for piece in self.read()]
        parts.append(scipy.sparse.coo_array(self.shape, dtype=self.dtype))
        rows, columns, values = map(
            np.concatenate, zip(*((*p.coords, p.data) for p in parts), strict=True)
        )
        parts.clear()
        matrix = scipy.sparse.coo_array((values, (rows, columns)), shape=self.shape)
        return matrix.toarray() if self.is_dense else matrix

    def take(self, positions: Array, axis: int) -> "Pieces":
        shape = (self.shape[0], len(positions)) if axis else (len(positions), self.shape[1])
        key = (slice(None), positions) if axis else positions
        return replace(self, shape=shape, read=lambda: (p.tocsr()[key] for p in self.read()))


def sparse_source(pieces: Pieces, name: str, in_pieces: bool) -> Source:
    """Read into memory, unless it is wanted `in_pieces`."""
    require_sparse_shape(pieces.shape, name)
    return stored_array_source(pieces, name) if in_pieces else array_source(pieces.whole(), name)


def runs(shape: tuple[int, ...]) -> list[slice]:
    """Cut the first axis of a stored array into pieces."""
    count, step = shape[0], max(1, PIECE_ENTRIES // max(1, math.prod(shape[1:])))
    return [slice(start, min(start + step, count)) for start in range(0, count, step)]


def entry_dtype(data: Region) -> np.dtype[Any]:
    return np.dtype(np.float32) if data.dtype == np.float16 else data.dtype  # SciPy has no float16


def require_pointers(pointers: Array, entries: int) -> None:
    """SciPy does not always look, and wrong ones would crash the process."""
    if pointers[0] != 0 or pointers[-1] > entries or (pointers[1:] < pointers[:-1]).any():
        raise ValueError("its index pointers do not rise from 0 to its number of entries")


@dataclass(frozen=True, eq=False)
class StoredCompressed:
    """The arrays of a stored CSR, CSC or BSR matrix."""

    form: str
    shape: tuple[int, ...]
    data: Region
    indices: Region
    pointers: Array

    def __post_init__(self) -> None:
        require_pointers(self.pointers, self.data.shape[0])
        if self.form == "csr" and len(self.pointers) != self.shape[0] + 1:
            raise ValueError(f"its index pointers are not those of {self.shape[0]:,} rows")

    def whole(self) -> Any:
        count = int(self.pointers[-1])
        size = count * (self.data.dtype.itemsize + self.indices.dtype.itemsize)
        require_room(size, f"{self.data.name} declares {count:,} entries", CONVERT)
        return self._part(slice(0, self.pointers[-1]))

    def pieces(self) -> Pieces:
        parts = runs((int(self.pointers[-1]), *self.data.shape[1:]))
        return Pieces(self.shape, entry_dtype(self.data), lambda: map(self._part, parts))

    def _part(self, run: slice) -> Any:
        """A `run` of the entries, as a matrix of the whole shape."""
        values = np.asarray(self.data[run,], entry_dtype(self.data))
        pointers = np.clip(self.pointers, run.start, run.stop) - run.start
        kind = getattr(scipy.sparse, f"{self.form}_array")
        matrix = kind((values, np.asarray(self.indices[run,]), pointers), shape=self.shape)
        matrix.check_format(full_check=True)  # an index out of range would crash the process
        return matrix


def in_bands(source: Source, scratch: Path) -> Source:
    """If `source` describes `Pieces`, sort them into the folder `scratch`, and describe that."""
    region = source.array
    if not (isinstance(region, Region) and isinstance(region.array, Pieces)):
        return source
    pieces, axis = region.array, source.sample_axis or 0
    width = chunk_shape((pieces.shape[axis], pieces.shape[1 - axis]), pieces.dtype.itemsize)[0]
    bands = Bands(tempfile.mkdtemp(dir=scratch), pieces.shape, pieces.dtype, axis, width)
    for piece in pieces.read():
        bands.add(piece)
    return replace(source, array=replace(region, array=bands))


@dataclass(frozen=True)
class Bands:
    """A matrix in the folder `path`, which has a file for each `width` positions along `axis`."""

    path: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    axis: int
    width: int

    @property
    def chunks(self) -> tuple[int, int]:
        return (self.shape[0], self.width) if self.axis else (self.width, self.shape[1])

    def add(self, piece: Any) -> None:
        piece = piece.tocoo()
        numbers = piece.coords[self.axis] // self.width
        entries = np.empty(piece.nnz, self._entry)
        entries["row"], entries["column"], entries["value"] = piece.row, piece.col, piece.data
        entries, counts = entries.take(np.argsort(numbers, kind="stable")), np.bincount(numbers)
        ends = np.cumsum(counts)
        for number in np.flatnonzero(counts):
            with Path(self.path, str(number)).open("ab") as file:
                file.write(entries[ends[number] - counts[number] : ends[number]].data)

    def __getitem__(self, box: tuple[slice, ...]) -> Array:
        (rows, columns), side = box, box[self.axis]
        Path(self.path).stat()  # an absent file is all zeros, but an absent folder is an error
        values = np.zeros((rows.stop - rows.start, columns.stop - columns.start), self.dtype)
        for number in range(side.start // self.width, (side.stop - 1) // self.width + 1):
            if (file := Path(self.path, str(number))).exists():
                entries = np.fromfile(file, self._entry)
                i, j = entries["row"] - rows.start, entries["column"] - columns.start
                inside = (i >= 0) & (i < len(values)) & (j >= 0) & (j < values.shape[1])
                places = i.astype(np.int64) * values.shape[1] + j
                np.add.at(values.reshape(-1), places[inside], entries["value"][inside])
        return values

    @property
    def _entry(self) -> np.dtype[Any]:
        index = scipy.sparse.get_index_dtype(maxval=max(self.shape))
        return np.dtype([("row", index), ("column", index), ("value", self.dtype)])
