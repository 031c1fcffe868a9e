"""Modes far from the data, which a Poisson joint can have although every regression fits well.

Counts that raise each other can run away together, far above the data, or collapse to zero.
"""

import numpy as np

from palm_dist.arrays import Array
from palm_dist.sqr.design.margins import Margins
from palm_dist.sqr.distribution.joint import Joint
from palm_dist.sqr.distribution.mean_field import DECISIVE, advantage, highest_state, relaxed

REMEDY = "Fit it with stabilize=True (--stabilize), which keeps every edge, or with a larger alpha."


class RunawayWarning(UserWarning):
    """The model puts its mass on counts far from the data that it was fitted to."""


def runaway_nodes(joint: Joint, margins: Margins, cautious: bool) -> Array:
    """Which nodes have a stable state far from the data, with a mass that rivals the data's.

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
    far = above | below | _above(usual, margins) | _below(usual, margins)
    return np.asarray(far & joint.linked)


def _above(means: Array, margins: Margins) -> Array:
    far = means > margins.highest
    if not means @ means <= 1.1 * margins.largest_total:
        far |= means > margins.mean + margins.std
    return np.asarray(far)


def _below(means: Array, margins: Margins) -> Array:
    return np.asarray(means < margins.mean - 2 * margins.std)
