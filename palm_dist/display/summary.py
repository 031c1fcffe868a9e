"""The HTML summary of a fitted model or search."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
import pandas as pd

from palm_dist.display.charts import Chart, line_chart
from palm_dist.display.pages import render
from palm_dist.display.text import counted
from palm_dist.graphs.mode_graph import ModeGraph

LISTED_EDGES = 5
_SETTINGS = ("order", "family", "loss", "penalty", "solver")


class FittedModel(Protocol):
    alpha_: Any
    converged_: bool
    n_passes_: int
    history_: pd.DataFrame
    notes_: list[str]


@dataclass(frozen=True)
class Summary:
    """What was fitted, what it decided, and each graph's size and strongest edges.

    `alphas` has one value per graph, or none if the model was given its parameters.
    """

    title: str
    outcome: str
    is_alarming: bool
    facts: dict[str, str]
    notes: list[str]
    graphs: list[ModeGraph]
    alphas: list[float]
    charts: list[Chart | None]

    def html(self) -> str:
        return render("summary.html", **vars(self), listed=LISTED_EDGES)


def outcome_of(fit: FittedModel) -> str:
    """Data that fit in memory are read once, however many steps follow. So both are given."""
    steps, passes = len(fit.history_), counted(fit.n_passes_, "pass")
    effort = passes if steps == fit.n_passes_ else f"{counted(steps, 'step')}, {passes}"
    return f"{'converged' if fit.converged_ else 'did not converge'} in {effort} over the data"


def fit_summary(fit: FittedModel, settings: Mapping[str, Any], graphs: list[ModeGraph]) -> Summary:
    """`settings` are those of the fit, which the estimator may no longer have."""
    title, history = type(fit).__name__, fit.history_
    facts = {
        name: getattr(fit, f"{name}_", settings[name]) for name in _SETTINGS if name in settings
    }
    if history.empty:
        facts = {name: facts[name] for name in facts if name == "family"}
        return Summary(title, "given parameters", False, facts, [], graphs, [], [])
    samples = np.atleast_1d(np.asarray(getattr(fit, "effective_samples_", None), float))
    if np.isfinite(samples).all():
        facts["effective samples"] = " to ".join(
            dict.fromkeys(f"{count:,.0f}" for count in (samples.min(), samples.max()))
        )
    if (shrinkage := getattr(fit, "shrinkage_", 1.0)) < 1:
        facts["edges shrunk by"] = f"{shrinkage:.3g}"
    steps, alphas = range(1, len(history) + 1), np.atleast_1d(fit.alpha_).tolist()
    chart = line_chart("residual", "step", steps, history["residual"], log_y=True)
    outcome = outcome_of(fit)
    return Summary(title, outcome, not fit.converged_, facts, fit.notes_, graphs, alphas, [chart])


def search_summary(
    best: Summary, results: pd.DataFrame, score_name: str, alpha: float, explanation: str
) -> Summary:
    """The summary of the `best` fit, with the path on which it was chosen at `alpha`."""
    results, x_name = results.dropna(subset="score"), "α"
    if not np.allclose(best.alphas, alpha, atol=0):
        explanation += " Each mode's own α keeps a fixed ratio to the search's."
        x_name = "the search's α"
    charts = [
        line_chart(name, x_name, results["alpha"], results[column], log_x=True, mark=alpha)
        for name, column in ((score_name, "score"), ("edges", "edges"))
    ]
    title, outcome = f"AlphaSearch of {best.title}", f"the chosen fit {best.outcome}"
    notes = [explanation, *best.notes]
    return replace(best, title=title, outcome=outcome, notes=notes, charts=charts)
