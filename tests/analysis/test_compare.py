import numpy as np
import pandas as pd
import pytest
import scipy.stats
from click.testing import CliRunner

from palm_dist import (
    InputError,
    KroneckerSumGraphicalModel,
    SquareRootGraphicalModel,
    SylvesterGraphicalModel,
    compare,
    windows,
)
from palm_dist.analysis import compare as module
from palm_dist.cli import main
from palm_dist.engine import slabs
from palm_dist.stats.two_sample import Batches, compare_correlations

CHANGE = 0.25


def chain(size, extra=0.0):
    """A precision matrix with unit diagonal, in which the pair (1, 4) has the strength `extra`."""
    matrix = np.eye(size) - 0.3 * (np.eye(size, k=1) + np.eye(size, k=-1))
    matrix[1, 4] = matrix[4, 1] = -extra
    return matrix


def two_tables(seed, n=1500, extra=CHANGE):
    random = np.random.default_rng(seed)
    covariances = [np.linalg.inv(chain(8, strength)) for strength in (0.0, extra)]
    parts = [random.multivariate_normal(np.zeros(8), matrix, n) for matrix in covariances]
    return np.vstack(parts), np.repeat(["before", "treated"], n)


def only_change(table):
    assert table[["source", "target"]].values.tolist() == [[1, 4]]
    assert table.attrs["p_value"] < 0.01
    return table.iloc[0]


@pytest.mark.parametrize("family", ["gaussian", "copula"])
def test_a_changed_edge_of_a_table_is_found_alone_and_measured(family):
    X, groups = two_tables(0)
    X[groups == "treated"] += np.arange(8) / 4
    table = compare(SquareRootGraphicalModel(family), X, groups)
    assert list(table) == ["source", "target", "difference", "stderr", "q_value"]
    assert table.attrs["groups"] == ["before", "treated"]
    assert only_change(table)["difference"] == pytest.approx(CHANGE, abs=0.08)


def test_a_changed_edge_of_counts_is_found():
    models = (
        SquareRootGraphicalModel.from_parameters((np.eye(6) - chain(6, extra)), np.ones(6))
        for extra in (0.0, 0.45)
    )
    X = np.vstack([model.sample(2500, 0, burn_in=30, thinning=3) for model in models])
    table = compare(SquareRootGraphicalModel("poisson"), X, np.repeat([0, 1], 2500))
    assert only_change(table)["difference"] > 0


@pytest.mark.parametrize("model", [SylvesterGraphicalModel, KroneckerSumGraphicalModel])
def test_a_changed_edge_of_a_tensor_is_found_alone_and_measured(model):
    laws = [model.from_parameters([chain(10), chain(8, extra)]) for extra in (0.0, CHANGE)]
    X = np.concatenate([law.sample(3000, seed) for seed, law in enumerate(laws)])
    found = only_change(compare(model(), X, np.repeat([0, 1], 3000), fdr=0.001))
    assert found["mode"] == 1
    assert found["difference"] == pytest.approx(CHANGE / 2, abs=0.03)  # ⊕Ψ has the diagonal 2


def test_a_few_wild_trials_hide_no_change():
    laws = [SylvesterGraphicalModel.from_parameters([chain(40), chain(8, e)]) for e in (0, CHANGE)]
    X = np.concatenate([law.sample(60, seed) for seed, law in enumerate(laws)])
    X[::30] *= 10
    assert only_change(compare(SylvesterGraphicalModel(), X, np.arange(120) >= 60))["mode"] == 1


def test_a_group_that_only_has_another_mean_scale_or_share_of_gaps_does_not_differ():
    X, groups = two_tables(1, extra=0.0)
    is_treated = (groups == "treated")[:, None]
    wider = compare(
        SquareRootGraphicalModel("gaussian"), np.where(is_treated, 3 * X + 5, X), groups
    )
    X[is_treated & (np.random.default_rng(0).random(X.shape) < 0.4)] = np.nan
    gappy = compare(SquareRootGraphicalModel("copula"), X, groups)
    assert wider.empty
    assert gappy.empty
    assert min(wider.attrs["p_value"], gappy.attrs["p_value"]) > 0.01


