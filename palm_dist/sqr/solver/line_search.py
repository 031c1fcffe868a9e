"""What the solver decides for each node in a round, apart from its Newton step.

In NumPy these few lines per node would hold the GIL for longer than a small table's rows take.
"""

import math

import numpy as np

from palm_dist.arrays import Array
from palm_dist.kernels import kernel
from palm_dist.sqr.solver.problem import CURVATURE, INTERCEPT, OWN

CAUTIOUS_ROUNDS = 4


@kernel
def accept_trials(
    live: Array,
    trials: tuple[Array, Array],
    accuracy: float,
    points: tuple[Array, Array],
    steps: tuple[Array, Array, Array],
) -> Array:
    """Armijo's test, allowing for the tables' error. Returns which of the `live` nodes pass it.

    `trials` and `points` hold values and losses, and `steps` the weights, promises and lengths of
    `Search`. A node that passes moves to its trial, and any other shortens its step.
    """
    (trial_values, trial_losses), (values, losses) = trials, points
    weights, promises, lengths = steps
    passed = np.empty(len(live), np.bool_)
    for k in range(len(live)):
        b = live[k]
        change, expected = trial_losses[k] - losses[b], lengths[b] * promises[b]
        for j in range(OWN, values.shape[1]):
            change += weights[b, j - OWN] * (abs(trial_values[k, j]) - abs(values[b, j]))
        passed[k] = change <= 1e-4 * expected + accuracy + 1e-13 * abs(losses[b])
        if passed[k]:
            losses[b] = trial_losses[k]
            for j in range(values.shape[1]):
                values[b, j] = trial_values[k, j]
        else:
            parabola = 0.5 * expected / (expected - change)
            lengths[b] *= min(parabola, 0.5) if parabola > 0.2 else 0.2
    return passed


@kernel
def working_residuals(values: Array, gradient: Array, weights: Array, rises: Array) -> Array:
    """The largest entry of each node's smallest subgradient, in c, a and its working set.

    a may go up by at most `rises`; NaN there holds it fixed.
    """
    residuals = np.empty(len(values))
    for b in range(len(values)):
        largest, push = abs(gradient[b, INTERCEPT]), gradient[b, CURVATURE]
        if not math.isnan(rises[b]):
            largest = max(largest, abs(push) if rises[b] > 1e-12 else push)
        for j in range(OWN, values.shape[1]):
            slope, pull, weight = values[b, j], gradient[b, j], weights[b, j - OWN]
            excess = abs(pull + math.copysign(weight, slope)) if slope else abs(pull) - weight
            largest = max(largest, excess)
        residuals[b] = largest
    return residuals


@kernel
def plan_trials(
    at: Array,
    plans: tuple[Array, Array, Array, Array],
    jumps: Array,
    search: tuple[Array, Array, Array, Array, Array],
) -> None:
    """Store the new steps of the nodes `at`, with their promises and first lengths.

    Parameters
    ----------
    plans
        Those nodes' values, gradients, ℓ1 weights and Newton steps.
    jumps
        For each of their members, how much a unit of β raises the log of a rare event's rate.
    search
        The steps, weights, promises, lengths and rounds of `Search`.
    """
    values, gradient, new_weights, new_steps = plans
    steps, weights, promises, lengths, rounds = search
    for k in range(len(at)):
        b, promise, growth = at[k], 0.0, 1.0
        for j in range(values.shape[1]):
            steps[b, j] = step = new_steps[k, j]
            promise += gradient[k, j] * step
            if j >= OWN:
                weights[b, j - OWN] = weight = new_weights[k, j - OWN]
                promise += weight * (abs(values[k, j] + step) - abs(values[k, j]))
                growth = max(growth, step * jumps[k, j - OWN])
        # Between two rare events the model is exponential: where Newton's step multiplies a rate
        # by e^r, the right factor is nearer 1 + r.
        is_cautious = growth > 1 and rounds[b] < CAUTIOUS_ROUNDS
        promises[b], lengths[b] = promise, math.log1p(growth) / growth if is_cautious else 1.0
