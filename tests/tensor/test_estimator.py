import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr
import zarr
from sklearn.utils.estimator_checks import parametrize_with_checks

from palm_dist import InputError, SylvesterGraphicalModel, datasets, load, local_cluster, windows
from palm_dist.engine import slabs
from palm_dist.tensor.solvers import surrogate


@pytest.fixture(scope="module")
def X(simulate):
    samples = simulate((4, 6, 5), 40)[1]
    samples.flags.writeable = False  # so any write to the input fails
    return samples


@pytest.fixture(scope="module")
def reference(X):
    return SylvesterGraphicalModel().fit(X)


def stored(X, location, **layout):
    zarr.create_array(location, data=X, overwrite=True, **layout)
    return location


def assert_same(model, reference, atol=1e-8):
    for ours, theirs in zip(model.psi_, reference.psi_, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=atol)


INPUTS = {
    "fortran order": lambda X, path: np.asfortranarray(X),
    "list": lambda X, path: X.tolist(),
    "dask": lambda X, path: da.from_array(X, chunks=(7, 3, 4, 5)),
    "xarray": lambda X, path: xr.DataArray(X).chunk(9),
    "zarr 2": lambda X, path: stored(X, path, chunks=(40, 2, 3, 2), zarr_format=2),
    "zarr 3": lambda X, path: zarr.open(stored(X, path, chunks=(3, 4, 6, 5))),
    "sharded": lambda X, path: stored(X, path, chunks=(2, 2, 6, 5), shards=(8, 4, 6, 5)),
    "fsspec": lambda X, path: stored(X, "memory://sylvester.zarr", chunks=(11, 4, 6, 5)),
}


@pytest.mark.parametrize("kind", INPUTS)
def test_every_input_gives_one_model(X, reference, kind, tmp_path, monkeypatch):
    monkeypatch.setattr(slabs, "SMALLEST_SLAB", 1)
    assert_same(SylvesterGraphicalModel().fit(INPUTS[kind](X, tmp_path / "x.zarr")), reference)


@pytest.mark.parametrize("scheduler", ["synchronous", "threads", "processes"])
def test_every_local_scheduler_gives_one_model(X, reference, scheduler, monkeypatch):
    monkeypatch.setattr(slabs, "SMALLEST_SLAB", 1)
    with dask.config.set(scheduler=scheduler):
        assert_same(SylvesterGraphicalModel().fit(X), reference)


def test_a_cluster_gives_the_same_model_and_does_the_solving(X, reference, tmp_path, monkeypatch):
    monkeypatch.setattr(slabs, "SMALLEST_SLAB", 1)
    palm = SylvesterGraphicalModel(solver="palm", tol=1e-2).fit(X)
    answers = reference.sample(5, 0), reference.score(X), reference.forecast(X[:, :-1])
    monkeypatch.setattr(surrogate, "descend", None)  # here, but not on the workers
    with local_cluster(2):
        for data in (X, da.from_array(X, chunks=9).persist(), stored(X, tmp_path / "x.zarr")):
            assert_same(SylvesterGraphicalModel().fit(data), reference)
        assert_same(SylvesterGraphicalModel(solver="palm", tol=1e-2).fit(X), palm)
        np.testing.assert_array_equal(reference.sample(5, 0), answers[0])
        assert reference.score(X) == pytest.approx(answers[1])
        np.testing.assert_allclose(reference.forecast(X[:, :-1]), answers[2])


def test_single_precision_kelvins_are_centred_without_loss(X):
    kelvins = (280 + X).astype(np.float32)
    exact = SylvesterGraphicalModel().fit(kelvins.astype(np.float64) - 280)
    assert_same(SylvesterGraphicalModel().fit(kelvins), exact)


def test_windows_fit_as_their_copies_do(X):
    series = X.reshape(-1, 6, 5)
    copies = np.stack([series[start : start + 4] for start in range(0, len(series) - 3, 3)])
    fits = [SylvesterGraphicalModel(0.05).fit(x) for x in (windows(series, 4, 3), copies)]
    assert_same(*fits)


def test_overlapping_windows_count_for_their_new_part_only():
    series = np.random.default_rng(0).standard_normal((400, 16, 15))
    apart, overlapping = (SylvesterGraphicalModel().fit(windows(series, 12, s)) for s in (12, 1))
    np.testing.assert_allclose(overlapping.alpha_, apart.alpha_, rtol=0.1)


def test_one_window_is_one_sample(X):
    fits = [SylvesterGraphicalModel().fit(x) for x in (windows(X, 40), X[np.newaxis])]
    np.testing.assert_allclose(fits[0].alpha_, fits[1].alpha_)


