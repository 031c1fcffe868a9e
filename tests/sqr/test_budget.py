"""No query does more Gibbs sampling than its budget, however slowly the chains mix."""

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

from palm_dist import GeneralizedRootGraphicalModel, SquareRootGraphicalModel
from palm_dist.sqr.distribution import budget, log_partition
from palm_dist.sqr.queries import square_root
from tests.oracles.sqr import correlated_table, ring

given = SquareRootGraphicalModel.from_parameters
SWEEPS = 20_000


@pytest.fixture(autouse=True)
def small_budget(monkeypatch):
    monkeypatch.setattr(budget, "MOST_SWEEPS", SWEEPS)
    for module in (log_partition, square_root):
        monkeypatch.setattr(module, "FIRST_UPDATES", 1)


def two_modes():
    phi = 1.5 * (1 - np.eye(10))
    return given(phi, -phi.sum(axis=1), "bernoulli")


def test_chains_that_never_mix_stop_and_name_the_copula(sweeps):
    with pytest.warns(ConvergenceWarning, match="did not mix.*copula"):
        rows = two_modes().sample(1000, 0)
    assert len(rows) == 1000
    assert sum(sweeps) < 4 * SWEEPS


def test_a_wide_joint_gets_fewer_sweeps(sweeps, monkeypatch):
    monkeypatch.setattr(budget, "MOST_UPDATES", 2000 * 4000)
    with pytest.warns(ConvergenceWarning, match="copula"):
        given(ring(2000, 1, 0.999), np.zeros(2000), "gaussian").sample(2, 0)
    assert sum(sweeps) < 4 * 4000


def test_rows_that_are_closer_than_the_pilot_asked_are_announced(monkeypatch):
    model, slow = two_modes(), square_root.Mixing(1.0, 100.0, 10)
    monkeypatch.setattr(model.distribution_, "mixing", lambda *_: slow)
    model.sample(100, 0)
    with pytest.warns(ConvergenceWarning, match="100 sweeps apart, and will be 20"):
        model.sample(1000, 0)


def test_annealing_stops_and_names_the_copula(sweeps):
    with pytest.warns(ConvergenceWarning, match="pinned down.*copula"):
        given(ring(30, 2, 0.999), np.zeros(30), "exponential").score(np.ones((1, 30)))
    assert sum(sweeps) < 2 * SWEEPS


def test_a_generalized_root_model_has_the_same_budget():
    model = GeneralizedRootGraphicalModel.from_parameters(
        ring(30, 2, 0.99), np.zeros(30), "exponential", interactions={(0, 1, 2): -0.1}
    )
    with pytest.warns(ConvergenceWarning, match=f"after {SWEEPS // 512} annealing steps"):
        model.score(np.ones((1, 30)))


@pytest.mark.filterwarnings("ignore:The log-partition could not")
def test_the_designs_of_a_model_with_covariates_share_one_budget(sweeps):
    X, covariate = correlated_table("poisson", 300, 4), np.random.default_rng(0).random(300)
    model = SquareRootGraphicalModel("poisson", refit=False).fit(X, covariates=covariate)
    assert np.isfinite(model.score(X, covariates=covariate))
    assert sum(sweeps) < 3 * SWEEPS
