"""Sampling and annealing speed, and the experiments of the Square Root paper."""

import warnings

import dask
import numpy as np
import pandas as pd

from benchmarks.harness import case, real_data, report, timed
from palm_dist import SquareRootGraphicalModel, datasets, open_source
from palm_dist.views.report import write_report
from tests.oracles.sqr import kilometres, ring


@case
def crime(scratch):
    X = pd.read_csv(real_data("crime_lapd.csv"))
    for alpha in ("auto", 0.05):
        model = SquareRootGraphicalModel("poisson", alpha=alpha).fit(X)
        with dask.config.set(scheduler="synchronous"):
            seconds, _ = timed(lambda m=model: m.sample(5000, 0, burn_in=0, thinning=20))
        updates = 5000 * 20 * np.count_nonzero((model.phi_ != 0).sum(axis=1) > 1)
        report(f"Gibbs on one core, α {alpha}", million_updates_per_second=updates / seconds / 1e6)
        model.log_partition(random_state=1, max_updates=1e9)
        seconds, estimate = timed(model.log_partition, 1)
        report(f"log_partition, α {alpha}", seconds=seconds, stderr=estimate.stderr)


@case
def slow_mixing(scratch):
    """Families that do not suit their data. The budget bounds each query."""
    gut = open_source(real_data("amgut.csv"))
    with warnings.catch_warnings(action="ignore"):
        model = SquareRootGraphicalModel("poisson").fit(gut)
        seconds, _ = timed(lambda: write_report(model, scratch / "report.html", data=gut), 1)
        report("a report with data on Poisson gut taxa", seconds=seconds)
        for mean in (3, 300, 30_000):
            rng = np.random.default_rng(0)
            X = rng.poisson(mean * np.exp(rng.standard_normal((60, 1))), (60, 4))
            tiny = SquareRootGraphicalModel("poisson").fit(X)
            seconds, _ = timed(lambda tiny=tiny: tiny.sample(2, 0), 1)
            report(f"two rows of four overdispersed counts near {mean:,}", seconds=seconds)


@case
def chain(scratch):
    """Precision of the top k·p edges on a ring of 30, at α = √(log p / n); the mean of 5 seeds."""
    for k in range(1, 5):
        phi, precisions = ring(30, k), {}
        truth = SquareRootGraphicalModel.from_parameters(phi, np.zeros(30), "exponential")
        for n in (100, 200, 400, 800, 1600):
            model, hits = SquareRootGraphicalModel("exponential", np.sqrt(np.log(30) / n)), 0
            for seed in range(5):
                top = model.fit(truth.sample(n, seed)).edges().head(30 * k)
                hits += np.count_nonzero(phi[top.source, top.target])
            precisions[f"n={n}:"] = hits / (5 * 30 * k)
        report(f"k = {k}", **precisions)


@case
def airports(scratch):
    """Relative likelihood of every fourth day, held out, and the length of the top 50 edges."""
    delays, places = datasets.airport_delays(), datasets.airports()
    for alpha in (0.5, "auto", 0.2, 0.1, 0.05, 0.03, 0.01):
        model = SquareRootGraphicalModel("exponential", alpha)
        held_out = model.fit(delays[np.arange(181) % 4 > 0]).relative_likelihood(delays[::4])
        top = model.fit(delays).edges().head(50)
        distance = kilometres(places.loc[top.source], places.loc[top.target]).mean()
        figures = {"edges": len(model.edges()), "shrinkage": model.shrinkage_}
        report(f"α {alpha}", relative_likelihood=held_out, top_km=round(distance), **figures)
