"""What the explorer's scripts are given: plain values, ready for JSON."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from palm_dist.arrays import Array
from palm_dist.display import colours
from palm_dist.display.text import shortened
from palm_dist.graphs.mode_graph import NO_MODULE, ModeGraph
from palm_dist.io.write.spreadsheets import escape
from palm_dist.views.fitted import Fitted, best_model, graphs_along, search_of
from palm_dist.views.layout import arrange, cluster_order
from palm_dist.views.node_colours import coloured_columns, is_informative, node_colours
from palm_dist.views.positions import Places, given_places

# The page says when it has left edges out. More than these would make it slow to load and to draw.
MOST_EDGES, MOST_FIELDS = 20_000, 20
DIGITS = 6
SHADES = 101  # odd, so that zero has its own


def explorer_content(
    fitted: Fitted, graphs: list[ModeGraph], positions: Any, node_data: Any, color_by: str | None
) -> dict[str, Any]:
    """`modes` describes the nodes. `fits` has the edges, by rising α; `best` is the first shown."""
    places = given_places(graphs, positions)
    columns = coloured_columns(graphs, color_by, node_data)
    fits, best = _fits(fitted, graphs)
    return {
        "title": type(best_model(fitted)).__name__,
        "modes": [_mode(*parts) for parts in zip(graphs, places, columns, strict=True)],
        "first_mode": max(
            range(len(graphs)),
            key=lambda k: (places[k] is not None, columns[k] is not None, graphs[k].size),
        ),
        "fits": fits,
        "best": best,
        "colours": {
            "positive": colours.POSITIVE,
            "negative": colours.NEGATIVE,
            "ink": colours.INK,
            "signed": _shades(),
        },
    }


def _fits(fitted: Fitted, graphs: list[ModeGraph]) -> tuple[list[dict[str, Any]], int]:
    model, search = best_model(fitted), search_of(fitted)
    alphas = np.full(len(graphs), np.nan) if model.history_.empty else np.atleast_1d(model.alpha_)
    if search is None:
        return [_fit(graphs, alphas, "")], 0
    path, fits = graphs_along(search), []
    rows = sorted(path, reverse=True)
    for row in rows:
        alpha, score = search.results_[["alpha", "score"]].iloc[row]
        caption = f", {search._score_name} {score:.6g}" if np.isfinite(score) else ""
        # Each mode's α keeps its ratio to the search's.
        fits.append(_fit(path[row], alphas * (alpha / search.best_alpha_), caption))
    return fits, rows.index(search.best_index_)


def _fit(graphs: list[ModeGraph], alphas: Array, score: str) -> dict[str, Any]:
    packed = [
        {
            "alpha": f"{alpha:.3g}" if np.isfinite(alpha) else "",
            "total": len(graph.edges),
            "degrees": graph.degrees.tolist(),
            "edges": {name: _values(cells) for name, cells in graph.edges.head(MOST_EDGES).items()},
        }
        for graph, alpha in zip(graphs, alphas, strict=True)
    ]
    return {"score": score, "graphs": packed}


def _mode(graph: ModeGraph, given: Places | None, color_by: str | None) -> dict[str, Any]:
    places = given or Places(arrange(graph, np.arange(graph.size)))
    low, high = places.points.min(axis=0), places.points.max(axis=0)
    spans = np.where(high > low, high - low, (high - low).max() or 1)
    x, y = ((places.points - (low + high) / 2) / spans).T  # from −½ to ½
    # Numbers and times have an order that means something. Names seldom do.
    is_ordered = graph.axis.labels_or_positions().dtype.kind in "iufmM"
    order = np.arange(graph.size) if is_ordered else cluster_order(graph)
    names = ["module", *graph.node_data.columns[:MOST_FIELDS], *[color_by] * bool(color_by)]
    labels = graph.labels
    return {
        "name": graph.name,
        "labels": labels,
        "short_labels": _changed(labels, shortened),
        "spreadsheet_labels": _changed(labels, escape),
        "x": _values(x),
        "y": _values(y),
        "aspect": given and given.aspect * spans[1] / spans[0],
        "rank": np.argsort(order).tolist(),
        "matrix": "Φ" if graph.mode is None else "Ψ",
        "matrix_title": f"Strengths, {'in the order of the data' if is_ordered else 'clustered'}",
        "fields": [_field(graph.nodes[name], name == color_by) for name in dict.fromkeys(names)],
        "color_by": color_by,
    }


def _field(column: pd.Series, is_chosen: bool) -> dict[str, Any]:
    """A column of the nodes' table: its text for tooltips, and its colours if they are of use."""
    is_missing = column.eq(NO_MODULE) if column.name == "module" else column.isna()
    text = column.map(f"{{:.{DIGITS}g}}".format if column.dtype.kind == "f" else str)
    field = {"name": column.name, "texts": text.mask(is_missing, "").tolist()}
    if not (is_chosen or is_informative(column)):
        return field
    codes, key = node_colours(column)
    return field | {"codes": codes.tolist(), "key": key}


def _changed(labels: list[str], change: Callable[[str], str]) -> dict[int, str]:
    return {node: new for node, old in enumerate(labels) if (new := change(old)) != old}


def _values(column: Any) -> list[Any]:
    values = np.asarray(column)
    if values.dtype.kind != "f":
        return list(values.tolist())
    return [float(f"{value:.{DIGITS}g}") if value == value else None for value in values.tolist()]


def _shades() -> list[str]:
    stops = np.array([list(bytes.fromhex(colour[1:])) for colour in colours.SIGNED])
    steps = np.linspace(0, len(stops) - 1, SHADES)
    channels = [np.interp(steps, np.arange(len(stops)), channel) for channel in stops.T]
    return [f"#{bytes(shade).hex()}" for shade in np.round(channels).astype(int).T.tolist()]
