"""The latent variables' correlations, from those of their scores.

Scores of coarse cells correlate less than the latent variables do. By Mehler's formula their
covariance is Σ_k a_sk a_tk ρᵏ, with a the scores' Hermite coefficients. That rises with ρ, so it
can be inverted.
"""

from functools import partial

import numpy as np

from palm_dist.arrays import Array
from palm_dist.engine.passes import Passes
from palm_dist.sqr.copula.cells import GAP, Cells
from palm_dist.sqr.refit.moments import EdgeMoments, edge_sums

TERMS = 32
MOST_EXPLAINED = 0.99  # by the covariates, so that every value stays possible
_BISECTIONS = 24


def latent_moments(passes: Passes, cells: Cells, pairs: Array) -> EdgeMoments:
    """One pass over the observed table."""
    sums, terms = edge_sums(passes, partial(_scores, cells), pairs), _hermite_terms(cells)
    centre, whitening, crossed = sums.whitened()
    slopes = crossed / cells.n_observed[:, None]
    explained = (slopes**2).sum(axis=1)
    shares = np.minimum(_invert(terms**2, explained), MOST_EXPLAINED) * (explained > 0)
    loadings = slopes * np.sqrt(shares / np.maximum(explained, 1e-300))[:, None]

    (s, t), n = pairs, np.maximum(sums.counts, 1)
    left = np.maximum(cells.information - explained, 1e-12)
    scale = np.sqrt(left[s] * left[t])
    seen = np.clip((sums.products / n - np.einsum("ij,ij->i", slopes[s], slopes[t])) / scale, -1, 1)
    # Rare values that never, or always, coincide would give ρ = ±1. Take the noise's share off.
    seen *= np.maximum(1 - (1 - seen**2 + 1 / np.sqrt(n)) / np.maximum(n * seen**2, 1e-300), 0)
    common, series = np.einsum("ij,ij->i", loadings[s], loadings[t]), terms[:, s] * terms[:, t]
    covariances = _invert(series, _mehler(series, common) + seen * scale) - common
    errors = (1 - seen**2) ** 2 / np.maximum(n * cells.information[s] * cells.information[t], 1e-3)
    return EdgeMoments(
        pairs, centre, loadings @ whitening.T, 1 - shares, covariances, errors, sums.designs
    )


def _scores(cells: Cells, x: Array) -> Array:
    return np.asarray(np.append(cells.scores[:GAP], np.nan)[cells.find(x)])


def _hermite_terms(cells: Cells) -> Array:
    """Shape (TERMS + 1, p). The last row stands for all the later terms."""
    bounds, terms = cells.upper[:GAP], np.empty((TERMS + 1, len(cells)))
    # A step at τ adds its height times φ(τ) h_{k−1}(τ) / √k, for orthonormal polynomials h.
    before, current = 0.0, np.diff(cells.scores) * np.exp(-(bounds**2) / 2) / np.sqrt(2 * np.pi)
    for k in range(1, TERMS + 1):
        terms[k - 1] = np.bincount(cells.columns, current) / np.sqrt(k)
        before, current = current, (bounds * current - np.sqrt(k - 1) * before) / np.sqrt(k)
    terms[TERMS] = np.sqrt(np.maximum(cells.information - (terms[:TERMS] ** 2).sum(axis=0), 0))
    return terms


def _mehler(series: Array, correlations: Array) -> Array:
    leading = np.polynomial.polynomial.polyval(correlations, series[:TERMS], tensor=False)
    return np.asarray(
        correlations * leading + series[TERMS] * np.maximum(correlations, 0) ** (4 * TERMS)
    )


def _invert(series: Array, covariances: Array) -> Array:
    correlations = np.zeros(len(covariances))
    for k in range(1, _BISECTIONS):
        correlations += np.sign(covariances - _mehler(series, correlations)) / 2**k
    return correlations
