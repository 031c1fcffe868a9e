"""The solver's progress as a checkpoint holds it."""

import re
from typing import Any

import numpy as np

from palm_dist.io.store.checkpoint import Checkpoint
from palm_dist.sqr.solver.problem import (
    NODE_TERMS,
    DerivativeRequest,
    Derivatives,
    Problem,
    Regressions,
)
from palm_dist.sqr.solver.state import Solution, SolverState


def save_states(checkpoint: Checkpoint, name: str, states: Any) -> None:
    if states[-1].converged.all():  # the others may get further with a larger `max_passes`
        checkpoint.save(name, states)


def saved_answer(
    checkpoint: Checkpoint, name: str, request: DerivativeRequest
) -> Derivatives | None:
    """The recorded answer, if it was to the same request."""
    if (saved := checkpoint.load(name, tuple[Regressions, Derivatives])) is None:
        return None
    block, answer = saved
    is_same = (
        np.array_equal(request.block.nodes, block.nodes)
        and np.array_equal(request.block.members, block.members)
        and np.array_equal(request.free, answer.free)
        and np.allclose(request.block.values, block.values, rtol=1e-12, atol=1e-12)
    )
    return answer if is_same else None


def warm_start(checkpoint: Checkpoint, problem: Problem, cold: Solution) -> Solution:
    """`cold`, with each node as far as a checkpoint of an earlier format had taken it."""
    if checkpoint.earlier_settings.get("family") not in ("auto", "copula", problem.family.name):
        return cold
    saved = dict(checkpoint.earlier(re.compile("(cycles-)?(regress|solve)-").match))
    warm = cold
    # Recorded passes in their order, and then the blocks that were finished.
    for name in sorted(saved, key=lambda name: ("-pass-" not in name, len(name), name)):
        fields = saved[name][0] if "-pass-" in name else saved[name][0]["block"]
        nodes, members, values = (fields[key] for key in ("nodes", "members", "values"))
        # Its design may have been another, so the covariates' effects start cold.
        first = int((members[:1] >= len(cold.node_terms)).sum())
        own = cold.block(nodes)
        parts = values[:, :NODE_TERMS], own.values[:, NODE_TERMS:], values[:, NODE_TERMS + first :]
        members = np.hstack([own.members, members[:, first:]])
        block = Regressions(nodes, members, np.hstack(parts), own.n_covariates)
        start = SolverState.begin(problem, block[np.isfinite(saved[name][-1]["loss"])])
        warm = warm.updated([start])
    return warm
