"""Sets of up to four columns, each as one integer, its code.

Codes rise with the order of their sets, and those of two or more columns exceed every column's
position. So they can stand in a working set where an SQR regression has columns.
"""

import itertools

import numpy as np

from palm_dist.arrays import Array

HIGHEST_ORDER, BITS = 4, 15
NOBODY = -1  # pads a set's members
MOST_COLUMNS, N_CODES = 2**BITS - 1, 2 ** (BITS * HIGHEST_ORDER)
_SHIFTS = BITS * np.arange(HIGHEST_ORDER)
_SUBSETS = np.array(list(itertools.product([False, True], repeat=HIGHEST_ORDER)))[1:]


def encode(members: Array) -> Array:
    """Of the sets along the last axis, whose members may come in any order and be padded."""
    digits = np.sort(members, axis=-1)[..., ::-1].astype(np.int64) + 1
    return np.asarray((digits << _SHIFTS[: digits.shape[-1]]).sum(axis=-1))


def decode(codes: Array) -> Array:
    """The members, (..., 4), in falling order."""
    return np.asarray(((codes[..., None] >> _SHIFTS) & (2**BITS - 1)) - 1)


def orders(codes: Array) -> Array:
    return np.asarray(np.searchsorted(1 << _SHIFTS, codes, side="right"))


def subsets(codes: Array) -> tuple[Array, Array, Array]:
    """Each set's subsets but the empty one: its position, their members, and what they omit."""
    members = decode(codes)
    owners, which = np.nonzero(((members != NOBODY)[:, None] >= _SUBSETS).all(axis=2))
    members, is_inside = members[owners], _SUBSETS[which]
    return owners, np.where(is_inside, members, NOBODY), np.where(is_inside, NOBODY, members)


def with_subsets(codes: Array) -> Array:
    """The sets and all their subsets of two or more, sorted."""
    found = np.unique(encode(subsets(codes)[1]))
    return np.asarray(found[orders(found) > 1])


def ends(codes: Array) -> tuple[Array, Array]:
    """For each member of each set: the set's position, and the member."""
    members = decode(codes)
    positions, slots = np.nonzero(members != NOBODY)
    return positions, members[positions, slots]


def columns(codes: Array) -> Array:
    """All those that are in one of the sets."""
    return np.unique(ends(codes)[1])


def others(codes: Array, nodes: Array | int) -> Array:
    """The members of each set, (m, 4), with its one of `nodes` padded over."""
    members = decode(codes)
    return np.where(members == np.asarray(nodes)[..., None], NOBODY, members)


def neighbourhood(members: Array) -> tuple[Array, Array]:
    """The distinct columns in some sets, and the sets as positions among those."""
    needed = np.unique(members[members != NOBODY])
    return needed, np.where(members == NOBODY, members, np.searchsorted(needed, members))


def products(table: Array, order: Array | int, members: Array) -> Array:
    """Π table[order − 1, member] over each set of `members` (m, 4), for a table (k, p, ...)."""
    factors = table[np.asarray(order)[..., None] - 1, members]
    factors[members == NOBODY] = 1.0
    return np.asarray(factors.prod(axis=1))


def lookup(codes: Array, values: Array, wanted: Array, default: float) -> Array:
    """The `values` that go with the `wanted` ones among the sorted `codes`."""
    places = np.searchsorted(codes, wanted)
    is_known = np.append(codes, N_CODES)[places] == wanted
    return np.where(is_known, np.append(values, default)[places], default)
