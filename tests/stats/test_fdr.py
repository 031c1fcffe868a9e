import numpy as np
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from palm_dist.stats.fdr import false_edges, q_values


@given(st.lists(st.floats(0, 1), max_size=30), st.integers(1, 50))
def test_q_values_are_benjamini_and_hochbergs_over_all_the_pairs(p_values, others):
    expected = scipy.stats.false_discovery_control([*p_values, *[1.0] * others])[: len(p_values)]
    found = q_values(np.array(p_values), len(p_values) + others)
    np.testing.assert_allclose(found, expected, atol=1e-300)


def test_sure_edges_count_as_true_and_doubtful_ones_as_false():
    assert false_edges(np.array([]), 100) == 0
    assert np.isclose(false_edges(np.array([1e-9, 1e-4, 0.3, np.nan]), 100), 2.01)
