"""Time another library, in its own environment: `python regressions.py PEER JOB.npz SHARE SHARES`.

It prints the seconds spent inside the library, and the non-zero coefficients that it found.
"""

import json
import logging
import sys
import time
import warnings

import numpy as np
import scipy.sparse as sp


def glum(Z, y, alpha):
    from glum import GeneralizedLinearRegressor

    return GeneralizedLinearRegressor(family="poisson", alpha=alpha, l1_ratio=1).fit(Z, y).coef_


def skglm(Z, y, alpha):
    from skglm import GeneralizedLinearEstimator, datafits, penalties, solvers

    parts = datafits.Poisson(), penalties.L1(alpha), solvers.ProxNewton()
    return GeneralizedLinearEstimator(*parts).fit(Z, y).coef_


def adelie(Z, y, alpha):
    import adelie as ad

    matrix = ad.matrix.sparse(Z, method="naive") if sp.issparse(Z) else Z
    path = ad.grpnet(
        matrix, ad.glm.poisson(y), lmda_path=np.array([alpha]), early_exit=False, progress_bar=False
    )
    return path.betas.toarray()  # it has no row where adelie gave up


def node_lassos(solve, job, share, shares):
    """Poisson lassos of some columns on the rest's standardised roots, in the faster layout."""
    X = job["X"]
    Z = np.sqrt(X) / np.sqrt(X).std(axis=0)

    def run(s, layout):
        others, y = layout(np.delete(Z, s, axis=1)), X[:, s].copy()
        start = time.perf_counter()
        coefficients = solve(others, y, float(job["alpha"] * y.std()))
        return time.perf_counter() - start, np.count_nonzero(coefficients)

    layouts = [sp.csc_matrix, np.asfortranarray, lambda A: np.asfortranarray(A - A.mean(axis=0))]
    trials = [[run(s, layout)[0] for s in job["nodes"][[0, 0, -1]]] for layout in layouts]
    fastest = layouts[np.argmin([sum(seconds[1:]) for seconds in trials])]  # the first compiles
    return np.sum([run(s, fastest) for s in job["nodes"][share::shares]], axis=0)


def gglasso(job):
    from gglasso.solver.single_admm_solver import block_SGL

    def solve(X):
        correlations = np.corrcoef(X.T)
        return block_SGL(correlations, float(job["alpha"]), np.eye(X.shape[1]))["Theta"]

    solve(job["X"][:, :20])
    start = time.perf_counter()
    precision = solve(job["X"])
    return time.perf_counter() - start, np.count_nonzero(np.triu(precision, 1))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable()
    peer, job = sys.argv[1], dict(np.load(sys.argv[2]))
    solvers = {"glum": glum, "skglm": skglm, "adelie": adelie}
    share, shares = map(int, sys.argv[3:])
    result = gglasso(job) if peer == "gglasso" else node_lassos(solvers[peer], job, share, shares)
    print(json.dumps([float(value) for value in result]))
