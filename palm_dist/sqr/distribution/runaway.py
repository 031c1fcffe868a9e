"""Modes far from the data, which a Poisson joint can have although every regression fits well.

Counts that raise each other can run away together, far above the data, or collapse to zero.
"""

from collections.abc import Iterator

import numpy as np

from palm_dist.arrays import Array
from palm_dist.sqr.distribution.gibbs import run_chain
from palm_dist.sqr.distribution.joint import Joint
from palm_dist.sqr.distribution.mean_field import DECISIVE, advantage, highest_state, relaxed
from palm_dist.sqr.table.margins import Margins

RETURN_SWEEPS = 12  # from an extreme, after which a chain must be back
EXTREME_CHAINS = 3  # from each extreme, as a lone one may leave a mode by luck
REMEDY = "Fit it with refit=True or stabilize=True, which keep every edge, or with a larger alpha."


class RunawayWarning(UserWarning):
    """The model puts its mass on counts far from the data that it was fitted to."""


def runaway_nodes(joint: Joint, margins: Margins, cautious: bool) -> Array:
    return np.asarray(far_state(joint, margins, cautious) != margins.mean)


def far_state(joint: Joint, margins: Margins, cautious: bool) -> Array:
    """The means of z in a stable state far from the data, with a mass that rivals the data's.

    Nodes that take no part in one are at the data's means.

    If `cautious`, the state may have far less mass, and a state above the data any mass at all: a
    light cluster can hide a heavy one inside it.
    """
    usual = relaxed(joint, margins.mean)
    high, low = highest_state(joint, 10 * margins.highest), relaxed(joint, np.zeros_like(usual))
    above, below = _above(high, margins), _below(low, margins)
    if above.any() and not cautious:
        above &= advantage(joint, high, usual) > -DECISIVE
    if below.any():
        below &= advantage(joint, low, usual) > -DECISIVE * (3 if cautious else 1)
    drifts = _above(usual, margins) | _below(usual, margins)
    return np.select(
        [~joint.linked, above, below, drifts], [margins.mean, high, low, usual], margins.mean
    )


def trapping_state(joint: Joint, margins: Margins, usual: Array) -> Array:
    """Like `far_state`, by Gibbs chains that start at the data's extremes and do not come back.

    They see modes that rare bursts keep up, which mean fields average away. `usual` is the range
    of a row's standardised total.
    """
    for states in chains_from_extremes(joint, margins, RETURN_SWEEPS, np.random.default_rng(0)):
        totals = (states - margins.mean) @ margins.inverse_std
        is_beyond_data = np.median(np.square(states).sum(axis=1)) > margins.largest_total
        if is_beyond_data or not usual[0] <= np.median(totals) <= usual[1]:
            return np.asarray(states.mean(axis=0))
    return margins.mean


def chains_from_extremes(
    joint: Joint,
    margins: Margins,
    sweeps: int,
    rng: np.random.Generator,
    designs: Array | None = None,
) -> Iterator[Array]:
    """Their states (sweeps, p), after as many sweeps to come back. High and low take turns.

    `designs` (2, q) are those of the high and of the low chains.
    """
    for _ in range(EXTREME_CHAINS):
        for end, start in enumerate((margins.highest, margins.lowest)):
            design = None if designs is None else designs[[end]]
            yield run_chain(joint, start.copy(), 2 * sweeps, 1, rng, design)[sweeps:]


def _above(means: Array, margins: Margins) -> Array:
    far = means > margins.highest
    if not means @ means <= 1.1 * margins.largest_total:
        far |= means > margins.mean + margins.std
    return np.asarray(far)


def _below(means: Array, margins: Margins) -> Array:
    return np.asarray(means < margins.mean - 2 * margins.std)
