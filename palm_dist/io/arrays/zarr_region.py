"""Read part of a zarr array, and name the chunk when that goes wrong."""

import base64
import itertools
import struct
import time
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import zarr
from zarr.core.sync import sync

from palm_dist.arrays import Array
from palm_dist.errors import InputError
from palm_dist.io.region import Region

RETRY_DELAYS = (0.1, 0.5, 2.0)


@dataclass(frozen=True, eq=False)
class ZarrRegion(Region):
    """A box of a zarr array, unpacked by the CF conventions.

    zarr reads an absent chunk as the fill value. That is normal in counts, where all-zero chunks
    are not written, and lost data anywhere else; `absent_is_zero` says which to assume.
    """

    absent_is_zero: bool = False

    @classmethod
    def whole(cls, array: "zarr.Array[Any]", name: str) -> Self:
        refuse_pickle(array)
        return super().whole(array, name)

    @property
    def dtype(self) -> np.dtype[Any]:
        masked_integers = self.array.dtype.kind in "iu" and self._missing_values()
        return np.dtype(np.float64) if self._is_packed() or masked_integers else super().dtype

    def _values(self) -> Array:
        values = self._read_patiently()
        if not (self.absent_is_zero and self.array.fill_value in (0, None)):
            self._require_chunks(values)
        return self._unpack(values)

    def _read_patiently(self) -> Array:
        for delay in RETRY_DELAYS:
            try:
                return self._read()
            except OSError:
                time.sleep(delay)
            except MemoryError:
                raise
            except Exception:  # each codec has errors of its own, and they do not pass
                break
        for key, part in self._stored_parts():
            try:
                part._read()
            except Exception as error:
                raise InputError(
                    f"Chunk {key} of {self.name} is corrupt, truncated or unreadable: {error}"
                ) from error
        return self._read()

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

    def _require_chunks(self, values: Array) -> None:
        """Ask the store only about chunks whose first value read as the fill value."""
        steps = self._stored_shape()
        starts = [
            np.arange(side.start // step * step, side.stop, step).clip(side.start)
            for side, step in zip(self.box, steps, strict=True)
        ]
        corners = values[
            np.ix_(*(s - side.start for s, side in zip(starts, self.box, strict=True)))
        ]
        fill = self.array.fill_value or 0
        for cell in np.argwhere((corners == fill) | (corners != corners)):
            first = tuple(int(s[i]) for s, i in zip(starts, cell, strict=True))
            key = self._key(tuple(i // step for i, step in zip(first, steps, strict=True)))
            if not sync(self.array.store.exists(key)):
                raise InputError(
                    f"Chunk {key} is missing from {self.name}; it holds index {first}. If it was "
                    f"left out because it holds only the fill value, {fill}, write the store "
                    "again with write_empty_chunks=True"
                    + ("." if fill else ", or copy it with palm-dist convert --absent-is-zero.")
                )

    def _stored_shape(self) -> tuple[int, ...]:
        return tuple(self.array.shards or self.array.chunks)

    def _key(self, position: tuple[int, ...]) -> str:
        return str((self.array.store_path / self.array.metadata.encode_chunk_key(position)).path)

    def _is_packed(self) -> bool:
        return bool({"scale_factor", "add_offset"} & set(self.array.attrs))

    def _missing_values(self) -> list[float]:
        """The numbers that stand for "no value", by the CF conventions as xarray stores them."""
        attributes: dict[str, Any] = dict(self.array.attrs)
        fill = attributes.get("_FillValue")
        if isinstance(fill, str):
            (fill,) = struct.unpack("<d", base64.b64decode(fill))
        elif fill is None and "_ARRAY_DIMENSIONS" in attributes:
            # 0 is zarr's default, and so no mark of a missing value unless the data are packed.
            fill = self.array.fill_value if self._is_packed() else self.array.fill_value or None
        marks = [fill, *np.ravel(attributes.get("missing_value", []))]
        return [mark for mark in marks if mark is not None and not np.isnan(mark)]

    def _unpack(self, stored: Array) -> Array:
        attributes: dict[str, Any] = dict(self.array.attrs)
        values = stored.astype(self.dtype, copy=False)
        if str(attributes.get("_Unsigned")).lower() == "true" and self.dtype.kind == "f":
            values = stored.astype(stored.dtype.str.replace("i", "u")).astype(self.dtype)
        if marks := self._missing_values():
            values[np.isin(stored, np.array(marks).astype(stored.dtype))] = np.nan
        if "scale_factor" in attributes:
            values *= attributes["scale_factor"]
        if "add_offset" in attributes:
            values += attributes["add_offset"]
        return values


def refuse_pickle(array: "zarr.Array[Any]") -> None:
    """A store names its own codecs, and one of those on offer runs code when it decodes."""
    metadata = array.metadata.to_dict()
    codecs = [metadata.get(key) for key in ("codecs", "filters", "compressor")]
    if "pickle" in str(codecs).lower():
        raise InputError(f"{array.store_path} is stored with pickle, which could run code.")
