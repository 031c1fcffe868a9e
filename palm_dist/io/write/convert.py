"""Copy any data that palm_dist reads into a well-chunked zarr store, in bounded memory."""

import json
import math
import os
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
import zarr

from palm_dist.errors import InputError
from palm_dist.io.arrays.cf import SAMPLE_AXIS_ATTRIBUTE
from palm_dist.io.arrays.zarr_region import ZarrRegion
from palm_dist.io.labels import LEVELS_ATTRIBUTE
from palm_dist.io.open import open_source
from palm_dist.io.outline import dressed
from palm_dist.io.paths import PathLike, is_url
from palm_dist.io.region import Region
from palm_dist.io.source import Source
from palm_dist.io.write.arrays import chunk_shape, require_array_target, run_writers, write_array
from palm_dist.io.write.drafts import draft_folder
from palm_dist.io.write.overlap import require_apart

# Past this many decodings of each stored chunk, it is faster to copy the data twice.
_MOST_DECODINGS = 3


def convert(
    data: Any,
    path: PathLike,
    *,
    overwrite: bool = False,
    absent_is_zero: bool = False,
    **reading: Any,
) -> tuple[str, ...]:
    """Write `data` with its labels, samples first, in chunks of whole samples.

    Parameters
    ----------
    data
        Anything that `open_source` takes.
    path
        A path or URL that ends in .zarr. (.nc, .npy, .parquet and .csv are written too.)
    absent_is_zero
        Fill every chunk that is absent from a zarr store with zeros. Otherwise that is done only
        where the other chunks are nearly empty too.
    **reading
        The options of `open_source`.

    Returns
    -------
    tuple of str
        What was used, guessed, filled in and written.
    """
    require_array_target(path, overwrite)
    require_apart([path], [data] if isinstance(data, str | os.PathLike) else [])
    # Beside the output, because the system's temporary folder may be small, or held in memory.
    with draft_folder(Path(tempfile.gettempdir(), "convert") if is_url(path) else path) as folder:
        source = open_source(data, scratch=folder, **reading)
        if source.window is not None:
            raise InputError("Convert the series itself: windows are cut from it at no cost.")
        require_array_target(path, overwrite, source.ndim)
        if absent_is_zero:
            source = _with_absent_chunks_as_zeros(source)
        blocks = _blocks(source, folder)
        values = dressed(blocks, source.axes, source, source.variable or "values")
        for part in values.values() if isinstance(values, xr.Dataset) else [values]:
            part.attrs[SAMPLE_AXIS_ATTRIBUTE] = part.dims[0]
        if source.levels:
            values.attrs[LEVELS_ATTRIBUTE] = json.dumps(source.levels)
        write_array(values, path, overwrite)
    return (*source.notes, f"Wrote {len(source)} samples of shape {source.shape[1:]} to {path}.")


def _with_absent_chunks_as_zeros(source: Source) -> Source:
    region = source.array
    if not isinstance(region, ZarrRegion) or region.array.fill_value not in (0, None):
        raise InputError(
            f"--absent-is-zero is for a dense zarr array whose fill value is 0, and {source.name} "
            "is not one."
        )
    absent = region.array.nchunks - region.array.nchunks_initialized
    return replace(source, array=replace(region, absent_is_zero=True)).noting(
        f"Filled {absent} absent chunk(s), of {region.array.nchunks}, with zeros."
    )


def _blocks(source: Source, scratch: Path) -> Any:
    """The samples as a dask array whose every task reads what one chunk of the output needs."""
    array, axis = source.array, source.sample_axis
    if isinstance(array, Region) or source.is_sparse:
        region = array if isinstance(array, Region) else Region.whole(array, source.name)
        first, *others = chunk_shape(source.shape, source.dtype.itemsize)
        chunks = tuple(others if axis is None else [*others[:axis], first, *others[axis:]])
        decodings = math.prod(
            math.ceil(min(stored, size) / wanted)
            for stored, size, wanted in zip(region.chunksize, region.shape, chunks, strict=True)
        )
        if decodings > _MOST_DECODINGS:
            region = _recut(region, chunks, scratch)
        array = _lazy(region, chunks)
    return array[np.newaxis] if axis is None else np.moveaxis(array, axis, 0)


def _recut(region: Region, wanted: tuple[int, ...], scratch: Path) -> Region:
    """Copy chunks that cut across the wanted ones into pieces that fit inside both."""
    stored = np.minimum(region.chunksize, region.shape)
    pieces = np.minimum(stored, wanted)
    # Widen the pieces, from the last axis back, until they are worth a file each.
    for axis in reversed(range(region.ndim)):
        room = math.prod(wanted) // math.prod(np.maximum(stored, pieces))
        if stored[axis] < wanted[axis] and room > 1:
            pieces[axis] = min(wanted[axis], stored[axis] * room)
    copy = zarr.create_array(
        scratch / "recut.zarr",
        shape=region.shape,
        dtype=region.dtype,
        chunks=tuple(pieces.tolist()),
        compressors=None,
        config={"write_empty_chunks": True},
    )
    whole_pieces = -(-stored // pieces) * pieces  # so that each piece has one writer
    run_writers(_lazy(region, tuple(whole_pieces.tolist())).store(copy, lock=False, compute=False))
    return ZarrRegion.whole(copy, region.name)


def _lazy(region: Region, chunks: tuple[int, ...]) -> Any:
    meta = np.empty((0,) * region.ndim, region.dtype)
    return da.from_array(region, chunks, name=False, asarray=True, fancy=False, meta=meta)
