"""The refitted joint, against enumeration and dense matrices."""

import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.exceptions import ConvergenceWarning

from palm_dist import SquareRootGraphicalModel, load
from palm_dist.sqr.distribution import budget
from palm_dist.sqr.refit import gaussian, pending, stochastic
from tests.oracles import sqr as oracle
from tests.oracles.sqr import ring

given = SquareRootGraphicalModel.from_parameters


def test_the_joint_has_the_datas_moments_on_the_edges_and_no_other_edge(family):
    phi = np.array([[0, 0.45, 0], [0.45, 0, -0.45], [0, -0.45, 0]])
    phi += {"poisson": 0.2, "bernoulli": 0.0}.get(family, -1.0) * np.eye(3)
    X = given(phi, np.zeros(3), family).sample(3000, 0)
    model = SquareRootGraphicalModel(family, 0.13).fit(X)
    refitted, theta = model.joint_parameters()
    np.testing.assert_array_equal(refitted != 0, phi != 0)
    states, masses, _ = oracle.joint_table(family, refitted, theta)
    z = oracle.root(family, X * 1.0)
    u = (states - z.mean(axis=0)) / z.std(axis=0)
    np.testing.assert_allclose(masses @ u, 0, atol=0.04)
    np.testing.assert_allclose((u.T * masses @ u)[phi != 0], np.corrcoef(z.T)[phi != 0], atol=0.05)
    plain = SquareRootGraphicalModel(family, 0.13, refit=False).fit(X)
    np.testing.assert_array_equal(plain.joint_parameters()[0], model.phi_)
    assert model.score(X) > plain.score(X) + 0.005


def test_covariance_selection_is_exact_and_is_sampled_exactly():
    X = 3 + 2 * given(ring(20, 2, 0.97), np.zeros(20), "gaussian").sample(5000, 0)
    model = SquareRootGraphicalModel("gaussian", 0.1).fit(X)
    phi, theta = model.joint_parameters()
    covariance, chosen = np.linalg.inv(-2 * phi), model.phi_ != 0
    np.testing.assert_allclose(covariance[chosen], np.cov(X.T, ddof=0)[chosen], rtol=5e-3)
    np.testing.assert_allclose(covariance @ theta, X.mean(axis=0))
    rows = model.sample(20_000, 0)
    np.testing.assert_allclose(np.cov(rows.T), covariance, atol=0.04 * covariance.max())
    np.testing.assert_allclose(rows.mean(axis=0), X.mean(axis=0), atol=0.2)


def test_a_component_too_large_to_refit_loses_its_weakest_edge(monkeypatch):
    monkeypatch.setattr(gaussian, "LARGEST_GROUP", 3)
    phi = np.diag([0.4, 0.4, 0.15, 0.4, 0.4], 1)
    X = given(phi + phi.T - np.eye(6), np.zeros(6), "gaussian").sample(4000, 0)
    model = SquareRootGraphicalModel("gaussian").fit(X)
    assert list(model.joint_parameters()[0].diagonal(1) != 0) == [True, True, False, True, True]
    assert len(model.edges()) == 5


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_the_refit_keeps_the_covariates_effects(family):
    rng = np.random.default_rng(0)
    group = (rng.random(3000) < 0.3).astype(int)
    X = rng.poisson(np.outer(1 + group, [3, 3, 1])) + rng.poisson(2, (3000, 1)) * [1, 1, 0]
    model = SquareRootGraphicalModel(family, 0.2).fit(X, covariates=group)
    for level in (0, 1):
        rows = model.sample(2000, 0, covariates=[level])
        np.testing.assert_allclose(rows.mean(axis=0), X[group == level].mean(axis=0), rtol=0.08)
    assert np.corrcoef(rows.T)[0, 1] == pytest.approx(np.corrcoef(X[group == 1].T)[0, 1], abs=0.1)


@pytest.mark.usefixtures("short_chains")
def test_the_refit_waits_until_it_is_needed_and_is_saved(tmp_path, monkeypatch):
    model = SquareRootGraphicalModel("poisson").fit(oracle.correlated_table("poisson", 300, 3))
    model.save(tmp_path / "before.zarr")
    assert model._parameters.refit.result is None
    rows = model.sample(5, 0)
    np.testing.assert_array_equal(load(tmp_path / "before.zarr").sample(5, 0), rows)
    model.save(tmp_path / "after.zarr")
    monkeypatch.setattr(pending, "refit_by_chains", None)
    np.testing.assert_array_equal(load(tmp_path / "after.zarr").sample(5, 0), rows)


