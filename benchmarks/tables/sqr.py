"""Square Root fits beside other libraries, on the same cores.

A peer runs in its own environment, whose interpreter is named by GLUM_PYTHON, SKGLM_PYTHON,
ADELIE_PYTHON or GGLASSO_PYTHON. The GLM peers fit an easier loss: a Poisson lasso of each column on
the roots of the rest, to their default tolerance, with no joint model. They get one process per
core, their best data layout and the α that gives our sparsity; they are timed on up to 100 columns,
and scaled to all.
"""

import json
import os
import subprocess

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.covariance import GraphicalLasso

from benchmarks.harness import PEER_SCRIPTS, case, real_data, report, timed
from palm_dist import SquareRootGraphicalModel

PEERS = "glum", "adelie", "skglm"


def sparse_counts(n, p, rate, seed=0):
    """Counts in groups of five columns that share a rate."""
    rng = np.random.default_rng(seed)
    return rng.poisson(rate * np.repeat(rng.exponential(size=(n, p // 5)), 5, axis=1))


def run_peer(peer, scratch, processes, **job):
    """A process's mean seconds and the total of non-zeros; None without an interpreter."""
    if not (python := os.environ.get(f"{peer.upper()}_PYTHON")):
        return None
    np.savez(scratch / "job.npz", **job)
    command = [python, PEER_SCRIPTS / "regressions.py", peer, scratch / "job.npz"]
    threads = str(os.cpu_count() // processes)
    settings = os.environ | {"OMP_NUM_THREADS": threads, "OPENBLAS_NUM_THREADS": threads}
    running = [
        subprocess.Popen([*command, str(k), str(processes)], stdout=subprocess.PIPE, env=settings)
        for k in range(processes)
    ]
    results = np.array([json.loads(p.communicate()[0].splitlines()[-1]) for p in running])
    # The mean, as if the columns had been shared out perfectly.
    return float(results[:, 0].mean()), results[:, 1].sum()


def beside_glms(X, scratch, alphas):
    dense = np.asarray(X.toarray() if sp.issparse(X) else X, float)
    p = dense.shape[1]
    nodes = np.linspace(0, p - 1, min(p, 100 if dense.size < 10**6 else 20)).astype(int)
    for alpha in alphas:
        seconds, model = timed(
            lambda a=alpha: SquareRootGraphicalModel("poisson", alpha=a, cycles=False).fit(X), 7
        )
        degree = np.count_nonzero(model.node_phi_[nodes]) / len(nodes) - 1
        report(f"palm_dist, α {model.alpha_:.3f} ({alpha})", seconds=seconds, neighbours=degree)
        level = model.alpha_
        for peer in PEERS:
            for _ in range(3):
                found = run_peer(peer, scratch, os.cpu_count(), X=dense, nodes=nodes, alpha=level)
                if found is None or 0.86 < (ratio := found[1] / len(nodes) / degree) < 1.16:
                    break
                level *= max(ratio, 0.5) ** 0.5  # a peer may find no neighbour at all
            if found is None:
                report(peer, skipped=f"{peer.upper()}_PYTHON is not set")
                continue
            theirs, neighbours = found[0] * p / len(nodes), float(found[1] / len(nodes))
            report(peer, seconds=theirs, neighbours=neighbours, times_slower=theirs / seconds)


@case
def crime(scratch):
    beside_glms(pd.read_csv(real_data("crime_lapd.csv")), scratch, ["auto", 0.05])


@case
def classic3(scratch):
    beside_glms(sp.load_npz(real_data("classic3.npz")), scratch, ["auto", 0.1])


@case
def tall_sparse(scratch):
    """20,000 × 100, a tenth non-zero."""
    beside_glms(sp.csr_array(sparse_counts(20_000, 100, 0.11)), scratch, ["auto", 0.015])


@case
def gaussian(scratch):
    """p = 1,000 and n = 2,000, on a sparse random graph."""
    rng, p = np.random.default_rng(0), 1000
    links = np.triu(rng.choice([-1, 0, 1], (p, p), p=[0.002, 0.996, 0.002]), 1)
    precision = links + links.T + (0.5 - np.linalg.eigvalsh(links + links.T)[0]) * np.eye(p)
    X = np.linalg.solve(np.linalg.cholesky(precision).T, rng.standard_normal((p, 2000))).T
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    seconds, model = timed(lambda: SquareRootGraphicalModel("gaussian").fit(X))
    report("palm_dist", seconds=seconds, edges=len(model.edges()), true_edges=abs(links).sum())
    theirs, lasso = timed(lambda: GraphicalLasso(model.alpha_).fit(X), 1)
    edges = np.count_nonzero(np.triu(lasso.precision_, 1))
    report("GraphicalLasso", seconds=theirs, edges=edges, times_slower=theirs / seconds)
    if found := run_peer("gglasso", scratch, 1, X=X, alpha=model.alpha_):
        report("GGLasso", seconds=found[0], edges=int(found[1]), times_slower=found[0] / seconds)
    else:
        report("GGLasso", skipped="GGLASSO_PYTHON is not set")
