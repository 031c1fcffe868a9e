"""The strongest edges as a network."""

from typing import TYPE_CHECKING, Any

import numpy as np

from palm_dist.arrays import Array
from palm_dist.display.colours import FAINT, INK, NEGATIVE, POSITIVE
from palm_dist.display.text import counted
from palm_dist.errors import require_count
from palm_dist.graphs.mode_graph import Mode, ModeGraph
from palm_dist.views.fitted import Fitted, graphs_of
from palm_dist.views.layout import arrange
from palm_dist.views.node_colours import NodeColours, coloured_columns, node_colours
from palm_dist.views.plots import canvas
from palm_dist.views.positions import Places, given_places

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_LABELS, LABELS_IN_A_CROWD = 100, 30
FEW_NODES = 36  # up to here, nodes without an edge are drawn too
_SIGNS = [(1, "positive", POSITIVE, "solid"), (-1, "negative", NEGATIVE, (0, (3, 1.2)))]


def plot_network(
    model: Fitted,
    mode: Mode = None,
    *,
    n_edges: int = 50,
    n_sets: int = 15,
    positions: Any = None,
    node_data: Any = None,
    color_by: str | None = None,
    ax: Any = None,
) -> Any:
    """The strongest edges: solid red where nodes move together, dashed blue where they oppose.

    Width shows strength. Labels that find no room are left out, the best-linked nodes' last.

    Parameters
    ----------
    model
        A fitted model or search.
    mode
        The name or position of one mode. By default all of them, or those that `positions` covers.
    n_edges
        The most edges to draw in each mode.
    n_sets
        The most sets of three or four of a generalized root model. Each is a small triangle or
        square, with a spoke to each member.
    positions
        A DataFrame indexed by label, with `longitude` and `latitude` or with two columns; a dict
        from label to (x, y); an array (n_nodes, 2); or the path of a table. By default, linked
        nodes are put close.
    node_data
        Your own columns about the nodes, as in `model.nodes`.
    color_by
        The column of `model.nodes()` that colours the nodes, such as "module". By default, the
        first one of `node_data` that sets them apart.
    ax
        matplotlib axes, one per mode shown.

    Returns
    -------
    The axes: one, or an array.
    """
    require_count("n_edges", n_edges, least=0)
    require_count("n_sets", n_sets, least=0)
    graphs = graphs_of(model, mode, node_data)
    columns = coloured_columns(graphs, color_by, node_data)
    every = zip(graphs, given_places(graphs, positions), columns, strict=True)
    shown = [(g, places, column) for g, places, column in every if places or positions is None]
    is_large = len(shown) == 1 and shown[0][0].size > 12
    axes = canvas.panels(ax, len(shown), (9, 6) if is_large else (5, 4.2))
    for (graph, places, column), panel in zip(shown, axes, strict=True):
        colours = node_colours(graph.nodes[column]) if column else None
        _draw(panel, graph.strongest(n_edges), n_sets, places, colours)
        if column and colours:
            canvas.add_node_key(panel, column, colours)
        caption = _caption(n_edges, len(graph.edges), "edge")
        if len(graph.higher_sets):
            caption += f", and {_caption(n_sets, len(graph.higher_sets), 'larger set')}"
        panel.set_title(f"{graph.name}: {caption}" if graph.name else caption, **canvas.AS_TYPED)
    return canvas.one_or_all(axes)


def _caption(most: int, count: int, noun: str) -> str:
    return f"the strongest {most:,} of " * (most < count) + counted(count, noun)


def _draw(
    ax: "Axes", graph: ModeGraph, n_sets: int, places: Places | None, colours: NodeColours | None
) -> None:
    from palm_dist.views.plots.label_placer import LabelPlacer

    size, sets, graph = graph.size, graph.higher_sets.head(n_sets), graph.with_set_nodes(n_sets)
    totals = graph.total_strengths[:size]
    nodes = np.argsort(-totals, kind="stable")
    named = nodes if size <= FEW_NODES else nodes[totals[nodes] > 0]
    if places is None:
        nodes, places = named, Places(np.zeros((graph.size, 2)))
        if len(placed := np.append(nodes, np.arange(size, graph.size))):
            places.points[placed] = arrange(graph, placed)
        ax.set_axis_off()
    else:
        middles = [places.points[list(members)].mean(axis=0) for members in sets.get("members", ())]
        places = places._replace(points=np.vstack([places.points, *middles]))
        ax.set_aspect(places.aspect, adjustable="datalim")
    if places.is_map:
        _draw_graticule(ax)
    _draw_edges(ax, graph, places.points)
    area = float(np.clip(1500 / max(len(nodes), 1), 1.5, 26))
    fills = colours.by_node if colours else np.where(totals > 0, INK, FAINT)
    x, y = places.points[nodes[::-1]].T  # the best-linked on top
    ax.scatter(x, y, s=area * (2 if colours else 1), c=fills[nodes[::-1]].tolist(), lw=0, zorder=3)
    for point, found in zip(places.points[size:], sets.itertuples(), strict=True):
        fill = POSITIVE if found.strength > 0 else NEGATIVE
        ax.plot(
            *point, marker="^" if found.order == 3 else "s", ms=7, c=fill, mec="white", zorder=4
        )
    ax.margins(0.09)
    labels, count = graph.labels, MOST_LABELS if len(named) <= MOST_LABELS else LABELS_IN_A_CROWD
    texts, away = [labels[node] for node in named[:count]], _away_from_edges(graph, places.points)
    ax.add_artist(LabelPlacer(ax, places.points[named], away[named], texts))


def _away_from_edges(graph: ModeGraph, points: Array) -> Array:
    """For each node, the direction in which its label would cover the least."""
    away, (sources, targets) = np.zeros_like(points), graph.ends.T
    along = points[targets] - points[sources]
    along /= np.linalg.norm(along, axis=1, keepdims=True) + 1e-300
    np.add.at(away, sources, -along)
    np.add.at(away, targets, along)
    return away


def _draw_edges(ax: "Axes", graph: ModeGraph, points: Array) -> None:
    from matplotlib.collections import LineCollection
    from matplotlib.lines import Line2D

    ends, strengths = graph.ends[::-1], graph.strengths[::-1]  # the strongest on top
    shares = np.abs(strengths) / np.abs(strengths).max(initial=0)
    widest = float(np.clip(30 / np.sqrt(len(ends) + 1), 0.8, 3.5))
    keys = []
    for sign, name, colour, dashes in _SIGNS:
        if (chosen := np.sign(strengths) == sign).any():
            style: dict[str, Any] = {"color": colour, "linestyle": dashes, "label": name}
            widths = widest * (0.15 + 0.85 * shares[chosen])
            segments = list(points[ends[chosen]])
            ax.add_collection(LineCollection(segments, linewidths=widths, alpha=0.75, **style))
            keys.append(Line2D([], [], linewidth=2, **style))
    if keys:
        below = (0.5, -0.06 if ax.axison else 0)
        ax.legend(
            handles=keys,
            loc="upper center",
            bbox_to_anchor=below,
            ncols=2,
            frameon=False,
            fontsize=9,
        )


def _draw_graticule(ax: "Axes") -> None:
    ax.xaxis.set_major_formatter(lambda x, _: f"{abs(x):g}°{'W' if x < 0 else 'E'}")
    ax.yaxis.set_major_formatter(lambda y, _: f"{abs(y):g}°{'S' if y < 0 else 'N'}")
    ax.tick_params(length=0, labelsize=8, labelcolor="0.4")
    ax.grid(color="0.92")
    ax.set_axisbelow(True)
    ax.spines[:].set_visible(False)
