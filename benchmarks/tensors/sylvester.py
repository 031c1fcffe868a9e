"""The Sylvester fit: time, passes and memory, and how good its graphs are."""

import os
import subprocess
import tracemalloc

import numpy as np
import zarr

from benchmarks.harness import PEER_SCRIPTS, Skip, case, matmul_rate, real_data, report, timed
from palm_dist import (
    KroneckerSumGraphicalModel,
    SylvesterGraphicalModel,
    ar1_factor,
    random_sparse_factor,
    windows,
)
from palm_dist.engine.passes import Passes
from palm_dist.engine.runner import Runner
from palm_dist.io.open import open_source
from palm_dist.io.store.checkpoint import Checkpoint
from palm_dist.tensor.data.mean import NO_DRIFT
from palm_dist.tensor.dense.sylvester import SylvesterProblem
from palm_dist.tensor.solvers.driver import Step
from tests.oracles.sylvester import matthews, off_diagonals, relative_error

MODELS = {"Sylvester": SylvesterGraphicalModel, "Kronecker-sum": KroneckerSumGraphicalModel}


def random_factors(shape):
    return [random_sparse_factor(size, random_state=k) for k, size in enumerate(shape)]


def draw(factors, n, **options):
    return SylvesterGraphicalModel.from_parameters(factors).sample(n, 0, **options)


def pass_operations(shape):
    return 4 * np.prod(shape, dtype=float) * sum(shape[1:])


def time_fit(name, X, repeats=2, truth=None, **settings):
    """Beside the time that BLAS would need, at its best, for the passes and the eigenvectors."""
    seconds, model = timed(lambda: SylvesterGraphicalModel(**settings).fit(X), repeats)
    shape = open_source(X).shape
    cubes = 10 * sum(size**3 for size in shape[1:])
    limit = (pass_operations(shape) + cubes) / matmul_rate()
    figures = {} if truth is None else {"MCC": matthews(model.psi_, truth)}
    report(
        name,
        seconds=seconds,
        passes=model.n_passes_,
        converged=model.converged_,
        ideal_rounds=seconds / limit,
        edges=len(model.edges()),
        **figures,
    )


@case
def targets(scratch):
    factors = random_factors((32, 32, 32))
    time_fit("32×32×32, N = 1,000", draw(factors, 1000), 3, factors)
    factors = random_factors((13, 100, 100, 7))
    draw(factors, 100, lazy=True).astype(np.float32).to_zarr(scratch / "solar.zarr")
    time_fit("13×100×100×7, N = 100, float32 zarr", scratch / "solar.zarr", 2, factors)
    factors = random_factors((1000, 1000))
    time_fit("1,000×1,000, N = 1", draw(factors, 1), 1, factors)


@case
def real(scratch):
    for alpha in (0.1, 0.01, 0.001):
        time_fit(f"ERA5, α = {alpha}", windows(real_data("era5_uk.zarr"), 8, 4), alpha=alpha)
    for alpha in (0.1, 0.01):
        time_fit(f"EEG, α = {alpha}, one scale", real_data("eeg.zarr"), alpha=alpha, rescale=False)
    time_fit("EEG, defaults", real_data("eeg.zarr"))


@case
def shapes(scratch):
    for shape, n in [((3, 4, 5), 50), ((3, 4, 5), 100_000), ((4,) * 6, 2000), ((64, 64, 64), 1)]:
        time_fit(f"{'×'.join(map(str, shape))}, N = {n:,}", draw(random_factors(shape), n), 3)
    time_fit("5×8×2,000, N = 20", draw(random_factors((5, 8, 2000)), 20), 1)
    X = draw(random_factors((32, 32, 32)), 1000)
    time_fit("32×32×32, N = 1,000, float32", X.astype(np.float32))
    time_fit("32×32×32, N = 1,000, dense graphs", X, alpha=1e-5)
    for name, chunks in (("8 MiB", (32, 32, 32, 32)), ("16 KiB", (4, 8, 8, 8))):
        store = zarr.create_array(scratch / name, data=X[:250], chunks=chunks)
        reading = timed(lambda store=store: store[:], 1)[0]
        time_fit(f"32×32×32, N = 250, chunks of {name}", store, 1)
        report("  zarr alone reads it once in", seconds=reading)


