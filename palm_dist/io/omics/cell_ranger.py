"""Cell Ranger's features × barcodes: a Matrix Market file with two lists beside it, or HDF5."""

import posixpath
import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from palm_dist.arrays import Array
from palm_dist.errors import InputError
from palm_dist.io.arrays.hdf5 import hdf5_file, hdf5_region, read_column, read_columns
from palm_dist.io.formats import compression_of
from palm_dist.io.options import choose_layer, choose_variable
from palm_dist.io.paths import absolute, exists, is_url, names_in, open_file
from palm_dist.io.source import Axis, Source
from palm_dist.io.sparse.matrix_market import matrix_market_pieces
from palm_dist.io.sparse.pieces import Pieces, StoredCompressed, sparse_source

_GENES = "Gene Expression"


def matrix_market_source(path: str, variable: str | None, in_pieces: bool) -> Source:
    """With the names of its features and barcodes, if they are there."""
    pieces = matrix_market_pieces(path)
    features = _beside(path, pieces.shape, "features", "genes")
    barcodes = _beside(path, pieces.shape, "barcodes")
    if features is None and barcodes is None and variable is None:
        return sparse_source(pieces, path, in_pieces)
    lengths = [None if found is None else len(found) for found in (features, barcodes)]
    if not _fits(lengths, pieces.shape) and not _fits(lengths, pieces.shape[::-1]):
        raise InputError(
            f"{path} is {pieces.shape[0]:,} × {pieces.shape[1]:,}, but the files beside it list "
            f"{lengths[0] or 'no'} features and {lengths[1] or 'no'} barcodes."
        )
    if features is not None:
        features = features.rename(columns=dict(enumerate(["id", "name", "feature_type"])))
    labels = None if barcodes is None else barcodes[0].to_numpy(object)
    cell_axis = int(_fits(lengths, pieces.shape))
    return _source(pieces, cell_axis, features, labels, variable, path, in_pieces)


def matrix_groups(root: Any) -> list[str]:
    """`matrix`, or one for each genome before version 3. Any other HDF5 file has none."""
    return [name for name in root if hasattr(root[name], "keys") and "barcodes" in root[name]]


def cell_ranger_hdf5_source(path: str, variable: str | None, in_pieces: bool) -> Source:
    with hdf5_file(path) as root:
        if "matrix" in root:
            group = root["matrix"]
        else:
            group, variable = root[choose_variable(matrix_groups(root), variable, path)], None
        shape = tuple(group["shape"][:].tolist())
        barcodes = read_column(group["barcodes"], path)
        if "features" in group:
            features = read_columns(group["features"], shape[0], path)
        else:
            features = read_columns(group, shape[0], path)[["genes", "gene_names"]]
            features.columns = ["id", "name"]
        if (len(features), len(barcodes)) != shape:
            raise ValueError(f"its features and barcodes do not fit its shape, {shape}")
        data, indices = (hdf5_region(path, group[part]) for part in ("data", "indices"))
        pointers = read_column(group["indptr"], path)
    pieces = StoredCompressed("csc", shape, data, indices, pointers).pieces()
    return _source(pieces, 1, features, barcodes, variable, path, in_pieces)


def _source(
    pieces: Pieces,
    cell_axis: int,
    features: pd.DataFrame | None,
    barcodes: Array | None,
    variable: str | None,
    path: str,
    in_pieces: bool,
) -> Source:
    """`variable` is a type of feature: antibodies and multiplexing tags are no genes."""
    features = pd.DataFrame() if features is None else features
    types = features.get("feature_type", pd.Series(_GENES, range(pieces.shape[1 - cell_axis])))
    chosen, notes = choose_layer(list(types.unique()), _GENES, variable, path)
    if not (is_chosen := (types == chosen).to_numpy()).all():
        pieces = pieces.take(np.flatnonzero(is_chosen), 1 - cell_axis)
        features = features[is_chosen].reset_index(drop=True)
    names = next(
        (features[key].to_numpy(object) for key in ("name", "id") if key in features), None
    )
    genes = Axis(pieces.shape[1 - cell_axis], "gene", names)
    cells = Axis(pieces.shape[cell_axis], "barcode", barcodes)
    return replace(
        sparse_source(pieces, path, in_pieces),
        array_axes=(genes, cells) if cell_axis else (cells, genes),
        notes=notes,
        annotations={"gene": features.copy},
        usual_sample_axis=cell_axis,
    )


def _fits(lengths: list[int | None], shape: tuple[int, ...]) -> bool:
    return all(length in (None, size) for length, size in zip(lengths, shape, strict=True))


def _beside(path: str, shape: tuple[int, ...], *kinds: str) -> pd.DataFrame | None:
    """The list with the matrix's own prefix or, as in GEO, the only one, if its length fits."""
    folder, own = posixpath.split(absolute(path))
    prefix, found, _ = own.rpartition("matrix.mtx")
    for name in (f"{prefix}{kind}.tsv{end}" for kind in kinds for end in ("", ".gz") if found):
        if exists(f"{folder}/{name}"):
            return _read_list(f"{folder}/{name}")
    pattern = rf".*({'|'.join(kinds)})\.tsv(\.gz)?"
    names = (
        [] if is_url(path) else [name for name in names_in(folder) if re.fullmatch(pattern, name)]
    )
    if len(names) == 1 and len(only := _read_list(f"{folder}/{names[0]}")) in shape:
        return only
    return None


def _read_list(path: str) -> pd.DataFrame:
    with open_file(path, compression=compression_of(path)) as file:
        return pd.read_csv(file, sep="\t", header=None, dtype=str, na_filter=False)
