"""Covariates and cycles."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.battery.tensors import dated, remembering, white
from palm_dist import AlphaSearch, InputError, SylvesterGraphicalModel, load, windows
from palm_dist.cli import main
from palm_dist.engine import slabs

DOSE, BATCH = white(1, 120), np.array(["a", "b", "c"] * 40)
COVARIATES = pd.DataFrame({"dose": DOSE, "batch": BATCH})
DESIGN = np.column_stack([np.ones(120), DOSE, BATCH == "b", BATCH == "c"])


@pytest.fixture(scope="module")
def driven(simulate):
    return simulate((4, 5), 120)[1] + np.tensordot(DESIGN, white(2, (4, 4, 5)), 1)


def fitted_values(X, design=DESIGN):
    return (design @ np.linalg.lstsq(design, X.reshape(len(X), -1))[0]).reshape(X.shape)


def removed(model):
    return next((note for note in model.notes_ if note.startswith("Removed")), "")


def test_the_model_is_that_of_the_least_squares_residuals(driven, monkeypatch):
    monkeypatch.setattr(slabs, "SMALLEST_SLAB", 1)
    model = SylvesterGraphicalModel(0.05).fit(driven, covariates=COVARIATES)
    residuals = driven - fitted_values(driven)
    plain = SylvesterGraphicalModel(0.05).fit(residuals)
    assert model.scale_ == pytest.approx(np.sqrt(np.square(residuals).sum() / (116 * 20)))
    for ours, theirs in zip(model.psi_, plain.psi_, strict=True):
        np.testing.assert_allclose(ours * model.scale_, theirs * plain.scale_, atol=1e-5)
    centred = SylvesterGraphicalModel.from_parameters(model.psi_)
    scores = model.score_samples(driven, covariates=COVARIATES)
    np.testing.assert_allclose(scores, centred.score_samples(residuals))
    samples = model.sample(120, 0, covariates=COVARIATES)
    np.testing.assert_allclose(samples - centred.sample(120, 0), fitted_values(driven), atol=1e-9)


@settings(max_examples=8)
@given(st.integers(2, 6), st.integers(1, 6))
def test_the_steps_of_windows_share_their_effects(driven, length, stride):
    stride = min(stride, length)
    steps = length + (120 - length) // stride * stride
    X, covariates = driven[:steps], COVARIATES[:steps]
    model = SylvesterGraphicalModel(0.05).fit(windows(X, length, stride), covariates=covariates)
    residuals = windows(X - fitted_values(X, DESIGN[:steps]), length, stride)
    plain = SylvesterGraphicalModel(0.05).fit(residuals)
    for ours, theirs in zip(model.psi_, plain.psi_, strict=True):
        np.testing.assert_allclose(ours * model.scale_, theirs * plain.scale_, atol=1e-5)


def test_covariates_and_cycles_survive_a_checkpoint_a_search_and_a_store(driven, tmp_path):
    week = 3 * (np.arange(120) % 7 == 0)[:, None, None]
    X = dated(driven + week, "D").assign_coords(dose=("time", DOSE), batch=("time", BATCH))
    names, settings = ["dose", "batch"], {"checkpoint": tmp_path / "checkpoint"}
    whole = SylvesterGraphicalModel().fit(X, covariates=names)
    with pytest.warns(Warning, match="max_passes"):
        SylvesterGraphicalModel(max_passes=1, **settings).fit(X, covariates=names)
    resumed = SylvesterGraphicalModel(**settings).fit(X, covariates=names)
    assert resumed.score(X) == pytest.approx(whole.score(X), abs=1e-2)
    with pytest.raises(InputError, match="times was"):
        resumed.fit(X.assign_coords(time=X.time + pd.Timedelta("1D")), covariates=names)
    best = (
        AlphaSearch(SylvesterGraphicalModel(), "cv", alphas=3)
        .fit(X, covariates=names)
        .best_estimator_
    )
    best.save(tmp_path / "model.zarr")
    loaded = load(tmp_path / "model.zarr")
    assert "weekly" in removed(loaded)
    assert loaded.score(X) == best.score(X) > whole.score(X)  # its α is the smaller
    assert loaded.effective_samples_ == best.effective_samples_
    np.testing.assert_array_equal(loaded.sample(9, 0), best.sample(9, 0))
    np.testing.assert_array_equal(loaded.pair_alphas_[1], best.pair_alphas_[1])


@pytest.mark.parametrize(
    ("times", "period", "name"),
    [
        (pd.date_range("2001", periods=240, freq="h"), 24, "a daily cycle"),
        (pd.date_range("2001", periods=240, freq="12h"), 2, "a daily cycle"),
        (pd.date_range("2001", periods=240, freq="B"), 5, "a weekly cycle"),
        (pd.date_range("2001", periods=48, freq="MS"), 12, "a yearly cycle"),
        (pd.period_range("2001", periods=48, freq="M"), 12, "a yearly cycle"),
        (xr.date_range("2001", periods=240, freq="MS", calendar="360_day"), 12, "a yearly cycle"),
        (pd.date_range("2001", periods=100, freq="D"), 0, "a trend"),
    ],
)
def test_real_cycles_are_removed_and_come_back_in_samples(times, period, name):
    steps = np.arange(len(times))
    wave = 3 * (np.cos(2 * np.pi * steps / period) if period else steps / 30)
    values = remembering(white(0, (len(times), 5, 6)), 0.5) + wave[:, None, None]
    X = xr.DataArray(values * np.geomspace(1, 2, 6), {"time": times}, ["time", "a", "b"])
    model = SylvesterGraphicalModel().fit(X)
    assert removed(model).startswith(f"Removed {name} from")
    assert not len(model.edges())
    assert np.corrcoef(model.sample(len(times), 0).mean(axis=(1, 2)), wave)[0, 1] > 0.98
    chosen = model.sample(3, 0, times=X.time.values[5:8]).mean(axis=(1, 2))
    np.testing.assert_allclose(chosen, X[5:8].mean(["a", "b"]), atol=1.2)


@pytest.mark.parametrize("rho", [0.0, 0.9, 1.0])
def test_autocorrelated_noise_is_no_cycle(rho):
    for seed, shape in enumerate([(400, 2), (400, 4, 5)]):
        values = white(seed, shape).cumsum(0) if rho == 1 else remembering(white(seed, shape), rho)
        assert not removed(SylvesterGraphicalModel(1.0).fit(dated(values, "6h")))


def test_a_month_of_weather_has_a_daily_cycle_and_no_other(shared_data):
    kelvins = xr.open_zarr(shared_data / "era5_uk.zarr", consolidated=False)["t2m"][:, ::8, ::12]
    model = SylvesterGraphicalModel(1.0, rescale=False)
    assert removed(model.fit(kelvins.load())).startswith("Removed a daily cycle from")
    for minutes in (41, 47, 83):  # on a wrong clock, the calendar explains nothing
        [cycle] = model.fit(dated(kelvins.to_numpy(), f"{minutes}min")).cycles_
        assert cycle.startswith("24:")


def test_windows_are_scored_at_their_own_times():
    X = dated(white(0, (300, 6)) + 4 * np.sin(2 * np.pi * np.arange(300) / 24)[:, None], "h")
    model = SylvesterGraphicalModel().fit(windows(X[:230], 4, 2))
    scores = model.score_samples(later := windows(X[230:], 4))
    assert scores.mean() / 24 == pytest.approx(-1.42, abs=0.1)  # that of white noise
    by_hand = xr.DataArray(np.asarray(later), {"start": X.time.values[230:-3]}, ["start", "t", "a"])
    np.testing.assert_allclose(model.score_samples(by_hand), scores)
    with pytest.warns(UserWarning, match="carry no times"):
        assert model.score(np.asarray(later)) < 3 * scores.mean()


@pytest.mark.parametrize(
    ("text", "setting"), [("trend,10", ["trend", 10]), ("10h", "10h"), ("none", False)]
)
def test_the_user_can_name_the_cycles(text, setting, tmp_path):
    X = dated(white(0, (100, 4, 5)) + np.sin(np.pi * np.arange(100) / 5)[:, None, None], "h")
    X.rename("x").to_netcdf(data := tmp_path / "x.nc")
    command = ["fit", "sylvester", str(data), "--cycles", text, "-o", str(tmp_path / "m.zarr")]
    assert CliRunner().invoke(main, command).exit_code == 0
    model = SylvesterGraphicalModel(cycles=setting).fit(X)
    assert load(tmp_path / "m.zarr").score(X) == pytest.approx(model.score(X))
    assert (model.effective_samples_ > 70) == bool(removed(model)) == bool(setting)


@pytest.mark.parametrize(
    ("cycles", "message"),
    [("often", "cycles must be"), (True, "cycles must be"), ("daily", "no dates"), (1, "shorter")],
)
def test_bad_cycles_are_named(driven, cycles, message):
    with pytest.raises(InputError, match=message):
        SylvesterGraphicalModel(cycles=cycles).fit(driven)


def test_an_exposure_is_refused(driven):
    with pytest.raises(InputError, match="exposure is for counts"):
        AlphaSearch(SylvesterGraphicalModel()).fit(driven, exposure=np.ones(120))
