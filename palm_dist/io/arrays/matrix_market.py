"""Open a Matrix Market file, with the names that Cell Ranger writes beside it."""

import io
import posixpath
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.io
import scipy.sparse

from palm_dist.arrays import Array
from palm_dist.errors import InputError
from palm_dist.io.arrays.memory import array_source, stored_array_source
from palm_dist.io.arrays.sparse_pieces import Pieces
from palm_dist.io.formats import compression_of
from palm_dist.io.paths import exists, open_file
from palm_dist.io.source import Axis, Source

PIECE_BYTES = 2**22
# In a file that lists a triangle of values: where each column starts, and the sign of its mirror.
_TRIANGLES = {"symmetric": (0, 1), "hermitian": (0, 1), "skew-symmetric": (1, -1)}


class Preamble(NamedTuple):
    rows: int
    columns: int
    entries: int
    form: str
    field: str
    symmetry: str
    lines: int


def matrix_market_source(path: str, in_pieces: bool) -> Source:
    with open_file(path, compression=compression_of(path)) as file:
        header = _header(file)
    if 0 in header[:2]:  # SciPy would crash the process
        raise InputError(f"{path} is empty: its header says {header.rows} × {header.columns}.")
    if in_pieces:
        dtype = _parse(header._replace(form="coordinate"), [], 0).dtype
        source = stored_array_source(Pieces(header[:2], dtype, lambda: _pieces(path)), path)
    else:
        with open_file(path, compression=compression_of(path)) as file:
            source = array_source(_read(file.read()))
    genes, cells = _beside(path, "features", "genes"), _beside(path, "barcodes")
    if genes is None or cells is None or (len(genes), len(cells)) != source.shape:
        return source
    axes = (
        Axis(len(genes), "gene", genes.iloc[:, :2].iloc[:, -1].to_numpy(object)),
        Axis(len(cells), "barcode", cells[0].to_numpy(object)),
    )
    return replace(source, array_axes=axes, usual_sample_axis=1)


def _header(file: Any) -> Preamble:
    lines = [file.readline()]
    while lines[-1].isspace() or lines[-1].lstrip().startswith(b"%"):
        lines.append(file.readline())
    rows, columns, entries, form, field, symmetry = scipy.io.mminfo(io.BytesIO(b"".join(lines)))
    if form == "array" and symmetry in _TRIANGLES:
        entries = rows * (rows + 1) // 2 - rows * _TRIANGLES[symmetry][0]
    return Preamble(rows, columns, entries, form, field, symmetry, len(lines))


def _pieces(path: str) -> Iterator[Any]:
    """SciPy reads only whole files, so each run of lines goes to it under a header of its own."""
    with open_file(path, compression=compression_of(path)) as file:
        header, entries = _header(file), 0
        skipped = header.lines - 2  # `_parse` writes a header of two lines
        while lines := file.readlines(PIECE_BYTES):
            count = len(lines) - sum(map(bytes.isspace, lines))
            if entries + count > header.entries:
                raise ValueError(f"it has more than the {header.entries} entries in its header")
            if count:
                try:
                    piece = _parse(header, lines, count)
                except ValueError as error:
                    raise ValueError(_renumbered(str(error), skipped)) from error
                yield _placed(header, piece.ravel(), entries) if header.form == "array" else piece
            entries, skipped = entries + count, skipped + len(lines)
    if entries < header.entries:
        raise ValueError(f"it is truncated, with {entries} of its {header.entries} entries")


def _parse(header: Preamble, lines: list[bytes], count: int) -> Any:
    """The `count` entries in `lines`: a matrix if they name their places, and else a column."""
    if header.form == "array":
        kind, size = "general", f"{count} 1"
    else:
        kind, size = header.symmetry, f"{header.rows} {header.columns} {count}"
    top = f"%%MatrixMarket matrix {header.form} {header.field} {kind}\n{size}\n".encode()
    return _read(b"".join([top, *lines]))


def _read(text: bytes) -> Any:
    ended = text if text.endswith(b"\n") else text + b"\n"  # or SciPy may read past the end
    return scipy.io.mmread(io.BytesIO(ended), spmatrix=False)


def _placed(header: Preamble, values: Array, first: int) -> Any:
    """Values number `first` and on of a file that lists them column by column."""
    gap, sign = _TRIANGLES.get(header.symmetry, (0, 0))
    tops = (np.arange(header.columns) + gap) * bool(sign)
    ends, numbers = np.cumsum(header.rows - tops), first + np.arange(len(values))
    columns = np.searchsorted(ends, numbers, side="right")
    places = header.rows - (ends[columns] - numbers), columns
    piece = scipy.sparse.coo_array((values, places), shape=header[:2])
    return piece + sign * scipy.sparse.tril(piece, -1).T if sign else piece


def _renumbered(message: str, skipped: int) -> str:
    return re.sub(r"(?<=Line )\d+", lambda line: str(int(line[0]) + skipped), message)


def _beside(path: str, *names: str) -> pd.DataFrame | None:
    folder, own = posixpath.split(path)
    prefix, found, _ = own.rpartition("matrix.mtx")
    for name in names if found else ():
        for ending in (".tsv", ".tsv.gz"):
            if exists(other := posixpath.join(folder, prefix + name + ending)):
                with open_file(other, compression=compression_of(other)) as file:
                    return pd.read_csv(file, sep="\t", header=None, dtype=str, na_filter=False)
    return None
