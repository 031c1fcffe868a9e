"""A real SLURM of one node, in namespaces of its own: it has no network but loopback."""

import os
import shutil
import socket
import subprocess
from typing import NamedTuple

import pytest

from tests.engine import rigs

CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
ReturnToService=2
NodeName={host} NodeAddr=127.0.0.1 CPUs=4 RealMemory=16000
PartitionName=main Nodes=ALL Default=YES State=UP
PartitionName=short Nodes=ALL MaxTime=5 State=UP
"""
# SLURM resolves no name unless the machine has an address besides 127.0.0.1.
DAEMONS = """
ip link set lo up
ip address add 127.0.0.2/8 dev lo
mungekey --keyfile munge.key
munged --force --key-file munge.key --socket "$PWD/munge.socket" --pid-file "$PWD/munge.pid" \
    --seed-file "$PWD/munge.seed" --log-file "$PWD/munge.log"
mkdir state spool
slurmctld -D &
touch started
until sinfo; do sleep 0.1; done
slurmd -D
"""


class Slurm(NamedTuple):
    """`login + command`, in `environment`, runs `command` on the login node."""

    login: list[str]
    environment: dict[str, str]

    def ask(self, *command):
        options = {"env": self.environment, "capture_output": True, "text": True}
        return subprocess.run([*self.login, *command], **options).stdout.split()

    def queue(self):
        return self.ask("squeue", "--noheader", "--format=%A")


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    pytest.importorskip("cryptography")
    if not all(map(shutil.which, ["slurmctld", "slurmd", "sbatch", "munged", "ip"])):
        pytest.skip("SLURM is not installed: see .ci/cluster-tools")
    isolated = ["unshare", "--net", "--pid", "--mount-proc", "--kill-child"]
    if os.geteuid() or subprocess.run([*isolated, "true"]).returncode:
        pytest.skip("a private SLURM needs root, and namespaces")
    folder, host = tmp_path_factory.mktemp("slurm"), socket.gethostname().partition(".")[0]
    (folder / "slurm.conf").write_text(CONFIGURATION.format(host=host, folder=folder))
    environment = rigs.environment(SLURM_CONF=str(folder / "slurm.conf"))
    with rigs.running([*isolated, "sh", "-ec", DAEMONS], cwd=folder, env=environment) as daemons:
        rigs.wait_until(lambda: (folder / "started").exists() or daemons.poll() is not None)
        assert daemons.poll() is None
        slurm = Slurm(["nsenter", f"--target={daemons.pid}", "--net"], environment)
        rigs.wait_until(lambda: slurm.ask("sinfo", "--noheader", "--format=%t") == ["idle"])
        yield slurm
