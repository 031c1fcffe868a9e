import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import parametrize_with_checks

from benchmarks.battery import tables
from palm_dist import (
    AlphaSearch,
    InputError,
    SquareRootGraphicalModel,
    SylvesterGraphicalModel,
    ar1_factor,
    datasets,
    load,
    open_source,
    random_sparse_factor,
    windows,
)
from palm_dist.errors import SearchWarning
from palm_dist.model.path import PathFit
from palm_dist.selection.criteria import CrossValidation, Evidence, ExtendedBIC, StARS
from palm_dist.tensor.data.noise import Noise
from palm_dist.tensor.dense import problem as dense_problem
from palm_dist.tensor.dense import sylvester as data
from palm_dist.tensor.solvers import surrogate
from tests.oracles import sylvester as oracle

FACTORS = {
    "chains": [ar1_factor(d) for d in (12, 16, 10)],
    "random": [random_sparse_factor(d, random_state=d) for d in (12, 16, 10)],
}


def draw(factors, n):
    return SylvesterGraphicalModel.from_parameters(factors).sample(n, 0)


@pytest.fixture(scope="module")
def small():
    return draw([ar1_factor(4), random_sparse_factor(5, random_state=0)], 30)


@pytest.fixture(params=["explicit", "passes"])
def either_product(request, monkeypatch):
    if request.param == "passes":
        monkeypatch.setattr(data, "EXPLICIT_BYTES", -1)


def graphs(edges, sizes):
    matrices = [np.zeros((size, size)) for size in sizes]
    for edge in edges.itertuples():
        matrices[edge.mode][edge.source, edge.target] = 1
    return matrices


@pytest.mark.parametrize("kind", FACTORS)
@pytest.mark.statistical
def test_ebic_is_near_the_best_of_its_path(kind, either_product):
    X = draw(FACTORS[kind], 15)
    search = AlphaSearch(SylvesterGraphicalModel()).fit(X)
    results = search.results_
    scores = [
        oracle.matthews(graphs(search.edges(i), X.shape[1:]), FACTORS[kind]) for i in results.index
    ]
    assert scores[search.best_index_] >= max(scores) - 0.05
    assert results["converged"].all()
    assert results["edges"][0] == 0 < results["edges"][1]
    assert search.n_passes_ <= 30


def test_the_path_starts_at_the_smallest_alpha_with_no_edge(small):
    search = AlphaSearch(SylvesterGraphicalModel([1.0, 0.5])).fit(small)
    np.testing.assert_allclose(
        search.best_estimator_.alpha_, search.best_alpha_ * np.array([1, 0.5])
    )
    top = search.results_["alpha"][0] * np.array([1, 0.5])
    assert len(SylvesterGraphicalModel(top).fit(small).edges()) == 0
    assert len(SylvesterGraphicalModel(0.97 * top).fit(small).edges()) > 0


@pytest.mark.parametrize(
    "settings", [{}, {"solver": "palm"}, {"loss": "pseudolikelihood"}, {"penalty": "mcp"}]
)
def test_the_best_estimator_is_a_full_fit(small, settings):
    estimator = SylvesterGraphicalModel(**settings)
    best = AlphaSearch(estimator, n_edges=6).fit(small).best_estimator_
    assert oracle.residual(best, small) <= 1.05e-6
    assert best.get_params() == estimator.get_params() | {"alpha": best.alpha}
    for again, found in zip(clone(best).fit(small).psi_, best.psi_, strict=True):
        np.testing.assert_allclose(again, found, atol=1e-4)
    assert not hasattr(estimator, "psi_")


def test_ebic_scores_are_those_of_dense_refits(small, either_product, monkeypatch):
    monkeypatch.setattr(Noise, "inflation", inflation := np.array([1.0, 2.5]))
    search = AlphaSearch(SylvesterGraphicalModel(1.0), alphas=[0.6, 0.3, 0.1, 0.01]).fit(small)
    covariance = oracle.standardise(small)[0]
    for index, score in search.results_["score"].items():
        support = graphs(search.edges(index), (4, 5))
        loss = oracle.optimum(covariance, (4, 5), [0, 0], "likelihood", support)[1]
        cost = inflation @ [
            s.sum() * (np.log(29 * 20 / len(s)) + 2 * np.log(len(s))) for s in support
        ]
        assert score == pytest.approx(2 * 29 * loss + cost, abs=0.2)


