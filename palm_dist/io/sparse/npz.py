"""Open a .npz archive: a sparse matrix as SciPy saves it, or one of NumPy's arrays."""

import math
import shutil
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

from palm_dist.errors import InputError
from palm_dist.io.arrays.memory import array_source, require_sparse_shape, stored_array_source
from palm_dist.io.arrays.npy import NpyFile, read_header
from palm_dist.io.options import choose_variable
from palm_dist.io.paths import open_file
from palm_dist.io.region import Region
from palm_dist.io.sizes import CONVERT, require_room
from palm_dist.io.source import Source
from palm_dist.io.sparse.pieces import (
    Pieces,
    StoredCompressed,
    entry_dtype,
    require_pointers,
    runs,
)


def npz_source(path: str, variable: str | None, scratch: Path | None) -> Source:
    """Read it into memory, or unpack it into the folder `scratch`."""
    with open_file(path) as file:
        if file.read(2) != b"PK":
            raise ValueError("it is not a zip archive")
        file.seek(0)
        with np.load(file, allow_pickle=False) as archive:
            for member in archive.zip.infolist():
                if member.filename.endswith(".npy"):
                    _require_whole(archive, member, path)
            if not {"format", "shape", "data"} <= set(archive.files):
                name = choose_variable(archive.files, variable, path)
                if scratch is None:
                    size = archive.zip.getinfo(f"{name}.npy").file_size
                    require_room(size, f"{path} holds {size:,} bytes in {name}", CONVERT)
                    return array_source(archive[name])
                return stored_array_source(_unpacked(archive, name, scratch, path), path)
            if variable is not None:
                raise InputError(f"variable={variable!r} was given, but {path} is a single matrix.")
            require_sparse_shape(tuple(archive["shape"].tolist()), path)
            if scratch is not None and len(archive["shape"]) == 2:
                return stored_array_source(_pieces(archive, scratch, path), path)
        file.seek(0)
        matrix = scipy.sparse.load_npz(file)
    if hasattr(matrix, "indptr"):
        require_pointers(matrix.indptr, len(matrix.data))
        matrix.check_format(full_check=True)  # an index out of range would crash the process
    return array_source(matrix)


def _require_whole(archive: Any, member: zipfile.ZipInfo, path: str) -> None:
    """NumPy allocates what an array's header declares before it reads."""
    with archive.zip.open(member) as file:
        shape, _, dtype = read_header(file)
    if not dtype.hasobject and member.file_size < math.prod(shape) * dtype.itemsize:
        raise InputError(f"{path} is truncated: {member.filename} is too short for {shape}.")


def _unpacked(archive: Any, name: str, scratch: Path, path: str) -> NpyFile:
    with (
        archive.zip.open(f"{name}.npy") as member,
        tempfile.NamedTemporaryFile(dir=scratch, delete=False) as copy,
    ):
        shutil.copyfileobj(member, copy)
    return NpyFile.open(copy.name, holder=path)


def _pieces(archive: Any, scratch: Path, path: str) -> Pieces:
    def member(name: str) -> Region:
        return Region.whole(_unpacked(archive, name, scratch, path), path)

    form, shape = archive["format"].astype(str).item(), tuple(archive["shape"].tolist())
    data = member("data")
    if form in ("csr", "csc", "bsr"):
        return StoredCompressed(form, shape, data, member("indices"), archive["indptr"]).pieces()
    if form not in ("coo", "dia"):
        raise ValueError(f"SciPy has no sparse format {form!r}")
    names = ["offsets"] if form == "dia" else ["row", "col"] if "row" in archive else ["coords"]
    places = [member(name) for name in names]
    if any(part.shape[-1] != data.shape[0] for part in places):
        raise ValueError(f"its data differ in length from its {' and '.join(names)}")

    def piece(run: slice) -> Any:
        values = np.asarray(data[run,], entry_dtype(data))
        where = np.vstack([part[(slice(None),) * (part.ndim - 1) + (run,)] for part in places])
        if form == "dia":
            return scipy.sparse.dia_array((values, where[0]), shape=shape)
        return scipy.sparse.coo_array((values, tuple(where)), shape=shape)

    return Pieces(shape, entry_dtype(data), lambda: map(piece, runs(data.shape)))
