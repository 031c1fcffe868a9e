"""Open a .npz archive: a sparse matrix as SciPy saves it, or one of NumPy's arrays."""

import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

from palm_dist.errors import InputError
from palm_dist.io.array_files import array_source, stored_array_source
from palm_dist.io.choices import choose_variable
from palm_dist.io.npy_file import NpyFile
from palm_dist.io.paths import open_file
from palm_dist.io.region import Region
from palm_dist.io.source import Source
from palm_dist.io.sparse_pieces import Pieces, compressed_pieces, runs


def npz_source(path: str, variable: str | None, scratch: Path | None) -> Source:
    """Read it into memory, or unpack it into the folder `scratch`."""
    with open_file(path) as file:
        if file.read(2) != b"PK":
            raise ValueError("it is not a zip archive")
        file.seek(0)
        with np.load(file, allow_pickle=False) as archive:
            if not {"format", "shape", "data"} <= set(archive.files):
                name = choose_variable(archive.files, variable, path)
                if scratch is None:
                    return array_source(archive[name])
                return stored_array_source(_unpacked(archive, name, scratch, path), path)
            if variable is not None:
                raise InputError(f"variable={variable!r} was given, but {path} is a single matrix.")
            if scratch is not None and len(archive["shape"]) == 2:
                return stored_array_source(_pieces(archive, scratch, path), path)
        file.seek(0)
        matrix = scipy.sparse.load_npz(file)
    if hasattr(matrix, "check_format"):  # an index out of range would crash the process later
        matrix.check_format(full_check=True)
    return array_source(matrix)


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
        return compressed_pieces(form, shape, data, member("indices"), archive["indptr"])
    places = [member(name) for name in (["offsets"] if form == "dia" else ["row", "col"])]

    def read() -> Iterator[Any]:
        for run in runs(data.shape):
            values, *where = (np.asarray(part[run,]) for part in (data, *places))
            if form == "dia":
                yield scipy.sparse.dia_array((values, *where), shape=shape)
            else:
                yield scipy.sparse.coo_array((values, where), shape=shape)

    return Pieces(shape, data.dtype, read)