def test_cross_validation_scores_are_those_of_separate_fits(small, either_product):
    alphas = [0.4, 0.04, 1e-4]
    search = AlphaSearch(SylvesterGraphicalModel(1.0), "cv", cv=3, alphas=alphas).fit(small)
    for alpha, score in zip(alphas, search.results_["score"], strict=True):
        folds = np.arange(30).reshape(3, 10)
        fits = [SylvesterGraphicalModel(alpha).fit(np.delete(small, fold, 0)) for fold in folds]
        held_out = [fit.score(small[fold]) for fit, fold in zip(fits, folds, strict=True)]
        assert score == pytest.approx(-np.mean(held_out) - 10 * np.log(2 * np.pi), abs=0.03)


@given(st.integers(60, 200), st.integers(1, 8), st.integers(1, 5), st.integers(2, 5))
def test_no_training_window_shares_a_step_with_a_test_window(steps, length, stride, folds):
    source = windows(np.arange(steps), length, stride)
    values, tested = np.asarray(source), []
    for split in CrossValidation(folds).splits(source):
        train, test = (rows.within(0, len(source)) for rows in split)
        assert not np.intersect1d(values[train], values[test]).size
        tested.extend(test)
    assert tested == list(range(len(source)))


@pytest.mark.parametrize(("n", "size"), [(50, 40), (900, 300), (10**6, 10**4)])
def test_subsamples_have_the_size_that_stars_prescribes(n, size):
    splits = StARS(3, 0.05, 1.0, 0).splits(open_source(np.zeros((n, 1))))
    assert [split.train.size for split in splits] == [size] * 3
    assert len({tuple(split.train.starts) for split in splits}) == 3


def test_stars_gives_each_edge_a_stability_that_is_saved(tmp_path):
    X = draw(FACTORS["chains"][:2], 40)
    search = AlphaSearch(SylvesterGraphicalModel(), "stars", n_subsamples=8, alphas=8).fit(X)
    edges = search.edges()
    is_true = edges["target"] - edges["source"] == 1
    assert is_true.sum() == 26
    assert edges["stability"][is_true].min() == 1 > edges["stability"][~is_true].mean()
    assert search.results_["score"][search.best_index_] <= 0.05
    search.best_estimator_.save(tmp_path / "model.zarr")
    pd.testing.assert_frame_equal(load(tmp_path / "model.zarr").edges(), edges)
    assert "stability" not in search.best_estimator_.fit(X).edges()


@pytest.mark.parametrize("wanted", [7, 150])
def test_asking_for_so_many_edges(wanted):
    search = AlphaSearch(SylvesterGraphicalModel(), n_edges=wanted).fit(draw(FACTORS["random"], 15))
    assert len(search.edges()) == pytest.approx(wanted, rel=0.02, abs=2)


def test_the_grid_extends_until_the_best_is_inside():
    search = AlphaSearch(SylvesterGraphicalModel(), "cv", alphas=5).fit(draw(FACTORS["random"], 15))
    assert 5 <= search.best_index_ < len(search.results_) - 1


def test_an_empty_graph_is_explained():
    noise = np.random.default_rng(0).standard_normal((30, 8, 9))
    with pytest.warns(SearchWarning, match="graph is empty.*noise alone"):
        assert AlphaSearch(SylvesterGraphicalModel()).fit(noise).edges().empty


def test_one_failure_does_not_lose_the_path(small, monkeypatch):
    honest = surrogate.next_round

    def fragile(objective, *arguments):
        if objective.alphas[0] == 0.3:
            raise np.linalg.LinAlgError("Eigenvalues did not converge")
        return honest(objective, *arguments)

    monkeypatch.setattr(surrogate, "next_round", fragile)
    search = AlphaSearch(SylvesterGraphicalModel(1.0), alphas=[0.6, 0.3, 0.1, 0.001])
    with pytest.warns(ConvergenceWarning, match="1 of 4 values"):
        search.fit(small)
    assert list(search.results_["converged"]) == [True, False, True, True]
    assert "Eigenvalues" in search.results_["error"][1]
    assert search.best_alpha_ == 0.1


def test_little_memory_gives_the_same_path(small, monkeypatch):
    roomy = AlphaSearch(SylvesterGraphicalModel(), "cv", alphas=6).fit(small).results_
    monkeypatch.setattr(dense_problem, "RUN_BYTES", 20 * 8 * 41 * 4)
    tight = AlphaSearch(SylvesterGraphicalModel(), "cv", alphas=6).fit(small).results_
    np.testing.assert_allclose(tight["score"], roomy["score"], atol=0.03)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"criterion": "aic"}, "criterion must"),
        ({"criterion": "cv", "n_edges": 3}, "not both"),
        ({"criterion": "cv", "cv": 40}, "too few"),
        ({"alphas": [0.1, -1]}, "alphas"),
        ({"estimator": SylvesterGraphicalModel([0.1, 0])}, "ratios"),
        ({"gamma": 2}, "gamma"),
        ({"fdr": 0}, "fdr must"),
        ({"fdr": 0.1, "criterion": "cv"}, "by itself"),
        ({"fdr": 0.1, "n_edges": 3}, "by itself"),
        ({"estimator": SylvesterGraphicalModel(checkpoint="folder")}, "checkpoint"),
    ],
)
def test_bad_settings_are_named(small, settings, message):
    with pytest.raises(InputError, match=message):
        AlphaSearch(**{"estimator": SylvesterGraphicalModel()} | settings).fit(small)


