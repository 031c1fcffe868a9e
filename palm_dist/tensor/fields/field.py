"""A tensor model in the data's own units."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from palm_dist.arrays import Array
from palm_dist.tensor.data.mean import Mean
from palm_dist.tensor.distribution.normal import TensorNormal
from palm_dist.tensor.distribution.sparse_normal import tensor_normal
from palm_dist.tensor.fields import gaps
from palm_dist.tensor.fields.scales import outer_product

Aligned = Mapping[str, Array]


@dataclass(frozen=True, eq=False)
class Field:
    """X = mean + D ∘ Y, where Y follows `normal` and D is the outer product of `scales`.

    A slice of scale 0 is an isolated node that stays at its mean. An entry whose mean is NaN was
    never observed: it passes dependence on between its neighbours, and is NaN in every result.
    """

    normal: TensorNormal
    mean: Mean
    scales: Sequence[Array]

    @functools.cached_property
    def scale(self) -> Array:
        return outer_product(self.scales)

    @functools.cached_property
    def is_scaled(self) -> bool:
        return any((scales != 1).any() for scales in self.scales)

    @property
    def varies(self) -> Array:
        """Whether each entry is neither constant, nor one that was never observed."""
        return np.asarray((self.scale > 0) & ~np.isnan(self.mean.average))

    def standardised(self, values: Array, aligned: Aligned) -> Array:
        """Y, with NaN at the gaps."""
        deviations = values - self.mean.of(aligned)
        return divided(deviations, self.scale) if self.is_scaled else deviations

    def restored(self, standardised: Array, aligned: Aligned) -> Array:
        deviations = standardised * self.scale if self.is_scaled else standardised
        return np.asarray(deviations + self.mean.of(aligned))

    def draw(self, count: int, generator: np.random.Generator, aligned: Aligned) -> Array:
        return self.restored(self.normal.draw(count, generator), aligned)

    def precision_product(self, tensors: Array) -> Array:
        return divided(self.normal.precision_product(divided(tensors, self.scale)), self.scale)

    def covariance_product(self, tensors: Array) -> Array:
        return np.asarray(self.normal.covariance_product(tensors * self.scale) * self.scale)

    def filled(self, values: Array, aligned: Aligned, noise: Array | None = None) -> Array:
        """`values` with each gap at its conditional mean or, given white `noise`, at a draw."""
        tol = gaps.EXACT if noise is None else gaps.COARSE
        standardised = gaps.fill(self.normal, self.standardised(values, aligned), noise, tol)
        return np.where(np.isnan(values), self.restored(standardised, aligned), values)

    def gap_deviations(self, values: Array, aligned: Aligned, inflation: Array) -> Array:
        """The standard deviation of each value that `filled` gives: 0 if it was observed.

        Each entry's variance is `inflation` times the model's.
        """
        missing = np.isnan(self.standardised(values, aligned))
        variances = inflation * gaps.by_pattern(
            missing, functools.partial(gaps.variances, self.normal)
        )
        deviations = np.where(np.isnan(self.mean.average), np.nan, np.sqrt(variances) * self.scale)
        return np.where(np.isnan(values), deviations, 0.0)

    def log_density(self, values: Array, aligned: Aligned) -> Array:
        """Of each sample's observed entries, but for those of slices that stay at their mean."""
        kept = [np.flatnonzero(scales) for scales in self.scales]
        normal, standardised = self._varying, taken(self.standardised(values, aligned), kept)
        logs = np.log(taken(self.scale, kept)) if self.is_scaled else None
        densities = normal.log_density(standardised)
        if len(rows := np.flatnonzero(np.isnan(densities))):
            # p(y_O) = p(y_O, ŷ_M) / p(ŷ_M | y_O), and the conditional is at its peak.
            missing = np.isnan(standardised[rows])
            counts = missing.reshape(len(rows), -1).sum(axis=1)
            logdets = gaps.by_pattern(missing, functools.partial(gaps.log_determinant, normal))
            densities[rows] = normal.log_density(gaps.fill(normal, standardised[rows]))
            densities[rows] += (counts * math.log(2 * math.pi) - logdets) / 2
        if logs is not None:
            densities -= np.tensordot(~np.isnan(standardised), logs, logs.ndim)
        return densities

    @functools.cached_property
    def _varying(self) -> TensorNormal:
        if all(scales.all() for scales in self.scales):
            return self.normal
        pairs = zip(self.normal.factors, self.scales, strict=True)
        return tensor_normal([f[np.ix_(s > 0, s > 0)] for f, s in pairs], self.normal.power)


def divided(deviations: Array, scale: Array) -> Array:
    """`deviations` over `scale`, and 0 where that is 0."""
    if scale.all():
        return np.asarray(deviations / scale)
    return np.where(scale > 0, deviations / np.where(scale > 0, scale, 1.0), 0.0)


def taken(values: Array, kept: Sequence[Array]) -> Array:
    """The `kept` positions along each of the last axes."""
    for axis, positions in enumerate(kept, values.ndim - len(kept)):
        if len(positions) < values.shape[axis]:
            values = values.take(positions, axis)
    return values