def test_blocks_keep_subjects_with_graphs_of_their_own_from_passing_for_a_difference():
    random = np.random.default_rng(0)
    subjects = random.permutation(np.repeat(np.arange(12), 300))
    mixings = np.eye(8) + 0.25 * random.standard_normal((12, 8, 8))
    X = np.einsum("nab,nb->na", mixings[subjects], random.standard_normal((3600, 8)))
    estimator = SquareRootGraphicalModel("gaussian")
    assert len(compare(estimator, X, subjects % 2)) > 5
    assert compare(estimator, X, subjects % 2, blocks=subjects).empty


def test_the_global_test_keeps_its_level_on_few_large_samples():
    draws = (np.random.default_rng(seed).standard_normal((16, 40, 40)) for seed in range(12))
    tables = [compare(SylvesterGraphicalModel(), X, np.arange(16) % 2) for X in draws]
    assert sum(table.attrs["p_value"] < 0.1 for table in tables) <= 2


def test_windows_across_two_groups_are_left_out():
    series = np.random.default_rng(0).standard_normal((400, 5))
    table = compare(SylvesterGraphicalModel(), windows(series, 3), np.arange(400) >= 200, fdr=1)
    assert len(table) == 3 + 10
    assert table["q_value"].min() > 0.05


def test_slabs_and_bands_change_nothing(monkeypatch):
    X, groups = two_tables(2, n=200)
    estimator = SquareRootGraphicalModel("gaussian")
    whole = compare(estimator, X, groups, fdr=1)
    monkeypatch.setattr(slabs, "SMALLEST_SLAB", 2**10)
    monkeypatch.setattr(module, "SUMS_PER_PASS", 64 * 11)
    monkeypatch.setattr(module, "_RESIDUAL_ENTRIES", 100)
    parts = compare(estimator, X, groups, fdr=1)
    pd.testing.assert_frame_equal(parts, whole, rtol=1e-5)
    assert len(whole) == 28
    assert parts.attrs["p_value"] == pytest.approx(whole.attrs["p_value"])


def test_equal_batches_give_welchs_test():
    values = np.random.default_rng(0).standard_normal((20, 5)) * np.repeat([1, 3], 10)[:, None]
    sums = [7 * np.array([[1, *row], np.ones(6)]) for row in values]  # of nodes of variance 1
    found, gram = compare_correlations(sums, Batches(np.full(20, 7), np.arange(20) >= 10))
    expected = scipy.stats.ttest_ind(values[10:], values[:10], equal_var=False)
    np.testing.assert_allclose(found.difference / found.stderr, expected.statistic)
    np.testing.assert_allclose(found.likely(1.0)[1], expected.pvalue)
    level = np.median(expected.pvalue) * 1.001
    np.testing.assert_array_equal(found.likely(level)[0], np.flatnonzero(expected.pvalue < level))
    standard = scipy.stats.zscore(values)
    np.testing.assert_allclose(gram, standard @ standard.T)


@pytest.mark.parametrize(
    ("groups", "message"),
    [(np.arange(40) % 3, "found 3"), (np.arange(40) < 2, "True has 2"), (np.ones(39), "39 rows")],
)
def test_unusable_groups_are_named(groups, message):
    with pytest.raises(InputError, match=message):
        compare(SquareRootGraphicalModel(), two_tables(0, n=20)[0], groups)


def test_the_command_takes_its_groups_from_the_table_or_a_second_file(tmp_path):
    X, groups = two_tables(0)
    table = pd.DataFrame(X, [f"s{i}" for i in range(len(X))], list("abcdefgh")).rename_axis("id")
    sheet = pd.DataFrame({"arm, day 1": groups, "cage": np.arange(len(X)) // 50}, table.index)
    table.join(sheet).to_csv(tmp_path / "joined.csv")
    table.to_csv(tmp_path / "x.csv")
    sheet[::-1].to_csv(tmp_path / "sheet.csv")
    for data in (["joined.csv"], ["x.csv", "--metadata", "sheet.csv"]):
        files = [str(tmp_path / word) if "." in word else word for word in data]
        options = ["--groups", "arm, day 1", "--blocks", "cage"]
        result = CliRunner().invoke(main, ["compare", "sqr", *files, *options])
        assert [line[:4] for line in result.stdout.splitlines()] == ["sour", "b,e,"], result.output
        assert "treated less that in before" in result.stderr
