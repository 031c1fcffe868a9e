"""Read a Matrix Market file a few lines at a time, and believe its sizes only as they are met.

SciPy's reader is fast, but stops at the first character that it does not expect, so that `1e+05`
in a file of integers is 1. It gets only plain lines, as reals; NumPy's strict one gets the rest.
"""

import io
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.io
import scipy.sparse

from palm_dist.arrays import Array
from palm_dist.errors import InputError
from palm_dist.io.arrays.memory import require_sparse_shape
from palm_dist.io.formats import compression_of
from palm_dist.io.paths import open_file
from palm_dist.io.sparse.pieces import Pieces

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

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.int64 if "integer" in self.field else np.float64)

    @property
    def numbers_per_line(self) -> int:
        return 2 * (self.form != "array") + (self.field != "pattern")


def matrix_market_pieces(path: str) -> Pieces:
    with open_file(path, compression=compression_of(path)) as file:
        preamble = _preamble(file)
    if 0 in preamble[:2]:
        raise InputError(f"{path} is empty: its header says {preamble.rows} × {preamble.columns}.")
    if preamble.field == "complex":
        raise InputError(f"Complex data not supported: {path} holds complex numbers.")
    require_sparse_shape(preamble[:2], path)
    return Pieces(preamble[:2], preamble.dtype, lambda: _pieces(path), preamble.form == "array")


def _preamble(file: Any) -> Preamble:
    lines = [file.readline()]
    while lines[-1].isspace() or lines[-1].lstrip().startswith(b"%"):
        lines.append(file.readline())
    # R writes 100000 as 1e+05.
    lines[-1] = re.sub(rb"\S+", lambda size: b"%d" % float(size[0]), lines[-1]) + b"\n"
    rows, columns, entries, form, field, symmetry = scipy.io.mminfo(io.BytesIO(b"".join(lines)))
    if form == "array" and symmetry in _TRIANGLES:
        entries = rows * (rows + 1) // 2 - rows * _TRIANGLES[symmetry][0]
    return Preamble(rows, columns, entries, form, field, symmetry, len(lines))


def _pieces(path: str) -> Iterator[Any]:
    with open_file(path, compression=compression_of(path)) as file:
        preamble, entries = _preamble(file), 0
        lines = preamble.lines
        while text := file.read(PIECE_BYTES) + file.readline():
            text = text if text.endswith(b"\n") else text + b"\n"  # or SciPy may read past the end
            try:
                places, values = _parse(preamble, text)
            except ValueError as error:
                raise _first_fault(preamble, text, lines) or error from None
            if entries + len(values) > preamble.entries:
                raise ValueError(f"it has more than the {preamble.entries} entries in its header")
            places = places or _places(preamble, entries + np.arange(len(values)))
            piece = scipy.sparse.coo_array((values, places), shape=preamble[:2])
            if preamble.symmetry in _TRIANGLES:
                mirror = scipy.sparse.tril(piece, -1) + scipy.sparse.triu(piece, 1)
                piece = piece + _TRIANGLES[preamble.symmetry][1] * mirror.T
            yield piece
            entries, lines = entries + len(values), lines + text.count(b"\n")
    if entries < preamble.entries:
        raise ValueError(f"it is truncated, with {entries} of its {preamble.entries} entries")


def _parse(preamble: Preamble, text: bytes) -> tuple[tuple[Array, ...], Array]:
    """The places, if the lines name them, and the values."""
    if preamble.numbers_per_line == 3 and (count := _count_plain_lines(text)):
        top = b"%%%%MatrixMarket matrix coordinate real general\n%d %d %d\n"
        whole = top % (preamble.rows, preamble.columns, count) + text
        piece = scipy.io.mmread(io.BytesIO(whole), spmatrix=False)
        places, values = piece.coords, piece.data
    else:
        places, values = _parse_strictly(preamble, text)
    if preamble.dtype.kind == "i" and (values != np.rint(values)).any():
        raise ValueError("its header promises integers")
    return places, values.astype(preamble.dtype, copy=False)


def _count_plain_lines(text: bytes) -> int:
    """0 unless each is two whole numbers and a real one, with a space between them."""
    characters = np.frombuffer(text, np.uint8)
    lasts = characters[np.flatnonzero(characters == ord("\n")) - 1]
    skeleton = (text.replace(b" -", b" ") if b"-" in text else text).translate(None, b"0123456789")
    for ending in (b"e-\n", b"e+\n", b"e\n", b"E-\n", b"E\n", b".\n"):
        skeleton = skeleton.replace(ending, b"\n") if ending[:1] in skeleton else skeleton
    is_plain = skeleton == b"  \n" * len(lasts) and lasts.tobytes().isdigit()
    return len(lasts) if is_plain else 0


def _parse_strictly(preamble: Preamble, text: bytes) -> tuple[tuple[Array, ...], Array]:
    width = preamble.numbers_per_line
    numbers = np.empty((0, width))
    if not text.isspace():
        numbers = np.loadtxt(io.BytesIO(text), ndmin=2, comments=None)
    if numbers.shape[1] != width:
        raise ValueError(f"it should have {width} number(s)")
    if preamble.form == "array":
        return (), numbers[:, 0]
    places = numbers[:, :2]
    if not ((places >= 1) & (places <= preamble[:2]) & (places == np.rint(places))).all():
        raise ValueError(f"that is no place in a {preamble.rows} × {preamble.columns} matrix")
    values = np.ones(len(numbers)) if preamble.field == "pattern" else numbers[:, 2]
    return tuple(places.astype(np.int64).T - 1), values


def _first_fault(preamble: Preamble, text: bytes, lines_above: int) -> ValueError | None:
    """Found by halving, since a piece has a few hundred thousand lines."""
    try:
        _parse(preamble, text)
    except ValueError as error:
        lines = text.splitlines(keepends=True)
        if len(lines) == 1:
            reason = re.sub(r" at row \d+.*|^Line \d+: ", "", str(error))
            shown = text[:60].decode(errors="replace").strip()
            return ValueError(f"Line {lines_above + 1} is {shown!r}: {reason}")
        half = len(lines) // 2
        return _first_fault(preamble, b"".join(lines[:half]), lines_above) or _first_fault(
            preamble, b"".join(lines[half:]), lines_above + half
        )
    return None


def _places(preamble: Preamble, numbers: Array) -> tuple[Array, Array]:
    """Of the values with these `numbers`, in a file that lists them column by column."""
    gap, sign = _TRIANGLES.get(preamble.symmetry, (0, 0))
    tops = (np.arange(preamble.columns) + gap) * bool(sign)
    ends = np.cumsum(preamble.rows - tops)
    columns = np.searchsorted(ends, numbers, side="right")
    return preamble.rows - (ends[columns] - numbers), columns
