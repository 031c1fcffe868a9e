import dask
import dask.array as da
import numpy as np
import pytest
import scipy.stats
import xarray as xr

from palm_dist import (
    InputError,
    SylvesterGraphicalModel,
    ar1_factor,
    random_sparse_factor,
    star_block_factor,
    windows,
)
from palm_dist.tensor.fields import queries
from tests.oracles import sylvester as oracle

SHAPE = (4, 3, 5)


@pytest.fixture(scope="module")
def model():
    factors = [ar1_factor(4), star_block_factor(3, -0.4), random_sparse_factor(5, random_state=0)]
    mean = np.random.default_rng(0).standard_normal(SHAPE)
    return SylvesterGraphicalModel.from_parameters(factors, mean)


@pytest.fixture(scope="module")
def precision(model):
    return np.linalg.matrix_power(oracle.kronecker_sum(model.psi_), 2)


def dense_step(model, precision, mode):
    """The matrix from the past's deviations to the last frame's, and that frame's covariance."""
    order = np.moveaxis(np.arange(len(precision)).reshape(model.mean_.shape), mode, 0)
    past, last = order[:-1].ravel(), order[-1].ravel()
    covariance = np.linalg.inv(precision[np.ix_(last, last)])
    return -covariance @ precision[np.ix_(last, past)], covariance


def test_samples_have_the_models_moments(model, precision):
    samples = (model.sample(40_000, 0) - model.mean_).reshape(40_000, -1)
    white = samples @ oracle.kronecker_sum(model.psi_)
    assert np.abs(white.mean(axis=0)).max() < 0.025
    assert np.abs(np.cov(white.T) - np.eye(60)).max() < 0.03
    assert model.scale_**2 == pytest.approx(np.linalg.inv(precision).diagonal().mean())


def test_lazy_samples_are_the_same_draws_and_stream_to_zarr(model, tmp_path, monkeypatch):
    monkeypatch.setattr(queries, "CHUNK_BYTES", 7 * model.mean_.nbytes)
    eager = model.sample(30, 1)
    with dask.config.set(scheduler="synchronous"):
        model.sample(30, 1, lazy=True).to_zarr(tmp_path / "samples.zarr")
    np.testing.assert_array_equal(da.from_zarr(tmp_path / "samples.zarr"), eager)
    assert len(np.unique(eager[:, 0, 0, 0])) == 30
    assert not np.array_equal(eager, model.sample(30, 2))


def test_scores_are_the_gaussian_log_density(model, precision):
    X = model.sample(9, 0)
    normal = scipy.stats.multivariate_normal(model.mean_.ravel(), np.linalg.inv(precision))
    np.testing.assert_allclose(model.score_samples(X), normal.logpdf(X.reshape(9, -1)), 1e-10)
    assert model.score(da.from_array(X, 4)) == pytest.approx(model.score_samples(X).mean())


def test_an_indefinite_sum_still_has_a_density():
    factors = [np.array([[1.0, 3.0], [3.0, 1.0]]), ar1_factor(2, 0.1) / 2]
    model = SylvesterGraphicalModel.from_parameters(factors)
    covariance = np.linalg.matrix_power(oracle.kronecker_sum(factors), -2)
    X = model.sample(3, 0)
    wanted = scipy.stats.multivariate_normal(cov=covariance).logpdf(X.reshape(3, -1))
    np.testing.assert_allclose(model.score_samples(X), wanted)


def test_operators_are_the_dense_matrices(model, precision):
    np.testing.assert_allclose(model.precision_operator() @ np.eye(60), precision, atol=1e-12)
    vector = np.arange(60)
    solved = np.linalg.solve(precision, vector)
    np.testing.assert_allclose(model.covariance_operator().T @ vector, solved)


