"""From p regressions to one distribution.

The slopes are averaged with their transposes, and each node's own two parameters are refitted.
Where that gives no distribution, or one that runs away, it is mended. No edge is ever dropped.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
import scipy.sparse as sp

from palm_dist.arrays import Array
from palm_dist.sqr.design.matrix import Problem
from palm_dist.sqr.distribution.joint import Joint
from palm_dist.sqr.distribution.normalisability import CERTAIN, attraction, tension
from palm_dist.sqr.distribution.runaway import runaway_nodes
from palm_dist.sqr.solver.problem import CURVATURE, INTERCEPT
from palm_dist.sqr.solver.state import Solution

# Refits c and a of some nodes, with a under its ceiling, (p,).
Refit = Callable[[Solution, Array, Array], Solution]
# What may be changed to remove a runaway mode.
Remedy = Literal["none", "diagonal", "any"]

TARGET_TENSION = 0.99
BEARABLE = 0.8  # the sum of a flat node's attractions, where 1 is the edge of normalisability
FLAT = 0.3  # in −a: the plain exponential law has 0.21, and a normal one 0.5 or more
CAP_STEP, CAP_STEPS, SHRINK_STEP = 0.25, 2, 0.93


@dataclass
class Symmetriser:
    """The symmetric model as it is being mended.

    Attributes
    ----------
    shrinkage
        The factor on the averaged slopes.
    ceiling : (p,)
        The bounds on a under which the nodes are refitted.
    """

    problem: Problem
    refit: Refit
    solution: Solution
    ceiling: Array
    shrinkage: float = 1.0

    @property
    def joint(self) -> Joint:
        family, margins = self.problem.family, self.problem.margins
        return Joint.from_standard(family, margins, self.solution.own, self.solution.slopes)

    def refit_linked(self) -> None:
        linked = np.flatnonzero(np.diff(self.solution.slopes.indptr))
        self.solution = self.refit(self.solution, linked, self.ceiling)

    def shrink(self, factor: float) -> None:
        self.shrinkage *= factor
        self.solution = replace(self.solution, slopes=self.solution.slopes * factor)

    def make_normalisable(self) -> None:
        """Weaken the attraction of flat nodes; only if that is not enough, shrink all the edges.

        A heavy-tailed exponential node has next to no curvature, so it can bear next to no
        attraction. One factor for all would take every edge down to that level.
        """
        limit, boldness = CERTAIN, 1.0
        while (excess := tension(self.joint)) >= limit:
            slopes, stiffness = self.solution.slopes.copy(), -self.solution.own[:, CURVATURE]
            loads = np.where(stiffness < FLAT, attraction(self.joint).sum(axis=1), 0.0)
            if loads.max() > TARGET_TENSION:
                cuts = BEARABLE / np.maximum(loads, BEARABLE)
                deeper = np.minimum(np.repeat(cuts, np.diff(slopes.indptr)), cuts[slopes.indices])
                slopes.data *= np.where(slopes.data > 0, deeper, 1.0)
                self.solution = replace(self.solution, slopes=slopes)
            else:
                # Weaker edges are refitted with a flatter diagonal, which takes back part of a cut.
                self.shrink((TARGET_TENSION / excess) ** boldness)
                boldness *= 1.6
            self.refit_linked()
            limit = (1 + TARGET_TENSION) / 2

    def remove_runaway(self, most_cuts: int, may_shrink: bool) -> bool:
        """Lower the diagonal of the nodes that run away; only if that fails, shrink the edges.

        The first costs little likelihood while the cut is small, and leaves the edges as they are.
        Returns whether the model is now sound.
        """
        margins, cuts = self.problem.margins, np.zeros(len(self.ceiling), int)
        while (far := runaway_nodes(self.joint, margins, cautious=True)).any():
            shrinkage, before = self.shrinkage, cuts.copy()
            while far.any():  # foresee the refit, so as to read the data few times
                if (cut := far & (cuts < most_cuts)).any():
                    cuts += cut
                    self._lower_diagonal(cut)
                elif may_shrink and self.shrinkage > 1e-3:
                    self.shrink(SHRINK_STEP)
                else:
                    return False
                far = runaway_nodes(self.joint, margins, cautious=True)
            if self.shrinkage < shrinkage:
                self.refit_linked()
            else:
                capped = np.flatnonzero(cuts > before)
                self.solution = self.refit(self.solution, capped, self.ceiling)
        return True

    def _lower_diagonal(self, nodes: Array) -> None:
        own, drop = self.solution.own.copy(), CAP_STEP * self.problem.margins.spread[nodes] ** 2
        own[nodes, CURVATURE] -= drop
        own[nodes, INTERCEPT] += drop * self.solution.tie[nodes]
        self.ceiling[nodes] = own[nodes, CURVATURE]
        self.solution = replace(self.solution, own=own)


class Joined(NamedTuple):
    """The model, the conditional variances of u before it was mended, and its runaway nodes."""

    model: Symmetriser
    variance: Array
    runaway: Array


def symmetrise(
    problem: Problem, independent: Solution, nodes: Solution, refit: Refit, remedy: Remedy
) -> Joined:
    """Join the regressions into a normalisable model."""
    average = sp.csr_array((nodes.slopes + nodes.slopes.T) / 2)
    average.eliminate_zeros()
    unbounded, none = np.full(len(nodes.own), np.inf), np.empty(0, np.int64)
    model = Symmetriser(problem, refit, replace(nodes, slopes=average), unbounded)
    model.refit_linked()
    variance = model.solution.variance
    if not problem.family.discrete:
        model.make_normalisable()
    if not (problem.family.may_run_away and average.nnz):
        return Joined(model, variance, none)
    mended = replace(model, ceiling=unbounded.copy())
    if remedy != "none" and mended.remove_runaway(CAP_STEPS, may_shrink=remedy == "any"):
        # Large, overdispersed counts need their diagonal. The regressions count each edge twice,
        # so it is worth half their gain; if mending cost more than that, only shrink.
        linked = model.joint.linked
        cost = (mended.solution.loss - model.solution.loss)[linked].sum()
        if remedy == "any" and cost > (independent.loss - model.solution.loss)[linked].sum() / 2:
            shrunk = replace(model, ceiling=unbounded.copy())
            mended = shrunk if shrunk.remove_runaway(0, may_shrink=True) else mended
        return Joined(mended, variance, none)
    runaway = runaway_nodes(model.joint, problem.margins, cautious=False)
    return Joined(model, variance, np.flatnonzero(runaway))
