"""Open a loom file: an HDF5 matrix of genes × cells, with layers and a table for each axis."""

import pandas as pd

from palm_dist.io.arrays.hdf5 import hdf5_file, hdf5_region, read_columns
from palm_dist.io.arrays.memory import read_if_small
from palm_dist.io.options import choose_layer
from palm_dist.io.source import Axis, Source

# The specification's names for the labels, and then those that scanpy and Seurat write.
_GENE_LABELS = ("Gene", "var_names", "gene_names", "Accession")
_CELL_LABELS = ("CellID", "obs_names", "cell_names")


def loom_source(path: str, variable: str | None) -> Source:
    with hdf5_file(path) as root:
        layers = {"matrix": root["matrix"], **root.get("layers", {})}
        chosen, notes = choose_layer(list(layers), "matrix", variable, path)
        region = hdf5_region(path, layers[chosen])
        genes = read_columns(root["row_attrs"], region.shape[0], path)
        cells = read_columns(root["col_attrs"], region.shape[1], path)
    axes = (
        _axis(region.shape[0], "gene", genes, _GENE_LABELS),
        _axis(region.shape[1], "cell", cells, _CELL_LABELS),
    )
    annotations = {axes[0].name: genes.copy, axes[1].name: cells.copy}
    return read_if_small(
        Source(region, axes, notes=notes, annotations=annotations, usual_sample_axis=1)
    )


def _axis(size: int, name: str, table: pd.DataFrame, keys: tuple[str, ...]) -> Axis:
    return Axis(size, name, next((table[key].to_numpy() for key in keys if key in table), None))
