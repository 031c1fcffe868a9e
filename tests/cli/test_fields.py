"""Fit, forecast and backtest a file with gaps and several variables."""

import io

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from palm_dist import load
from tests.cli.test_models import run


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fields")
    values = np.random.default_rng(0).standard_normal((3, 80, 2)).cumsum(axis=1)
    values[0, 10:13] = np.nan
    parts = zip("tpq", values, ("K", "Pa", "1"), strict=True)
    variables = {name: (("time", "site"), part, {"units": unit}) for name, part, unit in parts}
    times = pd.date_range("2020", periods=80, freq="h")
    xr.Dataset(variables, {"time": times}).to_netcdf(folder / "w.nc")
    options = ("--variable", "t", "--variable", "p", "--window", 3)
    assert (
        "own scale" in run("fit", "sylvester", folder / "w.nc", *options, "-o", folder / "m").stderr
    )
    return folder / "m", folder / "w.nc"


@pytest.mark.parametrize("suffix", ["nc", "zarr"])
def test_a_forecast_is_written_as_a_dataset(files, tmp_path, suffix):
    output, std = tmp_path / f"f.{suffix}", tmp_path / f"s.{suffix}"
    run("forecast", *files, "--window", 2, "--steps", 2, "-o", output, "--std", std)
    for path in (output, std):
        found = xr.load_dataset(path, engine="zarr" if suffix == "zarr" else None)
        assert {name: part.attrs["units"] for name, part in found.items()} == {"t": "K", "p": "Pa"}
        assert found["valid_time"][0, 1] == np.datetime64("2020-01-01T03")


def test_a_backtest_is_printed_and_drawn(files, tmp_path):
    printed = run("backtest", *files, "--steps", 2, "--plot", tmp_path / "b.png").stdout
    with pytest.warns(match="those of the fit"):
        wanted = load(files[0]).backtest(files[1], steps=2).reset_index()
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(printed)), wanted, check_dtype=False)
    assert (tmp_path / "b.png").read_bytes().startswith(b"\x89PNG")
    assert "exists" in run("backtest", *files, "--plot", tmp_path / "b.png", status=1).stderr
    assert "needs a series of 102" in run("backtest", *files, "--steps", 100, status=1).stderr
