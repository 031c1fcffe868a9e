"""Each node's optimum, against oracles that share no code with the solver."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Lasso, LogisticRegression

from palm_dist import SquareRootGraphicalModel
from palm_dist.penalties import PENALTIES
from palm_dist.sqr.design.matrix import SparseDesign, standardised
from palm_dist.sqr.families import FAMILIES
from palm_dist.sqr.solver import prox_newton
from palm_dist.sqr.solver.problem import Problem, Regressions, unscreened
from palm_dist.sqr.table.margins import Margins
from palm_dist.sqr.table.rows import Rows
from tests.oracles import sqr as oracle


@pytest.mark.parametrize("standardize", [True, False])
def test_node_optima_match_the_oracle(family, standardize):
    X = oracle.correlated_table(family, 150, 5)
    model = SquareRootGraphicalModel(family, 0.06, standardize=standardize, tol=1e-9).fit(X)
    spread = oracle.root(family, X).std(axis=0)
    for s in (0, 3):
        weights = 0.06 * (2 * spread[s] * spread if standardize else 1)
        row, theta = oracle.node_optimum(family, X, s, weights)
        np.testing.assert_allclose(model.node_phi_[s], row, atol=2e-5)
        assert model.node_theta_[s] == pytest.approx(theta, abs=1e-4)
    assert np.count_nonzero(model.node_phi_) > 5


def test_gaussian_nodes_are_lassos():
    X = oracle.correlated_table("gaussian", 80, 30) * np.arange(1, 31) + 50
    model = SquareRootGraphicalModel("gaussian", 0.12, tol=1e-10).fit(X)
    spread = X.std(axis=0)
    for s in (0, 11):
        # Given the variance, the penalty on Φ is a lasso penalty of α σ_s on standardised columns.
        lasso = Lasso(0.12 * spread[s], tol=1e-13).fit(np.delete(X / spread, s, 1), X[:, s])
        slopes = np.delete(model.node_phi_[s] * spread, s) / -model.node_phi_[s, s]
        np.testing.assert_allclose(slopes, lasso.coef_, atol=1e-7)


def test_bernoulli_nodes_are_logistic_regressions():
    X = oracle.correlated_table("bernoulli", 300, 8)
    model = SquareRootGraphicalModel("bernoulli", 0.05, standardize=False, tol=1e-10).fit(X)
    logistic = LogisticRegression(
        C=2 / (0.05 * 300), l1_ratio=1, solver="saga", tol=1e-11, max_iter=10_000, random_state=0
    ).fit(X[:, 1:], X[:, 0])
    np.testing.assert_allclose(2 * model.node_phi_[0, 1:], logistic.coef_[0], atol=1e-6)
    assert model.node_theta_[0] == pytest.approx(logistic.intercept_[0], abs=1e-6)
    assert not model.node_phi_.diagonal().any()


@given(
    st.sampled_from(list(FAMILIES)),
    st.sampled_from(list(PENALTIES)),
    st.floats(0.02, 0.4),
    st.integers(0, 1000),
)
def test_fits_stop_on_the_true_residual(family, penalty, alpha, seed):
    X = oracle.correlated_table(family, 250, 18, seed)
    model = SquareRootGraphicalModel(family, alpha, penalty=penalty).fit(X)
    assert oracle.optimality_residual(family, X, model, PENALTIES[penalty].slope) < 1.1e-6


def test_sparse_counts_stop_on_the_true_residual():
    rng = np.random.default_rng(0)
    X = rng.poisson(0.03 * rng.gamma(0.3, 3, (1500, 8))[:, np.arange(40) % 8])
    X[:, 0] = X[:, 0] > 0
    model = SquareRootGraphicalModel("poisson", alpha=0.04).fit(sp.csr_array(X))
    assert oracle.optimality_residual("poisson", X, model) < 1.1e-6


@pytest.mark.parametrize("layout", [np.array, sp.csr_array])
def test_derivatives_match_finite_differences(family, layout):
    X = oracle.correlated_table(family, 300, 5) * (np.random.default_rng(1).random((300, 5)) < 0.4)
    problem = Problem(FAMILIES[family], Margins.of(oracle.root(family, X)), 1e-11)
    rows, free = standardised(problem, Rows(layout(X), np.empty((300, 0)))), np.array([3])
    assert isinstance(rows, SparseDesign) or layout is np.array
    point = np.array([0.2, -0.3 * FAMILIES[family].curved, 0.25, 0.0, -0.1])

    def evaluate(values):
        block = Regressions(np.array([1]), np.array([[0, 4, 2]]), values[None])
        return rows.evaluate(block, free, True)

    found, scan = evaluate(point)
    np.testing.assert_allclose(
        scan(np.array([0]), unscreened)[0][0, [0, 4, 2]], found.gradient[0, 2:], atol=1e-12
    )
    for k in range(5) if FAMILIES[family].curved else (0, 2, 3, 4):
        above, below = (evaluate(point + h * np.eye(5)[k])[0] for h in (1e-5, -1e-5))
        assert (above.loss - below.loss) / 2e-5 == pytest.approx(found.gradient[0, k], abs=1e-7)
        column = (above.gradient - below.gradient)[0, k:] / 2e-5
        np.testing.assert_allclose(found.hessians.reshape(5, 5)[k:, k], column, atol=1e-6)


@pytest.mark.parametrize("penalty", ["scad", "mcp"])
def test_concave_penalties_halve_the_error(penalty):
    phi = -np.eye(12) + 0.35 * (np.eye(12, k=1) + np.eye(12, k=-1))
    X = np.random.default_rng(0).multivariate_normal(np.zeros(12), np.linalg.inv(-2 * phi), 3000)
    l1, concave = (SquareRootGraphicalModel("gaussian", penalty=p).fit(X) for p in ("l1", penalty))
    assert np.linalg.norm(concave.phi_ - phi) < 0.5 * np.linalg.norm(l1.phi_ - phi)


def test_nodes_that_wait_for_memory_reach_the_same_optimum(monkeypatch):
    X = oracle.correlated_table("poisson", 200, 12)
    together = SquareRootGraphicalModel("poisson", alpha=0.03).fit(X)
    monkeypatch.setattr(prox_newton, "HESSIAN_ENTRIES", 150)
    in_turn = SquareRootGraphicalModel("poisson", alpha=0.03).fit(X)
    np.testing.assert_allclose(in_turn.node_phi_, together.node_phi_, atol=1e-9)


def test_an_unfinished_fit_says_which_columns_and_why():
    X = oracle.correlated_table("poisson", 200, 6)
    with pytest.warns(ConvergenceWarning, match=r"of 6 columns are unfinished.*exponential family"):
        model = SquareRootGraphicalModel("poisson", alpha=0.03, max_passes=3).fit(X)
    assert not model.converged_
    assert np.isfinite(model.phi_).all()


@given(st.integers(1, 39), st.integers(0, 100))
def test_margins_of_parts_add_up_to_those_of_the_whole(cut, seed):
    rng = np.random.default_rng(seed)
    z = rng.exponential(size=(40, 3)) * (rng.random((40, 3)) < [0.2, 0.6, 1]) + [0, 0, 1e3]
    parts, gaps = Margins.of(z[:cut]) + Margins.of(sp.csr_array(z[cut:])), z - z.mean(axis=0)
    for power, found in enumerate((parts.squares, parts.cubes, parts.fourths), start=2):
        np.testing.assert_allclose(found, (gaps**power).sum(axis=0), rtol=1e-9)
    np.testing.assert_array_equal([parts.lowest, parts.highest], [z.min(axis=0), z.max(axis=0)])
    assert parts.largest_total == pytest.approx((z**2).sum(axis=1).max())


def test_pairs_near_a_high_threshold_do_not_crowd_out_one_past_a_low_one():
    basis = np.linalg.qr(
        np.column_stack([np.ones(99), np.random.default_rng(0).normal(size=(99, 22))])
    )[0]
    others = basis[:, 2:] * np.sqrt(99)
    first = others @ ([0.2] * 20 + [0.01]) + basis[:, 1] * np.sqrt(99 * (1 - 0.8001))
    # The thresholds are 0.205 for twenty columns, and 0.009 for the last.
    X = np.column_stack([first, others / (2 * np.array([0.205] * 20 + [0.009]))])
    model = SquareRootGraphicalModel("gaussian", 1.0, standardize=False).fit(X)
    assert model.converged_
    assert np.flatnonzero(model.node_phi_[0]).tolist() == [0, 21]
