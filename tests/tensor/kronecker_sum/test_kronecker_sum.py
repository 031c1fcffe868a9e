import numpy as np
import pytest
import scipy.stats
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.covariance import graphical_lasso
from sklearn.exceptions import ConvergenceWarning

from benchmarks.battery import tensors as battery
from palm_dist import (
    AlphaSearch,
    InputError,
    KroneckerSumGraphicalModel,
    SylvesterGraphicalModel,
    load,
)
from palm_dist.cli import main
from palm_dist.engine import slabs
from palm_dist.tensor.dense import kronecker_sum as data
from tests.oracles import sylvester as oracle


def simulated(shape, n, seed=0, model=KroneckerSumGraphicalModel):
    factors = battery.random_factors(shape, seed)
    return factors, model.from_parameters(factors).sample(n, seed)


@settings(max_examples=15)
@given(
    shape=st.lists(st.integers(2, 6), min_size=1, max_size=3),
    n=st.sampled_from([8, 45]),
    alpha=st.sampled_from(["auto", 0.02, 0.3]),
    penalty=st.sampled_from(["l1", "mcp"]),
    is_smooth=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_a_fit_meets_the_dense_optimality_conditions(shape, n, alpha, penalty, is_smooth, seed):
    X = battery.white(seed, (n, *shape))
    X = X.cumsum(1).cumsum(-1) if is_smooth else X
    model = KroneckerSumGraphicalModel(alpha, penalty=penalty, rescale=False).fit(X)
    covariance, scale = oracle.standardise(X)
    factors = [factor * scale**2 for factor in model.psi_]
    excess = covariance - np.linalg.inv(oracle.kronecker_sum(factors))
    gradients = oracle.partial_traces(excess, shape)
    assert oracle.smallest_subgradient(model, factors, gradients) <= 1.05e-6
    assert model.n_passes_ <= 2


def test_one_mode_is_the_graphical_lasso():
    X = simulated((7,), 60)[1]
    covariance, scale = oracle.standardise(X)
    wanted = graphical_lasso(covariance, 0.1, tol=1e-10, enet_tol=1e-12)[1]
    found = KroneckerSumGraphicalModel(0.1, rescale=False).fit(X).psi_[0]
    np.testing.assert_allclose(found * scale**2, wanted, atol=1e-4)


def test_scores_samples_and_operators_are_the_dense_gaussians():
    factors, X = simulated((3, 4), 20_000)
    model, precision = (
        KroneckerSumGraphicalModel.from_parameters(factors),
        oracle.kronecker_sum(factors),
    )
    flat, covariance = X.reshape(len(X), -1), np.linalg.inv(precision)
    wanted = scipy.stats.multivariate_normal(cov=covariance).logpdf(flat[:5])
    np.testing.assert_allclose(model.score_samples(X[:5]), wanted)
    np.testing.assert_allclose(np.cov(flat.T), covariance, atol=0.02)
    np.testing.assert_allclose(model.precision_operator() @ np.eye(12), precision, atol=1e-12)
    np.testing.assert_allclose(model.covariance_operator() @ np.eye(12), covariance, atol=1e-12)
    gain = covariance[8:, :8] @ np.linalg.inv(covariance[:8, :8])
    np.testing.assert_allclose(model.forecast(X[:5, :2]), flat[:5, :8] @ gain.T, atol=1e-12)
    with pytest.raises(InputError, match="positive definite"):
        KroneckerSumGraphicalModel.from_parameters([[[1, 2], [2, 1]]])


def test_the_default_finds_the_graph_in_one_pass():
    factors, X = simulated((32, 32, 32), 130)
    model = KroneckerSumGraphicalModel().fit(X)
    assert oracle.matthews(model.psi_, factors) >= 0.98
    assert model.n_passes_ == 1
    assert model.effective_samples_ == pytest.approx(130, rel=0.2)
    assert oracle.coverage(model, factors) >= 0.8
    in_double = KroneckerSumGraphicalModel(tol=0.9e-6).fit(X)
    np.testing.assert_allclose(model.psi_, in_double.psi_, atol=1e-5)


def test_a_second_pass_measures_the_same_noise(monkeypatch):
    monkeypatch.setattr(slabs, "SMALLEST_SLAB", 1)
    X = battery.remembering(simulated((5, 6), 90)[1], 0.7) + 1e3
    once = KroneckerSumGraphicalModel().fit(X)
    monkeypatch.setattr(data, "BATCH_BYTES", 0)
    twice = KroneckerSumGraphicalModel().fit(X)
    assert (once.n_passes_, twice.n_passes_) == (1, 2)
    np.testing.assert_allclose(once.pair_alphas_[1], twice.pair_alphas_[1], rtol=1e-4)


@pytest.mark.parametrize("name", ["AR(1), ρ = 0.9", "a t(3) scale per sample", "a shared season"])
def test_data_with_no_true_edge_give_hardly_any(name):
    assert len(KroneckerSumGraphicalModel().fit(battery.NULLS[name](0)).edges()) <= 2


@pytest.mark.parametrize("criterion", ["ebic", "cv"])
def test_a_search_scores_by_the_likelihood(criterion):
    factors, X = simulated((6, 8), 400)
    search = AlphaSearch(KroneckerSumGraphicalModel(), criterion, alphas=6).fit(X)
    best = search.best_estimator_
    if criterion == "ebic":
        assert oracle.matthews(best.psi_, factors) >= 0.9
    else:
        loss = search.results_["score"][search.best_index_] + 24 * np.log(2 * np.pi)
        assert loss == pytest.approx(-best.score(X), abs=0.4)


def test_the_held_out_score_tells_the_two_models_apart():
    models = [KroneckerSumGraphicalModel, SylvesterGraphicalModel]
    for truth in models:
        X = simulated((8, 8), 1500, model=truth)[1]
        assert max(models, key=lambda model: model().fit(X[:1000]).score(X[1000:])) is truth


def test_too_few_samples_for_no_penalty_are_named():
    with pytest.warns(ConvergenceWarning, match="exact linear dependence"):
        KroneckerSumGraphicalModel(0.0).fit(battery.white(0, (4, 9)))


def test_the_command_fits_saves_and_samples(tmp_path):
    X = simulated((4, 5), 200)[1]
    np.save(tmp_path / "x.npy", X)
    model, drawn = str(tmp_path / "model.zarr"), str(tmp_path / "drawn.npy")
    fit = ["fit", "kronecker-sum", str(tmp_path / "x.npy"), "-o", model]
    for command in (fit, ["sample", model, "-n", "3", "--seed", "0", "-o", drawn]):
        assert CliRunner().invoke(main, command).exit_code == 0
    wanted = KroneckerSumGraphicalModel().fit(X)
    assert load(model).edges().equals(wanted.edges())
    np.testing.assert_array_equal(np.load(drawn), wanted.sample(3, 0))
