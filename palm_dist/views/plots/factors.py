"""Heat maps of the factors."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from palm_dist.arrays import Array
from palm_dist.display.text import shortened
from palm_dist.errors import require_choice
from palm_dist.graphs.mode_graph import Mode, ModeGraph
from palm_dist.views.fitted import Fitted, graphs_of
from palm_dist.views.layout import cluster_order
from palm_dist.views.node_colours import NodeColours, coloured_columns, node_colours
from palm_dist.views.plots import canvas

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_CELLS = 125  # along a side; smaller ones would vanish between the pixels
MOST_NAMED = 36  # nodes; beyond, only some are named


def plot_factors(
    model: Fitted,
    mode: Mode = None,
    *,
    values: str = "strength",
    cluster: bool = False,
    node_data: Any = None,
    color_by: str | None = None,
    ax: Any = None,
) -> Any:
    """A heat map of each Ψ_k, or of Φ. White is no edge, and the diagonal is left grey.

    In a large graph each cell stands for a block of nodes, and shows its strongest edge.

    Parameters
    ----------
    model
        A fitted model or search.
    mode
        The name or position of one mode. By default, all of them.
    values : "strength" or "weight"
        The column of `model.edges()` to show. Either way, red is where nodes move together.
    cluster
        Reorder the nodes, so that strongly linked ones are adjacent.
    node_data, color_by
        As in `plot_network`. The nodes' colours run along the top.
    ax
        matplotlib axes, one per mode shown.

    Returns
    -------
    The axes: one, or an array.
    """
    require_choice("values", values, ("strength", "weight"))
    graphs = graphs_of(model, mode, node_data)
    columns = coloured_columns(graphs, color_by, node_data)
    longest = max(len(shortened(label)) for graph in graphs for label in graph.labels)
    margin = 0.05 * longest
    axes = canvas.panels(ax, len(graphs), (5.3 + margin + 1.5 * any(columns), 4.5 + margin))
    for graph, column, panel in zip(graphs, columns, axes, strict=True):
        order = cluster_order(graph) if cluster else np.arange(graph.size)
        _draw(panel, graph, values, order)
        if column:
            _draw_strip(panel, column, node_colours(graph.nodes[column]), order)
    return canvas.one_or_all(axes)


def _draw(ax: "Axes", graph: ModeGraph, values: str, order: Array) -> None:
    block = math.ceil(graph.size / MOST_CELLS)
    cells = _pooled(np.argsort(order)[graph.ends] // block, graph, values, block)
    limit, end = np.abs(cells).max() or 1.0, len(cells) * block - 0.5
    if block == 1:
        np.fill_diagonal(cells, np.nan)
    # Red always means moving together, which a tensor's factors write as a negative entry.
    is_opposite = values == "weight" and graph.mode is not None
    image = ax.imshow(
        cells,
        cmap=canvas.signed_colours().reversed() if is_opposite else canvas.signed_colours(),
        vmin=-limit,
        vmax=limit,
        origin="upper",
        extent=(-0.5, end, end, -0.5),
        interpolation="nearest",
    )
    ax.set(xlim=(-0.5, graph.size - 0.5), ylim=(graph.size - 0.5, -0.5))
    canvas.add_colour_bar(ax, image, values + (f" (largest in {block} × {block})" * (block > 1)))
    ticks, labels = _ticks(graph.size), graph.labels
    names = [shortened(labels[node]) for node in order[ticks]]
    widest = max(map(len, names))
    style = {"fontsize": 9 if len(ticks) <= 20 and widest <= 16 else 7, **canvas.AS_TYPED}
    ax.set_xticks(ticks, names, rotation=90 * (widest * len(names) > 40), **style)
    ax.set_yticks(ticks, names, **style)
    ax.tick_params(length=2)
    ax.grid(False)
    ax.set_title(graph.name, **canvas.AS_TYPED)


def _draw_strip(ax: "Axes", title: str, colours: NodeColours, order: Array) -> None:
    from matplotlib.colors import to_rgba_array

    strip = ax.inset_axes((0, 1.01, 1, 0.03), sharex=ax)
    strip.imshow(
        to_rgba_array(colours.by_node[order])[None], aspect="auto", interpolation="nearest"
    )
    strip.set_axis_off()
    canvas.add_node_key(ax, title, colours, left=1.28)  # past the colour bar


def _pooled(ends: Array, graph: ModeGraph, values: str, block: int) -> Array:
    """In each cell, the value of the largest size. An average would fade a lone edge away."""
    highest, lowest = np.zeros((2, *[math.ceil(graph.size / block)] * 2))
    for pairs in (ends, ends[:, ::-1]):
        np.maximum.at(highest, tuple(pairs.T), graph.edges[values].to_numpy(float))
        np.minimum.at(lowest, tuple(pairs.T), graph.edges[values].to_numpy(float))
    return np.asarray(np.where(highest >= -lowest, highest, lowest))


def _ticks(size: int) -> Array:
    from matplotlib.ticker import MaxNLocator

    if size <= MOST_NAMED:
        return np.arange(size)
    ticks = np.asarray(MaxNLocator(12, steps=[1, 2, 5, 10]).tick_values(0, size - 1), int)
    return np.asarray(ticks[ticks < size])
