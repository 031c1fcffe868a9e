"""The explorer's Bokeh document. `templates/explorer.js` fills it, and answers the reader."""

from importlib import resources
from typing import Any

import numpy as np
from bokeh import models
from bokeh.document import Document
from bokeh.events import DocumentReady
from bokeh.layouts import column, row
from bokeh.models.annotations.labels import Title
from bokeh.models.annotations.legends import ColorBar
from bokeh.models.widgets.inputs import AutocompleteInput, Select
from bokeh.models.widgets.markups import Div
from bokeh.models.widgets.sliders import Slider
from bokeh.palettes import interp_palette
from bokeh.plotting import figure

from palm_dist.display import colours
from palm_dist.graphs.mode_graph import ModeGraph
from palm_dist.selection.search import AlphaSearch
from palm_dist.views.fitted import Fitted, graphs_along, graphs_of
from palm_dist.views.layout import arrange, cluster_order
from palm_dist.views.positions import Places, given_places

MOST_EDGES = 20_000  # of each graph; the page says when it has left some out
HEIGHT, SIDE = 580, 300
_EDGE_TIPS = [("edge", "@pair"), ("strength", "@strength"), ("weight", "@weight")]
# Until the script has run, these give the network a range.
_UNSEEN_NODES: dict[str, Any] = dict.fromkeys(("x", "y", "label", "degree"), (0, 1))
_UNSEEN_NODES |= {"size": (0, 0), "colour": (None, None)}
_SCRIPT = resources.files("palm_dist.views") / "templates" / "explorer.js"


def explorer_document(fitted: Fitted, positions: Any = None) -> Document:
    """The controls, the network, the matrix and the list of neighbours."""
    content, best = _content(fitted, positions)
    sources = {
        "nodes": _source("x y label degree size colour"),
        "edges": _source("x0 y0 x1 y1 hover_x0 hover_y0 hover_x1 hover_y1 colour dash width alpha"),
        "labels": _source("x y label offset"),
        "cells": _source("row column side"),
    }
    for name in ("edges", "cells"):
        sources[name].data.update(pair=[], strength=[], weight=[])
    sources["nodes"].data.update(_UNSEEN_NODES)
    controls = _controls(content, best)
    network = _network(sources)
    matrix, mapper = _matrix(sources["cells"])
    status = Div(name="status", render_as_text=True, disable_math=True)
    listing = Div(name="listing", disable_math=True, width=SIDE, height=HEIGHT - SIDE - 50)
    listing.styles = {"overflow-y": "auto"}
    parts = {"network": network, "matrix": matrix, "mapper": mapper}
    parts |= {"status": status, "listing": listing, **sources, **controls}
    palette = {name: getattr(colours, name) for name in ("POSITIVE", "NEGATIVE", "INK", "FAINT")}
    respond = models.CustomJS(
        args={**parts, **content, "palette": palette}, code=_SCRIPT.read_text(encoding="utf-8")
    )
    for control in controls.values():
        control.js_on_change("value", respond)
    sources["nodes"].selected.js_on_change("indices", respond)
    for span in (network.x_range, network.y_range, matrix.x_range):
        span.js_on_change("end", respond)
    network.js_on_change("inner_width", respond)
    wide: dict[str, Any] = {"sizing_mode": "stretch_width"}
    pictures = row(network, column(matrix, listing), **wide)
    document = Document()
    document.add_root(column(row(*controls.values(), **wide), status, pictures, **wide))
    document.js_on_event(DocumentReady, respond)
    return document


def _content(fitted: Fitted, positions: Any) -> tuple[dict[str, Any], int]:
    """The `modes` and the `fits` for the script, and which of the fits to start with."""
    graphs = graphs_of(fitted)
    places = given_places(graphs, positions)
    modes = [_mode(graph, given) for graph, given in zip(graphs, places, strict=True)]
    if not isinstance(fitted, AlphaSearch):
        return {"modes": modes, "fits": [_fit(graphs, "")]}, 0
    path, fits = graphs_along(fitted), []
    rows = sorted(path, reverse=True)  # by rising α
    for index in rows:
        alpha, score = fitted.results_[["alpha", "score"]].iloc[index]
        caption = f"{alpha:.3g}{' (chosen)' * (index == fitted.best_index_)}"
        caption += f", {fitted._score_name} {score:.6g}" if np.isfinite(score) else ""
        fits.append(_fit(path[index], caption))
    return {"modes": modes, "fits": fits}, rows.index(fitted.best_index_)


def _mode(graph: ModeGraph, given: Places | None) -> dict[str, Any]:
    places = given or Places(arrange(graph, np.arange(graph.size)))
    x, y = ((places.points - places.points.mean(axis=0)) * [1, places.aspect]).T.astype(np.float32)
    # Numbers and times have an order that means something. Names seldom do.
    is_ordered = graph.axis.labels_or_positions().dtype.kind in "iufmM"
    order = np.arange(graph.size) if is_ordered else cluster_order(graph)
    return {
        "name": graph.name,
        "labels": graph.labels,
        "x": x,
        "y": y,
        "is_placed": given is not None,
        "rank": np.argsort(order).astype(np.int32),
        "matrix_title": "Strengths, "
        + ("in the data's order" if is_ordered else "nodes clustered"),
    }


