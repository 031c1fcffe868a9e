"""Run GmGM in its own environment: `python gmgm_graphs.py JOB.npz RESULT.npz`."""

import sys
import time
import warnings

import numpy as np


def fit(X, edges):
    from GmGM import Dataset, GmGM

    modes = [f"mode{k}" for k in range(X.ndim - 1)]
    data = Dataset(dataset={"X": X}, structure={"X": ("sample", *modes)}, batch_axes={"sample"})
    # It cannot tell how many edges there are, so it is told; each counts in both triangles.
    keep = {
        mode: 2 * int(count) / size**2
        for mode, count, size in zip(modes, edges, X.shape[1:], strict=True)
    }
    start = time.perf_counter()
    result = GmGM(data, to_keep=keep, threshold_method="overall", random_state=0)
    seconds = time.perf_counter() - start
    return seconds, [result.precision_matrices[mode].toarray() for mode in modes]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    job = np.load(sys.argv[1])
    runs = [fit(job["X"], job["edges"]) for _ in range(4)]  # the first compiles
    np.savez(sys.argv[2], *runs[-1][1], seconds=min(seconds for seconds, _ in runs))
