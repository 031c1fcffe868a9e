"""From averaged regressions to a sound joint: one that can be normalised, and stays by the data.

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
from palm_dist.sqr.adjustment.design import Adjustment
from palm_dist.sqr.distribution.gibbs import run_chain
from palm_dist.sqr.distribution.normalisability import CERTAIN
from palm_dist.sqr.fit.stability import CAP_STEPS, TARGET_BOUND, Symmetriser
from palm_dist.sqr.solver.problem import CURVATURE
from palm_dist.sqr.solver.state import Solution

WEAKENING = 0.85  # of the β in one step
LEAST_GAIN = 1e-3  # in a row's pseudo-likelihood, for which another step is taken
HIGH_CHAINS = 3  # a lone one may leave a mode by luck
SWEEPS = 40  # for a chain to come back from an extreme, and again to show that it has
FAR = 2.0  # standard deviations between a chain's mean z and the data's
PRESENT = 0.9  # in z: a rare count is far only if it is hardly ever zero
MOST_MENDS = 100
TAIL_STATES = 1024  # each typical design twice
TAIL_REACH = 3.0  # in a column's highest z; under a fitting tail, no chain gets there
TAIL_STEP = 1.5  # in θ₁


@dataclass
class RootSymmetriser(Symmetriser):
    """Each remedy also refits the node terms to the averaged β. `trials` counts the searches."""

    adjustment: Adjustment = field(kw_only=True)
    trials: int = 0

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
                weaker = replace(self, solution=self._weakened(which, WEAKENING**2))
                weaker._certify()
                if not weaker.solution.loss.sum() < self.solution.loss.sum() - LEAST_GAIN:
                    break
                self.solution, self.ceiling = weaker.solution, weaker.ceiling

    def hold_tails(self) -> None:
        """Lower θ₁ of the amounts that a chain takes far beyond the data, in rows of any design.

        A heavy tail has next to no curvature, so its mode leaps as soon as η₂ is large enough.
        """
        adjustment, rng = self.adjustment, np.random.default_rng(0)
        designs = adjustment.typical_design(TAIL_STATES, rng)
        for _ in range(MOST_MENDS):
            z = run_chain(self.joint, self.margins.mean.copy(), len(designs), 2, rng, designs)
            is_far = (z.max(axis=0) > TAIL_REACH * self.margins.highest) & self.margins.varies
            if not len(far := np.flatnonzero(is_far)):
                return
            self.ceiling[far] = TAIL_STEP * self.solution.node_terms[far, CURVATURE]
            self.refit(far)

    def hold_near_data(self, may_mend: bool) -> None:
        self.refit_linked()
        # A refit gives a little back, and a mode that is nearly stable is slow for chains to leave.
        if not (may_mend and self.restore(CAP_STEPS, may_weaken=True, extra_steps=1)):
            self.runaway = np.flatnonzero(self.find_unstable())

    def _certify(self) -> None:
        loads = self.joint.loads(np.where(self.margins.varies, self.problem.mean[0], 1.0))
        self.ceiling = -loads / TARGET_BOUND * self.problem.std[1] ** 2
        self.refit_linked()

    def find_unstable(self) -> Array:
        """Those that chains from the data's two extremes do not bring back."""
        margins, (designs, expected) = self.margins, self._extreme_rows()
        chains = [(margins.lowest, designs[0])] + [(margins.highest, designs[1])] * HIGH_CHAINS
        runner = self.fitter.passes.runner
        low, *highs = runner.map(
            "modes", _settled_means, list(enumerate(chains)), self.joint, self.trials
        )
        self.trials += 1
        high = np.max(highs, axis=0)
        above = high > np.maximum(expected.max(axis=0) + FAR * margins.std, PRESENT)
        below = low < expected.min(axis=0) - FAR * margins.std
        return np.asarray(self.is_linked & (above | below))

    def _extreme_rows(self) -> tuple[Array, Array]:
        """The designs (2, q) with the lowest and the highest counts, and their mean z (2, p)."""
        problem, adjustment = self.problem, self.adjustment
        designs = adjustment.typical_design(len(adjustment.typical), np.random.default_rng(0))
        loadings = (
            np.empty((len(self.ceiling), 0)) if problem.loadings is None else problem.loadings
        )
        designs = designs[np.argsort(designs @ loadings.sum(axis=0))[[0, -1]]]
        return designs, self.margins.mean + designs @ loadings.T * problem.margins.std

    def weaken(self, far: Array) -> Array:
        """The sets among them."""
        if self.trials > MOST_MENDS:
            return np.zeros_like(far)
        members = sets.decode(self.solution.slopes.indices)
        is_weakened = np.append(far, False)[members].sum(axis=1) >= min(far.sum(), 2)
        self.solution = self._weakened(is_weakened, WEAKENING)
        return np.isin(np.arange(len(far)), members[is_weakened])

    def _weakened(self, which: Array, factor: float) -> Solution:
        slopes = self.solution.slopes.copy()
        slopes.data[which] *= factor
        return replace(self.solution, slopes=slopes)


def _settled_means(chain: tuple[int, tuple[Array, Array]], joint: RootJoint, trial: int) -> Array:
    number, (start, design) = chain
    rng = np.random.default_rng([trial, number])
    states = run_chain(joint, start.copy(), 2 * SWEEPS, 1, rng, design[None])
    return np.asarray(states[SWEEPS:].mean(axis=0))
