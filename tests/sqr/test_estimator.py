import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from click.testing import CliRunner
from sklearn.utils.estimator_checks import parametrize_with_checks

from palm_dist import InputError, SquareRootGraphicalModel, datasets, load
from palm_dist.cli import main
from tests.oracles import sqr as oracle


def pairs(model):
    return set(model.edges()[["source", "target"]].itertuples(index=False, name=None))


def test_positive_and_negative_dependencies_are_recovered(family):
    edges = SquareRootGraphicalModel(family).fit(oracle.correlated_table(family, 2000, 8)).edges()
    chain = edges.head(7).sort_values("source")
    assert list(zip(chain.source, chain.target, strict=True)) == [(s, s + 1) for s in range(7)]
    assert list(np.sign(chain.strength)) == list(np.sign(chain.weight)) == [1, -1, 1, -1, 1, -1, 1]
    assert chain.both.all()
    assert edges.strength.abs().is_monotonic_decreasing


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize(
    ("family", "draw"),
    [
        ("poisson", lambda rng, shape: rng.poisson(0.05, shape)),
        ("poisson", lambda rng, shape: rng.poisson(np.geomspace(0.03, 50, 100), shape)),
        ("poisson", lambda rng, shape: rng.negative_binomial(0.05, 0.3, shape)),
        ("exponential", lambda rng, shape: rng.lognormal(size=shape)),
        ("gaussian", lambda rng, shape: rng.standard_normal(shape)),
        ("bernoulli", lambda rng, shape: rng.random(shape) < 0.1),
    ],
)
def test_independent_columns_give_at_most_a_couple_of_edges(family, draw, standardize):
    for n in (200, 2000):
        X = draw(np.random.default_rng(n), (n, 100))
        model = SquareRootGraphicalModel(family, standardize=standardize).fit(X)
        assert len(model.edges()) <= 2
        if standardize:
            chance = np.abs(np.triu(np.corrcoef(oracle.root(family, X * 1.0).T), 1)).max()
            assert model.alpha_ < 1.7 * chance


def test_a_crowd_of_very_rare_columns_neither_hides_edges_nor_adds_any():
    rare = np.random.default_rng(0).poisson(0.001, (2000, 600))
    X = sp.csr_array(np.hstack([oracle.correlated_table("poisson", 2000, 8), rare]))
    model = SquareRootGraphicalModel("poisson").fit(X)
    assert len(pairs(model) & {(s, s + 1) for s in range(7)}) >= 6
    assert max(map(max, pairs(model))) < 8
    assert max(map(max, pairs(model.set_params(alpha=model.alpha_).fit(X)))) > 8


def test_units_change_neither_graph_nor_strengths():
    minutes = datasets.airport_delays()
    first, second = (
        SquareRootGraphicalModel("exponential", 0.1).fit(X).edges()
        for X in (minutes, minutes * np.geomspace(1e-9, 1e9, 30))
    )
    pd.testing.assert_frame_equal(first.drop(columns="weight"), second.drop(columns="weight"))


def test_a_large_offset_changes_no_gaussian_edge():
    X = oracle.correlated_table("gaussian", 300, 6)
    near, far = (SquareRootGraphicalModel("gaussian", 0.05).fit(X + c) for c in (0, 1e8))
    np.testing.assert_allclose(far.phi_, near.phi_, atol=1e-6)


def test_columns_far_from_zero_are_fitted_in_any_layout():
    X = np.hstack([oracle.correlated_table("gaussian", 300, 4), np.zeros((300, 30))])
    near = SquareRootGraphicalModel("gaussian", 0.05).fit(X).phi_[:4, :4]
    X[:, :4] += 1e7
    for table in (X, sp.csr_array(X[:, :4])):
        far = SquareRootGraphicalModel("gaussian", 0.05).fit(table)
        np.testing.assert_allclose(far.phi_[:4, :4], near, atol=1e-6)


def test_gaussian_strengths_are_partial_correlations_that_the_penalty_has_not_shrunk():
    X = oracle.correlated_table("gaussian", 300, 6)
    edges = SquareRootGraphicalModel("gaussian").fit(X).edges()
    linked, slopes = np.zeros((6, 6), bool), np.zeros((6, 6))
    linked[edges.source, edges.target] = linked[edges.target, edges.source] = True
    for s, others in enumerate(linked):
        slopes[s, others] = np.linalg.lstsq(X[:, others] - X[:, others].mean(axis=0), X[:, s])[0]
    partial = np.sign(slopes) * np.sqrt(np.abs(slopes * slopes.T))
    np.testing.assert_allclose(edges.strength, partial[edges.source, edges.target], atol=0.005)


