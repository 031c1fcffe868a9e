"""The probability that a normal vector lies in a box, by sequential Monte Carlo (Ridgway, 2016).

With Ω = UᵀU, entry s given the later ones has the mean −Σ U_st z_t / U_ss. Particles take the
entries from the last to the first. A narrow interval needs none: all of them take its middle.
"""

import math
import zlib
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.linalg import lapack
from scipy.sparse.csgraph import reverse_cuthill_mckee

from palm_dist.arrays import Array
from palm_dist.kernels import vector_kernel
from palm_dist.sqr.copula.normal import log_mass, mixed, quick_draw, uniform
from palm_dist.sqr.refit.gaussian import groups
from palm_dist.sqr.table.tiles import compressed

PARTICLES, PANEL = 16, 4  # particles are resampled after a panel of wide intervals
NARROW = 0.2  # conditional standard deviations: the midpoint rule then errs by about 0.002


class Boxes(NamedTuple):
    """For one precision matrix. `factor` is U for the entries `linked`, in that order."""

    scales: Array
    linked: Array
    factor: sp.csr_array

    @classmethod
    def of(cls, precision: sp.csr_array) -> "Boxes":
        orders, factors = [np.empty(0, int)], [sp.csr_array((0, 0))]
        is_linked = np.diff(precision.indptr) > 1
        for nodes in (group[is_linked[group]] for group in groups(precision)):
            if len(nodes):  # in a narrow band, few entries of each particle are still needed
                nodes = nodes[reverse_cuthill_mckee(precision[nodes][:, nodes], True)]
                factors.append(sp.csr_array(lapack.dpotrf(precision[nodes][:, nodes].toarray())[0]))
                orders.append(nodes)
        factor = sp.csr_array(sp.block_diag(factors, "csr"))
        return cls(np.sqrt(precision.diagonal()), np.concatenate(orders), factor.sorted_indices())

    def log_probabilities(self, lower: Array, upper: Array, seeds: Array) -> Array:
        """Of each row's box. The error is independent between rows with different `seeds`."""
        alone = np.setdiff1d(np.arange(len(self.scales)), self.linked)
        totals = log_mass(*(ends[:, alone] * self.scales[alone] for ends in (lower, upper))).sum(1)
        if len(self.linked):
            last = self.factor.indices[self.factor.indptr[1:] - 1]
            reaches = np.append(0, np.maximum.accumulate(last)[:-1] + 1)
            lower, upper = lower.take(self.linked, axis=1), upper.take(self.linked, axis=1)
            _filter(
                *compressed(self.factor), reaches, lower, upper, seeds.astype(np.uint64), totals
            )
        return np.asarray(totals)


def row_seeds(cells: Array) -> Array:
    """From a row's content, so that its score does not depend on where it stands."""
    return np.array([zlib.crc32(row) for row in np.ascontiguousarray(cells)])


@vector_kernel
def _filter(
    pointers: Array,
    columns: Array,
    factor: Array,
    reaches: Array,
    lower: Array,
    upper: Array,
    seeds: Array,
    totals: Array,
) -> None:
    """The entries before s depend on none from `reaches[s]` on."""
    p, one = lower.shape[1], np.uint64(1)
    z, is_shared = np.empty((p, PARTICLES)), np.empty(p, np.bool_)
    pulls, weights, exponents = np.empty(PARTICLES), np.ones(PARTICLES), np.zeros(PARTICLES)
    for i in range(len(totals)):
        state, total, n_wide = seeds[i], 0.0, 0
        for s in range(p - 1, -1, -1):
            scale, pull, count = factor[pointers[s]], 0.0, 1
            for e in range(pointers[s] + one, pointers[s + 1]):
                t, entry = columns[e], factor[e]
                if is_shared[t]:
                    pull += entry * z[t, 0]
                    continue
                for k in range(PARTICLES):
                    pulls[k] = (pulls[k] if count > 1 else 0.0) + entry * z[t, k]
                count = PARTICLES
            a, b = scale * lower[i, s] + pull, scale * upper[i, s] + pull
            is_shared[s] = b - a < NARROW
            if is_shared[s]:
                z[s, 0], middle = (lower[i, s] + upper[i, s]) / 2, (a + b) / 2
                total += math.log((b - a) / math.sqrt(2 * math.pi)) - middle * middle / 2
                for k in range(PARTICLES if count > 1 else 0):
                    exponents[k] -= pulls[k] * (middle + pulls[k] / 2)
            else:
                # The levels are a lattice, shifted at random: each is uniform, and they are even.
                state = mixed(state)
                level, stride = uniform(state), (state % np.uint64(PARTICLES) | one) / PARTICLES
                for k in range(PARTICLES):
                    own = pulls[k] if count > 1 else 0.0
                    level += stride - math.floor(level + stride)
                    draw, mass, exponent = quick_draw(a + own, b + own, level)
                    z[s, k] = (draw - own - pull) / scale
                    weights[k], exponents[k] = weights[k] * mass, exponents[k] + exponent
                n_wide += 1
            if n_wide == PANEL or (n_wide > 0 and reaches[s] <= s):
                state = mixed(state)
                total += _resample(z[s : reaches[s]], is_shared[s:], weights, exponents, state)
                n_wide = 0
        totals[i] += total + _resample(z[:0], is_shared, weights, exponents, state)


@vector_kernel
def _resample(
    z: Array, is_shared: Array, weights: Array, exponents: Array, state: np.uint64
) -> float:
    """Systematically. It resets the weights, and gives the log of their mean."""
    top, total = exponents.max(), 0.0
    for k in range(PARTICLES):
        weights[k] *= 1.0 if exponents[k] == top else math.exp(exponents[k] - top)
        total += weights[k]
    if len(z):
        parents, copies = np.empty(PARTICLES, np.uint64), np.empty(PARTICLES)
        parent, reached = 0, weights[0]
        for k in range(PARTICLES):
            while reached < (k + uniform(state)) * total / PARTICLES and parent < PARTICLES - 1:
                parent += 1
                reached += weights[parent]
            parents[k] = parent
        for t in range(len(z)):
            if not is_shared[t]:
                for k in range(PARTICLES):
                    copies[k] = z[t, parents[k]]
                for k in range(PARTICLES):
                    z[t, k] = copies[k]
    for k in range(PARTICLES):
        weights[k], exponents[k] = 1.0, 0.0
    return float(top + math.log(total / PARTICLES))
