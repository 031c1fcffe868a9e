"""Forecast errors by lead and entry, and the spread that they call for."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from palm_dist.arrays import Array
from palm_dist.engine.slabs import Slab
from palm_dist.tensor.algebra.machine import OUTER_CACHE, blocks_of
from palm_dist.tensor.algebra.modes import marginal
from palm_dist.tensor.fields import gaps
from palm_dist.tensor.fields.field import Aligned
from palm_dist.tensor.fields.spread import moderated
from palm_dist.tensor.forecasting.predictor import Predictor

# A calibration adds up the spreads of many pasts, so each needs few draws.
CALIBRATION_DRAWS = 2


class Errors(NamedTuple):
    """Sums over the forecasts whose truth is known: of 1, squared errors and stated variances."""

    counts: Array
    squares: Array
    variances: Array


class Skill(NamedTuple):
    """`Errors` where persistence has a forecast too, its squared errors, and the values covered."""

    errors: Errors
    persistence: Array
    covered: Array


class Cases(NamedTuple):
    """What `Predictor.cases` gives for each past, and the sum of the stated variances."""

    states: Array
    waves: Array
    errors: Array
    variances: Array

    @classmethod
    def joined(cls, parts: Iterable["Cases"]) -> "Cases":
        *by_past, variances = zip(*parts, strict=True)
        states, waves, errors = (np.concatenate(part, dtype=np.float32) for part in by_past)
        return cls(states, waves, errors, np.sum(variances, axis=0))


def cases(slab: Slab, predictor: Predictor) -> Cases:
    parts = []
    for past, truth, aligned in _blocks(slab, predictor):
        states, waves, errors = predictor.cases(past, truth, aligned)
        variances = predictor.variance(past, CALIBRATION_DRAWS).sum(axis=0, where=~np.isnan(errors))
        parts.append(Cases(states, waves, errors, variances))
    return Cases.joined(parts)


def error_sums(slab: Slab, predictor: Predictor) -> Errors:
    """Each sample of `slab` is a past, and then the frames that followed it."""
    total = np.zeros(())
    for past, truth, aligned in _blocks(slab, predictor):
        squares = (predictor.mean(past, aligned, gaps.COARSE) - truth) ** 2
        variances = predictor.variance(past, CALIBRATION_DRAWS)
        total = total + _known_sums(squares, variances, where=variances > 0)
    return Errors(*total)


def skill_sums(slab: Slab, predictor: Predictor, width: float, modes: list[int]) -> Skill:
    """By `modes` alone. The intervals reach `width` standard deviations to either side."""
    total = np.zeros(())
    for past, truth, aligned in _blocks(slab, predictor):
        squares, variances = (predictor.mean(past, aligned) - truth) ** 2, predictor.variance(past)
        persistence = (_latest(past, predictor.mode + 1) - truth) ** 2
        covered = squares <= width**2 * variances
        sums = _known_sums(squares, variances, persistence, covered, where=variances > 0)
        total = total + np.stack([marginal(part, *modes) for part in sums])
    return Skill(Errors(*total[:3]), *total[3:])


def inflation(errors: Errors, mode: int, spacing: int) -> Array:
    """Each entry's ratio of measured to stated variance, by lead along `mode`.

    The pasts were `spacing` steps apart. Errors at a longer lead than that have steps in common.
    """
    independent = np.minimum(1, spacing / np.arange(1, errors.counts.shape[mode] + 1))
    by_lead = zip(*(np.moveaxis(part, mode, 0) for part in errors), independent, strict=True)
    ratios = [
        moderated(squares / np.where(counts > 0, variances, 1.0), counts * share)
        for counts, squares, variances, share in by_lead
    ]
    return np.stack(ratios, axis=mode)


def _blocks(slab: Slab, predictor: Predictor) -> Iterator[tuple[Array, Array, Aligned]]:
    """Pasts, what followed them, and what is aligned with both, a few at a time."""
    for rows in blocks_of(len(slab.values), 2 * slab.values[0].size, OUTER_CACHE):
        past, truth = np.split(slab.values[rows], [-predictor.steps], predictor.mode + 1)
        yield past, truth, {name: values[rows] for name, values in slab.aligned.items()}


def _known_sums(*terms: Array, where: Array) -> Array:
    """How many samples have all of `terms`, and the sum of each over those."""
    known = where & np.isfinite(sum(terms))
    return np.stack([known.sum(axis=0), *(np.sum(term, axis=0, where=known) for term in terms)])


def _latest(past: Array, axis: int) -> Array:
    """Each entry's last observed value."""
    back = np.flip(~np.isnan(past), axis).argmax(axis, keepdims=True)
    return np.take_along_axis(past, past.shape[axis] - 1 - back, axis).astype(np.float64)
