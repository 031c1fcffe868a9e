"""A stored CSR matrix, of which each task reads its own rows."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from palm_dist.arrays import Array
from palm_dist.errors import InputError
from palm_dist.io.arrays.memory import canonical_csr
from palm_dist.io.sparse.pieces import StoredCompressed, entry_dtype


@dataclass(frozen=True, eq=False)
class StoredRows:
    """Indexing by a slice of rows, and any columns, reads nothing; `tocsr` does."""

    matrix: StoredCompressed
    columns: Array | None = None
    ndim = 2

    @property
    def shape(self) -> tuple[int, int]:
        n, p = self.matrix.shape
        return n, p if self.columns is None else len(self.columns)

    @property
    def dtype(self) -> np.dtype[Any]:
        return entry_dtype(self.matrix.data)

    @property
    def nbytes(self) -> int:
        """Of all the columns, since they are read before any is left out."""
        entry = self.dtype.itemsize + self.matrix.indices.dtype.itemsize
        return int(self.matrix.pointers[-1]) * entry + self.matrix.pointers.nbytes

    def __getitem__(self, key: tuple[Any, ...]) -> Self:
        matrix, columns = self.matrix, self.columns
        rows = range(matrix.shape[0])[key[0]]
        pointers = matrix.pointers[rows.start : rows.stop + 1]
        entries = (slice(int(pointers[0]), int(pointers[-1])),)
        if key[1:]:
            columns = (np.arange(matrix.shape[1]) if columns is None else columns)[key[1]]
        parts = matrix.data[entries], matrix.indices[entries], pointers - pointers[0]
        part = StoredCompressed("csr", (len(rows), matrix.shape[1]), *parts)
        return replace(self, matrix=part, columns=columns)

    def tocsr(self) -> Any:
        try:
            rows = self.matrix.whole()
        except InputError:
            raise
        except ValueError as error:
            raise InputError(f"{self.matrix.data.name} is damaged: {error}") from error
        return canonical_csr(rows if self.columns is None else rows[:, self.columns])
