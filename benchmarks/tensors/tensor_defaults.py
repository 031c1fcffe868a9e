"""What the tensor models' defaults give where the truth is known."""

import warnings

import numpy as np

from benchmarks.battery.tensors import FAINT_GRAPHS, GRAPHS, NULLS, REAL_NULLS
from benchmarks.harness import case, report
from palm_dist import AlphaSearch, SearchWarning, SylvesterGraphicalModel, open_source
from tests.oracles.sylvester import coverage, matthews, off_diagonals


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


FEWEST_FOR_STARS = 4  # samples
SEARCHES = {"EBIC": {}, "StARS": {"criterion": "stars", "n_subsamples": 8}, "FDR": {"fdr": 0.1}}


def searched(X, **settings):
    with warnings.catch_warnings(action="ignore", category=SearchWarning):
        return AlphaSearch(SylvesterGraphicalModel(), **settings).fit(X).best_estimator_


@case
def searches(scratch, seeds=2):
    for name, draw in (NULLS | REAL_NULLS).items():
        counts = {
            kind: float(np.mean([len(searched(draw(s), **how).edges()) for s in range(seeds)]))
            for kind, how in SEARCHES.items()
            if kind != "StARS" or len(open_source(draw(0))) >= FEWEST_FOR_STARS
        }
        report(name, **counts)


@case
def false_discoveries(scratch, seeds=4):
    for name, draw in FAINT_GRAPHS.items():
        counts = np.zeros(3)
        for X, factors in map(draw, range(seeds)):
            fits = SylvesterGraphicalModel().fit(X), searched(X, fdr=0.1)
            default, found, true = (
                off_diagonals(f) != 0 for f in (*(m.psi_ for m in fits), factors)
            )
            counts += (default & true).sum(), (found & true).sum(), (found & ~true).sum()
        report(
            name,
            true_by_default=counts[0] / seeds,
            true_at_fdr=counts[1] / seeds,
            false_share=counts[2] / max(1, counts[1:].sum()),
        )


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
