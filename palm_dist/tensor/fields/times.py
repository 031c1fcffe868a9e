"""The times at which a fitted model's cycles are restored."""

import warnings
from typing import Any, NamedTuple

import numpy as np

from palm_dist.arrays import Array
from palm_dist.errors import InputError
from palm_dist.io.source import Source
from palm_dist.nuisance.cycles import Cycles


class TrainingTimes(NamedTuple):
    """`training` has the times of the training samples: a row each, and a column per lag.

    If it `is_estimable`, the values of new data stand in for their times.
    """

    cycles: Cycles
    training: Array
    is_estimable: bool

    @classmethod
    def of(cls, cycles: Cycles, source: Source) -> "TrainingTimes":
        times = source.aligning(design=None).read_aligned()["time"]
        return cls(cycles, times.reshape(len(times), -1).copy(), not cycles.is_dated)

    def attach(self, source: Source) -> Source:
        """New data, with `aligned["time"]` if their labels tell it."""
        times = self.cycles.times_of(source.array_axes[0].labels)
        if source.window is None and self.training.shape[1] > 1:  # windows that were cut by hand
            own = self.cycles.times_of(source.axes[1].labels) if len(source) == 1 else None
            if own is not None:
                times = own[np.newaxis]
            elif times is not None:
                times = self._with_steps(times)[:, : source.shape[1]]
        if times is None and not self.is_estimable:
            warnings.warn(
                f"The model has {self.cycles.describe()}, but the samples of {source.name} carry "
                "no times, so the average stands in. Give them a coordinate as in the fit.",
                stacklevel=4,
            )
        return source.aligning(time=times)

    def for_draws(self, times: Any, count: int) -> Array:
        """Rows like those of `training`, which `count` draws take in turn."""
        if times is None:
            return self.training
        starts = self.cycles.times_of(np.atleast_1d(times))
        if starts is None or len(starts) not in (1, count):
            kind = "dates" if self.cycles.is_dated else "numbers"
            raise InputError(f"times must be {kind}: one for all the samples, or {count}.")
        return self._with_steps(starts)

    def _with_steps(self, starts: Array) -> Array:
        return np.asarray(np.add.outer(starts, self.training[0] - self.training[0, 0]))
