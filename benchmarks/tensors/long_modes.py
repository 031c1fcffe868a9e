"""Long modes: working sets and polynomial sweeps, beside dense factors and eigenvectors."""

import collections
import math
import os
import pickle
import subprocess
import time
from pathlib import Path
from unittest import mock

import dask
import numpy as np
import pandas as pd
import scipy.sparse as sp
import zarr
from distributed import Client

from benchmarks.harness import PEER_SCRIPTS, Skip, case, real_data, report
from palm_dist import SylvesterGraphicalModel
from palm_dist.tensor.algebra.modes import multiply_modes, outer_sum
from palm_dist.tensor.long_modes import barrier, routes
from palm_dist.tensor.long_modes.barrier import SparseBarrier
from palm_dist.tensor.long_modes.passes import held, samples, scan
from palm_dist.tensor.long_modes.spectra import in_turn
from palm_dist.tensor.long_modes.working_set import SparsePacking, WorkingSet


def sparse_factor(size, seed, edges_per_node=1):
    """Like `random_sparse_factor`, with no array of all the pairs."""
    generator = np.random.default_rng(seed)
    ends = np.sort(generator.integers(size, size=(edges_per_node * size, 2)))
    rows, columns = np.unique(ends[ends[:, 0] < ends[:, 1]], axis=0).T
    upper = sp.csr_array((generator.uniform(0.6, 0.8, len(rows)), (rows, columns)), (size, size))
    return sp.diags_array((upper + upper.T).sum(axis=1) + 0.25, format="csr") - upper - upper.T


def draw(shape, count=1):
    factors = [sparse_factor(size, k) for k, size in enumerate(shape)]
    return SylvesterGraphicalModel.from_parameters(factors).sample(count, 0), factors


def matthews(found, truth):
    ours, theirs = ([sp.triu(sp.csr_array(f), 1) != 0 for f in fs] for fs in (found, truth))
    pairs = sum(f.shape[0] * (f.shape[0] - 1) / 2 for f in truth)
    hits = sum(a.multiply(b).nnz for a, b in zip(ours, theirs, strict=True))
    said, true = (float(sum(graph.nnz for graph in graphs)) for graphs in (ours, theirs))
    return (hits * pairs - said * true) / np.sqrt(said * true * (pairs - said) * (pairs - true))


def fitted(X, **settings):
    """The model, and the wall and processor seconds of its fit."""
    start = time.perf_counter(), time.process_time()
    model = SylvesterGraphicalModel(**settings).fit(X)
    return model, time.perf_counter() - start[0], time.process_time() - start[1]


def warm_up():
    fitted(draw((520, 100))[0])


def time_fit(shape, count=1, beside_dense=True):
    X, truth = draw(shape, count)
    model, seconds, cpu = fitted(X)
    figures = {"seconds": seconds, "CPU_seconds": cpu, "converged": model.converged_}
    if beside_dense:
        with mock.patch.object(routes, "LONG_MODE", np.inf):
            figures["times_faster_than_dense"] = fitted(X)[1] / seconds
    name = f"{'×'.join(f'{size:,}' for size in shape)}, N = {count}"
    report(name, **figures, passes=model.n_passes_, MCC=matthews(model.psi_, truth))
    return model, X


@case
def targets(scratch):
    warm_up()
    time_fit((1000, 1000))
    time_fit((5, 8, 2000), 20)
    time_fit((2000, 2000), beside_dense=False)


@case
def very_long(scratch):
    warm_up()
    factors, path = [sparse_factor(20_000, 0), sparse_factor(2000, 1)], scratch / "X.npy"
    start = time.process_time()
    np.save(path, SylvesterGraphicalModel.from_parameters(factors).sample(1, 0))
    report("one draw", CPU_seconds=time.process_time() - start, peak_GB=peak_gigabytes())
    model, seconds, cpu = fitted(path)
    report(
        "20,000×2,000, N = 1",
        seconds=seconds,
        CPU_seconds=cpu,
        converged=model.converged_,
        peak_GB=peak_gigabytes(),
        MCC=matthews(model.psi_, factors),
    )


@case
def large_sample(scratch):
    """One volume of 1 GB on two workers of 1 GB. It takes about ten minutes of processor time."""
    if not os.environ.get("PALM_DIST_SLOW"):
        raise Skip("it takes minutes; set PALM_DIST_SLOW")
    factors = [sparse_factor(640, k) for k in range(3)]
    write_volume(path := scratch / "X.zarr", factors)
    options = {"threads_per_worker": 1, "memory_limit": "1GB", "dashboard_address": None}
    with Client(n_workers=2, **options) as client:
        before = client.run(worker_state)
        peak_gigabytes()
        model, seconds, _ = fitted(path)
        score, after = model.score(path), client.run(worker_state)
    processes, peaks, spilled, cpu = zip(*after.values(), strict=True)
    report(
        "640×640×640 float32, N = 1, two workers of 1 GB",
        seconds=seconds,
        workers_CPU_seconds=sum(cpu),
        passes=model.n_passes_,
        converged=model.converged_,
        MCC=matthews(model.psi_, factors),
        score_per_entry=score / 640**3,
        worker_peak_GB=max(peaks),
        driver_peak_GB=peak_gigabytes(),
        spilled_bytes=int(sum(spilled)),
        restarts=len(set(processes) - {state[0] for state in before.values()}),
    )


