"""Each value less what the rest of its row predicts, for `compare`."""

import numpy as np

from palm_dist.arrays import Array
from palm_dist.engine.slabs import Slab
from palm_dist.sqr.copula.inference import cavities
from palm_dist.sqr.copula.law import Copula
from palm_dist.sqr.copula.normal import truncated_draws
from palm_dist.sqr.design.rows import Rows
from palm_dist.sqr.design.tiles import as_dense
from palm_dist.sqr.distribution.joint import Joint

# From a start near the posterior, the last of these sweeps is close to an exact draw.
GIBBS_SWEEPS = 3


def root_residuals(regressions: Joint, slab: Slab) -> Array:
    """z − E[z | the rest], under the nodes' own regressions."""
    z = regressions.family.root(np.asarray(as_dense(slab.values), np.float64))
    eta2 = regressions.theta + z @ regressions.coupling.T
    if regressions.effects is not None:
        eta2 += Rows.of(slab).design @ regressions.effects.T
    return np.asarray(z - regressions.family.moments(regressions.diagonal, eta2).mean)


def latent_residuals(copula: Copula, slab: Slab) -> Array:
    """Ωz for a draw of the latent z.

    Its mean would be smoother in a group with more gaps, ties or zeros, and so seem to differ.
    """
    x = np.asarray(as_dense(slab.values), np.float64)
    _, *ends = copula.intervals(x, Rows.of(slab).design)
    precision, variances, lower, upper = copula.with_factors(*ends)
    seeds = range(slab.start, slab.start + len(x))
    shape = (1 + GIBBS_SWEEPS, len(variances))
    levels = np.stack([np.random.default_rng(row).random(shape) for row in seeds], axis=1)

    def drawn(s: int | slice, means: Array, deviations: Array, level: Array) -> Array:
        low, high = ((end[:, s] - means) / deviations for end in (lower, upper))
        return np.asarray(means + deviations * truncated_draws(low, high, level[:, s])[0])

    start = cavities(precision, variances, lower, upper)
    z, diagonal = np.asfortranarray(drawn(slice(None), *start, levels[0])), precision.diagonal()
    for level in levels[1:]:
        for s in np.flatnonzero(np.diff(precision.indptr) > 1).tolist():
            row = slice(*precision.indptr[s : s + 2])
            means = z[:, s] - z[:, precision.indices[row]] @ precision.data[row] / diagonal[s]
            z[:, s] = drawn(s, means, diagonal[s] ** -0.5, level)
    p = x.shape[1]
    z[:, p:] = -(z[:, :p] @ precision[:p, p:]) / diagonal[p:]  # which sums the factors out
    return np.asarray(z @ precision[:, :p])
