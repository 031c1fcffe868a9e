import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from palm_dist.sqr.design.interpolation import QUANTITIES, _exact, tabulate
from palm_dist.sqr.distribution.gibbs import run_chain
from palm_dist.sqr.distribution.joint import Joint
from palm_dist.sqr.families import FAMILIES
from tests.oracles.sqr import precise_moments


def assert_matches_mpmath(name, eta1, eta2, counts=None):
    found = np.array(FAMILIES[name].moments(eta1, eta2))
    exact = precise_moments(name, eta1, eta2, counts)
    np.testing.assert_allclose(found[[0, 1, 2, 4]], exact[[0, 1, 2, 4]], rtol=1e-10, atol=1e-300)
    # The third moment can cancel to nothing, so its own size is no yardstick.
    assert abs(found[3] - exact[3]) <= 1e-10 * max(abs(exact[3]), exact[2] ** 1.5)


def test_the_exponential_log_partition_is_not_the_misprinted_one():
    found = FAMILIES["exponential"].moments(-1.3, 0.7).log_partition
    assert found == pytest.approx(0.324651771401803, rel=1e-13)


@pytest.mark.parametrize("eta1", [-1e6, -1.3, -1e-7])
@pytest.mark.parametrize("u", [-1e7, -300, -8, -2.5, -1.51, -1.49, -0.3, 0, 0.7, 6, 30, 1e5])
def test_exponential_moments(eta1, u):
    assert_matches_mpmath("exponential", eta1, 2 * u * np.sqrt(-eta1))


@pytest.mark.parametrize(("eta1", "eta2"), [(-0.5, 0.3), (-1e-6, 4.0), (-1e4, -3e5)])
def test_gaussian_moments(eta1, eta2):
    assert_matches_mpmath("gaussian", eta1, eta2)


@pytest.mark.parametrize("eta2", [-40, -13.8, -1, 0.5, 35])
def test_bernoulli_moments(eta2):
    assert_matches_mpmath("bernoulli", 0.0, eta2)


@pytest.mark.parametrize(
    ("eta1", "eta2"),
    [
        (-13.8, 0),  # a mean of 1e-6
        (0, -13.8),
        (2, -50),
        (-40, 38),  # 0 or 1
        (-900, 3600),  # all but certainly 4
        (1, 60),
        (4.0, 0),
        (4.6, -12.5),  # two modes, of like mass
        (6.3, -28.3),
        (7, -44),  # a far mode of little mass, which still sets the variance
    ],
)
def test_poisson_moments(eta1, eta2):
    assert_matches_mpmath("poisson", eta1, eta2, range(900))


@given(st.floats(-6, 5), st.floats(-25, 10))
def test_poisson_moments_anywhere(eta1, eta2):
    assert_matches_mpmath("poisson", eta1, eta2, range(450))


@pytest.mark.parametrize(("mode", "bend"), [(2040, 0), (1e4, -1.999), (1e5, 40), (1e7, 0)])
def test_poisson_moments_of_large_counts(mode, bend):
    eta2 = bend * np.sqrt(mode)
    reach = 10 * np.sqrt(mode / (1 + bend / 4))
    counts = [*range(10), *range(int(mode - reach), int(mode + reach))]
    if mode > 1e6:  # a bell this wide is its own integral, so a sum over every 50th term is exact
        found = FAMILIES["poisson"].moments(np.log(mode), 0.0)
        exact = precise_moments("poisson", np.log(mode), 0.0, counts[10::50])
        assert found.log_partition == pytest.approx(mode, rel=1e-13)
        np.testing.assert_allclose(np.array(found)[[1, 2, 4]], exact[[1, 2, 4]], rtol=1e-10)
    else:
        assert_matches_mpmath("poisson", np.log(mode) - bend / 2, eta2, counts)


@pytest.mark.parametrize(
    ("name", "eta1"), [("poisson", 800.0), ("poisson", np.nan), ("exponential", 0), ("gaussian", 1)]
)
def test_a_law_that_cannot_be_summed_has_an_infinite_log_partition(name, eta1):
    assert FAMILIES[name].moments(eta1, 1.0).log_partition == np.inf


def test_poisson_sums_end_whatever_the_parameters():
    sizes = np.geomspace(1e-3, 1e30, 150)
    values = np.r_[-sizes, 0, sizes]
    moments = FAMILIES["poisson"].moments(values[:, None], values)
    assert (moments.log_partition >= 0).all()
    assert (moments.mean >= 0).all()


@pytest.mark.parametrize(
    ("name", "curvature", "mean"),
    [
        ("poisson", 0.2, 0.3),
        ("poisson", 4.5, 6.0),
        ("exponential", -1e-3, 1),
        ("bernoulli", 0, 0.1),
    ],
)
def test_tables_keep_their_accuracy_across_sharp_bends(name, curvature, mean):
    moments, node = FAMILIES[name].compiled_moments(), (float(curvature), float(mean), 1.0)
    predictors = 2 * curvature * mean - 13 + 5 * np.random.default_rng(0).standard_normal(3000)
    table = np.empty((QUANTITIES, len(predictors)))
    assert tabulate(moments, node, predictors, 1e-9, table)
    exact = np.array([_exact(moments, node, b) for b in predictors]).T
    np.testing.assert_allclose(table[:3], exact[:3], rtol=2e-9, atol=2e-9)
    np.testing.assert_allclose(table[3:], exact[3:], rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "eta1", "eta2"),
    [
        ("poisson", 0.5, -2.0),
        ("poisson", -1.0, -0.5),
        ("poisson", 1.6, -3.0),
        ("poisson", 3.2, -6.4),
        ("poisson", 9.0, 3.0),
        ("exponential", -2.0, -9.0),
        ("exponential", -0.5, 0.1),
        ("exponential", -0.5, 20.0),
        ("gaussian", -2.0, 1.0),
        ("bernoulli", 0.0, -1.0),
    ],
)
def test_draws_follow_the_distribution_function(name, eta1, eta2):
    family, rng = FAMILIES[name], np.random.default_rng(1)
    joint = Joint.edgeless(family, np.array([eta2]), np.array([eta1]))
    x = family.unroot(run_chain(joint, np.ones(1), 3000, 30, rng)[:, 0]).astype(float)
    levels = family.cdf(*np.broadcast_arrays(eta1, eta2, x))
    if family.discrete:
        levels = rng.uniform(family.cdf(*np.broadcast_arrays(eta1, eta2, x - 1)), levels)
    assert stats.kstest(levels, "uniform").pvalue > 1e-3
