"""Local clusters: where they listen, and that nothing is left of them."""

import os
import re
import signal
import subprocess
import sys
import urllib.request

import numpy as np
import psutil
import pytest
from click.testing import CliRunner

import palm_dist
from palm_dist import InputError, ResourceError
from palm_dist.cli import main
from palm_dist.engine.runner import Runner
from tests.engine import rigs
from tests.engine.rigs import blas

pytestmark = pytest.mark.end_to_end


def test_a_local_cluster_from_start_to_end():
    driver, environment = psutil.Process(), dict(os.environ)
    earlier, open_before = set(driver.children(recursive=True)), set(rigs.listeners([driver]))
    with (
        pytest.raises(ResourceError, match="The workers ended with status -9"),
        palm_dist.local_cluster(1, threads=3, dashboard=True) as client,
    ):
        processes = set(driver.children(recursive=True)) - earlier
        addresses = set(rigs.listeners([driver, *processes])) - open_before
        # The scheduler, the worker, their web servers, and the nanny.
        assert [address.ip for address in addresses] == ["127.0.0.1"] * 5
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        assert direct.open(client.dashboard_link).status == 200

        client.run(lambda: setattr(sys.modules["palm_dist.engine.blas"], "free_cores", lambda: 64))
        with Runner() as runner:
            assert runner.call("blas", blas, wide=True) == 3
            assert runner.map("blas", blas, range(6)) == [runner.call("blas", blas)] * 6 == [1] * 6
            runner.require_memory(runner.worker_memory / 2, "Half a worker", "")
            assert runner.map("blas", blas, range(6)) == [3] * 6  # in turn, on all the threads
            runner._requirements = runner._requirements._replace(memory=2**60)
            with pytest.raises(ResourceError, match=r"The worker at .* the job needs about"):
                runner.call("large", int)

        (launcher,) = set(driver.children()) - earlier
        launcher.kill()
        rigs.wait_until(lambda: not client.cluster.scheduler.workers)
        rigs.fit("sylvester", rigs.samples("sylvester"))  # no worker will ever come
        pytest.fail("the fit ran without its cluster")
    rigs.wait_until(lambda: all(map(rigs.has_ended, processes)))
    assert set(rigs.listeners([driver])) == open_before
    assert os.environ == environment


def test_workers_that_cannot_start_say_why():
    with (
        pytest.raises(ResourceError, match="have 50 MB"),
        palm_dist.local_cluster(1, memory="50MB"),
    ):
        pass
    with pytest.raises(InputError, match="counted from 1"), palm_dist.local_cluster(0):
        pass


def test_the_command_prints_nothing_of_dasks(tmp_path):
    path = rigs.write_store(tmp_path / "x.zarr", rigs.samples("sylvester"))
    command = [
        *rigs.COMMAND,
        "fit",
        "sylvester",
        "x.zarr",
        "--sample-axis=0",
        "--alpha=0.02",
        "--workers=2",
        "-o",
        "m",
    ]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert (
        done.stdout == "" and done.stderr.startswith("Converged") and done.stderr.count("\n") == 1
    )
    rigs.assert_same(palm_dist.load(tmp_path / "m"), rigs.fit("sylvester", path))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_ended_command_leaves_nothing_behind(tmp_path, short_folder, number):
    slow = np.random.default_rng(0).normal(size=(20, 30, 30)).cumsum(1).cumsum(1).cumsum(2)
    rigs.write_store(tmp_path / "x.zarr", slow)
    scratch = short_folder / ("long" * 20 if number == signal.SIGKILL else "short")
    scratch.mkdir()
    command = [*rigs.COMMAND, "fit", "sylvester", "x.zarr", "--solver=palm", "--alpha=1e-4"]
    command += ["--sample-axis=0", "--workers=2", "--checkpoint=progress", "-o", "model.zarr"]
    command += ["--rescale=none"]  # or the fit would first spend long on the scales
    environment = os.environ | {"TMPDIR": str(scratch)}
    with rigs.running(command, cwd=tmp_path, env=environment, stderr=subprocess.PIPE) as fit:
        rigs.wait_until(lambda: (tmp_path / "progress/run.npz").exists() or fit.poll() is not None)
        processes = psutil.Process(fit.pid).children(recursive=True)
        assert {address.ip for address in rigs.listeners(processes)} == {"127.0.0.1"}
        os.killpg(fit.pid, number)
        errors = re.sub(r"\[\d+ s\].*", "", fit.communicate()[1]).strip()  # less the progress log
        assert errors == ("Aborted!" if number == signal.SIGINT else ""), errors
    rigs.wait_until(lambda: all(map(rigs.has_ended, processes)))
    assert rigs.names_in(tmp_path) == ["progress", "x.zarr"]
    assert not list(scratch.glob("palm-dist-*"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--scheduler=127.0.0.1:1", "--slurm=x.toml"], "only one of"),
        (["--tls=folder"], "--tls needs --scheduler"),
        (["--scheduler=tls://127.0.0.1:1"], "needs credentials"),
        (["--scheduler=tcp://127.0.0.1:1", "--tls=folder"], "must start with tls://"),
        (["--scheduler=127.0.0.1:1", "--tls=nowhere"], "nowhere/ca.crt"),
        (["--scheduler=127.0.0.1"], "not the address of a scheduler"),
        (["--scheduler=pigeon://127.0.0.1:1"], "not the address of a scheduler"),
    ],
)
def test_options_that_make_no_sense_are_explained(options, message):
    result = CliRunner().invoke(main, ["demo", *options])
    assert result.exit_code and message in result.output
    assert Runner().client is None


def test_data_in_memory_that_would_fill_the_workers_are_refused(client):
    X = np.broadcast_to(np.arange(1000.0), (300_000, 1000))
    with pytest.raises(ResourceError, match=r"Sending .* from memory .* Give the path of a store"):
        palm_dist.SquareRootGraphicalModel().fit(X)
