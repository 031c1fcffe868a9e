"""Latent scores, taken again given the rest of their row.

Conditional means overstate a dependence, as much as the cells' own means understate it. So each
round goes 1 / (1 + σ) of the way between them, where σ is the conditional standard deviation. As in
a square-root Kalman filter, that leaves the covariances right to first order without adding noise.
The first round goes all the way, since its pilot saw only the cells' means.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from palm_dist.arrays import Array
from palm_dist.kernels import kernel
from palm_dist.sqr.copula.normal import quick_mean
from palm_dist.sqr.table.tiles import compressed

LEAST_VARIANCE = 0.05


class Pilot(NamedTuple):
    """A pilot's regressions among the scores' residuals, (p, p), and the variance they explain."""

    slopes: sp.csr_array
    explained: Array


class Steps(NamedTuple):
    """One row for each step and column. A design comes first, as a step with no slopes.

    A latent mean is the slopes times the row's scores, plus `offsets` times (1, w). The design's
    step also moves the point from which the rounds go their `ways`.
    """

    pointers: Array
    neighbours: Array
    slopes: Array
    offsets: Array
    deviations: Array
    ways: Array

    @classmethod
    def of(cls, effects: Array, rounds: Sequence[Pilot], zeros: Array, is_seen: Array) -> "Steps":
        """For scores less their `zeros`. The rounds move only columns that are mostly `is_seen`."""
        p, has_design = len(zeros), bool(effects.size)
        effects = effects if has_design else np.zeros((p, 1))
        steps = [Pilot(sp.csr_array((p, p)), np.zeros(p))] * has_design + list(rounds)
        slopes = sp.vstack([step.slopes for step in steps], "csr")
        offsets = np.tile(effects, (len(steps), 1)) - slopes @ effects
        offsets[:, 0] += slopes @ zeros
        left = 1 - (effects[:, 1:] ** 2).sum(axis=1) - [step.explained for step in steps]
        deviations = np.sqrt(np.maximum(left, LEAST_VARIANCE))
        number = np.c_[1 - has_design : len(rounds) + 1]
        ways = (is_seen | (number == 0)) / (1 + deviations * (number > 1))
        return cls(*compressed(slopes), offsets, deviations.ravel(), ways.ravel())


@kernel
def refine(
    rows: Array,
    columns: Array,
    found: Array,
    x: Array,
    intervals: tuple[Array, Array, Array, Array],
    steps: Steps,
    scores: Array,
) -> None:
    """The `scores` of a compressed table, whose entries are in the cells `found`, row by row.

    `intervals` holds the cells' bounds, which of them may move, and each column's score of zero.
    """
    pointers, neighbours, slopes, offsets, deviations, ways = steps
    lower, upper, is_movable, zeros = intervals
    p, one = len(zeros), np.uint64(1)
    row, entries, owners = np.zeros(p), np.empty(p, np.uint64), np.empty(p, np.uint64)
    below, above, starts, means = np.empty(p), np.empty(p), np.empty(p), np.empty(p)
    for i in range(len(x)):
        count = np.uint64(0)
        for e in range(np.uint64(rows[i]), np.uint64(rows[i + 1])):
            row[columns[e]], entries[count], owners[count] = scores[e], e, columns[e]
            below[count], above[count], starts[count] = lower[found[e]], upper[found[e]], scores[e]
            count += np.uint64(is_movable[found[e]])
        for first in range(0, len(ways), p):
            for m in range(count):
                k = np.uint64(first) + owners[m]
                mean = offsets[k, 0]
                for j in range(1, x.shape[1]):
                    mean += offsets[k, np.uint64(j)] * x[i, np.uint64(j)]
                for n in range(pointers[k], pointers[k + one]):
                    mean += slopes[n] * row[neighbours[n]]
                means[m] = mean
            for m in range(count):
                k = np.uint64(first) + owners[m]
                end = quick_mean(below[m], above[m], means[m], deviations[k]) - zeros[owners[m]]
                row[owners[m]] = starts[m] + ways[k] * (end - starts[m])
            if first == 0 and x.shape[1] > 1:
                for m in range(count):
                    starts[m] = row[owners[m]]
        for e in range(np.uint64(rows[i]), np.uint64(rows[i + 1])):
            scores[e], row[columns[e]] = row[columns[e]], 0.0
