"""Fits on real worker processes that die, arrive, and meet bad stores."""

import functools
import os
from concurrent.futures import ThreadPoolExecutor

import dask
import dask.array
import numpy as np
import pytest
import zarr

from palm_dist import InputError, ResourceError, listening, open_source
from palm_dist.engine import passes as passes_module
from palm_dist.engine.passes import Passes
from palm_dist.engine.runner import Runner
from tests.engine import rigs

pytestmark = [
    pytest.mark.end_to_end,
    pytest.mark.filterwarnings("ignore:Running on a single-machine scheduler"),
]
_UNDISTURBED = {}


@pytest.fixture(params=rigs.KINDS)
def kind(request, monkeypatch):
    rigs.act_large(monkeypatch, request.param)
    return request.param


@pytest.fixture
def path(kind, tmp_path):
    return rigs.write_store(tmp_path / "x.zarr", rigs.samples(kind))


@pytest.fixture
def undisturbed(kind, path):
    """The fit on one thread of this process."""
    if kind not in _UNDISTURBED:
        with dask.config.set(scheduler="synchronous"):
            _UNDISTURBED[kind] = rigs.fit(kind, path)
    return _UNDISTURBED[kind]


def pids(client):
    return set(client.run(os.getpid).values())


@pytest.mark.parametrize("victims", [1, 2])
def test_workers_killed_in_the_middle_of_a_pass(client, kind, path, undisturbed, victims):
    before = pids(client)
    action = rigs.die if victims == 1 else functools.partial(rigs.kill_all, before)
    store = rigs.ScriptedStore(path, path.parent / "log", cue=2, action=action)
    rigs.assert_same(rigs.fit(kind, store.array()), undisturbed)
    client.wait_for_workers(2)
    assert len(before - pids(client)) == victims


def test_all_workers_killed_while_they_hold_the_data(client, kind, undisturbed):
    doomed = [pids(client)]

    def kill_once(event):
        if event.done and doomed:
            rigs.kill_all(doomed.pop())

    with listening(kill_once):
        rigs.assert_same(rigs.fit(kind, rigs.samples(kind)), undisturbed)
    assert not doomed


def test_a_passing_read_error_is_retried(client, kind, path, undisturbed):
    store = rigs.ScriptedStore(path, path.parent / "log", cue=2, action=rigs.drop_connection)
    rigs.assert_same(rigs.fit(kind, store.array()), undisturbed)
    assert os.getpid() not in {pid for _, pid in store.reads()}
    assert store.passes() > undisturbed.n_passes_


@pytest.mark.parametrize("kind", rigs.KINDS[:2], indirect=True)
@pytest.mark.parametrize("damage", [lambda data: data[:-20], lambda data: data[::-1]])
def test_a_truncated_or_corrupt_chunk_is_named(client, kind, path, damage):
    (chunk,) = (file for file in (path / "c" / "5").rglob("*") if file.is_file())
    chunk.write_bytes(damage(chunk.read_bytes()))
    with pytest.raises(InputError, match=r"Chunk c/5/0\S* of .*x\.zarr is corrupt"):
        rigs.fit(kind, path)


@pytest.mark.parametrize("kind", rigs.KINDS[:2], indirect=True)
@pytest.mark.parametrize("opened", [str, dask.array.from_zarr])
def test_a_rewritten_store_gives_the_new_answer(
    client, kind, path, undisturbed, opened, monkeypatch
):
    monkeypatch.setattr(passes_module, "KEPT_PER_THREAD", 2**20)
    rigs.write_store(path, rigs.samples(kind, seed=1))
    assert (rigs.parameters(rigs.fit(kind, opened(path))) != rigs.parameters(undisturbed)).any()
    rigs.write_store(path, rigs.samples(kind))
    rigs.assert_same(rigs.fit(kind, opened(path)), undisturbed)


def test_fits_at_the_same_time_do_not_disturb_each_other(client, tmp_path, monkeypatch):
    rigs.act_large(monkeypatch, "sylvester")
    kinds = ["sylvester", "sylvester", "node blocks", "node blocks"]
    paths = [
        rigs.write_store(tmp_path / f"{seed}.zarr", rigs.samples(kind, seed))
        for seed, kind in enumerate(kinds)
    ]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(rigs.fit, kinds, paths))
    with dask.config.set(scheduler="synchronous"):
        for model, alone in zip(together, map(rigs.fit, kinds, paths), strict=True):
            rigs.assert_same(model, alone)
    rigs.wait_until(lambda: not client.cluster.scheduler.tasks)


@pytest.mark.parametrize(
    ("kind", "shape", "message"),
    [
        ("sylvester", (500, 400, 400, 400), r"One sample .* 5\.5\d GiB"),
        ("sylvester", (50, 10**6, 2), r"1000000, 2.* TiB"),
        ("node blocks", (50, 10**6), r"1,000,000 columns .* GiB"),
    ],
    indirect=["kind"],
)
def test_a_job_that_cannot_fit_is_refused_before_any_read(client, kind, tmp_path, shape, message):
    chunks = (1, *(min(size, 100) for size in shape[1:]))
    zarr.create_array(tmp_path / "x.zarr", shape=shape, chunks=chunks, dtype="f4")
    store = rigs.ScriptedStore(tmp_path / "x.zarr", tmp_path / "log")
    with pytest.raises(ResourceError, match=message + r".*the smallest worker has 1\.86 GiB"):
        rigs.fit(kind, store.array())
    assert store.reads() == []


def test_a_task_that_kills_every_worker_is_named(client, monkeypatch):
    monkeypatch.setattr(client.cluster.scheduler, "allowed_failures", 1)
    with Runner() as runner, pytest.raises(ResourceError, match=r"2 workers died .* 'poison'"):
        runner.call("poison", rigs.die)


def column_sums(slab):
    return slab.values.sum(axis=0)


def test_more_data_make_longer_tasks_and_the_same_bits(client, tmp_path, monkeypatch):
    rigs.act_large(monkeypatch, "sylvester")
    monkeypatch.setattr(passes_module, "LARGEST_SLAB", 1)
    source = open_source(rigs.write_store(tmp_path / "x.zarr", rigs.samples("sylvester")[:150]))
    with dask.config.set(scheduler="synchronous"), Runner() as runner:
        expected = Passes(source, runner).reduce("columns", column_sums)
    before = client.cluster.scheduler.n_tasks
    with Runner() as runner:
        passes = Passes(source, runner)
        np.testing.assert_array_equal(passes.reduce("columns", column_sums), expected)
    assert len(passes.bounds) == 150 and client.cluster.scheduler.n_tasks - before < 32
