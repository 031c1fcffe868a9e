"""The cells × genes matrix of AnnData, with its names: from .h5ad, from zarr, or from memory."""

import contextlib
import functools
import sys
from dataclasses import replace
from typing import Any

import numpy as np
import zarr

from palm_dist.io.arrays.hdf5 import datasets, hdf5_file, hdf5_region
from palm_dist.io.arrays.memory import array_source, canonical_csr, read_if_small
from palm_dist.io.arrays.zarr_region import ZarrRegion, refuse_pickle
from palm_dist.io.formats import import_extra
from palm_dist.io.options import choose_layer
from palm_dist.io.paths import on_disk
from palm_dist.io.region import Region
from palm_dist.io.sizes import require_room
from palm_dist.io.source import Axis, Source
from palm_dist.io.sparse.pieces import StoredCompressed
from palm_dist.io.sparse.stored_rows import StoredRows
from palm_dist.io.write.format_warnings import without_format_warnings


def is_anndata(data: Any) -> bool:
    if isinstance(data, zarr.Group):
        return data.attrs.get("encoding-type") == "anndata"
    return "anndata" in sys.modules and isinstance(data, sys.modules["anndata"].AnnData)


def memory_source(data: Any, variable: str | None, name: str = "the AnnData object") -> Source:
    matrices = {"X": data.X, **data.layers, "raw": None if data.raw is None else data.raw.X}
    present = [key for key, matrix in matrices.items() if key and matrix is not None]
    chosen, notes = choose_layer(present, "X", variable, name)
    matrix = matrices[chosen]
    if hasattr(matrix, "file") and hasattr(matrix, "attrs"):  # backed and dense: the tasks read it
        region = hdf5_region(matrix.file.filename, matrix)
        source = read_if_small(Source(region, tuple(map(Axis, region.shape))))
    else:
        source = array_source(_in_memory(matrix))
    cells, genes = data.obs, (data.raw if chosen == "raw" else data).var
    axes = _axes(cells.index, genes.index)
    annotations: dict[str | None, Any] = {
        "cell": functools.partial(_copied, cells),
        "gene": functools.partial(_copied, genes),
    }
    return replace(source, array_axes=axes, notes=notes, annotations=annotations)


def stored_source(
    store: str | zarr.Group, variable: str | None, name: str, in_pieces: bool
) -> Source:
    """Unless it is wanted `in_pieces`, a sparse matrix that is stored by gene is read now."""
    read = import_extra("anndata.io").read_elem
    with _root(store) as root:
        if isinstance(store, str) and "_index" not in root["obs"].attrs:
            return _old_source(store, variable, root)
        keys = {
            "X": "X",
            **{key: f"layers/{key}" for key in root.get("layers", ())},
            "raw": "raw/X",
        }
        chosen, notes = choose_layer([k for k in keys if keys[k] in root], "X", variable, name)
        places = {"cell": "obs", "gene": "raw/var" if chosen == "raw" else "var"}
        annotations: dict[str | None, Any] = {
            axis: functools.partial(_read_table, store, place) for axis, place in places.items()
        }
        tables = [root[place] for place in places.values()]
        indexes = [table[table.attrs["_index"]] for table in tables]
        for index in indexes if isinstance(store, zarr.Group) else ():
            for array in index.array_values() if isinstance(index, zarr.Group) else [index]:
                refuse_pickle(array)
        for index in indexes:
            size = getattr(index, "size", 0)
            require_room(8 * size, f"{name} declares {size:,} labels")
        axes = _axes(*map(read, indexes))
        element = root[keys[chosen]]
        if hasattr(element, "dtype"):
            source = Source(
                _region(store, element, name), axes, notes=notes, annotations=annotations
            )
            return read_if_small(source) if isinstance(store, str) else source
        data, indices, pointers = (
            _region(store, element[part], name) for part in ("data", "indices", "indptr")
        )
        form = element.attrs["encoding-type"].removesuffix("_matrix")
    matrix = StoredCompressed(
        form, (axes[0].size, axes[1].size), data, indices, np.asarray(pointers)
    )
    if form == "csr" and not in_pieces:
        return read_if_small(Source(StoredRows(matrix), axes, notes=notes, annotations=annotations))
    array = Region.whole(matrix.pieces(), name) if in_pieces else canonical_csr(matrix.whole())
    return Source(array, axes, notes=notes, annotations=annotations)


def _in_memory(element: Any) -> Any:
    """Backed and lazy objects have classes of their own for sparse matrices and for tables."""
    return element.to_memory() if hasattr(element, "to_memory") else element


def _copied(table: Any) -> Any:
    return _in_memory(table).copy()


def _read_table(store: str | zarr.Group, place: str) -> Any:
    with _root(store) as root:
        table = root[place]
        for _, member in table.members(max_depth=None) if isinstance(table, zarr.Group) else ():
            if isinstance(member, zarr.Array):
                refuse_pickle(member)
        return import_extra("anndata.io").read_elem(table)


def _root(store: str | zarr.Group) -> Any:
    return contextlib.nullcontext(store) if isinstance(store, zarr.Group) else hdf5_file(store)


def _region(store: str | zarr.Group, array: Any, name: str) -> Region:
    return hdf5_region(store, array) if isinstance(store, str) else ZarrRegion.whole(array, name)


def _old_source(path: str, variable: str | None, root: Any) -> Source:
    """Before version 0.7, the layout was another, which only the library's own reader knows."""
    size = sum(dataset.nbytes for dataset in datasets(root).values())
    require_room(size, f"{path} is of an old kind that must be read whole")
    with on_disk(path) as file, without_format_warnings(Warning):  # of its age
        return memory_source(import_extra("anndata").read_h5ad(file), variable, path)


def _axes(cells: Any, genes: Any) -> tuple[Axis, Axis]:
    return (
        Axis(len(cells), "cell", np.asarray(cells, dtype=object)),
        Axis(len(genes), "gene", np.asarray(genes, dtype=object)),
    )
