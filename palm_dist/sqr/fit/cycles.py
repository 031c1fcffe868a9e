"""Open a fit again, with the cycles that its noise has shown as covariates."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from palm_dist.engine.passes import Passes
from palm_dist.io.store.checkpoint import Checkpoint
from palm_dist.sqr.drivers.adjustment import KnownCycles
from palm_dist.sqr.drivers.relevance import HARMLESS
from palm_dist.sqr.drivers.rhythm import Rhythm
from palm_dist.sqr.fit.fitter import Fitter
from palm_dist.sqr.schedule.task_graph import PassBudget
from palm_dist.stats.lines import LEADING_ROWS

# Each opening takes up to twenty passes, and the fit needs some more.
LEAST_PASSES = 50

Opener = Callable[[PassBudget, Checkpoint, KnownCycles], Fitter]


def without_cycles(opener: Opener, budget: PassBudget, checkpoint: Checkpoint) -> Fitter:
    """Cycles stay in, and raise the pairs' levels instead, where their phase is not known.

    That is beyond the rows in which they were sought, and at dates that are unevenly spaced.
    """
    first, passes = opener(budget, checkpoint, KnownCycles()), budget.passes
    noise, source = first.preparation.noise, passes.source
    if (
        (roots := noise.cyclic_roots) is None
        or np.sort(roots)[-2:].prod() < HARMLESS / np.sqrt(len(source))
        or len(source) > LEADING_ROWS
        or budget.limit < LEAST_PASSES
    ):
        return first
    clock = np.asarray(source.aligned.get("days", np.arange(float(len(source)))))
    steps = np.diff(clock)
    if not (steps[0] and np.allclose(steps, steps[0], rtol=1e-4, atol=0)):
        return first
    periods = tuple((noise.periods * abs(steps.mean())).tolist())
    cycles = KnownCycles(periods, None if "days" in source.aligned else Rhythm.of(passes, periods))
    passes.verify()
    timed = Passes(source.aligning(days=clock), passes.runner)
    timed.count = passes.count
    return opener(replace(budget, passes=timed), checkpoint.stage("cycles"), cycles)
