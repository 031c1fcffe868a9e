"""The commands that fit models and put questions to them."""

import io
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from click.testing import CliRunner

from palm_dist import SylvesterGraphicalModel, datasets, load, windows
from palm_dist.cli import main

HOURS, DELAYS = datasets.FOLDER / "airport_hours.zarr", datasets.FOLDER / "airport_delays.csv"


def run(*arguments, status=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


@pytest.fixture(scope="module")
def tensor_model(tmp_path_factory):
    path = tmp_path_factory.mktemp("cli") / "tensor.zarr"
    run("fit", "sylvester", HOURS, "--window", 3, "--stride", 2, "-o", path)
    return path


@pytest.fixture(scope="module")
def table_model(tmp_path_factory):
    path = tmp_path_factory.mktemp("cli") / "table.zarr"
    run("fit", "sqr", DELAYS, "--family", "exponential", "-o", path)
    return path


def test_the_command_fits_what_the_library_does(tensor_model):
    wanted = SylvesterGraphicalModel().fit(windows(HOURS, 3, 2))
    pd.testing.assert_frame_equal(load(tensor_model).edges(), wanted.edges())


def test_every_setting_reaches_the_model(tmp_path):
    run(
        *("fit", "sylvester", HOURS, "-o", tmp_path / "m", "--alpha", "0.1,0.2", "--no-center"),
        *("--penalty", "mcp", "--loss", "pseudolikelihood", "--solver", "palm", "--tol", 0.1),
        *("--max-passes", 900, "--checkpoint", tmp_path / "c", "--cycles", "none"),
        *("--rescale", "none"),
    )
    assert load(tmp_path / "m").get_params() == {
        **{"alpha": [0.1, 0.2], "center": False, "penalty": "mcp", "loss": "pseudolikelihood"},
        **{"solver": "palm", "tol": 0.1, "max_passes": 900, "checkpoint": str(tmp_path / "c")},
        **{"cycles": False, "rescale": False},
    }


@pytest.mark.parametrize(
    "model", [["sylvester", HOURS], ["sqr", DELAYS, "--family", "exponential"]]
)
def test_a_search_shows_its_table_and_saves_the_best(model, tmp_path):
    result = run("fit", *model, "--alpha", "EBIC", "-o", tmp_path / "m")
    assert "The extended BIC chose" in result.stderr
    assert result.stderr.count("True") >= 20
    run("fit", *model, "--edges", 25, "-o", tmp_path / "m", "--overwrite")
    assert len(load(tmp_path / "m").edges()) == pytest.approx(25, abs=2)


def test_an_unfinished_fit_says_so(tmp_path):
    with pytest.warns(match="residual"):
        SylvesterGraphicalModel(max_passes=3).fit(HOURS)
    command = [sys.executable, "-m", "palm_dist", "fit", "sylvester", HOURS, "--max-passes", "3"]
    result = subprocess.run([*command, "-o", tmp_path / "m"], capture_output=True, text=True)
    assert "Warning: The fit stopped after " in result.stderr
    assert "\x1b" not in result.stderr  # no progress bar in a pipe
    assert result.stdout == ""


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
def test_a_terminal_shows_progress(tmp_path):
    ours, theirs = os.openpty()
    command = [sys.executable, "-m", "palm_dist", "fit", "sylvester", HOURS, "-o", tmp_path / "m"]
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "120"}
    command += ["--solver=palm", "--tol=1e-14"]  # so that it outlasts the bar's first redrawing
    words, shown = (b"pass ", b"residual ", b"edges "), b""
    with subprocess.Popen(command, stderr=theirs, env=environment) as fit:
        os.close(theirs)
        while not (b"Warning" in shown or all(word in shown for word in words)):
            shown += os.read(ours, 4096)
        fit.kill()
    os.close(ours)
    assert all(word in shown.partition(b"Warning")[0] for word in words)


def test_an_existing_output_is_refused_before_the_data_are_read(tensor_model):
    assert (
        "already exists" in run("fit", "sylvester", "absent", "-o", tensor_model, status=1).stderr
    )


def test_forecast(tensor_model, tmp_path):
    files = tmp_path / "mean.zarr", tmp_path / "spread.nc"
    run(
        "forecast",
        tensor_model,
        HOURS,
        "--window",
        2,
        "--steps",
        2,
        "-o",
        files[0],
        "--std",
        files[1],
    )
    wanted = load(tensor_model).forecast(windows(HOURS, 2), steps=2, return_std=True)
    for file, array in zip(files, wanted, strict=True):
        xr.testing.assert_allclose(xr.load_dataarray(file), array.compute())
    assert "Give -o" in run("forecast", tensor_model, HOURS, "--window", 2, status=2).stderr


def test_sample_tensors_and_score_them(tensor_model, tmp_path):
    run("sample", tensor_model, "-n", 4, "--seed", 1, "-o", tmp_path / "s.zarr")
    samples, model = xr.load_dataarray(tmp_path / "s.zarr"), load(tensor_model)
    np.testing.assert_array_equal(samples, model.sample(4, 1))
    assert samples["airport"][0] == "ATL"
    result = run("score", tensor_model, tmp_path / "s.zarr", "-o", tmp_path / "scores.csv")
    assert float(result.stdout) == pytest.approx(model.score(samples))
    scores = pd.read_csv(tmp_path / "scores.csv")["log_likelihood"]
    np.testing.assert_allclose(scores, model.score_samples(samples))
    assert "SQR" in run("score", tensor_model, HOURS, "--pseudo", status=2).stderr


def test_sample_rows_and_score_them(table_model):
    model = load(table_model)
    rows = pd.read_csv(io.StringIO(run("sample", table_model, "-n", 5, "--seed", 1).stdout))
    assert list(rows) == list(datasets.airport_delays())
    np.testing.assert_allclose(rows, model.sample(5, 1))
    assert float(run("score", table_model, DELAYS).stdout) == pytest.approx(model.score(DELAYS))
    pseudo = float(run("score", table_model, DELAYS, "--pseudo").stdout)
    assert pseudo == pytest.approx(model.pseudo_score(DELAYS))
    assert "cannot forecast" in run("forecast", table_model, DELAYS, status=2).stderr


def test_the_demo_finds_neighbouring_airports(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "LAX - SAN" in run("demo").stdout
