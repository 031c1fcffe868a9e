"""The mean and the variances of samples with gaps, from their observed values alone."""

import functools
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from palm_dist.arrays import Array
from palm_dist.engine.finite import LARGEST_TO_SQUARE, require_finite
from palm_dist.engine.passes import Passes
from palm_dist.engine.slabs import Slab
from palm_dist.errors import InputError
from palm_dist.io.store.checkpoint import Checkpoint
from palm_dist.tensor.algebra.modes import marginal
from palm_dist.tensor.data.cycles import Candidates
from palm_dist.tensor.data.mean import NO_DRIFT, Mean, regress
from palm_dist.tensor.fields.field import divided, taken
from palm_dist.tensor.preparation.survey import EntrySurvey

# The regression is repeated, with the gaps at its last result, until the residual variance falls
# by less than this share. Each time takes away all but the missing share of what was left.
REGRESSION_TOL, MOST_REGRESSIONS = 1e-3, 20
# An entry with less than this share of its variance left is a function of the covariates.
ROUNDING = 1e-20


class Observed(NamedTuple):
    """The `mean`, and statistics of each entry.

    `squares` are the summed squared deviations from the mean, with so many `degrees` of freedom.
    """

    mean: Mean
    counts: Array
    squares: Array
    degrees: Array

    @property
    def varying(self) -> list[Array]:
        """For each mode, the slices that are neither wholly missing nor constant."""
        return [np.flatnonzero(marginal(self.squares, k)) for k in range(self.squares.ndim)]

    def shares(self, samples: int) -> list[Array] | None:
        """For each slice that varies, a number; those of a pair multiply to its observed share."""
        entries, found = taken(self.counts, self.varying) / samples, []
        if entries.min() == 1:
            return None
        for k, size in enumerate(entries.shape):
            with_others = (
                marginal(entries * entries.mean(k, keepdims=True), k) * size / entries.size
            )
            found.append(with_others / np.sqrt(with_others.mean()))
        return found


def observe(stored: Passes, center: bool, candidates: Candidates | None) -> Observed:
    """One pass; with covariates or cycles, two more for each regression."""
    source = stored.source
    plain = found = _surveyed(stored, center, NO_DRIFT)
    if not found.squares.any():
        cause = "no variance" if found.counts.any() else "nothing but NaN"
        raise InputError(f"{source.name} has {cause}, so there is nothing to fit.")
    if candidates is None and "design" not in source.aligned:
        return found
    # In its own unit, each entry has an equal say in which cycles are real.
    lags = (0,) if source.window else ()
    squares, degrees = (part.sum(lags, keepdims=True) for part in (plain.squares, plain.degrees))
    unit = np.sqrt(squares / np.maximum(degrees, 1))
    for _ in range(MOST_REGRESSIONS):
        with stored.runner.scope():
            fill = functools.partial(_mean_filled, found.mean, unit)
            mean = regress(
                stored.derived(fill, 8 * len(source) * plain.counts.size),
                candidates,
                Checkpoint(None, {}),
            )
        if mean.effects is None:
            return plain
        before = divided(found.squares, unit**2).sum()
        found = _surveyed(stored, center, replace(mean, effects=mean.effects * unit))
        is_steady = divided(found.squares, unit**2).sum() >= (1 - REGRESSION_TOL) * before
        if is_steady or found.counts.min() == len(source):
            break
    if not (is_left := found.squares > ROUNDING * plain.squares).any():
        raise InputError(
            f"The covariates and cycles leave no variance in the {len(source)} samples of "
            f"{source.name}, so there is nothing to fit. Give fewer of them, or more samples."
        )
    return found._replace(squares=found.squares * is_left)


def _surveyed(stored: Passes, center: bool, mean: Mean) -> Observed:
    source = stored.source
    survey: EntrySurvey = stored.reduce("survey", _survey, mean, combine=EntrySurvey.merge)
    if survey.extent > LARGEST_TO_SQUARE:
        require_finite(source, stored.runner, allow_nan=True)
        raise InputError(f"The squares of the values of {source.name} overflow. Rescale them.")
    level = None if center else 0.0
    if center and len(source) == 1 and survey.counts.any():  # wide slices would rule the mean
        level = float(np.median(survey.mean[survey.counts > 0]))
    average = survey.mean if level is None else np.full(survey.mean.shape, level)
    return Observed(replace(mean, average=average), survey.counts, *survey.about(level))


def _survey(slab: Slab, mean: Mean) -> EntrySurvey:
    return EntrySurvey.of(mean.without_drift(slab))


def _mean_filled(mean: Mean, unit: Array, slab: Slab) -> Slab:
    filled = np.where(np.isnan(slab.values), mean.of(slab.aligned), slab.values)
    return slab._replace(values=divided(filled, unit))
