"""The joint's log-partition A(θ, Φ), by annealed importance sampling."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from palm_dist.arrays import Array
from palm_dist.engine.runner import Runner
from palm_dist.progress.events import counting
from palm_dist.sqr.distribution import budget
from palm_dist.sqr.distribution.gibbs import annealed_log_weights
from palm_dist.sqr.distribution.joint import Joint

TOL = 0.05
MAX_UPDATES = 2e9  # a wide joint needs as many steps as a narrow one
CHAINS = 512
FIRST_UPDATES = 2e6
UPDATES_PER_TASK = 4e6
LEAST_EFFECTIVE = 0.4  # with fewer effective chains than this share, the error bar is not trusted


class LogPartition(NamedTuple):
    """An estimate of A(θ, Φ).

    Attributes
    ----------
    value, stderr
        The estimate and its standard error, which is 0 where the value is exact.
    effective_sample_size
        How many equally weighted chains the annealed ones are worth; inf if the value is exact.
    n_steps
        The Gibbs sweeps of each chain.
    converged
        Whether the error is as small as was asked, and the weights even enough to trust it.
    """

    value: float
    stderr: float = 0.0
    effective_sample_size: float = math.inf
    n_steps: int = 0
    converged: bool = True

    def __float__(self) -> float:
        return self.value


def affordable_updates(joint: Joint, tol: float) -> float:
    """The default budget of one run. An error is as small as the root of the work allows."""
    sweeps = budget.MOST_SWEEPS * max(TOL / tol, 1) ** 2
    return float(min(sweeps * joint.linked.sum(), MAX_UPDATES))


def anneal(
    runner: Runner, joint: Joint, base: Joint, tol: float, max_updates: float, seed: int
) -> LogPartition:
    """Anneal the linked nodes from the edgeless `base`, with more effort until `tol` is met."""
    nodes = np.flatnonzero(joint.linked)
    known = np.where(joint.linked, base.node_log_partitions(), joint.node_log_partitions()).sum()
    models = runner.share((joint[nodes], base[nodes]))
    n_chains = CHAINS
    affordable = max(2, int(max_updates / (n_chains * len(nodes))))
    n_steps = min(max(16, int(FIRST_UPDATES / (n_chains * len(nodes)))), affordable)
    while True:
        log_weights = _run_chains(runner, models, len(nodes), n_chains, n_steps, seed)
        weights = np.exp(log_weights - log_weights.max())
        effective = float(weights.sum() ** 2 / (weights @ weights))
        stderr = math.sqrt(max(n_chains / effective - 1, 0) / (n_chains - 1))
        converged = stderr <= tol and effective >= LEAST_EFFECTIVE * n_chains
        if converged or n_steps >= affordable:
            if effective < 0.1 * n_chains:  # a few chains carry the mean; all show the spread
                stderr = max(stderr, float(log_weights.std()))
            value = float(known + logsumexp(log_weights) - math.log(n_chains))
            return LogPartition(value, stderr, effective, n_steps, converged)
        # The variance of the log weights falls as 1 / n_steps.
        allowed = math.log1p(min(tol**2 * n_chains, 1 / LEAST_EFFECTIVE - 1))
        growth = min(max(2.0, 1.6 * float(log_weights.var()) / allowed), 16.0)
        n_steps = min(math.ceil(n_steps * growth), affordable)


def _run_chains(
    runner: Runner, models: object, p: int, n_chains: int, n_steps: int, seed: int
) -> Array:
    n_tasks = 2 ** int(np.clip(np.log2(n_chains * n_steps * p / UPDATES_PER_TASK), 2, 7))
    parts = runner.map(
        "anneal",
        _chains,
        range(n_tasks),
        *(models, n_chains // n_tasks, n_steps, seed),
        on_result=counting(f"Annealing, {n_steps} steps", "task", n_tasks),
    )
    return np.concatenate(parts)


def _chains(
    task: int, models: tuple[Joint, Joint], n_chains: int, n_steps: int, seed: int
) -> Array:
    rng = np.random.default_rng([seed, n_steps, task])
    return annealed_log_weights(*models, n_chains, n_steps, rng)
