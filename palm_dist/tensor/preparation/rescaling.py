"""Which modes to give scales: those that the setting names, or that the data call for."""

import functools
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from palm_dist.arrays import Array
from palm_dist.engine.passes import Passes
from palm_dist.engine.slabs import Slab
from palm_dist.errors import InputError
from palm_dist.io.arrays.stack import is_stacked
from palm_dist.io.outline import units_of
from palm_dist.io.source import Source, axis_names, find_axis
from palm_dist.tensor.algebra.machine import blocks_of
from palm_dist.tensor.data.mean import Mean
from palm_dist.tensor.distribution.normal import TensorNormal
from palm_dist.tensor.distribution.sparse_normal import SparseNormal
from palm_dist.tensor.fields import scales
from palm_dist.tensor.fields.spread import moderated
from palm_dist.tensor.long_modes.passes.samples import compute
from palm_dist.tensor.long_modes.problem import SparseProblem

# Of the widest slice's standard deviation to the faintest one's. Below the first ratio, the
# factors' diagonals take up the difference. Beyond the second, a fit is too poor to test.
SUSPECT_RANGE, CERTAIN_RANGE = 2.0, 10.0
# Data with over this times the noise of the model's own samples differ from it in many ways, and
# nearly always fail the test. They are suspect only over a wider range.
MOST_INFLATION, NOISY_RANGE = 3.0, 3.0


class Miscaled(NamedTuple):
    """The mode that has failed the test, in a fit whose noise had this `inflation`."""

    mode: int
    inflation: Array


@dataclass(frozen=True)
class Rescaling:
    """The modes that must have scales, and those that may. A slice of each has so many `values`."""

    required: frozenset[int]
    optional: frozenset[int] = frozenset()
    values: tuple[float, ...] = ()

    @classmethod
    def of(cls, setting: Any, source: Source) -> Self:
        axes = source.axes[1:]
        # The lags of a window are one quantity.
        every = frozenset(
            k for k, axis in enumerate(axes) if axis.size > 1 and (k or not source.window)
        )
        if isinstance(setting, bool | np.bool_):
            return cls(every if setting else frozenset())
        if isinstance(setting, str) and setting == "auto":
            has_units = is_stacked(source) and len(set(units_of(source).values())) > 1
            total = max(1.0, source.distinct_samples - 1) * math.prod(source.shape[1:])
            values = tuple(total / axis.size for axis in axes)
            return cls(every & {len(axes) - 1} if has_units else frozenset(), every, values)
        modes = [find_axis(axes, key) for key in np.atleast_1d(np.asarray(setting, object))]
        if None in modes:
            raise InputError(
                f"rescale must be 'auto', True, False, or some of the modes {axis_names(axes)}; "
                f"got {setting!r}."
            )
        return cls(frozenset(k for k in modes if k is not None))

    def certain(self, variances: Sequence[Array], taken: Collection[int] = ()) -> int | None:
        """The optional mode, not yet `taken`, whose slices differ too much to be fitted so."""
        return self._widest(variances, taken, CERTAIN_RANGE)

    def suspect(
        self, variances: Sequence[Array], taken: Collection[int] = (), inflation: Any = 1.0
    ) -> int | None:
        """The one whose slices differ enough for a test, if the noise has this `inflation`."""
        return self._widest(variances, taken, NOISY_RANGE if is_noisy(inflation) else SUSPECT_RANGE)

    def _widest(
        self, variances: Sequence[Array], taken: Collection[int], least: float
    ) -> int | None:
        """The one with the widest range of standard deviations, if that is the `least` or more."""
        free = sorted(k for k in self.optional - set(taken) if len(variances[k]) > 1)
        # Among many slices with few values each, chance alone makes some far wider than others.
        shrunk = {
            k: moderated(variances[k], np.full(len(variances[k]), self.values[k])) for k in free
        }
        ranges = {k: np.sqrt(found.max() / found.min()) for k, found in shrunk.items()}
        return max((k for k in free if ranges[k] >= least), key=ranges.__getitem__, default=None)


def is_noisy(inflation: Any) -> bool:
    return bool(np.log(inflation).mean() > np.log(MOST_INFLATION))


def scoring(
    passes: Passes, normal: TensorNormal, mean: Mean, degrees: float, inflation: Array
) -> list[scales.Scoring]:
    """One pass, over as many of the samples as `passes` reads. All of them have `degrees`."""
    source, count = passes.source, sum(stop - start for start, stop in passes.bounds)
    sums, samples = (
        passes.reduce("scales", _score_sums, normal, mean),
        count * degrees / len(source),
    )
    normal.sweep(functools.partial(compute, passes.runner))
    distinct = samples * source.distinct_samples / len(source) / inflation
    return scales.scoring(normal, sums, samples, distinct)


def sparse_scoring(
    data: SparseProblem, factors: Sequence[Any], inflation: Array
) -> list[scales.Scoring]:
    """Like `scoring`, by a pass on the factors' edges, which holds nothing of a sample's size."""
    samples, point = data.samples[0], data.point(factors)
    normal = SparseNormal(samples.packing.split(point), data.power)
    normal.sweep(samples.compute)
    return scales.scoring(normal, samples.score_sums(point), 1, data.distinct_degrees / inflation)


def _score_sums(slab: Slab, normal: TensorNormal, mean: Mean) -> list[Array]:
    values = mean.without_drift(slab)
    blocks = blocks_of(len(values), mean.average.size)
    parts = [scales.score_sums(normal, values[rows] - mean.average) for rows in blocks]
    return [np.sum(sums, axis=0) for sums in zip(*parts, strict=True)]
