"""The solver's progress as a checkpoint holds it. The keys are part of the checkpoint's format."""

from dataclasses import replace
from typing import Any

import numpy as np

from palm_dist.io.store.checkpoint import Checkpoint
from palm_dist.sqr.solver.problem import DerivativeRequest, Derivatives, Problem, Regressions
from palm_dist.sqr.solver.state import Solution, SolverState, TraceEntry

_BLOCK = ("nodes", "members", "values")
_STATE = ("loss", "variance", "h_ca_over_h_cc", "residual", "converged")
_DERIVATIVES = ("loss", "gradient", "hessians", "free", "correlations")


def save_states(checkpoint: Checkpoint, name: str, states: Any) -> None:
    if states[-1].converged.all():  # the others may get further with a larger `max_passes`
        checkpoint.save(
            name,
            [
                picked(state, _STATE)
                | {"block": picked(state.block, _BLOCK), "trace": np.array(state.trace)}
                for state in states
            ],
        )


def saved_states(checkpoint: Checkpoint, name: str, problem: Problem) -> Any:
    def restored(block: dict[str, Any], trace: Any, **ends: Any) -> SolverState:
        entries = [
            TraceEntry(objective, residual, int(count)) for objective, residual, count in trace
        ]
        return replace(
            SolverState.begin(problem, Regressions(**block, n_covariates=problem.n_covariates)),
            trace=entries,
            **ends,
        )

    saved = checkpoint.load(name)
    return saved and [restored(**state) for state in saved]


def save_answer(
    checkpoint: Checkpoint, name: str, request: DerivativeRequest, answer: Derivatives
) -> None:
    checkpoint.save(name, [picked(request.block, _BLOCK), picked(answer, _DERIVATIVES)])


def saved_answer(
    checkpoint: Checkpoint, name: str, request: DerivativeRequest
) -> Derivatives | None:
    """The recorded answer, if it was to the same request."""
    if (saved := checkpoint.load(name)) is None:
        return None
    block, answer = Regressions(**saved[0]), Derivatives(**saved[1])
    is_same = (
        np.array_equal(request.block.nodes, block.nodes)
        and np.array_equal(request.block.members, block.members)
        and np.array_equal(request.free, answer.free)
        and np.allclose(request.block.values, block.values, rtol=1e-12, atol=1e-12)
    )
    return answer if is_same else None


def format_1_start(checkpoint: Checkpoint, problem: Problem, cold: Solution) -> Solution:
    """`cold`, with each node as far as a checkpoint of format 1 had taken it."""
    if checkpoint.format_1_settings.get("family") != problem.family.name or problem.n_covariates:
        return cold
    names = [name for name in checkpoint.names() if name.startswith("regress-")]
    # Recorded passes in their order, and then the blocks that were finished.
    for name in sorted(names, key=lambda name: ("-pass-" not in name, len(name), name)):
        if (saved := checkpoint.load_format_1(name)) is not None:
            fields = saved[0] if "-pass-" in name else saved[0]["block"]
            block = Regressions(*(fields[key] for key in _BLOCK))
            usable = np.isfinite(saved[-1]["loss"])
            cold = cold.updated([SolverState.begin(problem, block[usable])])
    return cold


def picked(record: object, keys: tuple[str, ...]) -> dict[str, Any]:
    return {key: getattr(record, key) for key in keys}