def _fit(graphs: list[ModeGraph], caption: str) -> dict[str, Any]:
    types = {"source": np.int32, "target": np.int32, "strength": np.float32, "weight": np.float64}
    packed = [
        {name: graph.edges[name].to_numpy(kind)[:MOST_EDGES] for name, kind in types.items()}
        | {"total": len(graph.edges)}
        for graph in graphs
    ]
    return {"caption": caption, "graphs": packed}


def _source(columns: str) -> models.ColumnDataSource:
    return models.ColumnDataSource({name: [] for name in columns.split()})


def _controls(content: dict[str, Any], best: int) -> dict[str, Any]:
    modes, fits = content["modes"], content["fits"]
    first = max(range(len(modes)), key=lambda k: (modes[k]["is_placed"], len(modes[k]["labels"])))
    names: list[Any] = [(str(k), mode["name"]) for k, mode in enumerate(modes)]
    controls: dict[str, Any] = {
        "mode": Select(
            title="Mode",
            options=names,
            value=str(first),
            visible=len(modes) > 1,
            width=140,
        ),
        "fit": Slider(
            title="α", start=0, end=max(len(fits) - 1, 1), value=best, visible=len(fits) > 1
        ),
        "count": Slider(title="Strongest edges", start=0, end=1, value=1, format="0,0"),
        "finder": AutocompleteInput(
            title="Node",
            placeholder="type a label, or click a node",
            min_characters=1,
            max_completions=12,
            case_sensitive=False,
            search_strategy="includes",
            restrict=False,
            width=SIDE - 10,
        ),
    }
    for name, control in controls.items():
        control.name = name
    captions = {"captions": [fit["caption"] for fit in fits]}
    controls["fit"].format = models.CustomJSTickFormatter(
        args=captions, code="return captions[Math.round(tick)]"
    )
    for name in ("fit", "count"):
        controls[name].update(sizing_mode="stretch_width", margin=(5, 15), tooltips=False)
    return controls


def _network(sources: dict[str, models.ColumnDataSource]) -> Any:
    plot = _figure("network", "pan,box_zoom,reset,save", height=HEIGHT)
    plot.update(sizing_mode="stretch_width", toolbar_location="left")
    plot.axis.visible = False
    edges = sources["edges"]
    style = {"line_color": "colour", "line_width": "width", "line_alpha": "alpha"}
    plot.segment("x0", "y0", "x1", "y1", line_dash="dash", source=edges, name="edges", **style)
    # Only the middle of an edge answers the pointer, so that its ends leave the nodes free.
    middles = plot.segment(
        "hover_x0", "hover_y0", "hover_x1", "hover_y1", line_width=6, line_alpha=0, source=edges
    )
    nodes = plot.scatter(
        "x",
        "y",
        size="size",
        color="colour",
        line_color=None,
        source=sources["nodes"],
        name="nodes",
    )
    nodes.nonselection_glyph = None
    plot.text(
        "x",
        "y",
        "label",
        y_offset="offset",
        anchor="center",
        text_font_size="11px",
        text_color="black",
        background_fill_color="white",
        background_fill_alpha=0.85,
        padding=1,
        source=sources["labels"],
        name="labels",
    )
    for span in (plot.x_range, plot.y_range):
        span.update(renderers=[nodes], range_padding=0.14)
    node_tips = [("node", "@label"), ("edges shown", "@degree")]
    plot.add_tools(_hover(nodes, node_tips), _hover(middles, _EDGE_TIPS))
    plot.add_tools(models.TapTool(renderers=[nodes], mode="replace", visible=False))
    return plot


def _matrix(cells: models.ColumnDataSource) -> tuple[Any, models.LinearColorMapper]:
    ranges = {"x_range": models.Range1d(), "y_range": models.Range1d()}
    plot = _figure("matrix", "pan,reset", frame_width=SIDE - 20, frame_height=SIDE - 20, **ranges)
    plot.update(toolbar_inner=True, outline_line_color=colours.FAINT)
    plot.toolbar.autohide = True
    plot.axis.visible = False
    mapper = models.LinearColorMapper(palette=interp_palette(colours.SIGNED, 255), low=-1, high=1)
    fill = {"field": "strength", "transform": mapper}
    squares = plot.rect(
        "column",
        "row",
        "side",
        "side",
        fill_color=fill,
        line_color=None,
        source=cells,
        name="cells",
    )
    bar = ColorBar(color_mapper=mapper, height=8, padding=4, major_label_text_font_size="10px")
    plot.add_layout(bar, "below")
    plot.title = Title(text="Strengths", text_font_style="normal")
    plot.add_tools(_hover(squares, _EDGE_TIPS))
    return plot, mapper


def _figure(name: str, tools: str, **options: Any) -> Any:
    # Bokeh's annotations of a figure leave out some of the options that it takes.
    plot: Any = figure(name=name, tools=tools, **options)
    plot.toolbar.logo, plot.grid.visible = None, False
    plot.add_tools(models.WheelZoomTool(modifiers={"ctrl": True}))  # or the page could not scroll
    return plot


def _hover(renderer: Any, tips: list[tuple[str, str]]) -> models.HoverTool:
    return models.HoverTool(
        renderers=[renderer],
        tooltips=tips,
        line_policy="interp",
        limit=1,
        visible=False,
    )