def write_volume(path, factors):
    """A draw in single precision, in zarr's own choice of chunks."""
    values, bases = zip(*(np.linalg.eigh(factor.toarray()) for factor in factors), strict=True)
    X = np.random.default_rng(0).standard_normal((1, *map(len, values)), np.float32)
    X /= outer_sum([part.astype(np.float32) for part in values])
    zarr.create_array(path, data=multiply_modes(X, [basis.astype(np.float32) for basis in bases]))


def worker_state(dask_worker):
    spilled = dask_worker.data.cumulative_metrics.get(("disk-write", "bytes"), 0)
    return os.getpid(), peak_gigabytes(), spilled, time.process_time()


def peak_gigabytes():
    """Since the last call."""
    status = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    Path("/proc/self/clear_refs").write_text("5")
    return int(status["VmHWM"].split()[0]) * 1024 / 1e9


@case
def growth(scratch):
    warm_up()
    sizes = [1000, 2000, 4000, 8000]
    times = [fitted(draw((size, 500))[0])[2] for size in sizes]
    figures = {f"d={size:,}": seconds for size, seconds in zip(sizes, times, strict=True)}
    report("CPU seconds, d×500", **figures, exponent=float(np.log2(times[-1] / times[-2])))


@case
def traffic(scratch):
    """What the tasks of one sweep return, and the matrix that each worker receives."""
    for size, edges_per_node in [(4500, 1), (4500, 2), (9000, 1), (18_000, 1)]:
        factor, moved = sparse_factor(size, 0, edges_per_node), []

        def compute(jobs, moved=moved):
            results = in_turn(jobs)
            moved.extend(len(pickle.dumps(part)) for part in (jobs, results))
            return results

        entries = WorkingSet.of(SparsePacking((size,)), factor).by_mode
        SparseBarrier([factor], entries, 1e-6, compute).gradient()
        edges = (factor.nnz + size) // 2
        report(
            f"d = {size:,}, {edges - size:,} edges",
            MB=sum(moved) / 1e6,
            bytes_per_edge_or_node=sum(moved) / edges,
        )


@case
def two_workers(scratch):
    small, X, times = draw((520, 100))[0], draw((8000, 500))[0], []
    for workers in (1, 2):
        with Client(n_workers=workers, threads_per_worker=1, dashboard_address=None):
            fitted(small)
            times.append(fitted(X)[1])
    report("8,000×500", one_worker=times[0], two_workers=times[1], speed_up=times[0] / times[1])


@case
def projection(scratch):
    """Not a measurement: 200,000×2,000 on workers of one core, from the costs of 4,500×500.

    It assumes as many steps, 1 ms of the scheduler for each task, and a network that keeps up.
    """
    warm_up()
    X, spent, graphs = draw((4500, 500))[0], collections.Counter(), collections.Counter()
    compute = samples.compute

    def timed_compute(runner, jobs):
        start, results = time.process_time(), compute(runner, jobs)
        kind = jobs[0].label.rpartition("_")[2] if jobs else ""
        kind = kind if kind in ("sweep", "scan") else "pass"
        spent[kind] += time.process_time() - start
        graphs[kind] += bool(jobs)
        return results

    with mock.patch.object(samples, "compute", timed_compute), dask.config.set(scheduler="sync"):
        serial = fitted(X, rescale=False)[2] - spent.total()
    report("measured CPU seconds", **spent, serial=serial)
    longer, wider = 200_000 / 4500, 2000 / 500
    costs = {
        "sweep": (longer**2, barrier.MOST_TASKS),
        "scan": (longer**2 * wider, len(scan.column_blocks(200_000))),
        "pass": (longer * wider, held.MOST_TASKS),
    }
    for workers in (100, 1000):
        seconds = {
            kind: (spent[kind] * growth * math.ceil(tasks / workers) / tasks)
            + graphs[kind] * tasks / 1000
            for kind, (growth, tasks) in costs.items()
        } | {"serial": serial * longer}
        report(f"projected on {workers:,} workers", seconds=sum(seconds.values()), **seconds)


@case
def some_cells(scratch):
    fit_cells(scratch, every=7)


@case
def all_cells(scratch):
    if not os.environ.get("PALM_DIST_SLOW"):
        raise Skip("it takes many minutes; set PALM_DIST_SLOW")
    fit_cells(scratch, every=1)


def fit_cells(scratch, every):
    counts = pd.read_csv(real_data("scrna_counts.csv.gz")).select_dtypes("number")[::every]
    lines = pd.read_csv(real_data("scrna_cells.csv"))["cell_line"].to_numpy()[::every]
    X = np.log1p(counts.to_numpy(float))[np.newaxis]

    def within_lines(graph):
        rows, columns = np.triu(abs(graph) + abs(graph.T), 1).nonzero()
        return {"cell_edges": len(rows), "within_a_line": np.mean(lines[rows] == lines[columns])}

    warm_up()
    model, seconds, cpu = fitted(X)
    figures = {"seconds": seconds, "CPU_seconds": cpu, "converged": model.converged_}
    report(f"{len(counts):,} cells × 500 genes", **figures, **within_lines(model.psi_[0]))
    if python := os.environ.get("GMGM_PYTHON"):
        edges = [np.count_nonzero(np.triu(factor, 1)) for factor in model.psi_]
        np.savez(scratch / "job.npz", X=X - X.mean(), edges=edges)
        script = PEER_SCRIPTS / "gmgm_graphs.py"
        subprocess.run([python, script, scratch / "job.npz", scratch / "out.npz"], check=True)
        with np.load(scratch / "out.npz") as peer:
            report("  GmGM", seconds=float(peer["seconds"]), **within_lines(peer["arr_0"]))
