"""How far imputed values really err: hide some that are known, and fill them too."""

import math

import numpy as np
import scipy.special

from palm_dist.arrays import Array
from palm_dist.engine.passes import Passes
from palm_dist.engine.runner import Runner
from palm_dist.engine.slabs import Slab
from palm_dist.io.source import Source
from palm_dist.tensor.fields import gaps, queries
from palm_dist.tensor.fields.field import Field

# The trial takes as many samples as hold these entries, and hides at least this share of each.
ENTRIES, FEWEST_SAMPLES, LEAST_SHARE = 2**20, 8, 0.05
# The model's own error at each hidden value comes from so many draws.
DRAWS = 3
# Fewer hidden values than this say less about the spread than the model does.
FEWEST_HIDDEN = 100
# Where in the stream of noise the trial starts: past that of any sample's own gaps.
_OWN_NOISE = 2**40


def gap_inflation(field: Field, samples: Source) -> Array:
    """Each entry's squared error over the model's variance, in gaps like those of `samples`."""
    wanted = max(FEWEST_SAMPLES, ENTRIES // math.prod(samples.shape[1:]))
    with Runner() as runner:
        passes = Passes(samples, runner, bounds=queries.slabs_for(samples, wanted))
        sums = passes.reduce("spread", _error_sums, field)
    if samples.window is not None:  # the lags are one quantity
        sums = sums.sum(axis=1, keepdims=True)
    counts, errors, expected = sums
    if counts.sum() < FEWEST_HIDDEN:
        return np.ones(counts.shape)
    worth = samples.distinct_samples / len(samples) / (1 + 1 / DRAWS)
    return moderated((errors / np.where(counts > 0, expected, 1.0)) ** 2, counts * worth)


def moderated(ratios: Array, degrees: Array) -> Array:
    """Variances, drawn together as far as their scatter is chance (Smyth, 2004).

    Their prior is a scaled inverse χ², fitted by the moments of their logarithms. The result is
    the posterior mean, so it allows for what is still unknown of each.
    """
    known = (degrees > 0) & (ratios > 0)
    if not known.any():
        return np.ones(np.shape(ratios))
    halves = np.maximum(degrees[known], 1.0) / 2
    logs = np.log(ratios[known]) - scipy.special.digamma(halves) + np.log(halves)
    scatter = np.var(logs) - np.mean(scipy.special.polygamma(1, halves))
    # ψ′(x) ≈ 1 / (x − ½). The prior can know no more than all the entries together.
    prior = min(1 + 2 / max(scatter, 1e-12), 2 * halves.sum())
    level = np.exp(np.mean(logs) + scipy.special.digamma(prior / 2) - np.log(prior / 2))
    return np.asarray((prior * level + degrees * ratios) / np.maximum(prior + degrees - 2, 1.0))


def _error_sums(slab: Slab, field: Field) -> Array:
    """Over the hidden values: their number, their absolute errors, and those the model expects.

    Squares would let the few values in the widest gaps decide for all.
    """
    truth = field.standardised(slab.values, slab.aligned)
    truth[np.isinf(truth)] = np.nan  # the imputation itself names the place
    count, shape, varies = len(truth), truth.shape[1:], field.varies
    own, modes = np.isnan(truth) & varies, tuple(range(1, truth.ndim))
    noise = gaps.white_noise(_OWN_NOISE + slab.start, count, (DRAWS + 1, *shape)).swapaxes(0, 1)
    # A sample's own gaps, moved half way along each mode, have the right sizes and shapes.
    hidden = np.roll(own, [size // 2 for size in shape], modes) & ~own
    lack = np.maximum(0, LEAST_SHARE - hidden.mean(modes, keepdims=True))
    hidden = (hidden | (noise[0] < scipy.special.ndtri(lack))) & varies & ~own
    rest = np.where(hidden, np.nan, truth)
    errors = np.abs(gaps.fill(field.normal, rest, tol=gaps.ROUGH) - truth)
    draws = (gaps.fill(field.normal, 0 * rest, white, gaps.ROUGH) for white in noise[1:])
    expected = sum(map(np.abs, draws)) / DRAWS
    return np.stack([np.sum(term, axis=0, where=hidden) for term in (hidden, errors, expected)])
