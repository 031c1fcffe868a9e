"""Open a NIfTI image. The volumes of a series are its samples."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from palm_dist.arrays import Array
from palm_dist.errors import InputError
from palm_dist.io.arrays.memory import read_if_small
from palm_dist.io.formats import compression_of, import_extra
from palm_dist.io.paths import file_size, is_url, open_file
from palm_dist.io.region import Region
from palm_dist.io.sizes import require_room
from palm_dist.io.source import Axis, Source

_AXES = ("x", "y", "z", "time", "u", "v", "w")


def nifti_source(file: str, name: str) -> Source:
    """`file` is on this disk; if `name` is a URL, it is a passing copy."""
    with _opened(file) as stored:
        shape, size = stored.shape, math.prod(stored.shape)
    is_compressed = compression_of(file) is not None
    if not is_compressed and file_size(file) < stored.offset + size * stored.dtype.itemsize:
        raise InputError(f"{name} is truncated: it is too short for its shape, {shape}.")
    dtype = stored.dtype if (stored.slope, stored.inter) == (1, 0) else np.dtype(np.float64)
    values: Any = Region.whole(_Image(file, shape, dtype), name)
    if is_compressed or is_url(name):  # no task could seek in it
        require_room(size * dtype.itemsize, f"{name} declares the shape {shape}")
        values = np.asarray(values)
    axes = tuple(map(Axis, shape, _AXES))
    return read_if_small(Source(values, axes, usual_sample_axis=3 if len(axes) > 3 else None))


@dataclass(frozen=True)
class _Image:
    path: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __getitem__(self, box: tuple[slice, ...]) -> Array:
        with _opened(self.path) as stored:
            return np.asarray(stored[box])


@contextlib.contextmanager
def _opened(path: str) -> Iterator[Any]:
    """The image's values, unread. nibabel gets an open file, since it does not know .xz."""
    nibabel = import_extra("nibabel")
    with open_file(path, compression=compression_of(path)) as file:
        head = file.read(nibabel.Nifti2Header.sizeof_hdr)
        kinds = (nibabel.Cifti2Image, nibabel.Nifti2Image)
        kind = next(
            (k for k in kinds if k.header_class.may_contain_header(head)), nibabel.Nifti1Image
        )
        yield kind.from_file_map(kind.make_file_map({"image": file}), mmap=False).dataobj
