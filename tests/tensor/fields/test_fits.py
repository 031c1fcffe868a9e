import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import multivariate_normal

from benchmarks.battery import tensors
from benchmarks.battery.fields import (
    in_any_units,
    smooth_field,
    with_clouds,
    with_land,
    with_scattered_gaps,
)
from palm_dist import (
    AlphaSearch,
    InputError,
    KroneckerSumGraphicalModel,
    SylvesterGraphicalModel,
    load,
    windows,
)
from palm_dist.datasets import airport_hours
from palm_dist.engine import passes
from tests.oracles.sylvester import matthews

MODELS = [SylvesterGraphicalModel, KroneckerSumGraphicalModel]


@pytest.fixture(scope="module")
def known(simulate):
    return simulate((6, 8, 8), 200)


@pytest.fixture(scope="module")
def rough(simulate):
    """Gaps, land, an empty slice, a constant one, and mixed units."""
    X = with_scattered_gaps(simulate((3, 4, 5), 150)[1], 0, 0.1) * [1, 1e3, 1, 1e-3, 1] + 7
    X[:, :, 0, 0], X[:, :, 2], X[..., 4] = np.nan, np.nan, 2.5
    return X


@pytest.mark.parametrize("spoil", [with_scattered_gaps, with_land, in_any_units])
def test_the_graph_survives(simulate, spoil):
    factors, X = simulate((12, 16, 16), 200)
    assert matthews(SylvesterGraphicalModel().fit(spoil(X, 0)).psi_, factors) >= 0.93


@pytest.mark.parametrize("null", ["white noise", "AR(1), ρ = 0.9", "a shared season"])
@pytest.mark.parametrize("spoil", [with_clouds, in_any_units])
def test_nulls_stay_empty(null, spoil):
    assert len(SylvesterGraphicalModel().fit(spoil(tensors.NULLS[null](0), 0)).edges()) <= 1


def test_gaps_widen_the_standard_errors(known):
    edges = [
        SylvesterGraphicalModel().fit(X).edges()
        for X in (known[1], with_scattered_gaps(known[1], 0))
    ]
    assert 1.3 < edges[1]["stderr"].median() / edges[0]["stderr"].median() < 1.9


def test_auto_leaves_the_models_own_data_alone_and_finds_a_scale(known):
    X = known[1]
    auto, plain = (SylvesterGraphicalModel(rescale=r).fit(X) for r in ("auto", False))
    assert_array_equal(np.concatenate(auto.scales_), 1)
    pd.testing.assert_frame_equal(auto.edges(), plain.edges())
    wanted = np.array([1, 1, 3, 1, 1, 1])
    model = SylvesterGraphicalModel().fit(X * wanted[:, None, None])
    assert_allclose(model.scales_[0], wanted, rtol=0.2)
    assert "Each slice of mode 0 has its own scale" in model.notes_[0]


def test_edges_that_one_sample_cannot_show_are_not_taken_for_scales(simulate):
    model = SylvesterGraphicalModel().fit(simulate((30, 30), 1, 14)[1])
    assert_array_equal(np.concatenate(model.scales_), 1)


def test_a_faint_slice_is_found_though_the_diagonal_mimics_it(simulate):
    X = simulate((12, 16, 16), 100)[1]
    X[:, 0] *= 0.3
    assert SylvesterGraphicalModel().fit(X).scales_[0][0] == pytest.approx(0.3, rel=0.15)


@pytest.mark.parametrize("alpha", ["auto", 0.5])
def test_a_scale_is_found_in_samples_that_remember_each_other(known, alpha):
    X, wanted = tensors.remembering(known[1], 0.9), np.array([1, 1, 4, 1, 1, 1])
    assert_array_equal(np.concatenate(SylvesterGraphicalModel(alpha).fit(X).scales_), 1)
    model = SylvesterGraphicalModel(alpha).fit(X * wanted[:, None, None])
    deviations = wanted * np.sqrt(X.var(axis=0).mean(axis=(1, 2)))
    assert_allclose(model.scales_[0] / model.scales_[0][0], deviations / deviations[0])


