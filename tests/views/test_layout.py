import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import pdist

from palm_dist.graphs.mode_graph import ModeGraph
from palm_dist.io.source import Axis
from palm_dist.views.layout import arrange, cluster_order


def graph_of(size, pairs):
    edges = pd.DataFrame(np.reshape(pairs, (-1, 2)), columns=["source", "target"])
    return ModeGraph(None, Axis(size), edges.assign(strength=1.0))


@st.composite
def graphs(draw):
    size = draw(st.integers(2, 25))
    pairs = np.column_stack(np.triu_indices(size, 1)).tolist()
    return graph_of(size, draw(st.lists(st.sampled_from(pairs), unique_by=tuple)))


@given(graphs())
def test_every_node_has_its_own_place_and_rank(graph):
    assert pdist(arrange(graph, np.arange(graph.size))).min() > 0.1
    assert sorted(cluster_order(graph)) == list(range(graph.size))


def test_a_grid_is_drawn_as_a_grid():
    nodes = np.arange(400).reshape(20, 20)
    pairs = [np.stack([a[:-1].ravel(), a[1:].ravel()], 1) for a in (nodes, nodes.T)]
    points = arrange(graph_of(400, pairs), nodes.ravel())
    assert np.corrcoef(pdist(points), pdist(np.argwhere(nodes >= 0)))[0, 1] > 0.95


def test_a_shuffled_chain_is_put_back_in_order():
    generator = np.random.default_rng(0)
    chain = generator.permutation(30).tolist()
    pairs = generator.permutation(np.sort(np.column_stack([chain[:-1], chain[1:]])))
    assert cluster_order(graph_of(30, pairs)).tolist() in (chain, chain[::-1])


def test_numbers_and_dates_make_short_labels():
    def labels(values):
        return ModeGraph(None, Axis(1, labels=values), pd.DataFrame()).labels

    assert labels(np.array([0.1 + 0.2])) == labels(np.float32([0.3])) == ["0.3"]
    assert labels(np.array(["2001-01-02"], "M8[ns]")) == ["2001-01-02"]
