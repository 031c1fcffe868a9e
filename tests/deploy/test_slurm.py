import json
import os
import re
import signal
import stat
import subprocess
import sys
from pathlib import Path

import dask
import psutil
import pytest
import zarr

import palm_dist
from tests.engine import rigs

pytestmark = pytest.mark.end_to_end

SETTINGS = {"jobs": 1, "cores": 2, "memory": "2GB", "walltime": "00:20:00"}
SETTINGS |= {"host": "127.0.0.1", "poll": "0.2s"}
FIT = [
    *rigs.COMMAND,
    "fit",
    "sqr",
    "x.zarr",
    "--family=poisson",
    "--alpha=0.2",
    "--no-stabilize",
    "-o",
    "model.zarr",
]


def start(slurm, folder, command, **changes):
    lines = [f"{key} = {json.dumps(value)}" for key, value in (SETTINGS | changes).items()]
    (folder / "slurm.toml").write_text("\n".join(lines))
    rigs.write_store(folder / "x.zarr", rigs.samples("counts"))
    options = {"cwd": folder, "env": slurm.environment, "stderr": subprocess.PIPE}
    return rigs.running([*slurm.login, *command, "--slurm=slurm.toml"], **options)


def test_one_command_goes_from_the_login_node_to_a_model(slurm, tmp_path):
    folder = tmp_path / "Bob's 100%j $(touch ran) data"
    folder.mkdir()
    with start(slurm, folder, FIT, processes=2, partition="main", setup=["touch set-up"]) as fit:
        assert "Converged" in (errors := fit.communicate()[1]) and "distributed" not in errors
    rigs.assert_same(palm_dist.load(folder / "model.zarr"), rigs.fit("sqr", folder / "x.zarr"))
    assert rigs.names_in(folder) == ["model.zarr", "set-up", "slurm.toml", "x.zarr"]
    rigs.wait_until(lambda: not slurm.queue())


def fit_across_a_change_of_workers():
    """Runs on the login node."""
    with palm_dist.slurm_cluster("slurm.toml") as client:
        (folder,) = Path().glob("palm-dist-*")
        assert not folder.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO)
        assert {address.ip for address in rigs.listeners([psutil.Process()])} == {"127.0.0.1"}
        workers, first = client.cluster.scheduler.workers, set()

        def outlast_the_first_worker(event):
            if event.done and not first:
                first.update(rigs.wait_until(lambda: set(workers)))
                rigs.wait_until(lambda: first.isdisjoint(list(workers)))

        with palm_dist.listening(outlast_the_first_worker):
            rigs.fit("sylvester", rigs.samples("sylvester")).save("model.zarr")
        assert (
            all(address.startswith("tls://") for address in first)
            and (folder / "job2.log").exists()
        )
        assert "worker-lifetime-reached" in (folder / "job1.log").read_text()
        with (
            dask.config.set({"distributed.comm.timeouts.connect": "0.3s"}),
            pytest.raises(palm_dist.ResourceError),
            palm_dist.join_cluster(client.scheduler.address.replace("tls:", "tcp:")),
        ):
            pass


def test_workers_are_replaced_as_their_time_ends(slurm, tmp_path):
    script = f"import {__name__} as test; test.fit_across_a_change_of_workers()"
    with start(slurm, tmp_path, [sys.executable, "-c", script], lifetime="3s") as fit:
        assert (fit.communicate()[1], fit.returncode) == ("", 0)
    expected = rigs.fit("sylvester", rigs.samples("sylvester"))
    rigs.assert_same(palm_dist.load(tmp_path / "model.zarr"), expected)
    rigs.wait_until(lambda: not slurm.queue())


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP])
def test_an_interrupted_command_leaves_no_job_and_no_file(slurm, tmp_path, number):
    with start(slurm, tmp_path, FIT, jobs=3, sbatch=["--hold"]) as fit:
        rigs.wait_until(lambda: slurm.queue() or fit.poll() is not None)
        os.killpg(fit.pid, number)
        errors = fit.communicate()[1]
        # Python may end itself by the signal once it has tidied up. A shell reports 128 + number.
        assert "Traceback" not in errors and fit.returncode in (1, 128 + number, -number), errors
    assert not slurm.queue() and rigs.names_in(tmp_path) == ["slurm.toml", "x.zarr"]


def test_a_job_that_fails_is_reported_with_its_log(slurm, tmp_path):
    folder = tmp_path / "100%j"
    folder.mkdir()
    with start(slurm, folder, FIT, python="/no/python") as fit:
        errors = fit.communicate()[1]
    assert "ended before its workers" in errors and "/no/python: No such file" in errors
    assert "Traceback" not in errors and not slurm.queue()
    assert [file.name for file in folder.glob("palm-dist-*/*")] == ["job1.log"]


def test_a_fit_that_is_too_large_does_not_wait_in_the_queue(slurm, tmp_path):
    zarr.create_array(tmp_path / "long.zarr", shape=(9, 10**6), chunks=(1, 10**6), dtype="f4")
    command = [*rigs.COMMAND, "fit", "sylvester", "long.zarr", "-o", "model.zarr"]
    with start(slurm, tmp_path, command, sbatch=["--hold"]) as fit:
        assert "TiB of memory, but the smallest worker has 1.86 GiB" in fit.communicate()[1]
    assert not slurm.queue()


def test_a_job_that_slurm_refuses_is_reported(slurm, tmp_path):
    with start(slurm, tmp_path, FIT, partition="none; touch ran") as fit:
        assert "invalid partition specified: none; touch ran" in fit.communicate()[1]
    assert rigs.names_in(tmp_path) == ["slurm.toml", "x.zarr"]


def test_a_job_over_its_partitions_limit_is_cancelled_whatever_logname_says(slurm, tmp_path):
    with start(slurm, tmp_path, ["env", "LOGNAME=nobody", *FIT], partition="short") as fit:
        errors = fit.communicate()[1]
    # SLURM gives the first reason on submission, and the second once it has tried to schedule.
    assert re.search("never start in the partition short.* Partition(Config|TimeLimit)", errors)
    assert "Traceback" not in errors and not slurm.queue()
