"""What the plots share: their axes, their colour map, and users' text."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from palm_dist.display.colours import FAINT, SIGNED
from palm_dist.errors import InputError
from palm_dist.io.formats import import_extra
from palm_dist.views.node_colours import NodeColours

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.colors import Colormap

# Without these, matplotlib reads what stands between two dollar signs as a formula.
AS_TYPED: dict[str, Any] = {"parse_math": False, "usetex": False}


def panels(ax: Any, count: int, size: tuple[float, float]) -> list["Axes"]:
    """The user's `ax` as a list, or `count` new axes of `size` inches each."""
    if ax is not None:
        if len(axes := list(np.ravel(ax))) != count:
            raise InputError(f"This plot has {count} panel(s), but ax holds {len(axes)}.")
        return axes
    columns = 2 if count == 4 else min(count, 3)
    rows = math.ceil(count / columns)
    figure = import_extra("matplotlib.pyplot").figure(
        figsize=(size[0] * columns, size[1] * rows), layout="compressed"
    )
    return [figure.add_subplot(rows, columns, k + 1) for k in range(count)]


def one_or_all(axes: list["Axes"]) -> Any:
    return axes[0] if len(axes) == 1 else np.array(axes)


def signed_colours() -> "Colormap":
    from matplotlib.colors import LinearSegmentedColormap

    return LinearSegmentedColormap.from_list("signed", SIGNED, N=255).with_extremes(bad=FAINT)


def add_colour_bar(ax: "Axes", image: Any, label: str = "") -> None:
    """A bar that is as high as `ax`, whatever its aspect."""
    bar = ax.figure.colorbar(image, cax=ax.inset_axes((1.03, 0, 0.04, 1)))
    bar.set_label(label, fontsize=9)
    bar.ax.tick_params(labelsize=8)


def add_node_key(ax: "Axes", title: str, colours: NodeColours, left: float = 1.0) -> None:
    """A legend of the nodes' colours beside `ax`, from `left` in its own coordinates."""
    from matplotlib.legend import Legend
    from matplotlib.lines import Line2D

    labels = [label for label, _ in colours.key]
    dots = [Line2D([], [], color=colour, marker="o", linestyle="") for _, colour in colours.key]
    place: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (left, 1), "alignment": "left"}
    key = Legend(ax, dots, labels, title=title, frameon=False, fontsize=8, handlelength=1, **place)
    for text in (key.get_title(), *key.get_texts()):
        text.set(**AS_TYPED)
    ax.add_artist(key).set_clip_on(False)  # a clipped one would get no room in the layout
