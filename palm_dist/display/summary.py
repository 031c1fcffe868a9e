"""The HTML summary of a fitted model or search."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
import pandas as pd

from palm_dist.display.charts import Chart, line_chart
from palm_dist.display.pages import render
from palm_dist.graphs.mode_graph import ModeGraph

LISTED_EDGES = 5
_SETTINGS = ("family", "loss", "penalty", "solver")


class Fit(Protocol):
    alpha_: Any
    converged_: bool
    n_passes_: int
    history_: pd.DataFrame


@dataclass(frozen=True)
class Summary:
    """What was fitted, whether it converged, and each graph's size and strongest edges."""

    title: str
    fit: Fit
    facts: dict[str, str]
    graphs: list[ModeGraph]
    charts: list[Chart | None]
    explanation: str = ""

    def html(self) -> str:
        graphs = [
            {
                "name": graph.name,
                "size": graph.size,
                "alpha": alpha,
                "positive": int((graph.strengths > 0).sum()),
                "negative": int((graph.strengths < 0).sum()),
                "labels": graph.labels,
                "strongest": graph.edges.head(LISTED_EDGES).to_dict("records"),
            }
            for graph, alpha in zip(self.graphs, np.atleast_1d(self.fit.alpha_), strict=True)
        ]
        return render("summary.html", **vars(self) | {"model": self.fit, "graphs": graphs})


def fit_summary(fit: Fit, settings: Mapping[str, Any], graphs: list[ModeGraph]) -> Summary:
    history = fit.history_
    facts = {name: settings[name] for name in _SETTINGS if name in settings}
    if history.empty:
        facts = {name: facts[name] for name in facts if name == "family"}
    if (shrinkage := getattr(fit, "shrinkage_", 1.0)) < 1:
        facts["edges shrunk by"] = f"{shrinkage:.3g}"
    steps = range(1, len(history) + 1)
    chart = line_chart("residual", "step", steps, history["residual"], log_y=True)
    return Summary(type(fit).__name__, fit, facts, graphs, [chart])


def search_summary(
    best: Summary, results: pd.DataFrame, score_name: str, alpha: float, explanation: str
) -> Summary:
    """The summary of the `best` fit, with the path on which it was chosen at `alpha`."""
    results = results.dropna(subset="score")
    charts = [
        line_chart(name, "α", results["alpha"], results[column], log_x=True, mark=alpha)
        for name, column in ((score_name, "score"), ("edges", "edges"))
    ]
    title = f"AlphaSearch of {best.title}"
    return replace(best, title=title, charts=charts, explanation=explanation)
