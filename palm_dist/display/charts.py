"""Small charts for SVG. They need no script, so they show wherever HTML does."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from palm_dist.arrays import Array

# The plotting area, in pixels. The labels of the y axis stand to the left of zero.
LEFT, RIGHT, TOP, BOTTOM = 0, 150, 8, 84
DIGIT_WIDTH = 7  # at most, in the charts' font
MOST_POINTS, MOST_DOTS = 150, 1000  # more could not be told apart


class Chart(NamedTuple):
    """`lines` holds each series' points in pixels, and `dots` single points with their labels.

    The ends of the axes are text.
    """

    title: str
    x_name: str
    x_ends: list[str]
    y_ends: list[str]
    lines: list[list[list[float]]]
    marker: float | None
    dots: Sequence[tuple[float, float, str]] = ()

    @property
    def label_width(self) -> int:
        return DIGIT_WIDTH * max(map(len, self.y_ends))


def line_chart(
    title: str,
    x_name: str,
    x: Sequence[float],
    y: Sequence[Any],
    *,
    log_x: bool = False,
    log_y: bool = False,
    mark: float | None = None,
) -> Chart | None:
    """A chart of `y`, of shape (n,) or (n, series), or None if no value can be drawn.

    `mark` is an x at which to draw a rule.
    """
    if not len(x):
        return None
    xs, ys = np.asarray(x, float), np.asarray(y, float).reshape(len(x), -1)
    usable = np.flatnonzero((np.isfinite(ys) & ((ys > 0) | (not log_y))).all(axis=1))
    if not len(usable):
        return None
    kept = usable[_spaced(len(usable), MOST_POINTS)]
    xs, ys = xs[kept], ys[kept]
    across = _pixels(xs if mark is None else np.append(xs, mark), LEFT, RIGHT, log_x)
    heights = _pixels(ys, BOTTOM, TOP, log_y).T
    lines = [np.column_stack([across[: len(xs)], height]).tolist() for height in heights]
    return Chart(title, x_name, _ends(xs), _ends(ys), lines, None if mark is None else across[-1])


def scatter_chart(title: str, labels: list[str], data: Array, model: Array, is_log: bool) -> Chart:
    """`model` against `data`, on one scale."""
    both = np.array([data, model])
    across, heights = _pixels(both, LEFT, RIGHT, is_log)[0], _pixels(both, BOTTOM, TOP, is_log)[1]
    dots = [(across[k], heights[k], labels[k]) for k in _spaced(len(labels), MOST_DOTS)]
    return Chart(title, "", _ends(both), _ends(both), [], None, dots)


def _spaced(count: int, most: int) -> Array:
    return np.linspace(0, count - 1, min(count, most)).astype(int)


def _pixels(values: Array, start: float, stop: float, is_log: bool) -> Array:
    values = np.log(values) if is_log else values
    shares = (values - values.min()) / np.ptp(values) if np.ptp(values) else values * 0 + 0.5
    return np.asarray(np.round(start + shares * (stop - start), 1))


def _ends(values: Array) -> list[str]:
    """The least and the largest value, with enough digits to tell them apart."""
    ends = values.min(), values.max()
    needs_no_decimals = (values % 1 == 0).all() or min(np.ptp(values), *np.abs(ends)) > 20
    if needs_no_decimals and np.abs(ends).max() < 1e7:
        return [f"{end:,.0f}" for end in ends]
    digits = next((n for n in range(3, 8) if f"{ends[0]:.{n}g}" != f"{ends[1]:.{n}g}"), 3)
    return [f"{end:.{digits}g}" for end in ends]
