"""Time one call on a table, in any release: `python table_call.py DATA CALL FAMILY EDGES.csv`.

It prints the seconds, the peak memory and the passes, and writes the edges.
"""

import json
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import scipy.sparse as sp

import palm_dist


def run(call, family, X):
    model = palm_dist.SquareRootGraphicalModel(family)
    if call == "compare":
        return palm_dist.compare(model, X, np.arange(X.shape[0]) % 2), None
    if call != "fit":
        search = palm_dist.AlphaSearch(model, call, alphas=20).fit(X)
        return search.best_estimator_.edges(), None
    return model.fit(X).edges(), model.n_passes_


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    path, call, family, edges_path = sys.argv[1:]
    X = sp.csr_array(sp.load_npz(path)) if path.endswith("npz") else np.load(path)
    run(call, family, X[:300, :20])  # which loads the kernels
    start = time.perf_counter()
    edges, passes = run(call, family, X)
    seconds = time.perf_counter() - start
    edges.to_csv(edges_path)
    # Unlike `getrusage`, this leaves out the parent's peak.
    peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e9
    print(json.dumps({"seconds": seconds, "peak_GB": peak, "passes": passes}))
