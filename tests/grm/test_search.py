"""The regressions' optimum, the scan, and which sets a fit finds."""

import itertools

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import gammaln, logsumexp

from benchmarks.battery.sets import REGIMES, larger_sets, pairwise, planted, shuffled
from palm_dist import GeneralizedRootGraphicalModel, RunawayWarning, SquareRootGraphicalModel
from palm_dist.grm import sets
from palm_dist.grm.fit import problem
from palm_dist.grm.fit.products import StandardRoots, all_pairs
from palm_dist.sqr.distribution.gibbs import run_chain
from palm_dist.sqr.table.margins import Margins
from tests.oracles import grm as oracle


def fit(X, family="poisson", order=3, **settings):
    return GeneralizedRootGraphicalModel(order, family, **settings).fit(X)


@pytest.mark.parametrize("family", ["poisson", "exponential"])
def test_order_2_is_the_sqr_model(family):
    X = pairwise("small counts" if family == "poisson" else "amounts", 600, 6, 0)
    ours, theirs = fit(X, family, order=2), SquareRootGraphicalModel(family).fit(X)
    np.testing.assert_array_equal(ours.phi_, theirs.phi_)
    np.testing.assert_array_equal(ours.theta_, theirs.theta_)
    pd.testing.assert_frame_equal(ours.edges(), theirs.edges())
    assert len(ours.edges()) and ours.higher_theta_.shape == (6, 0)
    np.testing.assert_array_equal(ours.interactions().weight, 2 * theirs.edges().weight)


def test_with_no_penalty_the_fit_is_the_enumerated_optimum(monkeypatch):
    monkeypatch.setattr(problem, "PRIOR_STD", 1e6)
    truth = np.array([[0.2, 0.3, -0.6], [0.0, -0.5, 0.4], [0.3, 0.0, 0.0]])
    x, chances = oracle.enumerated(truth, {(0, 1): 0.4, (0, 2): -0.3, (0, 1, 2): 0.5}, largest=18)
    X = x[np.random.default_rng(0).choice(len(x), 3000, p=chances)]
    rows, counts = np.unique(X, axis=0, return_counts=True)
    grid, found = np.arange(60.0)[:, None], []

    def statistics(own, t, u):
        r2, r3 = np.sqrt(own), np.cbrt(own)
        terms = own, r2, r3, r2 * np.sqrt(t), r2 * np.sqrt(u), r3 * np.cbrt(t * u)
        return np.stack(np.broadcast_arrays(*terms), axis=-1)

    def loss(values, every, seen):
        logs = every @ values - gammaln(grid + 1)
        partitions = logsumexp(logs, axis=0)
        means = np.einsum("ki,kij->ij", np.exp(logs - partitions), every)
        return counts @ (partitions - seen @ values), counts @ (means - seen)

    for node in range(3):
        others = np.delete(rows, node, axis=1).T
        data = statistics(grid, *others), statistics(rows[:, node], *others)
        found.append(minimize(loss, np.zeros(6), data, jac=True, tol=1e-9).x)
    model = fit(X, alpha=0.0, depth=False, tol=1e-9)
    node_terms, weights = oracle.terms_of(model)
    assert weights[0, 1, 2] == pytest.approx(np.mean(found, axis=0)[5], abs=1e-5)
    # Pairs are averaged with the third column at its mean, where the regressions agree best.
    assert weights[0, 1] == pytest.approx((found[0][3] + found[1][3]) / 2, abs=0.02)
    for node in range(3):  # the node terms are optimal with the rest held
        table = oracle.conditional_table(rows, node, node_terms, weights, largest=59)
        for j in (1, 2, 3):
            expected = counts @ table @ grid[:, 0] ** (1 / j)
            assert expected == pytest.approx((X[:, node] ** (1 / j)).sum(), rel=1e-7)


@given(st.integers(3, 30), st.integers(2, 9), st.floats(0.05, 1), st.booleans())
def test_the_scan_sums_centred_products(n, p, density, is_sparse):
    rng = np.random.default_rng(n * p)
    x = rng.poisson(2.0, (n, p)) * (rng.random((n, p)) < density) * 1.0
    margins = Margins.of(np.cbrt(x))
    units = {name: np.tile(getattr(margins, name), (3, 1)) for name in ("mean", "std")}
    setting = problem.RootProblem(None, margins, 0.0, **units, skewness=None, scan_bytes=None)
    columns = StandardRoots(setting, sp.csr_array(x.T) if is_sparse else x.T, 3)
    u, weights = (np.cbrt(x) - margins.mean) * margins.inverse_std, rng.normal(size=(2, 4, n))
    f = u[:, all_pairs(p)].prod(axis=2)
    expected = (weights[0] @ f).T, (weights[1] @ f**2).T
    np.testing.assert_allclose(columns.pair_sums(*weights), expected, atol=0.02, rtol=1e-3)
    assert sorted(map(tuple, all_pairs(p)[:, ::-1])) == list(itertools.combinations(range(p), 2))


