"""Working sets and polynomials against dense factors and eigenvectors, on modes taken as long."""

import numpy as np
import pytest
import scipy.sparse as sp
from distributed import Client
from pandas.testing import assert_frame_equal

import palm_dist
from palm_dist import (
    AlphaSearch,
    KroneckerSumGraphicalModel,
    SylvesterGraphicalModel,
    ar1_factor,
    random_sparse_factor,
)
from palm_dist.errors import InputError
from palm_dist.tensor.algebra.eigen import dense
from palm_dist.tensor.long_modes import routes, spectra
from palm_dist.tensor.long_modes.passes import scan


@pytest.fixture
def make_long(monkeypatch):
    """From the call on, a mode over 30 is very long, and has several blocks of columns."""

    def apply():
        monkeypatch.setattr(routes, "LONG_MODE", 30)
        monkeypatch.setattr(spectra, "ALWAYS_DENSE", 30)
        monkeypatch.setattr(spectra, "NEVER_DENSE", 30)
        monkeypatch.setattr(scan, "WIDEST", 32)

    return apply


def draw(shape, count, kind=SylvesterGraphicalModel):
    factors = [random_sparse_factor(d, random_state=d) + 0.3 * np.eye(d) for d in shape]
    return kind.from_parameters(factors).sample(count, 0)


def assert_same_fit(ours, theirs, atol=3e-5):
    assert ours.converged_
    assert any(map(sp.issparse, ours.psi_))
    assert len(theirs.edges()) > 10
    for found, expected in zip(ours.psi_, theirs.psi_, strict=True):
        np.testing.assert_allclose(dense(found), expected, atol=atol * expected.max())


@pytest.mark.parametrize(
    ("kind", "shape", "count", "settings"),
    [
        (SylvesterGraphicalModel, (70, 90), 1, {"alpha": 0.25}),
        (SylvesterGraphicalModel, (3, 70, 4), 9, {"alpha": 0.2, "loss": "pseudolikelihood"}),
        (SylvesterGraphicalModel, (40,), 300, {"alpha": 0.12, "center": False, "penalty": "mcp"}),
        (SylvesterGraphicalModel, (6, 40), 30, {"alpha": 0.2, "solver": "palm"}),
        (KroneckerSumGraphicalModel, (70, 5), 60, {"alpha": 0.15}),
    ],
)
def test_the_optimum_is_that_of_dense_factors(make_long, kind, shape, count, settings):
    X = draw(shape, count, kind)
    expected = kind(**settings, rescale=False).fit(X)
    make_long()
    found = kind(**settings, rescale=False).fit(X)
    assert_same_fit(found, expected)
    assert found.history_["objective"].iloc[-1] == pytest.approx(
        expected.history_["objective"].iloc[-1], abs=1e-6 * X[0].size
    )
    both = found.edges().merge(expected.edges(), on=["mode", "source", "target"])
    np.testing.assert_allclose(both["stderr_x"], both["stderr_y"], rtol=0.15)
    # Each refit stops within a fraction of the noise, and the dense one is on the surrogate.
    gaps = (both["strength_x"] - both["strength_y"]).abs() / both["stderr_x"]
    assert gaps.mean() < 1 / 3
    assert gaps.max() < 1


@pytest.mark.parametrize("kind", [SylvesterGraphicalModel, KroneckerSumGraphicalModel])
@pytest.mark.parametrize(("shape", "count"), [((50, 6), 80), ((20, 50, 24), 1)])
def test_the_noise_is_that_of_dense_factors(make_long, kind, shape, count):
    factors = [ar1_factor(size) for size in shape]
    X = kind.from_parameters(factors).sample(count, 0)
    expected = kind().fit(X)
    make_long()
    found = kind().fit(X)
    np.testing.assert_allclose(found.alpha_, expected.alpha_, rtol=0.05)
    assert found.effective_samples_ == pytest.approx(expected.effective_samples_, rel=0.1)
    assert_same_fit(found, expected, atol=0.03)
    assert found.edges()["q_value"].median() < 1e-3


