"""Alternate rough fits with draws of the gaps and steps in the scales, until all three agree.

This is stochastic EM with its noise held fixed (Nielsen, 2000), so it settles. Conditional means
alone would be too smooth: they bias the weights, and shrink the noise that `alpha="auto"` measures.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from palm_dist.arrays import Array
from palm_dist.engine.passes import Passes
from palm_dist.progress import timeline
from palm_dist.progress.events import Event, emit
from palm_dist.tensor.data.mean import Mean
from palm_dist.tensor.distribution.sparse_normal import tensor_normal
from palm_dist.tensor.fields import scales
from palm_dist.tensor.fields.field import Field, taken
from palm_dist.tensor.preparation import rescaling
from palm_dist.tensor.preparation.observed import Observed
from palm_dist.tensor.preparation.rescaling import SUSPECT_RANGE, Miscaled, Rescaling
from palm_dist.tensor.preparation.transform import SampleTransform
from palm_dist.tensor.solvers.driver import RESIDUAL_FALL

MOST_ROUNDS = 12
# The factors have settled if they move by less than so many standard errors, or by this share.
SETTLED_ERRORS, SETTLED_SHARE = 0.5, 0.03
# Or by up to so many times that, if the moves no longer fall: edges at their thresholds then come
# and go for ever.
MOST_JITTER = 4.0
# In the log scales. Fisher scoring gains about a digit a step, so the last step may be this long.
LAST_STEP, MOST_STEPS = 0.1, 4
# A round goes on past its fit by at most this share of its step, so that well-known edges settle.
MOST_OVERSHOOT = 0.8


class PilotFit(NamedTuple):
    """A rough default fit to prepared samples, in their unit, with each mode's standard error.

    An edge `is_clear` if the penalty leaves it half its weight. That is packed, or with a long
    mode None. Unless it `is_refitted`, the factors are the penalised ones, which show no scales.
    """

    factors: list[Array]
    average: Array
    degrees: float
    errors: Array
    inflation: Array
    is_clear: Array | None
    is_refitted: bool


@dataclass
class State:
    """The `modes` with scales, those `scales`, and the last `trial` with the ones that it had.

    `move` is how far that trial went from the one before it: see `_move`.
    """

    modes: list[int]
    scales: list[Array]
    trial: PilotFit | None = None
    trial_scales: list[Array] | None = None
    rounds: int = 0
    steps: int = 0
    move: float = 0.0
    is_settled: bool = False


class StochasticEM:
    """`fit` makes a `PilotFit` of prepared samples."""

    def __init__(
        self,
        stored: Passes,
        observed: Observed,
        choice: Rescaling,
        power: int,
        fit: Callable[[Passes], PilotFit],
    ) -> None:
        self._stored, self._choice, self._power, self._fit = stored, choice, power, fit
        self._mean, self._kept = observed.mean, observed.varying
        self._squares = taken(observed.squares, self._kept)
        self._degrees = taken(observed.degrees, self._kept)
        shares = taken(observed.counts, self._kept) / len(stored.source)
        self._has_gaps = bool(shares.min() < 1)
        # A step of EM goes the share of the way that the pairs were observed together.
        self._overshoot = min(MOST_OVERSHOOT, float(shares.mean()) ** -2 - 1)

    def run(self, miscaled: Miscaled | None) -> State:
        """Start with scales for the `miscaled` mode, and for those that plainly need them."""
        state = self._first([miscaled.mode] if miscaled else sorted(self._choice.required))
        state.is_settled |= miscaled is not None and self._needs_no_fit(state, miscaled)
        while not state.is_settled and state.rounds < MOST_ROUNDS:
            emit(Event("Gaps and scales", "round", state.rounds))
            with timeline.stage(0.3), self._stored.runner.scope():
                step = functools.partial(self._next, state)
                state = self._stored.cached(f"round-{state.rounds}", State, step)
        return state

    def preparation(self, state: State) -> SampleTransform:
        model = None
        if self._has_gaps and state.trial is not None and state.trial_scales is not None:
            mean = Mean(state.trial.average * scales.outer_product(state.trial_scales))
            model = Field(tensor_normal(state.trial.factors, self._power), mean, state.trial_scales)
        return SampleTransform(self._mean, self._kept, state.scales, model)

    def _first(self, modes: list[int]) -> State:
        state = State(modes, scales.balanced(self._squares, self._degrees, modes))
        if (mode := self._choice.certain(self._variances(state), modes)) is not None:
            return self._first(sorted([*modes, mode]))
        is_plain = not (self._has_gaps or modes) and self._suspect(state) is None
        return replace(state, is_settled=is_plain)

    def _next(self, state: State) -> State:
        passes = self.preparation(state).passes(self._stored)
        trial = self._fit(passes)
        is_steady, move = not self._has_gaps, 0.0
        ahead = trial
        if self._has_gaps and state.trial is not None and state.trial_scales is not None:
            move = _move(state.trial, trial)
            is_steady = move <= 1 or 0 < RESIDUAL_FALL * state.move <= move <= MOST_JITTER
            if all(map(np.array_equal, state.trial_scales, state.scales)):
                ahead = trial._replace(factors=_beyond(state.trial, trial, self._overshoot))
        state = replace(state, trial=ahead, trial_scales=state.scales, move=move)
        state.rounds += 1
        suspect = self._suspect(state) if is_steady else None
        # Gaps at their mean make a slice look fainter and rougher than it is.
        most_steps = self._most_steps(state)
        is_stepping = state.modes and state.steps < most_steps and state.rounds > self._has_gaps
        if not trial.is_refitted or (not is_stepping and suspect is None):
            return replace(state, is_settled=is_steady)
        normal = tensor_normal(trial.factors, self._power)
        found = rescaling.scoring(
            passes, normal, Mean(trial.average), trial.degrees, trial.inflation
        )
        if is_stepping:
            state = replace(state, scales=_stepped(state, found), steps=state.steps + 1)
            longest = max(np.abs(found[k].steps).max() for k in state.modes)
            is_steady &= bool(longest < LAST_STEP) or state.steps == most_steps
        others = (scoring for k, scoring in enumerate(found) if k not in state.modes)
        if is_steady and suspect is not None and any(scoring.is_clear for scoring in others):
            widened = list(state.scales)
            widened[suspect] = scales.normalised(np.sqrt(self._variances(state)[suspect]))
            return replace(state, modes=sorted([*state.modes, suspect]), scales=widened, steps=0)
        return replace(state, is_settled=is_steady)

    def _needs_no_fit(self, state: State, miscaled: Miscaled) -> bool:
        """For the graph of noisy data, standard deviations do as well. Forecasts need the step."""
        other = self._choice.suspect(self._variances(state), state.modes, miscaled.inflation)
        is_series = self._stored.source.window is not None
        return rescaling.is_noisy(miscaled.inflation) and other is None and not is_series

    def _most_steps(self, state: State) -> int:
        """In noisy data of one unit, later steps only chase each slice's outliers."""
        ones = [np.ones(len(kept)) for kept in self._kept]
        as_given = scales.slice_variances(self._squares, self._degrees, ones)
        has_units = self._choice.required or self._choice.certain(as_given) is not None
        is_noisy = state.trial is not None and rescaling.is_noisy(state.trial.inflation)
        return 1 if is_noisy and not has_units else MOST_STEPS

    def _variances(self, state: State) -> list[Array]:
        return scales.slice_variances(self._squares, self._degrees, state.scales)

    def _suspect(self, state: State) -> int | None:
        inflation = 1.0 if state.trial is None else state.trial.inflation
        return self._choice.suspect(self._variances(state), state.modes, inflation)


