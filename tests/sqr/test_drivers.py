"""Covariates, exposure, depth, dates and empty rows, in the fit and in every query."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from click.testing import CliRunner
from scipy.stats import multivariate_normal
from sklearn.linear_model import Lasso

from benchmarks.battery import tables
from palm_dist import AlphaSearch, InputError, SquareRootGraphicalModel, listening, load
from palm_dist.cli import main
from palm_dist.engine import slabs
from palm_dist.sqr.distribution import log_partition
from tests.oracles import sqr as oracle

AGE = np.random.default_rng(1).standard_normal(400)
GROUP = np.array(["a", "b", "c", "d"])[np.arange(400) % 4]


def driven(family, p=5):
    """A chain whose columns all rise with `AGE`."""
    X, rng = oracle.correlated_table(family, 400, p), np.random.default_rng(2)
    if family == "gaussian":
        return X + AGE[:, None]
    if family == "exponential":
        return X * np.exp(0.5 * AGE[:, None])
    kept = 1 / (1 + np.exp(-1 - AGE[:, None]))
    return rng.binomial(X.astype(int), kept).astype(float)


@pytest.fixture(scope="module")
def deep():
    """Counts with two true pairs, and their depths."""
    rng = np.random.default_rng(0)
    depths, rates = tables.depths(rng, 500, 0.5), np.full((500, 14), 6.0)
    rates[:, :4] *= np.repeat(rng.gamma(6, 1 / 6, (500, 2)), 2, axis=1)
    return rng.poisson(rates * depths), depths.ravel()


def test_gaussian_nodes_with_covariates_are_lassos_on_the_residuals():
    X, W = driven("gaussian", 8), np.column_stack([np.ones(400), AGE])
    model = SquareRootGraphicalModel("gaussian", 0.1, tol=1e-10).fit(X, covariates=AGE)
    rest = X - W @ np.linalg.lstsq(W, X)[0]
    std = rest.std(axis=0)
    lasso = Lasso(0.1 * std[0], tol=1e-13).fit((rest / std)[:, 1:], rest[:, 0])
    slopes = (model.node_phi_[0] * std)[1:] / -model.node_phi_[0, 0]
    np.testing.assert_allclose(slopes, lasso.coef_, atol=1e-7)


@pytest.mark.usefixtures("short_chains")
@pytest.mark.parametrize("refit", [False, True])
def test_layouts_and_task_graphs_give_one_answer(family, refit, use_row_passes, monkeypatch):
    X = driven(family) * (np.random.default_rng(0).random((400, 5)) < 0.45)
    given = pd.DataFrame({"age": AGE, "group": GROUP})
    model = SquareRootGraphicalModel(family, 0.05, tol=1e-9, refit=refit)
    expected = model.fit(X, covariates=given).phi_, model.pseudo_score(X, covariates=given)
    monkeypatch.setattr(slabs, "SMALLEST_SLAB", 2**13)
    use_row_passes()
    model.fit(sp.csr_array(X), covariates=given)
    np.testing.assert_allclose(model.phi_, expected[0], atol=1e-6)
    close = pytest.approx(expected[1], 1e-6)
    assert model.pseudo_score(sp.csr_array(X), covariates=given) == close


def test_gaussian_scores_are_normal_densities_about_each_rows_mean():
    X = driven("gaussian")
    model = SquareRootGraphicalModel("gaussian").fit(X, covariates=AGE)
    covariance = np.linalg.inv(-2 * model.joint_parameters()[0])
    fields = np.array([model.conditional(0 * X, s, covariates=AGE).eta2 for s in range(5)]).T
    expected = multivariate_normal(np.zeros(5), covariance).logpdf(X - fields @ covariance)
    np.testing.assert_allclose(model.score_samples(X, covariates=AGE), expected, atol=1e-9)
    rows = model.sample(2000, 0, covariates=AGE[:1])
    np.testing.assert_allclose(rows.mean(axis=0), (fields @ covariance)[0], atol=0.1)


@pytest.mark.parametrize("family", ["poisson", "bernoulli"])
def test_each_row_is_normalised_under_its_own_covariates(family, monkeypatch):
    monkeypatch.setattr(log_partition, "FIRST_UPDATES", 1e5)
    X = driven(family, 3)
    model = SquareRootGraphicalModel(family, 0.03).fit(X, covariates=AGE)
    fields = np.array([model.conditional(0 * X, s, covariates=AGE).eta2 for s in range(3)]).T
    scores, z = model.score_samples(X, covariates=AGE), np.sqrt(X)
    phi, _ = model.joint_parameters()
    for i in range(0, 400, 50):
        exact = oracle.joint_table(family, phi, fields[i], reach=5)[2]
        weight = (
            z[i] @ fields[i]
            + z[i] @ phi @ z[i]
            + model._parameters.joint.family.log_base(X[i]).sum()
        )
        assert scores[i] == pytest.approx(weight - exact, abs=0.03)
    assert model.relative_likelihood(X, covariates=AGE) > 1


def test_depth_is_found_reported_and_restored_in_samples(deep):
    X, depths = deep
    model = SquareRootGraphicalModel("poisson").fit(X)
    assert tables.pairs(model) == {(0, 1), (2, 3)}
    assert np.corrcoef(model.depth_, depths)[0, 1] > 0.95
    assert "Adjusted for depth" in model.notes_[0]
    totals = model.sample(500, 0).sum(axis=1)
    assert (totals.mean(), totals.std()) == pytest.approx(
        (X.sum(1).mean(), X.sum(1).std()), rel=0.1
    )
    shallow, full = (model.sample(100, 0, exposure=depth).mean() for depth in (0.6, 1.5))
    assert full / shallow == pytest.approx(2.5, rel=0.12)
    unadjusted = SquareRootGraphicalModel("poisson", depth=False).fit(X)
    assert unadjusted.depth_ is None
    assert len(unadjusted.edges()) > 50


def test_a_conditional_takes_the_depth_from_the_other_columns(deep):
    X, depths = deep
    model, hidden = SquareRootGraphicalModel("poisson").fit(X), X.astype(float)
    hidden[:, 9] = np.nan
    predicted = model.conditional(hidden, 9).mean()
    np.testing.assert_array_equal(predicted, model.conditional(X, 9).mean())
    assert np.mean(np.abs(predicted / (6 * depths) - 1)) < 0.15


@pytest.mark.parametrize("name", tables.DENSE_GRAPHS)
def test_a_dense_positive_graph_is_not_taken_for_depth(name):
    assert tables.TABLES[name](0).fit().depth_ is None


def test_natural_empty_rows_stay_and_failed_ones_change_nothing():
    X = oracle.correlated_table("poisson", 300, 7) + 1
    padded = SquareRootGraphicalModel("poisson", 0.1).fit(np.vstack([X, 0 * X[:4]]))
    np.testing.assert_allclose(
        padded.phi_, SquareRootGraphicalModel("poisson", 0.1).fit(X).phi_, atol=1e-5
    )
    assert "4 empty row" in padded.notes_[0]
    rare = np.random.default_rng(0).poisson(0.2, (300, 7))
    assert not any(
        "empty row" in line for line in SquareRootGraphicalModel("poisson").fit(rare).notes_
    )


def test_dates_are_used_where_new_rows_have_them():
    table = tables.NULLS["dated counts, weekends"](0)
    model, is_weekend = table.fit(), table.X.index.dayofweek >= 5
    assert "a weekly cycle" in model.notes_[0]
    predicted = model.conditional(table.X, 0).mean()
    assert predicted[is_weekend].mean() == pytest.approx(table.X[0][is_weekend].mean(), rel=0.1)
    assert model.pseudo_score(table.X) > model.pseudo_score(table.X.to_numpy())


def test_a_column_that_the_covariates_determine_is_isolated(family):
    X = np.column_stack([driven(family), GROUP == "a"])
    model = SquareRootGraphicalModel(family).fit(X, covariates=GROUP)
    assert model.converged_
    assert 5 not in set(model.edges().target)


@pytest.mark.usefixtures("short_chains")
def test_an_adjusted_model_is_saved_and_resumed(deep, tmp_path, use_row_passes):
    X = pd.DataFrame(deep[0][:400]).add_prefix("g").assign(group=GROUP)
    model = SquareRootGraphicalModel("poisson").fit(X, covariates="group")
    model.save(tmp_path / "model.zarr")
    loaded = load(tmp_path / "model.zarr")
    pd.testing.assert_frame_equal(loaded.edges(), model.edges())
    np.testing.assert_array_equal(loaded.depth_, model.depth_)
    np.testing.assert_array_equal(loaded.sample(5, 0), model.sample(5, 0))
    assert (loaded.pseudo_score(X), loaded.notes_) == (model.pseudo_score(X), model.notes_)

    def kill(event):
        if event.unit == "pass" and event.done == 6:
            raise KeyboardInterrupt

    use_row_passes()
    passes = model.fit(X, covariates="group").n_passes_
    model.set_params(checkpoint=tmp_path / "progress")
    with pytest.raises(KeyboardInterrupt), listening(kill):
        model.fit(X, covariates="group")
    assert (
        model.fit(X, covariates="group").n_passes_ == passes - 6 + 4
    )  # as do those before the solver
    np.testing.assert_allclose(model.phi_, loaded.phi_, atol=1e-4)


@pytest.mark.filterwarnings("ignore::palm_dist.SearchWarning")
@pytest.mark.parametrize("criterion", ["ebic", "cv", "stars"])
def test_a_search_adjusts_every_split(criterion):
    search = AlphaSearch(SquareRootGraphicalModel("gaussian"), criterion, alphas=6, n_subsamples=5)
    edges = search.fit(driven("gaussian", 10), covariates=AGE).edges().head(9)
    assert (edges.target - edges.source == 1).all()
    assert (edges.strength < 0).sum() == 4


@pytest.mark.usefixtures("short_chains")
def test_what_is_missing_or_unwanted_is_named(deep):
    X, depths = deep
    with pytest.raises(InputError, match="with an exposure"):
        SquareRootGraphicalModel("poisson").fit(X, exposure=depths).score(X)
    with pytest.raises(InputError, match="without an exposure"):
        SquareRootGraphicalModel("poisson").fit(X).score(X, exposure=depths)
    with pytest.raises(InputError, match="without depth or exposure"):
        SquareRootGraphicalModel("poisson").fit(X[:, :3]).sample(exposure=2)
    with pytest.raises(InputError, match="whole numbers"):
        SquareRootGraphicalModel("exponential", depth=True).fit(X / 3)
    with pytest.raises(InputError, match="depth must be"):
        SquareRootGraphicalModel("poisson", depth="yes").fit(X)


def test_the_command_says_what_it_adjusted_for(deep, tmp_path):
    pd.DataFrame(deep[0]).add_prefix("g").to_csv(tmp_path / "x.csv", index=False)
    command = [
        "fit",
        "sqr",
        str(tmp_path / "x.csv"),
        "--family",
        "poisson",
        "--overwrite",
        "-o",
        str(tmp_path / "m.zarr"),
    ]
    for options, is_adjusted in (([], True), (["--no-depth"], False)):
        result = CliRunner().invoke(main, command + options)
        assert ("Adjusted for depth" in result.output) == is_adjusted, result.output
