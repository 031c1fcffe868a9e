"""Run pyPLNmodels in its environment: `python pln_samples.py COUNTS.npy OUT.npz`."""

import sys
import time

import numpy as np

if __name__ == "__main__":
    from pyPLNmodels import Pln

    counts = np.load(sys.argv[1])
    Pln(counts[:, :2]).fit(maxiter=2)  # torch loads much of itself on first use
    start = time.process_time()
    model = Pln(counts).fit()
    seconds = time.process_time() - start
    np.savez(sys.argv[2], seconds=seconds, mean=model.coef[0], covariance=model.covariance)
