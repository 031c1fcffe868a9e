"""The copula's joint: samples, scores, conditionals and gaps."""

import itertools

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import stats

from palm_dist import InputError, SquareRootGraphicalModel, datasets, load
from palm_dist.cli import main
from palm_dist.model.check import agreement
from tests.oracles import copula as oracle

CHAIN = 0.7 ** np.abs(np.subtract.outer(range(4), range(4)))


def chain(n, seed=0):
    return np.random.default_rng(seed).multivariate_normal(np.zeros(4), CHAIN, n)


@pytest.fixture(scope="module")
def survey():
    X = oracle.mixed(chain(4000), np.random.default_rng(0))
    return X, SquareRootGraphicalModel().fit(X)


def test_the_latent_correlations_are_found_through_ties_and_gaps(survey):
    phi, _ = survey[1].joint_parameters()
    assert not survey[1].distribution_.copula.factors.size
    np.testing.assert_allclose(np.linalg.inv(-2 * phi), CHAIN, atol=0.04)


def test_samples_resemble_the_data_and_hold_only_its_kinds_of_value(survey):
    X, model = survey
    rows = pd.DataFrame(model.sample(20_000, 0), columns=X.columns)
    assert (set(rows.v1), set(rows.v2)) == ({0, 1}, {1, 2, 3, 4, 5})
    np.testing.assert_allclose(rows.mean(), X.mean(), rtol=0.04)
    np.testing.assert_allclose(rows.corr("spearman"), X.corr("spearman"), atol=0.04)
    expected = {"mean": 1, "zeros": 0, "correlation": 1, "coverage": 0.9}
    assert agreement(model.check(X)) == pytest.approx(expected, abs=0.05)


def test_scores_are_the_probabilities_of_the_rows():
    X = np.digitize(chain(3000), [-0.5, 0.8])
    model, states = (
        SquareRootGraphicalModel("copula").fit(X),
        list(itertools.product(range(3), repeat=4)),
    )
    masses = np.exp(model.score_samples(np.array(states)))
    drawn = np.bincount(model.sample(100_000, 0) @ 3 ** np.arange(4)[::-1]) / 100_000
    assert np.abs(masses - drawn).sum() < 0.1
    assert masses.sum() == pytest.approx(1, abs=0.05)
    assert model.score_samples([[np.nan] * 4]) == pytest.approx(0, abs=1e-9)
    assert model.relative_likelihood(X) > 1.3
    rows = masses.reshape(3, 3, 3, 3)[0, :, 1, 1]
    law = model.conditional([[0, np.nan, 1, 1]], 1)
    np.testing.assert_allclose(law.pdf([[0], [1], [2]])[:, 0], rows / rows.sum(), atol=0.06)


def test_continuous_columns_get_the_normal_laws_answers():
    z, new = chain(5000), chain(500, 1)
    model = SquareRootGraphicalModel("copula").fit(np.exp(z))
    exact = stats.multivariate_normal(cov=CHAIN).logpdf(new) - new.sum(axis=1)
    assert model.score(np.exp(new)) == pytest.approx(exact.mean(), abs=0.08)
    law, centre = model.conditional(np.exp(new), 0), 0.7 * new[:, 1]
    assert np.abs(np.log(law.mean()) - centre - 0.51 / 2).mean() < 0.04
    assert np.abs(np.log(law.quantile(0.9)) - centre - 1.2816 * 0.51**0.5).mean() < 0.06
    np.testing.assert_allclose(
        law.cdf(law.quantile([[0.2], [0.7]])).mean(axis=1), [0.2, 0.7], atol=0.01
    )
    with pytest.raises(InputError, match="copula"):
        model.radial_conditional(np.ones(4))


def test_samples_follow_the_covariates():
    rng = np.random.default_rng(0)
    group = rng.choice(["a", "b", "c"], 1500, p=[0.6, 0.3, 0.1])
    X = rng.poisson(np.exp(chain(1500) / 2 + np.outer(group == "c", [3, -2, 0, 1])))
    model = SquareRootGraphicalModel("copula").fit(X, covariates=pd.Series(group, name="group"))
    np.testing.assert_allclose(model.sample(20_000, 0).mean(axis=0), X.mean(axis=0), rtol=0.12)
    rows = model.sample(5000, 0, covariates=pd.Series(["c"], name="group"))
    np.testing.assert_allclose(rows.mean(axis=0), X[group == "c"].mean(axis=0), rtol=0.3, atol=0.15)


