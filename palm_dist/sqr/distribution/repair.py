"""The one repair of an unstable joint: one that cannot be normalised, or that leaves the data."""

from abc import ABC, abstractmethod

import numpy as np

from palm_dist.arrays import Array

CAP_STEP, CAP_STEPS = 0.25, 2  # in Φ_ss; lower by more than 0.5, a node fits its column poorly
SHRINK_STEP, MOST_STEPS = 0.9, 64  # after which a thousandth is left


class Repair(ABC):
    """A joint as it is being changed. Sets of nodes are masks, (p,)."""

    @abstractmethod
    def find_unstable(self) -> Array: ...

    @abstractmethod
    def lower_diagonal(self, nodes: Array) -> None:
        """By one step, with the nodes' means kept to first order."""

    @abstractmethod
    def shrink(self, nodes: Array, factor: float) -> Array:
        """Scale the edges that hold `nodes` far out. It says which nodes that changed."""

    @abstractmethod
    def refit(self, nodes: Array) -> None:
        """Make up for a change to `nodes`, as far as their own parameters can."""

    def restore(self, most_cuts: int, may_shrink: bool = True, extra_steps: int = 0) -> bool:
        """Lower the diagonal of unstable nodes; only if that fails, shrink their edges.

        The first costs little likelihood while the cut is small, and leaves the edges as they are.
        Many steps share one refit, before which come `extra_steps` more. Returns whether the joint
        is now stable.
        """
        far = self.find_unstable()
        cuts, shrinks = np.zeros(len(far), int), iter(range(MOST_STEPS * may_shrink))

        def step(far: Array) -> Array:
            if (cut := far & (cuts < most_cuts)).any():
                cuts[cut] += 1
                self.lower_diagonal(cut)
                return np.asarray(cut)
            if next(shrinks, None) is None:
                return np.zeros_like(far)
            return self.shrink(far, SHRINK_STEP)

        while far.any():
            stale = np.zeros_like(far)
            while far.any():
                if not (changed := step(last := far)).any():
                    return False
                stale, far = stale | changed, self.find_unstable()
            for _ in range(extra_steps):
                stale |= step(last)
            self.refit(stale)
            far = self.find_unstable()
        return True
