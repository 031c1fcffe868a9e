"""Run pyPLNmodels in its environment: `python pln_network.py COUNTS.npy PENALTY OUT.npz`."""

import sys
import time

import numpy as np

if __name__ == "__main__":
    from pyPLNmodels import PlnNetwork

    counts = np.load(sys.argv[1])
    PlnNetwork(counts, 1.0).fit(maxiter=2)  # torch loads much of itself on first use
    start = time.perf_counter()
    model = PlnNetwork(counts, float(sys.argv[2]), compute_offsets_method="logsum").fit()
    np.savez(sys.argv[3], seconds=time.perf_counter() - start, precision=model.precision.numpy())
