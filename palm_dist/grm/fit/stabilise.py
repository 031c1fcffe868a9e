"""From averaged regressions to a stable joint: one that can be normalised, and stays by the data.

As for an SQR model, the first remedy is a lower θ₁, which leaves the interactions as they are. Here
it is cheaper still, since θ₂ and θ₃ make up for it wherever there are data.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from palm_dist.arrays import Array
from palm_dist.grm import sets
from palm_dist.grm.distribution import gibbs  # noqa: F401 (registers the sweeps)
from palm_dist.grm.distribution.joint import RootJoint
from palm_dist.grm.fit.problem import RootProblem
from palm_dist.sqr.adjustment.design import TYPICAL_ROWS, Adjustment
from palm_dist.sqr.distribution.gibbs import run_chain
from palm_dist.sqr.distribution.normalisability import CERTAIN, TARGET_BOUND
from palm_dist.sqr.distribution.repair import CAP_STEPS, MOST_STEPS, SHRINK_STEP
from palm_dist.sqr.distribution.runaway import chains_from_extremes
from palm_dist.sqr.fit.stability import Symmetriser
from palm_dist.sqr.solver.state import Solution

SWEEPS = 40  # for one node's mean; with fewer, noise passes for a mode and costs weights
FAR = 2.0  # standard deviations between a chain's mean z and the data's
PRESENT = 0.9  # in z: a rare count is far only if it is hardly ever zero
TAIL_REACH = 3.0  # in a column's highest z; under a fitting tail, no chain gets there


@dataclass
class RootSymmetriser(Symmetriser):
    """Each remedy also refits the node terms to the averaged β."""

    adjustment: Adjustment = field(kw_only=True)
    rng: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))

    @property
    def problem(self) -> RootProblem:
        assert isinstance(self.fitter.problem, RootProblem)
        return self.fitter.problem

    @property
    def joint(self) -> RootJoint:
        return self.problem.in_data_units(self.solution)

    def make_normalisable(self) -> None:
        """Put θ₁ under the certificate's loads, and weaken sets as long as that gains.

        The larger sets go first. Far from the data, each acts like strong pairs.
        """
        self.refit_linked()
        if self.joint.load_bound() < CERTAIN:
            return
        self._certify()
        orders = sets.orders(self.solution.slopes.indices)
        for which in (orders > 2, orders > 1):
            while which.any():
                weaker = replace(self, solution=self._weakened(which, SHRINK_STEP**3))
                weaker._certify()
                gain = self.solution.loss.sum() - weaker.solution.loss.sum()
                if not gain * self.margins.n_rows > 1:  # a nat in all the rows is only noise
                    break
                self.solution, self.ceiling = weaker.solution, weaker.ceiling

    def stabilise(self, may_repair: bool) -> None:
        """With a step to spare, since chains seldom show a joint that is only just unstable."""
        if not self.problem.family.may_run_away:
            self.make_normalisable()
            self.restore(MOST_STEPS, may_shrink=False, extra_steps=1)
            return
        self.refit_linked()
        if not (may_repair and self.restore(CAP_STEPS, extra_steps=1)):
            self.runaway = np.flatnonzero(self.find_unstable())

    def _certify(self) -> None:
        loads = self.joint.loads(np.where(self.margins.varies, self.problem.mean[0], 1.0))
        self.ceiling = -loads / TARGET_BOUND * self.problem.std[1] ** 2
        self.refit_linked()

    def find_unstable(self) -> Array:
        return self._trapped() if self.problem.family.may_run_away else self._leaping()

    def _leaping(self) -> Array:
        """The amounts that a chain takes far beyond the data, in rows of any design.

        A heavy tail has next to no curvature, so its mode leaps as soon as η₂ is large enough.
        """
        designs = self.adjustment.typical_design(2 * TYPICAL_ROWS, self.rng)
        z = run_chain(self.joint, self.margins.mean.copy(), len(designs), 2, self.rng, designs)
        return np.asarray((z.max(axis=0) > TAIL_REACH * self.margins.highest) & self.margins.varies)

    def _trapped(self) -> Array:
        """The counts that chains from the data's two extremes do not bring back."""
        margins, (designs, expected) = self.margins, self._extreme_rows()
        chains = chains_from_extremes(self.joint, margins, SWEEPS, self.rng, designs)
        means = np.array([states.mean(axis=0) for states in chains])
        high, low = means[::2].max(axis=0), np.median(means[1::2], axis=0)
        above = high > np.maximum(expected.max(axis=0) + FAR * margins.std, PRESENT)
        below = low < expected.min(axis=0) - FAR * margins.std
        return np.asarray(self.is_linked & (above | below))

    def _extreme_rows(self) -> tuple[Array, Array]:
        """The designs (2, q) with the highest and the lowest counts, and their mean z (2, p)."""
        problem, adjustment = self.problem, self.adjustment
        designs = adjustment.typical_design(len(adjustment.typical), np.random.default_rng(0))
        loadings = (
            np.empty((len(self.ceiling), 0)) if problem.loadings is None else problem.loadings
        )
        designs = designs[np.argsort(designs @ loadings.sum(axis=0))[[-1, 0]]]
        return designs, self.margins.mean + designs @ loadings.T * problem.margins.std

    def shrink(self, nodes: Array, factor: float) -> Array:
        """The sets among them."""
        members = sets.decode(self.solution.slopes.indices)
        is_weakened = np.append(nodes, False)[members].sum(axis=1) >= min(nodes.sum(), 2)
        self.solution = self._weakened(is_weakened, factor)
        return np.isin(np.arange(len(nodes)), members[is_weakened])

    def _weakened(self, which: Array, factor: float) -> Solution:
        slopes = self.solution.slopes.copy()
        slopes.data[which] *= factor
        return replace(self.solution, slopes=slopes)
