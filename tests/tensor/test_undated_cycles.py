"""Cycles in samples that have no dates."""

import dask.array as da
import numpy as np
import pytest
import xarray as xr

from benchmarks.battery.tensors import cycling, remembering, white
from palm_dist import AlphaSearch, KroneckerSumGraphicalModel, load, windows
from palm_dist import SylvesterGraphicalModel as Sylvester

SHAPE = (300, 4, 5)
X = cycling(0, amplitude=3, spread=1, shape=(360, 4, 5))
NOISE = white(0, X.shape)


def labelled(values, times):
    return xr.DataArray(values, {"step": times}, ["step", "a", "b"])


def period(model):
    return model._regression.cycles.terms[0].period


@pytest.mark.parametrize(
    ("model", "data", "expected"),
    [
        (Sylvester(), cycling(0, 17.3, shape=SHAPE), 17.3),
        (KroneckerSumGraphicalModel(), cycling(0, 2, spread=1, shape=SHAPE), 2),
        (KroneckerSumGraphicalModel(), windows(X, 6, 4), 24),
        (KroneckerSumGraphicalModel(), cycling(0, 75, shape=SHAPE), 75),
        (KroneckerSumGraphicalModel(), windows(X, 3, 7), 24),
        (Sylvester(rescale=True), np.where(white(1, X.shape) > 1.5, np.nan, X), 24),
        (Sylvester(), labelled(X, np.arange(360) / 2)[white(1, 360).argsort()[:330]], 12),
    ],
)
def test_the_period_is_found_and_joins_nothing(model, data, expected):
    assert "Removed a cycle of" in " ".join(model.fit(data).notes_)
    assert period(model) == pytest.approx(expected, rel=2e-3)
    assert not len(model.edges())


def test_a_covariate_hides_no_cycle():
    dose = white(1, len(X))
    model = KroneckerSumGraphicalModel().fit(X + 30 * dose[:, None, None], covariates=dose)
    assert period(model) == pytest.approx(24, rel=2e-3)


@pytest.mark.parametrize("data", [NOISE, remembering(NOISE, 0.9), NOISE.cumsum(axis=0)])
def test_data_with_no_cycle_are_read_and_fitted_as_if_none_were_sought(data):
    reads = []
    stored = da.from_array(data, -1).map_blocks(lambda x: reads.append(1) or x, meta=data[:0])
    auto = KroneckerSumGraphicalModel(0.5, rescale=False).fit(stored)
    count = len(reads)
    plain = KroneckerSumGraphicalModel(0.5, rescale=False, cycles=False).fit(stored)
    assert (auto.n_passes_, 2 * count) == (plain.n_passes_, len(reads))
    np.testing.assert_array_equal(auto.psi_[1], plain.psi_[1])


@pytest.mark.filterwarnings("ignore:The extended BIC")
def test_the_cycle_survives_chunks_a_checkpoint_a_search_and_a_store(tmp_path):
    data, settings = cycling(0, 17.3, shape=SHAPE), {"checkpoint": tmp_path / "checkpoint"}
    with pytest.warns(Warning, match="max_passes"):
        first = Sylvester(0.01, max_passes=1, **settings).fit(data)
    assert period(Sylvester(0.01, **settings).fit(data)) == period(first)
    search = AlphaSearch(KroneckerSumGraphicalModel(), alphas=[0.2]).fit(da.from_array(data, 70))
    search.best_estimator_.save(tmp_path / "model.zarr")
    loaded = load(tmp_path / "model.zarr")
    assert period(loaded) == pytest.approx(period(first))
    assert loaded.score(data[5:]) == search.best_estimator_.score(data[5:])


@pytest.mark.filterwarnings("error")
def test_new_samples_are_placed_by_their_values():
    model, later = Sylvester().fit(X[:300]), X[307:]
    scores = model.score_samples(labelled(later, np.arange(307, 360)))
    np.testing.assert_allclose(model.score_samples(later), scores)
    assert model.score(np.delete(later, range(20, 30), 0)) > scores.mean() - 0.5
    shuffled = model.score_samples(later[order := white(1, 53).argsort()])
    assert shuffled.mean() == pytest.approx(scores.mean(), abs=0.5)
    assert model.score(later[order[:1]]) == pytest.approx(shuffled[0])
    assert model.score(NOISE) / 20 == pytest.approx(-1.42, abs=0.05)  # no cycle is forced on it
    holed = np.where(is_gap := white(1, later.shape) > 0.5, np.nan, later)
    assert np.std((model.impute(holed) - later)[is_gap]) < 1.15


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("cut", [lambda x: windows(x, 4), lambda x: np.asarray(windows(x, 4, 5))])
def test_forecasts_from_a_series_or_from_pasts_follow_the_cycle(cut):
    model, later = KroneckerSumGraphicalModel().fit(cut(X[:300])), X[307:]
    assert model.backtest(later).rmse.max() < 1.2
    cases = np.asarray(windows(later, 9))[white(1, 45).argsort()]
    assert np.std(model.forecast(cases[:, :3], steps=6) - cases[:, 3:]) < 1.2
