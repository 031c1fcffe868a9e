"""`family="auto"`: an SQR family if the columns have its shape, and otherwise the copula.

The copula loses little on data from an SQR family, and they lose much on other data. So the test,
a G-test of each column against the family's own law, is strict.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import kl_div, ndtr

from palm_dist.arrays import Array
from palm_dist.io.source import Source
from palm_dist.sqr.copula.cells import COPULA, Cells
from palm_dist.sqr.families import FAMILIES, Family
from palm_dist.sqr.fit.fitter import fit_independent
from palm_dist.sqr.fit.stability import in_data_units
from palm_dist.sqr.solver.problem import Problem
from palm_dist.sqr.table.margins import Margins
from palm_dist.sqr.table.survey import require_no_underflow

TESTED_COLUMNS = 400
CUTS = np.array([-3.1, -2.3, -1.6, -0.9, -0.3, 0.3, 0.9, 1.6, 2.3, 3.1, 3.8])  # as normal scores
LARGEST_POISSON_COUNT = 1e6  # beyond, its distribution function takes long to sum
# A misfit counts if it is this many standard errors above chance, and costs this many nats for
# each non-zero value. An SQR model's own margins are mixtures, which cost up to a third of that.
TOGETHER, ALONE = (4.0, 0.004), (12.0, 0.05)


class Choice(NamedTuple):
    family: str
    reason: str


def choose_family(cells: Cells, source: Source) -> Choice:
    n_rows, axis = len(source), source.axes[1]
    if any(len(levels) > 2 for levels in source.levels.values()):
        return Choice(COPULA, "some columns are ordered categories")
    if gaps := n_rows * len(cells) - int(cells.counts[~np.isnan(cells.first)].sum()):
        return Choice(COPULA, f"{gaps:,} value(s) are missing")
    if np.isin([cells.first, cells.last], (0, 1)).all():
        return Choice("bernoulli", "every value is 0 or 1")
    varying, is_signed = np.flatnonzero(np.diff(cells.starts) > 1), cells.first.min() < 0
    if not cells.whole[varying].any():
        names = ["gaussian"] if is_signed else ["exponential", "gaussian"]
    elif not cells.whole.all():
        return Choice(COPULA, "some columns hold whole numbers and others do not")
    elif is_signed or cells.last.max() > LARGEST_POISSON_COUNT:
        return Choice(COPULA, "the whole numbers are too low or too high for the poisson family")
    else:
        names = ["poisson"]
    if not len(tested := varying[:: 1 + len(varying) // TESTED_COLUMNS]):
        return Choice(names[-1], "no column varies")

    ends = cells.first[cells.starts[:-1]], cells.last[cells.starts[1:] - 1]
    require_no_underflow(*ends, axis)
    misfits = {name: _misfit(FAMILIES[name], cells, tested) for name in names}
    best = min(misfits, key=lambda name: misfits[name][0].sum())
    deviance, freedom = misfits[best]
    nonzero = np.bincount(cells.columns, cells.counts * (cells.first != 0))[tested]
    evidence = np.array([deviance - freedom, freedom, nonzero])
    if _is_poor(evidence.sum(axis=1), *TOGETHER) or _is_poor(evidence, *ALONE):
        worst = axis.describe(int(tested[evidence[0].argmax()]))
        laws = " or ".join(names)
        return Choice(COPULA, f"the columns are not of {laws} shape, least of all column {worst}")
    return Choice(best, "the columns have its shape")


def _is_poor(evidence: Array, errors: float, nats: float) -> bool:
    excess, freedom, nonzero = evidence
    return bool(np.any((excess > errors * np.sqrt(2 * freedom)) & (excess > 2 * nats * nonzero)))


def _misfit(family: Family, cells: Cells, columns: Array) -> tuple[Array, Array]:
    """Each column's deviance from the family's law with its mean and variance of z, and its df."""
    margins = _margins(family, cells, columns)
    if (too_wide := margins.std > family.largest_std).any():
        return np.where(too_wide, margins.std * 1e9, 0.0), np.ones(len(columns))
    problem = Problem(family, margins, 1e-4)
    law = in_data_units(problem, fit_independent(problem))
    ends = cells.search(cells.upper, np.tile(CUTS, (len(columns), 1)).T, columns)
    ends = np.minimum(ends, cells.starts[columns + 1] - 2)  # the top cell has no border
    expected = family.cdf(*np.broadcast_arrays(law.diagonal, law.theta, cells.borders[ends]))
    observed, expected = (
        np.diff(levels, axis=0, prepend=0, append=1)
        for levels in (ndtr(cells.upper[ends]), expected)
    )
    deviance = 2 * margins.n_rows * kl_div(observed, np.maximum(expected, 1e-16)).sum(axis=0)
    return np.nan_to_num(deviance, nan=np.inf), np.maximum((observed > 0).sum(axis=0) - 2.0, 1.0)


def _margins(family: Family, cells: Cells, columns: Array) -> Margins:
    """As if each cell's values lay at its middle."""
    z, heads = family.root(cells.first / 2 + cells.last / 2), cells.starts[:-1]
    n = int(cells.n_observed[0])
    mean = np.add.reduceat(cells.shares * z, heads)
    gaps = z - mean[cells.columns]
    squares, cubes, fourths = (
        np.add.reduceat(cells.counts * gaps**k, heads)[columns] for k in (2, 3, 4)
    )
    ends = z[heads[columns]], z[cells.starts[columns + 1] - 1]
    return Margins(
        n, mean[columns], squares, cubes, fourths, *ends, np.full(len(columns), n), np.inf
    )
