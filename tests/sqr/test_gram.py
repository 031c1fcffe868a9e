"""The Gaussian regressions on a Gram matrix, against the same on the rows."""

import itertools

import dask
import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.battery import planted
from palm_dist import AlphaSearch, SquareRootGraphicalModel
from palm_dist.engine import slabs
from palm_dist.sqr.design.gram import GramDesign, Tile
from palm_dist.sqr.design.matrix import standardised
from palm_dist.sqr.families import FAMILIES
from palm_dist.sqr.fit import scores
from palm_dist.sqr.schedule import by_gram
from palm_dist.sqr.solver.problem import Problem, Regressions, unscreened
from palm_dist.sqr.table import products
from palm_dist.sqr.table.margins import Margins
from palm_dist.sqr.table.rows import Rows


@pytest.mark.parametrize("cuts", [(0, 6), (0, 1, 4, 6)])
@pytest.mark.parametrize("are_free", [True, False])
def test_tiles_give_the_derivatives_that_the_rows_do(cuts, are_free):
    rng = np.random.default_rng(0)
    X = 5 + 3 * rng.standard_normal((50, 6))
    problem, gram = Problem(FAMILIES["gaussian"], Margins.of(X), 1e-9), np.corrcoef(X.T)
    tiles = [Tile(a, gram[:, a:b].copy()) for a, b in itertools.pairwise(cuts)]
    terms, slopes = rng.normal(size=(6, 2)) - [0, 5], np.triu(rng.normal(size=(6, 6)), 2)
    block = Regressions.from_matrix(np.arange(6), terms, sp.csr_array(slopes))
    designs = (
        GramDesign(problem, lambda function: list(map(function, tiles))),
        standardised(problem, Rows(X, np.empty((50, 0)))),
    )
    (ours, scan), (theirs, by_rows) = (
        design.evaluate(block, block.sizes * are_free, True) for design in designs
    )
    for name in ("loss", "gradient", "hessians"):
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-9)
    gradients = (np.hstack(each(np.arange(6), unscreened)) for each in (scan, by_rows))
    np.testing.assert_allclose(*gradients, atol=1e-9)


@given(
    st.integers(1, 90),
    st.integers(1, 30),
    st.integers(0, 3),
    st.sampled_from([0.03, 0.5]),
    st.sampled_from([np.asarray, sp.csr_array]),
    st.floats(0, 0.99),
)
def test_products_are_those_of_the_residuals(n, p, q, density, layout, cut):
    rng = np.random.default_rng(n)
    z, w = rng.poisson(2, (n, p)) * (rng.random((n, p)) < density), rng.normal(size=(n, q))
    fitted, scales, first = rng.normal(size=(1 + q, p)), rng.uniform(0.5, 2, p), int(cut * p)
    r = (z - fitted[0] - w @ fitted[1:]) * scales
    columns = slice(first, min(p, first + 7))
    found = products.Products(fitted, scales).of(Rows(layout(z), w), columns)
    np.testing.assert_allclose(np.triu(found), np.triu(r[:, columns].T @ r[:, first:]), atol=1e-9)


def table_with_covariates():
    X, covariates = planted.gaussian(400, 23), np.random.default_rng(1).normal(size=(400, 2))
    return X + 7 + covariates @ np.arange(46.0).reshape(2, 23) / 9, covariates


@pytest.mark.parametrize("is_in_the_driver", [False, True])
def test_tiles_give_the_model_that_the_rows_do(monkeypatch, use_row_passes, is_in_the_driver):
    X, covariates = table_with_covariates()

    def fit():
        return SquareRootGraphicalModel("gaussian", 0.05, tol=1e-9).fit(X, covariates=covariates)

    monkeypatch.setattr(slabs, "SMALLEST_SLAB", 1)
    monkeypatch.setattr(by_gram, "TILE_BYTES", 1500)
    monkeypatch.setattr(by_gram.GramTiles, "_fits_a_worker", not is_in_the_driver)
    ours = fit()
    use_row_passes()
    theirs = fit()
    assert ours.n_passes_ < theirs.n_passes_
    for name in ("phi_", "theta_", "node_phi_", "node_theta_"):
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-6)
    scored = (model.pseudo_score(X, covariates=covariates) for model in (ours, theirs))
    assert next(scored) == pytest.approx(next(scored), abs=1e-6)


@pytest.mark.filterwarnings("ignore:.*the smallest α tried")
@pytest.mark.parametrize("criterion", ["ebic", "cv", "stars"])
def test_a_search_on_tiles_in_the_driver_is_the_same(monkeypatch, criterion):
    def search():
        model = SquareRootGraphicalModel("gaussian")
        found = AlphaSearch(model, alphas=[0.3, 0.15, 0.08], criterion=criterion)
        return found.fit(planted.gaussian(200, 8)).results_.select_dtypes("number")

    whole = search()
    monkeypatch.setattr(by_gram, "TILE_BYTES", 300)
    monkeypatch.setattr(by_gram.GramTiles, "_fits_a_worker", False)
    with dask.config.set(scheduler="sync"):
        np.testing.assert_allclose(search(), whole, atol=1e-5)


def test_single_precision_stays_within_the_tolerance(monkeypatch):
    X, covariates = table_with_covariates()
    X[:, 0] += 1e4 * covariates[:, 0]  # all but a trace of it is explained
    double = SquareRootGraphicalModel("gaussian").fit(X, covariates=covariates).edges()
    monkeypatch.setattr(products, "LONG_PRODUCT", 0)
    single = SquareRootGraphicalModel("gaussian").fit(X, covariates=covariates).edges()
    assert 0 < np.abs(single.strength - double.strength).max() < 1e-6


def test_the_rows_are_read_as_often_at_any_penalty():
    X = planted.counts(1500, 40, 0.3)
    fits = [SquareRootGraphicalModel("copula", alpha).fit(X) for alpha in (0.3, 0.01)]
    assert fits[0].n_passes_ == fits[1].n_passes_
    assert len(fits[1].edges()) > 10 * max(1, len(fits[0].edges()))


def test_pilots_on_an_eighth_of_the_rows_give_the_same_edges(monkeypatch):
    X = planted.ratings(16_000, 10)
    whole = SquareRootGraphicalModel().fit(X).edges().set_index(["source", "target"])
    monkeypatch.setattr(scores, "PILOT_ROWS", (1, 10**6))
    monkeypatch.setattr(slabs, "SMALLEST_SLAB", 1)
    sampled = SquareRootGraphicalModel().fit(X).edges().set_index(["source", "target"])
    assert set(sampled.index) == set(whole.index)
    assert 0 < (abs(sampled.strength - whole.strength) / whole.stderr).max() < 1
