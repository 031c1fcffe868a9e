import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

from palm_dist import InputError, convert, open_source, windows
from palm_dist.io.arrays import memory
from palm_dist.io.arrays.stack import with_variables
from palm_dist.io.outline import dressed


@pytest.fixture
def weather():
    values = np.arange(72.0).reshape(3, 6, 4)
    variables = {
        name: (("time", "site"), part, {"units": unit})
        for name, part, unit in zip("ptu", values, ("Pa", "K", "m/s"), strict=True)
    }
    coordinates = {
        "time": pd.date_range("2020", periods=6, freq="h"),
        "site": list("abcd"),
        "height": ("site", [1.0, 2, 3, 4], {"units": "m"}),
    }
    return xr.Dataset(variables | {"is_coastal": ("site", [1, 0, 0, 1])}, coordinates)


@pytest.mark.filterwarnings("ignore::zarr.errors.UnstableSpecificationWarning")
@pytest.mark.parametrize("form", ["memory", "dask", "nc", "zarr"])
def test_variables_become_a_last_axis_and_come_back(weather, form, tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "SMALL_FILE", 0)
    data = {"memory": weather, "dask": weather.chunk(time=4)}.get(form, tmp_path / f"w.{form}")
    if form == "nc":
        weather.assign(u=weather["u"].T).to_netcdf(data, encoding={"site": {"dtype": "S1"}})
    elif form == "zarr":
        weather.to_zarr(data, consolidated=False)
    every = np.stack([weather[name] for name in "ptu"], -1)
    source = open_source(data)
    assert source.in_memory == (form == "memory")
    assert_array_equal(source, every)
    assert "'p', 't', 'u'" in source.notes[0]
    xr.testing.assert_identical(dressed(every, source.axes, source, None), weather[list("ptu")])
    for chosen in (["t", "p"], "t, p"):
        pair = windows(data, 2, variable=chosen)
        assert_array_equal(pair[3], every[3:5, :, [1, 0]])
    assert_array_equal(with_variables(source, pair.axes[-1]), every[..., [1, 0]])


@pytest.mark.parametrize("suffix", ["nc", "zarr", "npy"])
def test_converted_variables_read_the_same(weather, tmp_path, suffix):
    convert(weather, path := tmp_path / f"out.{suffix}")
    assert_array_equal(open_source(path), open_source(weather))
    if suffix != "npy":
        assert open_source(path).outline()["t"].attrs == {"units": "K"}


def test_variables_that_make_no_tensor_are_refused(weather):
    with pytest.raises(InputError, match=r"one grid.*'is_coastal' has \[\('site', 4\)\]"):
        open_source(weather, variable="t,is_coastal")
    with pytest.raises(InputError, match="no variable 'q'"):
        open_source(weather, variable="t,q")
    with pytest.raises(InputError, match=r"'u'.*not numbers"):
        open_source(weather.assign(u=weather["u"].astype(str)))
    with pytest.raises(InputError, match="several variables"):
        open_source(xr.Dataset({"a": (("x", "y"), np.eye(2)), "b": (("x", "z"), np.eye(2))}))
