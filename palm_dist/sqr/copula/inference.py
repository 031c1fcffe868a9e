"""Inference about a normal vector of mean zero, whose entries are known to lie in intervals."""

import numpy as np
import scipy.sparse as sp

from palm_dist.arrays import Array
from palm_dist.kernels import kernel
from palm_dist.sqr.copula.normal import mixed, quick_draw, quick_mean, truncated, uniform
from palm_dist.sqr.table.tiles import compressed

SETTLED, MOST_SWEEPS = 1e-3, 200  # in conditional standard deviations
GIBBS_SWEEPS = 3  # from a start near the posterior, the last of these is close to an exact draw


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
    _relax(compressed(coupling), diagonal, lower, upper, means, spreads)
    own = np.maximum(diagonal - spreads @ coupling.power(2), 1 / variances)
    return (means @ coupling - (diagonal - own) * means) / own, 1 / np.sqrt(own)


def posterior_draws(
    precision: sp.csr_array, variances: Array, lower: Array, upper: Array, first_row: int
) -> Array:
    """One for each row, by Gibbs sweeps from the `cavities`. A row's number is its seed."""
    z, deviations = cavities(precision, variances, lower, upper)
    diagonal = precision.diagonal()
    coupling = sp.csr_array(sp.diags_array(diagonal) - precision)
    z, deviations = np.ascontiguousarray(z), np.ascontiguousarray(deviations)
    _sweep(compressed(coupling), diagonal, lower, upper, first_row, deviations, z)
    return z


@kernel
def _sweep(
    coupling: tuple[Array, Array, Array],
    diagonal: Array,
    lower: Array,
    upper: Array,
    first_row: int,
    deviations: Array,
    z: Array,
) -> None:
    pointers, columns, data = coupling
    conditional = 1 / np.sqrt(diagonal)
    for i in range(len(z)):
        state = mixed(np.uint64(first_row + i))
        for sweep in range(1 + GIBBS_SWEEPS):
            for s in range(len(diagonal)):
                mean, deviation = z[i, s], deviations[i, s]
                if sweep:
                    if pointers[s] == pointers[s + 1]:
                        continue
                    mean, deviation = 0.0, conditional[s]
                    for e in range(pointers[s], pointers[s + 1]):
                        mean += data[e] * z[i, columns[e]]
                    mean *= deviation * deviation
                state = mixed(state)
                a, b = (lower[i, s] - mean) / deviation, (upper[i, s] - mean) / deviation
                z[i, s] = mean + deviation * quick_draw(a, b, uniform(state))[0]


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
                    means[i, s] = quick_mean(lower[i, s], upper[i, s], centre, deviations[s])
                    last[s], moved = centre, True
            if not moved:
                break
        for s in range(len(diagonal)):
            means[i, s], variances[i, s] = truncated(
                lower[i, s], upper[i, s], last[s], deviations[s]
            )
