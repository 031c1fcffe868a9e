"""Open a BIOM table of taxa × samples, in JSON (version 1) or HDF5 (version 2)."""

import functools
import json
from typing import Any

import numpy as np
import pandas as pd

from palm_dist.io.arrays.hdf5 import datasets, hdf5_file, require_written
from palm_dist.io.arrays.memory import canonical_csr, require_sparse_shape
from palm_dist.io.formats import import_extra
from palm_dist.io.paths import open_file
from palm_dist.io.source import Axis, Source
from palm_dist.io.sparse.pieces import require_pointers
from palm_dist.io.tables.cells import NumberStyle
from palm_dist.io.tables.table import typed_cells

# The library asks for these, which say nothing of the data, and not every program writes them.
_PROVENANCE = dict.fromkeys(("date", "generated_by", "type"))


def biom_source(path: str) -> Source:
    table = _table(path)
    taxa, samples = (np.asarray(table.ids(axis), object) for axis in ("observation", "sample"))
    axes = Axis(len(taxa), "taxon", taxa), Axis(len(samples), "sample", samples)
    annotations = {
        axes[0].name: functools.partial(_annotations, table.metadata(axis="observation")),
        axes[1].name: functools.partial(_annotations, table.metadata(axis="sample")),
    }
    matrix = canonical_csr(table.matrix_data, path)
    return Source(matrix, axes, annotations=annotations, usual_sample_axis=1)


def _table(path: str) -> Any:
    kind = import_extra("biom").Table
    with open_file(path) as file:
        if file.read(4) != b"\x89HDF":
            file.seek(0)
            content = _PROVENANCE | json.load(file)
            require_sparse_shape(tuple(content["shape"]), path)
            return kind.from_json(content)
    with hdf5_file(path) as root:
        require_sparse_shape(tuple(root.attrs["shape"].tolist()), path)
        for dataset in datasets(root).values():
            require_written(dataset, path)
        matrix = root["sample/matrix"]
        require_pointers(matrix["indptr"][:], len(matrix["data"]))
        if (
            indices := matrix["indices"][:]
        ).size and not 0 <= indices.min() <= indices.max() < root.attrs["shape"][0]:
            raise ValueError("an index is out of range")  # SciPy would crash the process
        return kind.from_hdf5(root)


def _annotations(records: Any) -> pd.DataFrame:
    """A lineage, which is a list, becomes one text. Numbers are mostly stored as text."""
    table = pd.DataFrame([dict(record or {}) for record in records or ()])
    cells = table.map(lambda cell: "; ".join(map(str, cell)) if isinstance(cell, list) else cell)
    return typed_cells(cells, NumberStyle())
