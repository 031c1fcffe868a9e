import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from benchmarks.battery import tensors
from benchmarks.battery.fields import smooth_field, with_scattered_gaps
from palm_dist import (
    InputError,
    KroneckerSumGraphicalModel,
    SylvesterGraphicalModel,
    ar1_factor,
    load,
    plot_backtest,
    windows,
)


@pytest.fixture(scope="module")
def weather():
    """Two variables in their own units, with a daily cycle, gaps, and one station never seen."""
    values = tensors.remembering(tensors.white(0, (700, 4, 2)), 0.9)
    values += tensors.per_sample(2 * np.cos(2 * np.pi * np.arange(700) / 24))
    values = with_scattered_gaps(values, 0, 0.05)
    values[:, 3, 0] = np.nan
    variables = {
        "t": (("time", "site"), 280 + values[..., 0], {"units": "K"}),
        "p": (("time", "site"), 1e5 + 500 * values[..., 1], {"units": "Pa"}),
    }
    times = pd.date_range("2020", periods=700, freq="h")
    return xr.Dataset(variables, {"time": times, "height": ("site", [1.0, 2, 3, 4])})


@pytest.fixture(scope="module")
def model(weather):
    return SylvesterGraphicalModel().fit(windows(weather.isel(time=slice(400)), 4))


def test_a_series_gives_the_forecast_that_follows_its_end(weather, model):
    recent = weather.isel(time=slice(500, 600))
    found = model.forecast(recent, steps=2, return_std=True)
    wanted = model.forecast(windows(recent, 3), steps=2, return_std=True)
    for one, every in zip(found, wanted, strict=True):
        xr.testing.assert_allclose(one, every.isel(window_start=[-1]))
    assert_array_equal(found[0]["valid_time"], [weather["time"][600:602]])
    with pytest.raises(InputError, match=r"last 3 steps .* span a gap in time"):
        model.forecast(recent.drop_isel(time=-2))


def test_a_series_with_no_dates_is_forecast_in_step_with_its_cycle_and_covariates():
    steps = np.arange(900)
    drive = np.random.default_rng(0).standard_normal((900, 1))
    series = tensors.white(0, (900, 3)) + 9 * np.cos(2 * np.pi * steps / 17)[:, None] + 5 * drive
    model = SylvesterGraphicalModel().fit(windows(series[:600], 3), covariates=drive[:600])
    known = {"covariates": drive[650:800], "future_covariates": drive[800:803]}
    assert_allclose(model.forecast(series[650:800], steps=3, **known), [series[800:803]], atol=3.5)


@pytest.mark.parametrize("kind", [SylvesterGraphicalModel, KroneckerSumGraphicalModel])
@pytest.mark.parametrize("mode", [0, 1])
def test_a_past_with_gaps_gives_the_dense_conditional(kind, mode):
    model = kind.from_parameters([ar1_factor(4, 0.8), ar1_factor(3)], np.arange(12).reshape(4, 3))
    past = with_scattered_gaps(np.delete(model.sample(6, 0), -1, mode + 1), 0, 0.3)
    found, spread = model.forecast(past, mode, return_std=True)
    covariance, mean = model.covariance_operator() @ np.eye(12), model.mean_.ravel()
    last = np.arange(12).reshape(4, 3).take(-1, mode)
    for sample, forecast, deviation in zip(past, found, spread, strict=True):
        x = np.insert(sample, sample.shape[mode], np.nan, mode).ravel()
        seen = np.flatnonzero(~np.isnan(x))
        across = covariance[np.ix_(seen, last)]
        gain = np.linalg.solve(covariance[np.ix_(seen, seen)], across)
        assert_allclose(forecast, mean[last] + (x - mean)[seen] @ gain, atol=1e-6)
        variances = covariance.diagonal()[last] - np.sum(gain * across, axis=0)
        assert_allclose(deviation, np.sqrt(variances), rtol=0.2)


