"""How closely a model's samples resemble its data."""

from typing import Any

import pandas as pd

from palm_dist.display.colours import INK, SERIES
from palm_dist.views.check import check_panels
from palm_dist.views.plots import canvas


def plot_check(check: pd.DataFrame, *, ax: Any = None) -> Any:
    """Each statistic of `model.check(X)`, the model's against the data's.

    A point is a variable, or a pair. On the diagonal, the two agree. Zeros get a panel only where
    there are any. `ax` is matplotlib axes, one per panel.

    Returns the axes: one, or an array.
    """
    panels = check_panels(check)
    axes = canvas.panels(ax, len(panels), (3.4, 3.2))
    for panel, own in zip(panels, axes, strict=True):
        title, _, data, model = panel
        own.scatter(data, model, s=14 if len(data) <= 200 else 4, color=SERIES[0], alpha=0.7, lw=0)
        ends = min(data.min(), model.min()), max(data.max(), model.max())
        own.plot(ends, ends, color=INK, linewidth=1, linestyle=":")
        scale = "log" if panel.is_log else "linear"
        own.set(title=title, xlabel="data", ylabel="model", xscale=scale, yscale=scale)
        own.set_box_aspect(1)
    return canvas.one_or_all(axes)
