"""The copula family and `family="auto"`, as a user meets them."""

import dask
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

from palm_dist import AlphaSearch, InputError, SquareRootGraphicalModel, load
from palm_dist.engine import slabs
from palm_dist.sqr.fit import scores as fit
from tests.oracles import copula as oracle
from tests.oracles.sqr import ring


def mixed_table(n, p=12, seed=0, missing=0.12):
    rng = np.random.default_rng(seed)
    linked = oracle.graph("band", p, rng)
    z = oracle.latent(linked, n, rng, condition=10)
    return oracle.mixed(z, rng, missing), z, linked


def test_a_mixed_table_with_gaps_gives_the_latent_graph_and_its_strengths():
    X, z, linked = mixed_table(3000, 32)
    model = SquareRootGraphicalModel().fit(X)
    assert model.family_ == "copula"
    assert "copula family" in model.notes_[0]
    assert "missing" in model.notes_[0]
    assert oracle.matthews(oracle.adjacency(model.edges(), X.columns), linked) >= 0.9
    edges, precision = model.edges().head(30), np.linalg.inv(np.cov(z.T))
    s, t = (X.columns.get_indexer(edges[end]) for end in ("source", "target"))
    partial = -precision[s, t] / np.sqrt(precision[s, s] * precision[t, t])
    assert np.median(edges.strength / partial) == pytest.approx(1, abs=0.08)


def test_a_hub_with_strong_edges_does_not_join_its_neighbours():
    rng = np.random.default_rng(8)
    linked = oracle.graph("scale-free", 32, rng)
    X = oracle.mixed(oracle.latent(linked, 3000, rng), rng)
    model = SquareRootGraphicalModel().fit(X)
    assert model.penalty_ == "mcp"
    assert oracle.matthews(oracle.adjacency(model.edges(), X.columns), linked) >= 0.85


def test_auto_keeps_the_family_that_made_the_data(family):
    phi = ring(10, 1)
    phi -= np.diag(phi.diagonal()) * (family in ("poisson", "bernoulli"))
    X = SquareRootGraphicalModel.from_parameters(phi, np.zeros(10), family).sample(1000, 0)
    auto, told = (SquareRootGraphicalModel(name).fit(X) for name in ("auto", family))
    assert auto.family_ == family
    assert f"{family} family" in auto.notes_[0]
    pd.testing.assert_frame_equal(auto.edges(), told.edges())


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, shape: rng.lognormal(0, 1.5, shape),
        lambda rng, shape: rng.standard_t(2, shape),
        lambda rng, shape: rng.integers(1, 6, shape),
        lambda rng, shape: rng.negative_binomial(0.3, 0.01, shape),
        lambda rng, shape: rng.exponential(size=shape) * (rng.random(shape) < 0.5),
        lambda rng, shape: rng.poisson(rng.lognormal(1, 0.8, (shape[0], 1)), shape),
        lambda rng, shape: np.where(rng.random((shape[0], 1)) < 0.3, np.nan, rng.random(shape)),
        lambda rng, shape: np.c_[rng.normal(size=shape), rng.random(shape[0]) < 0.5],
    ],
)
def test_other_independent_columns_get_the_copula_and_no_graph(draw):
    model = SquareRootGraphicalModel().fit(draw(np.random.default_rng(0), (600, 25)))
    assert model.family_ == "copula"
    assert len(model.edges()) <= 1


def test_neither_a_strong_covariate_nor_a_depth_among_gaps_gives_a_graph():
    rng = np.random.default_rng(0)
    age = rng.standard_normal(8000)
    answers = np.outer(age, rng.uniform(0.8, 1.5, 12)) + rng.standard_normal((8000, 12)) > 1
    assert len(SquareRootGraphicalModel("copula").fit(answers, covariates=age).edges()) <= 1
    counts = rng.poisson(rng.lognormal(1, 1, 30) * rng.lognormal(0, 0.7, (1000, 1)))
    model = SquareRootGraphicalModel().fit(np.where(rng.random((1000, 30)) < 0.15, np.nan, counts))
    assert model.depth_ is not None
    assert len(model.edges()) <= 2


def test_a_handful_of_rows_with_equal_ranks_gives_no_graph():
    X = np.random.default_rng(0).poisson(2, (5, 40))
    assert len(SquareRootGraphicalModel("copula").fit(X).edges()) <= 1


