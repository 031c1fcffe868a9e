"""What one node cannot show, on stand-ins for SLURM's commands that follow its manual."""

import os
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from palm_dist.cluster.slurm_jobs import SlurmJobs, job_script, sbatch_command
from palm_dist.cluster.slurm_settings import SlurmSettings
from palm_dist.errors import ResourceError
from palm_dist.io import retry

SETTINGS = SlurmSettings(2, 4, "8GiB", "1-02:03:04", sbatch=["--clusters=east,west"])
# Each cluster's queue is a file. Jobs go to east and west in turn, and each numbers its own.
COMMANDS = {
    "sbatch": """[ -s east ] && cluster=west || cluster=east
        env > variables; echo 7 >> $cluster; echo "7;$cluster" """,
    "squeue": 'echo "CLUSTER: $cluster"; sed "s/$/|$(cat status)/" $cluster',
    "scancel": "if [ -e refusal ]; then . ./refusal; fi; : > $cluster",
}


@pytest.fixture
def jobs(tmp_path, monkeypatch):
    choice = "cluster=local; for a; do case $a in --clusters=*) cluster=${a#*=};; esac; done"
    for name, body in COMMANDS.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{choice}\n{body}\n")
        (tmp_path / name).chmod(0o700)
    (tmp_path / "local").touch()
    (tmp_path / "status").write_text("RUNNING|main|None")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("SBATCH_TIMELIMIT", "1")
    monkeypatch.setattr(retry, "RETRY_DELAYS", (0,))
    (jobs := SlurmJobs(SETTINGS, tmp_path, "tls://127.0.0.1:1")).tend()
    return jobs


def queues():
    return [Path(cluster).read_text().split() for cluster in ("east", "west")]


def test_jobs_on_other_clusters_are_watched_replaced_and_cancelled(jobs):
    jobs.tend()
    assert queues() == [["7"], ["7"]]
    Path("west").write_text("")
    jobs.tend()
    assert queues() == [["7"], ["7"]]
    jobs.cancel()
    assert queues() == [[], []]
    assert "SBATCH_TIMELIMIT" not in Path("variables").read_text()


@pytest.mark.parametrize(
    "status",
    [
        "main|QOSMaxJobsPerUserLimit",
        "main|AssocMaxJobsLimit",
        "main|PartitionNodeLimit",
        "short,long|PartitionTimeLimit",
    ],
)
def test_a_wait_that_can_end_is_explained_once(jobs, caplog, status):
    Path("status").write_text(f"PENDING|{status}")
    jobs.tend()
    jobs.tend()
    assert caplog.messages == [f"SLURM job 7 waits in the partition {status.replace('|', ': ')}."]


@pytest.mark.parametrize("reason", ["QOSMaxWallDurationPerJobLimit", "AssocMaxMemPerNode"])
def test_a_job_over_a_limit_of_its_account_is_given_up(jobs, reason):
    Path("status").write_text(f"PENDING|main|{reason}")
    with pytest.raises(ResourceError, match=f"can never start.* {reason}"):
        jobs.tend()


@pytest.mark.parametrize("status", [0, 1])
def test_a_failed_scancel_is_tried_again_and_then_reported(jobs, status):
    refusal = f"echo 'scancel: error: Socket timed out' >&2; exit {status}"
    Path("refusal").write_text(refusal)
    with pytest.warns(UserWarning, match="timed out.*Cancel them with: scancel .*--clusters="):
        jobs.cancel()
    Path("refusal").write_text(f"rm refusal; {refusal}")
    jobs.cancel()
    assert queues() == [[], []]


@given(st.text(st.sampled_from(" \n'\"\\$`;#&*~é(){}a-"), min_size=1))
@example("$(echo ran) `echo ran`\necho ran")
def test_paths_and_names_reach_the_job_as_text(text):
    settings = replace(SETTINGS, partition=text, account=text, interface=text, python="PYTHON")
    script = job_script(settings, Path("/", text, "x"), text, "job1")
    assert "--cpus-per-task=4 --time=1-02:03:04\n#SBATCH --mem=8192M\n" in script
    command = ["bash", "-c", script.replace("exec PYTHON", r"printf '%s\0'")]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert {text, f"--tls=/{text}/x/tls", f"--interface={text}"} <= set(printed.split("\0"))
    assert {f"--partition={text}", f"--account={text}"} <= set(sbatch_command(settings, Path(), ""))
