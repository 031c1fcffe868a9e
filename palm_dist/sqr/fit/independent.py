"""The model with no edges. It needs no rows: it matches each column's mean and variance of z."""

from dataclasses import replace

import numpy as np

from palm_dist.sqr.design.matrix import DenseRows, Problem
from palm_dist.sqr.solver.problem import OWN, Regressions
from palm_dist.sqr.solver.prox_newton import NodeSolver
from palm_dist.sqr.solver.state import Solution


def fit_independent(problem: Problem) -> Solution:
    """Constant columns are left with zeros for c and a."""
    margins = problem.margins
    nodes = np.flatnonzero(margins.varies)
    mean, spread = margins.mean[nodes], margins.spread[nodes]
    eta1, slope = problem.family.guess(mean, spread)
    start = Regressions.isolated(nodes, np.column_stack([slope * spread, eta1 * spread**2]))

    # Two rows at u = ±1 have the same mean and variance as the data.
    pair = replace(margins, n_rows=2, squares=margins.squares * 2 / margins.n_rows)
    stand_in = replace(problem, margins=pair, tol=problem.tol / 10, max_rounds=100)
    rows = DenseRows(stand_in, 2, [margins.mean + np.outer([-1, 1], margins.spread)])
    search = rows.answer(NodeSolver(stand_in, scope="own").solve(start))
    # Its stricter tolerance only gives the regressions a good start; they judge convergence.
    search.converged[:] = True
    return Solution.edgeless(np.zeros((len(margins.mean), OWN))).updated([search])
