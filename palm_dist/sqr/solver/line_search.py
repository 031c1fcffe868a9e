"""What the solver decides for each node in a round, apart from its Newton step.

In NumPy these few lines per node would hold the GIL for longer than a small table's rows take.
"""

import math

import numpy as np

from palm_dist.arrays import Array
from palm_dist.kernels import kernel
from palm_dist.sqr.solver.problem import CURVATURE, INTERCEPT, NODE_TERMS

SUFFICIENT_DECREASE = 1e-4  # Armijo's constant, as in Nocedal and Wright (2006), section 3.1
STRONGEST_CUT, MILDEST_CUT = 0.2, 0.5  # of a rejected step's length
CAUTIOUS_ROUNDS = 4  # after these, a node is near enough for full Newton steps


@kernel
def accept_trials(
    live: Array,
    trials: tuple[Array, Array],
    accuracy: float,
    points: tuple[Array, Array],
    steps: tuple[Array, Array, Array],
) -> Array:
    """Armijo's test, allowing for the tables' error. Returns which of the `live` nodes pass it.

    `trials` and `points` hold values and losses, and `steps` the weights, predicted changes and
    lengths of `SolverState`. A node that passes moves to its trial; any other shortens its step.
    """
    (trial_values, trial_losses), (values, losses) = trials, points
    weights, predicted_changes, lengths = steps
    passed = np.empty(len(live), np.bool_)
    for k in range(len(live)):
        b = live[k]
        change, expected = trial_losses[k] - losses[b], lengths[b] * predicted_changes[b]
        for j in range(NODE_TERMS, values.shape[1]):
            change += weights[b, j - NODE_TERMS] * (abs(trial_values[k, j]) - abs(values[b, j]))
        passed[k] = change <= SUFFICIENT_DECREASE * expected + accuracy + 1e-13 * abs(losses[b])
        if passed[k]:
            losses[b] = trial_losses[k]
            for j in range(values.shape[1]):
                values[b, j] = trial_values[k, j]
        else:
            parabola = 0.5 * expected / (expected - change)
            lengths[b] *= min(parabola, MILDEST_CUT) if parabola > STRONGEST_CUT else STRONGEST_CUT
    return passed


@kernel
def working_residuals(values: Array, gradient: Array, weights: Array, rises: Array) -> Array:
    """The largest entry of each node's smallest subgradient, in c, a and its working set.

    a may go up by at most `rises`; NaN there holds it fixed.
    """
    residuals = np.empty(len(values))
    for b in range(len(values)):
        largest, gradient_a = abs(gradient[b, INTERCEPT]), gradient[b, CURVATURE]
        if not math.isnan(rises[b]):
            largest = max(largest, abs(gradient_a) if rises[b] > 1e-12 else gradient_a)
        for j in range(NODE_TERMS, values.shape[1]):
            slope, derivative, weight = values[b, j], gradient[b, j], weights[b, j - NODE_TERMS]
            excess = (
                abs(derivative + math.copysign(weight, slope))
                if slope
                else abs(derivative) - weight
            )
            largest = max(largest, excess)
        residuals[b] = largest
    return residuals


@kernel
def plan_trials(
    at: Array,
    plans: tuple[Array, Array, Array, Array],
    jumps: Array,
    state: tuple[Array, Array, Array, Array, Array],
) -> None:
    """Store the new steps of the nodes `at`, with their predicted changes and first lengths.

    Parameters
    ----------
    plans
        Those nodes' values, gradients, ℓ1 weights and Newton steps.
    jumps
        For each of their members, how much a unit of β raises the log of a rare event's rate.
    state
        The steps, weights, predicted changes, lengths and rounds of `SolverState`.
    """
    values, gradient, new_weights, new_steps = plans
    steps, weights, predicted_changes, lengths, rounds = state
    for k in range(len(at)):
        b, predicted_change, growth = at[k], 0.0, 1.0
        for j in range(values.shape[1]):
            steps[b, j] = step = new_steps[k, j]
            predicted_change += gradient[k, j] * step
            if j >= NODE_TERMS:
                weights[b, j - NODE_TERMS] = weight = new_weights[k, j - NODE_TERMS]
                predicted_change += weight * (abs(values[k, j] + step) - abs(values[k, j]))
                growth = max(growth, step * jumps[k, j - NODE_TERMS])
        # Between two rare events the model is exponential: where Newton's step multiplies a rate
        # by e^r, the right factor is nearer 1 + r.
        is_cautious = growth > 1 and rounds[b] < CAUTIOUS_ROUNDS
        predicted_changes[b], lengths[b] = (
            predicted_change,
            math.log1p(growth) / growth if is_cautious else 1.0,
        )