@pytest.mark.parametrize("mode", [0, 1, 2])
def test_forecasts_match_the_dense_formulas_several_steps_ahead(model, precision, mode):
    gain, covariance = dense_step(model, precision, mode)
    past = np.delete(model.sample(3, 0), -1, axis=mode + 1)
    found, spread = model.forecast(past, mode, steps=6, return_std=True)
    mean = np.moveaxis(model.mean_, mode, 0).reshape(SHAPE[mode], -1)
    frame = mean.shape[1]
    state = np.moveaxis(past, mode + 1, 1).reshape(3, -1)
    companion = np.vstack([np.eye(state.shape[1])[frame:], gain])
    uncertainty = np.zeros_like(companion)
    for step in range(6):
        following = mean[-1] + (state - mean[:-1].ravel()) @ gain.T
        state = np.hstack([state[:, frame:], following])
        uncertainty = companion @ uncertainty @ companion.T
        uncertainty[-frame:, -frame:] += covariance
        np.testing.assert_allclose(found.take(step, mode + 1).reshape(3, -1), following, atol=1e-9)
        wanted = np.sqrt(uncertainty.diagonal()[-frame:])
        np.testing.assert_allclose(spread.take(step, mode + 1)[1].ravel(), wanted, atol=1e-9)
    np.testing.assert_array_equal(model.forecast(past, mode), found.take(0, mode + 1))


def test_a_model_of_one_mode_forecasts_too():
    model = SylvesterGraphicalModel.from_parameters([ar1_factor(4)])
    gain, covariance = dense_step(model, ar1_factor(4) @ ar1_factor(4), 0)
    found, spread = model.forecast([[1, 2, 3]], return_std=True)
    np.testing.assert_allclose([found, spread**2], [gain @ [1, 2, 3], covariance[0]])


def test_a_forecast_of_stored_data_is_lazy_and_labelled(model):
    series = xr.DataArray(
        model.sample(8, 0).reshape(-1, 3, 5),
        {"time": np.arange(32) * 6, "site": list("abc"), "depth": np.linspace(0, 1, 5)},
    )
    fitted = SylvesterGraphicalModel().fit(windows(series, 4))
    found, spread = fitted.forecast(windows(series.chunk(time=5), 3), "time", return_std=True)
    assert found.dims == spread.dims == ("window_start", "site", "depth")
    assert isinstance(found.data, da.Array)
    assert list(found["site"]) == list("abc")
    np.testing.assert_allclose(found, fitted.forecast(np.asarray(windows(series.values, 3))))
    with pytest.raises(InputError, match=r"labels.*along site"):
        fitted.forecast(windows(series.isel(site=[1, 0, 2]), 3))


def test_queries_refuse_bad_input(model):
    X = model.sample(4, 0)
    with pytest.raises(InputError, match=r"shape \(4, 3, 5\), not \(3, 3, 5\)"):
        model.forecast(X)
    with pytest.raises(InputError, match="no mode 3"):
        model.forecast(X, 3)
    with pytest.raises(InputError, match="n_samples"):
        model.sample(0)
    X[2, 1, 0, 4] = np.inf
    with pytest.raises(InputError, match=r"sample 2 at index \(1, 0, 4\)"):
        model.forecast(X[:, :-1])
    with pytest.raises(InputError, match=r"sample 2 at index \(1, 0, 4\)"):
        model.score(X)


@pytest.mark.parametrize(
    ("psi", "message"),
    [
        ([], "empty"),
        ([np.ones((2, 3))], "square"),
        ([np.eye(2), [[1, 0.5], [0, 1]]], r"psi\[1\] is not symmetric"),
        ([np.eye(2), -np.eye(2)], "singular"),
        ([[[np.nan]]], "NaN"),
    ],
)
def test_factors_that_make_no_distribution_are_refused(psi, message):
    with pytest.raises(InputError, match=message):
        SylvesterGraphicalModel.from_parameters(psi)


def test_generators_are_the_inverses_that_they_claim_to_be():
    lags = np.abs(np.subtract.outer(np.arange(6), np.arange(6)))
    np.testing.assert_allclose(np.linalg.inv(ar1_factor(6, 0.7)), 0.7**lags)
    stars = np.linalg.inv(star_block_factor(7, 0.5, block=3))
    np.testing.assert_allclose(stars[4], [0, 0, 0, 0.5, 1, 0.25, 0], atol=1e-12)
    sparse = random_sparse_factor(20, 13, random_state=0)
    assert np.count_nonzero(np.triu(sparse, 1)) == 13
    assert np.linalg.eigvalsh(sparse)[0] == pytest.approx(0.25)


def test_the_default_model_forecasts_era5(shared_data):
    hours = xr.open_zarr(shared_data / "era5_uk.zarr", consolidated=False)["t2m"].load()
    fitted = SylvesterGraphicalModel().fit(windows(hours[:576], 8))
    errors = fitted.forecast(windows(hours[569:-1], 7)).values - hours.values[576:]
    assert np.sqrt(np.mean(errors**2)) <= 0.36
