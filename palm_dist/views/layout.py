"""Where to draw nodes, and in which order. Points in the plane are complex numbers here."""

# Measured against this: networkx's spring layout takes 60 s for 5,000 nodes, not 1 s, and folds a
# grid. SciPy's linkage parts half of a chain's neighbours, or takes 7 s to order 2,000 nodes.

import math

import numpy as np
import scipy.sparse as sp
from scipy.sparse import csgraph
from scipy.spatial import KDTree

from palm_dist.arrays import Array
from palm_dist.graphs.mode_graph import ModeGraph

# Each node keeps its distance from this many others, so the cost is linear in the nodes.
LANDMARKS, SWEEPS = 100, 80
# Nodes h edges apart are drawn h ** BEND apart, which curls a long chain up instead of
# stretching it into a line.
BEND = 0.75


def arrange(graph: ModeGraph, nodes: Array) -> Array:
    """Places for `nodes`, (len(nodes), 2): linked ones close together, components side by side."""
    links = _backbone(graph)[nodes][:, nodes]
    _, component = csgraph.connected_components(links, directed=False)
    order = np.argsort(component, kind="stable")
    groups = np.split(order, np.cumsum(np.bincount(component))[:-1])
    groups.sort(key=len, reverse=True)
    alone = [group for group in groups if len(group) == 1]
    drawings = [
        _least_stress(links[group][:, group]) if len(group) > 2 else np.arange(len(group)) + 0j
        for group in groups[: len(groups) - len(alone)]
    ]
    drawings = _shelve(drawings) if drawings else []
    points = np.empty(len(nodes), complex)
    points[np.concatenate(groups)] = np.concatenate([*drawings, _strip(len(alone), drawings)])
    return np.column_stack([points.real, points.imag])


def cluster_order(graph: ModeGraph) -> Array:
    """The nodes in an order that keeps strongly linked ones together: single linkage."""
    runs = {node: [node] for node in range(graph.size)}
    for source, target in _spanning_ends(graph).tolist():
        left, right = runs[source], runs[target]
        if left.index(source) < len(left) / 2:
            left.reverse()
        left += right if right.index(target) < len(right) / 2 else reversed(right)
        runs.update(dict.fromkeys(right, left))
    distinct = {id(run): run for run in runs.values()}
    return np.concatenate(sorted(distinct.values(), key=len, reverse=True))


def _spanning_ends(graph: ModeGraph) -> Array:
    """The edges of the strongest spanning forest, strongest first."""
    ends = graph.ends
    ranks = sp.csr_array((np.arange(1.0, len(ends) + 1), ends.T), shape=(graph.size,) * 2)
    kept: Array = np.sort(csgraph.minimum_spanning_tree(ranks).data).astype(int) - 1
    return ends[kept]


def _backbone(graph: ModeGraph) -> sp.csr_array:
    """Enough edges to show the shape. With all of a dense graph's, every node is near the rest."""
    ends = np.vstack([graph.ends[: 2 * graph.size], _spanning_ends(graph)])
    links = sp.csr_array((np.ones(len(ends)), ends.T), shape=(graph.size,) * 2)
    return links + links.T


def _least_stress(links: sp.csr_array) -> Array:
    """Minimise Σ (‖p_i − p_j‖ − d_ij)² / d_ij² over one component, by majorisation.

    Gansner, Koren and North (2004), with the landmarks of Ortmann, Klimenta and Brandes (2016).
    """
    size, generator = links.shape[0], np.random.default_rng(0)
    marks = generator.permutation(size)[:LANDMARKS]
    distances = csgraph.shortest_path(links, unweighted=True, indices=marks).T ** BEND
    points = _classical_scaling(distances, marks) + generator.normal(0, 0.1, (size, 2)) @ [1, 1j]
    # A far landmark stands for the many nodes around it; a near one only for itself.
    weights = np.minimum(size / len(marks), distances**2) / np.maximum(distances, 1) ** 2
    weights *= math.sqrt(len(marks) / size)  # or they would drown the edges, whose weight is 1
    linked = np.column_stack(links.nonzero())
    for _ in range(SWEEPS):
        places = np.column_stack([points.real, points.imag])
        gaps, nearest = KDTree(places).query(places, k=[2, 3])
        crowded = np.column_stack([np.nonzero(gaps < 0.8)[0], nearest[gaps < 0.8]])
        near, other = np.vstack([linked, crowded]).T
        wanted = (weights * _aim(points[:, None], points[marks], distances)).sum(axis=1)
        np.add.at(wanted, near, _aim(points[near], points[other], 1.0))
        wanted /= weights.sum(axis=1) + np.bincount(near, minlength=size)
        points += 0.9 * (wanted - points)
    points -= points.mean()
    points *= np.exp(-0.5j * np.angle((points**2).sum()))  # the long side level
    # A tight knot gets room for its nodes, however few edges it is across.
    area = (np.ptp(points.real) + 1) * (np.ptp(points.imag) + 1)
    return np.asarray(points * max(1, math.sqrt(size / area)))


def _aim(points: Array, others: Array, distances: Array | float) -> Array:
    """Where `points` would be at `distances` from `others`, in their present direction."""
    apart = points - others
    return np.asarray(others + apart * (distances / (np.abs(apart) + 1e-12)))


def _classical_scaling(distances: Array, marks: Array) -> Array:
    squares = distances**2 - (distances**2).mean(axis=0)
    squares -= squares.mean(axis=1, keepdims=True)
    variances, directions = np.linalg.eigh(squares.T @ squares)
    points = squares @ directions[:, -2:] / np.maximum(variances[-2:], 1e-9) ** 0.25 @ [1j, 1]
    return np.asarray(points * distances.sum() / np.abs(points[:, None] - points[marks]).sum())


def _shelve(drawings: list[Array]) -> list[Array]:
    """Move the drawings into rows that fill a box somewhat wider than it is high."""
    boxes = np.array([(np.ptp(points.real), np.ptp(points.imag)) for points in drawings]) + 1
    width = max(boxes[:, 0].max(), math.sqrt(1.4 * boxes.prod(axis=1).sum()))
    placed, left, top, row_height = [], 0.0, 0.0, 0.0
    for points, (across, down) in zip(drawings, boxes, strict=True):
        if left + across > width + 1e-9:
            left, top, row_height = 0.0, top - row_height, 0.0
        placed.append(points + complex(left - points.real.min(), top - points.imag.max()))
        left, row_height = left + across, max(row_height, down)
    return placed


def _strip(count: int, drawings: list[Array]) -> Array:
    """Places for nodes without an edge, in a low band under the drawings, or else in a square."""
    if not drawings:
        rows, columns = np.divmod(np.arange(count), math.ceil(math.sqrt(count)))
        return np.asarray(columns - 1j * rows)
    points = np.concatenate(drawings)
    width, height = points.real.max(), np.ptp(points.imag) + 1
    step = min(1.0, math.sqrt(0.1 * width * height / max(count, 1)))
    rows, columns = np.divmod(np.arange(count), int(width / step) + 1)
    return np.asarray(step * (columns - 1j * rows) + 1j * (points.imag.min() - 0.05 * height - 0.5))
