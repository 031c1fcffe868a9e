"""The solvers' states as a checkpoint holds them. The keys are part of its format."""

from typing import Any

from palm_dist.arrays import Array
from palm_dist.tensor.data.noise import ModeNoise, Noise
from palm_dist.tensor.solvers.driver import Goal, Progress, Run
from palm_dist.tensor.solvers.palm import Sweep
from palm_dist.tensor.solvers.quadratic import Secant
from palm_dist.tensor.solvers.surrogate import Round

Snapshot = dict[str, Any]
_NOISE_KEYS = ("s", "q", "c", "observations", "by slice", "tau", "degrees")


def of_run(run: Run, history: dict[str, list[float]]) -> Snapshot:
    return of_state(run.state) | {"stage": run.stage, "history": history}


def read_run(saved: Snapshot, goals: list[Goal]) -> tuple[Run, dict[str, list[float]]]:
    return Run(0, goals, read_state(saved), saved["stage"], has_begun=True), saved["history"]


def read_format_1_run(saved: Snapshot) -> tuple[Array, int]:
    """The point and the stage. The rest may belong to an objective whose defaults have changed."""
    return saved["state"]["standing"]["point"], saved["stage"]


def of_noise(noise: Noise) -> Snapshot:
    modes = [dict(zip(_NOISE_KEYS, mode, strict=True)) for mode in noise.modes]
    return {"modes": modes, "expected tau": noise.expected_tau}


def read_noise(saved: Snapshot) -> Noise:
    modes = [ModeNoise(*(mode[key] for key in _NOISE_KEYS)) for mode in saved["modes"]]
    return Noise(modes, saved["expected tau"])


def of_state(state: Round | Sweep) -> Snapshot:
    point, value, residual = state.progress
    common = {"point": point, "value": value, "residual": residual, "product": state.product}
    if isinstance(state, Round):
        return common | {
            "proposal": state.proposal,
            "secants": [[s.step, s.exact, s.approximate] for s in state.secants],
            "ill-conditioned": state.ill_conditioned,
            "lowest residual": state.lowest_residual,
            "idle passes": state.idle_passes,
        }
    return common | {
        "steps": state.steps,
        "residuals": state.residuals,
        "lengths": state.lengths,
        "first length": state.first_length,
        "mode": state.mode,
        "is exact": state.is_exact,
    }


def read_state(saved: Snapshot) -> Any:
    common = Progress(saved["point"], saved["value"], saved["residual"]), saved["product"]
    if "proposal" in saved:
        secants = [Secant(*secant) for secant in saved["secants"]]
        rest = (saved[key] for key in ("ill-conditioned", "lowest residual", "idle passes"))
        return Round(*common, saved["proposal"], secants, *rest)
    keys = ("steps", "residuals", "lengths", "first length", "mode", "is exact")
    return Sweep(*common, *(saved[key] for key in keys))
