import operator
import weakref

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.sparse
import zarr

from benchmarks.battery import planted
from palm_dist import InputError, ResourceError, SquareRootGraphicalModel, open_source
from palm_dist.engine import passes as passes_module
from palm_dist.engine.finite import require_finite
from palm_dist.engine.passes import Passes
from palm_dist.engine.runner import Runner
from palm_dist.engine.slabs import SlabRun
from palm_dist.engine.sums import add
from palm_dist.io.source import Axis
from palm_dist.io.store.checkpoint import Checkpoint
from palm_dist.sqr.fit import scores
from tests.engine import rigs

VALUES = rigs.samples("sylvester")


def total(slab, factor=1):
    return factor * slab.values.sum(axis=0)


@pytest.fixture(autouse=True)
def several_slabs(monkeypatch):
    rigs.act_large(monkeypatch, "sylvester")


def test_every_input_and_local_scheduler_gives_the_same_bits(tmp_path):
    found = []
    for data in (VALUES, rigs.write_store(tmp_path / "x.zarr", VALUES), da.from_array(VALUES, 20)):
        for scheduler, threads in [("synchronous", 1), ("threads", 2), ("threads", 5)]:
            with dask.config.set(scheduler=scheduler, num_workers=threads), Runner() as runner:
                passes = Passes(open_source(data), runner)
                finish = {"finish": operator.mul, "finish_arguments": (2,)}
                found.append(passes.reduce("sum", total, runner.share(3), **finish))
                assert (len(passes.bounds), passes.count) == (8, 1)
    np.testing.assert_allclose(found[0], 6 * VALUES.sum(axis=0))
    assert len({result.tobytes() for result in found}) == 1


def squared(slab):
    return slab._replace(values=slab.values**2)


@pytest.mark.parametrize("is_stored", [False, True])
@pytest.mark.parametrize("room", [0, 2**30])
def test_a_derived_table_is_the_same_whether_or_not_it_is_kept(
    tmp_path, monkeypatch, is_stored, room
):
    monkeypatch.setattr(passes_module, "KEPT_PER_THREAD", room)
    data = rigs.write_store(tmp_path / "x.zarr", VALUES) if is_stored else VALUES
    with Runner() as runner:
        passes = Passes(open_source(data), runner)
        with runner.scope():
            fourth = passes.derived(squared).derived(squared)
            np.testing.assert_allclose(fourth.reduce("sum", total, 2), 2 * (VALUES**4).sum(axis=0))
            assert fourth.derived(squared, axes=(Axis(2),)).source.shape == (len(VALUES), 2)
            assert runner.call("count", len, fourth.gather("all", list)) == 8
        np.testing.assert_allclose(passes.reduce("sum", total), VALUES.sum(axis=0))
        assert passes.count == fourth.count == 3


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_map_and_gather_keep_the_order(form):
    table = rigs.samples("counts")
    with Runner() as runner:
        passes = Passes(open_source(form(table)), runner)
        assert passes.map("start", lambda slab: slab.start) == [start for start, _ in passes.bounds]
        parts = runner.call("fetch", list, passes.gather("twice", operator.mul, 2))
    joined = scipy.sparse.vstack([scipy.sparse.csr_array(slab.values) for slab in parts])
    np.testing.assert_array_equal(joined.toarray(), np.vstack([table, table]))
    assert passes.count == 2


@pytest.mark.parametrize(("room", "reads"), [(0, 3), (2**20, 1)])
def test_only_data_for_which_there_is_room_are_kept(tmp_path, monkeypatch, room, reads):
    monkeypatch.setattr(passes_module, "KEPT_PER_THREAD", room)
    store = rigs.ScriptedStore(rigs.write_store(tmp_path / "x.zarr", VALUES), tmp_path / "log")
    with Runner() as runner:
        passes = Passes(
            open_source(store.array()), runner, checkpoint=Checkpoint(tmp_path / "c", {})
        )
        for _ in range(3):
            passes.reduce("sum", total)
        passes.verify()
    assert (store.passes(), passes.count) == (reads, 3)


