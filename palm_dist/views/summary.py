"""The HTML summary of a fitted model or search."""

import numpy as np

from palm_dist.model.base import GraphicalModel
from palm_dist.selection.search import AlphaSearch
from palm_dist.views.charts import Chart, line_chart
from palm_dist.views.graphs import Fitted, best_model, criterion_name, graphs_of
from palm_dist.views.pages import render

LISTED_EDGES = 5
_SETTINGS = ("family", "loss", "penalty", "solver")


def summary_html(fitted: Fitted) -> str:
    """What was fitted, whether it converged, and each graph's size and strongest edges."""
    model = best_model(fitted)
    settings = model.get_params()
    facts = {name: settings[name] for name in _SETTINGS if name in settings}
    if model.history_.empty:
        facts = {name: facts[name] for name in facts if name == "family"}
    if (shrinkage := getattr(model, "shrinkage_", 1.0)) < 1:
        facts["edges shrunk by"] = f"{shrinkage:.3g}"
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
        for graph, alpha in zip(graphs_of(model), np.atleast_1d(model.alpha_), strict=True)
    ]
    is_search = isinstance(fitted, AlphaSearch)
    return render(
        "summary.html",
        title=title_of(fitted),
        model=model,
        facts=facts,
        explanation=fitted.explanation_ if is_search else "",
        graphs=graphs,
        charts=_path_charts(fitted) if isinstance(fitted, AlphaSearch) else _fit_charts(model),
    )


def title_of(fitted: Fitted) -> str:
    name = type(best_model(fitted)).__name__
    return f"AlphaSearch of {name}" if isinstance(fitted, AlphaSearch) else name


def _fit_charts(model: GraphicalModel) -> list[Chart | None]:
    history = model.history_
    steps = range(1, len(history) + 1)
    return [line_chart("residual", "step", steps, history["residual"], log_y=True)]


def _path_charts(search: AlphaSearch) -> list[Chart | None]:
    results = search.results_.dropna(subset="score")
    return [
        line_chart(name, "α", results["alpha"], results[key], log_x=True, mark=search.best_alpha_)
        for name, key in ((criterion_name(search), "score"), ("edges", "edges"))
    ]
