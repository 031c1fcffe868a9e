"""Read part of a zarr array, and name the chunk when that goes wrong."""

import base64
import functools
import itertools
import struct
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import zarr

from palm_dist.arrays import Array
from palm_dist.errors import InputError, ResourceError
from palm_dist.io.arrays import cf
from palm_dist.io.arrays.absent_chunks import require_chunks
from palm_dist.io.region import Region
from palm_dist.io.retry import patiently


@dataclass(frozen=True, eq=False)
class ZarrRegion(Region):
    """A box of a zarr array, decoded by the CF conventions.

    Attributes
    ----------
    sample_axis
        An absent chunk is compared with the others along it.
    absent_is_zero
        The user vouches for every absent chunk.
    """

    sample_axis: int = 0
    absent_is_zero: bool = False

    @classmethod
    def whole(cls, array: "zarr.Array[Any]", name: str) -> Self:
        refuse_pickle(array)
        return super().whole(array, name)

    @functools.cached_property
    def dtype(self) -> np.dtype[Any]:
        return self._decoded(np.zeros(1, super().dtype)).dtype

    def _values(self) -> Array:
        values = self._read_patiently()
        if not self.absent_is_zero:
            is_mark = cf_attributes(self.array).get("_FillValue", np.nan) == self.array.fill_value
            require_chunks(self.array, self.box, values, self.name, self.sample_axis, is_mark)
        return self._decoded(values)

    def _decoded(self, stored: Array) -> Array:
        return cf.decoded_values(stored, cf_attributes(self.array))

    def _read_patiently(self) -> Array:
        try:
            return patiently(self._read)
        except (MemoryError, ResourceError):
            raise
        except Exception:  # each codec has errors of its own
            self._name_the_unreadable_chunk()
        return self._read()

    def _name_the_unreadable_chunk(self) -> None:
        for key, part in self._stored_parts():
            try:
                part._read()
            except (MemoryError, ResourceError):
                raise
            except Exception as error:
                raise InputError(
                    f"Chunk {key} of {self.name} is corrupt, truncated or unreadable: {error}"
                ) from error

    def _stored_parts(self) -> list[tuple[str, "ZarrRegion"]]:
        """The key of each stored object that the box touches, and the part of the box inside it."""
        sides = [
            [
                (i, range(max(side.start, i * step), min(side.stop, (i + 1) * step)))
                for i in range(side.start // step, (side.stop - 1) // step + 1)
            ]
            for side, step in zip(self.box, self._stored_shape(), strict=True)
        ]
        parts = []
        for cell in itertools.product(*sides):
            position, box = zip(*cell, strict=True)
            parts.append((self._key(position), replace(self, box=box)))
        return parts

    def _stored_shape(self) -> tuple[int, ...]:
        return tuple(self.array.shards or self.array.chunks)

    def _key(self, position: tuple[int, ...]) -> str:
        return str((self.array.store_path / self.array.metadata.encode_chunk_key(position)).path)


def cf_attributes(array: "zarr.Array[Any]") -> dict[str, Any]:
    """Its attributes, with `_FillValue` taken from where xarray's zarr specification puts it."""
    attributes: dict[str, Any] = dict(array.attrs)
    fill = attributes.pop("_FillValue", None)
    if isinstance(fill, str) and array.dtype.kind == "f":
        (fill,) = struct.unpack("<d", base64.b64decode(fill))
    elif fill is None and attributes.pop("_ARRAY_DIMENSIONS", None) is not None:
        fill = array.fill_value
    return attributes if fill is None or fill != fill else attributes | {"_FillValue": fill}


def refuse_pickle(array: "zarr.Array[Any]") -> None:
    """A store names its own codecs, and one of those on offer runs code when it decodes."""
    codecs = [getattr(array.metadata, key, None) for key in ("codecs", "filters", "compressor")]
    if "pickle" in str(codecs).lower():
        raise InputError(f"{array.store_path} is stored with pickle, which could run code.")
