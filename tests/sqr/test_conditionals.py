from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

from palm_dist import InputError, SquareRootGraphicalModel
from tests.oracles import sqr as oracle

pytestmark = pytest.mark.usefixtures("short_chains")

LEVELS = np.array([1e-4, 0.1, 0.5, 0.9, 0.9999])


@cache
def fitted(family):
    X = oracle.correlated_table(family, 200, 4)
    return SquareRootGraphicalModel(family, 0.03).fit(X), X


def test_a_node_conditional_is_a_slice_of_the_joint(family):
    model, X = fitted(family)
    z, log_base = oracle.grid(family, 10)
    x = z if family == "gaussian" else np.round(z**2, 13)
    rows = np.repeat(X[:1], len(x), axis=0)
    rows[:, 2] = x
    discrete = family in ("poisson", "bernoulli")
    lengths = 1.0 if discrete else np.exp(log_base)
    density = np.exp(model.score_samples(rows))
    density /= np.sum(density * lengths)
    law = model.conditional(X[:1], 2)
    np.testing.assert_allclose(law.pdf(x), density, rtol=1e-8, atol=1e-300)
    assert law.mean() == pytest.approx(np.sum(x * density * lengths))
    quantiles = law.quantile(LEVELS)
    if discrete:
        np.testing.assert_allclose(law.cdf(x), np.cumsum(density))
        np.testing.assert_array_equal(quantiles, x[np.searchsorted(np.cumsum(density), LEVELS)])
    else:
        low = -20 if family == "gaussian" else 0
        areas = [integrate.quad(lambda v: law.pdf(v)[0], low, q)[0] for q in quantiles]
        np.testing.assert_allclose(areas, LEVELS, rtol=1e-6)
        np.testing.assert_allclose(law.cdf(quantiles), LEVELS, rtol=1e-8)


def test_the_pseudo_score_adds_up_the_conditionals(family):
    model, X = fitted(family)
    expected = sum(model.conditional(X, s).logpdf(X[:, s]).mean() for s in range(4))
    assert model.pseudo_score(X) == pytest.approx(expected, rel=1e-9)


def test_a_missing_column_is_predicted_by_its_label():
    X = pd.DataFrame(oracle.correlated_table("poisson", 500, 4), columns=list("abcd"))
    model = SquareRootGraphicalModel("poisson").fit(X)
    law = model.conditional(X.assign(b=np.nan), "b")
    np.testing.assert_array_equal(law.mean(), model.conditional(X, 1).mean())
    assert np.mean((law.mean() - X.b) ** 2) < X.b.var(ddof=0)
    assert law.quantile([[0.05], [0.95]]).shape == (2, 500)
    assert (law.logpdf([[-1], [0.5]]) == -np.inf).all()
    with pytest.raises(InputError, match="no column 'e'"):
        model.conditional(X, "e")
    with pytest.raises(InputError, match="between 0 and 1"):
        law.quantile(95)


def test_quantiles_of_large_counts_are_poisson_ones():
    model = SquareRootGraphicalModel.from_parameters([[np.log(1e6)]], [0.0])
    quantiles = model.conditional([[0]], 0).quantile(LEVELS)
    np.testing.assert_array_equal(quantiles, stats.poisson.ppf(LEVELS, 1e6))


@pytest.mark.parametrize("family", ["exponential", "gaussian"])
def test_a_continuous_radial_conditional_carries_the_jacobian(family):
    model, X = fitted(family)
    law, v = model.radial_conditional(X[0]), X[0] / np.abs(X[0]).sum()
    r = np.linspace(0, 120, 60_001)[1:]
    density = np.exp(model.score_samples(np.outer(r, v))) * r**3
    density /= np.trapezoid(density, r)
    np.testing.assert_allclose(law.pdf(r), density, rtol=1e-6, atol=1e-300)
    assert law.mean() == pytest.approx(np.trapezoid(r * density, r))
    areas = [integrate.quad(law.pdf, 0, q)[0] for q in law.quantile(LEVELS)]
    np.testing.assert_allclose(areas, LEVELS, rtol=1e-4)


def test_a_poisson_radial_conditional_agrees_with_the_joint_on_the_lattice():
    model, _ = fitted("poisson")
    law, steps = model.radial_conditional([2, 0, 1, 1]), np.arange(6)
    gaps = law.logpdf(4 * steps) - model.score_samples(np.outer(steps, [2, 0, 1, 1]))
    np.testing.assert_allclose(gaps, gaps[0])
    r = np.arange(200)
    assert (law.pdf(r).sum(), law.mean()) == pytest.approx((1, r @ law.pdf(r)))
    np.testing.assert_allclose(law.cdf(r), law.pdf(r).cumsum())
    np.testing.assert_array_equal(law.quantile(LEVELS), np.searchsorted(law.cdf(r), LEVELS))


def test_a_labelled_direction_must_have_the_labels_of_the_model():
    X = pd.DataFrame(oracle.correlated_table("exponential", 200, 4), columns=list("abcd"))
    model = SquareRootGraphicalModel("exponential").fit(X)
    assert model.radial_conditional(X.iloc[0]).eta2 == model.radial_conditional(X.values[0]).eta2
    with pytest.raises(InputError, match=r"labels.*found 0 \('d'\)"):
        model.radial_conditional(X.iloc[0, ::-1])


def test_a_bernoulli_ray_holds_two_points():
    model, _ = fitted("bernoulli")
    masses = np.exp(model.score_samples([[0, 0, 0, 0], [1, 0, 1, 0]]))
    law = model.radial_conditional([1, 0, 1, 0])
    np.testing.assert_allclose(law.pdf([0, 2, 1]), [*masses / masses.sum(), 0])


@pytest.mark.parametrize("direction", [[0, 0, 0, 0], [1, -1, 0, 0], [1, 1], [1, 2, 0, 0]])
def test_a_bad_direction_is_refused(direction):
    with pytest.raises(InputError, match="direction"):
        fitted("bernoulli")[0].radial_conditional(direction)