def test_a_dataset_comes_back_with_times_units_and_coordinates(model, weather, tmp_path):
    model.save(tmp_path / "m")
    past = windows(weather[["p", "t"]].isel(time=slice(400, 420)), 3)
    found, spread = load(tmp_path / "m").forecast(past, steps=14, return_std=True)
    xr.testing.assert_identical(spread, model.forecast(past, steps=14, return_std=True)[1])
    assert found["t"].dims == ("window_start", "step", "site")
    assert (found["t"].attrs, spread["p"].attrs) == ({"units": "K"}, {"units": "Pa"})
    assert_array_equal(found["height"], weather["height"])
    assert_array_equal(found["valid_time"][0], weather["time"][403:417])
    assert_array_equal(found["t"].isnull().any(["window_start", "step"]), [0, 0, 0, 1])
    assert_array_equal(spread["t"].isnull(), found["t"].isnull())


def test_a_backtest_is_the_forecasts_held_against_the_truth(model, weather):
    later = weather.isel(time=slice(400, None))
    table = model.backtest(later, steps=3)
    assert (table["rmse"] < 0.9 * table["persistence_rmse"]).all()
    assert table["coverage"].between(0.85, 0.95).all()
    found, spread = model.forecast(windows(later.isel(time=slice(-3)), 3), steps=3, return_std=True)
    errors = (found - later.sel(time=found["valid_time"]))["p"].sel(step=3)
    assert table.loc[(3, "p"), "rmse"] == pytest.approx(float((errors**2).mean()) ** 0.5, rel=1e-3)
    inside = (abs(errors) <= 1.6449 * spread["p"].sel(step=3)).where(errors.notnull())
    assert table.loc[(3, "p"), "coverage"] == pytest.approx(float(inside.mean()), abs=2e-3)
    errors, coverage = plot_backtest(table)
    assert_allclose(coverage.lines[1].get_ydata(), 100 * table["coverage"].xs("p", level=1))


def test_another_step_is_refused(model, weather):
    sparse = weather.isel(time=slice(None, None, 6))
    for ask in (model.backtest, model.impute, lambda X: model.forecast(windows(X, 3))):
        with pytest.raises(InputError, match=r"step of 1 hour, but .* one of 6 hours"):
            ask(sparse)


def test_the_spread_is_calibrated_where_the_model_is_wrong():
    series = smooth_field(0, (500, 8, 8)) * np.where(np.add.outer(range(8), range(8)) % 3, 1, 1.5)
    model = SylvesterGraphicalModel().fit(windows(series[:250], 5))
    assert model.backtest(series[250:])["coverage"].between(0.86, 0.94).all()
    assert model.backtest(2 * series[250:])["coverage"].max() < 0.7
    model.calibrate(2 * series[250:])
    assert model.backtest(2 * series[250:])["coverage"].between(0.88, 0.93).all()


def test_few_samples_do_not_flatter_the_spread():
    X = tensors.white(0, (108, 3, 20, 10))
    table = SylvesterGraphicalModel().fit(X[:8]).backtest(X[8:])
    assert table["coverage"].item() == pytest.approx(0.9, abs=0.02)


def test_covariates_of_the_steps_to_come_are_used():
    driver = tensors.white(1, 203)
    series = tensors.white(0, (203, 3)) + 20 * driver[:, None]
    model = SylvesterGraphicalModel().fit(windows(series[:200], 3), covariates=driver[:200])
    past = {"past": windows(series[190:201], 2), "covariates": driver[190:201], "steps": 2}
    found = model.forecast(**past, future_covariates=driver[201:])
    assert np.abs(found - windows(series[192:], 2)).max() < 5
    with pytest.raises(InputError, match="future_covariates"):
        model.forecast(**past)


def test_a_backtest_on_the_training_data_says_so(model, weather, tmp_path):
    model.save(tmp_path / "m")
    with pytest.warns(match="100% of the dates .* are those of the fit"):
        load(tmp_path / "m").backtest(weather.isel(time=slice(30)), steps=1)


def test_trials_are_calibrated_along_their_time():
    trials = smooth_field(0, (4, 6000)).reshape(4, 600, 10).swapaxes(0, 1) * [[1], [2], [1], [1]]
    trials[..., -1] += 0.3 * tensors.white(1, (600, 1))  # a shock that all the channels share
    X = xr.DataArray(trials, {"time": np.arange(10) / 256}, ["trial", "channel", "time"])
    table = SylvesterGraphicalModel().fit(X[:300]).backtest(X[300:], "time", by="channel")
    assert table["coverage"].between(0.85, 0.95).all()