def test_phi_is_the_average_with_node_terms_refitted(family):
    X = oracle.correlated_table(family, 300, 7)
    model = SquareRootGraphicalModel(family, 0.04).fit(X)
    average = (model.node_phi_ + model.node_phi_.T) / 2
    np.testing.assert_array_equal(model.phi_, model.phi_.T)
    np.testing.assert_allclose(np.triu(model.phi_, 1), np.triu(average, 1), atol=1e-14)
    for s in range(7):
        _, gradient, in_theta = oracle.node_loss(family, X, s, model.phi_[s], model.theta_[s])
        assert max(abs(gradient[s]), abs(in_theta)) < 1e-5
    edges = model.edges()
    chosen = model.node_phi_ != 0
    np.testing.assert_array_equal(edges.both, (chosen & chosen.T)[edges.source, edges.target])


def test_an_average_that_cannot_be_normalised_is_shrunk_a_little():
    model = SquareRootGraphicalModel("exponential", 0.03).fit(datasets.airport_delays())
    average = (model.node_phi_ + model.node_phi_.T) / 2
    assert np.linalg.eigvalsh(average).max() > 0 > np.linalg.eigvalsh(model.phi_).max()
    assert 0.85 < model.shrinkage_ < 1
    np.testing.assert_allclose(np.triu(model.phi_, 1), model.shrinkage_ * np.triu(average, 1))


def awkward(kind, family):
    X = oracle.correlated_table(family, 120, 8)
    match kind:
        case "constant":
            X[:, 1], X[:, 5] = 0, 1 if family == "bernoulli" else 7
        case "zero or one":
            X[:, 2], X[:, 3] = X[:, 2] > X[:, 2].mean(), np.arange(120) == 5
        case "duplicates":
            X[:, 4] = X[:, 6] = X[:, 0]
        case "empty rows":
            X[::3] = 0
        case "mostly zeros":
            X *= np.random.default_rng(0).random(X.shape) < 0.12
        case "wide":
            X = oracle.correlated_table(family, 12, 150)
        case "five rows":
            X = X[:5]
        case "one row":
            X = X[:1]
        case "one column":
            X = X[:, :1]
        case "all zero":
            X[:] = 0
    return X


COLUMNS = ["constant", "zero or one", "duplicates", "empty rows", "mostly zeros", "all zero"]
SHAPES = ["wide", "five rows", "one row", "one column"]


@pytest.mark.parametrize("kind", COLUMNS + SHAPES)
@pytest.mark.parametrize("alpha", ["auto", 0.1])
@pytest.mark.filterwarnings("ignore:To make a sound distribution")
@pytest.mark.usefixtures("short_chains")
def test_awkward_data_just_work(kind, family, alpha):
    X = awkward(kind, family)
    model = SquareRootGraphicalModel(family, alpha).fit(X)
    assert model.converged_
    assert model.phi_.shape == model.node_phi_.shape == (X.shape[1],) * 2
    for values in (model.phi_, model.theta_, model.node_phi_, model.edges().strength):
        assert np.isfinite(values).all()
    assert np.isfinite(model.pseudo_score(X))
    SquareRootGraphicalModel.from_parameters(model.phi_, model.theta_, family)
    constant = np.flatnonzero(np.ptp(X, axis=0) == 0)
    assert not set(constant) & {node for pair in pairs(model) for node in pair}
    for s in constant[:2]:
        assert model.conditional(X, s).mean() == pytest.approx(X[:, s], abs=1e-4)
    if kind == "duplicates":
        assert len(pairs(model) & {(0, 4), (0, 6), (4, 6)}) >= 2


@pytest.mark.parametrize("layout", [pd.DataFrame, lambda X: sp.csc_matrix(X.to_numpy())])
@pytest.mark.parametrize(
    ("family", "value", "advice"),
    [
        ("poisson", -1, "gaussian family"),
        ("poisson", 2.5, "exponential family"),
        ("exponential", -0.5, "gaussian family"),
        ("bernoulli", 2, "poisson family"),
        ("gaussian", np.nan, "NaN.*copula"),
        ("poisson", np.inf, "inf.*fill or drop"),
    ],
)
def test_a_forbidden_value_is_named_with_its_place(family, value, advice, layout):
    X = pd.DataFrame(np.eye(9, 4), columns=list("abcd"))
    X.iloc[7, 2] = value
    with pytest.raises(InputError, match=advice) as error:
        SquareRootGraphicalModel(family).fit(layout(X))
    assert "column 2" in str(error.value)
    assert "row 7" in str(error.value)
    assert ("'c'" in str(error.value)) == (layout is pd.DataFrame)


