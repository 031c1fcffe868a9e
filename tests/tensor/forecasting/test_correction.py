import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge

from benchmarks.battery import tensors
from palm_dist import SylvesterGraphicalModel, load, windows
from palm_dist.tensor.forecasting import correction


def downwind(steps):
    """Each site takes its western neighbour's value, which no symmetric factor can describe."""
    series = tensors.white(0, (steps, 8))
    for step in range(1, steps):
        series[step] += 0.9 * np.roll(series[step - 1], 1)
    return series


def test_the_ridge_and_its_residuals_match_scikit_learn(monkeypatch):
    monkeypatch.setattr(correction, "RIDGES", np.array([0.3, 1e6]))
    design = tensors.white(0, (50, 4))
    errors = design @ tensors.white(1, (4, 3)) + tensors.white(2, (50, 3))
    left, ridge = errors.copy(), Ridge(0.3 * 50, fit_intercept=False)
    assert_allclose(correction._ridge(design, left, 2), ridge.fit(design, errors).coef_.T)
    seen = np.r_[:8, 22:50]
    held_out = ridge.fit(design[seen], errors[seen]).predict(design[10:20])
    assert_allclose(left[10:20], errors[10:20] - held_out)


@pytest.mark.parametrize("unit", [1.0, 1e-30])
def test_a_pattern_is_carried_downwind(unit, tmp_path):
    series = unit * downwind(1000)
    SylvesterGraphicalModel().fit(windows(series[:600], 3)).save(tmp_path / "m")
    table = load(tmp_path / "m").backtest(series[600:], steps=14)
    best = np.sqrt(np.cumsum(0.81 ** np.arange(14)))
    assert_allclose(table["rmse"] / unit, best, rtol=0.08)
    assert table["coverage"].between(0.86, 0.94).all()


def test_an_anomaly_may_fade_faster_by_day():
    phase, series = np.cos(2 * np.pi * np.arange(1200) / 24), tensors.white(0, (1200, 4))
    for step in range(1, 1200):
        series[step] += (0.4 + 0.6 * phase[step]) * series[step - 1]
    hours = tensors.dated(series + 3 * phase[:, np.newaxis], "h")
    model = SylvesterGraphicalModel().fit(windows(hours[:800], 3))
    assert model.backtest(hours[800:], steps=1)["rmse"].item() < 1.05


def test_forecasts_that_cannot_be_bettered_stay_as_they_are():
    series = tensors.remembering(tensors.white(0, (400, 6, 6)), 0.5)
    assert SylvesterGraphicalModel().fit(windows(series, 5))._correction is None
