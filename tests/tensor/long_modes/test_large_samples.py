"""Samples that are read in slabs, against the same samples held whole, on a tiny worker."""

import tracemalloc

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
import zarr
from distributed import Client
from pandas.testing import assert_frame_equal

import palm_dist
from palm_dist import (
    AlphaSearch,
    KroneckerSumGraphicalModel,
    SylvesterGraphicalModel,
    ar1_factor,
    open_source,
    random_sparse_factor,
)
from palm_dist.engine import boxes, runner
from palm_dist.engine.digest import MODULUS, box_digest, slab_digest
from palm_dist.engine.passes import Passes
from palm_dist.engine.slabs import Slab
from palm_dist.errors import InputError, ResourceError
from palm_dist.io.arrays import memory
from palm_dist.io.source import Axis, Source
from palm_dist.tensor.algebra.modes import kronecker_sum_product, marginal, mode_gram, symmetric
from palm_dist.tensor.data import noise
from palm_dist.tensor.data.series import probed_entries
from palm_dist.tensor.distribution.normal import TensorNormal
from palm_dist.tensor.fields import density, scales
from palm_dist.tensor.long_modes import problem as data
from palm_dist.tensor.long_modes.passes import plan, slabs
from palm_dist.tensor.long_modes.passes.stored import StoredSamples
from palm_dist.tensor.long_modes.working_set import WorkingSet

KINDS = [SylvesterGraphicalModel, KroneckerSumGraphicalModel]


@pytest.fixture(autouse=True)
def in_turn():
    with dask.config.set(scheduler="sync"):
        yield


