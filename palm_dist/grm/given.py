"""A model of order 3 or 4 from parameters that a user gives."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from palm_dist.errors import InputError
from palm_dist.grm import sets
from palm_dist.grm.distribution.joint import RootJoint
from palm_dist.grm.distribution.quadrature import moments
from palm_dist.grm.parameters import RootParameters
from palm_dist.sqr.distribution.mean_field import closest_independent
from palm_dist.sqr.distribution.normalisability import CERTAIN
from palm_dist.sqr.parameters import EdgeStatistics, Parameters


def with_sets(
    pairwise: Parameters,
    interactions: Mapping[Sequence[Any], float],
    higher_theta: Any,
    position: Callable[[Any], int],
) -> RootParameters:
    """`position` finds a column by its label."""
    p, members = pairwise.axis.size, np.full((len(interactions), sets.HIGHEST_ORDER), sets.NOBODY)
    if p > sets.MOST_COLUMNS:
        raise InputError(f"Sets can be given for {sets.MOST_COLUMNS:,} columns at most; got {p:,}.")
    for row, key in zip(members, interactions, strict=True):
        found = {position(column) for column in key} if isinstance(key, tuple) else set()
        if len(found) not in (3, 4) or len(found) < len(key):
            raise InputError(f"An interaction is a tuple of 3 or 4 different columns; got {key!r}.")
        row[: len(found)] = list(found)
    codes, first = np.unique(sets.encode(members), return_index=True)
    if len(codes) < len(members):
        raise InputError("interactions holds the same set twice, with its members in other orders.")
    weights, orders = np.array(list(interactions.values()), float)[first], sets.orders(codes)
    theta = np.zeros((p, 1)) if higher_theta is None else np.array(higher_theta, float)
    if theta.shape not in ((p, 1), (p, 2)):
        raise InputError(f"higher_theta must have shape ({p}, 1) or ({p}, 2); got {theta.shape}.")
    if not (np.isfinite(weights).all() and np.isfinite(theta).all()):
        raise InputError("interactions and higher_theta must be finite, but hold NaN or infinity.")
    theta = np.pad(theta, ((0, 0), (0, max(orders.max(initial=0) - 2 - theta.shape[1], 0))))
    joint = RootJoint(**vars(pairwise.joint), higher_theta=theta, codes=codes, weights=weights)
    if not joint.family.always_normalisable and (bound := joint.load_bound()) >= CERTAIN:
        raise InputError(
            "The exponential model cannot be normalised with certainty. Multiply the positive "
            f"interactions and off-diagonals by less than {1 / bound:.3g}."
        )
    # With no data, strengths are in the units of each node among typical pairwise neighbours.
    alone, std = closest_independent(pairwise.joint, None), np.empty((joint.order, p))
    for node, eta in enumerate(np.column_stack([alone.diagonal, alone.theta, theta])):
        law = moments(joint.family, eta[None])
        std[:, node] = np.nan if law is None else np.sqrt(np.abs(np.diag(law.covariance[0])))
    strengths = weights * sets.products(std, orders, sets.decode(codes))
    statistics = EdgeStatistics(strengths, *np.full((2, len(codes)), np.nan))
    return RootParameters.extending(pairwise, joint, statistics)
