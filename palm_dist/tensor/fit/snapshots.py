"""The solvers' states as a checkpoint holds them. The keys are part of its format."""

from typing import Any

import scipy.sparse as sp

from palm_dist.arrays import Array
from palm_dist.tensor.data.noise import ModeNoise, Noise
from palm_dist.tensor.long_modes.solvers.proximal import WorkingIterate
from palm_dist.tensor.solvers.driver import Goal, Progress, Run
from palm_dist.tensor.solvers.palm import Sweep
from palm_dist.tensor.solvers.quadratic import Secant
from palm_dist.tensor.solvers.surrogate import Round

Snapshot = dict[str, Any]
_NOISE_KEYS = ("s", "q", "c", "observations", "by slice", "tau", "degrees")


def of_run(run: Run, history: dict[str, list[float]]) -> Snapshot:
    return of_state(run.state) | {"stage": run.stage, "history": history}


def read_run(saved: Snapshot, goals: list[Goal]) -> tuple[Run, dict[str, list[float]]]:
    state = read_state(saved)
    has_begun = not isinstance(state, WorkingIterate)  # whose working set a scan finds again
    return Run(0, goals, state, saved["stage"], has_begun), saved["history"]


def read_format_1_run(saved: Snapshot) -> tuple[Array, int]:
    """The point and the stage. The rest may belong to an objective whose defaults have changed."""
    return saved["state"]["standing"]["point"], saved["stage"]


def of_noise(noise: Noise) -> Snapshot:
    modes = [dict(zip(_NOISE_KEYS, mode, strict=True)) for mode in noise.modes]
    return {"modes": modes, "expected tau": noise.expected_tau}


def read_noise(saved: Snapshot) -> Noise:
    modes = [ModeNoise(*(mode[key] for key in _NOISE_KEYS)) for mode in saved["modes"]]
    return Noise(modes, saved["expected tau"])


def of_matrix(matrix: Any) -> Any:
    if not sp.issparse(matrix):
        return matrix
    return {"values": matrix.data, "columns": matrix.indices, "starts": matrix.indptr}


def read_matrix(saved: Any) -> Any:
    if not isinstance(saved, dict):
        return saved
    size = len(saved["starts"]) - 1
    return sp.csr_array((saved["values"], saved["columns"], saved["starts"]), (size, size))


def of_state(state: Round | Sweep | WorkingIterate) -> Snapshot:
    point, value, residual = state.progress
    if isinstance(state, WorkingIterate):
        return {"sparse point": of_matrix(point), "value": value, "residual": residual}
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
    if "sparse point" in saved:
        point = read_matrix(saved["sparse point"])
        return WorkingIterate(Progress(point, saved["value"], saved["residual"]))
    common = Progress(saved["point"], saved["value"], saved["residual"]), saved["product"]
    if "proposal" in saved:
        secants = [Secant(*secant) for secant in saved["secants"]]
        rest = (saved[key] for key in ("ill-conditioned", "lowest residual", "idle passes"))
        return Round(*common, saved["proposal"], secants, *rest)
    keys = ("steps", "residuals", "lengths", "first length", "mode", "is exact")
    return Sweep(*common, *(saved[key] for key in keys))
