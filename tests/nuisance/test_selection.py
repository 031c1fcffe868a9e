"""Through the estimators: what is taken out in time, and that no other setting changes it."""

import numpy as np
import pytest
from sklearn.base import clone

from benchmarks.battery import untuned
from palm_dist import AlphaSearch, SquareRootGraphicalModel, SylvesterGraphicalModel

CHAIN = {(j, j + 1) for j in range(9)}


def chain_in_a_cycle(n, seed=0):
    rng = np.random.default_rng(seed)
    precision = np.eye(10) - 0.3 * (np.eye(10, k=1) + np.eye(10, k=-1))
    X = rng.multivariate_normal(np.zeros(10), np.linalg.inv(precision), n)
    return X + 2 * np.sin(2 * np.pi * np.arange(n) / 17)[:, None] * rng.uniform(0.5, 1, 10)


def pairs(model):
    return {tuple(sorted(pair)) for pair in model.edges()[["source", "target"]].to_numpy().tolist()}


@pytest.mark.parametrize(("n", "max_passes"), [(2000, 50), (2000, 49), (65536, 200), (65537, 200)])
def test_neither_rows_nor_passes_choose_the_model(n, max_passes):
    model = SquareRootGraphicalModel(max_passes=max_passes).fit(chain_in_a_cycle(n))
    assert model.cycles_ == ["17:1"]
    assert pairs(model) == CHAIN


@pytest.mark.parametrize("kind", [SquareRootGraphicalModel, SylvesterGraphicalModel])
def test_the_clone_of_a_searchs_best_model_refits_to_it(kind):
    X = chain_in_a_cycle(2000)
    best = AlphaSearch(kind()).fit(X).best_estimator_
    assert pairs(clone(best).fit(X)) == pairs(best) >= CHAIN


@pytest.mark.parametrize("kind", [SquareRootGraphicalModel, SylvesterGraphicalModel])
def test_the_chosen_terms_can_be_given(kind):
    X = chain_in_a_cycle(1000) + 3 * np.linspace(0, 1, 1000)[:, None] ** 3
    chosen = kind().fit(X)
    assert {term.partition(":")[0] for term in chosen.cycles_} == {"17", "trend"}
    given = kind(cycles=chosen.cycles_).fit(X)
    np.testing.assert_allclose(given.edges().weight, chosen.edges().weight, rtol=1e-4)


@pytest.mark.parametrize("rho", [0, 0.5, 0.95])
def test_autocorrelation_is_no_term(rho):
    X = untuned.autoregressive(np.random.default_rng(0), 1000, 12, rho)
    assert SquareRootGraphicalModel().fit(X).cycles_ == []


@pytest.mark.parametrize("step", [None, "h"])
@pytest.mark.parametrize(
    "cause",
    [untuned.sawtooth(37), untuned.pulse(24), untuned.rush_hours, untuned.hump],
    ids=["sawtooth", "pulse", "rush hours", "hump"],
)
def test_a_shared_cause_in_time_makes_no_edges(cause, step):
    rng = np.random.default_rng(100)
    assert len(untuned.table(rng, cause, step).fit().edges()) <= 1
    assert len(SylvesterGraphicalModel().fit(untuned.tensor(rng, cause, step)).edges()) <= 1
