"""Tell whether a worker sees the store that the driver sees.

To a worker that does not, every chunk of a zarr store looks absent, and counts would read as zeros.
"""

from dataclasses import dataclass
from typing import Any

import cloudpickle
import zarr
from zarr.core.sync import sync
from zarr.storage import FsspecStore, MemoryStore, StorePath

from palm_dist.io.paths import exists


@dataclass(frozen=True)
class Landmark:
    """One file of a store, which must be there for anyone who reads it."""

    name: str
    file: StorePath | str

    def is_visible(self) -> bool:
        return exists(self.file) if isinstance(self.file, str) else sync(self.file.exists())


def landmarks(array: Any) -> tuple[Landmark, ...]:
    """One for each store that `array` reads, however deep in xarray or dask it is wrapped."""
    found: dict[str, Landmark] = {}

    # Whatever a worker will open is among the objects that are pickled for it.
    class Search(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, value: Any) -> Any:
            if (landmark := _landmark(value)) is None:
                return super().reducer_override(value)
            found[landmark.name] = landmark
            return tuple, ()

    Search(_Nowhere(), protocol=5, buffer_callback=lambda _: None).dump(array)
    return tuple(landmark for landmark in found.values() if landmark.is_visible())


def _landmark(value: Any) -> Landmark | None:
    if isinstance(value, zarr.Array) and not isinstance(value.store, MemoryStore):
        metadata = "zarr.json" if value.metadata.zarr_format == 3 else ".zarray"
        store, name = value.store, str(value.store_path).removeprefix("file://")
        if isinstance(store, FsspecStore):
            name = store.fs.unstrip_protocol(f"{store.path}/{value.path}".rstrip("/"))
        return Landmark(name, value.store_path / metadata)
    if type(value).__module__.startswith("palm_dist.io") and hasattr(value, "path"):
        return Landmark(value.path, value.path)
    return None


class _Nowhere:
    def write(self, data: Any) -> None:
        pass
