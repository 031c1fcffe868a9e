"""Gibbs chains as tasks, with the burn-in and thinning taken from a pilot run."""

import math
import warnings
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from palm_dist.arrays import Array
from palm_dist.engine.runner import Runner
from palm_dist.progress.events import counting
from palm_dist.sqr.distribution import budget
from palm_dist.sqr.distribution.gibbs import independent_draws, run_chain
from palm_dist.sqr.distribution.joint import Joint

PILOT_CHAINS, BATCHES = 8, 8
MIXED = 1.1
UPDATES_PER_TASK = 3e6


class Mixing(NamedTuple):
    """What a pilot run of Gibbs chains from scattered starts has shown, for the worst variable.

    Attributes
    ----------
    r_hat
        Split R̂ over eighths of the chains: 1 if every stretch has the same mean. It is taken
        for each variable and for their standardised sum.
    autocorrelation_time
        The sweeps that make one independent draw.
    burn_in
        The sweeps that the pilot discarded before it measured these.
    """

    r_hat: float
    autocorrelation_time: float
    burn_in: int

    @property
    def mixed(self) -> bool:
        return self.r_hat < MIXED

    @property
    def thinning(self) -> int:
        return math.ceil(self.autocorrelation_time)


def measure_mixing(runner: Runner, joint: Joint, base: Joint, seed: int) -> Mixing:
    """Lengthen the pilot until its chains agree, or its budget is spent."""
    nodes = np.flatnonzero(joint.linked)
    if not len(nodes):
        return Mixing(1.0, 1.0, 0)
    models = runner.share((joint[nodes], base[nodes]))
    per_length = 2 * BATCHES * PILOT_CHAINS  # sweeps, for each of a batch
    longest = budget.affordable_sweeps(joint) // per_length
    length = 16
    while True:
        counter = counting(f"Burn-in, {2 * BATCHES * length:,} sweeps", "chain", PILOT_CHAINS)
        chains = runner.map(
            "pilot", _pilot, range(PILOT_CHAINS), models, length, seed, on_result=counter
        )
        means, variances = np.concatenate(chains, axis=1)
        between, within = means.var(axis=0, ddof=1), variances.mean(axis=0)
        varies = between > 0
        ratio = float(np.max(between[varies] / np.maximum(within[varies], 1e-300), initial=0.0))
        time = max(length * ratio / (1 + ratio), 1.0)
        mixing = Mixing(math.sqrt(1 + ratio), time, BATCHES * length)
        if mixing.mixed or length >= longest:
            return mixing
        before, length = length, math.ceil(min(length * min(max(2, 6 * ratio), 8), longest))
        if before <= budget.MOST_UPDATES / 2 / (per_length * len(nodes)) < length:
            warnings.warn(
                f"The Gibbs chains mix slowly (R̂ is {mixing.r_hat:.3g} so far), so sampling may "
                f"take minutes. {budget.USE_COPULA}",
                ConvergenceWarning,
                stacklevel=3,
            )


def draw_samples(
    runner: Runner,
    joint: Joint,
    base: Joint,
    n: int,
    burn_in: int,
    thinning: int,
    seed: int,
    design: Array | None = None,
) -> Array:
    """n rows of x, each under its row of `design` (n, q) if there is one.

    How they are dealt to chains follows the model and n, never the workers.
    """
    sweeps_per_chain = max(4 * burn_in, UPDATES_PER_TASK / len(joint.theta))
    n_chains = min(n, max(PILOT_CHAINS, int(n * thinning / sweeps_per_chain)))
    design = np.empty((n, 0)) if design is None else design
    chains = [(k, design[k * n // n_chains : (k + 1) * n // n_chains]) for k in range(n_chains)]
    parts = runner.map(
        "gibbs",
        _chain,
        chains,
        *(runner.share((joint, base)), burn_in, thinning, seed),
        on_result=counting("Sampling", "chain", n_chains),
    )
    return np.concatenate(parts)


def _pilot(chain: int, models: tuple[Joint, Joint], length: int, seed: int) -> Array:
    """The mean and variance of each variable, and of their sum, in each batch after the burn-in."""
    joint, base = models
    family, rng = joint.family, np.random.default_rng([seed, 0, length, chain])
    moments = family.moments(base.diagonal, base.theta)
    std = np.sqrt(np.maximum(moments.variance, 1e-6 * family.discrete))
    z = independent_draws(base, 1, rng)[0]
    if chain < 2:  # two chains start with every variable low, or high, together
        level = np.full(len(z), (0.1, 0.9)[chain])
        z = family.root(family.quantile(base.diagonal, base.theta, level))
    run_chain(joint, z, 1, BATCHES * length, rng)
    summary = np.empty((2, BATCHES, len(z) + 1))
    for batch in range(BATCHES):
        states = run_chain(joint, z, length, 1, rng)
        states = np.column_stack([states, states @ (1 / std)])
        summary[:, batch] = states.mean(axis=0), states.var(axis=0)
    return summary


def _chain(
    chain: tuple[int, Array], models: tuple[Joint, Joint], burn_in: int, thinning: int, seed: int
) -> Array:
    (index, design), (joint, base) = chain, models
    n_rows, rng = len(design), np.random.default_rng([seed, 1, index])
    if design.size:
        state = independent_draws(base, 1, rng)[0]
        run_chain(joint, state, 1, burn_in, rng, design[:1])
        return joint.family.unroot(run_chain(joint, state, n_rows, thinning, rng, design))
    linked = np.flatnonzero(joint.linked)
    z = np.empty((n_rows, len(joint.theta)))
    if len(isolated := np.flatnonzero(~joint.linked)):
        z[:, isolated] = independent_draws(joint[isolated], n_rows, rng)
    if len(linked):
        joint, state = joint[linked], independent_draws(base[linked], 1, rng)[0]
        run_chain(joint, state, 1, burn_in, rng)
        z[:, linked] = run_chain(joint, state, n_rows, thinning, rng)
    return joint.family.unroot(z)
