"""Small blocks of the Hessian, among a node and its neighbours, for the edges' standard errors."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp

from palm_dist.arrays import Array
from palm_dist.tensor.long_modes.barrier import SparseBarrier
from palm_dist.tensor.long_modes.passes.samples import Samples
from palm_dist.tensor.long_modes.working_set import WorkingSet

# The barrier's share of a standard error need be no closer.
ERROR = 1e-3


def row_hessians(
    refit: Any, chosen: Any, is_diagonal: bool, samples: Samples
) -> Callable[[int, Array], Array]:
    """For (mode, members): the Hessian in the row of each first member, among all of them."""
    graph = sp.csr_array(chosen != 0, dtype=np.float32)
    near = WorkingSet.of(samples.packing, graph @ graph)
    grams = np.zeros(len(near))
    if samples.power == 2:
        upper = np.flatnonzero(near.rows <= near.columns)
        grams[upper] = grams[near.mirror[upper]] = samples.gram(
            near.rows[upper], near.columns[upper]
        )
    barrier = SparseBarrier(refit.barrier.factors, near.by_mode, ERROR, samples.compute)
    functions = [
        np.array([spectrum.entries(values) for values in barrier.curvature_functions(k)])
        for k, spectrum in enumerate(barrier.spectra)
    ]

    def hessians(mode: int, members: Array) -> Array:
        nodes = members + samples.packing.nodes[mode].start
        places = near.places(nodes[:, :, np.newaxis], nodes[:, np.newaxis, :])
        blocks = functions[mode][:, places - near.slices[mode].start]
        curvature = np.einsum("fn,fnab->nab", blocks[:, :, 0, 0], blocks)
        if is_diagonal:  # only the node's own entry is in the barrier
            curvature[:, 1:, 1:] = 0
        return np.asarray(grams[places] + curvature)

    return hessians
