import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

from palm_dist import InputError, open_source

WHOLE = xr.Dataset(
    {"t": (("time", "station"), np.arange(12.0).reshape(4, 3))},
    {"time": pd.date_range("2001-01-01", periods=4), "name": ("station", ["a", "b", "c"])},
)
EARLY, LATE = WHOLE.isel(time=[0, 1]), WHOLE.isel(time=[2, 3])


def opened(folder, *parts):
    for k, part in enumerate(parts):
        part.to_netcdf(folder / f"{k}.nc")
    return open_source(folder)


@pytest.mark.parametrize(
    "form",
    [
        lambda part: part,
        lambda part: part.reset_coords(),
        lambda part: part.set_index(station="name"),
    ],
)
def test_stations_are_aligned_by_name(tmp_path, form):
    assert_array_equal(opened(tmp_path, form(EARLY), form(LATE.isel(station=[2, 0, 1]))), WHOLE.t)


@pytest.mark.parametrize(
    ("late", "message"),
    [
        (LATE.assign_coords(level=850), r"t is at level 500 in .*0.nc, but at 850 in .*1.nc"),
        (LATE.assign_coords(level=500, name=("station", list("abd"))), "do not continue.*name"),
    ],
)
def test_other_levels_and_stations_are_refused(tmp_path, late, message):
    with pytest.raises(InputError, match=message):
        opened(tmp_path, EARLY.assign_coords(level=500), late)


def test_variables_have_their_own_heights_and_files_their_own_dates(tmp_path):
    parts = [part.assign_coords(issued=part.time.values[0], height=2) for part in (EARLY, LATE)]
    source = opened(tmp_path, *parts, (-WHOLE).rename(t="u").assign_coords(height=10))
    assert_array_equal(source, np.stack([WHOLE.t, -WHOLE.t], -1))


@pytest.mark.parametrize(
    "step",
    [
        lambda k: WHOLE.isel(time=[k]),
        lambda k: WHOLE.isel(time=k),
        lambda k: WHOLE.isel(time=k).reset_coords("time"),
        lambda k: WHOLE.isel(time=k).assign_coords(reference_time=WHOLE.time.values[k // 2]),
    ],
)
def test_one_file_for_each_step(tmp_path, step):
    source = opened(tmp_path, *map(step, [2, 0, 3, 1]))
    assert_array_equal(source, WHOLE.t)
    assert_array_equal(source.axes[0].labels, WHOLE.time)


def test_files_go_on_after_2262(tmp_path):
    whole = WHOLE.assign_coords(time=pd.date_range("2261", periods=4, freq="YS", unit="s"))
    source = opened(tmp_path, whole.isel(time=[0, 1]), whole.isel(time=[2, 3]))
    assert_array_equal(source.axes[0].labels, whole.time)