@pytest.mark.parametrize(("is_costly", "reads"), [(False, 3), (True, 1)])
def test_slabs_that_are_costly_to_derive_get_more_room(tmp_path, monkeypatch, is_costly, reads):
    monkeypatch.setattr(passes_module, "KEPT_PER_THREAD", VALUES.nbytes // 8)
    store = rigs.ScriptedStore(rigs.write_store(tmp_path / "x.zarr", VALUES), tmp_path / "log")
    with dask.config.set(num_workers=2), Runner() as runner:
        squares = Passes(open_source(store.array()), runner).derived(squared, is_costly=is_costly)
        for _ in range(3):
            np.testing.assert_allclose(squares.reduce("sum", total), (VALUES**2).sum(axis=0))
    assert store.passes() == reads


def test_a_run_holds_one_slab_at_a_time():
    alive = []

    class Watched:
        def __iter__(self):
            for slab in SlabRun(open_source(VALUES), 0, [(0, 50), (50, 100), (100, 160)], ()):
                assert not any(reference() is not None for reference in alive)
                yield slab._replace(values=slab.values.copy())

    def watch(slab):
        alive.append(weakref.ref(slab.values))
        return len(slab.values)

    assert passes_module._sum_run(Watched(), add, watch) == 160


@pytest.mark.parametrize(
    "first_pass",
    [
        lambda passes: passes.reduce("sum", total, finish=np.negative),
        lambda passes: passes.map("sum", total),
        lambda passes: passes.gather("count", len),
        Passes.verify,
    ],
)
def test_whichever_pass_comes_first_holds_the_data_against_the_checkpoint(tmp_path, first_pass):
    checkpoint, other = Checkpoint(tmp_path / "c", {}), VALUES.copy()
    other[-1, -1, -1] += 1e-9
    with Runner() as runner:
        Passes(open_source(VALUES), runner, checkpoint=checkpoint).verify()
        checkpoint.save("progress", 1)
        rechunked = open_source(da.from_array(VALUES, (70, 2, 2)))
        first_pass(Passes(rechunked, runner, checkpoint=checkpoint))
        with pytest.raises(InputError, match="comes from other data"):
            first_pass(Passes(open_source(other), runner, checkpoint=checkpoint))


def test_a_chunk_too_large_to_decode_is_refused(tmp_path):
    shape = (10**6, 1000, 1000)
    array = zarr.create_array(tmp_path / "x.zarr", shape=shape, chunks=shape, dtype="f4")
    with Runner() as runner, pytest.raises(ResourceError, match=r"one chunk .* 14\.55 TiB"):
        Passes(open_source(array), runner)


def test_the_first_value_that_is_not_finite_is_named():
    values = VALUES.copy()
    values[150, 0, 0], values[47, 2, 1] = np.inf, np.nan
    with Runner() as runner:
        require_finite(open_source(VALUES), runner)
        with pytest.raises(InputError, match=r"2 NaN .* index \(47, 2, 1\)"):
            require_finite(open_source(values), runner)


def test_slabs_that_are_first_read_inside_a_scope_outlive_it(client, monkeypatch):
    monkeypatch.setattr(passes_module, "KEPT_PER_THREAD", 2**30)
    with Runner() as runner:
        passes = Passes(open_source(VALUES), runner).derived(squared)
        for _ in range(3):
            with runner.scope():
                found = passes.derived(squared).reduce("sum", total)
            np.testing.assert_allclose(found, (VALUES**4).sum(axis=0))
            rigs.wait_until(lambda: len(client.futures) == 2 * len(passes.bounds) + 1)


@pytest.mark.parametrize("kind", ["mixed", "ratings", "counts"])
def test_pilots_on_a_sample_of_the_rows_agree_with_threads(client, monkeypatch, kind):
    monkeypatch.setattr(passes_module, "KEPT_PER_THREAD", 2**30)
    monkeypatch.setattr(scores, "PILOT_ROWS", (2000, 2000))
    X = getattr(planted, kind)(6000, 10)
    found = SquareRootGraphicalModel("copula").fit(X).edges()
    with dask.config.set(scheduler="threads"):
        expected = SquareRootGraphicalModel("copula").fit(X).edges()
    assert len(found)
    np.testing.assert_allclose(found.strength, expected.strength, rtol=1e-6)
