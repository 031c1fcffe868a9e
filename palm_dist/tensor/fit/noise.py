"""The noise stage of a fit: the gradient's noise, measured at a pilot fit.

The passes that measure are also the surrogate solver's first ones, so they cost little.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from palm_dist.arrays import Array
from palm_dist.progress import timeline
from palm_dist.tensor.data.noise import Noise
from palm_dist.tensor.data.problem import Problem
from palm_dist.tensor.long_modes.solvers.proximal import WorkingIterate
from palm_dist.tensor.solvers.barriers import LogDeterminant
from palm_dist.tensor.solvers.driver import Goal, Run
from palm_dist.tensor.solvers.objective import Objective
from palm_dist.tensor.solvers.surrogate import Round

# A pilot is solved to this share of its α, whatever `tol` is, or rounding would choose the noise.
PILOT_TOL = 0.02
# A pilot whose levels prove too low by this factor has chance edges, which hide part of the noise:
# over 1% of it, unless each slice has this many independent observations for each other slice.
SETTLED, AMPLE_OBSERVATIONS = 1.25, 100
# Where chance alone gives correlations this strong, the samples are too few to show an edge.
STRONG_CORRELATION = 0.5


class Measurement(NamedTuple):
    """The `noise` at a `pilot`, which was fitted for the `assumed` noise; and Q there."""

    noise: Noise
    assumed: Noise
    pilot: Round | WorkingIterate
    product: Array

    @property
    def point(self) -> Array:
        return _point_of(self.pilot)

    def start(self, data: Problem, objective: Objective, run: Run) -> None:
        """Let `run` go on from the pilot, if that was for this `objective`."""
        if data.warm_start is not None and _is_default(objective):
            run.state = data.warm_start
        else:
            data.resume(run, _pilot_goal(data, objective, self.assumed).objective, *self[2:])


def default_objective(data: Problem) -> Objective:
    """Its α are still to be set by `at_noise`, as are those of any objective that has none."""
    return Objective(data.packing, LogDeterminant, data.data_term(0), [])


def at_noise(data: Problem, objective: Objective, noise: Noise, multiple: float = 1.0) -> Objective:
    """Unless it has its own α, each pair gets this `multiple` of what chance can give it."""
    if objective.alphas:
        return objective
    alphas = (multiple * noise.alphas).tolist()
    return replace(objective, alphas=alphas, pair_scales=data.pair_scales(noise))


def measurements(data: Problem, objective: Objective) -> Iterator[Measurement]:
    """One; and a better one, if the first shows that its pilot's thresholds were too low."""

    def measured(last: Measurement | None) -> Measurement:
        assumed = last.noise if last else data.assumed_noise().with_gaps(data.observed_shares)
        goal = _pilot_goal(data, objective, assumed)
        with timeline.stage(0.25):
            if last is None:
                pilot = data.first_pilot(goal)
            else:
                before = _pilot_goal(data, objective, last.assumed).objective
                pilot = data.next_pilot(before, goal, *last[2:])
        with timeline.stage(0.3):
            noise, product = data.measure(_point_of(pilot))
        return Measurement(noise.with_gaps(data.observed_shares), assumed, pilot, product)

    name = f"noise-{'given' if objective.alphas else 'auto'}-{objective.barrier is LogDeterminant}"
    yield (first := data.cached(name, Measurement, partial(measured, None)))
    if not objective.alphas and _was_overfitted(first.assumed, first.noise):
        yield data.cached(f"second-{name}", Measurement, partial(measured, first))


def measure_noise(data: Problem, objective: Objective) -> Measurement:
    return list(measurements(data, objective))[-1]


def effective_samples(data: Problem, noise: Noise) -> float:
    """How many independent samples would give as much noise, in the mean of the modes' logs."""
    inflation = noise.inflation[np.array(data.packing.sizes) > 1]
    typical = np.exp(np.log(inflation).mean()) if inflation.size else 1.0
    return float(data.passes.source.distinct_samples / typical)


def why_empty(data: Problem, noise: Noise, alphas: Array) -> str:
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


def _point_of(pilot: Round | WorkingIterate) -> Array:
    return pilot.progress.point if pilot.proposal is None else pilot.proposal


def _is_default(objective: Objective) -> bool:
    return not objective.alphas and objective.barrier is LogDeterminant


def _pilot_goal(data: Problem, objective: Objective, noise: Noise) -> Goal:
    pilot = at_noise(data, objective, noise).with_l1()
    return Goal(pilot, PILOT_TOL * (min(pilot.alphas) or noise.typical.min()))
