"""Square Root fits on large data and several workers, the first fit, and paths of α."""

import os
import resource
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import scipy.sparse as sp
import zarr

from benchmarks.harness import case, real_data, report, timed
from benchmarks.tables.sqr import sparse_counts
from palm_dist import AlphaSearch, SearchWarning, SquareRootGraphicalModel, datasets, local_cluster

FIT_FILE = """
import resource, sys, time, palm_dist
start = time.perf_counter()
model = palm_dist.SquareRootGraphicalModel(sys.argv[2]).fit(sys.argv[1])
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
print(time.perf_counter() - start, peak / 1e9, len(model.edges()))
"""


def fit_in_new_process(path, family="poisson", **variables):
    command = [sys.executable, "-c", FIT_FILE, path, family]
    seconds, peak, edges = subprocess.check_output(command, env=os.environ | variables).split()
    return {"seconds": float(seconds), "peak_GB": float(peak), "edges": int(edges)}


def peak_memory():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


@case
def first_fit(scratch):
    """With an empty kernel cache, with a filled one, and then warm."""
    for name, rate in (("dense", 2.0), ("sparse", 0.1)):
        np.save(scratch / "x.npy", sparse_counts(500, 20, rate))
        for cache in ("empty", "filled"):
            figures = fit_in_new_process(scratch / "x.npy", NUMBA_CACHE_DIR=str(scratch / name))
            report(f"{name} counts, {cache} cache, with imports", seconds=figures["seconds"])
    delays = datasets.airport_delays()
    seconds, _ = timed(lambda: SquareRootGraphicalModel("exponential").fit(delays), 10)
    report("airport delays, warm", seconds=seconds)


@case
def wide_sparse(scratch):
    """5,000 × 20,000, 1% non-zero, in groups of five columns that share a topic."""
    rng = np.random.default_rng(0)
    blocks = []
    for _ in range(20):
        topics = np.repeat(rng.random((5000, 200)) < 0.01, 5, axis=1)
        blocks.append(sp.csr_array(rng.poisson(0.005 + 0.7 * topics)))
    X = sp.hstack(blocks, format="csr")
    sp.save_npz(scratch / "x.npz", X)
    report("fit", non_zero=X.nnz / 1e8, true_edges=40_000, **fit_in_new_process(scratch / "x.npz"))
    model = SquareRootGraphicalModel("poisson")
    fit = timed(lambda: model.fit(X), 1)[0]
    for name, use in {
        "score": lambda: model.score(X),
        "1,000 samples": lambda: model.sample(1000),
        "search by EBIC": lambda: AlphaSearch(model).fit(X),
    }.items():
        seconds = timed(use, 1)[0]
        report(name, seconds=seconds, fits=seconds / fit)


@case
def large_values(scratch):
    """Counts of growing size, each beside the smallest; then raw RNA-seq in two families."""
    warnings.filterwarnings("ignore", "To make a sound|.*too spread out")
    rng = np.random.default_rng(0)
    shared, first = np.repeat(rng.standard_normal((2000, 20)), 5, axis=1), None
    for mean in (1, 100, 10**4, 10**6):
        X = rng.poisson(mean * np.exp(0.7 * shared / np.sqrt(mean)))
        seconds, model = timed(lambda X=X: SquareRootGraphicalModel("poisson").fit(X))
        first = first or seconds
        figures = {"converged": model.converged_, "edges": f"{len(model.edges())}/200"}
        report(f"2,000 × 100, mean {mean:,}", seconds=seconds, ratio=seconds / first, **figures)
    genes = pd.read_csv(real_data("brca_raw.csv.gz"))
    for family in ("exponential", "poisson"):
        seconds, model = timed(lambda f=family: SquareRootGraphicalModel(f).fit(genes), 1)
        report(f"RNA-seq, 878 × 1,000, {family}", seconds=seconds, converged=model.converged_)


@case
def long_store(scratch):
    """5,000,000 × 100 counts in zarr, on two workers of 1 GB."""
    shape, rows = (5_000_000, 100), 100_000
    store = zarr.create_array(scratch / "x.zarr", shape=shape, chunks=(rows, 100), dtype="int32")
    for start in range(0, shape[0], rows):
        store[start : start + rows] = sparse_counts(rows, 100, 0.15, seed=start)
    with local_cluster(2, memory="1GB") as client:
        seconds, model = timed(
            lambda: SquareRootGraphicalModel("poisson").fit(scratch / "x.zarr"), 1
        )
        peak = max(client.run(peak_memory).values()) / 1e9
    figures = {"passes": model.n_passes_, "edges": len(model.edges()), "true_edges": 200}
    report("fit", seconds=seconds, worker_peak_GB=peak, **figures)


@case
def two_workers(scratch):
    X, seconds = sparse_counts(20_000, 1000, 1.0), {}
    zarr.create_array(scratch / "x.zarr", data=X.astype(np.int16), chunks=(2500, 1000))
    for workers in (1, 2):
        with local_cluster(workers, threads=1):
            SquareRootGraphicalModel("poisson").fit(X[:3000, :200])
            model = SquareRootGraphicalModel("poisson", alpha=0.01, cycles=False)
            seconds[workers] = timed(lambda m=model: m.fit(scratch / "x.zarr"), 1)[0]
    report("20,000 × 1,000", one=seconds[1], two=seconds[2], speed_up=seconds[1] / seconds[2])


@case
def path(scratch):
    """A whole search over 20 values, beside one fit at the smallest."""
    tables = {
        "crime": pd.read_csv(real_data("crime_lapd.csv")),
        "classic3": sp.load_npz(real_data("classic3.npz")),
        "20,000 × 100": sparse_counts(20_000, 100, 1.0),
    }
    warnings.simplefilter("ignore", SearchWarning)
    for name, X in tables.items():
        alphas = (
            AlphaSearch(SquareRootGraphicalModel("poisson")).fit(X).results_.alpha[:20].to_numpy()
        )
        one = timed(
            lambda a=alphas[-1], X=X: SquareRootGraphicalModel("poisson", alpha=a).fit(X), 5
        )[0]
        # Asking for a number of edges traces the path alone; the extended BIC adds its refits.
        for criterion, options in (("path", {"n_edges": 100}), ("with EBIC", {})):
            search = AlphaSearch(SquareRootGraphicalModel("poisson"), alphas=alphas, **options)
            seconds = timed(lambda s=search, X=X: s.fit(X), 5)[0]
            report(f"{name}, {criterion}", seconds=seconds, single_fits=seconds / one)
