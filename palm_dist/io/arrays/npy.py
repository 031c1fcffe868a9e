"""Read any box of a .npy file, on a disk or at a URL, without reading the rest."""

import math
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from palm_dist.arrays import Array
from palm_dist.errors import InputError
from palm_dist.io.arrays.memory import read_if_small, stored_array_source
from palm_dist.io.paths import absolute, file_size, is_url, open_file
from palm_dist.io.region import RUN_BYTES, Region
from palm_dist.io.source import Source


def npy_source(path: str) -> Source:
    return read_if_small(stored_array_source(NpyFile.open(path, holder=path), path))


def read_header(file: Any) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """The shape, whether the order is Fortran's, and the dtype."""
    formats = np.lib.format
    is_first = formats.read_magic(file) == (1, 0)
    return (formats.read_array_header_1_0 if is_first else formats.read_array_header_2_0)(file)


@dataclass(frozen=True)
class NpyFile:
    """Where the values lie in a file. Indexing it with a tuple of slices reads them."""

    path: str
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    is_fortran: bool = False

    @classmethod
    def open(cls, path: str, holder: str) -> "NpyFile":
        """`holder` is the file as the user knows it."""
        with open_file(path) as file:
            shape, is_fortran, dtype = read_header(file)
            offset = file.tell()
        if dtype.hasobject:
            raise InputError(f"{holder} is stored with pickle, which could run code.")
        if file_size(path) < offset + math.prod(shape) * dtype.itemsize:
            raise InputError(f"{holder} is truncated: it is too short for its shape, {shape}.")
        return cls(absolute(path), offset, shape, dtype, is_fortran)

    def __getitem__(self, box: tuple[slice, ...]) -> Array:
        shape, (rows, *others) = (
            (self.shape[::-1], box[::-1]) if self.is_fortran else (self.shape, box)
        )
        row_bytes = math.prod(shape[1:]) * self.dtype.itemsize
        sizes = [side.stop - side.start for side in (rows, *others)]
        values = np.empty(sizes, self.dtype)
        if sizes[1:] == list(shape[1:]):
            self._read_into(values, self.offset + rows.start * row_bytes)
        else:  # in runs, so that no more than a run is ever mapped or fetched at once
            step = max(1, RUN_BYTES // row_bytes)
            for start in range(0, len(values), step):
                part = values[start : start + step]
                offset = self.offset + (rows.start + start) * row_bytes
                part[:] = self._view(offset, (len(part), *shape[1:]))[:, *others]
        return values.T if self.is_fortran else values

    def _view(self, offset: int, shape: tuple[int, ...]) -> Array:
        if not is_url(self.path):
            return np.memmap(self.path, self.dtype, "r", offset, shape)
        return self._read_into(np.empty(shape, self.dtype), offset)

    def _read_into(self, values: Array, offset: int) -> Array:
        with open_file(self.path) as file:
            file.seek(offset)
            if file.readinto(values.reshape(-1).view(np.uint8)) < values.nbytes:
                raise InputError(f"{self.path} has been cut short since it was opened.")
        return values


def spill(blocks: Iterable[Array], folder: Path, name: str) -> Region:
    """Put blocks of rows into a new file, and describe that. The first block sets the dtype."""
    shape, dtype = (0, 0), None
    with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
        for block in blocks:
            dtype = dtype or (block.dtype if block.dtype.kind == "f" else np.dtype(np.float64))
            file.write(np.ascontiguousarray(block, dtype).data)
            shape = (shape[0] + len(block), block.shape[1])
    return Region.whole(NpyFile(file.name, 0, shape, np.dtype(dtype)), name)
