"""The cells × genes matrix of AnnData, with its names: from .h5ad, from zarr, or from memory."""

import contextlib
import functools
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import zarr

from palm_dist.io.arrays.memory import array_source, canonical_csr, read_if_small
from palm_dist.io.arrays.sparse_pieces import CompressedArrays
from palm_dist.io.arrays.zarr_region import ZarrRegion, refuse_pickle
from palm_dist.io.formats import import_extra
from palm_dist.io.options import choose_variable, listing
from palm_dist.io.paths import absolute, is_url, open_file
from palm_dist.io.region import Region
from palm_dist.io.source import Axis, Source


def is_anndata(data: Any) -> bool:
    if isinstance(data, zarr.Group):
        return data.attrs.get("encoding-type") == "anndata"
    return "anndata" in sys.modules and isinstance(data, sys.modules["anndata"].AnnData)


def memory_source(data: Any, variable: str | None) -> Source:
    matrices = {"X": data.X, **data.layers, "raw": None if data.raw is None else data.raw.X}
    present = [name for name, matrix in matrices.items() if name and matrix is not None]
    chosen, notes = _choose(present, variable, "the AnnData object")
    matrix = matrices[chosen]
    source = array_source(matrix.to_memory() if hasattr(matrix, "to_memory") else matrix)
    cells, genes = data.obs, (data.raw if chosen == "raw" else data).var
    axes = _axes(cells.index, genes.index)
    annotations: dict[str | None, Any] = {"cell": cells.copy, "gene": genes.copy}
    return replace(source, array_axes=axes, notes=notes, annotations=annotations)


def stored_source(
    store: str | zarr.Group, variable: str | None, name: str, in_pieces: bool
) -> Source:
    """A sparse matrix is read into memory, unless it is wanted `in_pieces`."""
    read = import_extra("anndata.io").read_elem
    with _root(store) as root:
        keys = {
            "X": "X",
            **{key: f"layers/{key}" for key in root.get("layers", ())},
            "raw": "raw/X",
        }
        chosen, notes = _choose([k for k in keys if keys[k] in root], variable, name)
        places = {"cell": "obs", "gene": "raw/var" if chosen == "raw" else "var"}
        annotations: dict[str | None, Any] = {
            axis: functools.partial(_read_table, store, place) for axis, place in places.items()
        }
        tables = [root[place] for place in places.values()]
        indexes = [table[table.attrs["_index"]] for table in tables]
        for index in indexes if isinstance(store, zarr.Group) else ():
            for array in index.array_values() if isinstance(index, zarr.Group) else [index]:
                refuse_pickle(array)
        axes = _axes(*map(read, indexes))
        key, element = keys[chosen], root[keys[chosen]]
        if hasattr(element, "dtype"):
            source = Source(
                _region(store, root, key, name), axes, notes=notes, annotations=annotations
            )
            return read_if_small(source) if isinstance(store, str) else source
        data, indices, pointers = (
            _region(store, root, f"{key}/{part}", name) for part in ("data", "indices", "indptr")
        )
        form = element.attrs["encoding-type"].removesuffix("_matrix")
    matrix = CompressedArrays(
        form, (axes[0].size, axes[1].size), data, indices, np.asarray(pointers)
    )
    array = Region.whole(matrix.pieces(), name) if in_pieces else canonical_csr(matrix.whole())
    return Source(array, axes, notes=notes, annotations=annotations)


def _read_table(store: str | zarr.Group, place: str) -> Any:
    with _root(store) as root:
        table = root[place]
        for _, member in table.members(max_depth=None) if isinstance(table, zarr.Group) else ():
            if isinstance(member, zarr.Array):
                refuse_pickle(member)
        return import_extra("anndata.io").read_elem(table)


@dataclass(frozen=True)
class _Hdf5Array:
    path: str
    key: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    chunks: tuple[int, ...] | None

    def __getitem__(self, box: tuple[slice, ...]) -> Any:
        with _root(self.path) as root:
            return root[self.key][box]


@contextlib.contextmanager
def _root(store: str | zarr.Group) -> Iterator[Any]:
    if isinstance(store, zarr.Group):
        yield store
        return
    file = open_file(store) if is_url(store) else contextlib.nullcontext(absolute(store))
    with file as target, import_extra("h5py").File(target, "r") as root:
        yield root


def _region(store: str | zarr.Group, root: Any, key: str, name: str) -> Region:
    array = root[key]
    if isinstance(store, zarr.Group):
        return ZarrRegion.whole(array, name)
    return Region.whole(
        _Hdf5Array(absolute(store), key, array.shape, array.dtype, array.chunks), name
    )


def _choose(names: list[str], variable: str | None, holder: str) -> tuple[str, tuple[str, ...]]:
    if variable is not None or "X" not in names or len(names) == 1:
        return choose_variable(names, variable, holder), ()
    others = listing([name for name in names if name != "X"])
    return "X", (f"Using X of {holder}. It also holds {others}: choose one with --variable.",)


def _axes(cells: Any, genes: Any) -> tuple[Axis, Axis]:
    return (
        Axis(len(cells), "cell", np.asarray(cells, dtype=object)),
        Axis(len(genes), "gene", np.asarray(genes, dtype=object)),
    )
