"""Which columns outside a working set violate optimality. It runs where the gradient is."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from palm_dist.arrays import Array, true_places
from palm_dist.sqr.solver.penalty import SlopePenalty
from palm_dist.sqr.solver.problem import Regressions

NEARLY = 0.85  # a column joins the working set from this share of its threshold


class Violators(NamedTuple):
    """Each node's largest `violation` (b,), and `candidates` (b, m) that count if `merit` > 0."""

    violation: Array
    candidates: Array
    merit: Array


@dataclass(frozen=True)
class Screening:
    """A `Screen` that keeps as many candidates as a node can admit: its `quota`, or its size.

    `pending` is the gradient in γ (b, q) and the loadings (p, q). What the next step in γ will take
    out of each gradient is no violation.
    """

    penalty: SlopePenalty
    block: Regressions
    quota: int
    pending: tuple[Array, Array] | None = None

    def __call__(self, gradient: Array, first: int) -> Violators:
        block, (b, width) = self.block, gradient.shape
        if self.pending is not None:
            gradient -= self.pending[0] @ self.pending[1][first : first + width].T
        sizes = outside(np.abs(gradient, out=gradient), first, block)
        # Most pairs are far below the least threshold, and their own is never worked out.
        rows, columns = true_places(sizes > NEARLY * self.penalty.least_threshold)
        thresholds = self.penalty.thresholds(block.nodes[rows], first + columns)
        violation, sizes = np.zeros(b), sizes[rows, columns]
        np.maximum.at(violation, rows, sizes - thresholds)
        # As ratios, so that no pair with a high threshold crowds out a violator.
        excess = sizes / np.maximum(thresholds, 1e-100) - NEARLY
        is_near = excess > 0
        rows, counts = rows[is_near], np.bincount(rows[is_near], minlength=b)
        places = rows, np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]
        merit, candidates = np.zeros((b, counts.max())), np.zeros((b, counts.max()), np.int64)
        merit[places], candidates[places] = excess[is_near], first + columns[is_near]
        if (most := max(self.quota, block.neighbours.shape[1])) < merit.shape[1]:
            best = np.arange(b)[:, None], np.argpartition(-merit, most, axis=1)[:, :most]
            merit, candidates = merit[best], candidates[best]
        return Violators(violation, candidates, merit)


def joined(tiles: list[Violators]) -> Violators:
    violations, candidates, merits = zip(*tiles, strict=True)
    return Violators(np.max(violations, axis=0), np.hstack(candidates), np.hstack(merits))


def outside(sizes: Array, first: int, block: Regressions) -> Array:
    """`sizes`, of the columns from `first` on, with zeros written at nodes and members."""
    known = np.column_stack([block.neighbours, block.nodes]) - first
    is_here = (known >= 0) & (known < sizes.shape[1])
    sizes[np.nonzero(is_here)[0], known[is_here]] = 0.0
    return sizes
