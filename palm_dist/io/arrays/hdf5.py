"""Arrays in HDF5 files, which each task opens for as long as it reads."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from palm_dist.arrays import Array
from palm_dist.errors import InputError
from palm_dist.io.arrays import cf
from palm_dist.io.arrays.memory import read_if_small
from palm_dist.io.formats import import_extra
from palm_dist.io.options import choose_variable
from palm_dist.io.paths import absolute, is_url, open_file
from palm_dist.io.region import Region
from palm_dist.io.sizes import require_room
from palm_dist.io.source import Axis, Source


@contextlib.contextmanager
def hdf5_file(path: str) -> Iterator[Any]:
    file = open_file(path) if is_url(path) else contextlib.nullcontext(absolute(path))
    with file as target, import_extra("h5py").File(target, "r") as root:
        yield root


def hdf5_source(path: str, variable: str | None) -> Source:
    """One of the file's arrays of numbers, by its path inside the file."""
    with hdf5_file(path) as root:
        found = datasets(root)
        names = [name for name in found if found[name].ndim and found[name].dtype.kind in "biufc"]
        matrices = [name for name in names if found[name].ndim > 1]
        name = choose_variable(matrices if matrices and variable is None else names, variable, path)
        region = hdf5_region(path, root[name])
    axes = tuple(map(Axis, region.shape))
    return read_if_small(Source(region, axes, variable=name.rpartition("/")[2]))


def datasets(group: Any) -> dict[str, Any]:
    """All that lie below `group`, by their paths."""
    names: list[str] = []
    group.visit(names.append)
    return {name: group[name] for name in names if hasattr(group[name], "dtype")}


def hdf5_region(path: str, dataset: Any) -> Region:
    require_written(dataset, path)
    attributes = cf.value_attributes(dataset.attrs, dataset.dtype)
    dtype = cf.decoded_values(np.zeros(1, dataset.dtype), attributes).dtype
    array = _Hdf5Array(
        absolute(path), dataset.name, dataset.shape, dtype, dataset.chunks, attributes
    )
    return Region.whole(array, path)


def require_written(dataset: Any, path: str) -> None:
    """HDF5 reads what was never written as zeros, however much of it the file declares."""
    if dataset.chunks:
        sides = zip(dataset.shape, dataset.chunks, strict=True)
        is_whole = dataset.id.get_num_chunks() >= math.prod(-(-n // step) for n, step in sides)
    else:
        is_whole = dataset.id.get_storage_size() or not dataset.size or dataset.is_virtual
    if not is_whole:
        raise InputError(
            f"{path} declares the shape {dataset.shape} for {dataset.name}, but part of that was "
            "never written."
        )


def read_column(dataset: Any, path: str) -> Array:
    require_room(dataset.nbytes, f"{path} declares {dataset.size:,} entries in {dataset.name}")
    is_text = import_extra("h5py").check_string_dtype(dataset.dtype)
    return np.asarray(dataset.asstr("utf-8")[:] if is_text else dataset[:])


def read_columns(group: Any, size: int, path: str) -> pd.DataFrame:
    """Those of the datasets in `group` that have one value for each of `size` entries."""
    found = {name: item for name, item in group.items() if getattr(item, "shape", ()) == (size,)}
    return pd.DataFrame({name: read_column(item, path) for name, item in found.items()})


@dataclass(frozen=True)
class _Hdf5Array:
    path: str
    key: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    chunks: tuple[int, ...] | None
    attributes: dict[str, Any]

    def __getitem__(self, box: tuple[slice, ...]) -> Any:
        with hdf5_file(self.path) as root:
            return cf.decoded_values(root[self.key][box], self.attributes)
