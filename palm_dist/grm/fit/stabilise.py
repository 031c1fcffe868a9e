"""From averaged regressions to a sound joint: one that can be normalised, and stays by the data.

As for an SQR model, the first remedy is a lower θ₁, which leaves the interactions as they are. Here
it is cheaper still, since θ₂ and θ₃ make up for it wherever there are data.
"""

from dataclasses import replace

import numpy as np

from palm_dist.arrays import Array
from palm_dist.grm import sets
from palm_dist.grm.distribution import gibbs  # noqa: F401 (registers the sweeps)
from palm_dist.grm.distribution.joint import RootJoint
from palm_dist.grm.fit.problem import RootProblem
from palm_dist.sqr.distribution.gibbs import run_chain
from palm_dist.sqr.distribution.normalisability import CERTAIN
from palm_dist.sqr.fit.symmetrise import CAP_STEPS, TARGET_BOUND, Symmetriser

WEAKENING = 0.85
SWEEPS = 60  # for a chain to come back from an extreme, and again to show that it has
FAR = 2.0  # standard deviations between a chain's mean z and the data's
PRESENT = 0.9  # in z: a rare count is far only if it is hardly ever zero
MOST_MENDS = 100


class RootSymmetriser(Symmetriser):
    @property
    def problem(self) -> RootProblem:
        assert isinstance(self.fitter.problem, RootProblem)
        return self.fitter.problem

    @property
    def joint(self) -> RootJoint:
        return self.problem.in_data_units(self.solution)

    def make_normalisable(self) -> None:
        """Put θ₁ under the certificate's loads, and shrink all the sets as long as that gains."""
        self.refit_linked()
        if self.joint.load_bound() < CERTAIN:
            return
        self._certify()
        while True:
            weaker = replace(self)
            weaker.shrink(WEAKENING)
            weaker._certify()
            if not weaker.solution.loss.sum() < self.solution.loss.sum():
                return
            vars(self).update(vars(weaker))

    def hold_near_data(self, may_mend: bool) -> None:
        """Lower θ₁ of the nodes that run away; only if that fails, weaken the sets among them."""
        cuts, rng = np.zeros(len(self.ceiling), int), np.random.default_rng(0)
        far, stale, last = self._far_nodes(rng), self._is_linked, np.zeros(len(cuts), bool)
        for _ in range(MOST_MENDS):
            if may_mend and far.any():
                stale, last = stale | self._mend(far, cuts), far
            elif stale.any():  # the node terms follow to first order, so many mends share a refit
                # The refit gives a little back, and a mode that is nearly stable is slow to leave.
                self.refit(np.flatnonzero(stale | self._mend(last, cuts)))
                stale = last = np.zeros(len(cuts), bool)
            else:
                break
            far = self._far_nodes(rng)
        self.runaway = np.flatnonzero(far)

    @property
    def _is_linked(self) -> Array:
        return np.asarray(np.diff(self.solution.slopes.indptr) > 0)

    def _certify(self) -> None:
        loads = self.joint.loads(np.where(self.margins.varies, self.problem.mean[0], 1.0))
        self.ceiling = -loads / TARGET_BOUND * self.problem.std[1] ** 2
        self.refit_linked()

    def _far_nodes(self, rng: np.random.Generator) -> Array:
        """Those that chains from the data's two extremes do not bring back."""
        joint, margins = self.joint, self.margins
        high, low = (
            run_chain(joint, start.copy(), 2 * SWEEPS, 1, rng)[SWEEPS:].mean(axis=0)
            for start in (margins.highest, margins.lowest)
        )
        above = high > np.maximum(margins.mean + FAR * margins.std, PRESENT)
        return np.asarray(self._is_linked & (above | (low < margins.mean - FAR * margins.std)))

    def _mend(self, far: Array, cuts: Array) -> Array:
        """Take one step, count it among the nodes' `cuts`, and say which nodes it changed."""
        if (cut := far & (cuts < CAP_STEPS)).any() or not far.any():
            cuts += cut
            self.lower_diagonal(cut)
            return np.asarray(cut)
        slopes = self.solution.slopes.copy()
        members = sets.decode(slopes.indices.astype(np.int64))
        is_weakened = np.append(far, False)[members].sum(axis=1) >= min(far.sum(), 2)
        slopes.data[is_weakened] *= WEAKENING
        self.solution = replace(self.solution, slopes=slopes)
        return np.isin(np.arange(len(far)), members[is_weakened])
