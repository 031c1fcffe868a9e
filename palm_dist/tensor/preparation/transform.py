"""How stored samples become the complete, evenly scaled ones that a fit takes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from palm_dist.arrays import Array
from palm_dist.engine.passes import Passes
from palm_dist.engine.slabs import Slab
from palm_dist.io.source import Axis
from palm_dist.tensor.data.mean import Mean
from palm_dist.tensor.fields import gaps
from palm_dist.tensor.fields.field import Field, taken
from palm_dist.tensor.fields.scales import outer_product


@dataclass(frozen=True, eq=False)
class SampleTransform:
    """Take off the drift, keep the slices that vary, fill the gaps, and divide by the scales.

    Attributes
    ----------
    mean
        Of whole samples, from their observed values.
    kept, scales
        For each mode, the positions of the slices that vary, and their scales.
    model
        Of the kept slices less their drift. Gaps are drawn from it, with the same noise every
        time. Without one, they are set to the mean.
    """

    mean: Mean
    kept: Sequence[Array]
    scales: Sequence[Array]
    model: Field | None

    def __call__(self, slab: Slab) -> Slab:
        values = taken(self.mean.without_drift(slab)[:], self.kept)
        if self.model is None:
            values = np.where(np.isnan(values), taken(self.mean.average, self.kept), values)
        else:
            noise = gaps.white_noise(slab.start, len(values), values.shape[1:])
            values = self.model.filled(values, {}, noise)
        return slab._replace(values=values / outer_product(self.scales), aligned={})

    def passes(self, stored: Passes) -> Passes:
        axes = tuple(
            Axis(len(kept), axis.name, None if axis.labels is None else axis.labels[kept])
            for axis, kept in zip(stored.source.axes[1:], self.kept, strict=True)
        )
        nbytes = 8 * len(stored.source) * math.prod(map(len, self.kept))
        return stored.derived(self, nbytes, axes, is_costly=self.model is not None)
