import datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from palm_dist import InputError, convert, open_source, windows

INPUTS = Path(__file__).parents[1] / "inputs"
DAYS = pd.date_range("2001-01-30", periods=4)
TIMES = {
    "dates": DAYS,
    "date objects": pd.Index(DAYS.date),
    "periods": pd.period_range("2001Q3", periods=4, freq="Q"),
    "durations": DAYS - datetime.datetime(2001, 1, 1),
    "cftime": xr.date_range("2001-02-29", periods=4, calendar="360_day"),
    "years": pd.Index([1998, 1999, 2000, 2001]),
    "seconds": pd.Index([0.0, 0.5, 1.0, 1.5], name="time (s)"),
    "months as text": pd.Index(["2001-8", "2001-9", "2001-10", "2001-11"]),
    "day first": DAYS.strftime("%d.%m.%Y"),
    "month first": DAYS.strftime("%m/%d/%y %H:%M"),
    "named months": DAYS.strftime("%d %b %Y"),
}


@pytest.mark.parametrize("kind", TIMES)
def test_windows_need_time_of_any_type_to_run_forward(kind):
    series = pd.DataFrame({"a": [3, 1, 4, 1]}, TIMES[kind])
    assert len(windows(series, 2)) == 3
    for order, position in (([3, 2, 1, 0], 1), ([0, 2, 1, 3], 2)):
        with pytest.raises(InputError, match=f"back in time at {position}"):
            windows(series.iloc[order], 2)


def test_other_labels_may_come_in_any_order():
    for index in ([3, 2, 1], pd.Index([900, 850, 500], name="level"), list("cba")):
        assert len(windows(pd.DataFrame({"a": [3, 1, 4]}, index), 2)) == 2


@pytest.mark.parametrize(
    ("name", "shape"), [("months_since.nc", (40, 3, 4)), ("time_last.nc", (60, 5))]
)
def test_time_holds_the_samples_even_where_it_does_not_decode(name, shape):
    assert open_source(INPUTS / name).shape == shape


@pytest.mark.parametrize("units", ["months since 1960-01-01", "days since 0000-01-01"])
@pytest.mark.parametrize("suffix", ["nc", "zarr"])
def test_times_that_do_not_decode_keep_their_numbers(tmp_path, units, suffix):
    data = xr.Dataset(
        {"a": (("x", "S"), np.ones((2, 3)))}, {"S": ("S", [1, 2, 3], {"units": units})}
    )
    path = tmp_path / f"a.{suffix}"
    data.to_netcdf(path) if suffix == "nc" else data.to_zarr(path, consolidated=False)
    assert list(open_source(path).axes[0].labels) == [1, 2, 3]


def test_trials_and_a_converted_choice_stay_the_samples(tmp_path):
    data = xr.DataArray(np.ones((2, 3, 4)), dims=("trial", "channel", "time"))
    assert open_source(data).shape == (2, 3, 4)
    convert(data, tmp_path / "a.zarr", sample_axis="channel")
    assert open_source(tmp_path / "a.zarr").shape == (3, 2, 4)
