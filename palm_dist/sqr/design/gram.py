"""The Gaussian regressions, which see the rows only through G, the Gram matrix of their residuals.

With v = −1/(2a) and η = c + Σ β u, a node's u is normal with mean vη and variance v. The loss and
its derivatives are then affine in G, so each tile of G's columns gives a share of them.
"""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from palm_dist.arrays import Array
from palm_dist.kernels import vector_kernel
from palm_dist.sqr.design.matrix import Design
from palm_dist.sqr.solver.problem import (
    CURVATURE,
    INTERCEPT,
    NODE_TERMS,
    Derivatives,
    Problem,
    Regressions,
    Scan,
    Screen,
)


class Tile(NamedTuple):
    """The `entries` (p, width) of G in the columns from `first` on."""

    first: int
    entries: Array


@dataclass(frozen=True)
class GramDesign(Design):
    """`on_tiles(function)` gives `function(tile)` for each tile, wherever it is held."""

    problem: Problem
    on_tiles: Callable[[Callable[[Tile], Any]], list[Any]]

    def evaluate(self, block: Regressions, free: Array, scans: bool) -> tuple[Derivatives, Scan]:
        def scan(which: Array, screen: Screen) -> list[Any]:
            return self.on_tiles(partial(_scan, block[which], screen))

        std = self.problem.margins.std[block.nodes]
        return reduce(operator.add, self.on_tiles(partial(_share, block, free, std))), scan


def _share(block: Regressions, free: Array, std: Array, tile: Tile) -> Derivatives:
    found = Derivatives.zeros(block, free)
    sums = found.loss, found.gradient, found.hessians, free, found.starts
    _derivatives(std, block.nodes, block.members, block.values, sums, *tile)
    return found


def _scan(block: Regressions, screen: Screen, tile: Tile) -> Any:
    gradient = np.empty((len(block.nodes), tile.entries.shape[1]))
    _gradient(block.nodes, block.members, block.values, tile.entries, gradient)
    return screen(gradient, tile.first)


@vector_kernel
def _derivatives(
    stds: Array,
    nodes: Array,
    members: Array,
    values: Array,
    sums: tuple[Array, Array, Array, Array, Array],
    first: int,
    gram: Array,
) -> None:
    """The terms of the members in this tile; and if the node is in it, all those that have none."""
    loss, gradient, hessians, free, starts = sums
    for b in range(len(nodes)):
        s, c, a = nodes[b], values[b, INTERCEPT], values[b, CURVATURE]
        if not a < 0:
            loss[b] = math.inf
            continue
        v, size, hessian = -0.5 / a, NODE_TERMS + free[b], hessians[starts[b] :]
        square = 0.0  # the mean of η²
        for j in range(members.shape[1]):
            t = members[b, j] - first
            if members[b, j] == s or not 0 <= t < gram.shape[1]:
                continue
            with_eta, line = 0.0, (NODE_TERMS + j) * size
            for m in range(members.shape[1]):
                entry = gram[members[b, m], t]
                with_eta += values[b, NODE_TERMS + m] * entry
                if m <= j < free[b]:
                    hessian[line + NODE_TERMS + m] = v * entry
            square += values[b, NODE_TERMS + j] * with_eta
            loss[b] -= values[b, NODE_TERMS + j] * gram[s, t]
            if j < free[b]:
                gradient[b, NODE_TERMS + j] = v * with_eta - gram[s, t]
                hessian[line + CURVATURE] = 2 * v * v * with_eta
        if 0 <= s - first < gram.shape[1]:
            square += c * c
            loss[b] += math.log(2 * math.pi * v * stds[b] ** 2) / 2 - a * gram[s, s - first]
            gradient[b, INTERCEPT], gradient[b, CURVATURE] = v * c, v - gram[s, s - first]
            hessian[0], hessian[size], hessian[size + 1] = v, 2 * v * v * c, 2 * v * v
        loss[b] += v * square / 2
        gradient[b, CURVATURE] += v * v * square
        hessian[size + 1] += 4 * v * v * v * square


@vector_kernel
def _gradient(nodes: Array, members: Array, values: Array, gram: Array, result: Array) -> None:
    """vBG − G, for the nodes' slopes B."""
    for b in range(len(nodes)):
        for t in range(gram.shape[1]):
            result[b, t] = -gram[nodes[b], t]
        for j in range(members.shape[1]):
            slope, s = -0.5 * values[b, NODE_TERMS + j] / values[b, CURVATURE], members[b, j]
            if slope != 0:
                for t in range(gram.shape[1]):
                    result[b, t] += slope * gram[s, t]