def test_the_advice_fits_the_values_of_every_chunk():
    X = np.zeros((300_000, 4))
    X[5, 1], X[299_000, 2] = 0.5, -3
    with pytest.raises(InputError, match=r"0\.5 in column 1, row 5.*gaussian family"):
        SquareRootGraphicalModel("poisson").fit(X)


@pytest.mark.parametrize(
    "setting",
    [
        {"family": "gamma"},
        {"alpha": -1},
        {"alpha": [0.1, 0.2]},
        {"alpha": "cv"},
        {"penalty": "l2"},
        {"standardize": "no"},
        {"stabilize": "yes"},
        {"tol": 0},
    ],
)
def test_a_bad_setting_is_named(setting):
    with pytest.raises(InputError, match=next(iter(setting))):
        SquareRootGraphicalModel(**setting).fit(np.eye(4))


def test_tensors_and_absurd_scales_are_refused():
    with pytest.raises(InputError, match="SylvesterGraphicalModel"):
        SquareRootGraphicalModel("poisson").fit(np.ones((4, 3, 2)))
    for family in ("gaussian", "copula"):
        with pytest.raises(InputError, match=r"1e\+300 in column 1, row 1"):
            SquareRootGraphicalModel(family).fit(np.eye(3) * [1, 1e300, 1])
    with pytest.raises(InputError, match=r"Column 1 .*Rescale"):
        SquareRootGraphicalModel("gaussian").fit(np.eye(3) * [1, 1e-200, 1])


@pytest.mark.parametrize("dense_up_to", [2000, 5])
@pytest.mark.usefixtures("short_chains")
def test_a_saved_model_answers_as_before(tmp_path, monkeypatch, dense_up_to):
    monkeypatch.setattr("palm_dist.sqr.model.DENSE_UP_TO", dense_up_to)
    X = datasets.airport_delays().iloc[:, :8]
    model = SquareRootGraphicalModel("exponential", 0.1, refit=False).fit(X)
    score = model.score(X)
    model.save(tmp_path / "model.zarr")
    loaded = load(tmp_path / "model.zarr")
    assert sp.issparse(loaded.phi_) == (dense_up_to == 5)
    assert loaded.get_params() == model.get_params()
    assert (loaded.score(X), loaded.relative_likelihood(X)) == (score, model.relative_likelihood(X))
    pd.testing.assert_frame_equal(loaded.edges(), model.edges())
    pd.testing.assert_frame_equal(loaded.history_, model.history_)
    np.testing.assert_array_equal(loaded.sample(5, 0), model.sample(5, 0))
    (table,) = loaded.factors().values()
    np.testing.assert_array_equal(
        table.loc[X.columns, X.columns], sp.csr_array(model.phi_).toarray()
    )


def test_the_command_fits_a_csv_file(tmp_path):
    data, output = str(datasets.FOLDER / "airport_delays.csv"), str(tmp_path / "model.zarr")
    result = CliRunner().invoke(main, ["fit", "sqr", data, "--family", "exponential", "-o", output])
    assert result.exit_code == 0, result.output
    assert ("EWR", "LGA") in pairs(load(output))
    result = CliRunner().invoke(
        main, ["fit", "sqr", data, "--family", "poisson", "-o", output, "--overwrite"]
    )
    assert result.exit_code == 1
    assert "'ATL'" in result.output
    assert "exponential family would fit these values, and so would the copula" in result.output


@pytest.mark.filterwarnings("ignore:To make a sound distribution")
def test_raw_rna_counts_converge_and_point_to_the_family_that_suits_them(shared_data):
    X = pd.read_csv(shared_data / "brca_raw.csv.gz").iloc[:, :150]
    assert SquareRootGraphicalModel("exponential").fit(X).converged_
    with pytest.warns(UserWarning, match="too spread out.*exponential family"):
        model = SquareRootGraphicalModel("poisson", 0.42, depth=False).fit(X)
    assert model.converged_
    assert np.isfinite(model.phi_).all()


@parametrize_with_checks([SquareRootGraphicalModel(name) for name in ("gaussian", "exponential")])
@pytest.mark.usefixtures("short_chains")
def test_scikit_learn_conventions(estimator, check):
    check(estimator)
