"""What the tensor models' defaults give where the truth is known."""

import warnings

import numpy as np

from benchmarks.battery.tensors import GRAPHS, NULLS, REAL_NULLS
from benchmarks.harness import case, report
from palm_dist import AlphaSearch, SearchWarning, SylvesterGraphicalModel
from tests.oracles.sylvester import coverage, matthews


@case
def nulls(scratch, seeds=10):
    for name, draw in (NULLS | REAL_NULLS).items():
        fits = [SylvesterGraphicalModel().fit(draw(seed)) for seed in range(seeds)]
        report(
            name,
            false_edges=float(np.mean([len(fit.edges()) for fit in fits])),
            effective_samples=float(np.mean([fit.effective_samples_ for fit in fits])),
            passes=max(fit.n_passes_ for fit in fits),
        )


@case
def searches(scratch, seeds=2):
    for name, draw in (NULLS | REAL_NULLS).items():
        counts = {}
        for criterion in ("ebic", "stars"):
            search = AlphaSearch(SylvesterGraphicalModel(), criterion)
            with warnings.catch_warnings(action="ignore", category=SearchWarning):
                found = [len(search.fit(draw(seed)).edges()) for seed in range(seeds)]
            counts[criterion] = float(np.mean(found))
        report(name, **counts)


@case
def graphs(scratch, seeds=5):
    for name, draw in GRAPHS.items():
        scores, covered, passes = [], [], []
        for X, factors in map(draw, range(seeds)):
            model = SylvesterGraphicalModel().fit(X)
            scores.append(matthews(model.psi_, factors))
            covered.append(coverage(model, factors))
            passes.append(model.n_passes_)
        report(
            name, MCC=float(np.mean(scores)), coverage=float(np.mean(covered)), passes=max(passes)
        )