def test_a_scale_is_found_in_a_smooth_series():
    X = tensors.remembering(smooth_field(0, (200, 8, 8)), 0.95)
    X[:, 3] *= 0.3
    assert SylvesterGraphicalModel().fit(X).scales_[0][3] == pytest.approx(0.3, rel=0.3)


def test_the_spread_of_imputed_values_holds_where_the_model_is_wrong():
    units = np.where(np.add.outer(range(6), range(6)) % 3, 1, 3)
    X = smooth_field(0, (1500, 6, 6)) * units
    gappy = with_scattered_gaps(X[100:], 0, 0.1)
    filled, spread = SylvesterGraphicalModel().fit(X[:100]).impute(gappy, return_std=True)
    inside = np.abs(filled - X[100:]) <= 1.645 * spread
    for unit in (1, 3):
        assert inside[np.isnan(gappy) & (units == unit)].mean() == pytest.approx(0.9, abs=0.05)


def test_auto_spends_nothing_on_real_data_in_one_unit():
    auto, plain = (SylvesterGraphicalModel(rescale=r).fit(airport_hours()) for r in ("auto", False))
    assert auto.n_passes_ == plain.n_passes_


def test_named_modes_give_the_same_model_in_any_units(simulate):
    X, units = simulate((4, 5), 60)[1], np.array([1e-4, 1, 30, 1e4, 2])
    one, other = (SylvesterGraphicalModel(rescale=[1]).fit(Z) for Z in (X, X * units))
    assert_allclose(other.edges()["strength"], one.edges()["strength"], atol=1e-5)
    assert_allclose(other.sample(2, 0), one.sample(2, 0) * units, rtol=1e-3)
    assert other.score(X * units) == pytest.approx(one.score(X) - 4 * np.log(units).sum())
    with pytest.raises(InputError, match=r"rescale must be.*got 'depth'"):
        SylvesterGraphicalModel(rescale="depth").fit(X)


def test_empty_and_constant_slices_are_as_if_dropped(simulate):
    X = simulate((5, 6), 80)[1]
    padded = np.insert(np.insert(X, 2, np.nan, axis=1), 0, 0.1, axis=2)
    small, model = (SylvesterGraphicalModel().fit(Z) for Z in (X, padded))
    assert_allclose(model.edges()["strength"], small.edges()["strength"], atol=1e-5)
    assert not np.delete(model.psi_[0][2], 2).any()
    assert model.score(padded) == pytest.approx(small.score(X))
    sample = model.sample(1, 0)[0]
    assert_allclose(sample[:, 0], 0.1)
    assert np.isnan(sample[2, 1:]).all()
    search = AlphaSearch(SylvesterGraphicalModel(), alphas=4).fit(padded)
    pairs = search.edges(-1).query("mode == 0")[["source", "target"]].to_numpy()
    assert 2 not in pairs
    assert pairs.max() == 5


@pytest.mark.parametrize("kind", MODELS)
def test_queries_match_the_dense_gaussian(kind, rough, tmp_path):
    kind().fit(rough).save(tmp_path / "m")
    model, X = load(tmp_path / "m"), rough[:3]
    covariance, mean = model.covariance_operator() @ np.eye(60), model.mean_.ravel()
    filled, spread = model.impute(X, return_std=True)
    assert_array_equal(np.isnan(filled), np.isnan(np.broadcast_to(model.mean_, X.shape)))
    varies = (covariance.diagonal() > 0) & ~np.isnan(mean)
    unit = np.sqrt(covariance.diagonal()[varies])
    covariance = covariance[np.ix_(varies, varies)] / np.outer(unit, unit)
    rows = (array.reshape(3, -1)[:, varies] for array in (X, filled, spread))
    for x, found, deviation, score in zip(*rows, model.score_samples(X), strict=True):
        y, m = (x - mean[varies]) / unit, np.isnan(x)
        observed, across = covariance[np.ix_(~m, ~m)], covariance[np.ix_(m, ~m)]
        gain = np.linalg.solve(observed, across.T).T
        assert_allclose(((found - mean[varies]) / unit)[m], gain @ y[~m], atol=1e-6)
        assert_allclose((deviation / unit)[m] ** 2, 1 - np.sum(gain * across, axis=1))
        assert_array_equal(found[~m], x[~m])
        wanted = multivariate_normal(cov=observed).logpdf(y[~m]) - np.log(unit[~m]).sum()
        assert score == pytest.approx(wanted)


