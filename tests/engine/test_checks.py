"""Workers that cannot do the job are named, whenever they join; those that can are put to work."""

import contextlib
import os
import shutil
import sys

import dask.array as da
import numpy as np
import pytest
import xarray as xr
import zarr

import palm_dist
from palm_dist import ResourceError, listening, open_source
from palm_dist.engine.passes import Passes
from palm_dist.engine.runner import Runner
from palm_dist.engine.store_probes import store_probes
from palm_dist.io.arrays.npy import NpyFile
from tests.engine import rigs

pytestmark = pytest.mark.end_to_end


@contextlib.contextmanager
def spoiled(client, spoil, mend):
    """One worker, whose address this yields, is changed for the time of the block."""
    address = max(client.nthreads())
    client.run(spoil, workers=[address])
    try:
        yield address
    finally:
        client.run(mend, workers=[address])


def set_version(version):
    return lambda: setattr(sys.modules["palm_dist"], "__version__", version)


def other_version(client):
    return spoiled(client, set_version("0.0.1"), set_version(palm_dist.__version__))


def other_folder(client, here):
    """To one worker, relative paths lead nowhere, as when its machine lacks a mount."""
    client.run(os.chdir, here)
    return spoiled(client, lambda: os.chdir("/"), lambda: os.chdir(here))


@pytest.fixture
def counts(tmp_path, monkeypatch):
    rigs.act_large(monkeypatch, "node blocks")
    monkeypatch.chdir(tmp_path)
    return zarr.open_array(rigs.write_store("x.zarr", rigs.samples("counts")), mode="r")


def test_a_worker_of_another_version_is_named(client):
    with other_version(client) as address, pytest.raises(ResourceError) as refusal:
        rigs.fit("sylvester", rigs.samples("sylvester"))
    assert f"{address} has palm_dist 0.0.1, but this is {palm_dist.__version__}" in str(
        refusal.value
    )


def test_a_worker_without_the_package_is_named(client):
    def hide():
        sys.hidden = sys.modules["palm_dist.engine.worker_checks"]
        sys.modules["palm_dist.engine.worker_checks"] = None

    def restore():
        sys.modules["palm_dist.engine.worker_checks"] = sys.hidden

    with spoiled(client, hide, restore) as address, pytest.raises(ResourceError) as refusal:
        rigs.fit("sylvester", rigs.samples("sylvester"))
    assert f"{address} cannot run palm_dist" in str(refusal.value)


@pytest.mark.parametrize("wrap", [lambda array: array, da.from_zarr])
def test_a_worker_that_cannot_see_the_store_is_named(client, counts, tmp_path, wrap):
    with other_folder(client, tmp_path) as address, pytest.raises(ResourceError) as refusal:
        rigs.fit("node blocks", wrap(counts))
    assert f"{address} cannot see x.zarr" in str(refusal.value)


@pytest.mark.parametrize("fault", ["has palm_dist 0.0.1", "cannot see x.zarr"])
def test_tasks_check_a_worker_that_the_first_check_did_not_cover(client, counts, tmp_path, fault):
    client.run(os.chdir, tmp_path)
    client.run(lambda: setattr(sys.modules["palm_dist.io.retry"], "RETRY_DELAYS", ()))
    with Runner() as runner:
        passes = Passes(open_source(counts), runner)
        assert passes.reduce("sum", lambda slab: slab.values.sum()) == counts[:].sum()
        spoiling = other_folder(client, tmp_path) if "see" in fault else other_version(client)
        with spoiling as address, pytest.raises(ResourceError, match=f"{address} {fault}"):
            for _ in range(100):  # until that worker is given a task
                passes.reduce("sum", lambda slab: slab.values.sum())


def test_a_plain_dask_worker_that_joins_in_the_middle_of_a_fit(client, tmp_path, monkeypatch):
    client.run(os.chdir, tmp_path)
    scheduler = client.cluster.scheduler
    with contextlib.ExitStack() as stack:
        options = ("--nthreads=3", "--memory-limit=1900MB")
        stack.callback(rigs.wait_until, lambda: len(scheduler.workers) == 2)
        for kind in ("sylvester", "row passes"):
            rigs.act_large(monkeypatch, kind)
            path = rigs.write_store(tmp_path / f"{kind}.zarr", rigs.samples(kind))
            expected, store = rigs.fit(kind, path), rigs.ScriptedStore(path, f"{path}.log")
            started = []

            def add_worker(event, started=started):
                if event.done and not started:
                    count = len(scheduler.workers)
                    worker = rigs.plain_worker(scheduler.address, *options)
                    started.append(stack.enter_context(worker))
                    client.wait_for_workers(count + 1)

            with listening(add_worker):
                rigs.assert_same(rigs.fit(kind, store.array()), expected)
            assert started[0].pid in {pid for _, pid in store.reads()}


def test_stores_are_found_however_they_are_wrapped(tmp_path):
    values = rigs.samples("sylvester")
    xr.DataArray(values, name="x").to_zarr(tmp_path / "x.zarr", zarr_format=2, consolidated=False)
    np.save(tmp_path / "x.npy", values)
    wrapped = [
        open_source(xr.open_zarr(tmp_path / "x.zarr", chunks=chunks, consolidated=False)["x"]).array
        for chunks in (None, {})
    ]
    found = [
        store_probes(array) for array in (*wrapped, NpyFile.open(str(tmp_path / "x.npy"), "x"))
    ]
    assert [len(stores) for stores in found] == [1, 1, 1]
    both = xr.open_zarr(tmp_path / "x.zarr", chunks=None, consolidated=False)
    assert len(store_probes(open_source(both.assign(y=both["x"])).array)) == 1
    assert store_probes(da.ones(5)) == store_probes(zarr.array(values)) == ()
    shutil.rmtree(tmp_path)
    assert not any(store.is_visible() for (store,) in found)
