"""Sampling and likelihood, against enumeration and quadrature."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy import stats
from sklearn.exceptions import ConvergenceWarning

from benchmarks.tables import count_models
from palm_dist import (
    GeneralizedRootGraphicalModel,
    InputError,
    RunawayWarning,
    SquareRootGraphicalModel,
    datasets,
    load,
)
from palm_dist.engine.runner import Runner
from palm_dist.sqr.distribution import budget, log_partition
from palm_dist.sqr.distribution.mean_field import closest_independent
from palm_dist.sqr.queries import square_root
from palm_dist.sqr.refit import stochastic
from tests.oracles import sqr as oracle
from tests.oracles.sqr import ring

given = SquareRootGraphicalModel.from_parameters
COUPLINGS = {
    "attractive": [[0, 0.5], [0.5, 0]],
    "repulsive": [[0, -0.7], [-0.7, 0]],
    "mixed": [[0, 0.4, -0.3], [0.4, 0, 0.2], [-0.3, 0.2, 0]],
}


def small_model(family, kind="mixed"):
    coupling = np.array(COUPLINGS[kind])
    diagonal = {"poisson": 0.3, "bernoulli": 0.0}.get(family, -1.1)
    phi, theta = coupling + diagonal * np.eye(len(coupling)), np.array([0.4, -0.5, 0.1])
    return given(phi, theta[: len(phi)], family)


@pytest.mark.parametrize("kind", COUPLINGS)
def test_samples_and_log_partition_match_enumeration(family, kind):
    model = small_model(family, kind)
    states, masses, exact = oracle.joint_table(family, model.phi_, model.theta_)
    estimate = model.log_partition()
    assert estimate.stderr < 0.003
    assert estimate.value == pytest.approx(exact, abs=4 * estimate.stderr + 1e-9)

    z = oracle.root(family, model.sample(20_000, random_state=0))
    for statistic in (lambda v: v, lambda v: v * v, lambda v: v * np.roll(v, 1, axis=1)):
        error = statistic(z).mean(axis=0) - masses @ statistic(states)
        assert (np.abs(error) < 5 * statistic(z).std(axis=0) / np.sqrt(len(z))).all()


def test_isolated_nodes_are_exact(family):
    phi, theta = np.diag(small_model(family).phi_.diagonal()), np.array([0.4, -0.5, 0.1])
    estimate = given(phi, theta, family).log_partition()
    exact = sum(oracle.joint_table(family, phi[:1, :1], theta[[s]])[2] for s in range(3))
    assert (estimate.value, estimate.stderr) == (pytest.approx(exact, rel=1e-12), 0)


def test_the_gaussian_score_is_the_normal_density():
    phi, theta = ring(30, 2), np.linspace(-1, 1, 30)
    covariance = np.linalg.inv(-2 * phi)
    normal = stats.multivariate_normal(covariance @ theta, covariance, seed=0)
    X = normal.rvs(20)
    np.testing.assert_allclose(given(phi, theta, "gaussian").score_samples(X), normal.logpdf(X))


def test_annealing_finds_the_gaussian_value_with_an_honest_error(monkeypatch):
    monkeypatch.setattr(log_partition, "FIRST_UPDATES", 1)
    model = given(ring(30, 2), np.linspace(-1, 1, 30), "gaussian")
    joint, exact = model._parameters.joint, model.log_partition().value
    with Runner() as runner:
        base = closest_independent(joint, None)
        runs = [log_partition.anneal(runner, joint, base, 0.05, 1e9, seed) for seed in range(30)]
    scores = [(run.value - exact) / run.stderr for run in runs]
    assert all(run.converged and run.stderr <= 0.05 for run in runs)
    assert abs(np.mean(scores)) < 0.6
    assert 0.65 < np.std(scores) < 1.4


def test_annealing_adds_effort_or_says_that_it_could_not():
    model = given(ring(30, 2), np.zeros(30), "exponential")
    rough, fine = model.log_partition(), model.log_partition(tol=0.005)
    assert fine.stderr <= 0.005 < rough.stderr
    with pytest.warns(ConvergenceWarning, match="could not be pinned down.*max_updates"):
        assert not model.log_partition(tol=1e-4, max_updates=1e5).converged


def test_the_log_partition_is_computed_once(monkeypatch):
    X = oracle.correlated_table("poisson", 300, 4)
    model = SquareRootGraphicalModel("poisson", refit=False).fit(X)
    value = model.log_partition(random_state=5).value
    monkeypatch.setattr(square_root, "anneal", None)
    z, base = np.sqrt(X), stats.poisson.logpmf(X, 1).sum(axis=1) + 4
    expected = z @ model.theta_ + ((z @ model.phi_) * z).sum(axis=1) + base - value
    np.testing.assert_allclose(model.score_samples(sp.csr_array(X)), expected)
    independent = SquareRootGraphicalModel("poisson", alpha=1).fit(X)
    gain = model.score(X) - independent.score(X)
    assert model.relative_likelihood(X) == pytest.approx(np.exp(gain))
    assert independent.relative_likelihood(X) == pytest.approx(1)


def test_a_given_model_beats_the_independent_one_on_its_own_samples(family):
    model = small_model(family, "repulsive")
    assert model.relative_likelihood(model.sample(3000, 0)) > 1.005


def test_separate_modes_are_all_counted_and_the_sampler_says_that_it_cannot_mix(monkeypatch):
    monkeypatch.setattr(budget, "affordable_sweeps", lambda joint: 10**5)
    phi = 1.5 * (1 - np.eye(10))
    model = given(phi, -phi.sum(axis=1), "bernoulli")
    exact = oracle.joint_table("bernoulli", model.phi_, model.theta_)[2]
    assert model.log_partition().value == pytest.approx(exact, abs=0.05)
    with pytest.warns(ConvergenceWarning, match="did not mix"):
        model.sample(10, 0)


def test_slow_chains_get_a_longer_burn_in():
    quick, slow = (given(ring(10, 1, s), np.zeros(10), "gaussian") for s in (0.3, 0.99))
    assert slow.mixing().burn_in > 10 * quick.mixing().burn_in
    totals = slow.sample(2000, 0).sum(axis=1)
    assert totals.var() == pytest.approx(np.linalg.inv(-2 * slow.phi_).sum(), rel=0.15)
    assert np.corrcoef(totals[1:], totals[:-1])[0, 1] < 0.25


def test_any_poisson_parameters_are_taken_and_a_far_mode_is_found():
    phi, theta = np.array([[2.0, 3.0], [3.0, 2.0]]), np.array([-14.0, -14.0])
    model = given(phi, theta)
    states, masses, exact = oracle.joint_table("poisson", phi, theta, reach=14)
    assert model.log_partition().value == pytest.approx(exact, abs=0.05)
    assert model.sample(2000, 0).mean() == pytest.approx(masses @ states[:, 0] ** 2, rel=0.03)
    with pytest.raises(InputError, match="runaway"):
        given(100 * phi, theta).sample()


@pytest.mark.parametrize(
    ("phi", "family", "reason"),
    [
        ([[-1, 1.1], [1.1, -1]], "exponential", r"z ≥ 0.*direction z = \[1\., 1\.\]"),
        ([[-1, 1], [1, -1]], "exponential", "direction"),
        ([[-1, -1.1], [-1.1, -1]], "gaussian", r"negative definite.*z = \[ 1\., -1\.\]"),
        ([[-1, 0], [0, 0]], "exponential", "diagonal.*variable 1"),
        (ring(200, 2, 1.05), "exponential", "direction"),
        ([[1, 0], [0, 0]], "bernoulli", "diagonal"),
        ([[0, 1], [0, 0]], "poisson", r"symmetric.*phi\[0, 1\]"),
        ([[0, 0], [0, np.nan]], "poisson", "finite"),
        ([[0, 0, 0], [0, 0, 0]], "poisson", "shape"),
    ],
)
def test_bad_parameters_are_refused_with_the_reason(phi, family, reason):
    with pytest.raises(InputError, match=reason):
        given(phi, np.zeros(len(phi)), family)


@pytest.mark.parametrize(
    "phi",
    [
        [[-1, -5], [-5, -1]],
        [[-1, 0.9, -3], [0.9, -1, 0.9], [-3, 0.9, -1]],  # only a search of its subsets shows it
    ],
)
def test_an_indefinite_phi_can_be_a_sound_exponential_model(phi):
    model = given(phi, -np.ones(len(phi)), "exponential")
    exact = oracle.joint_table("exponential", model.phi_, model.theta_, reach=12)[2]
    assert model.log_partition().value == pytest.approx(exact, abs=0.02)


@pytest.mark.parametrize("k", [1, 2, 3, 4])
def test_the_chain_experiment(k):
    phi = ring(30, k)
    X = given(phi, np.zeros(30), "exponential").sample(1600, random_state=k)
    model = SquareRootGraphicalModel("exponential", np.sqrt(np.log(30) / 1600)).fit(X)
    top = model.edges().head(30 * k)
    assert np.count_nonzero(phi[top.source, top.target]) >= 0.97 * 30 * k


@pytest.mark.parametrize("alpha", ["auto", 0.15, 0.08, 0.03])
@pytest.mark.statistical
def test_the_airport_experiment(alpha, monkeypatch):
    monkeypatch.setattr(stochastic, "affordable_sweeps", lambda joint: 0)
    monkeypatch.setattr(log_partition, "FIRST_UPDATES", 1)
    delays, airports = datasets.airport_delays(), datasets.airports()
    model = SquareRootGraphicalModel("exponential", alpha, refit=alpha == "auto")
    model.fit(delays[np.arange(181) % 4 > 0])
    assert model.relative_likelihood(delays[::4]) > 20
    top = model.fit(delays).edges().head(50)
    assert oracle.kilometres(airports.loc[top.source], airports.loc[top.target]).mean() < 700


@pytest.mark.statistical
def test_a_refit_at_the_edge_of_normalisability_beats_its_start(monkeypatch):
    monkeypatch.setattr(log_partition, "FIRST_UPDATES", 1)
    delays = datasets.airport_delays().to_numpy()
    plain, refitted = (
        SquareRootGraphicalModel("exponential", refit=refit).fit(delays[np.arange(181) % 4 > 0])
        for refit in (False, True)
    )
    assert refitted.score(delays[::4]) > plain.score(delays[::4]) + 3


def real_counts(shared_data, name):
    path = shared_data / name
    return sp.csr_array(sp.load_npz(path)) if name.endswith("npz") else pd.read_csv(path).to_numpy()


@pytest.mark.parametrize("name", ["crime_lapd.csv", "classic3.npz"])
@pytest.mark.usefixtures("short_chains")
@pytest.mark.statistical
def test_default_poisson_models_stay_on_the_data_scale_with_their_edges_intact(shared_data, name):
    X = real_counts(shared_data, name)
    X = X[np.random.default_rng(0).permutation(X.shape[0])]  # in their order, few edges pass
    model = SquareRootGraphicalModel("poisson", refit=False).fit(X)
    totals = model.sample(300, random_state=0).sum(axis=1)
    assert totals.max() < 2 * X.sum(axis=1).max()
    assert totals.mean() == pytest.approx(X.sum(axis=1).mean(), rel=0.15)
    assert model.shrinkage_ == 1
    assert model.relative_likelihood(X) > 1.5


@pytest.mark.filterwarnings("ignore:To make a sound distribution")
@pytest.mark.parametrize("name", ["crime_lapd.csv", "brca_raw.csv.gz"])
@pytest.mark.usefixtures("short_chains")
@pytest.mark.statistical
def test_heavy_tails_leave_an_exponential_model_better_than_the_independent_one(shared_data, name):
    X = real_counts(shared_data, name)[:, :300]
    model, independent = (
        SquareRootGraphicalModel("exponential", a, refit=False).fit(X) for a in ("auto", 1)
    )
    assert model.relative_likelihood(X) > 1
    assert model.pseudo_score(X) > independent.pseudo_score(X)


@pytest.mark.filterwarnings("ignore:To make a sound distribution")
@pytest.mark.parametrize(("order", "seed"), [(2, 0), (2, 1), (3, 1)])
@pytest.mark.statistical
def test_heavy_tails_do_not_leap_away_in_deep_rows(shared_data, order, seed):
    X, _ = count_models.split("brca", 10, seed)
    model = GeneralizedRootGraphicalModel(order, "exponential").fit(X)
    assert model.depth_ is not None
    assert (model.sample(2000, 0).mean(axis=0) < 2 * X.mean(axis=0)).all()


@pytest.mark.filterwarnings("ignore:To make a sound distribution")
@pytest.mark.parametrize("refit", [False, True])
def test_mending_large_overdispersed_counts_leaves_them_better_than_independent(refit, monkeypatch):
    monkeypatch.setattr(stochastic, "affordable_sweeps", lambda joint: 0)
    monkeypatch.setattr(log_partition, "FIRST_UPDATES", 2e5)
    rng = np.random.default_rng(0)
    X = rng.poisson(50 * np.exp(0.3 * rng.standard_normal((500, 2))[:, np.arange(12) % 2]))
    assert SquareRootGraphicalModel("poisson", refit=refit).fit(X).relative_likelihood(X) > 1


def test_weights_that_were_cut_by_much_are_reported_and_keep_their_strength():
    rng = np.random.default_rng(0)
    X = np.exp(1.5 * rng.standard_normal((1000, 1)) + 0.5 * rng.standard_normal((1000, 4)))
    with pytest.warns(UserWarning, match="keeps only .* of the regressions' weights"):
        model = SquareRootGraphicalModel("exponential").fit(X)
    assert model.edges().strength.median() > 0.1
    assert model.relative_likelihood(X) > 1


@pytest.mark.parametrize("family", ["gaussian", "exponential"])
@pytest.mark.parametrize("offset", [1e8, 1.7e9])
def test_a_large_offset_changes_no_score(family, offset, tmp_path):
    X = oracle.correlated_table("gaussian", 400, 4)
    refit = family == "gaussian"  # by chains, a refit has noise of its own: see the next test
    near = SquareRootGraphicalModel("gaussian", 0.05, refit=refit).fit(X)
    SquareRootGraphicalModel(family, 0.05, refit=refit).fit(X + offset).save(tmp_path / "far.zarr")
    far = load(tmp_path / "far.zarr")  # this far from zero, √x is as good as linear
    for model in (far, given(*far.joint_parameters(), family)):
        np.testing.assert_allclose(
            model.score_samples(X + offset), near.score_samples(X), atol=0.02
        )
        assert model.pseudo_score(X + offset) == pytest.approx(near.pseudo_score(X), abs=1e-4)
    assert far.relative_likelihood(X + offset) == pytest.approx(near.relative_likelihood(X), 0.02)
    ours, theirs = far.conditional(X + offset, 1), near.conditional(X, 1)
    np.testing.assert_allclose(ours.logpdf(X[:, 1] + offset), theirs.logpdf(X[:, 1]), atol=1e-3)
    np.testing.assert_allclose(ours.quantile(0.9) - offset, theirs.quantile(0.9), atol=1e-3)
    spread = np.ptp(far.radial_conditional(np.ones(4)).quantile([0.1587, 0.8413])) / 2
    assert spread == pytest.approx(4 / np.sqrt(-2 * near.joint_parameters()[0].sum()), rel=0.01)
    assert far.sample(2000, 0).std(axis=0) == pytest.approx(X.std(axis=0), rel=0.15)


def test_a_large_offset_changes_no_refit_by_chains():
    X = oracle.correlated_table("gaussian", 400, 4)
    far, farther = (
        SquareRootGraphicalModel("exponential", 0.05).fit(X + offset).score_samples(X + offset)
        for offset in (1e8, 1.7e9)
    )
    np.testing.assert_allclose(far, farther, atol=1e-3)
    exact = SquareRootGraphicalModel("gaussian", 0.05).fit(X).score(X)
    assert far.mean() == pytest.approx(exact, abs=0.005)


@pytest.mark.filterwarnings("ignore:To make a sound distribution")
def test_a_runaway_mode_is_named_with_a_remedy_that_works(monkeypatch):
    monkeypatch.setattr(stochastic, "affordable_sweeps", lambda joint: 0)
    monkeypatch.setattr(log_partition, "FIRST_UPDATES", 1)
    rng = np.random.default_rng(0)
    # Words of one topic: few of them occur together, but each comes in bursts.
    topic = rng.random((1500, 1)) < 0.2
    X = rng.poisson(0.2 * topic * rng.gamma(0.15, 1 / 0.15, (1500, 40)))
    model = SquareRootGraphicalModel(
        "poisson", alpha=0.02, depth=False, stabilize=False, refit=False
    ).fit(X)
    with pytest.warns(RunawayWarning, match="stabilize=True"):
        assert model.sample(20, 0).sum(axis=1).mean() > X.sum(axis=1).max()
    with pytest.warns(RunawayWarning, match="stabilize=True"):
        model.score(X)
    sound = SquareRootGraphicalModel(
        "poisson", alpha=0.02, depth=False, stabilize=True, refit=False
    ).fit(X)
    np.testing.assert_array_equal(sound.phi_ != 0, model.phi_ != 0)
    assert sound.relative_likelihood(X) > 1
    refitted = SquareRootGraphicalModel("poisson", alpha=0.02, depth=False).fit(X)
    for model in (sound, refitted):
        totals = model.sample(200, 0).sum(axis=1)
        # The data's own law would pass their largest row in one such sample of eight, but three
        # times in only one of a thousand.
        assert np.sort(totals)[-3] < X.sum(axis=1).max()
    assert totals.mean() == pytest.approx(X.sum(axis=1).mean(), rel=0.4)  # once it is refitted


@pytest.mark.parametrize("setting", [{"n_samples": 0}, {"burn_in": -1}, {"thinning": 1.5}])
def test_a_bad_count_is_named(setting):
    with pytest.raises(InputError, match=next(iter(setting))):
        small_model("poisson").sample(**setting)