def test_a_stored_fit_resumes_and_keeps_nothing_on_the_workers(rough, tmp_path, monkeypatch):
    wanted = SylvesterGraphicalModel().fit(rough)
    xr.DataArray(rough, name="x").chunk(dim_0=40).to_zarr(tmp_path / "x.zarr", consolidated=False)
    monkeypatch.setattr(passes, "KEPT_PER_THREAD", 0)
    model = SylvesterGraphicalModel(checkpoint=tmp_path / "c", max_passes=1)
    with dask.config.set(scheduler="sync"):
        with pytest.warns(match="max_passes"):
            model.fit(tmp_path / "x.zarr")
        model.set_params(max_passes=500).fit(tmp_path / "x.zarr")
    assert_allclose(model.edges()["strength"], wanted.edges()["strength"], atol=1e-3)
    assert_allclose(model.mean_, wanted.mean_, rtol=1e-3)


def test_a_process_pool_gives_the_same_model_and_forecasts():
    series = with_scattered_gaps(tensors.remembering(tensors.white(0, (80, 3)), 0.8), 0, 0.1)
    samples, pasts = windows(series * [1, 1, 1e3], 3), windows(series, 2)
    wanted = SylvesterGraphicalModel().fit(samples)
    with dask.config.set(scheduler="processes", num_workers=1):
        model = SylvesterGraphicalModel().fit(samples)
    assert_allclose(model.edges()["strength"], wanted.edges()["strength"])
    assert_allclose(model.forecast(pasts, return_std=True), wanted.forecast(pasts, return_std=True))


def test_covariates_are_estimated_from_the_observed_values():
    rng = np.random.default_rng(0)
    driver, effects = rng.standard_normal(200), 10 * rng.standard_normal((4, 5))
    X = np.multiply.outer(driver, effects) + rng.standard_normal((200, 4, 5))
    gappy = with_scattered_gaps(X, 0, 0.3)
    model = SylvesterGraphicalModel().fit(gappy, covariates=driver)
    assert model.edges().empty
    errors = (model.impute(gappy, covariates=driver) - X)[np.isnan(gappy)]
    assert errors.std() < 1.1


def test_a_series_is_filled_step_by_step_and_never_across_a_gap_in_time():
    series = tensors.dated(tensors.remembering(tensors.white(0, (120, 3)), 0.95), "h")
    model = SylvesterGraphicalModel(cycles=False).fit(windows(series, 5))
    gappy = with_scattered_gaps(series, 0).drop_isel(time=[50, 53])
    filled = model.impute(gappy)
    xr.testing.assert_equal(filled.where(gappy.notnull()), gappy)
    assert (filled - series).where(gappy.isnull()).std() < 0.5 * series.std()
    xr.testing.assert_allclose(model.impute(gappy.chunk(time=16)).compute(), filled)
    xr.testing.assert_allclose(model.impute(gappy[:50]), filled[:50])
    gappy[50, 0] = np.nan  # in a run that is shorter than a window
    assert (
        model.impute(gappy)[50, 0] == model.impute(gappy + 9 * (gappy.time > gappy.time[51]))[50, 0]
    )


def test_check_agrees_with_the_models_own_data(rough):
    table = SylvesterGraphicalModel(penalty="mcp").fit(rough).check(rough).set_index("statistic")
    assert table.loc["mean", "variable"].iloc[0] == (0, 0, 1)
    assert len(table.loc["mean"]) == 3 * 3 * 4 - 3
    assert table.loc["coverage", "data"].mean() == pytest.approx(0.9, abs=0.02)
    variances = table.loc["variance"]
    assert np.median(variances["model"] / variances["data"]) == pytest.approx(1, abs=0.15)


def test_a_pair_seen_a_quarter_of_the_time_has_four_times_the_level():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 12, 10))
    X[:, :6][rng.random((60, 6, 10)) < 0.5] = np.nan
    levels = np.asarray(SylvesterGraphicalModel().fit(X).pair_alphas_[0])
    pairs = np.triu_indices(6, 1)
    assert levels[:6, :6][pairs].mean() / levels[6:, 6:][pairs].mean() == pytest.approx(4, rel=0.1)