def rare_bursts(n, groups):
    rng = np.random.default_rng(0)
    return rng.poisson(0.005 + 0.7 * np.repeat(rng.random((n, groups)) < 0.01, 5, axis=1))


def test_a_row_of_zeros_is_no_trap_among_rare_counts():
    X = rare_bursts(5000, 2)
    refitted, plain = (SquareRootGraphicalModel("poisson", refit=r).fit(X) for r in (True, False))
    assert refitted.score(X) > plain.score(X) + 0.002


def test_a_refit_stops_short_of_a_mode_that_only_bursts_lead_to():
    rng = np.random.default_rng(0)
    X = rng.poisson(0.2 * (rng.random((1500, 1)) < 0.2) * rng.gamma(0.15, 1 / 0.15, (1500, 40)))
    rows = SquareRootGraphicalModel("poisson", alpha=0.02, depth=False).fit(X).sample(200, 0)
    assert rows.mean() == pytest.approx(X.mean(), rel=0.3)  # it was 74 times as large


def test_a_joint_too_wide_for_chains_keeps_its_weights(monkeypatch):
    monkeypatch.setattr(stochastic, "MOST_LINKED", 2)
    model = SquareRootGraphicalModel("poisson").fit(oracle.correlated_table("poisson", 300, 3))
    np.testing.assert_array_equal(model.joint_parameters()[0], model.phi_)
    assert "no refit" in model.notes_[-1]


def test_gaps_get_their_conditional_means(family):
    model = given(ring(5, 1, 0.6) * (1 - np.eye(5) * (family == "bernoulli")), np.ones(5), family)
    X = model.sample(40, 0) * 1.0
    holed = X.copy()
    holed[:, [1, 3]] = np.nan
    filled = model.impute(holed)
    np.testing.assert_array_equal(filled[:, ::2], X[:, ::2])
    np.testing.assert_allclose(filled[:, 3], model.conditional(X, 3).mean())
    np.testing.assert_allclose(model.impute(sp.csr_array(holed)).toarray(), filled)
    covered = model.check(model.sample(2000, 1)).query("statistic == 'coverage'").data
    np.testing.assert_allclose(covered, 0.9, atol=0.03)


def test_neighbouring_gaussian_gaps_are_filled_together():
    phi, x = ring(6, 1), np.array([1.0, np.nan, np.nan, np.nan, -2.0, 0.5])
    gaps = np.isnan(x)
    exact = -np.linalg.solve(phi[gaps][:, gaps], phi[gaps][:, ~gaps] @ x[~gaps])
    filled = given(phi, np.zeros(6), "gaussian").impute(x[None])[0]
    np.testing.assert_allclose(filled[gaps], exact, atol=0.01)


def test_a_long_pilot_is_announced_before_it_starts(monkeypatch):
    monkeypatch.setattr(budget, "MOST_UPDATES", 2e5)
    with pytest.raises(ConvergenceWarning, match=r"may take minutes.*copula"):
        given(ring(10, 1, 0.99), np.zeros(10), "gaussian").mixing()


def test_a_refit_that_will_be_slow_says_so_before_it_starts(monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.poisson(300 * rng.lognormal(0, 0.5, (200, 1)), (200, 2))
    with pytest.warns(UserWarning, match="too spread out"):
        model = SquareRootGraphicalModel("poisson", stabilize=False).fit(X)
    monkeypatch.setattr("palm_dist.sqr.refit.pending.refit_by_chains", lambda _, joint, *__: joint)
    with pytest.warns(UserWarning, match="may take minutes"):
        model.joint_parameters()


def test_a_joint_that_traps_chains_whatever_its_edges_is_left_at_once(shared_data, sweeps):
    X = pd.read_csv(shared_data / "amgut.csv").select_dtypes("number").to_numpy()
    with warnings.catch_warnings(action="ignore"):
        model = SquareRootGraphicalModel("poisson").fit(X[np.arange(len(X)) % 4 > 0])
    with pytest.warns(UserWarning, match="copula family needs no chains") as caught:
        np.testing.assert_array_equal(model.joint_parameters()[0], model.phi_)
    assert "cannot be refitted" in str(caught[-1].message)
    assert sum(sweeps) < budget.MOST_SWEEPS / 50
