"""One variable's law against mpmath, and against the SQR families where those apply."""

import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from palm_dist import InputError
from palm_dist.grm.distribution.conditional import RootConditional
from palm_dist.grm.distribution.quadrature import moments
from palm_dist.sqr.families import FAMILIES
from tests.oracles import grm as oracle

# The family, η, and where the oracle sums or splits its integral.
LAWS = {
    "rare": ("poisson", [1.5, -4.0, -3.0], [60]),
    "order 4": ("poisson", [1.0, -2.0, 3.0, -2.5], [60]),
    "zero and a far mode": ("poisson", [6.0, -19.0, 2.0], [700]),
    "across the handover": ("poisson", [5.8, -30.0, 28.0], [600]),
    "large": ("poisson", [8.0, 3.0, -9.0], [2500, 3500]),
    "sharp": ("poisson", [-393.09, 25000.0, 10.0], [950, 1040]),
    "plain": ("exponential", [-1.0, 0.0, 0.0], [1, 10, 60]),
    "two modes": ("exponential", [-1.0, 9.0, -14.0, 2.0], [1e-4, 1, 10, 30, 150]),
    "heavy tail": ("exponential", [-1e-3, -1.0, -2.0], [1e-2, 1, 100, 3000]),
    "nearly normal": ("exponential", [-1.0, 200.0, 5.0], [9000, 1e4, 11000, 12500]),
}


@pytest.mark.parametrize(("family", "eta", "ends"), LAWS.values(), ids=LAWS)
def test_log_partition_moments_and_cdf_match_mpmath(family, eta, ends):
    def total(function=lambda x: 1, upper=ends[-1]):
        return oracle.node_sum(family, eta, function, upper, [x for x in ends[:-1] if x < upper])

    found, mass = moments(FAMILIES[family], np.array([eta])), total()
    mean, cube_root = total(lambda x: x) / mass, total(mpmath.cbrt) / mass
    covariance = total(lambda x: (x - mean) * (mpmath.cbrt(x) - cube_root)) / mass
    assert found.log_partition[0] == pytest.approx(float(mpmath.log(mass)), rel=1e-11, abs=1e-10)
    assert found.mean[0, [0, 2]] == pytest.approx([float(mean), float(cube_root)], rel=1e-8)
    assert found.covariance[0, 0, 2] == pytest.approx(float(covariance), rel=1e-6)
    law, x = RootConditional(FAMILIES[family], np.array([eta])), float(mean)
    x = int(x) if family == "poisson" else x
    level = float(total(upper=x) / mass)
    assert law.cdf(x)[0] == pytest.approx(level, abs=2e-5)
    assert law.quantile(level - 1e-9)[0] == pytest.approx(x, rel=1e-4)


@given(
    st.sampled_from(["poisson", "exponential"]),
    st.floats(-8, 12),
    st.lists(st.floats(-60, 60), min_size=1, max_size=6),
)
def test_with_no_higher_root_it_is_the_sqr_law(name, first, seconds):
    family, eta1 = FAMILIES[name], first if name == "poisson" else -np.exp(-first)
    found = moments(family, np.array([[eta1, eta2, 0.0] for eta2 in seconds]))
    expected = family.moments(eta1, np.array(seconds))
    if found is None:  # a spike at zero beside one that is thousands of its widths away
        assert (expected.mean / np.sqrt(expected.variance)).max() > 1000
        return
    np.testing.assert_allclose(found.log_partition, expected.log_partition, rtol=1e-9, atol=1e-8)
    np.testing.assert_allclose(found.mean[:, 1], expected.mean, rtol=1e-7, atol=1e-10)


def test_a_law_that_does_not_exist_or_is_out_of_reach():
    assert moments(FAMILIES["exponential"], np.array([[0.0, -1.0, 0.0]])) is None
    assert moments(FAMILIES["poisson"], np.array([[1.0, np.nan, 0.0]])) is None
    with pytest.raises(InputError, match="too wide"):
        RootConditional(FAMILIES["poisson"], np.array([[40.0, 0.0, 0.0]])).mean()