@case
def one_pass(scratch):
    for shape, n in [((32, 32, 32), 1000), ((64, 256), 1000), ((13, 100, 100, 7), 32)]:
        factors = random_factors(shape)
        with Runner() as runner:
            passes = Passes(open_source(draw(factors, n)), runner)
            data = SylvesterProblem(passes, NO_DRIFT, True, Checkpoint())
            shares = {}
            for name, error in (("float64", 0.0), ("float32", np.inf)):
                steps = [Step(0, data.packing.join(factors), error)]
                seconds = timed(lambda d=data, s=steps: d.products(s))[0]
                shares[name] = pass_operations((n, *shape)) / seconds / matmul_rate()
        report(f"{'×'.join(map(str, shape))}: share of the matmul rate", **shares)


@case
def memory(scratch):
    factors = random_factors((32, 32, 32))
    for n in (3000, 12_000):
        draw(factors, n, lazy=True).to_zarr(scratch / f"{n}.zarr")
        tracemalloc.start()
        SylvesterGraphicalModel().fit(scratch / f"{n}.zarr")
        report(f"{n // 4} MiB store", peak_MiB=tracemalloc.get_traced_memory()[1] >> 20)
        tracemalloc.stop()


@case
def solvers(scratch):
    kinds = {"AR(1)": [ar1_factor(32)] * 3, "random sparse": random_factors((32, 32, 32))}
    for name, factors in kinds.items():
        X = draw(factors, 1000)
        time_fit(f"PALM, the paper's loss, {name}", X, 1, solver="palm", loss="pseudolikelihood")
    time_fit("surrogate, the paper's loss", X, loss="pseudolikelihood")
    for penalty in ("l1", "scad", "mcp"):
        model = SylvesterGraphicalModel(penalty=penalty).fit(X[:10])
        report(
            f"{penalty}, N = 10", error=relative_error(model.psi_, factors), passes=model.n_passes_
        )


@case
def theorems(scratch):
    factors = random_factors((16, 16, 16))
    X = draw(factors, 10_000)
    for loss in ("likelihood", "pseudolikelihood"):
        fits = {n: SylvesterGraphicalModel(loss=loss).fit(X[:n]) for n in (10, 100, 1000, 10_000)}
        errors = {f"N={n}": relative_error(fit.psi_, factors) for n, fit in fits.items()}
        lowest = sum(np.linalg.eigvalsh(factor)[0] for factor in fits[10_000].psi_)
        report(f"error of the {loss}", **errors, lowest_eigenvalue=float(lowest))
        history = SylvesterGraphicalModel(loss=loss, solver="palm").fit(X[:100]).history_
        gaps = (history["objective"] - history["objective"].iloc[-1]).to_numpy()[::3]
        logs = np.log(gaps[gaps > 1e-7])
        sweeps = np.arange(len(logs))
        rate, fit = np.exp(np.polyfit(sweeps, logs, 1)[0]), np.corrcoef(sweeps, logs)[0, 1] ** 2
        report(f"PALM's gap, {loss}", factor_per_sweep=rate, R2_of_the_line=fit)


@case
def gmgm(scratch):
    python = os.environ.get("GMGM_PYTHON")
    if not python:
        raise Skip("set GMGM_PYTHON to a Python that has GmGM")
    for shape, n in [((32, 32, 32), 1000), ((32, 32, 32), 2), ((100, 100), 10)]:
        factors = random_factors(shape)
        edges = [np.count_nonzero(off_diagonals([factor])) for factor in factors]
        for name, kind in MODELS.items():
            X = kind.from_parameters(factors).sample(n, 0)
            np.savez(scratch / "job.npz", X=X, edges=edges)
            script = PEER_SCRIPTS / "gmgm_graphs.py"
            subprocess.run([python, script, scratch / "job.npz", scratch / "out.npz"], check=True)
            with np.load(scratch / "out.npz") as peer:
                graphs = [
                    abs(peer[f"arr_{k}"]) + abs(peer[f"arr_{k}"].T) for k in range(len(shape))
                ]
                seconds, model = timed(lambda X=X, kind=kind: kind().fit(X))
                report(
                    f"{name} model and data, {'×'.join(map(str, shape))}, N = {n:,}",
                    seconds=seconds,
                    passes=model.n_passes_,
                    GmGM_seconds=float(peer["seconds"]),
                    MCC=matthews(model.psi_, factors),
                    told_the_mean_is_zero=matthews(kind(center=False).fit(X).psi_, factors),
                    GmGM_MCC=matthews(graphs, factors),
                    GmGM_edges=f"{np.count_nonzero(off_diagonals(graphs))}/{sum(edges)}",
                )
