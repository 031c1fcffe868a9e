"""Default fits to tables of real size, beside one dense float64 XᵀX and an earlier release.

That release runs in its own environment, whose interpreter is named by EARLIER_PYTHON. Each call
has a process of its own, so its peak memory includes the table's.
"""

import json
import os
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import scipy.sparse as sp
import zarr

from benchmarks.battery import planted
from benchmarks.harness import PEER_SCRIPTS, case, report, timed
from palm_dist import SquareRootGraphicalModel, local_cluster

# A larger XᵀX is timed on a part, and scaled. At 20,000 columns some builds of OpenBLAS crash.
TIMED_ROWS, TIMED_COLUMNS = 20_000, 4000


def gram_seconds(n, p):
    part = np.random.default_rng(0).random((min(n, TIMED_ROWS), min(p, TIMED_COLUMNS)))
    return timed(lambda: part.T @ part)[0] * n * p * p / (part.size * part.shape[1])


def stored(X, scratch):
    if sp.issparse(X):
        sp.save_npz(path := scratch / "x.npz", X, compressed=False)
    else:
        np.save(path := scratch / "x.npy", X)
    return path, X.shape


def run(name, table, call="fit", family="auto", python=sys.executable, **others):
    """Report and return the seconds, also as multiples of `others`."""
    (path, (n, p)), script = table, PEER_SCRIPTS / "table_call.py"
    edges = path.with_name("edges.csv")
    found = json.loads(subprocess.check_output([python, script, path, call, family, edges]))
    others = {"Gram_products": gram_seconds(n, p), **others}
    ratios = {unit: found["seconds"] / seconds for unit, seconds in others.items()}
    graph = {} if call == "compare" else planted.score(pd.read_csv(edges), p)
    report(name, **found, **ratios, **graph)
    return found["seconds"]


def beside_earlier(name, table, *arguments, **others):
    seconds = run(name, table, *arguments, **others)
    if python := os.environ.get("EARLIER_PYTHON"):
        run("  the earlier release", table, *arguments, python=python, times_as_long=seconds)
    return seconds


@case
def dense(scratch):
    for kind, n, p in (
        ("skewed", 200_000, 500),
        ("gaussian", 200_000, 500),
        ("ratings", 200_000, 200),
        ("gaussian", 2000, 3000),
    ):
        table = stored(getattr(planted, kind)(n, p, seed=1), scratch)
        fit = beside_earlier(f"{n:,} × {p:,} {kind}", table)
    beside_earlier("compare, on the last", table, "compare", fits=fit)


@case
def cells(scratch):
    """100,000 × 2,000 counts, 12% non-zero, with depth."""
    beside_earlier("default", stored(planted.counts(100_000, 2000, seed=1), scratch))


@case
def searches(scratch):
    """Over 20 values of α, on the same table."""
    fit = run("default", table := stored(planted.counts(100_000, 2000, seed=1), scratch))
    for criterion in ("ebic", "cv"):
        run(criterion, table, criterion, fits=fit)


@case
def families(scratch):
    """The families that read rows in every round, at the same size."""
    table = stored(planted.counts(100_000, 2000, seed=1), scratch)
    for family in ("poisson", "exponential"):
        run(f"{family}, on the counts", table, family=family)
    table = stored(planted.amounts(100_000, 2000, seed=1).astype(np.float32), scratch)
    run("exponential, on dense amounts", table, family="exponential")


@case
def genes(scratch):
    """100,000 × 20,000 counts, 3% non-zero."""
    run("default", stored(planted.counts(100_000, 20_000, 0.03, seed=1), scratch))


def write_cells(path, n, p):
    """As AnnData's zarr layout holds a sparse matrix, a block of rows at a time."""
    import anndata

    anndata.settings.zarr_write_format = 2
    anndata.AnnData(shape=(n, p)).write_zarr(path)
    blocks, root = planted.count_blocks(n, p, seed=1), zarr.open_group(path, use_consolidated=False)
    first = next(blocks)
    first.indptr, first.indices = first.indptr.astype(np.int64), first.indices.astype(np.int32)
    anndata.io.write_elem(root, "X", first, dataset_kwargs={"chunks": (2**20,)})
    matrix = anndata.io.sparse_dataset(root["X"])
    for block in blocks:
        matrix.append(block)
    zarr.consolidate_metadata(path)
    return path


def spilled_bytes(dask_worker):
    return dask_worker.data.cumulative_metrics.get(("disk-write", "bytes"), 0)


@case
def million_cells(scratch):
    """1,000,000 × 2,000 counts in an AnnData store, on workers of 2 GB."""
    n, p = 10**6, 2000
    path, product, seconds = write_cells(scratch / "cells.zarr", n, p), gram_seconds(n, p), []
    for workers in (2, 1):
        with local_cluster(workers, threads=1, memory="2GB") as client:
            SquareRootGraphicalModel().fit(planted.counts(300, 20))
            start = time.perf_counter()
            model = SquareRootGraphicalModel().fit(path)
            seconds.append(time.perf_counter() - start)
            spilled = sum(client.run(spilled_bytes).values())
        edges = model.edges()[["source", "target"]]
        report(
            f"{workers} worker(s)",
            seconds=seconds[-1],
            Gram_products=seconds[-1] / product,
            times_two_workers=seconds[-1] / seconds[0],
            passes=model.n_passes_,
            spilled_bytes=spilled,
            **planted.score(edges, p),
        )
