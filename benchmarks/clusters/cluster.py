"""Worker processes on one Linux machine: data larger than memory, traffic, speed-up, start-up."""

import contextlib
import functools
import os
import resource
import shutil
import socket
import struct
import subprocess
import sys
import time

import dask
import dask.array as da
import numpy as np
import psutil
import zarr

from benchmarks.harness import Skip, case, real_data, report, timed
from benchmarks.tables.sqr import sparse_counts
from palm_dist import SquareRootGraphicalModel, SylvesterGraphicalModel, local_cluster
from palm_dist.datasets.synthetic import random_sparse_factor

CHUNK_BYTES = 8e6


def tensor_store(path, size, shape=(32, 32, 32)):
    """`size` bytes of draws from a model, in single precision and not compressed."""
    factors = [random_sparse_factor(side, random_state=k) for k, side in enumerate(shape)]
    model, sample_bytes = SylvesterGraphicalModel.from_parameters(factors), 4 * np.prod(shape)
    rows = max(1, int(CHUNK_BYTES / sample_bytes))
    return _store(path, size, lambda seed: model.sample(rows, seed).astype(np.float32))


def count_store(path, size, columns=100):
    """`size` bytes of counts, as 64-bit integers and not compressed."""
    rows = int(CHUNK_BYTES / (8 * columns))
    return _store(path, size, lambda seed: sparse_counts(rows, columns, 0.15, seed=seed))


def _store(path, size, draw):
    if shutil.disk_usage(path.parent).free < 1.5 * size:
        raise Skip(f"it needs {1.5 * size / 1e9:.0f} GB of free disk")
    first = draw(0)
    chunk = dask.delayed(draw)
    chunks = range(round(size / first.nbytes))
    values = da.concatenate([da.from_delayed(chunk(i), first.shape, first.dtype) for i in chunks])
    layout = {"shape": values.shape, "chunks": first.shape, "dtype": first.dtype}
    values.store(zarr.create_array(path, compressors=None, **layout), lock=False)
    return path


def bytes_received():
    """By the kernel's count, on this process's connections, which dask keeps open."""
    total = 0
    for connection in psutil.Process().net_connections("tcp"):
        with (
            contextlib.suppress(OSError),  # it has just been closed
            socket.fromfd(connection.fd, connection.family, connection.type) as copy,
        ):
            info = copy.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 136)
            total += struct.unpack_from("Q", info, 128)[0]  # tcpi_bytes_received
    return total


def totals(client):
    """The bytes moved between any two processes so far, and the workers' processor time."""
    moved = bytes_received() + sum(client.run(bytes_received).values())
    return np.array([moved, sum(client.run(time.process_time).values())])


def health(dask_worker):
    spilled = sum(n for key, n in dask_worker.digests_total.items() if "disk-write" in str(key))
    return os.getpid(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024, spilled


def on_small_workers(estimator, path, warm_up):
    """The figures of a fit on two new workers of 1 GB."""
    with local_cluster(2, threads=1, memory="1GB") as client:
        estimator.fit(warm_up)
        pids, before = {pid for pid, _, _ in client.run(health).values()}, totals(client)
        seconds, model = timed(lambda: estimator.fit(path), 1)
        moved, core_seconds = totals(client) - before
        alive, peaks, spilled = zip(*client.run(health).values(), strict=True)
    return {
        "seconds": seconds,
        "core_seconds": core_seconds,
        "passes": model.n_passes_,
        "converged": model.converged_,
        "worker_peak_GB": max(peaks) / 1e9,
        "spilled": any(spilled),
        "restarts": len(pids - set(alive)),
        "MB_moved_per_pass": moved / model.n_passes_ / 1e6,
    }


def ten_times_the_data(scratch, estimator, write):
    warm_up, figures = write(scratch / "warm-up.zarr", 2 * CHUNK_BYTES), {}
    for gigabytes in (1, 10):
        path = write(scratch / "x.zarr", gigabytes * 1e9)
        os.sync()
        figures[gigabytes] = on_small_workers(estimator, path, warm_up)
        report(f"{gigabytes} GB on two workers of 1 GB", **figures[gigabytes])
        shutil.rmtree(path)
    ratio = {key: figures[10][key] / (figures[1][key] or 1) for key in figures[1]}
    report(
        "10 GB over 1 GB",
        time=ratio["seconds"],
        core_time=ratio["core_seconds"],
        time_per_pass=ratio["seconds"] / ratio["passes"],
        memory=ratio["worker_peak_GB"],
        traffic_per_pass=ratio["MB_moved_per_pass"],
    )


@case
def large_tensors(scratch):
    ten_times_the_data(scratch, SylvesterGraphicalModel(), tensor_store)


@case
def large_counts(scratch):
    ten_times_the_data(scratch, SquareRootGraphicalModel("poisson"), count_store)


@case
def traffic(scratch):
    """The same bytes of data, with more and more parameters."""
    for shape in [(16, 16, 16), (64, 64), (256, 256)]:
        path = tensor_store(scratch / f"{shape[0]}.zarr", 0.4e9, shape)
        warm_up = zarr.open_array(path)[:4]
        moved = on_small_workers(SylvesterGraphicalModel(), path, warm_up)["MB_moved_per_pass"]
        parameters = 8 * sum(side**2 for side in shape) / 1e6
        report(f"400 MB of {shape}", MB_of_parameters=parameters, MB_moved_per_pass=moved)


@case
def speed_up(scratch):
    """Fits of about ten seconds: on threads, on one worker and on two, all of them warm."""
    counts = sparse_counts(60_000, 1000, 1.0).astype(np.int16)
    zarr.create_array(scratch / "wide.zarr", data=counts, chunks=(2500, 1000))
    fits = {
        "Sylvester": (SylvesterGraphicalModel(), tensor_store(scratch / "tensors.zarr", 2e9)),
        "SQR, blocks of nodes": (SquareRootGraphicalModel("poisson"), scratch / "wide.zarr"),
    }
    os.sync()
    for name, (estimator, path) in fits.items():
        few, fit = zarr.open_array(path)[:500], functools.partial(estimator.fit, path)
        estimator.fit(few)
        times, cores = {"threads": timed(fit, 1)[0]}, {}
        for label, workers in (("one_worker", 1), ("two_workers", 2)):
            with local_cluster(workers, threads=1) as client:
                estimator.fit(few)
                before = totals(client)
                times[label], _ = timed(fit, 1)
                # zarr reads on threads of its own, so one worker can keep more than one core busy.
                cores[f"cores_busy_on_{workers}"] = (totals(client) - before)[1] / times[label]
        report(
            name,
            **times,
            **cores,
            speed_up=times["one_worker"] / times["two_workers"],
            over_threads=times["two_workers"] / times["threads"],
        )


@case
def start_up(scratch):
    """The whole command, from the shell, on a fit of a fraction of a second."""
    command = [sys.executable, "-m", "palm_dist", "fit", "sylvester", real_data("era5_uk.zarr")]
    command += ["--window=8", "--stride=4", "--overwrite", "-o", scratch / "model.zarr"]

    def seconds(*options):
        return timed(lambda: subprocess.run([*command, *options], check=True, capture_output=True))[
            0
        ]

    threads, workers = seconds(), seconds("--workers=2")
    report("ERA5", threads=threads, two_workers=workers, ratio=workers / threads)
