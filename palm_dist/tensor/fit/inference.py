"""Refits without the penalty's shrinkage: each edge's strength and test, and factors to predict."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
import scipy.special

from palm_dist.arrays import Array
from palm_dist.tensor.algebra.machine import ROUNDING, blocks_of
from palm_dist.tensor.data.noise import Noise
from palm_dist.tensor.data.problem import Problem, RowHessians
from palm_dist.tensor.edges import mean_diagonals
from palm_dist.tensor.solvers.driver import Goal, Run
from palm_dist.tensor.solvers.objective import Iterate, Objective

COLUMNS = ["strength", "stderr", "p_value"]
# The refit stops within this share of the noise.
REFIT_TOL = 0.25
# A pair that is no edge keeps this share of its penalty: about one standard deviation of its noise.
OTHERS = 0.25
# Chance pairs then add a tenth of the pairs' share of the values to the squared error. Beyond this
# share, only the edges are refitted.
MOST_PAIRS_PER_VALUE = 1 / 3


def refit_statistics(
    kind: type[Problem], objective: Objective, state: Any, noise: Noise, known: Any
) -> tuple[Array, pd.DataFrame]:
    """The refit on the edges of `state`, and their `COLUMNS` in the order of `edge_table`.

    This is a job for `Problem.each`, and `kind` is the class of that problem.
    """
    point, packing = state.progress.point, objective.packing
    if not any(packing.edge_counts(point)):
        return point, pd.DataFrame(columns=COLUMNS, dtype=float)
    refitted, refit = _refit(kind, objective.unpenalised(point), state, noise, known)
    hessians = kind.row_hessians(refit, point, objective.barrier, known)
    supports = packing.split(point != 0)
    return refitted, _statistics(packing.split(refitted), supports, noise, hessians)


def unshrunk(
    kind: type[Problem],
    objective: Objective,
    state: Any,
    noise: Noise,
    others: float | None,
    known: Any,
) -> Array | None:
    """The point with no penalty on its edges. Other pairs have this share of theirs, or stay 0.

    With a long mode they stay 0, for the factors would not stay sparse. It is None if they end up
    pressed against the barrier, where rounding would decide how near.
    """
    point = state.progress.point
    relaxed = objective.unpenalised(point)
    if others is not None and not kind.is_sparse:
        scales = 1.0 if objective.pair_scales is None else objective.pair_scales
        relaxed = replace(objective.with_l1(), pair_scales=others * scales * (point == 0))
    found, refit = _refit(kind, relaxed, state, noise, known)
    return None if kind.is_sparse and refit.residual > REFIT_TOL * noise.typical.min() else found


def _refit(
    kind: type[Problem], objective: Objective, state: Any, noise: Noise, known: Any
) -> tuple[Array, Iterate]:
    goal = Goal(objective, REFIT_TOL * noise.typical.min())
    return kind.refit(goal, state, known)


def _statistics(
    factors: list[Any], supports: list[Any], noise: Noise, hessians: RowHessians
) -> pd.DataFrame:
    """By the sandwich formula, with each pair's measured noise."""
    entries, parts = math.prod(factor.shape[0] for factor in factors), []
    for k, diagonal in enumerate(mean_diagonals(factors)):
        upper = sp.triu(sp.csr_array(supports[k]), 1)
        if not upper.nnz:
            continue
        rows, columns, weights = upper.row, upper.col, factors[k][upper.row, upper.col]
        in_mode = functools.partial(hessians, k)
        alone, partial = _information(rows, columns, weights, diagonal, in_mode)
        mode, fitted = noise.modes[k], supports[k].sum(axis=1)
        # As in any regression, the residuals are too small by the share that the fit used up.
        effective = mode.observations / noise.inflation[k]
        left = np.maximum(1.0, effective - np.maximum(fitted[rows], fitted[columns]))
        std = mode.std_at(rows, columns) * np.sqrt(np.maximum(1.0, effective / left))
        errors = 2 * entries / len(diagonal) * std / np.sqrt(alone * partial)
        unit = np.sqrt(diagonal[rows] * diagonal[columns])
        chances = 2 * scipy.special.stdtr(np.minimum(mode.degrees, left), -np.abs(weights) / errors)
        parts.append(np.column_stack([-weights / unit, errors / unit, chances]))
    return pd.DataFrame(np.vstack(parts), columns=COLUMNS)


def _information(
    rows: Array, columns: Array, weights: Array, diagonal: Array, hessians: Callable[[Array], Array]
) -> tuple[Array, Array]:
    """The Hessian for each edge: by itself, and with the rest of its two rows left free.

    Each row of a factor is a regression of one slice on its neighbours, and an edge is in two.
    """
    nodes, others = np.concatenate([rows, columns]), np.concatenate([columns, rows])
    order = np.argsort(nodes, kind="stable")
    degrees, slopes = np.bincount(nodes)[nodes[order]], np.tile(weights, 2) / diagonal[nodes]
    alone, partial = np.empty((2, len(nodes)))
    for degree in np.unique(degrees):
        alike = order[degrees == degree].reshape(-1, degree)
        for part in blocks_of(len(alike), degree * max(degree, min(len(diagonal), 128))):
            ends = alike[part]
            hessian = hessians(np.column_stack([nodes[ends[:, 0]], others[ends]]))
            # The ridge keeps a singular Hessian invertible: such errors come out huge.
            inverse = np.linalg.inv(hessian * (1 + ROUNDING * np.eye(degree + 1)))
            # The strength divides by the diagonal, which is estimated too.
            slope, own = slopes[ends], inverse.diagonal(axis1=1, axis2=2)
            variances = own[:, 1:] - 2 * slope * inverse[:, 0, 1:] + slope**2 * own[:, :1]
            alone[ends], partial[ends] = hessian.diagonal(axis1=1, axis2=2)[:, 1:], 1 / variances
    return alone.reshape(2, -1).sum(axis=0), partial.reshape(2, -1).sum(axis=0)


def predictive_factors(data: Problem, noise: Noise, run: Run, refitted: Array) -> list[Array]:
    """The edges with no penalty, as in `refitted`, and other pairs with a weak one.

    A penalty that keeps out every chance edge is too strong to predict with.
    """
    pairs = sum(math.comb(size, 2) for size in data.packing.sizes)
    values = data.distinct_degrees * data.packing.entries / noise.inflation.max()
    if pairs > MOST_PAIRS_PER_VALUE * values:
        return data.factors(refitted)
    (point,) = data.each(unshrunk, [(0, type(data), run.goal.objective, run.state, noise, OTHERS)])
    return data.factors(run.point if point is None else point)
