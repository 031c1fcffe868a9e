"""Node labels that keep out of each other's way."""

# adjustText hides no label. Measured in axes of the default size, it pushed 8 of 36 long labels
# away from their nodes, and took 10 s over 83 short ones, where this takes 0.3 s.

from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.patheffects import withStroke
from matplotlib.text import Annotation

from palm_dist.arrays import Array
from palm_dist.display.text import shortened
from palm_dist.views.plots.canvas import AS_TYPED

_SIDES = np.array([(0, 1), (0, -1), (1, 0), (-1, 0), (1, 1), (-1, 1), (1, -1), (-1, -1)])
_LENGTHS = np.linalg.norm(_SIDES, axis=1, keepdims=True)
_GAP, _NODE_RADIUS = 4.0, 2.0  # points


class LabelPlacer(Artist):
    """Puts each label on a free side of its node, or hides it. Earlier labels choose first.

    It works whenever the figure is drawn, since only then are the sizes known. So zooming in, or
    a larger figure, brings out more labels. `away`, like `points` of shape (n, 2), is the side
    that each node's label prefers.
    """

    zorder = 0  # before the labels

    def __init__(self, ax: Axes, points: Array, away: Array, labels: list[str]) -> None:
        super().__init__()
        self.set_in_layout(False)
        self._ax, self._points = ax, points
        self._sides = _SIDES[np.argsort(-away @ (_SIDES / _LENGTHS**1.5).T, kind="stable")]
        self._labels = [
            ax.annotate(
                shortened(label),
                point,
                xytext=(0, 0),
                textcoords="offset points",
                ha="center",
                va="center",
                fontsize=9 if len(labels) <= 15 else 8,
                color="black",
                path_effects=[withStroke(linewidth=2.5, foreground="white")],
                in_layout=False,
                zorder=4,
                **AS_TYPED,
            )
            for label, point in zip(labels, points, strict=False)
        ]

    def draw(self, renderer: Any) -> None:
        pixels = renderer.points_to_pixels(1.0)
        centres = self._ax.transData.transform(self._points)
        taken = np.hstack([centres - _NODE_RADIUS * pixels, centres + _NODE_RADIUS * pixels])
        if len(centres) > len(self._labels):  # in a crowd, a label may cover a lesser node
            taken = taken[:20]
        for label, centre, sides in zip(self._labels, centres, self._sides, strict=False):
            label.set_visible(True)
            box = self._place(label, centre, sides, taken, renderer)
            label.set_visible(box is not None)
            if box is not None:
                taken = np.vstack([taken, box])

    def _place(
        self, label: Annotation, centre: Array, sides: Array, taken: Array, renderer: Any
    ) -> Array | None:
        pixels = renderer.points_to_pixels(1.0)
        half = np.array(label.get_window_extent(renderer).size) / 2
        gaps = _GAP * pixels / np.linalg.norm(sides, axis=1, keepdims=True)
        margin = pixels * np.array([4, 1])  # or neighbours would read as one word
        frame = self._ax.bbox
        if not frame.contains(*centre):
            return None
        for middle in np.clip(centre + sides * (half + gaps), frame.min + half, frame.max - half):
            low, high = middle - half, middle + half
            if not ((low < taken[:, 2:]) & (high > taken[:, :2])).all(axis=1).any():
                label.set_position(tuple((middle - centre) / pixels))
                return np.concatenate([low - margin, high + margin])
        return None
