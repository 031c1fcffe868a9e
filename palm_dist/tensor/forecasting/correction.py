"""What a forecast's errors can still be told from: model output statistics (Glahn and Lowry, 1972).

Symmetric factors cannot carry a pattern downwind, nor let an anomaly fade faster by day than by
night. So each entry's error at each lead is a ridge regression on the leading patterns of the past,
on the cycles, and on the products of both with the cycles.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np
from sklearn.utils.extmath import randomized_svd

from palm_dist.arrays import Array

# The patterns, and then the directions among the regressors, that are kept. Fainter ones would be
# all but lost to the ridge.
PATTERNS, DIRECTIONS = 32, 64
# The cycles alone get this share of the patterns' mean square, for the mean has taken most of them.
CYCLES_SHARE = 0.2
# Each lead takes one of these ridges, in units of the patterns' mean square.
RIDGES = np.geomspace(1e-4, 1, 9)
FOLDS = 5
# The model's own forecast stays unless a correction gains this share of the squared error, and so
# much more over the number of independent errors: a short series seems to return to its own mean.
LEAST_GAIN, CHANCE_GAIN = 0.01, 4.0


class Correction(NamedTuple):
    """Of shapes (patterns, 3, *frame), (regressors, directions) and (directions, leads, *frame)."""

    patterns: Array
    directions: Array
    effects: Array

    def of(self, states: Array, waves: Array) -> Array:
        """What to add to each past's forecasts. `waves` are the cycles' columns at lead 1."""
        scores = np.tensordot(states, self.patterns, (range(1, states.ndim),) * 2)
        return np.tensordot(_regressors(scores, waves) @ self.directions, self.effects, 1)


def states(past: Array, forecast: Array) -> Array:
    """For each past: its last frame, the change that led to it, and the change that is forecast."""
    last, before = past[:, -1], past[:, -min(2, past.shape[1])]
    return np.stack([last, last - before, forecast[:, 0] - last], axis=1)


def learned(states: Array, waves: Array, errors: Array, spacing: int) -> Correction | None:
    """From pasts in order, `spacing` steps apart. None if it would not help those held out.

    `errors` (pasts, leads, *frame) are 0 where they are not known. Each is replaced by what is left
    of it after a correction that did not see it.
    """
    count, leads, *frame = errors.shape
    flat = states.reshape(count, 3, -1)
    sizes = np.sqrt(3 * np.einsum("nkd,nkd->k", flat, flat)[:, np.newaxis] / count)
    weights = np.divide(1, sizes, out=np.zeros_like(sizes), where=sizes > 0)
    scores, patterns = _leading((flat * weights).reshape(count, -1), PATTERNS)
    design, directions = _leading(_regressors(scores, waves), DIRECTIONS)
    by_lead = errors.reshape(count, leads, -1).swapaxes(0, 1)
    shared = [math.ceil(lead / spacing) for lead in range(1, leads + 1)]
    effects = np.stack([_ridge(design, *job) for job in zip(by_lead, shared, strict=True)], axis=1)
    if not effects.any():
        return None
    patterns = (patterns.reshape(len(patterns), 3, -1) * weights).reshape(-1, 3, *frame)
    return Correction(patterns, directions.T, effects.reshape(-1, leads, *frame))


def _regressors(scores: Array, waves: Array) -> Array:
    waves = (waves * math.sqrt(2 / max(1, waves.shape[1]))).astype(scores.dtype)
    alone = np.hstack([scores, math.sqrt(CYCLES_SHARE) * waves])
    return np.hstack([alone, *(alone * wave[:, np.newaxis] for wave in waves.T)])


def _leading(matrix: Array, count: int) -> tuple[Array, Array]:
    """The rows' scores along at most `count` leading directions, and those directions."""
    directions = randomized_svd(matrix, min(count, *matrix.shape), n_iter=2, random_state=0)[2]
    return matrix @ directions.T, directions


def _ridge(design: Array, errors: Array, gap: int) -> Array:
    """The effects, at the ridge that does best in cross-validation; `errors` become its residuals.

    The `gap` pasts to either side of a fold share errors with it, and are left out too.
    """
    count = len(design)
    gram, products = design.T @ design, design.T @ errors
    ridges = (count * RIDGES[:, np.newaxis]).astype(design.dtype)
    gains, folds = np.zeros(len(RIDGES)), []
    for start, stop in itertools.pairwise(np.linspace(0, count, FOLDS + 1).astype(int)):
        unseen, rows = slice(max(0, start - gap), stop + gap), slice(start, stop)
        values, vectors = np.linalg.eigh(gram - design[unseen].T @ design[unseen])
        slopes = vectors.T @ (products - design[unseen].T @ errors[unseen])
        held_out, weights = design[rows] @ vectors, 1 / (values + ridges)
        gains += 2 * weights @ np.vecdot(slopes, held_out.T @ errors[rows])
        gains -= np.vecdot(weights @ (held_out.T @ held_out * (slopes @ slopes.T)), weights)
        folds.append((rows, held_out, weights, slopes))
    best = int(np.argmax(gains))
    if gains[best] <= (LEAST_GAIN + CHANCE_GAIN * gap / count) * np.vdot(errors, errors):
        return np.zeros_like(products)
    for rows, held_out, weights, slopes in folds:
        errors[rows] -= held_out * weights[best] @ slopes
    return np.asarray(
        np.linalg.inv(gram + ridges[best] * np.eye(len(gram), dtype=gram.dtype)) @ products
    )
