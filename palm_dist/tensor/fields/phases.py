"""Where in a model's cycles new samples are, by their values: the places of greatest likelihood."""

from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

from palm_dist.arrays import Array
from palm_dist.engine.passes import Passes
from palm_dist.engine.runner import Runner
from palm_dist.engine.slabs import Slab
from palm_dist.io.source import Source
from palm_dist.nuisance.cycles import usual_step
from palm_dist.tensor.fields import gaps, queries
from palm_dist.tensor.fields.field import Field, divided
from palm_dist.tensor.fields.times import TrainingTimes

# The places that are tried are so many of the training times, and so many samples judge a series.
PLACES, JUDGES, JUDGED_COLUMNS = 1024, 256, 4096
# A break in a series shows in one of so many stretches. Fewer samples can be in step by chance.
STRETCHES, FEWEST_IN_STEP = 8, 24


@dataclass(frozen=True)
class _Likelihood:
    """A sample y that starts at the time t has the mean Σ_j u_j(t) B_j, with u the columns.

    So its log-likelihood is u·b − u·Gu / 2 and a constant, with b_j = ⟨ΩB_j, y⟩ and G = ⟨ΩB, B⟩.
    `weights` are the ΩB_j, where Ω is that of the entries that are not `is_unseen`. The training
    data's average drift, which `Mean` takes off, is `level`.
    """

    field: Field
    is_unseen: Array
    weights: Array
    level: Array

    def slopes(self, slab: Slab) -> Array:
        """Each sample's b."""
        mean, count = self.field.mean, len(slab.values)
        given, y = tuple(map(slice, slab.values.shape)), np.full((count, *self.level.shape), np.nan)
        drift = np.array(mean.drift(slab.aligned), ndmin=y.ndim)
        y[given] = slab.values - drift[given] + (self.level - mean.average)[given[1:]]
        y = divided(np.where(np.isinf(y), np.nan, y), self.field.scale)  # the query names those
        has_gaps = (np.isnan(y) & ~self.is_unseen).reshape(count, -1).any(axis=1)
        if has_gaps.any():
            y[has_gaps] = gaps.fill(self.field.normal, y[has_gaps], tol=gaps.COARSE)
        return np.asarray(np.nan_to_num(y, copy=False).reshape(count, -1) @ self.weights.T)


def estimated_times(field: Field, clock: TrainingTimes, source: Source) -> Array | None:
    """For `aligned["time"]`, in one pass. The samples may be pasts, which are a frame short.

    They are one series, or each has a place of its own, or they show no cycle and get None:
    whichever is likeliest, with all the places equally likely beforehand.
    """
    cycles, lags = clock.cycles, clock.training[0] - clock.training[0, 0]
    slopes, gram = _regression(field, lags, source)
    known, generator = np.unique(clock.training), np.random.default_rng(0)
    step = usual_step(known)
    if cycles.waves.stop < cycles.width:  # a trend has gone on since
        known = np.append(known, known + np.ptp(known) + step)
    places = generator.permutation(known)[:PLACES]
    count = max(FEWEST_IN_STEP, min(JUDGES, JUDGED_COLUMNS // cycles.width))
    judges = np.sort(generator.permutation(len(source))[:count])
    steps = step * np.arange(source.array_axes[0].size)
    starts = source.window.first_steps(len(steps)) if source.window else np.arange(len(steps))

    def by_place(b: Array) -> Array:
        """The samples' log-likelihoods, of shape (samples, places)."""
        return np.asarray(b @ u.T - np.vecdot(u, u @ gram) / 2)

    centre = np.asarray(cycles.centre)
    u, in_order = (
        cycles.columns(t) + centre for t in (places, np.add.outer(steps[starts[judges]], places))
    )
    together = np.vecdot(in_order, slopes[judges, np.newaxis] - in_order @ gram / 2)
    apart, first = by_place(slopes[judges]), together.sum(axis=0).argmax()
    as_series = logsumexp(together.sum(axis=0), b=1 / len(places))
    as_samples = logsumexp(apart, axis=1, b=1 / len(places)).sum()
    # Each step of a series has just one time, whichever window it is in.
    if (source.window and len(lags) > 1) or _is_in_step(together[:, first], apart):
        as_samples = -np.inf
    if max(as_series, as_samples) <= np.sum((slopes[judges] - centre @ gram / 2) @ centre):
        return None
    times = places[first] + steps
    if as_samples > as_series:
        blocks = np.split(slopes, range(PLACES, len(slopes), PLACES))
        times[starts] = places[np.concatenate([by_place(b).argmax(axis=1) for b in blocks])]
    is_cut_by_hand = source.window is None and len(lags) > 1
    return np.asarray(np.add.outer(times, lags[: source.shape[1]]) if is_cut_by_hand else times)


def _is_in_step(together: Array, apart: Array) -> bool:
    """Whether, in every stretch, the series' places fit more like the best than like random ones.

    Real anomalies mimic a shift of phase, so that the likelihood alone would break a series up.
    """
    margins = together - (apart.max(axis=1) + apart.mean(axis=1)) / 2
    stretches = np.array_split(margins, STRETCHES)
    return len(margins) >= FEWEST_IN_STEP and all(part.sum() > 0 for part in stretches)


def _regression(field: Field, lags: Array, source: Source) -> tuple[Array, Array]:
    """Each sample's b, and G."""
    average, effects, cycles = field.mean.average, field.mean.effects, field.mean.cycles
    assert effects is not None and cycles is not None
    effects, width = effects[-cycles.width :], cycles.width
    turns_by_lag = np.exp(2j * np.pi * np.outer(cycles.frequencies, lags))
    turns = np.expand_dims(turns_by_lag, tuple(range(2, effects.ndim)))
    waves = turns * (effects[cycles.waves][::2] - 1j * effects[cycles.waves][1::2])
    basis = np.broadcast_to(effects, (width, *average.shape)).copy()  # a trend is level in a window
    basis[cycles.waves][::2], basis[cycles.waves][1::2] = waves.real, -waves.imag
    basis = divided(basis, field.scale)
    is_unseen = np.ones(average.shape, bool)
    is_unseen[tuple(map(slice, source.shape[1:]))] = False
    is_unseen |= np.isnan(average)
    basis = gaps.fill(field.normal, np.where(is_unseen, np.nan, basis))
    weights = (field.normal.precision_product(basis) * ~is_unseen).reshape(width, -1)
    level = np.broadcast_to(np.tensordot(cycles.centre, effects, 1), average.shape)
    with Runner() as runner:
        passes = Passes(source, runner, bounds=queries.slabs_for(source))
        slopes = passes.map("phases", _slopes, _Likelihood(field, is_unseen, weights, level))
    return np.concatenate(slopes), weights @ basis.reshape(width, -1).T


def _slopes(slab: Slab, likelihood: _Likelihood) -> Array:
    return likelihood.slopes(slab)
