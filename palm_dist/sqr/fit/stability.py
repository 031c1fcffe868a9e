"""From p regressions to one distribution.

The slopes are averaged with their transposes, and each node's own two parameters are refitted.
Where that gives no distribution, or one that runs away, it is repaired. No edge is ever dropped.
"""

from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import scipy.sparse as sp

from palm_dist.arrays import Array
from palm_dist.sqr.distribution.joint import Joint, scaled
from palm_dist.sqr.distribution.normalisability import (
    CERTAIN,
    SAFE_BOUND,
    TARGET_BOUND,
    positive_coupling,
    spectral_bound,
)
from palm_dist.sqr.distribution.repair import CAP_STEP, CAP_STEPS, Repair
from palm_dist.sqr.distribution.runaway import runaway_nodes
from palm_dist.sqr.fit.fitter import Fitter, Work
from palm_dist.sqr.solver.problem import CURVATURE, INTERCEPT, NODE_TERMS, Problem
from palm_dist.sqr.solver.state import Solution
from palm_dist.sqr.table.margins import Margins

# What may be changed to remove a runaway mode.
Remedy = Literal["none", "diagonal", "any"]

BEARABLE = 0.8  # a flat node's summed positive couplings; 1 is the edge of normalisability
FLAT = 0.3  # in −a: the plain exponential law has 0.21, and a normal one 0.5 or more
EXPONENT_GROWTH = 1.6  # each refit undoes part of a shrinkage, so the next is this much stronger


def in_data_units(problem: Problem, solution: Solution) -> Joint:
    """Convert each node's c, a, γ and β."""
    family, margins, terms = problem.family, problem.margins, solution.node_terms
    coupling = scaled(solution.slopes, margins.inverse_std)
    diagonal = terms[:, CURVATURE] * margins.inverse_std**2
    theta = terms[:, INTERCEPT] * margins.inverse_std
    theta = theta - 2 * diagonal * margins.mean - coupling @ margins.mean
    constant = ~margins.varies
    diagonal[constant], theta[constant] = family.point_mass(margins.highest[constant])
    effects = terms[:, NODE_TERMS:] * margins.inverse_std[:, None] if problem.n_covariates else None
    if problem.removed is not None:
        shifts = -(coupling @ problem.removed.T + 2 * diagonal[:, None] * problem.removed.T)
        theta, effects = theta + shifts[:, 0], shifts[:, 1:]
    joint = Joint(family, theta, diagonal, coupling, np.zeros(len(theta)), effects)
    return joint.centred(margins.mean, np.where(constant, np.inf, margins.std))


@dataclass
class Symmetriser(Repair):
    """The symmetric model as it is being repaired.

    Attributes
    ----------
    shrinkage
        The factor on the averaged slopes.
    ceiling : (p,)
        The bounds on a under which the nodes are refitted.
    runaway : int array
        The nodes of a far mode that was left.
    """

    fitter: Fitter
    solution: Solution
    ceiling: Array
    shrinkage: float = 1.0
    runaway: Array = field(default_factory=lambda: np.empty(0, np.int64))

    @property
    def margins(self) -> Margins:
        return self.fitter.preparation.margins

    @property
    def joint(self) -> Joint:
        return in_data_units(self.fitter.problem, self.solution)

    @property
    def is_linked(self) -> Array:
        return np.asarray(np.diff(self.solution.slopes.indptr) > 0)

    def refit_linked(self) -> None:
        self.refit(self.is_linked)

    def shrink(self, nodes: Array, factor: float) -> Array:
        """All of them, so that the weights keep their proportions."""
        self.shrinkage *= factor
        self.solution = replace(self.solution, slopes=self.solution.slopes * factor)
        return self.is_linked

    def make_normalisable(self) -> None:
        """Weaken flat nodes' positive couplings; only if that fails, shrink all the edges.

        A heavy-tailed exponential node has next to no curvature, so it can bear next to no
        positive coupling. One factor for all would take every edge down to that level.
        """
        limit, exponent = CERTAIN, 1.0
        while (excess := spectral_bound(self.joint)) >= limit:
            slopes, curvature = self.solution.slopes.copy(), self.solution.node_terms[:, CURVATURE]
            loads = np.where(-curvature < FLAT, positive_coupling(self.joint).sum(axis=1), 0.0)
            if loads.max() > TARGET_BOUND:
                cuts = BEARABLE / np.maximum(loads, BEARABLE)
                deeper = np.minimum(np.repeat(cuts, np.diff(slopes.indptr)), cuts[slopes.indices])
                slopes.data *= np.where(slopes.data > 0, deeper, 1.0)
                self.solution = replace(self.solution, slopes=slopes)
            else:
                # Weaker edges are refitted with a flatter diagonal, which takes back part of a cut.
                self.shrink(self.is_linked, (TARGET_BOUND / excess) ** exponent)
                exponent *= EXPONENT_GROWTH
            self.refit_linked()
            limit = SAFE_BOUND

    def find_unstable(self) -> Array:
        """Whether each node runs away, to a mode far from the data."""
        return runaway_nodes(self.joint, self.margins, cautious=True)

    def refit(self, nodes: Array) -> None:
        work = self.fitter.node_terms(self.solution, np.flatnonzero(nodes), self.ceiling)
        [self.solution] = self.fitter.run("refit", work)

    def lower_diagonal(self, nodes: Array) -> None:
        node_terms, problem = self.solution.node_terms.copy(), self.fitter.problem
        if problem.family.discrete:
            drop = CAP_STEP * problem.margins.std[nodes] ** 2
        else:  # Φ_ss has the data's unit, so it is doubled
            drop = -node_terms[nodes, CURVATURE]
        node_terms[nodes, CURVATURE] -= drop
        node_terms[nodes, INTERCEPT] += drop * self.solution.h_ca_over_h_cc[nodes]
        self.ceiling[nodes] = node_terms[nodes, CURVATURE]
        self.solution = replace(self.solution, node_terms=node_terms)


def averaged(fitter: Fitter, nodes: Solution) -> Work:
    """The `Solution` whose slopes are averaged, and whose node terms are refitted."""
    average = sp.csr_array((nodes.slopes + nodes.slopes.T) / 2)
    average.eliminate_zeros()
    return fitter.node_terms(
        replace(nodes, slopes=average), np.flatnonzero(np.diff(average.indptr))
    )


def symmetrise(
    fitter: Fitter, average: Solution, independent: Solution, remedy: Remedy
) -> Symmetriser:
    """Repair the `averaged` regressions, to give a stable model."""
    family, unbounded = fitter.problem.family, np.full(len(average.node_terms), np.inf)
    model = Symmetriser(fitter, average, unbounded)
    if not family.always_normalisable:
        model.make_normalisable()
    if not (family.may_run_away and average.slopes.nnz):
        return model
    mended = replace(model, ceiling=unbounded.copy())
    if remedy == "none" or not mended.restore(CAP_STEPS, may_shrink=remedy == "any"):
        model.runaway = np.flatnonzero(runaway_nodes(model.joint, model.margins, cautious=False))
        return model
    # Large, overdispersed counts need their diagonal. The regressions count each edge twice, so it
    # is worth half their gain; if the repair cost half of that, only shrink.
    linked, loss = model.joint.linked, model.solution.loss
    cost, gain = (mended.solution.loss - loss)[linked], (independent.loss - loss)[linked]
    if remedy == "any" and cost.sum() > gain.sum() / 4:
        shrunk = replace(model, ceiling=unbounded.copy())
        if shrunk.restore(0):
            return shrunk
    return mended
