"""The protocol through which a table model answers, whatever its family and order."""

from collections.abc import Callable
from typing import Any, Protocol

from numpy.typing import ArrayLike

from palm_dist.arrays import Array
from palm_dist.engine.passes import Passes
from palm_dist.engine.runner import Runner
from palm_dist.engine.slabs import Slab
from palm_dist.sqr.distribution.conditionals import RadialConditional
from palm_dist.sqr.distribution.joint import Joint
from palm_dist.sqr.distribution.log_partition import LogPartition
from palm_dist.sqr.distribution.sampling import Mixing
from palm_dist.sqr.table.gaps import Imputer


class Distribution(Protocol):
    """The slabs of `passes` carry their design. `TableModel` describes each question."""

    @property
    def joint(self) -> Joint:
        """The one that is sampled, scored and conditioned."""

    @property
    def best_estimate(self) -> LogPartition | None:
        """Of the log-partitions found so far, less the joint's offset."""

    def sample(
        self, runner: Runner, design: Array, seed: int, burn_in: int | None, thinning: int | None
    ) -> Array:
        """A row for each of `design` (n, q)."""

    def mixing(self, runner: Runner, seed: int) -> Mixing: ...

    def log_partition(self, seed: int, tol: float, max_updates: float) -> LogPartition: ...

    def log_density(self, passes: Passes) -> Array: ...

    def gain(self, passes: Passes) -> Array:
        """Each row's log-density, less that under the independent model."""

    def pseudo_log_density(self, passes: Passes) -> float:
        """Its mean over the rows."""

    def conditional(self, passes: Passes, node: int) -> Any: ...

    def radial_conditional(self, direction: ArrayLike) -> RadialConditional: ...

    def imputer(self) -> Imputer: ...

    def residuals(self) -> Callable[[Slab], Array]:
        """A function that takes each value less what the rest of its row predicts."""
