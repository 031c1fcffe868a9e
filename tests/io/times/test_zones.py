import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import palm_dist
from palm_dist import InputError, convert, open_source, windows
from palm_dist.io.times.time_steps import TimeStep

ZONE = "America/Chicago"
HOURS = pd.date_range(end="2021-03-18", periods=240, freq="h", tz=ZONE, name="time")


def cycling(times):
    noise = 0.1 * np.random.default_rng(0).standard_normal((len(times), 2))
    wave = np.cos(2 * np.pi * times.hour.to_numpy() / 24)
    return pd.DataFrame(5 * wave[:, np.newaxis] + noise, times, ["a", "b"])


def spelled(times):
    return [str(time) for time in np.ravel(times)]


@pytest.fixture(scope="module")
def model():
    estimator = palm_dist.SylvesterGraphicalModel(alpha=0.1, cycles=["daily"])
    return estimator.fit(windows(cycling(HOURS), 2))


@pytest.mark.parametrize("has_name", [True, False])
@pytest.mark.parametrize("suffix", ["csv", "parquet", "nc", "zarr"])
def test_files_keep_the_local_clock(tmp_path, suffix, has_name):
    table = cycling(HOURS).reset_index()
    convert(table if has_name else table.astype({"time": str}), tmp_path / f"a.{suffix}")
    cut = windows(tmp_path / f"a.{suffix}", 2)
    assert spelled(cut.axes[0].labels) == spelled(HOURS[:-1])


@pytest.mark.parametrize("start", ["2021-03-13", "2021-11-06"])
@pytest.mark.parametrize(
    ("freq", "text"), [("h", "1 hour"), ("D", "1 day"), ("B", "1 weekday"), ("MS", "1 month")]
)
@pytest.mark.parametrize("zone", [ZONE, "Pacific/Auckland"])
def test_summer_time_is_no_gap(start, freq, text, zone):
    times = pd.date_range(start, periods=40, freq=freq, tz=zone)
    step = TimeStep.of(labels := times.to_numpy())
    assert str(step) == text and not step.breaks(labels).any()
    assert spelled(step.after(labels[:-2], [2])) == spelled(times[2:])


def test_a_forecast_follows_the_local_clock_in_whatever_zone_it_is_asked(model, tmp_path):
    model.save(tmp_path / "model.zarr")
    table = cycling(pd.date_range(end="2021-11-07 08:00", periods=18, freq="h", tz=ZONE))
    for given in (table[:12], table[:12].tz_convert("UTC")):
        ahead = palm_dist.load(tmp_path / "model.zarr").forecast(given.rename_axis("time"), steps=6)
        assert spelled(ahead.valid_time) == spelled(table.index[12:])
        assert_allclose(ahead[0], table[12:], atol=0.4)


def test_a_stored_model_that_names_no_zone_was_fitted_in_utc():
    table = cycling(HOURS)
    fitted = palm_dist.SylvesterGraphicalModel(alpha=0.1, cycles=["daily"])
    content = fitted.fit(windows(table.tz_convert(None), 2))._to_store()
    del content.attrs["time_zone"]
    stored = type(fitted)._from_store(content)
    xr.testing.assert_allclose(stored.forecast(table), fitted.forecast(table.tz_convert(None)))


def test_covariates_are_joined_by_the_instant():
    load = pd.Series(np.arange(240.0), HOURS.tz_convert("UTC"), name="load")[::-1]
    source = open_source(cycling(HOURS), covariates=load)
    assert_array_equal(source.aligned["covariates"]["load"], np.arange(240))


def test_naive_and_zoned_times_are_never_joined(model):
    zoned, naive = cycling(HOURS), cycling(HOURS).tz_convert(None)
    with pytest.raises(InputError, match="have no time zone, but the model's have one"):
        model.forecast(naive)
    with pytest.raises(InputError, match="a time zone, but those of the covariate's index have no"):
        open_source(zoned, covariates=naive["a"])
    with pytest.raises(InputError, match="no time zone, but those of metadata have one"):
        open_source(naive[["b"]], covariates="a", metadata=zoned.reset_index())