def test_samples_keep_the_correlation_that_a_skewed_covariate_gives_to_rare_answers():
    rng = np.random.default_rng(0)
    dose = rng.lognormal(0, 0.8, 4000)
    X = 0.7 * dose[:, None] + rng.standard_normal((4000, 5)) > 2.2
    drawn = SquareRootGraphicalModel("copula").fit(X, covariates=dose).sample(20_000, 0)
    assert np.corrcoef(drawn.T).mean() == pytest.approx(np.corrcoef(X.T).mean(), abs=0.03)


def test_correlations_too_faint_for_edges_reach_samples_scores_and_conditionals(tmp_path):
    rng = np.random.default_rng(0)
    loadings = 0.3 * rng.choice([-1, 1], (40, 2))
    covariance = loadings @ loadings.T + 0.82 * np.eye(40)
    z, new = np.split(rng.multivariate_normal(np.zeros(40), covariance, 700), [500])
    model = SquareRootGraphicalModel("copula").fit(z)
    assert np.abs(np.corrcoef(model.sample(5000, 0).T) - covariance).mean() < 0.03
    model.save(tmp_path / "model.zarr")
    model = load(tmp_path / "model.zarr")
    gain = stats.multivariate_normal(cov=covariance).logpdf(new) - stats.norm.logpdf(new).sum(1)
    assert np.log(model.relative_likelihood(new)) > 0.75 * gain.mean()
    copula = model.distribution_.copula
    fitted = np.linalg.inv(copula.precision.toarray()) + copula.factors @ copula.factors.T
    slopes = np.linalg.solve(fitted[1:, 1:], fitted[1:, 0])
    law, scores = model.conditional(z, 0), copula.cells.scores[copula.cells.find(z)]
    np.testing.assert_allclose(law.means, scores[:, 1:] @ slopes, atol=0.03)
    np.testing.assert_allclose(law.deviations**2, 1 - slopes @ fitted[1:, 0], atol=0.01)


def test_the_airports_samples_keep_the_correlations_of_pairs_that_are_no_edges(tmp_path):
    delays = datasets.airport_delays()
    SquareRootGraphicalModel().fit(delays).save(tmp_path / "model.zarr")
    model = load(tmp_path / "model.zarr")
    assert np.count_nonzero(model.joint_parameters()[0]) > np.count_nonzero(model.phi_)
    figures = agreement(model.check(delays))
    assert figures["correlation"] > 0.8
    assert figures["mean"] == 1


def test_a_saved_model_answers_as_before(survey, tmp_path):
    X, model = survey
    model.save(tmp_path / "model.zarr")
    loaded = load(tmp_path / "model.zarr")
    assert (loaded.family_, loaded.score(X[:50])) == ("copula", model.score(X[:50]))
    np.testing.assert_array_equal(loaded.sample(5, 0), model.sample(5, 0))


def test_the_commands_fit_fill_and_check_a_survey(survey, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X = survey[0][:500]
    X.to_csv("survey.csv", index=False, na_rep="NA")
    fitted, filled, checked = (
        CliRunner().invoke(main, line.split(), catch_exceptions=False).output
        for line in (
            "fit sqr survey.csv -o model.zarr",
            "impute model.zarr survey.csv -o filled.csv",
            "check model.zarr survey.csv -o check.csv",
        )
    )
    assert "copula family" in fitted
    assert "Wrote filled.csv" in filled
    assert "intervals cover" in checked
    model = load("model.zarr")
    pd.testing.assert_frame_equal(pd.read_csv("filled.csv"), model.impute(X))
    pd.testing.assert_frame_equal(model.impute(X).where(X.notna()), X)
    np.testing.assert_allclose(pd.read_csv("check.csv").model, model.check(X).model)
