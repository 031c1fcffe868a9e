"""Inference about a normal vector of mean zero, whose entries are known to lie in intervals."""

import math
import zlib

import numpy as np
import scipy.sparse as sp
from scipy.linalg import lapack
from scipy.special import logsumexp

from palm_dist.arrays import Array
from palm_dist.kernels import kernel
from palm_dist.sqr.copula.normal import log_mass, truncated, truncated_draws

SETTLED, MOST_SWEEPS = 1e-3, 200  # in conditional standard deviations
PARTICLES, PANEL = 32, 8  # particles are resampled after each panel of columns
_PARTICLE_ENTRIES = 2**21


def cavities(
    precision: sp.csr_array, variances: Array, lower: Array, upper: Array
) -> tuple[Array, Array]:
    """Each entry's mean and standard deviation given the row's other intervals, (n, p).

    Mean-field iterations place every entry within its interval. Onsager's reaction term then takes
    out what an entry's neighbours learned from the entry itself (Opper and Winther, 2001).
    """
    diagonal = precision.diagonal()
    coupling = sp.csr_array(sp.diags_array(diagonal) - precision)
    means, spreads = np.zeros((2, *lower.shape))
    neighbours = coupling.indptr.astype(np.int64), coupling.indices.astype(np.int64), coupling.data
    _relax(neighbours, diagonal, lower, upper, means, spreads)
    own = np.maximum(diagonal - spreads @ coupling.power(2), 1 / variances)
    return (means @ coupling - (diagonal - own) * means) / own, 1 / np.sqrt(own)


def log_probabilities(precision: sp.csr_array, lower: Array, upper: Array, seeds: Array) -> Array:
    """log Pr(lower < z < upper) of each row, by sequential Monte Carlo (Ridgway, 2016).

    The error is independent between rows with different `seeds`.
    """
    linked = np.diff(precision.indptr) > 1
    scale = np.sqrt(precision.diagonal()[~linked])
    totals = log_mass(lower[:, ~linked] * scale, upper[:, ~linked] * scale).sum(axis=1)
    if linked.any():
        factor = lapack.dpotrf(precision[linked][:, linked].toarray())[0]
        lower, upper = lower[:, linked], upper[:, linked]
        height = max(1, _PARTICLE_ENTRIES // (PARTICLES * len(factor)))
        for start in range(0, len(totals), height):
            rows = slice(start, start + height)
            totals[rows] += _filter(factor, lower[rows], upper[rows], seeds[rows])
    return np.asarray(totals)


def row_seeds(cells: Array) -> Array:
    """From a row's content, so that its score does not depend on where it stands."""
    return np.array([zlib.crc32(row) for row in np.ascontiguousarray(cells)])


def _filter(factor: Array, lower: Array, upper: Array, seeds: Array) -> Array:
    """With Ω = UᵀU, entry s given the later ones has the mean −Σ U_st z_t / U_ss."""
    n, p = lower.shape
    levels = np.array([np.random.default_rng(seed).random((p, PARTICLES + 1)) for seed in seeds])
    pulls, totals = np.zeros((p, n * PARTICLES)), np.zeros(n)  # Σ U_st z_t so far
    for stop in range(p, 0, -PANEL):
        start = max(stop - PANEL, 0)
        z, log_weights = np.zeros((stop - start, n * PARTICLES)), np.zeros((n, PARTICLES))
        for s in reversed(range(start, stop)):
            pull = (pulls[s] + factor[s, start:stop] @ z).reshape(n, PARTICLES)
            a, b = (factor[s, s] * ends[:, [s]] + pull for ends in (lower, upper))
            noise, masses = truncated_draws(a, b, levels[:, s, 1:])
            z[s - start] = ((noise - pull) / factor[s, s]).ravel()
            log_weights += masses
        total = logsumexp(log_weights, axis=1)
        totals += total - math.log(PARTICLES)
        # Systematic resampling, for all rows at once.
        reached = np.exp(log_weights - total[:, None]).cumsum(axis=1) * PARTICLES
        reached = np.minimum(np.floor(reached + levels[:, start, :1]), PARTICLES).astype(int)
        reached[:, -1] = PARTICLES
        parents = np.repeat(np.arange(n * PARTICLES), np.diff(reached, prepend=0).ravel())
        pulls = pulls[:start].take(parents, axis=1)
        pulls += factor[:start, start:stop] @ z[:, parents]
    return totals


@kernel
def _relax(
    coupling: tuple[Array, Array, Array],
    diagonal: Array,
    lower: Array,
    upper: Array,
    means: Array,
    variances: Array,
) -> None:
    pointers, columns, data = coupling
    deviations, last = 1 / np.sqrt(diagonal), np.empty(len(diagonal))
    for i in range(len(means)):
        for sweep in range(MOST_SWEEPS):
            moved = False
            for s in range(len(diagonal)):
                centre = 0.0
                for e in range(pointers[s], pointers[s + 1]):
                    centre += data[e] * means[i, columns[e]]
                centre /= diagonal[s]
                if sweep == 0 or abs(centre - last[s]) > SETTLED * deviations[s]:
                    found = truncated(lower[i, s], upper[i, s], centre, deviations[s])
                    means[i, s], variances[i, s] = found
                    last[s], moved = centre, True
            if not moved:
                break