def _beyond(before: PilotFit, after: PilotFit, share: float) -> list[Array]:
    """Over-relaxed EM (Salakhutdinov and Roweis, 2003), where it stays well positive definite."""
    if after.is_clear is None:
        return after.factors
    moved = [
        new + share * (new - old) for old, new in zip(before.factors, after.factors, strict=True)
    ]
    moved = [np.where(new != 0, far, 0.0) for new, far in zip(after.factors, moved, strict=True)]
    margins = [sum(np.linalg.eigvalsh(f)[0] for f in factors) for factors in (moved, after.factors)]
    return moved if margins[0] > margins[1] / 2 else after.factors


def _stepped(state: State, found: list[scales.Scoring]) -> list[Array]:
    moved = list(state.scales)
    for k in state.modes:
        ratios = np.clip(np.exp(found[k].steps), 1 / SUSPECT_RANGE, SUSPECT_RANGE)
        moved[k] = scales.normalised(moved[k] * ratios)
    return moved


def _move(before: PilotFit, after: PilotFit) -> float:
    """Over what counts as settled: that of ⊕Ψ's mean diagonal, or of a mode's edges beside it."""
    old_level, level = (sum(f.diagonal().mean() for f in t.factors) for t in (before, after))
    ratios = [abs(level / old_level - 1) / SETTLED_SHARE]
    for old, new, error in zip(before.factors, after.factors, after.errors, strict=True):
        moves, edges = (sp.triu(m, 1).data for m in (new - old * (level / old_level), new))
        allowed = max(
            SETTLED_ERRORS * error * level * np.sqrt(max(1, len(moves))),
            SETTLED_SHARE * np.linalg.norm(edges),
        )
        ratios.append(np.linalg.norm(moves) / allowed)
    return float(max(ratios))
