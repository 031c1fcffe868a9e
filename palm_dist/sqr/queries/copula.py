"""The `Distribution` of the latent Gaussian copula."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from palm_dist.arrays import Array
from palm_dist.engine.passes import Passes
from palm_dist.engine.runner import Runner
from palm_dist.engine.slabs import Slab
from palm_dist.errors import InputError
from palm_dist.sqr.copula.inference import posterior_draws
from palm_dist.sqr.copula.joint import CopulaRefit
from palm_dist.sqr.copula.law import Copula, CopulaConditional
from palm_dist.sqr.distribution.conditionals import RadialConditional
from palm_dist.sqr.distribution.sampling import Mixing
from palm_dist.sqr.queries.square_root import SquareRootDistribution
from palm_dist.sqr.table.gaps import BandFunction, by_row
from palm_dist.sqr.table.rows import Rows
from palm_dist.sqr.table.tiles import as_dense


class CopulaDistribution(SquareRootDistribution):
    """Its `joint` and log-partition are those of the latent variables."""

    @property
    def copula(self) -> Copula:
        assert isinstance(self.parameters.refit, CopulaRefit)
        return self.parameters.refit.copula

    def sample(
        self, runner: Runner, design: Array, seed: int, burn_in: int | None, thinning: int | None
    ) -> Array:
        return self.copula.sample(runner, design, seed)

    def mixing(self, runner: Runner, seed: int) -> Mixing:
        return Mixing(1.0, 1.0, 0)

    def log_density(self, passes: Passes) -> Array:
        return self._by_row(passes, "score", self.copula.log_likelihood)

    def gain(self, passes: Passes) -> Array:
        return self._by_row(passes, "score", self.copula.gain)

    def pseudo_log_density(self, passes: Passes) -> float:
        return float(self._by_row(passes, "pseudo-score", self.copula.pseudo_likelihood).mean())

    def conditional(self, passes: Passes, node: int) -> CopulaConditional:
        latent = self._by_row(passes, "conditional", partial(self.copula.conditional, node))
        return CopulaConditional(self.copula, node, *latent.T)

    def radial_conditional(self, direction: ArrayLike) -> RadialConditional:
        raise InputError(
            "The copula has no radial conditional. Give another family, such as 'poisson'."
        )

    def imputer(self) -> Copula:
        return self.copula

    def residuals(self) -> Callable[[Slab], Array]:
        return partial(latent_residuals, self.copula)

    def _by_row(self, passes: Passes, label: str, function: BandFunction) -> Array:
        return by_row(passes, label, self.parameters.joint.family, function)


def latent_residuals(copula: Copula, slab: Slab) -> Array:
    """Ωz for a draw of the latent z.

    Its mean would be smoother in a group with more gaps, ties or zeros, and so seem to differ.
    """
    x = np.asarray(as_dense(slab.values), np.float64)
    _, *ends = copula.intervals(x, Rows.of(slab).design)
    precision, variances, lower, upper = copula.with_factors(*ends)
    z = posterior_draws(precision, variances, lower, upper, slab.start)
    diagonal = precision.diagonal()
    p = x.shape[1]
    z[:, p:] = -(z[:, :p] @ precision[:p, p:]) / diagonal[p:]  # which sums the factors out
    return np.asarray(z @ precision[:, :p])
