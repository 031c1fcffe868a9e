"""Forecast errors and the intervals' coverage, by lead."""

from typing import Any

import numpy as np
import pandas as pd

from palm_dist.display.colours import INK, SERIES
from palm_dist.display.text import shortened
from palm_dist.errors import InputError
from palm_dist.views.plots import canvas

_COLUMNS = ("rmse", "persistence_rmse", "coverage", "level")


def plot_backtest(table: pd.DataFrame, *, ax: Any = None) -> Any:
    """The result of `backtest`: error beside persistence's, and coverage beside its level.

    Several variables have no unit in common, so their errors are shown over persistence's.

    Returns an array of the two axes.
    """
    if not isinstance(table, pd.DataFrame) or not set(_COLUMNS) <= set(table.columns):
        raise InputError("plot_backtest needs the table that a model's backtest returns.")
    errors, coverage = canvas.panels(ax, 2, (4.6, 3.6))
    is_split = table.index.nlevels > 1
    groups = list(table.groupby(level=1, sort=False)) if is_split else [("model", table)]
    lines = []
    for k, (_, rows) in enumerate(groups):
        leads = rows.index.get_level_values(0)
        style: dict[str, Any] = {
            "color": SERIES[k % len(SERIES)],
            "marker": "os^Dv"[k % 5],
            "markersize": 4,
        }
        unit = rows["persistence_rmse"] if is_split else 1.0
        lines += errors.plot(leads, rows["rmse"] / unit, **style)
        coverage.plot(leads, 100 * rows["coverage"], **style)
    lines += errors.plot(leads, rows["persistence_rmse"] / unit, ":", color=INK, marker=".")
    level = 100 * table["level"].iloc[0]
    coverage.axhline(level, color=INK, linestyle=":")
    errors.set(title="RMSE over persistence's" if is_split else "RMSE", ylim=(0, None))
    lowest = np.fmin(level, 100 * table["coverage"].min())
    coverage.set(title=f"inside the {level:g}% interval", ylabel="%", ylim=(lowest - 10, 100))
    names = [shortened(str(name)) for name, _ in groups]
    for text in errors.legend(lines, [*names, "persistence"], frameon=False).get_texts():
        text.set(**canvas.AS_TYPED)
    for panel in (errors, coverage):
        panel.set_xlabel("lead, in steps")
        panel.locator_params(axis="x", integer=True, min_n_ticks=1)
    return np.array([errors, coverage])
