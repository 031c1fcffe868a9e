"""Terms of a regression on one number, such as the time: splines and harmonics.

A term's columns are nested. Those of a smaller `size` are the first of a larger one's, so that one
test can say how many of them the data support.
"""

from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np

from palm_dist.arrays import Array

# The places of a spline's inner knots, each of which halves one of the widest intervals left.
INNER_KNOTS = np.array([4, 2, 6, 1, 3, 5, 7]) / 8


class Term(Protocol):
    """`name` and `size` spell it in the setting `cycles`, as in "daily:3"."""

    @property
    def name(self) -> str: ...

    @property
    def size(self) -> int: ...

    @property
    def width(self) -> int:
        """The number of its columns."""

    def resized(self, size: int) -> Self:
        """With this `size`, or the largest that it can have."""

    def columns(self, x: Array) -> Array:
        """Shape (*x.shape, width)."""


@dataclass(frozen=True)
class Trend:
    """A natural cubic spline from `start` to `stop`, with `size` degrees of freedom.

    Beyond its ends it goes on in a straight line, or stays level if it `is_held`.
    """

    start: float
    stop: float
    size: int = 1
    is_held: bool = False
    name: str = "trend"

    @property
    def width(self) -> int:
        return self.size

    def resized(self, size: int) -> Self:
        return replace(self, size=min(size, 1 + len(INNER_KNOTS)))

    def columns(self, x: Array) -> Array:
        share = (x[..., np.newaxis] - self.start) / (self.stop - self.start)
        knots = np.append(INNER_KNOTS[: self.size - 1], [0.0, 1.0])
        return natural_spline(share.clip(0, 1) if self.is_held else share, knots)


@dataclass(frozen=True)
class Harmonics:
    """A cosine and a sine for each of the first `size` harmonics of a `period`.

    With half as many harmonics as the period has steps, that is a mean for each phase.
    """

    name: str
    period: float
    size: int
    origin: float = 0.0

    @property
    def width(self) -> int:
        return 2 * self.size

    @property
    def frequencies(self) -> Array:
        return np.arange(1, self.size + 1) / self.period

    def resized(self, size: int) -> Self:
        return replace(self, size=size)

    def columns(self, x: Array) -> Array:
        turn = np.exp(2j * np.pi * ((x[..., np.newaxis] - self.origin) / self.period % 1))
        return np.asarray(np.repeat(turn, self.size, axis=-1).cumprod(axis=-1).view(np.float64))


@dataclass(frozen=True)
class Weekends:
    """How Saturdays and Sundays differ: in level, and in `size` − 1 harmonics of the day."""

    size: int
    name: str = "weekends"

    @property
    def width(self) -> int:
        return 2 * self.size - 1

    def resized(self, size: int) -> Self:
        return replace(self, size=size)

    def columns(self, x: Array) -> Array:
        """`x` counts days from 1 January 1970, a Thursday."""
        shape = np.insert(Harmonics("daily", 1.0, self.size - 1).columns(x), 0, 1.0, axis=-1)
        return np.asarray(shape * ((x[..., np.newaxis] + 3) % 7 >= 5))


def natural_spline(x: Array, knots: Array) -> Array:
    """The basis of Hastie, Tibshirani and Friedman (2009), equation 5.4, without its constant.

    `x` has shape (..., 1). The last knot is the highest, and the others may come in any order.
    """
    cubes = np.maximum(x - knots, 0) ** 3
    differences = (cubes[..., :-1] - cubes[..., -1:]) / (knots[-1] - knots[:-1])
    return np.concatenate([x, differences[..., :-1] - differences[..., -1:]], axis=-1)
