"""The copula's latent law: a normal one on the chosen edges, and hidden factors beside it.

A graph holds the pairs that stand clear of the noise. Topics, cell types and seasons correlate far
more pairs, each too faintly for an edge, and samples without them are too near to independent. So
the residuals' covariance is ΛΛᵀ + Ω⁻¹, with Λ of low rank and Ω sparse.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.sparse as sp
import xarray as xr
from scipy.linalg import eigh

from palm_dist.arrays import Array
from palm_dist.engine.runner import Runner
from palm_dist.sqr.copula.cells import Cells
from palm_dist.sqr.copula.correlations import ScoreMoments
from palm_dist.sqr.copula.law import Copula
from palm_dist.sqr.distribution.joint import Joint
from palm_dist.sqr.refit.gaussian import select_covariance
from palm_dist.sqr.refit.moments import symmetric

MOST_FACTORS = 32
COMPARED_COLUMNS = 256  # their 32,640 pairs tell two laws apart


@dataclass(eq=False)
class CopulaRefit:
    """Like `Refit`. Its `result` is Ω and Λ."""

    scores: ScoreMoments
    result: tuple[sp.csr_array, Array] | None = None

    @cached_property
    def copula(self) -> Copula:
        if self.result is None:
            with Runner() as runner:
                self.result = _best_law(runner, self.scores)
        return Copula.of(self.scores.cells, self.scores.latent, *self.result)

    def of(self, joint: Joint, _: Joint) -> Joint:
        """The latent law, with the factors at zero."""
        precision, moments = self.copula.precision, self.scores.latent
        effects = precision @ moments.loadings
        found = Joint.from_phi(joint.family, -precision / 2, -effects @ moments.centre)
        return replace(found, effects=None if joint.effects is None else effects)

    def to_dataset(self) -> xr.Dataset:
        content, pairs = self.scores.to_dataset(), self.scores.pairs
        if self.result is not None:
            precision, factors = self.result
            content["latent_diagonal"] = "variable", precision.diagonal()
            content["latent_edges"] = "refit_pair", precision[tuple(pairs)] if pairs.size else []
            content["latent_factors"] = ("variable", "factor"), factors
        return content

    @classmethod
    def from_dataset(cls, content: xr.Dataset, cells: Cells) -> "CopulaRefit":
        scores = ScoreMoments.from_dataset(content, cells)
        if "latent_factors" not in content:
            return cls(scores)
        edges, diagonal, factors = (
            content[f"latent_{name}"].values for name in ("edges", "diagonal", "factors")
        )
        return cls(scores, (symmetric(scores.pairs, edges, diagonal), factors))


def _best_law(runner: Runner, scores: ScoreMoments) -> tuple[sp.csr_array, Array]:
    """With factors or with none. A graph's own clusters look like factors too, and need none."""
    moments, seen = scores.latent, scores.cells.n_observed
    n = float(seen.mean() ** 2 / seen.max())  # about so many rows hold both of two columns

    def law(factors: Array) -> tuple[sp.csr_array, Array]:
        rest = replace(
            moments,
            variances=moments.variances - (factors**2).sum(axis=1),
            covariances=moments.covariances - factors[moments.pairs].prod(axis=0).sum(axis=1),
        )
        return select_covariance(runner, rest), factors

    plain = law(np.empty((len(moments.variances), 0)))
    if not (spikes := _spikes(scores.table, n)).size:
        return plain
    return min(plain, law(scores.latent_factors(spikes)), key=lambda x: _risk(scores, n, *x))


def _spikes(table: Array, n: float) -> Array:
    """The principal components that stand above the Marchenko–Pastur edge, as loadings (p, k).

    They are shrunk for the least squared error (Donoho, Gavish and Johnstone, 2018).
    """
    if not (p := len(table)):
        return table
    values, vectors = eigh(table.astype(float), subset_by_index=(max(p - MOST_FACTORS, 0), p - 1))
    ratio = p / n
    kept = values > (1 + np.sqrt(ratio)) ** 2
    middle = (values[kept] - 1 - ratio) / 2
    strengths = middle + np.sqrt(middle**2 - ratio)
    squared_cosines = (1 - ratio / strengths**2) / (1 + ratio / strengths)
    return np.asarray(vectors[:, kept] * np.sqrt(strengths * squared_cosines))


def _risk(scores: ScoreMoments, n: float, precision: sp.csr_array, factors: Array) -> float:
    """Mallows's (1973) Cp: up to a constant, the mean squared error of the law's correlations."""
    p, k = factors.shape
    columns = np.arange(0, p, -(-p // COMPARED_COLUMNS))
    pairs = columns[np.array(np.triu_indices(len(columns), 1))]
    covariance = np.linalg.inv(precision.toarray()) + factors @ factors.T
    seen = scores.table[tuple(pairs)]
    misfit = np.mean((seen - scores.implied(pairs, covariance[tuple(pairs)])) ** 2)
    parameters_per_pair = k * (2 * p - k + 1) / (p * (p - 1))
    return float(misfit + 2 * parameters_per_pair * np.mean((1 - seen**2) ** 2) / n)
