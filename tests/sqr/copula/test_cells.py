"""Tallies, cells and the normal law on intervals, against NumPy and SciPy."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats
from scipy.stats import truncnorm

from palm_dist.sqr.copula import tally as tally_module
from palm_dist.sqr.copula.boxes import Boxes
from palm_dist.sqr.copula.cells import GAP, Cells
from palm_dist.sqr.copula.normal import ENDLESS, log_mass, quick_draw, quick_mean, truncated
from palm_dist.sqr.copula.tally import Tally


def columns(n, seed=0):
    rng = np.random.default_rng(seed)
    z = rng.standard_normal(n)
    X = np.column_stack(
        [
            z,
            1e9 + z,
            np.exp(9 * z),
            z > 1,
            rng.poisson(40, n),
            np.clip(z, 0, 0.7),
            -0.0 * z,
            np.nan * z,
        ]
    )
    return np.where(rng.random(X.shape) < 0.1, np.nan, X)


@given(st.integers(2, 4000), st.floats(0.01, 0.99), st.sampled_from([np.asarray, sp.csr_array]))
def test_tallies_add_up_to_the_same_however_the_rows_are_cut(n, share, layout):
    X, cut = columns(n, n), min(max(int(share * n), 1), n - 1)
    whole, parts = Tally.of(X), Tally.of(layout(X[:cut])) + Tally.of(layout(X[cut:]))
    for name in ("starts", "first", "last", "counts", "whole"):
        np.testing.assert_array_equal(getattr(parts, name), getattr(whole, name))
    assert np.bincount(whole.starts, minlength=1).max() <= tally_module.MOST_BINS


@given(st.integers(1, 5000))
def test_each_value_falls_in_the_cell_that_counted_it_and_within_its_ranks(n):
    X = columns(n, n)
    cells = Cells.of(Tally.of(X))
    found, seen = cells.find(X), ~np.isnan(X)
    assert (found[~seen] == GAP).all()
    counted = np.bincount(found[seen], minlength=len(cells.counts))
    np.testing.assert_array_equal(counted, cells.counts * ~np.isnan(cells.first))
    for s in np.flatnonzero(seen.any(axis=0)):
        own = found[seen[:, s], s]
        z = stats.norm.ppf((stats.rankdata(X[seen[:, s], s]) - 0.5) / len(own))
        assert ((cells.lower[own] < z) & (z < cells.upper[own])).all()
        assert abs(cells.scores[own].mean()) < 1e-9


def test_continuous_columns_keep_their_information_in_a_small_table():
    cells = Cells.of(Tally.of(columns(50_000)))
    assert (cells.information[:3] > 0.998).all()
    assert np.diff(cells.starts).max() < 200


@pytest.mark.parametrize("values", [[0, 0, 0, 1, 4, 4, 9], [-3, -3, 2, 2], [5, 6, 7], [2, 2, 2]])
def test_the_probabilities_of_all_whole_numbers_add_up_to_one(values):
    cells, x = Cells.of(Tally.of(np.array(values, float)[:, None])), np.arange(-1e5, 1e5)
    found = cells.find(x, 0)
    level, mass = cells.within(found, x)
    np.testing.assert_allclose(np.bincount(found, mass), 1, atol=1e-4)
    np.testing.assert_allclose(np.cumsum(mass), found + level, atol=1e-4)
    assert (mass[x >= 0] > 0).all()


def test_a_density_and_its_ties_add_up_to_one():
    cells = Cells.of(Tally.of(np.array([[0.0, 0, 0, 0.5, 1.25, 4.5]]).T))

    def likelihood(x):
        found = cells.find(np.array([x]), 0)
        return float((cells.shares[found] * cells.within(found, np.array([x]))[1])[0])

    ends = [-np.inf, 0, *cells.borders[:-1], 4.5, np.inf]
    spread = sum(integrate.quad(likelihood, *ends[k : k + 2])[0] for k in range(len(ends) - 1))
    assert spread + likelihood(0.0) == pytest.approx(1)


@pytest.mark.parametrize(
    "ends",
    [
        (-1, 2),
        (0.3, 0.31),
        (0.17, 0.23),
        (1.2, 1.23),
        (-ENDLESS, -6),
        (7, ENDLESS),
        (-ENDLESS, ENDLESS),
    ],
)
def test_truncated_moments_are_scipys(ends):
    law = stats.truncnorm(*(np.array(ends) - 0.2) / 0.5, 0.2, 0.5)
    assert truncated(*map(float, ends), 0.2, 0.5) == pytest.approx(law.stats(), abs=1e-6)


def test_the_probability_of_a_box_is_the_integral_of_the_density():
    covariance = 0.7 ** np.abs(np.subtract.outer(range(11), range(11)))
    lower = np.resize([-ENDLESS, 0.0, -ENDLESS, -0.5, 0.8], 11)
    upper = np.resize([0.5, ENDLESS, ENDLESS, 0.2, 0.9], 11)
    z, step = np.linspace(-5.9975, 5.9975, 2400, retstep=True)
    transition, density = (
        stats.norm.pdf(z[:, None], 0.7 * z, np.sqrt(0.51)) * step,
        stats.norm.pdf(z),
    )
    for a, b in zip(lower, upper, strict=True):  # a Markov chain, integrated one entry at a time
        density = transition @ (density * ((z > a) & (z < b)))
    precision = sp.csr_array(np.linalg.inv(covariance).round(12))
    found = Boxes.of(precision).log_probabilities(
        np.tile(lower, (300, 1)), np.tile(upper, (300, 1)), np.arange(300)
    )
    assert found.mean() == pytest.approx(np.log(density.sum() * step), abs=0.1)
    assert np.exp(found).mean() == pytest.approx(density.sum() * step, rel=0.06)


@given(st.floats(-5, 5), st.floats(0.25, 6) | st.just(ENDLESS), st.floats(-6, 6), st.floats(0.2, 1))
def test_the_tabulated_truncated_mean_is_near_scipys(lower, width, mean, deviation):
    bounds = (np.array([lower, lower + width]) - mean) / deviation
    exact = truncnorm(*bounds, loc=mean, scale=deviation).mean()
    error = 1e-4 if np.abs(bounds).min() < 5 else 0.01
    assert quick_mean(lower, lower + width, mean, deviation) == pytest.approx(exact, abs=error)
    mirrored = quick_mean(-lower - width, -lower, -mean, deviation)
    assert mirrored == pytest.approx(-exact, abs=error)


@given(st.floats(-40, 40), st.floats(0.2, 6) | st.just(ENDLESS), st.floats(0.001, 0.999))
def test_tabulated_draws_are_near_scipys_quantiles(a, width, level):
    draw, mass, exponent = quick_draw(a, a + width, level)
    is_far = max(a, -a - width) > 8
    exact = truncnorm(a, a + width).ppf(level if 2 * a + width >= 0 else 1 - level)
    assert draw == pytest.approx(exact, abs=0.9 if is_far else 1e-4)
    wanted = log_mass(np.array(a), np.array(a + width))
    assert np.log(mass) + exponent == pytest.approx(wanted, abs=1e-4, rel=0.01 * is_far)
