"""Samples, scores and conditionals against enumeration."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy.special import logsumexp

from palm_dist import GeneralizedRootGraphicalModel, InputError
from palm_dist.sqr.distribution import log_partition
from tests.oracles import grm as oracle

PHI = np.array([[0.1, 0.2, -0.15], [0.2, -0.2, 0.0], [-0.15, 0.0, 0.3]])
THETA, HIGHER = [0.3, -0.5, 0.0], [[-0.6], [0.4], [0.0]]


def given(family="poisson", phi=PHI, weight=0.7, **more):
    more = {"interactions": {(0, 1, 2): weight}, "higher_theta": HIGHER} | more
    return GeneralizedRootGraphicalModel.from_parameters(phi, THETA, family, **more)


def assert_same_moments(rows, x, probabilities):
    """Of all the products of roots, within four standard errors of nearly independent rows."""

    def statistics(x):
        return np.column_stack([x, np.sqrt(x * np.roll(x, 1, 1)), np.cbrt(x.prod(axis=1)), x < 0.5])

    drawn = statistics(rows)
    errors = (drawn.mean(axis=0) - probabilities @ statistics(x)) / drawn.std(axis=0)
    assert np.abs(errors).max() < 5 / np.sqrt(len(rows))


@pytest.mark.parametrize("weight", [0.7, -0.9])
def test_counts_follow_the_enumerated_law(weight):
    model = given(weight=weight)
    rows = model.sample(20_000, 0, burn_in=50, thinning=6)
    assert rows.dtype == np.int64
    assert_same_moments(rows, *oracle.enumerated(*oracle.terms_of(model)))


def test_amounts_follow_the_integrated_law():
    model, y = given("exponential", PHI - 1.5 * np.eye(3)), np.arange(0.02, 3.2, 0.04)
    x = np.stack(np.meshgrid(y, y, y), axis=-1).reshape(-1, 3) ** 3
    masses = np.exp(oracle.exponent(x, *oracle.terms_of(model))) * np.cbrt(x.prod(axis=1)) ** 2
    assert_same_moments(model.sample(10_000, 0, burn_in=50, thinning=6), x, masses / masses.sum())


def test_scores_conditionals_and_gaps_match_enumeration(monkeypatch):
    monkeypatch.setattr(log_partition, "FIRST_UPDATES", 1)
    model, X = given(), np.random.default_rng(0).poisson(1.5, (30, 3)).astype(float)
    terms = oracle.terms_of(model)
    tables = [oracle.conditional_table(X, node, *terms) for node in range(3)]
    seen = np.array([table[range(30), X[:, k].astype(int)] for k, table in enumerate(tables)])
    for rows in (X, sp.csr_array(X)):
        assert model.pseudo_score(rows) == pytest.approx(np.log(seen).sum(axis=0).mean())

    gaps = np.where([False, True, False], np.nan, X)
    law, counts = model.conditional(gaps, 1), np.arange(41)
    np.testing.assert_allclose(law.pdf(counts[:, None]).T, tables[1], atol=1e-12)
    np.testing.assert_allclose(law.cdf([[-1], [2.5]]), [[0] * 30, tables[1][:, :3].sum(axis=1)])
    np.testing.assert_array_equal(law.quantile(0.8), (tables[1].cumsum(axis=1) < 0.8).sum(axis=1))
    np.testing.assert_allclose(model.impute(gaps)[:, 1], tables[1] @ counts)

    exact = logsumexp(oracle.count_log_weights(oracle.enumerated(*terms)[0], *terms))
    found = model.log_partition()
    assert abs(found.value - exact) < 4 * found.stderr < 0.2
    expected = oracle.count_log_weights(X, *terms) - found.value
    np.testing.assert_allclose(model.score_samples(sp.csr_array(X)), expected)


def test_a_set_of_four_by_label_beside_an_isolated_column():
    phi = pd.DataFrame(-0.3 * np.eye(5), columns=list("abcde"))
    model = GeneralizedRootGraphicalModel.from_parameters(
        phi, np.zeros(5), interactions={("e", "a", "c", "d"): 1.2}
    )
    assert model.order == 4
    assert model.interactions().members.tolist() == [("a", "c", "d", "e")]
    rows = model.sample(8000, 0, burn_in=50, thinning=6)
    x, chances = oracle.enumerated(np.full((4, 2), [-0.3, 0]), {(0, 1, 2, 3): 1.2}, largest=11)
    assert_same_moments(np.delete(rows, 1, axis=1), x, chances)
    assert rows[:, 1].mean() == pytest.approx(np.exp(-0.3), abs=0.04)


def test_the_exponential_certificate_is_sharp_for_one_triple():
    def with_weight(weight):
        return given("exponential", -np.diag([1.0, 8.0, 27.0]), weight)

    with_weight(17.9)  # the inequality of means allows 3 ∛(1 · 8 · 27)
    with pytest.raises(InputError, match="cannot be normalised"):
        with_weight(18.1)


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"interactions": {(0, 1): 1.0}}, "3 or 4 different"),
        ({"interactions": {(0, 1, 1): 1.0}}, "3 or 4 different"),
        ({"interactions": {(0, 1, 7): 1.0}}, "no column 7"),
        ({"interactions": {(0, 1, 2): 1.0, (2, 1, 0): 1.0}}, "twice"),
        ({"weight": np.nan}, "finite"),
        ({"higher_theta": [1.0]}, r"shape \(3, 1\)"),
        ({"family": "gaussian"}, "poisson, exponential"),
    ],
)
def test_bad_parameters_are_named(more, message):
    with pytest.raises(InputError, match=message):
        given(**more)


def test_chains_move_between_a_spike_at_zero_and_a_far_mode():
    model = GeneralizedRootGraphicalModel.from_parameters(
        [[-1.0]], [13.5], "exponential", higher_theta=[[-19.0]]
    )
    share = model.conditional([[0.0]], 0).cdf(1.0)[0]
    assert 0.1 < share < 0.9
    rows = model.sample(4000, 0, burn_in=50, thinning=20)
    assert (rows < 1).mean() == pytest.approx(share, abs=0.05)
