"""`compare` on real data: between random halves, and with a change planted in one of them."""

import numpy as np
import pandas as pd
import xarray as xr

from benchmarks.harness import case, real_data, report, timed
from palm_dist import SquareRootGraphicalModel, SylvesterGraphicalModel, compare


def halves(count, seed):
    return np.random.default_rng(seed).permutation(count) < count // 2


def quiet_runs(name, estimator, X, runs=10):
    tables = [compare(estimator, X, halves(len(X), seed)) for seed in range(runs)]
    report(
        f"{name}, random halves",
        runs=runs,
        with_no_pair=sum(table.empty for table in tables),
        global_p_above_5_percent=sum(table.attrs["p_value"] > 0.05 for table in tables),
    )


def planted(name, estimator, X, changed, pair):
    seconds, table = timed(lambda: compare(estimator, X, changed), repeats=1)
    found = [set(ends) == set(pair) for ends in zip(table["source"], table["target"], strict=True)]
    report(
        f"{name}, planted",
        rank=found.index(True) + 1 if any(found) else None,
        pairs=len(table),
        global_p=table.attrs["p_value"],
        seconds=seconds,
    )


@case
def eeg(scratch):
    trials = xr.open_zarr(real_data("eeg.zarr"), consolidated=False)["voltage"].to_numpy()
    quiet_runs("EEG", SylvesterGraphicalModel(), trials)
    changed = halves(len(trials), 0)
    trials[changed, 40] += 0.5 * trials[changed, 10]
    planted("EEG", SylvesterGraphicalModel(), trials, changed, (10, 40))


@case
def cell_line(scratch):
    counts = pd.read_csv(real_data("scrna_counts.csv.gz"), index_col=0)
    lines = pd.read_csv(real_data("scrna_cells.csv"), index_col=0)["cell_line"]
    counts = counts.loc[lines == lines.mode()[0]].to_numpy(copy=True)[:, :200]
    quiet_runs("one cell line", SquareRootGraphicalModel(), counts)
    changed = halves(len(counts), 0)
    # Of two genes of median abundance, a third of one's reads are counted for the other as well.
    pair = first, second = np.argsort(counts.mean(axis=0))[100:102]
    counts[changed, second] += np.random.default_rng(0).binomial(counts[changed, first], 1 / 3)
    planted("one cell line", SquareRootGraphicalModel(), counts, changed, pair)
