"""From stored samples to those that a fit takes: as they are if possible, and else transformed."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from palm_dist.arrays import Array
from palm_dist.engine.passes import Passes
from palm_dist.engine.subsets import Subset
from palm_dist.nuisance.cycles import Cycles
from palm_dist.tensor.data.mean import NO_DRIFT, Mean
from palm_dist.tensor.data.problem import IrregularSamples, Problem
from palm_dist.tensor.distribution.sparse_normal import quickest_normal
from palm_dist.tensor.fields import queries, scales
from palm_dist.tensor.fit.inference import unshrunk
from palm_dist.tensor.fit.noise import at_noise, default_objective, measure_noise, measurements
from palm_dist.tensor.long_modes.passes.stored import too_large
from palm_dist.tensor.long_modes.problem import SparseProblem
from palm_dist.tensor.preparation import rescaling
from palm_dist.tensor.preparation.em import PilotFit, StochasticEM
from palm_dist.tensor.preparation.inverse import InverseTransform, PreparedInverse
from palm_dist.tensor.preparation.observed import observe
from palm_dist.tensor.preparation.rescaling import Miscaled, Rescaling
from palm_dist.tensor.solvers.driver import Goal, Run, drive
from palm_dist.tensor.solvers.surrogate import SurrogateSolver


@dataclass(frozen=True)
class Standardiser:
    """Its pilot fits have the default settings, so gaps and scales do not depend on the penalty."""

    kind: type[Problem]
    center: bool
    choice: Rescaling
    subsets: list[Subset | None] | None

    def plain(self, passes: Passes, drift: Mean) -> Problem | None:
        """The samples less their `drift`, unless they have gaps or plainly need scales."""
        stage = "raw" if drift is NO_DRIFT else "plain"
        try:
            data = self.kind(passes, drift, self.center, stage, self.subsets)
        except IrregularSamples:
            return None
        return data if self.choice.certain(data.variances(0)) is None else None

    def miscaled(self, data: Problem) -> Miscaled | None:
        """The mode of `plain` samples that calls for scales, if any.

        Their pilots, where this needs any, are those of the default fit.
        """
        if self.choice.suspect(data.variances(0)) is None:
            return None
        return data.cached("miscaled", Miscaled, lambda: [self._tested(data)])[0]

    def transformed(
        self, passes: Passes, cycles: Cycles | None, miscaled: Miscaled | None
    ) -> tuple[Problem, InverseTransform]:
        """Complete samples, with scales for the `miscaled` mode and any others that need them."""
        if not self.kind.reads_whole_samples:
            needs = "The slices of a mode differ in scale, or rescale says so. Their scales"
            raise too_large(passes.source, needs, "Scale the data first, or set rescale=False")
        stored = passes.over(passes.source, queries.slabs_for(passes.source))
        observed = observe(stored, self.center, cycles)
        drift = replace(NO_DRIFT, used_share=observed.mean.used_share)
        shares = observed.shares(len(stored.source))

        def opened(passes: Passes, **options: Any) -> Problem:
            data = self.kind(passes, drift, self.center, **options)
            data.observed_shares = shares
            return data

        em = StochasticEM(
            stored, observed, self.choice, self.kind.power, lambda p: _pilot(opened(p))
        )
        transform = em.preparation(state := em.run(miscaled))
        data = opened(transform.passes(stored), stage="transformed", subsets=self.subsets)
        if shares is not None and state.trial and state.trial.is_clear is not None:
            data.gap_weights = _gap_weights(data, shares, state.trial.is_clear)
        progress = state.rounds, state.is_settled
        return data, PreparedInverse(stored.source, transform, observed.counts, shares, *progress)

    def _tested(self, data: Problem) -> Miscaled | None:
        variances = data.variances(0)
        for found in measurements(data, default_objective(data)):
            inflation = found.noise.inflation
            if (mode := self.choice.suspect(variances, (), inflation)) is None:
                return None
            # A fit to smooth, noisy data can hide a scale, by loosening the slice's ties.
            if rescaling.is_noisy(inflation):
                return Miscaled(mode, inflation)
        assert mode is not None
        # The pilot's shrinkage passes for steps about as long as α, so it only screens. Where a
        # screen costs a sweep, it is made only if such steps are harmless.
        may_pass = not data.is_sparse or found.noise.alphas.max() < scales.LEAST_STEP
        if may_pass and not _shows_scales(data, data.factors(found.point), inflation):
            return None
        if (pilot := _pilot(data)).is_refitted:
            is_shown = _shows_scales(data, pilot.factors, inflation)
        else:  # the model is as far from these data as from noisy ones
            is_shown = (
                self.choice.suspect(variances, (), inflation := inflation * np.inf) is not None
            )
        return Miscaled(mode, inflation) if is_shown else None


def _pilot(data: Problem) -> PilotFit:
    """To within the noise; and unshrunk, since draws would inherit that, and scales take it up."""
    found = measure_noise(data, default := default_objective(data))
    objective, noise = at_noise(data, default, found.noise), found.noise
    found.start(data, default, run := Run(0, [Goal(objective, noise.typical.min())]))
    drive(data.solver(SurrogateSolver()), data, [run], lambda _: True, lambda: None)
    if run.error:
        raise np.linalg.LinAlgError(run.error)
    data.warm_start = run.state
    (refitted,) = data.each(unshrunk, [(0, type(data), objective, run.state, noise, None)])
    is_refitted, refitted = refitted is not None, run.point if refitted is None else refitted
    is_clear = None if data.is_sparse else np.abs(run.point) > np.abs(refitted) / 2
    fit = data.factors(refitted), data.mean.average, data.degrees
    return PilotFit(*fit, noise.typical, noise.inflation, is_clear, is_refitted)


def _shows_scales(data: Problem, factors: list[Array], inflation: Array) -> bool:
    """Whether a step of Fisher scoring in any slice's scale is significant."""
    if isinstance(data, SparseProblem):
        found = rescaling.sparse_scoring(data, factors, inflation)
    else:
        source, fewest = data.passes.source, min(data.packing.fibres)
        # So many values of a slice know its scale to within the least step that counts.
        error = scales.LEAST_STEP / scales.critical_value(max(data.packing.sizes))
        values = 1 / (2 * scales.LEAST_INFORMATION * error**2)
        wanted = math.ceil(values / fewest * data.degrees / data.distinct_degrees)
        some = Passes(source, data.passes.runner, bounds=queries.slabs_for(source, wanted))
        normal = quickest_normal(factors, data.power)
        found = rescaling.scoring(some, normal, data.mean, data.degrees, inflation)
    return any(scoring.is_clear for scoring in found)


def _gap_weights(data: Problem, shares: list[Array], is_clear: Array) -> Array:
    """For the level of a pair with the observed share w, which the noise has made 1 / √w higher.

    Its standard error is 1 / w times that in complete data, and it must pass that. But a clear edge
    is shrunk as in complete data: any more would let the pairs around it in.
    """
    together = data.packing.join([np.outer(share, share) for share in shares])
    return np.asarray(together ** np.where(is_clear, 0.5, -0.5))
