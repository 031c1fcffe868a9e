"""From stored samples to those that a fit takes: as they are if possible, and else prepared."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from palm_dist.arrays import Array
from palm_dist.engine.passes import Passes
from palm_dist.engine.subsets import Subset
from palm_dist.io.store.checkpoint import Checkpoint
from palm_dist.tensor import queries
from palm_dist.tensor.data.cycles import Candidates
from palm_dist.tensor.data.lookout import WatchedPasses
from palm_dist.tensor.data.mean import NO_DRIFT, regress
from palm_dist.tensor.data.noise import Noise
from palm_dist.tensor.data.passes import IrregularSamples, TensorData
from palm_dist.tensor.fields.scales import Scoring
from palm_dist.tensor.fit.calibration import SETTLED, calibrate
from palm_dist.tensor.fit.fitter import Fit
from palm_dist.tensor.fit.forms import form_of
from palm_dist.tensor.fit.inference import unshrunk
from palm_dist.tensor.long_modes.data import LongData
from palm_dist.tensor.long_modes.normal import quickest_normal
from palm_dist.tensor.long_modes.passes.stored import too_large
from palm_dist.tensor.preparation import rescaling
from palm_dist.tensor.preparation.completion import Completion, PreparedCompletion
from palm_dist.tensor.preparation.observed import observe
from palm_dist.tensor.preparation.rescaling import Miscaled, Rescaling
from palm_dist.tensor.preparation.rounds import Rounds, Trial
from palm_dist.tensor.solvers.driver import Goal, Run, drive
from palm_dist.tensor.solvers.objective import Objective
from palm_dist.tensor.solvers.surrogate import SurrogateSolver

# A trial fit stops at a residual of this share of the noise level.
TRIAL_TOL = 0.25

Subsets = list[Subset | None] | None


@dataclass(frozen=True)
class Intake:
    """`default` gives the objective of a model with the default settings, for trial fits.

    So the gaps and the scales do not depend on the penalty, or on a search for it.
    """

    passes: WatchedPasses
    data_class: type[TensorData]
    default: Callable[[TensorData], Objective]
    center: bool
    candidates: Candidates | None
    choice: Rescaling
    max_passes: int
    checkpoint: Checkpoint

    def plain(self, subsets: Subsets = None) -> TensorData | None:
        """The samples as they are, unless they plainly need preparing."""
        if self.choice.required:
            return None
        drift = regress(self.passes, self.candidates, self.checkpoint)
        try:
            data = self.data_class(self.passes, drift, self.center, self.checkpoint, subsets)
        except IrregularSamples:
            return None
        return data if self.choice.certain(data.variances(0)) is None else None

    def miscaled(self, data: TensorData, known: tuple[Fit, Array] | None = None) -> Miscaled | None:
        """The mode of `plain` data that calls for scales, if any.

        Their fit, and the point of its unpenalised refit, may be `known`.
        """
        if self.choice.suspect(data.variances(0)) is None:
            return None
        if known is None:
            return self._tested(data, self._trial(data))
        fit, refitted = known
        trial = _as_trial(data, fit.run.point, refitted, fit.noise)
        if np.all(fit.run.goal.objective.alphas <= SETTLED * fit.noise.alphas):
            return self._tested(data, trial)
        # Edges that a large α has left out pass for scales and for noise, so its fit only screens.
        if self.choice.suspect(data.variances(0), (), trial.inflation) is None:
            return None
        keen = trial._replace(inflation=np.ones_like(trial.inflation))
        return self._tested(data, keen) and self.miscaled(data)

    def prepared(
        self, miscaled: Miscaled | None, checkpoint: Checkpoint, subsets: Subsets = None
    ) -> tuple[TensorData, Completion]:
        """Complete samples, with scales for the `miscaled` mode and any others that need them."""
        source = self.passes.source
        if not self.data_class.reads_whole_samples:
            needs = "The slices of a mode differ in scale, or rescale says so. Their scales"
            raise too_large(source, needs, "Scale the data first, or set rescale=False")
        self.passes.verify()
        runner, is_watching = self.passes.runner, self.passes.is_watching
        stored = WatchedPasses(source, runner, is_watching, bounds=queries.slabs_for(source))
        stored.count = self.passes.count
        observed = observe(stored, self.center, self.candidates)
        drift = replace(NO_DRIFT, used_share=observed.mean.used_share)
        shares = observed.shares(len(source))

        def opened(passes: Passes, checkpoint: Checkpoint, subsets: Subsets = None) -> TensorData:
            data = self.data_class(passes, drift, self.center, checkpoint, subsets)
            data.observed_shares = shares
            return data

        def fit(passes: Passes) -> Trial:
            return self._trial(opened(passes, Checkpoint(None, {})))

        rounds = Rounds(stored, observed, self.choice, self.data_class.power, fit)
        state = rounds.run(miscaled, checkpoint, self.max_passes)
        preparation = rounds.preparation(state)
        data = opened(preparation.passes(stored), checkpoint, subsets)
        if shares is not None and state.trial and state.trial.is_clear is not None:
            data.gap_weights = _gap_weights(data, shares, state.trial.is_clear)
        progress = state.rounds, state.is_settled
        return data, PreparedCompletion(source, preparation, observed.counts, shares, *progress)

    def _tested(self, data: TensorData, trial: Trial) -> Miscaled | None:
        variances = data.variances(0)
        if (mode := self.choice.suspect(variances, (), trial.inflation)) is None:
            return None
        is_miscaled = rescaling.needs_no_test(variances[mode], trial.inflation) or any(
            found.is_clear for found in self._scoring(data, trial)
        )
        return Miscaled(mode, trial.inflation) if is_miscaled else None

    def _scoring(self, data: TensorData, trial: Trial) -> list[Scoring]:
        if isinstance(data, LongData):
            return rescaling.sparse_scoring(data, trial.factors, trial.inflation)
        source, fewest = self.passes.source, min(data.packing.fibres)
        wanted = math.ceil(rescaling.TESTED_VALUES / fewest * data.degrees / data.distinct_degrees)
        probe = Passes(source, self.passes.runner, bounds=queries.slabs_for(source, wanted))
        normal = quickest_normal(trial.factors, data.power)
        return rescaling.scoring(probe, normal, data.mean, data.degrees, trial.inflation)

    def _trial(self, data: TensorData) -> Trial:
        tol = TRIAL_TOL * data.assumed_noise().alphas.min()
        found = calibrate(
            data, self.default(data), True, tol, self.max_passes, Checkpoint(None, {})
        )
        run = Run(0, [Goal(found.objective, TRIAL_TOL * found.noise.alphas.min())], found.pilot)
        run.has_begun = (form := form_of(data)).is_dense
        drive(
            form.solver(SurrogateSolver()),
            data,
            [run],
            lambda _: data.passes.count < self.max_passes,
            lambda: None,
        )
        if run.error:
            raise np.linalg.LinAlgError(run.error)
        (refitted,) = data.each(unshrunk, [(0, found.objective, run.state, found.noise, None)])
        return _as_trial(data, run.point, refitted, found.noise)


def _gap_weights(data: TensorData, shares: list[Array], is_clear: Array) -> Array:
    """For the level of a pair with the observed share w, which the noise has made 1 / √w higher.

    Its standard error is 1 / w times that in complete data, and it must pass that. But a clear edge
    is shrunk as in complete data: any more would let the pairs around it in.
    """
    together = data.packing.join([np.outer(share, share) for share in shares])
    return np.asarray(together ** np.where(is_clear, 0.5, -0.5))


def _as_trial(data: TensorData, point: Array, refitted: Array, noise: Noise) -> Trial:
    """The penalty's shrinkage would be handed on to the draws, and be taken for scales."""
    is_clear = np.abs(point) > np.abs(refitted) / 2 if form_of(data).is_dense else None
    average, errors = data.mean.average, noise.typical
    return Trial(data.factors(refitted), average, data.degrees, errors, noise.inflation, is_clear)
