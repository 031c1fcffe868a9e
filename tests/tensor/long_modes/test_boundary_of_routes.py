"""Modes about as long as the one at which dense factors give way to working sets."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from palm_dist import KroneckerSumGraphicalModel, SylvesterGraphicalModel
from palm_dist.tensor.long_modes import routes
from palm_dist.tensor.long_modes.spectra import LONG_MODE


def pairs(model):
    return set(model.edges()[["mode", "source", "target"]].itertuples(index=False))


def moving_average(seed, shape, weight, step=1):
    x = np.random.default_rng(seed).standard_normal(shape)
    x[:, 1::step] += weight * x[:, :-1:step]
    return x


@settings(max_examples=4)
@given(
    st.sampled_from([SylvesterGraphicalModel, KroneckerSumGraphicalModel]),
    st.integers(LONG_MODE - 8, LONG_MODE + 8),
    st.sampled_from([(1, 150), (4, 40), (40, 4)]),
    st.floats(0.3, 0.7),
    st.integers(0, 99),
)
def test_both_routes_converge_to_the_same_graph(kind, length, others, weight, seed):
    x, fits = moving_average(seed, (others[0], length, others[1]), weight), []
    for longest_dense in (np.inf, 0):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(routes, "LONG_MODE", longest_dense)
            fits.append(kind([0.35, 0.2], rescale=False).fit(x))
    dense, sparse = fits
    assert dense.converged_
    assert sparse.converged_
    assert len(pairs(dense)) > 5
    assert pairs(sparse) == pairs(dense)


def test_a_step_is_judged_fairly_after_the_sweeps_tighten():
    assert SylvesterGraphicalModel().fit(moving_average(0, (1, 512, 200), 0.3, 2)).converged_


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("rescale", ["auto", True])
def test_a_kronecker_sum_with_three_values_to_a_slice(rescale):
    model = KroneckerSumGraphicalModel(rescale=rescale).fit(moving_average(3, (2, 520, 3), 0.6))
    assert model.converged_


def test_tol_does_not_choose_alpha():
    x = moving_average(0, (1, 512, 100), 0.9)
    loose, tight = (SylvesterGraphicalModel(tol=tol).fit(x) for tol in (1e-3, 1e-7))
    np.testing.assert_array_equal(loose.alpha_, tight.alpha_)
