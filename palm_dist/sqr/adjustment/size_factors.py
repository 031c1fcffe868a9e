"""Depth: a factor by which all of a row's counts rise together.

The roots of the counts then follow a one-factor model, z_s = l_s t + noise, whose factor t is
called the row's size here.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from palm_dist.arrays import Array
from palm_dist.nuisance.regression import residuals_of
from palm_dist.sqr.table.tiles import Table, entrywise, tiles

FEWEST_COLUMNS = 8  # with fewer, depth cannot be told from dependence
FEWEST_ROWS = 10
COMPARED_COLUMNS = 100  # the fullest ones
# A Square Root joint that correlates each column with this much of the rest, or a typical pair
# this strongly, is on the verge of running away.
SUMMED_CORRELATION, TYPICAL_CORRELATION = 10.0, 0.6
# The share of the weak partial correlations' squares that a factor explains is, for a graph, its
# density. A graph with a larger share, or more neighbours, is taken for a factor.
FACTOR_SHARE, MOST_NEIGHBOURS = 0.7, 30
LEAST_DISPERSION = 0.85  # counting at a depth gives Poisson's 1, or more
# No stable Square Root graph makes counts this dispersed. Their few largest rule their roots, which
# hides a depth; and adjusting them needlessly costs next to nothing. So less evidence will do.
OVERDISPERSED, OVERDISPERSED_SHARE = 3.0, 0.3
CLEAR = 4.0  # standard errors
RESOLVED_ROWS = 2000  # more rows would make even the factor's own slight misfit stand out
ITERATIONS = 8
LEEWAY = 1.3  # by this factor a loading may differ from what the column's mean implies
LEAST_NOISE = 0.05  # times min(1, mean z): a fifth of a Poisson count's, so no column takes over


@dataclass(frozen=True)
class Depth:
    """How a row's size follows from its counts.

    Attributes
    ----------
    weights : (p,)
        The size is Σ weights · √x. Its mean is 1.
    shares : (p,)
        Each column's part of that mean.
    error
        The standard deviation of `jitter`.
    power
        The depth is this power of the size: 2 for large counts, and 1 for rare ones.
    """

    weights: Array
    shares: Array
    error: float
    power: float

    @classmethod
    def of(cls, counts: Array, residuals: Array) -> "Depth | None":
        """From a sample of rows, and what the other drivers leave of their roots."""
        mean = np.sqrt(counts).mean(axis=0)
        weights, precision = _factor_weights(
            residuals, _response(counts), LEAST_NOISE * np.minimum(mean, 1)
        )
        if not (unit := weights @ mean) > 0:
            return None
        weights = weights / unit
        sizes, totals = np.sqrt(counts) @ weights, counts.sum(axis=1)
        logs = np.log([sizes[sizes > 0], totals[sizes > 0]])
        logs -= logs.mean(axis=1, keepdims=True)
        power = np.clip(logs[0] @ logs[1] / max(logs[0] @ logs[0], 1e-300), 1, 2)
        return cls(weights, weights * mean, float(np.sqrt(precision + 1) / unit), float(power))

    def sizes(self, values: Table, without: int | None = None) -> Array:
        """Of each row; from the other columns if `without` names one. Gaps are passed over."""
        used = np.arange(len(self.weights)) != without
        weights, shares, parts = self.weights * used, self.shares * used, []
        for tile in tiles(values):
            seen = shares.sum() - entrywise(np.isnan, tile) @ shares
            parts.append(entrywise(_root, tile) @ weights / np.maximum(seen, 1e-9))
        return np.concatenate([np.empty(0), *parts])

    def jitter(self, start: int, count: int) -> Array:
        """What makes the sizes of these rows draws from their posterior, up to a linear map.

        Given a sum of them, columns are negatively correlated. Given a draw, they are as they are
        given the true size.
        """
        stream = np.random.PCG64(0).advance(start)
        return np.asarray(self.error * ndtri(np.random.Generator(stream).random(count)))


def shows_depth(counts: Array, drivers: Array) -> bool:
    """Whether one factor besides the `drivers` moves all the columns, as no graph would."""
    if len(counts) < FEWEST_ROWS:
        return False
    if _has_factor(counts, residuals_of(np.sqrt(counts), drivers), _response, FACTOR_SHARE):
        return True
    some = np.flatnonzero(counts.any(axis=0))[:: 1 + counts.shape[1] // COMPARED_COLUMNS]
    if not len(some) or _dispersion(counts[:, some]) < OVERDISPERSED:
        return False
    logs = residuals_of(np.log1p(counts), drivers)
    return _has_factor(counts, logs, _log_response, OVERDISPERSED_SHARE)


def _has_factor(
    counts: Array, residuals: Array, response: Callable[[Array], Array], share: float
) -> bool:
    std = residuals.std(axis=0)
    varying = np.flatnonzero(std > 1e-9)
    if len(varying) < FEWEST_COLUMNS:
        return False
    row_sums = residuals @ np.divide(1, std, out=np.zeros_like(std), where=std > 1e-9)
    summed = row_sums.var() / len(varying) - 1
    if summed < CLEAR * np.sqrt(2 / len(counts)):
        return False
    fullness = np.count_nonzero(counts, axis=0) + np.arctan(counts.mean(axis=0)) / 2
    chosen = varying[np.argsort(-fullness[varying], kind="stable")[:COMPARED_COLUMNS]]
    u = residuals[:, chosen] / std[chosen]
    pairs = (u.T @ u / len(u))[np.triu_indices(len(chosen), 1)]
    typical = np.median(pairs)
    if typical < pairs.mean() / 2:  # only some of the columns move together
        return False
    if typical > TYPICAL_CORRELATION or summed > SUMMED_CORRELATION:
        return True
    if _dispersion(counts[:, chosen]) < LEAST_DISPERSION:
        return False
    few = max(len(u) // 4, FEWEST_COLUMNS)  # so that their correlations can be inverted
    return _has_a_weak_factor(u[:, :few], (response(counts[:, chosen]) / std[chosen])[:few], share)


def _response(counts: Array) -> Array:
    """The slope in log depth of each mean root, which goes as √depth, or if rare as depth."""
    return np.asarray(np.sqrt(counts).mean(axis=0) * (1 + (counts == 0).mean(axis=0)) / 2)


def _log_response(counts: Array) -> Array:
    """The same for log(1 + count)."""
    return np.asarray((counts / (1 + counts)).mean(axis=0))


def _has_a_weak_factor(u: Array, response: Array, share: float) -> bool:
    """A factor gives every pair a small partial correlation; a graph gives most pairs none."""
    (n, p), upper = u.shape, np.triu_indices(u.shape[1], 1)
    precision = np.linalg.inv(u.T @ u / n + 1e-6 * np.eye(p))
    scales = np.sqrt(precision.diagonal())
    partial = -(precision / np.outer(scales, scales))[upper]
    squares = (u @ precision / scales) ** 2
    variances = (squares.T @ squares)[upper] / (n * (n - p))
    weights = _factor_weights(u, response, np.full(p, LEAST_NOISE))[0] / scales
    shape = np.maximum(np.outer(weights, weights)[upper], 1e-300)
    size = np.median(partial / shape)
    # Pairs that stand out are edges, whatever the rest may be.
    weak = (partial - size * shape) ** 2 < 9 * variances * max(1, n / RESOLVED_ROWS)
    partial, shape, variances = partial[weak], shape[weak], variances[weak]
    if not shape @ shape > 0:
        return False
    fitted = shape * max(partial @ shape, 0) / (shape @ shape)
    noise = variances.sum() + 3 * np.sqrt(2 * variances @ variances)
    signal, misfit = fitted @ fitted, np.sum((partial - fitted) ** 2) - noise
    share = min(share, MOST_NEIGHBOURS / p)
    return bool(signal > CLEAR**2 * variances.mean() and signal > share * (signal + misfit))


def _factor_weights(residuals: Array, response: Array, least_noise: Array) -> tuple[Array, float]:
    """The weights l / ψ of the factor's best estimate, and its precision Σ l² / ψ.

    Maximum likelihood by Lawley's (1940) iteration, with loadings held near a multiple of the
    `response`. Free ones would follow any tight cluster of columns in place of the depth.
    """
    variance = np.einsum("ij,ij->j", residuals, residuals) / len(residuals)
    noise = np.maximum(variance, 1e-18)
    varies = variance > 1e-18
    weights, precision = varies * response / noise, 0.0
    if not varies.any():
        return weights, precision
    for _ in range(ITERATIONS):
        covariances = residuals @ weights @ residuals / len(residuals)
        total = max(covariances @ weights, 1e-300)
        common = max(1 - weights**2 @ noise / total, 0.01)
        loadings = covariances * np.sqrt(common / total)
        ratios = loadings[varies] / response[varies]
        scale = np.quantile(
            ratios, 0.5, weights=response[varies] ** 2 / variance[varies], method="inverted_cdf"
        )
        expected = max(scale, 1e-9) * response * varies
        loadings = np.clip(loadings, expected / LEEWAY, expected * LEEWAY)
        noise = np.maximum(variance - loadings**2, np.maximum(least_noise, 1e-18))
        weights = loadings / noise
        precision = float(weights @ loadings)
    return weights, precision


def _dispersion(counts: Array) -> float:
    """Pearson's statistic, per degree of freedom, of counts that differ only by depth."""
    counts = counts[counts.any(axis=1)]
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
    n, p = counts.shape
    return float(((counts - expected) ** 2 / expected).sum() / max((n - 1) * (p - 1), 1))


def _root(counts: Array) -> Array:
    return np.asarray(np.sqrt(np.fmax(counts, 0.0)))
