"""Tell whether a worker sees the store that the driver sees.

To a worker that does not, every chunk of a zarr store looks absent, and counts would read as zeros.
"""

import dataclasses
from collections.abc import Iterator
from typing import Any

import zarr
from zarr.storage import FsspecStore, MemoryStore

from palm_dist.io.arrays.absent_chunks import CheckedArray, reopened
from palm_dist.io.paths import exists
from palm_dist.io.private_api import replace_zarr_arrays
from palm_dist.io.region import Region


@dataclasses.dataclass(frozen=True)
class StoreProbe:
    """A file, or a zarr array's metadata, which must be there for anyone who reads the store."""

    name: str
    array: "zarr.Array[Any] | None" = None

    def is_visible(self) -> bool:
        if self.array is None:
            return exists(self.name)
        try:
            reopened(self.array)
        except FileNotFoundError:
            return False
        return True


def store_probes(array: Any) -> tuple[StoreProbe, ...]:
    """One for each store that `array` reads, be it through a reader of ours, xarray or dask."""
    found = {probe.name: probe for probe in _probes(array)}
    return tuple(probe for probe in found.values() if probe.is_visible())


def _probes(node: Any) -> Iterator[StoreProbe]:
    parts: list[Any] = []

    def collect(part: Any) -> Any:
        parts.append(part)
        return part

    if isinstance(node, zarr.Array):
        if not isinstance(node.store, MemoryStore):
            yield StoreProbe(_location(node), node)
    elif dataclasses.is_dataclass(node):  # one of our readers
        if isinstance(path := getattr(node, "path", None), str):
            yield StoreProbe(path)
        parts += [getattr(node, field.name) for field in dataclasses.fields(node)]
    elif isinstance(node, tuple):
        parts += node
    else:
        replace_zarr_arrays(node, collect, wrappers=(CheckedArray, Region))
    for part in parts:
        yield from _probes(part)


def _location(array: "zarr.Array[Any]") -> str:
    if isinstance(store := array.store, FsspecStore):
        return str(store.fs.unstrip_protocol(f"{store.path}/{array.path}".rstrip("/")))
    return str(array.store_path).removeprefix("file://")
