import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

from palm_dist import open_source
from palm_dist.engine.passes import Passes
from palm_dist.engine.runner import Runner
from palm_dist.model import check


def counts(n, seed):
    rng = np.random.default_rng(seed)
    return 1.0 * rng.poisson(np.exp(rng.standard_normal((n, 1)) * np.linspace(-1, 1, 12)))


def test_the_statistics_are_those_of_pandas():
    data, draws, labels = counts(400, 0), counts(900, 1), list("abcdefghijkl")
    data[np.random.default_rng(0).random(data.shape) < 0.1] = np.nan
    table = check.comparison(data, draws, labels, np.full(12, 0.8))
    parts = dict(list(table.groupby("statistic")))
    for side, values in (("data", data), ("model", draws)):
        frame, pairs = pd.DataFrame(values, columns=labels), parts["correlation"]
        np.testing.assert_allclose(parts["mean"][side], frame.mean())
        np.testing.assert_allclose(parts["variance"][side], frame.var(ddof=0))
        np.testing.assert_allclose(parts["zeros"][side], (frame == 0).sum() / frame.count())
        spearman = frame.corr("spearman").stack()
        expected = spearman[list(zip(pairs.variable, pairs.other, strict=True))]
        np.testing.assert_allclose(pairs[side], expected, atol=0.01 if side == "data" else 1e-12)
    assert len(pairs) == 50
    assert pairs.data.abs().is_monotonic_decreasing
    assert check.verdict(table)[-1] == "Its 90% intervals cover 80% of the values."


def test_samples_without_the_dependence_are_told_from_good_ones():
    data, draws = counts(3000, 0), counts(3000, 1)
    good = check.agreement(check.comparison(data, draws, range(12)))
    shuffled = 2 * np.random.default_rng(0).permuted(draws, axis=0)
    bad = check.agreement(check.comparison(data, shuffled, range(12)))
    assert good == pytest.approx({"mean": 1, "zeros": 0, "correlation": 1}, abs=0.1)
    assert bad == pytest.approx({"mean": 0, "zeros": 0, "correlation": 0}, abs=0.1)


def test_constant_and_empty_variables_are_passed_over():
    data = np.column_stack([np.ones(5), np.full(5, np.nan)])
    assert list(check.comparison(data, np.ones((9, 2)), ["a", "b"]).statistic) == [
        "mean",
        "variance",
        "zeros",
    ]


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
def test_too_many_rows_are_thinned_evenly(layout):
    X = np.arange(200_000.0)[:, None] * [1, 1]
    with Runner() as runner:
        rows = check.checked_rows(Passes(open_source(layout(X), exposure=X[:, 0] + 1), runner))
    np.testing.assert_array_equal(rows.values, X[::10])
    np.testing.assert_array_equal(rows.aligned["exposure"], X[::10, 0] + 1)
