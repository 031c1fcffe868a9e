"""Tables drawn at random over the range that users bring, with each call timed against its floor.

A floor is the time to convert the table to floats and take one exponential of each value; for `fit`
and `compare` also one float64 XᵀX; and 10 ms. Through the command, it includes the start-up.
Each table gets a process of its own, which is ended if a call takes longer than `PATIENCE`.
"""

import contextlib
import multiprocessing
import time
import warnings

import anndata
import numpy as np
import scipy.sparse as sp

import palm_dist
from benchmarks.battery import planted
from benchmarks.harness import case, matmul_rate, report, timed
from benchmarks.interfaces import command
from palm_dist import SquareRootGraphicalModel

KINDS = "gaussian", "skewed", "amounts", "ratings", "binary", "mixed", "counts", "sparse counts"
ROUTES = "threads", "processes", "command", "command with workers"
CALLS = "fit", "score", "impute", "check", "compare"
MOST_VALUES, PATIENCE = 2e7, 120


def drawn(seed):
    """From 50 to a million rows, and from 5 to 20,000 columns."""
    rng, kind = np.random.default_rng(seed), KINDS[seed % len(KINDS)]
    density = np.exp(rng.uniform(np.log(0.01), np.log(0.3))) if kind == "sparse counts" else 0.7
    while True:
        n, p = np.exp(rng.uniform(np.log([50, 5]), np.log([1e6, 2e4]))).astype(int).tolist()
        if n * p <= MOST_VALUES:
            return kind, n, p, float(density), ROUTES[rng.integers(len(ROUTES))]


def table(kind, n, p, density, seed):
    if not kind.endswith("counts"):
        return getattr(planted, kind)(n, p, seed)
    counts = planted.counts(n, p, density, seed)
    return counts if kind == "sparse counts" else counts.toarray().astype(np.int32)


def with_gaps(X):
    gappy = X.astype(float)
    values = gappy.data if sp.issparse(X) else gappy.reshape(-1)
    values[np.random.default_rng(0).random(len(values)) < 0.05] = np.nan
    return gappy


def library_calls(X, groups):
    model, gappy = SquareRootGraphicalModel(), with_gaps(X)
    yield lambda: model.fit(X)
    yield lambda: model.score(X)
    yield lambda: model.impute(gappy)
    yield lambda: model.check(X)
    yield lambda: palm_dist.compare(SquareRootGraphicalModel(), X, groups)


def command_calls(X, groups, folder, *options):
    suffix, save = ("npz", sp.save_npz) if sp.issparse(X) else ("npy", np.save)
    data, gappy, model = folder / f"x.{suffix}", folder / f"gappy.{suffix}", folder / "model.zarr"
    save(data, X)
    save(gappy, with_gaps(X))
    grouped = folder / "grouped.h5ad"
    anndata.AnnData(X, obs={"group": groups}).write_h5ad(grouped)
    for arguments in (
        ("fit", "sqr", data, "-o", model, "--overwrite"),
        ("score", model, data),
        ("impute", model, gappy, "-o", folder / "filled.npy", "--overwrite"),
        ("check", model, data),
        ("compare", "sqr", grouped, "--groups", "group"),
    ):
        yield lambda arguments=arguments: command(*arguments, *options)


def time_calls(seed, folder, results, route=None):
    warnings.simplefilter("ignore")
    kind, n, p, density, drawn_route = drawn(seed)
    route, X = route or drawn_route, table(kind, n, p, density, seed)
    groups, small = np.arange(n) % 2, X[:300, :20]
    read = timed(lambda: np.exp(-((X.data if sp.issparse(X) else X).astype(float) ** 2)))[0] + 0.01
    product = n * p * p / matmul_rate()
    with palm_dist.local_cluster(2) if route == "processes" else contextlib.nullcontext():
        if route.startswith("command"):
            options = ("--workers", 2) * route.endswith("workers")
            tiny = command_calls(small, groups[:300], folder, *options)
            starts, calls = [call() for call in tiny], command_calls(X, groups, folder, *options)
        else:
            for call in library_calls(small, groups[:300]):
                call()
            starts, calls = [0.0] * len(CALLS), library_calls(X, groups)
        for name, start, call in zip(CALLS, starts, calls, strict=True):
            began = time.perf_counter()
            call()
            floor = start + read + product * (name in ("fit", "compare"))
            results.send((name, time.perf_counter() - began, floor))


def sweep(seeds, folder, route=None):
    context, ratios = multiprocessing.get_context("spawn"), {name: [] for name in CALLS}
    for seed in seeds:
        ours, theirs = context.Pipe(duplex=False)
        process = context.Process(target=time_calls, args=(seed, folder, theirs, route))
        process.start()
        theirs.close()
        figures = dict.fromkeys(CALLS, "unfinished")
        with contextlib.suppress(EOFError):
            while ours.poll(PATIENCE):
                name, seconds, floor = ours.recv()
                figures[name] = f"{seconds:.2f} s, {seconds / floor:.0f}×"
                ratios[name].append(seconds / floor)
        process.terminate()
        process.join()
        kind, n, p, _, drawn_route = drawn(seed)
        report(f"{n:,} × {p:,} {kind}, {route or drawn_route}", **figures)
    for name, found in ratios.items():
        report(f"{name}, in floors", finished=len(found), median=np.median(found), worst=max(found))


@case
def first_tables(scratch):
    """The slowest calls on these were profiled and mended."""
    sweep(range(24), scratch)


@case
def later_tables(scratch):
    """Nothing was tuned on these."""
    sweep(range(104, 128), scratch)