def test_the_graph_is_the_same_for_every_layout_cut_and_task_graph(monkeypatch, use_row_passes):
    X = mixed_table(500)[0].to_numpy()
    X[:, 3] *= X[:, 3] > 8

    def edges(table):
        return SquareRootGraphicalModel("copula", tol=1e-9).fit(table).edges()

    expected = edges(X)
    monkeypatch.setattr(slabs, "SMALLEST_SLAB", 2**10)
    with dask.config.set(scheduler="synchronous"):
        pd.testing.assert_frame_equal(edges(sp.csr_array(X)), expected, atol=1e-3)
        use_row_passes()
        pd.testing.assert_frame_equal(edges(X), expected, atol=1e-3)


def test_sparse_counts_give_sparse_scores():
    rng = np.random.default_rng(0)
    X = sp.csr_array(rng.poisson(np.repeat(rng.gamma(0.03, 5, (800, 20)), 2, axis=1)))
    sizes, derive = [], fit.LatentTable.__call__
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            fit.LatentTable,
            "__call__",
            lambda *a: sizes.append(derive(*a).values.nnz) or derive(*a),
        )
        edges = SquareRootGraphicalModel("copula").fit(X).edges()
    assert set(sizes) == {X.nnz}
    assert sorted(edges.head(20).target) == list(range(1, 40, 2))


def test_a_search_and_a_resumed_fit_use_the_same_scores(tmp_path, monkeypatch):
    X = mixed_table(400)[0]
    first = SquareRootGraphicalModel(checkpoint=tmp_path / "progress").fit(X)
    search = AlphaSearch(SquareRootGraphicalModel(), alphas=[0.5, first.alpha_], n_edges=99).fit(X)
    assert search.best_estimator_.notes_[0] == first.notes_[0]
    assert search.best_estimator_.sample(3, 0).shape == (3, 12)
    np.testing.assert_allclose(search.best_estimator_.phi_, first.phi_, atol=1e-4)
    monkeypatch.setattr(fit, "_pilot", None)
    again = SquareRootGraphicalModel(checkpoint=tmp_path / "progress").fit(X)
    np.testing.assert_array_equal(again.phi_, first.phi_)


def test_text_is_fitted_and_filled_as_text(tmp_path):
    X = mixed_table(500, missing=0)[0].iloc[:, :4]
    X["v1"] = np.where(X.v1 > 0, "yes", "no")
    X["v2"] = pd.Categorical.from_codes(X.v2.astype(int) - 1, list("edcba"), ordered=True)
    SquareRootGraphicalModel().fit(X).save(tmp_path / "model.zarr")
    holed = X.copy()
    holed.loc[:199, "v1"] = None
    filled = load(tmp_path / "model.zarr").impute(holed)
    assert list(filled.v2) == list(X.v2)
    assert list(filled.v1[200:]) == list(X.v1[200:])
    assert (filled.v1[:200] == X.v1[:200]).mean() > (X.v1[:200] == "no").mean() + 0.03
    with pytest.raises(InputError, match="copula"):
        SquareRootGraphicalModel("gaussian").fit(X)


@pytest.mark.parametrize("shape", [(1, 5), (2, 1), (5, 40), (60, 6)])
def test_awkward_tables_answer_every_query(shape):
    X = np.random.default_rng(0).poisson(3.0, shape) * 1.0
    if shape[1] > 5:
        X[:, 0], X[:, 1], X[:, 2], X[1:, 3], X[1] = 7, np.nan, X[:, 4], np.nan, np.nan
    model = SquareRootGraphicalModel("copula").fit(X)
    empty = np.isnan(X).all(axis=0)
    for rows in (model.sample(9, 0), model.impute(X)):
        np.testing.assert_array_equal(np.isnan(rows).any(axis=0), empty)
    assert np.isfinite([model.score(X), model.pseudo_score(X), model.score(X + 50)]).all()
    assert np.isfinite(model.check(X)[["data", "model"]]).all(axis=None)


def test_infinity_is_named_with_its_place():
    X = mixed_table(50)[0]
    model = SquareRootGraphicalModel().fit(X)
    X.iloc[7, 2] = -np.inf
    for call in (model.score, model.impute, model.fit):
        with pytest.raises(InputError, match=r"-inf in column 2 \('v2'\), row 7"):
            call(X)


@pytest.mark.parametrize("cuts", [[0.5], [0, 1.5]])
def test_the_rounds_recover_a_latent_strength_from_few_levels(cuts):
    """The cells' own means understate it, and conditional means overstate it."""
    precision = np.eye(8) - 0.45 * (np.eye(8, k=1) + np.eye(8, k=-1))
    z = np.random.default_rng(0).multivariate_normal(np.zeros(8), np.linalg.inv(precision), 20000)
    edges = SquareRootGraphicalModel("copula").fit(np.digitize(z, cuts)).edges()
    assert len(edges) == 7
    assert edges.strength.mean() == pytest.approx(0.45, abs=0.014)
