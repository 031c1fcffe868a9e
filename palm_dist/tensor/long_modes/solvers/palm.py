"""SG-PALM on working sets. An update costs the samples' entries times the edges of a node."""

import functools
from dataclasses import dataclass, replace

import numpy as np

from palm_dist.tensor.long_modes.passes.samples import Samples
from palm_dist.tensor.long_modes.solvers.proximal import WorkingIterate, WorkingSetSolver, moved
from palm_dist.tensor.solvers.driver import Goal
from palm_dist.tensor.solvers.palm import proximal_update

# Plain gradient steps can take this long to make clear progress.
PATIENCE = 1000


@dataclass(frozen=True)
class SparsePalmSolver(WorkingSetSolver):
    def _stepped(self, samples: Samples, goal: Goal, state: WorkingIterate) -> WorkingIterate:
        working, mode = state.current.objective.packing, len(state.mode_lengths)
        product = functools.partial(samples.product, working, mode=mode)
        following, _, length = proximal_update(state.current, mode, state.length, product)
        lengths = (*state.mode_lengths, length)
        if len(lengths) == len(working.sizes):
            first = min(lengths) if min(lengths) < np.inf else state.length
            state, lengths = replace(state, length=first), ()
        return moved(replace(state, mode_lengths=lengths), following, goal, PATIENCE)
