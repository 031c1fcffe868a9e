"""The surrogate solver against PALM, on two workers that are 20 ms away from the scheduler.

Each worker has a network namespace of its own, and all of them lie inside a private one, so no
packet leaves. It needs root, and the tools of `.ci/cluster-tools --benchmarks`.
"""

import os
import shutil
import socket
import subprocess
import sys
import warnings
from pathlib import Path

from benchmarks.clusters.cluster import tensor_store
from benchmarks.harness import Skip, case, report, timed
from palm_dist import SylvesterGraphicalModel, datasets
from palm_dist.cluster.local import own_scheduler
from palm_dist.cluster.tls import read_credentials, write_credentials

DELAY_MS, SUBNET, MOST_PASSES = 20, "10.77.0", 100
HUB = f"""
mount -t tmpfs private /run
ip link set lo up
ip link add hub type bridge
ip address add {SUBNET}.1/24 dev hub
ip link set hub up
"""
# Host $1 reaches the hub through a filter that delays each direction.
HOST = f"""
ip tuntap add far$1 mode tap
ip tuntap add near$1 mode tap
ip link set near$1 master hub up
vde_switch --daemon --hub --tap far$1 --sock /run/switch$1
sleep infinity | wirefilter -v /run/switch$1:tap://near$1 -d {DELAY_MS} &
ip netns add host$1
ip link set far$1 netns host$1
ip -n host$1 address add {SUBNET}.$1/24 dev far$1
ip -n host$1 link set far$1 up
ip -n host$1 link set lo up
"""


@case
def delayed_workers(scratch):
    if os.geteuid() or not all(map(shutil.which, ["ip", "vde_switch", "wirefilter"])):
        raise Skip("it needs root, and the tools of .ci/cluster-tools --benchmarks")
    # Everything that starts in there ends with its first process.
    private = ["unshare", "--net", "--pid", "--mount-proc", "--kill-child"]
    subprocess.run([*private, sys.executable, "-m", __name__, scratch], check=True)


def round_trip(address):
    host, port = address.removeprefix("tls://").split(":")
    return timed(lambda: socket.create_connection((host, int(port))).close())[0]


def compare(scratch):
    quiet = {
        "stdin": subprocess.DEVNULL,
        "stdout": subprocess.DEVNULL,
        "stderr": subprocess.DEVNULL,
    }
    subprocess.run(["sh", "-ec", HUB], check=True)
    write_credentials(scratch / "tls")
    inputs = {
        "32×32×32, N = 1,000": tensor_store(scratch / "x.zarr", 131e6),
        "airport hours": datasets.airport_hours(),
    }
    security = read_credentials(scratch / "tls")
    with own_scheduler(False, security, host=f"{SUBNET}.1", protocol="tls") as (client, scheduler):
        for host in ("2", "3"):
            subprocess.run(["sh", "-ec", HOST, "-", host], check=True, **quiet)
            worker = [sys.executable, "-m", "palm_dist_workers", scheduler.address, "--nthreads=1"]
            worker += [f"--tls={scratch / 'tls'}", "--no-warm-up", "--no-dashboard"]
            settings = os.environ | {"TMPDIR": str(scratch)}
            subprocess.Popen(["ip", "netns", "exec", f"host{host}", *worker], env=settings, **quiet)
        client.wait_for_workers(2, timeout=120)
        report("scheduler to worker", round_trip_ms=1e3 * round_trip(min(client.nthreads())))
        SylvesterGraphicalModel().fit(inputs["airport hours"])
        for name, data in inputs.items():
            seconds = {}
            for solver in ("surrogate", "palm"):
                model = SylvesterGraphicalModel(solver=solver, max_passes=MOST_PASSES)
                with warnings.catch_warnings(action="ignore"):  # `converged` says it
                    seconds[solver], _ = timed(lambda m=model, X=data: m.fit(X), 1)
                figures = {"passes": model.n_passes_, "converged": model.converged_}
                report(f"{name}, {solver}", seconds=seconds[solver], **figures)
            report(name, palm_over_surrogate=seconds["palm"] / seconds["surrogate"])


if __name__ == "__main__":
    compare(Path(sys.argv[1]))
