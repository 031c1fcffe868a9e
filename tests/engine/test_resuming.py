"""Drivers that are killed while they write a checkpoint, on workers that live on."""

import multiprocessing
import os
import signal

import distributed
import pytest

from palm_dist import InputError, listening
from palm_dist.io.store.checkpoint import Checkpoint
from tests.engine import rigs

pytestmark = pytest.mark.end_to_end


@pytest.fixture(scope="module")
def drivers():
    """Forks that have the libraries loaded already."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["palm_dist_workers.warm_up", "pytest"])
    return context


def doomed_fit(address, kind, store, checkpoint, writes):
    """Die with write number `writes` half done."""
    remaining = iter(range(writes - 1, -1, -1))

    def fsync(descriptor):
        if not next(remaining):
            os.ftruncate(descriptor, os.fstat(descriptor).st_size // 2)
            rigs.die()

    os.fsync = fsync
    rigs.act_large(pytest.MonkeyPatch(), kind)
    with distributed.Client(address):
        rigs.fit(kind, store.array(), checkpoint=checkpoint)


@pytest.mark.parametrize("kind", rigs.KINDS)
def test_a_killed_fit_resumes_to_the_same_model(client, drivers, kind, tmp_path, monkeypatch):
    rigs.act_large(monkeypatch, kind)
    path, saved, save = (
        rigs.write_store(tmp_path / "x.zarr", rigs.samples(kind)),
        [],
        Checkpoint._write,
    )
    monkeypatch.setattr(Checkpoint, "_write", lambda *call: (saved.append(call[1]), save(*call)))
    whole = rigs.ScriptedStore(path, tmp_path / "log")
    expected = rigs.fit(kind, whole.array(), checkpoint=tmp_path / "whole")
    n_writes = len(saved)
    assert n_writes >= 5  # settings, digest, first pass, and the rest
    for writes in sorted({2, 3, (n_writes + 4) // 2, n_writes}):
        store, checkpoint = (
            rigs.ScriptedStore(path, tmp_path / f"log{writes}"),
            tmp_path / str(writes),
        )
        arguments = (client.scheduler.address, kind, store, checkpoint, writes)
        driver = drivers.Process(target=doomed_fit, args=arguments)
        driver.start()
        driver.join()
        assert driver.exitcode == -signal.SIGKILL
        saved.clear()
        rigs.assert_same(rigs.fit(kind, store.array(), checkpoint=checkpoint), expected)
        assert len(saved) == n_writes - writes + 1  # nothing that was saved is worked out again
        # Node blocks need their rows again, as well as the pass that recognises the data.
        assert store.passes() <= whole.passes() + (2 if kind == "node blocks" else 1)
        assert rigs.names_in(checkpoint) == rigs.names_in(tmp_path / "whole")


@pytest.mark.parametrize("kind", rigs.KINDS)
@pytest.mark.parametrize("is_finished", [False, True])
def test_other_data_or_settings_are_refused(client, kind, is_finished, tmp_path, monkeypatch):
    rigs.act_large(monkeypatch, kind)
    values, checkpoint = rigs.samples(kind), tmp_path / "checkpoint"

    def interrupt(event):
        if event.done and not is_finished:
            raise KeyboardInterrupt

    try:
        with listening(interrupt):
            rigs.fit(kind, values, checkpoint=checkpoint)
    except KeyboardInterrupt:
        rigs.wait_until(lambda: not client.cluster.scheduler.tasks)
    before = {file.name: file.read_bytes() for file in checkpoint.iterdir()}
    with pytest.raises(InputError, match=r"penalty was '(l1|auto)', not 'mcp'"):
        rigs.fit(kind, values, checkpoint=checkpoint, penalty="mcp")
    values.flat[-1] += 1
    with pytest.raises(InputError, match="comes from other data"):
        rigs.fit(kind, values, checkpoint=checkpoint)
    assert {file.name: file.read_bytes() for file in checkpoint.iterdir()} == before