@settings(max_examples=10)
@given(st.sets(st.integers(0, sets.MOST_COLUMNS - 1), min_size=2, max_size=4))
def test_a_code_holds_its_set(members):
    code = sets.encode(np.array([list(members)]))
    assert sets.decode(code)[0, : len(members)].tolist() == sorted(members, reverse=True)
    assert sets.orders(code) == len(members) and sets.MOST_COLUMNS < code < sets.N_CODES
    assert len(sets.with_subsets(code)) == 2 ** len(members) - len(members) - 1


@pytest.mark.parametrize("regime", REGIMES)
def test_planted_triples_of_both_signs_are_found_and_weighed(regime):
    X, triples = planted(
        regime, {"small counts": 3000, "amounts": 6000}.get(regime, 12_000), 6, 0, count=2
    )
    model = fit(X, REGIMES[regime][0])
    assert model.converged_
    found = model.interactions().query("order == 3")
    table = found[found.members.isin(triples)]
    assert dict(zip(table.members, table.weight, strict=True)) == pytest.approx(triples, rel=0.35)
    assert (table.strength * np.sign(table.weight) > 3 * table.stderr).all()
    assert (table.q_value < 0.01).all() and len(found) <= 3


def test_a_set_of_four_grows_from_a_triple():
    weights = {(0, 1, 2, 4): -1.5, (0, 1, 2): 0.9}
    truth = GeneralizedRootGraphicalModel.from_parameters(
        np.zeros((6, 6)), np.zeros(6), interactions=weights
    )
    found = larger_sets(fit(truth.sample(5000, 0, burn_in=50, thinning=6), order=4))
    expected = dict.fromkeys(itertools.combinations((0, 1, 2, 4), 3), 0.0) | weights
    assert found == pytest.approx(expected, abs=0.35)


@pytest.mark.parametrize("regime", REGIMES)
def test_pairwise_dependence_gives_no_triple(regime):
    assert not larger_sets(fit(pairwise(regime, 1200, 10, 0), REGIMES[regime][0]))


def test_real_margins_give_no_triple(shared_data):
    X = sp.load_npz(shared_data / "classic3.npz").tocsr()[:, ::12].toarray()
    assert not larger_sets(fit(shuffled(X, 0)))


def test_a_common_driver_joins_nothing_once_it_is_a_covariate():
    rng = np.random.default_rng(0)
    group = rng.random(1500) < 0.2
    X = rng.poisson(np.where(group, 3.0, 0.4)[:, None], (1500, 4))
    assert len(fit(X).interactions()) >= 6
    model = GeneralizedRootGraphicalModel().fit(X, covariates=group)
    assert model.interactions().empty
    means = [model.sample(400, 0, covariates=[value]).mean() for value in (False, True)]
    assert means == pytest.approx([0.4, 3.0], rel=0.1)


def test_a_runaway_mode_is_removed_unless_that_is_refused(shared_data):
    X = sp.csr_array(sp.load_npz(shared_data / "classic3.npz"))[:, 100:200]
    X = X[np.random.default_rng(0).permutation(X.shape[0])]
    wild, tame = fit(X, stabilize=False), fit(X)
    with pytest.warns(RunawayWarning):
        wild.sample(1, 0, burn_in=1, thinning=1)
    highest, rng = np.sqrt(X.max(axis=0).toarray().ravel()), np.random.default_rng(0)
    left = [
        (run_chain(m._parameters.joint, highest.copy(), 1, 200, rng) ** 2).mean()
        for m in (wild, tame)
    ]
    assert left[0] > 10 * X.mean() > 2 * left[1]
    pd.testing.assert_series_equal(wild.interactions().strength, tame.interactions().strength)


def test_heavy_tailed_amounts_still_give_a_distribution():
    rng = np.random.default_rng(0)
    X = rng.lognormal(rng.normal(0, 0.8, (500, 1)), 0.8, (500, 4))
    model = fit(X, "exponential")
    assert model.converged_ and len(model.edges()) and model._parameters.joint.load_bound() < 1


def test_exclusive_or_is_a_strong_triple_although_no_pair_depends():
    X = np.random.default_rng(0).integers(0, 2, (500, 4))
    X[:, 2] = X[:, 0] ^ X[:, 1]
    found = fit(X).interactions().iloc[0]
    assert found.members == (0, 1, 2) and found.strength < -0.1


def test_no_column_s_unit_matters():
    X, _ = planted("amounts", 600, 6, 0, count=2)
    tables = [
        fit(X * units, "exponential").interactions()
        for units in (1, 10.0 ** np.arange(-12, 13, 4.8))
    ]
    assert tables[0].order[0] == 3
    pd.testing.assert_frame_equal(*(table.drop(columns="weight") for table in tables), rtol=1e-4)


def test_a_column_that_echoes_a_member_does_not_share_its_triple():
    X, triples = planted("small counts", 6000, 6, 2, count=2)
    rng = np.random.default_rng(0)
    echoes = rng.poisson(0.3 + 2 * X[:, [0, 3]])
    assert set(larger_sets(fit(np.column_stack([X, echoes]), depth=False))) == set(triples)
