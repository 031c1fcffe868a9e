"""The latent variables' correlations, from those of their scores.

Scores of coarse cells correlate less than the latent variables do. By Mehler's formula their
covariance is Σ_k a_sk a_tk ρᵏ, with a the scores' Hermite coefficients. That rises with ρ, so it
can be inverted.
"""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import xarray as xr

from palm_dist.arrays import Array
from palm_dist.engine.passes import Passes
from palm_dist.sqr.copula.cells import GAP, Cells
from palm_dist.sqr.copula.mixture import Mixture
from palm_dist.sqr.refit.gaussian import LARGEST_GROUP
from palm_dist.sqr.refit.moments import EdgeMoments, edge_sums
from palm_dist.sqr.table.tiles import Table

TERMS = 32
MOST_EXPLAINED = 0.99  # by the covariates, so that every value stays possible
CALIBRATIONS = 2  # a third moves a loading by less than its standard error
_BISECTIONS = 24
_STORED = {
    "pairs": ("refit_end", "refit_pair"),
    "counts": ("refit_pair",),
    "correlations": ("refit_pair",),
    "table": ("table_row", "table_column"),
    "centre": ("design_column",),
    "whitening": ("design_column", "white_column"),
    "slopes": ("variable", "white_column"),
    "designs": ("design_row", "design_column"),
}


@dataclass(frozen=True, eq=False)
class ScoreMoments:
    """The regression of the cells' scores on the whitened design, and its residuals' correlations.

    Attributes
    ----------
    pairs, counts, correlations : (2, edges), (edges,) and (edges,)
        The edges, the rows that hold both ends, and their correlations.
    table : (p, p) or (0, 0)
        Those of all pairs, up to `LARGEST_GROUP` columns.
    centre, whitening, slopes : (q,), (q, r) and (p, r)
    designs : (m, q)
        Rows of the training design, at random.
    """

    cells: Cells
    pairs: Array
    counts: Array
    correlations: Array
    table: Array
    centre: Array
    whitening: Array
    slopes: Array
    designs: Array

    @classmethod
    def of(cls, passes: Passes, cells: Cells, pairs: Array) -> "ScoreMoments":
        """One pass over the observed table."""
        is_wide = len(cells) > LARGEST_GROUP
        sums = edge_sums(passes, partial(_scores, cells), pairs if is_wide else None)
        centre, whitening, crossed = sums.whitened()
        slopes, counts = crossed / cells.n_observed[:, None], np.maximum(sums.counts, 1)
        explained = slopes[pairs].prod(axis=0).sum(axis=1) if is_wide else slopes @ slopes.T
        std = _residual_std(cells, slopes)
        scale = std[pairs].prod(axis=0) if is_wide else np.outer(std, std)
        found = np.clip((sums.products / counts - explained) / scale, -1, 1)
        edges, table = (..., np.empty((0, 0))) if is_wide else (tuple(pairs), found)
        design = centre, whitening, slopes, sums.designs
        return cls(cells, pairs, counts[edges], found[edges], table.astype(np.float32), *design)

    def to_dataset(self) -> xr.Dataset:
        return xr.Dataset({f"score_{k}": (dims, getattr(self, k)) for k, dims in _STORED.items()})

    @classmethod
    def from_dataset(cls, content: xr.Dataset, cells: Cells) -> "ScoreMoments":
        return cls(cells, **{name: content[f"score_{name}"].values for name in _STORED})

    @cached_property
    def latent(self) -> EdgeMoments:
        """The moments of the latent variables that would give these."""
        (s, t), n, seen = self.pairs, self.counts, self.correlations
        # Rare values that never, or always, coincide would give ρ = ±1. Take the noise's share off.
        noise = (1 - seen**2 + 1 / np.sqrt(n)) / np.maximum(n * seen**2, 1e-300)
        seen = seen * np.maximum(1 - noise, 0)
        series, common, scale = self._of_pairs(self.pairs)
        covariances = _invert(series, _mehler(series, common) + seen * scale) - common
        information = self.cells.information
        errors = (1 - seen**2) ** 2 / np.maximum(n * information[s] * information[t], 1e-3)
        loadings, variances = self._loadings @ self.whitening.T, 1 - self._shares
        return EdgeMoments(
            self.pairs, self.centre, loadings, variances, covariances, errors, self.designs
        )

    def implied(self, pairs: Array, covariances: Array) -> Array:
        """The entries of `table` that these covariances of the latent residuals would give."""
        series, common, scale = self._of_pairs(pairs)
        return np.asarray((_mehler(series, common + covariances) - _mehler(series, common)) / scale)

    def latent_factors(self, factors: Array) -> Array:
        """The latent variables' loadings (p, k) on what has these in the standardised residuals."""
        explained = (factors**2).sum(axis=1) * _residual_std(self.cells, self.slopes) ** 2
        series, before = self._terms**2, self._shares
        shares = _invert(series, _mehler(series, before) + explained) - before
        return _with_squares(factors, np.clip(shares, 0, MOST_EXPLAINED * (1 - before)))

    def _of_pairs(self, pairs: Array) -> tuple[Array, Array, Array]:
        """Mehler's series, the latent covariance due to the design, and the residuals' scale."""
        return (
            self._terms[:, pairs[0]] * self._terms[:, pairs[1]],
            self._loadings[pairs].prod(axis=0).sum(axis=1),
            _residual_std(self.cells, self.slopes)[pairs].prod(axis=0),
        )

    @cached_property
    def _terms(self) -> Array:
        return _hermite_terms(self.cells)

    @cached_property
    def _loadings(self) -> Array:
        return _with_squares(self.slopes, self._shares)

    @cached_property
    def _shares(self) -> Array:
        """The design's share of each latent variance.

        A normal design would give a score the slope a_1 √share. A skewed one, such as a depth or a
        small group, gives another, so each share is corrected by the slope that it really gives.
        """
        target, most = np.linalg.norm(self.slopes, axis=1), np.sqrt(MOST_EXPLAINED)
        loadings = np.minimum(target / np.maximum(self._terms[0], 1e-300), most)
        white = (self.designs - self.centre) @ self.whitening
        for s in np.flatnonzero(target).tolist():
            index, own = white @ self.slopes[s] / target[s], self.cells.of_column(s)
            if index.std() < 0.5:  # the designs that were kept miss a rare group
                continue
            mixture = Mixture.of((index - index.mean()) / index.std())
            steps = self.cells.upper[own][:-1], np.diff(self.cells.scores[own])
            for _ in range(CALIBRATIONS):
                found = mixture.slope(loadings[s], *steps)
                loadings[s] = min(loadings[s] * target[s] / max(found, 1e-300), most)
        return np.asarray(loadings**2)


def _scores(cells: Cells, x: Table) -> Array:
    return cells.looked_up(np.append(cells.scores[:GAP], np.nan), x)


def _residual_std(cells: Cells, slopes: Array) -> Array:
    return np.asarray(np.sqrt(np.maximum(cells.information - (slopes**2).sum(axis=1), 1e-12)))


def _with_squares(rows: Array, squares: Array) -> Array:
    return np.asarray(rows * np.sqrt(squares / np.maximum((rows**2).sum(axis=1), 1e-30))[:, None])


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