def test_data_in_another_order_than_the_models_are_refused(X):
    named = xr.DataArray(X[:, :, :4, :4], dims=["sample", "lat", "lon", "site"])
    named = named.assign_coords(site=list("abcd"), lon=10**9 + np.arange(4))
    model = SylvesterGraphicalModel().fit(named)
    with pytest.raises(InputError, match="order"):
        model.score(named.transpose("sample", "lon", "lat", "site"))
    with pytest.raises(InputError, match="along lon"):
        model.score(named.isel(lon=[1, 0, 2, 3]))
    with pytest.raises(InputError, match="along site"):
        model.forecast(named.isel(site=[2, 1, 0]), "site")
    with pytest.raises(InputError, match="windows of 4"):
        model.score(named[:, 0])


@pytest.mark.filterwarnings("error")
def test_dates_label_edges(X):
    days = pd.date_range("2001-01-01", periods=4)
    dated = xr.DataArray(X, {"day": days}, ["sample", "day", "lat", "lon"])
    edges = SylvesterGraphicalModel().fit(dated).edges()
    assert set(edges.loc[edges["mode"] == "day", "source"]) <= set(days)
    assert {type(label) for label in edges.loc[edges["mode"] == "lat", "source"]} == {int}


def test_edges_carry_labels_and_a_signed_strength():
    model = SylvesterGraphicalModel().fit(datasets.airport_hours())
    edges = model.edges()
    assert list(edges) == ["mode", "source", "target", "weight", "strength", "stderr", "q_value"]
    assert edges["strength"].abs().is_monotonic_decreasing
    assert (np.sign(edges["strength"]) == -np.sign(edges["weight"])).all()
    top = edges[edges["mode"] == "airport"].head(2).set_index(["source", "target"])
    assert set(top.index) == {("LAX", "SAN"), ("MSP", "ORD")}  # within a standard error
    for pair, weight in top["weight"].items():
        assert model.factors()["airport"].loc[pair] == weight


@pytest.mark.parametrize("kind", ["labelled", "plain", "given"])
def test_a_saved_model_comes_back_whole(kind, reference, tmp_path):
    model = {
        "labelled": lambda: SylvesterGraphicalModel([0.1, 0.2]).fit(datasets.airport_hours()),
        "plain": lambda: reference,
        "given": lambda: SylvesterGraphicalModel.from_parameters(reference.psi_, 3.0),
    }[kind]()
    model.save(tmp_path / "model.zarr")
    loaded = load(tmp_path / "model.zarr")
    assert_same(loaded, model, atol=0)
    assert loaded.get_params() == model.get_params()
    assert (loaded.scale_, loaded.n_passes_) == (model.scale_, model.n_passes_)
    pd.testing.assert_frame_equal(loaded.edges(), model.edges())
    pd.testing.assert_frame_equal(loaded.history_, model.history_)
    np.testing.assert_array_equal(loaded.sample(2, 0), model.sample(2, 0))


def with_values(X, value, *places):
    changed = X.copy()
    for place in places:
        changed[place] = value
    return changed


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda X: with_values(X, np.inf, (9, 1, 2, 3), (30, 0, 0, 0)), r"2 inf.*\(9, 1, 2, 3\)"),
        (lambda X: with_values(X, np.inf, (0, 0, 0, 0)), r"1 infinite.*\(0, 0, 0, 0\)"),
        (lambda X: with_values(X[:1], -np.inf, (0, 1, 0, 0)), r"\(0, 1, 0, 0\)"),
        (lambda X: X * np.nan, "nothing but NaN"),
        (lambda X: np.full((1, 3, 3), 0.1), "no variance"),
        (lambda X: X * 1e200, "overflow"),
        (lambda X: X[:0], "empty"),
        (lambda X: X + 1j, "Complex"),
        (lambda X: scipy.sparse.eye(4), "SquareRootGraphicalModel"),
    ],
)
def test_bad_data_are_refused_with_the_cause_and_the_place(X, spoil, message):
    with pytest.raises(InputError, match=message):
        SylvesterGraphicalModel().fit(spoil(X))


def test_a_missing_chunk_is_named(X, tmp_path):
    path = stored(X, tmp_path / "x.zarr", chunks=(10, 4, 6, 5))
    (path / "c/2/0/0/0").unlink()
    with pytest.raises(InputError, match="c/2/0/0/0 is missing"):
        SylvesterGraphicalModel().fit(path)


@pytest.mark.parametrize(
    "setting",
    [
        {"alpha": -1},
        {"alpha": [0.1, 0.1]},
        {"alpha": "ebic"},
        {"alpha": np.nan},
        {"loss": "huber"},
        {"solver": "newton"},
        {"penalty": "l2"},
        {"center": "no"},
        {"tol": 0},
        {"max_passes": 0},
    ],
)
def test_bad_settings_are_named(X, setting):
    with pytest.raises(InputError, match=next(iter(setting))):
        SylvesterGraphicalModel(**setting).fit(X)


@parametrize_with_checks([SylvesterGraphicalModel()])
def test_scikit_learns_conventions(estimator, check):
    check(estimator)