@pytest.mark.filterwarnings("ignore::palm_dist.errors.SearchWarning")
def test_two_samples_of_noise_give_hardly_an_edge():
    noises = (np.random.default_rng(seed).standard_normal((2, 30, 30)) for seed in range(3))
    assert sum(len(AlphaSearch(SylvesterGraphicalModel()).fit(x).edges()) for x in noises) <= 3


@pytest.mark.filterwarnings("ignore::palm_dist.errors.SearchWarning")
def test_unconverged_fits_are_not_taken_for_independence():
    search = AlphaSearch(SquareRootGraphicalModel("exponential", cycles=["weekly"], max_passes=1))
    with pytest.warns(ConvergenceWarning, match="could not be scored"):
        search.fit(datasets.airport_delays())
    assert "independent" not in search.explanation_


def test_the_table_counts_the_edges_of_the_model_that_is_returned():
    search = AlphaSearch(SquareRootGraphicalModel("exponential")).fit(datasets.airport_delays())
    assert search.results_["edges"][search.best_index_] == len(search.edges())
    with pytest.raises(InputError, match="no row 99"):
        search.edges(99)


def test_stars_passes_the_alpha_at_which_a_small_graphs_edges_all_enter():
    X = np.random.default_rng(0).multivariate_normal(
        np.zeros(12), np.linalg.inv(ar1_factor(12)), 300
    )
    edges = AlphaSearch(SquareRootGraphicalModel("gaussian"), "stars").fit(X).edges()
    assert (edges["target"] - edges["source"] == 1).sum() == 11
    assert len(edges) <= 16


@pytest.mark.statistical
def test_refits_converge_on_sparse_graphs_of_smooth_data(shared_data, monkeypatch):
    monkeypatch.setattr(Noise, "inflation", np.ones(2))
    plain = SylvesterGraphicalModel([0.3258321, 0.55], cycles=False, rescale=False)  # α's ratios
    search = AlphaSearch(plain, alphas=[0.701, 0.55]).fit(shared_data / "eeg.zarr")
    np.testing.assert_allclose(search.results_["score"], [-2.15306e6, -3.06393e6], rtol=1e-4)


@pytest.mark.parametrize(("above_noise", "best"), [(0, 0), (2, 1), (3, 2)])
def test_ebic_doubts_only_the_graphs_below_the_defaults_levels(above_noise, best):
    edges = pd.DataFrame({"mode": 0, "source": 0, "target": [1, 2], "p_value": 0.5})
    fits = [PathFit(edges[:count]) for count in range(3)]
    evidence = Evidence(open_source(np.eye(9, 3)), np.ones(1), above_noise)
    assert ExtendedBIC(0.5).choose(evidence, np.array([0.0, -1, -2]), fits) == best


@pytest.mark.parametrize("name", ["twelve rows of yes or no", "undated, a tide"])
def test_ebic_takes_no_graph_that_is_mostly_chance(name):
    with warnings.catch_warnings(action="ignore"):
        assert len(tables.SYNTHETIC_NULLS[name](0).fit(search=AlphaSearch).edges()) <= 1


@parametrize_with_checks(
    [
        AlphaSearch(estimator, alphas=2)
        for estimator in (SquareRootGraphicalModel("gaussian"), SylvesterGraphicalModel())
    ]
)
@pytest.mark.filterwarnings("ignore::palm_dist.SearchWarning")
def test_scikit_learns_conventions(estimator, check):
    check(estimator)


def test_stars_does_not_descend_to_where_subsamples_of_a_long_table_are_dense():
    X = np.random.default_rng(0).standard_normal((20_000, 60))
    X[:, 1::2] += 0.5 * X[:, ::2]
    search = AlphaSearch(SquareRootGraphicalModel("gaussian"), "stars", n_subsamples=6).fit(X)
    assert len(search.edges()) == 30
    assert search.results_["score"].max() < 0.25  # at half the default α it is 0.41
