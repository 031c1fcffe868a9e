import numpy as np
import pytest

from palm_dist import open_source
from palm_dist.engine.passes import Passes
from palm_dist.engine.runner import Runner
from palm_dist.nuisance.regression import regress, whitening_of, with_constant
from palm_dist.nuisance.terms import Harmonics, Trend, Weekends


def regressed(design, values, gappy=None):
    width = design.shape[1]
    source = open_source(np.hstack([design, values]))

    def blocks(slab):
        yield slab.values[:, :width], slab.values[:, width:]

    return regress(Passes(source, Runner()), blocks, width, gappy)


@pytest.mark.parametrize("seed", range(6))
def test_the_pass_is_least_squares(seed):
    rng = np.random.default_rng(seed)
    n, width, entries = rng.integers(20, 3000), rng.integers(1, 7), rng.integers(1, 9)
    design = rng.normal(2, 1, (n, width))
    values = design @ rng.normal(size=(width, entries)) + rng.normal(size=(n, entries))
    expected, squares = np.linalg.lstsq(with_constant(design), values)[:2]
    found = regressed(design, values)
    np.testing.assert_allclose(found.coefficients, expected, atol=1e-9)
    np.testing.assert_allclose(found.variances, squares / n, rtol=1e-9)


def test_an_entry_with_gaps_uses_its_other_rows():
    rng = np.random.default_rng(0)
    design = rng.normal(size=(400, 2))
    values = design @ [[3.0, 1.0], [-2.0, 2.0]] + rng.normal(0, 0.1, (400, 2))
    is_seen = design[:, 0] < 0.5
    values[~is_seen, 1] = np.nan
    expected = np.linalg.lstsq(with_constant(design[is_seen]), values[is_seen, 1])[0]
    found = regressed(design, values, np.array([1]))
    np.testing.assert_allclose(found.coefficients[:, 1], expected, atol=1e-3)


@pytest.mark.parametrize("term", [Trend(0, 30), Harmonics("7.3", 7.3, 1), Weekends(1)])
def test_a_smaller_terms_columns_begin_a_larger_ones(term):
    times = np.arange(0, 30, 0.1)
    largest = term.resized(8).columns(times)
    for smaller in map(term.resized, range(1, 8)):
        np.testing.assert_allclose(smaller.columns(times), largest[:, : smaller.width], atol=1e-12)


def test_all_the_harmonics_give_each_phase_its_own_mean():
    columns = with_constant(Harmonics("12", 12, 6).columns(np.arange(12.0)))
    assert np.linalg.matrix_rank(columns, 1e-9) == 12


@pytest.mark.parametrize("seed", range(4))
def test_rounding_does_not_turn_the_whitening_of_balanced_groups(seed):
    covariance = np.eye(4) / 4 - 1 / 16
    error = np.random.default_rng(seed).normal(0, 1e-16, (4, 4))
    white = whitening_of(covariance + error + error.T)
    np.testing.assert_allclose(white.T @ covariance @ white, np.eye(3), atol=1e-12)
    np.testing.assert_allclose(white, whitening_of(covariance), atol=1e-10)
