"""Run pyPLNmodels in its environment: `python copula_pln_peer.py COUNTS.npy PENALTY OUT.npz`."""

import sys
import time

import numpy as np

if __name__ == "__main__":
    from pyPLNmodels import PlnNetwork

    counts, start = np.load(sys.argv[1]), time.perf_counter()
    model = PlnNetwork(counts, float(sys.argv[2]), compute_offsets_method="logsum").fit()
    np.savez(sys.argv[3], seconds=time.perf_counter() - start, precision=model.precision.numpy())
