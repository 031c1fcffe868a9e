import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from palm_dist import InputError, open_source, windows
from palm_dist.io.times.time_steps import DAY, TimeStep, dated


def series(times):
    return xr.DataArray(np.arange(2.0 * len(times)).reshape(-1, 2), {"time": times}, ("time", "x"))


@given(st.sets(st.integers(8, 29), max_size=6), st.integers(1, 5), st.integers(1, 3), st.data())
def test_no_window_spans_a_gap(absent, length, stride, data):
    hours = np.array([hour for hour in range(30) if hour not in absent])
    times = np.datetime64("2020-01-01T00") + hours.astype("m8[h]")
    source = windows(
        xr.DataArray(hours, {"time": times}), length, stride, covariates=hours[:, None]
    )
    runs = np.split(hours, np.flatnonzero(np.diff(hours) > 1) + 1)
    wanted = [run[i : i + length] for run in runs for i in range(0, len(run) - length + 1, stride)]
    assert_array_equal(source, wanted)
    assert_array_equal(source.axes[0].labels, times[0] + np.array(wanted)[:, 0].astype("m8[h]"))
    start = data.draw(st.integers(0, len(wanted) - 1))
    stop = data.draw(st.integers(start + 1, len(wanted)))
    part = source.select(start, stop)
    assert_array_equal(part, wanted[start:stop])
    assert_array_equal(part.read_aligned()["covariates"][..., 0], wanted[start:stop])
    assert any("gap" in note for note in source.notes) == (len(runs) > 1)


@pytest.mark.parametrize(
    ("times", "text"),
    [
        (pd.date_range("2020-01-01", periods=30, freq="6h"), "6 hours"),
        (pd.date_range("2020-01-01", periods=30, freq="MS"), "1 month"),
        (pd.date_range("2020-01-31", periods=30, freq="ME"), "1 month"),
        (pd.date_range("2020-01-01", periods=30, freq="QS"), "3 months"),
        (pd.date_range("1990-01-01", periods=30, freq="YS"), "12 months"),
        (pd.date_range("2020-01-01", periods=30, freq="28D"), "28 days"),
        (pd.bdate_range("2020-01-01", periods=30), "1 weekday"),
        (pd.timedelta_range(0, periods=30, freq="15min"), "15 minutes"),
        (xr.date_range("2000-01-01", periods=30, freq="MS", calendar="noleap"), "1 month"),
        (xr.date_range("2000-02-20", periods=30, freq="D", calendar="360_day"), "1 day"),
        (pd.Index(np.arange(30) * 6), "6"),
    ],
)
def test_calendars_have_no_gaps_and_continue(times, text):
    labels = times.to_numpy()
    step = TimeStep.of(labels)
    assert str(step) == text
    assert len(windows(series(times), 4)) == 27
    assert_array_equal(step.after(labels[:-2], [1, 2]), np.stack([labels[1:-1], labels[2:]], 1))
    assert not step.contradicts(labels[1:4])
    assert step.contradicts(labels[::2])
    assert len(windows(series(times.delete(10)), 4)) == 23


def test_jitter_is_no_gap_and_names_are_no_times():
    seconds = 60 * np.arange(50) + np.random.default_rng(0).integers(-5, 5, 50)
    assert len(windows(series(seconds.astype("M8[s]")), 5)) == 46
    assert len(windows(series([3, 90, 17, 5, 44, 45]).rename(time="site"), 5)) == 2
    assert len(windows(series(list("abcdef")), 5)) == 2


@pytest.mark.parametrize(
    "labels",
    [pd.period_range("2020-01", periods=20, freq="M"), [f"{d}/03/2020" for d in range(1, 21)]],
)
def test_periods_and_dates_in_text_have_gaps_too(labels):
    table = pd.DataFrame(np.random.default_rng(0).random((20, 2)), labels)
    assert len(windows(table, 3)) == 18
    assert len(windows(table.drop(table.index[10]), 3)) == 15


def test_gaps_that_leave_no_window_are_explained():
    with pytest.raises(InputError, match=r"step of 1, but 1 gap.*before 3.*longest run has 3"):
        windows(series([0, 1, 2, 10, 11, 12]), 4)


@pytest.mark.parametrize(
    ("freq", "form", "following"),
    [
        ("MS", "%m/%d/%Y", "2003-05-01"),
        ("D", "%Y%m%d", "2000-02-10"),
        ("MS", "%Y-%m", "2003-05-01"),
    ],
)
def test_windows_of_spelled_dates(tmp_path, freq, form, following):
    times = pd.date_range("2000-01-01", periods=40, freq=freq, name="date").delete([20, 21])
    pd.DataFrame({"a": 0.5}, times).to_csv(tmp_path / "a.csv", date_format=form)
    source = windows(tmp_path / "a.csv", 3)
    labels = source.array_axes[0].labels
    assert len(source) == 18 + 16
    assert TimeStep.of(labels).after(labels[-1:], [1]) == np.datetime64(following)


def test_days_that_could_be_months_stop_only_what_needs_them():
    table = pd.DataFrame({"a": 0.5}, [f"0{day}/03/2020" for day in range(1, 8)])
    assert len(source := open_source(table)) == 7
    with pytest.raises(InputError, match="01/03/2020 is 2020-03-01 or 2020-01-03"):
        windows(table, 3)
    for step, last in (
        (TimeStep(DAY, "second"), "2020-03-07"),
        (TimeStep(1, "month"), "2020-07-03"),
    ):
        assert dated(source, step).axes[0].labels[-1] == np.datetime64(last)
