"""The table of `model.check` as panels, for the plot and the report."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from palm_dist.arrays import Array
from palm_dist.display.charts import scatter_chart
from palm_dist.display.pages import render
from palm_dist.errors import InputError
from palm_dist.model.check import LEVEL, verdict

_TITLES = {
    "zeros": "share of zeros",
    "correlation": "rank correlation",
    "coverage": f"coverage of {LEVEL:.0%} intervals",
}
LOG_SPAN = 100  # positive values that span more than this ratio get logarithmic axes


class CheckPanel(NamedTuple):
    """One statistic: a point for each variable or pair."""

    title: str
    labels: list[str]
    data: Array
    model: Array

    @property
    def is_log(self) -> bool:
        values = np.concatenate([self.data, self.model])
        return bool(0 < LOG_SPAN * values.min() < values.max())


def check_panels(check: pd.DataFrame) -> list[CheckPanel]:
    if not isinstance(check, pd.DataFrame) or not {"statistic", "data", "model"} <= set(check):
        raise InputError(f"Expected the table of model.check(X); got {type(check).__name__}.")
    values = check[["data", "model"]].astype(float)
    panels = []
    for name, rows in check[np.isfinite(values).all(axis=1)].groupby("statistic", sort=False):
        data, model = values.loc[rows.index].to_numpy().T
        if name != "zeros" or data.any() or model.any():
            pairs = zip(rows["variable"], rows["other"], strict=True)
            labels = [str(one) if pd.isna(other) else f"{one} — {other}" for one, other in pairs]
            panels.append(CheckPanel(_TITLES.get(name, name), labels, data, model))
    return panels


def check_html(check: pd.DataFrame) -> str:
    charts = [scatter_chart(*panel, is_log=panel.is_log) for panel in check_panels(check)]
    return render("check.html", sentences=verdict(check), charts=charts)
