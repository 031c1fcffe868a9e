"""The searches on noise and on known graphs, and the manual's recipe for a new criterion."""

import numpy as np
import pytest
from click.testing import CliRunner

from benchmarks.battery import tensors
from palm_dist import AlphaSearch, SquareRootGraphicalModel, SylvesterGraphicalModel, load
from palm_dist.cli import main
from palm_dist.selection.criteria import CRITERIA, Criterion

SEARCHES = [{}, {"criterion": "stars", "n_subsamples": 4}, {"fdr": 0.1}]


def weak_chain(seed, n=600, p=40):
    precision = np.eye(p) - 0.15 * (np.eye(p, k=1) + np.eye(p, k=-1))
    return np.random.default_rng(seed).multivariate_normal(np.zeros(p), np.linalg.inv(precision), n)


def true_and_false(edges):
    true = int((edges["target"] - edges["source"] == 1).sum())
    return np.array([true, len(edges) - true])


@pytest.mark.filterwarnings("ignore::palm_dist.errors.SearchWarning")
@pytest.mark.parametrize("settings", SEARCHES, ids=["ebic", "stars", "fdr"])
@pytest.mark.parametrize("model", [SylvesterGraphicalModel(), SquareRootGraphicalModel("gaussian")])
def test_autocorrelated_noise_gives_next_to_no_edge(model, settings):
    X = tensors.remembering(tensors.white(0, (400, 20)), 0.9)
    assert len(AlphaSearch(model, alphas=8, **settings).fit(X).edges()) <= 2


def test_a_false_discovery_rate_buys_true_edges_at_about_that_price():
    estimator, default, found = SquareRootGraphicalModel("gaussian"), 0, 0
    for X in map(weak_chain, range(3)):
        default += true_and_false(estimator.fit(X).edges())
        search = AlphaSearch(estimator, fdr=0.1).fit(X)
        found += true_and_false(search.edges())
        larger = search.results_[search.results_["edges"] > len(search.edges()) + 1]
        assert (larger["score"] > 0.1).all()
    assert found[0] > 1.3 * default[0]
    assert found[1] <= 0.15 * found.sum()


def test_the_command_takes_a_false_discovery_rate(tmp_path):
    np.save(tmp_path / "x.npy", weak_chain(0, p=10))
    words = ["fit", "sqr", str(tmp_path / "x.npy"), "--fdr", "0.1", "-o", str(tmp_path / "m.zarr")]
    assert "A false discovery rate of 0.1 chose" in CliRunner().invoke(main, words).stderr
    assert load(tmp_path / "m.zarr").search_.fdr == 0.1


def test_an_added_criterion_is_used(monkeypatch):
    class NoHub(Criterion):
        measure = "edges lost, unless a node has three"

        def __str__(self):
            return "Avoiding hubs"

        def score(self, evidence, whole, others):
            degrees = np.bincount(whole.edges[["source", "target"]].to_numpy(int).ravel(), None, 1)
            return 1.0 if degrees.max() > 2 else -whole.size

    monkeypatch.setitem(CRITERIA, "no hub", lambda search: NoHub())
    search = AlphaSearch(SquareRootGraphicalModel("gaussian"), "no hub").fit(weak_chain(0, 4000, 8))
    assert true_and_false(search.edges()).tolist() == [7, 0]
    assert search.explanation_.startswith("Avoiding hubs chose")
