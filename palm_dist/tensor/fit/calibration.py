"""A pilot fit at which the noise is measured, and the penalty that follows from it.

The passes that measure are also the surrogate solver's first ones, so they cost little.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from palm_dist.arrays import Array
from palm_dist.errors import InputError
from palm_dist.io.store.checkpoint import Checkpoint
from palm_dist.progress import timeline
from palm_dist.tensor.data.noise import Noise
from palm_dist.tensor.data.passes import TensorData
from palm_dist.tensor.fit import snapshots
from palm_dist.tensor.fit.forms import form_of
from palm_dist.tensor.long_modes.solvers.proximal import WorkingIterate
from palm_dist.tensor.solvers.driver import Goal
from palm_dist.tensor.solvers.objective import Objective
from palm_dist.tensor.solvers.surrogate import Round

# A pilot whose levels prove too low by this factor has chance edges, which hide part of the noise:
# over 1% of it, unless each slice has this many independent observations for each other slice.
SETTLED, AMPLE_OBSERVATIONS = 1.25, 100
MOST_MEASUREMENTS = 2
# Where chance alone gives correlations this strong, the samples are too few to show an edge.
STRONG_CORRELATION = 0.5


class Calibration(NamedTuple):
    """The objective to minimise, the noise, and the solver's state on that objective with ℓ1."""

    objective: Objective
    noise: Noise
    pilot: Round | WorkingIterate


def calibrate(
    data: TensorData,
    objective: Objective,
    is_auto: bool,
    tol: float,
    max_passes: float,
    checkpoint: Checkpoint,
) -> Calibration:
    """With `is_auto`, the α of `objective` give way to each pair's chance level."""

    def at(noise: Noise) -> Objective:
        if not is_auto:
            return objective
        return replace(objective, alphas=noise.alphas.tolist(), pair_scales=data.pair_scales(noise))

    form = form_of(data)
    if saved := checkpoint.load("noise"):
        noise, pilot = snapshots.read_noise(saved), snapshots.read_state(saved)
        remaining, data.passes.count = saved["measurements left"], saved["passes"]
    else:
        noise, remaining = data.assumed_noise().with_gaps(data.observed_shares), MOST_MEASUREMENTS
        with timeline.stage(0.25):
            (pilot,) = data.each(form.first_pilot, [(0, at(noise).with_l1(), tol)])
    while remaining and data.passes.count < max_passes:
        before = noise
        with timeline.stage(0.7):
            noise, product = data.measure(
                pilot.progress.point if pilot.proposal is None else pilot.proposal
            )
        noise = noise.with_gaps(data.observed_shares)
        job = (0, at(before).with_l1(), Goal(at(noise).with_l1(), tol), pilot, product)
        remaining = remaining - 1 if is_auto and _was_overfitted(before, noise) else 0
        if remaining or form.is_dense:  # a dense pilot proposes the fit's first step
            (pilot,) = data.each(form.next_pilot, [job])
        if checkpoint.path is not None:
            counts = {"measurements left": remaining, "passes": data.passes.count}
            checkpoint.save("noise", snapshots.of_noise(noise) | snapshots.of_state(pilot) | counts)
    return Calibration(at(noise), noise, pilot)


def given_alphas(alpha: Any, modes: int) -> Array | None:
    """`alpha` as one value per mode; None for "auto"."""
    if isinstance(alpha, str) and alpha == "auto":
        return None
    values = np.asarray(alpha)
    is_valid = values.dtype.kind in "iuf" and values.shape in [(), (modes,)]
    if not (is_valid and np.all((values >= 0) & (values < np.inf))):
        raise InputError(
            f"alpha must be 'auto', a number from 0, or one for each of the {modes} modes; "
            f"got {alpha!r}."
        )
    return np.full(modes, values, dtype=np.float64)


def effective_samples(data: TensorData, noise: Noise) -> float:
    """How many independent samples would give as much noise, in the mean of the modes' logs."""
    inflation = noise.inflation[np.array(data.packing.sizes) > 1]
    typical = np.exp(np.log(inflation).mean()) if inflation.size else 1.0
    return float(data.passes.source.distinct_samples / typical)


def why_empty(data: TensorData, noise: Noise, alphas: Array) -> str:
    """The reason for a graph with no edge."""
    has_pairs = np.array(data.packing.sizes) > 1
    if not has_pairs.any():
        return "The graph is empty: no mode has two slices."
    if (alphas > SETTLED * noise.alphas)[has_pairs].all():
        levels = ", ".join(f"{level:.2g}" for level in noise.alphas)
        return f"The graph is empty at this alpha, which is above the noise ({levels})."
    observations = data.distinct_degrees * np.array(data.packing.fibres) / noise.inflation
    chance = (noise.quantiles / np.sqrt(observations))[has_pairs].min()
    if chance > STRONG_CORRELATION:
        return (
            "The graph is empty: there are too few independent samples. Chance alone gives "
            f"correlations of {min(chance, 1.0):.2g}."
        )
    return (
        "The graph is empty: nothing stands above the noise. Correlations of about "
        f"{chance:.2g} would have shown."
    )


def _was_overfitted(assumed: Noise, measured: Noise) -> bool:
    per_slice = np.array([mode.observations / len(mode.s) for mode in measured.modes])
    are_few = per_slice / measured.inflation < AMPLE_OBSERVATIONS
    return bool(np.any(are_few & (measured.typical > SETTLED * assumed.typical)))
