"""Each edge's strength without the penalty's shrinkage, its standard error, and its p-value."""

from dataclasses import replace

import numpy as np
import pandas as pd
import scipy.special

from palm_dist.arrays import Array
from palm_dist.tensor.data.noise import Noise
from palm_dist.tensor.edges import mean_diagonals
from palm_dist.tensor.solvers.objective import Iterate, Objective
from palm_dist.tensor.solvers.palm import Sweep
from palm_dist.tensor.solvers.proximal_gradient import descend
from palm_dist.tensor.solvers.quadratic import CorrectedSurrogate, Surrogate
from palm_dist.tensor.solvers.surrogate import Round, anchored

COLUMNS = ["strength", "stderr", "p_value"]
# The refit stops within this share of the noise. One that needs more steps has next to no optimum.
REFIT_TOL, MOST_STEPS = 0.25, 30
# Relative to its diagonal, what keeps a singular Hessian invertible: such errors come out huge.
RIDGE = 1e-10


def refit_statistics(
    objective: Objective, state: Round | Sweep, noise: Noise, surrogate: Surrogate
) -> pd.DataFrame:
    """`COLUMNS` for the edges of `state`, in the order of `edge_table`. It reads no data."""
    point = state.progress.point
    if not any(objective.packing.edge_counts(point)):
        return pd.DataFrame(columns=COLUMNS, dtype=float)
    refit = _refit(objective.unpenalised(point), state, noise, surrogate)
    return _statistics(refit, point, noise, surrogate.grams)


def unshrunk(
    objective: Objective,
    state: Round | Sweep,
    noise: Noise,
    others: float | None,
    surrogate: Surrogate,
) -> Array:
    """The point with no penalty on its edges. Other pairs have this share of theirs, or stay 0."""
    point = state.progress.point
    relaxed = objective.unpenalised(point)
    if others is not None:
        scales = 1.0 if objective.pair_scales is None else objective.pair_scales
        relaxed = replace(objective.with_l1(), pair_scales=others * scales * (point == 0))
    return _refit(relaxed, state, noise, surrogate).point


def _refit(
    objective: Objective, state: Round | Sweep, noise: Noise, surrogate: Surrogate
) -> Iterate:
    """It is a short step from a point where Q is exact, so the surrogate serves for it."""
    point = state.progress.point
    start = objective.at(point, state.product)
    known = state if isinstance(state, Round) else anchored(point, state.product)
    quadratic, tol = CorrectedSurrogate(surrogate, known.secants), REFIT_TOL * noise.typical.min()
    return descend(start, surrogate, quadratic, tol, known.ill_conditioned, MOST_STEPS)[0]


def _statistics(refit: Iterate, chosen: Array, noise: Noise, grams: list[Array]) -> pd.DataFrame:
    """By the sandwich formula, with each pair's measured noise."""
    packing, curvature = refit.objective.packing, refit.barrier.curvature()
    factors, parts = packing.split(refit.point), []
    for k, (support, diagonal) in enumerate(
        zip(packing.split(chosen != 0), mean_diagonals(factors), strict=True)
    ):
        barrier = curvature.bases[k], curvature.scales[k], curvature.diagonals[k]
        slopes = factors[k] / diagonal[:, np.newaxis]
        alone, partial = _information(support, slopes, grams[k], *barrier)
        edges = rows, columns = np.nonzero(np.triu(support, 1))
        mode, fitted = noise.modes[k], support.sum(axis=1)
        # As in any regression, the residuals are too small by the share that the fit used up.
        effective = mode.observations / noise.inflation[k]
        left = np.maximum(1.0, effective - np.maximum(fitted[rows], fitted[columns]))
        std = mode.std_at(rows, columns) * np.sqrt(np.maximum(1.0, effective / left))
        errors = 2 * packing.fibres[k] * std / np.sqrt(alone[edges] * partial[edges])
        unit, weights = np.sqrt(diagonal[rows] * diagonal[columns]), factors[k][edges]
        chances = 2 * scipy.special.stdtr(np.minimum(mode.degrees, left), -np.abs(weights) / errors)
        parts.append(np.column_stack([-weights / unit, errors / unit, chances]))
    return pd.DataFrame(np.vstack(parts), columns=COLUMNS)


def _information(
    support: Array, slopes: Array, gram: Array, basis: Array, scales: Array, diagonals: Array
) -> tuple[Array, Array]:
    """The Hessian for each edge: by itself, and with the rest of its two rows left free.

    Each row of a factor is a regression of one slice on its neighbours, and an edge is in two.
    """
    alone, partial = np.zeros((2, *support.shape))
    weights = np.square(basis) @ scales
    for node in np.flatnonzero(support.sum(axis=1) > support.diagonal()):
        others = np.flatnonzero(support[node] & (np.arange(len(support)) != node))
        members = np.concatenate([[node], others])
        hessian = gram[np.ix_(members, members)] + basis[members] * weights[node] @ basis[members].T
        hessian[0, 0] += diagonals[node]
        inverse = np.linalg.inv(hessian + RIDGE * np.diag(hessian.diagonal()))
        # The strength divides by the diagonal, which is estimated too.
        slope = slopes[node, others]
        variances = inverse.diagonal()[1:] - 2 * slope * inverse[0, 1:] + slope**2 * inverse[0, 0]
        alone[node, others], partial[node, others] = hessian.diagonal()[1:], 1 / variances
    return alone + alone.T, partial + partial.T