@pytest.fixture
def use(monkeypatch):
    """From the call on, fits take that kind of data, and each cut gives two slabs or so."""

    def halves(source, _):
        found = of(source, 2**30)
        slabs = {k: boxes.ranges(n := found.sizes[k], n // 2 + 1) for k in found.slabs}
        return plan.Plan(found.sizes, slabs, found.room)

    def apply(classes):
        monkeypatch.setattr(
            "palm_dist.tensor.pipeline.cheapest_problem", lambda dense, *_: classes[dense.power]
        )
        monkeypatch.setattr(density, "WHOLE_BYTES", np.inf if classes is data.STORED else 0)
        monkeypatch.setattr(plan.Plan, "of", halves)

    of = plan.Plan.of
    return apply


def draw(shape, count, kind=SylvesterGraphicalModel):
    return 3 + kind.from_parameters([ar1_factor(size) for size in shape]).sample(count, 0)


def assert_same(found, expected):
    assert found.converged_
    assert len(expected.edges()) > 5
    np.testing.assert_allclose(found.alpha_, expected.alpha_, rtol=1e-4)
    np.testing.assert_allclose(found.mean_, expected.mean_)
    assert_frame_equal(found.edges(), expected.edges(), atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(
    ("shape", "chunks", "cuts"),
    [
        ((1, 40, 35), (1, 20, 9), 2),
        ((1, 12, 13, 14), (1, 1, 13, 14), 3),
        ((5, 2, 30, 25), None, 2),
        ((2, 12, 3, 13, 14), (2, 12, 3, 7, 7), 3),
    ],
)
def test_every_sum_over_slabs_is_that_of_whole_samples(monkeypatch, shape, chunks, cuts):
    monkeypatch.setattr(boxes, "RUN_BYTES", 12_000)
    X = np.random.default_rng(0).standard_normal(shape)
    factors = [random_sparse_factor(size, random_state=size) for size in shape[1:]]
    Y, source = X - 0.5, open_source(zarr.create_array({}, data=X, chunks=chunks) if chunks else X)
    R = kronecker_sum_product(Y, factors)
    with runner.Runner() as small:
        passes = Passes(source, small)
        small.worker_memory = 18 * X.size
        samples = StoredSamples.of(passes, 2, mean=0.5)
        assert [len(parts) > 1 for parts in samples.stored.plan.slabs.values()] == [True] * cuts
        point = samples.packing.join(factors)
        working, sparse = WorkingSet.of(samples.packing, point), samples.packing.split(point)
        batches = noise.cuts(shape, len(X))
        linear = samples.batch_sums("test", sparse, working.by_mode)
        quadratic = samples.batch_sums("test", sparse, working.by_mode, batches)
        terms, columns = samples.stored.plan.linear_terms(), [slice(1, 2)] * len(factors)
        tiles = samples._total("test", slabs.tiles, terms, sparse, columns)
        sums, probes = samples.score_sums(point), samples.probes(sparse)
    for k, (entries, (axis, bounds)) in enumerate(zip(working.by_mode, batches, strict=True)):
        product, last = mode_gram(R, Y, k + 1), range(*bounds[-2:])
        np.testing.assert_allclose(linear[k][0][0], product[entries], atol=1e-9)
        in_batch = mode_gram(R.take(last, axis), Y.take(last, axis), k + 1)
        np.testing.assert_allclose(quadratic[k][0][-1], in_batch[entries], atol=1e-9)
        np.testing.assert_allclose(quadratic[k][1], marginal(R**2, k + 1))
        np.testing.assert_allclose(tiles[k], symmetric(product)[1:, 1:2], atol=1e-5 * product.max())
        np.testing.assert_allclose(sums[k], scales.score_sums(TensorNormal(factors, 2), Y)[k])
    if len(X) > 1:
        where = (..., *probed_entries(shape[1:]))
        np.testing.assert_allclose(probes.series, np.array([Y, R])[where], atol=1e-12)


def test_the_mean_of_several_samples_stays_lazy():
    X = np.random.default_rng(0).standard_normal((3, 4, 5), np.float32)
    source = open_source(zarr.create_array({}, data=X, chunks=(2, 4, 3)))
    with runner.Runner() as ours:
        ((_, moments),) = StoredSamples.sets(Passes(source, ours), 2, "entries", [None])
    assert isinstance(moments.mean, da.Array)
    np.testing.assert_allclose(moments.mean.compute(), X.mean(axis=0, dtype=float))


def test_boxes_have_the_digest_of_whole_samples():
    X = np.random.default_rng(0).standard_normal((3, 4, 5))
    parts = [boxes.narrowed(boxes.whole_box(X.shape), 2, part) for part in boxes.ranges(5, 2)]
    total = sum(box_digest(X[box], box, X.shape) for box in parts)
    assert total % MODULUS == slab_digest(Slab(0, 0, X))


@pytest.mark.parametrize("sample_axis", [0, 2, None])
def test_a_box_of_a_dask_array(sample_axis):
    X = np.arange(60.0).reshape(3, 4, 5)[: 1 if sample_axis is None else 3]
    stored = X[0] if sample_axis is None else np.moveaxis(X, 0, sample_axis)
    source = Source(da.from_array(stored, 2), tuple(map(Axis, X.shape)), sample_axis)
    box = (slice(0, len(X)), slice(1, 4), slice(3, 5))
    np.testing.assert_array_equal(boxes.read_box(source, box, (), 2), X[box])


@pytest.mark.parametrize(
    ("kind", "shape", "count"), [(KINDS[0], (9, 10, 11), 1), (KINDS[1], (6, 30), 16)]
)
def test_a_default_fit_its_score_and_its_store(use, tmp_path, kind, shape, count):
    X = draw(shape, count, kind)
    use(data.HELD)
    expected = kind().fit(X)
    scores = expected.score_samples(X)
    use(data.STORED)
    found = kind().fit(X)
    assert_same(found, expected)
    np.testing.assert_allclose(found.score_samples(X), scores, rtol=1e-5)
    found.save(tmp_path / "model.zarr")
    assert palm_dist.load(tmp_path / "model.zarr").score(X) == pytest.approx(found.score(X))
    assert xr.open_zarr(tmp_path / "model.zarr", consolidated=False)["mean"].ndim == (
        len(shape) if count > 1 else 0
    )


@pytest.mark.filterwarnings("ignore:.*smallest α tried")
def test_a_search_finds_the_same(use):
    X, found = draw((6, 7), 12), []
    for classes in (data.HELD, data.STORED):
        use(classes)
        model = SylvesterGraphicalModel(alpha=1.0, tol=1e-2)
        found.append(AlphaSearch(model, criterion="cv", cv=2, alphas=[0.3]).fit(X).results_)
    assert_frame_equal(*found, rtol=1e-4)


def test_a_checkpoint_resumes_with_slabs_and_knows_its_data(use, tmp_path):
    X, model = draw((12, 30), 1), SylvesterGraphicalModel(0.3, checkpoint=tmp_path / "c")
    use(data.HELD)
    expected = SylvesterGraphicalModel(0.3).fit(X)
    with pytest.warns(match="max_passes"):
        model.set_params(max_passes=14).fit(X)
    use(data.STORED)
    with pytest.raises(InputError, match="other data"):
        model.fit(X[:, ::-1])
    found = model.set_params(max_passes=100).fit(X)
    np.testing.assert_allclose(found.psi_[1], expected.psi_[1], atol=1e-4)


def test_workers_change_nothing(use):
    use(data.STORED)
    X, model = draw((10, 12), 1), KroneckerSumGraphicalModel(0.2, tol=0.1, rescale=False)
    expected = model.fit(X).edges()
    with Client(n_workers=2, threads_per_worker=1, processes=False, dashboard_address=None):
        assert_frame_equal(model.fit(X).edges(), expected, check_exact=True)
        with pytest.raises(ResourceError, match="Persisted"):
            model.fit(da.from_array(X).persist())


def test_what_needs_whole_samples_is_refused(use):
    use(data.STORED)
    X = draw((6, 7), 4)
    with pytest.raises(ResourceError, match=r"Covariates need whole samples"):
        SylvesterGraphicalModel().fit(X, covariates=np.arange(4.0))
    X[2, 5, 3] = np.nan
    with pytest.raises(InputError, match=r"nan, in sample 2 at index \(5, 3\)\. Gaps"):
        SylvesterGraphicalModel().fit(X)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_nothing_of_a_samples_size_is_held(monkeypatch, tmp_path):
    X = np.random.default_rng(0).standard_normal((1, 36, 36, 36, 36))
    np.save(stored := tmp_path / "X.npy", X)
    monkeypatch.setattr(memory, "SMALL_FILE", 0)
    monkeypatch.setattr(runner, "MEMORY_LIMIT", X.nbytes)
    monkeypatch.setattr(boxes, "RUN_BYTES", 2**18)
    tracemalloc.start()
    try:
        model = KroneckerSumGraphicalModel(max_passes=1).fit(stored)
        model.score(stored)
        model.save(tmp_path / "model.zarr")
        palm_dist.load(tmp_path / "model.zarr")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 0.6 * X.nbytes
    with pytest.raises(ResourceError, match="whole samples"):
        model.sample()
