"""Choose, by cost, between dense factors, held samples and slabs. The optimum is the same."""

import math

import numpy as np

from palm_dist.engine.runner import Runner
from palm_dist.io.source import Source
from palm_dist.tensor.data.problem import Problem
from palm_dist.tensor.dense.problem import dense_memory
from palm_dist.tensor.long_modes.passes.held import held_memory
from palm_dist.tensor.long_modes.passes.plan import Plan
from palm_dist.tensor.long_modes.problem import HELD, STORED
from palm_dist.tensor.long_modes.spectra import LONG_MODE, NEVER_DENSE

# Below so many standard deviations of the noise, α lets in too many pairs for sparsity to pay.
SPARSE_ALPHA = 2.0
# Held samples may take this share of a worker: dask spills at 0.6, and the libraries need room.
HELD_SHARE = 0.5


def cheapest_problem(
    dense: type[Problem],
    source: Source,
    runner: Runner,
    subsets: int,
    alphas: list[float],
) -> type[Problem]:
    """`dense`, or its counterpart on working sets. If none fits, the one that comes nearest."""
    sizes, memory = source.shape[1:], runner.worker_memory
    for_dense, for_held = max(dense_memory(source, subsets)), held_memory(source, subsets)
    can_hold, can_cut = for_held <= HELD_SHARE * memory, Plan.least_memory(source) <= memory
    if for_dense <= memory:
        deviation = math.sqrt(max(sizes) / math.prod(source.shape))
        is_sparse = not alphas or alphas[np.argmax(sizes)] >= SPARSE_ALPHA * deviation
        is_dense = not (max(sizes) >= LONG_MODE and is_sparse and can_hold)
    else:
        is_dense = not can_cut and for_dense <= for_held and max(sizes) <= NEVER_DENSE
    if is_dense:
        return dense
    is_plain = source.window is None and "design" not in source.aligned
    is_held = can_hold or not can_cut or (for_held <= memory and not is_plain)
    return (HELD if is_held else STORED)[dense.power]
