"""A fitted model takes its variables by name, and refuses axes that it cannot match."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal

from palm_dist import (
    InputError,
    SquareRootGraphicalModel,
    SylvesterGraphicalModel,
    load,
    open_source,
    windows,
)
from palm_dist.cli import main

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(RNG.normal(size=(60, 3)), columns=["time", "a", "b"])
# Sorted so, its first column would be taken for labels.
NEW = (
    FRAME.sort_values("time")
    .reset_index(drop=True)
    .assign(extra=1.5, note="x")[["time", "extra", "b", "note", "a"]]
)
CUBE = xr.DataArray(RNG.normal(size=(4, 4, 3)), {"time": [1, 2, 3, 4]}, ("trial", "time", "x"))


@pytest.fixture(scope="module")
def table_model():
    return SquareRootGraphicalModel("gaussian", alpha=0.1).fit(FRAME)


@pytest.fixture(scope="module")
def cube_model():
    return SylvesterGraphicalModel(alpha=0.5).fit(CUBE)


def run(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)))
    assert result.exit_code == 0, result.stderr
    return result.stdout


@pytest.mark.filterwarnings("error:Left out")
def test_columns_are_picked_by_name(table_model, tmp_path):
    expected = table_model.score(FRAME.to_numpy())
    NEW.to_csv(tmp_path / "new.csv", index=False)
    table_model.save(tmp_path / "model.zarr")
    for data in (NEW, tmp_path / "new.csv", xr.DataArray(FRAME[["b", "a", "time"]])):
        assert_allclose(table_model.score(data), expected)
    assert_allclose(float(run("score", tmp_path / "model.zarr", tmp_path / "new.csv")), expected)
    with pytest.raises(InputError, match=r"no column 'a'.*The model was fitted with"):
        table_model.score(NEW.drop(columns="a"))


def test_the_forecast_command_picks_columns_by_name(tmp_path):
    model = SylvesterGraphicalModel(alpha=0.1).fit(windows(FRAME, 3))
    model.save(tmp_path / "model.zarr")
    NEW.to_csv(tmp_path / "new.csv", index=False)
    run(
        "forecast",
        tmp_path / "model.zarr",
        tmp_path / "new.csv",
        "--window=2",
        "-o",
        tmp_path / "a.npy",
    )
    assert_allclose(
        np.load(tmp_path / "a.npy"), model.forecast(windows(NEW[list(FRAME)].to_numpy(), 2))
    )


def test_text_gets_the_codes_of_the_fit(tmp_path):
    answers = pd.DataFrame(RNG.choice(["yes", "no"], (40, 3)), columns=list("abc"))
    with pytest.raises(InputError, match="'a', 'b', 'c' hold text"):
        SquareRootGraphicalModel("poisson").fit(answers)
    SquareRootGraphicalModel("bernoulli", alpha=0.1).fit(answers).save(tmp_path / "model.zarr")
    model = load(tmp_path / "model.zarr")
    assert_array_equal(
        open_source(answers[:2].assign(a="YES", b=0, c="no"), like=model), [[1, 0, 0]] * 2
    )
    with pytest.raises(InputError, match="'maybe' in row 0, which is not one of its levels"):
        model.pseudo_score(answers.assign(b="maybe"))
    with pytest.raises(InputError, match="holds 'maybe', 'no', but the model"):
        model.pseudo_score(open_source(answers.replace("yes", "maybe")))


def test_a_sample_axis_swapped_with_a_mode(cube_model):
    swapped = CUBE.transpose("time", "trial", "x")
    assert_allclose(cube_model.score_samples(swapped), cube_model.score_samples(CUBE))
    with pytest.raises(InputError, match="run along time, which is a mode"):
        cube_model.score(open_source(swapped))


def test_a_forecast_refuses_a_reversed_past(cube_model):
    with pytest.raises(InputError, match="back in time"):
        cube_model.forecast(CUBE[:, :0:-1])
    lags = CUBE.rename(time="lag")
    with pytest.raises(InputError, match="along lag are in another order"):
        SylvesterGraphicalModel(alpha=0.5).fit(lags).forecast(lags[:, :0:-1])


def test_a_file_given_as_a_covariate_is_pointed_to_metadata(tmp_path):
    (tmp_path / "cells.csv").write_text("cell,batch\na,1\n")
    with pytest.raises(InputError, match=r"cells\.csv is a file\. Give it as --metadata"):
        open_source(np.ones((3, 2)), covariates=str(tmp_path / "cells.csv"))
