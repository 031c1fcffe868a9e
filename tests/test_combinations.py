"""Whatever is combined, the outcome is a finite result or one of our own errors."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.combinations import combination, faults
from palm_dist import InputError, SquareRootGraphicalModel, SylvesterGraphicalModel

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape)


LONGER = [
    pytest.param(k, marks=pytest.mark.statistical) for k in [*range(4, 24), 1020, 1077, 20278]
]


@pytest.mark.parametrize("seed", [*range(4), *LONGER])
def test_a_combination_has_no_fault(seed, tmp_path):
    found, _ = faults(seed, tmp_path)
    assert not found, f"python -m benchmarks.combinations {seed}\n{combination(seed)}"


def test_a_mode_of_one_frame_has_no_past():
    model = SylvesterGraphicalModel().fit(X := normal(30, 1, 3))
    with pytest.raises(InputError, match="Mode 0 has one frame"):
        model.backtest(X)
    assert model.backtest(X, mode=1)["count"].item() == 30


def test_a_backtest_has_rows_only_for_what_it_compared():
    X = normal(30, 4, 3)
    X[:, -1] = 1.0
    model = SylvesterGraphicalModel().fit(X)
    with pytest.raises(InputError, match="was constant in the fit"):
        model.backtest(X)
    assert model.backtest(X, mode=1, by=0)["count"].to_dict() == {(1, k): 30 for k in range(3)}


@pytest.mark.parametrize("query", ["score", "impute", "check", "backtest", "calibrate"])
@pytest.mark.parametrize(("value", "text"), [(np.inf, "infinity"), (1e300, "square overflows")])
def test_every_query_names_a_value_that_it_cannot_take(query, value, text):
    model, X = SylvesterGraphicalModel.from_parameters([np.eye(2), np.eye(3)]), normal(9, 2, 3)
    X[4, 1, 2] = value
    with pytest.raises(InputError, match=rf"{text}, in sample 4 at index \(1, 2\)"):
        getattr(model, query)(X)


def test_a_column_too_small_for_the_choice_of_a_family_is_named():
    with pytest.raises(InputError, match="Column 1 is too small"):
        SquareRootGraphicalModel().fit(normal(30, 2) * [1, 1e-300])


def test_cycles_that_leave_no_variance_are_refused():
    X = normal(4, 4, 3)
    X[X > 0.7] = np.nan
    with pytest.raises(InputError, match="too many covariates and cycles for 4 samples"):
        SylvesterGraphicalModel(cycles=[7]).fit(X)


@pytest.mark.parametrize("columns", [1, 3])
def test_a_gap_in_a_constant_column_is_summed_out(columns):
    X = normal(50, columns)
    X[:, -1], X[3, -1] = 1.0, np.nan
    model = SquareRootGraphicalModel().fit(X)
    gap, filled = model.score_samples(np.array([X[3], np.nan_to_num(X[3], nan=1.0)]))
    assert filled - gap == pytest.approx(np.log((49 + 1 / 2) / 50))


def test_whole_numbers_far_apart_keep_their_probability():
    counts = np.random.default_rng(0).poisson(3, (50, 2))
    model = SquareRootGraphicalModel("copula").fit(counts)
    near, far = model.score_samples(np.array([[3, 1e9], [3, 1e12]]))
    assert near - far == pytest.approx(2 * np.log(1e3))  # the tail falls as 1/distance²


@pytest.mark.parametrize("family", ["gaussian", "copula", "poisson"])
def test_a_redundant_column_is_named_and_leaves_strengths_within_one(family):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.poisson(4, (200, 3)), columns=["a", "b", "c"])
    table["total"] = table["a"] + table["b"]
    model = SquareRootGraphicalModel(family).fit(table)
    assert 0.9 < model.edges()["strength"].abs().max() <= 1
    (note,) = (note for note in model.notes_ if "redundant" in note)
    assert note.startswith("Column 3 ('total') is redundant") and "of 'a', 'b'." in note
    table.loc[0, "total"] += 1
    assert "redundant" not in str(SquareRootGraphicalModel(family).fit(table).notes_)
