"""The mean and the variances of samples with gaps, from their observed values alone."""

import functools
import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from palm_dist.arrays import Array
from palm_dist.engine.finite import LARGEST_TO_SQUARE, require_finite
from palm_dist.engine.passes import Passes
from palm_dist.engine.slabs import Slab
from palm_dist.errors import InputError
from palm_dist.nuisance.cycles import Cycles
from palm_dist.tensor.algebra.machine import ROUNDING, blocks_of
from palm_dist.tensor.algebra.modes import marginal
from palm_dist.tensor.data.mean import NO_DRIFT, Mean, estimate_drift
from palm_dist.tensor.fields.field import taken


class EntrySurvey(NamedTuple):
    """For each entry, of its observed values: their number, mean, squared deviations and range."""

    counts: Array
    mean: Array
    squares: Array
    lowest: Array
    highest: Array

    @classmethod
    def of(cls, samples: Array) -> "EntrySurvey":
        blocks = blocks_of(len(samples), math.prod(samples.shape[1:]))
        return functools.reduce(cls.merge, (_survey(samples[rows]) for rows in blocks))

    def merge(self, other: "EntrySurvey") -> "EntrySurvey":
        counts = self.counts + other.counts
        with np.errstate(invalid="ignore", over="ignore"):  # the caller looks for infinities
            share, distance = other.counts / np.maximum(counts, 1), other.mean - self.mean
            squares = self.squares + other.squares + distance * (distance * share * self.counts)
            mean = self.mean + distance * share
        lowest, highest = np.fmin(self.lowest, other.lowest), np.fmax(self.highest, other.highest)
        return EntrySurvey(counts, mean, squares, lowest, highest)

    @property
    def extent(self) -> float:
        """The largest absolute value."""
        return float(
            np.max(np.abs([self.lowest, self.highest]), where=self.counts > 0, initial=0.0)
        )

    def about(self, level: float | None) -> tuple[Array, Array]:
        """Each entry's sum of squares, and its degrees of freedom, about `level` or its own mean.

        The sum is exactly 0 for an entry that is constant at that value.
        """
        if level is None:
            varies = self.highest > self.lowest
            return np.where(varies, self.squares, 0.0), np.maximum(self.counts - 1, 0)
        varies = (self.highest > level) | (self.lowest < level)
        squares = self.squares + self.counts * (self.mean - level) ** 2
        return np.where(varies, squares, 0.0), self.counts


def _survey(samples: Array) -> EntrySurvey:
    values = np.asarray(samples, np.float64)
    observed = ~np.isnan(values)
    counts = observed.sum(axis=0)
    with np.errstate(invalid="ignore", over="ignore"):
        mean = np.where(observed, values, 0.0).sum(axis=0) / np.maximum(counts, 1)
        squares = np.square(np.where(observed, values - mean, 0.0)).sum(axis=0)
    return EntrySurvey(counts, mean, squares, np.fmin.reduce(values), np.fmax.reduce(values))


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


def observe(stored: Passes, center: bool, cycles: Cycles | None) -> Observed:
    """In one pass; in three with covariates or cycles."""
    source = stored.source
    plain = _surveyed(stored, center, NO_DRIFT)
    if not plain.squares.any():
        cause = "no variance" if plain.counts.any() else "nothing but NaN"
        raise InputError(f"{source.name} has {cause}, so there is nothing to fit.")
    if (drift := estimate_drift(stored, cycles, plain.counts < len(source))) is NO_DRIFT:
        return plain
    found = _surveyed(stored, center, drift)
    if not (is_left := found.squares > ROUNDING**2 * plain.squares).any():
        raise InputError(
            f"The covariates and cycles leave no variance in the {len(source)} samples of "
            f"{source.name}, so there is nothing to fit. Give fewer of them, or more samples."
        )
    return found._replace(squares=found.squares * is_left)


def _surveyed(stored: Passes, center: bool, mean: Mean) -> Observed:
    source = stored.source
    task = functools.partial(stored.reduce, "survey", _slab_survey, mean, combine=EntrySurvey.merge)
    survey = stored.cached("survey" if mean is NO_DRIFT else "residual-survey", EntrySurvey, task)
    if survey.extent > LARGEST_TO_SQUARE:
        require_finite(source, stored.runner, allow_nan=True)
        raise InputError(f"The squares of the values of {source.name} overflow. Rescale them.")
    level = None if center else 0.0
    if center and len(source) == 1 and survey.counts.any():  # wide slices would rule the mean
        level = float(np.median(survey.mean[survey.counts > 0]))
    average = survey.mean if level is None else np.full(survey.mean.shape, level)
    return Observed(replace(mean, average=average), survey.counts, *survey.about(level))


def _slab_survey(slab: Slab, mean: Mean) -> EntrySurvey:
    return EntrySurvey.of(mean.without_drift(slab))