@pytest.mark.filterwarnings("ignore:.*smallest α tried")
@pytest.mark.parametrize("criterion", ["ebic", "cv"])
def test_a_search_finds_the_same(make_long, criterion):
    X, alphas = draw((40, 5), 60), [0.6, 0.3, 0.15]

    def search():
        model = SylvesterGraphicalModel(alpha=1.0, rescale=False)
        return AlphaSearch(model, criterion=criterion, alphas=alphas).fit(X)

    expected = search()
    make_long()
    found = search()
    assert_same_fit(found.best_estimator_, expected.best_estimator_)
    tables = (search.results_.drop(columns="residual") for search in (found, expected))
    assert_frame_equal(*tables, rtol=0.03)


def test_workers_give_the_same_fit_from_tasks_named_by_mode(make_long):
    make_long()
    X = draw((40, 35), 4)
    model = SylvesterGraphicalModel(alpha=0.25, rescale=False, tol=1e-2)
    expected = model.fit(X).edges()
    with Client(n_workers=2, threads_per_worker=1, processes=False, dashboard_address=None) as c:
        found = model.fit(X).edges()
        names = set(c.cluster.scheduler.task_prefixes)
    assert_frame_equal(found, expected)
    assert {"mode0_sweep", "mode1_sweep", "mode0_scan", "mode1_scan"} <= names


def test_a_checkpoint_resumes(make_long, tmp_path):
    make_long()
    X = draw((40, 5), 60)
    with pytest.warns(match="max_passes"):
        SylvesterGraphicalModel(checkpoint=tmp_path / "c", max_passes=2).fit(X)
    resumed = SylvesterGraphicalModel(checkpoint=tmp_path / "c").fit(X)
    whole = SylvesterGraphicalModel().fit(X)
    whole.psi_ = list(map(dense, whole.psi_))
    assert_same_fit(resumed, whole)


def test_gaps_scales_covariates_and_saving(make_long, tmp_path):
    X, generator = draw((40, 4), 100), np.random.default_rng(0)
    drive = generator.standard_normal(100)
    X = (X + drive[:, None, None]) * [1, 30, 1, 1]
    X[generator.random(X.shape) < 0.02], X[:, 7] = np.nan, 1.0
    expected = SylvesterGraphicalModel().fit(X, covariates=drive)
    make_long()
    found = SylvesterGraphicalModel().fit(X, covariates=drive)
    assert_same_fit(found, expected, atol=0.05)
    found.save(tmp_path / "model.zarr")
    loaded = palm_dist.load(tmp_path / "model.zarr")
    assert_frame_equal(loaded.edges(), found.edges())
    assert loaded.score(X[:3], covariates=drive[:3]) == found.score(X[:3], covariates=drive[:3])
    for ours, theirs in zip(loaded.pair_alphas_, found.pair_alphas_, strict=True):
        np.testing.assert_array_equal(dense(ours), dense(theirs))
    np.testing.assert_array_equal(loaded.factors()[0].to_numpy(), found.psi_[0].toarray())


@pytest.mark.parametrize("kind", [SylvesterGraphicalModel, KroneckerSumGraphicalModel])
def test_queries_are_those_of_dense_factors(make_long, kind):
    factors = [ar1_factor(4), random_sparse_factor(40, random_state=0), ar1_factor(35)]
    expected = kind.from_parameters(factors)
    X = expected.sample(2, 0)
    make_long()
    found = kind.from_parameters([sp.csr_array(factor) for factor in factors])
    assert [sp.issparse(factor) for factor in found.psi_] == [False, True, True]
    assert found.scale_ == pytest.approx(expected.scale_)
    np.testing.assert_allclose(found.score_samples(X), expected.score_samples(X), rtol=1e-6)
    vector = X[0].ravel()
    np.testing.assert_allclose(
        found.covariance_operator() @ vector, expected.covariance_operator() @ vector, atol=1e-7
    )
    for mode, past in ((0, X[:, :-1]), (1, X[:, :, :-1])):
        ours, theirs = (m.forecast(past, mode, steps=2, return_std=True) for m in (found, expected))
        np.testing.assert_allclose(ours, theirs, atol=1e-5)
    # The squared length of a whitened draw is χ², with a standard deviation of 1.3% here.
    draws = found.sample(2, 0).reshape(2, -1)
    whitened = np.vdot(draws.T, expected.precision_operator() @ draws.T) / draws.size
    assert whitened == pytest.approx(1, abs=0.05)


def test_very_long_factors_must_be_definite(make_long):
    make_long()
    with pytest.raises(InputError, match="positive definite"):
        SylvesterGraphicalModel.from_parameters([sp.csr_array(ar1_factor(40) - np.eye(40))])
