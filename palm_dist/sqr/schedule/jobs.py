"""Work on one block of nodes, which either shape of task graph can run."""

from collections.abc import Callable
from typing import Any

from palm_dist.io.store.checkpoint import Checkpoint
from palm_dist.sqr.solver.problem import Asking, Regressions, Result
from palm_dist.sqr.solver.prox_newton import NodeSolver
from palm_dist.sqr.solver.state import Round, Search

TITLE = "SQR fit"

Job = Callable[[NodeSolver], Asking[Result]]


def saved_searches(checkpoint: Checkpoint, name: str) -> Any:
    return checkpoint.load(name, (Search, Regressions, Round))


def save_searches(checkpoint: Checkpoint, name: str, searches: Any) -> None:
    if searches[-1].converged.all():  # the others may get further with a larger `max_passes`
        checkpoint.save(name, searches)
