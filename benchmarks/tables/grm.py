"""Generalized root models: the scan of classic3, nulls, and planted triples."""

import subprocess
import sys
from functools import partial
from unittest import mock

import numpy as np
import pandas as pd
import scipy.sparse as sp

from benchmarks.battery import sets
from benchmarks.harness import case, real_data, report, timed
from palm_dist import GeneralizedRootGraphicalModel, SquareRootGraphicalModel, local_cluster
from palm_dist.grm.fit import search

FIT_FILE = """
import resource, sys, time, palm_dist
start = time.perf_counter()
model = palm_dist.GeneralizedRootGraphicalModel().fit(sys.argv[1])
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
seconds, orders = time.perf_counter() - start, model.interactions().order
print(seconds, peak / 1e9, sum(orders == 3), len(orders))
"""


def abstracts():
    """In a random order. The file has them by subject, which counts as autocorrelation."""
    X = sp.csr_array(sp.load_npz(real_data("classic3.npz")))
    return X[np.random.default_rng(0).permutation(X.shape[0])]


@case
def classic3(scratch):
    """All 166 million triples in a new process, with filled kernel caches. Target: 30 s, 2 GB."""
    GeneralizedRootGraphicalModel().fit(abstracts()[:, :50])
    sp.save_npz(scratch / "shuffled.npz", abstracts())
    paths = {"as given": real_data("classic3.npz"), "rows shuffled": scratch / "shuffled.npz"}
    for name, path in paths.items():
        output = subprocess.check_output([sys.executable, "-c", FIT_FILE, path])
        seconds, peak, triples, total = map(float, output.split())
        report(
            name, seconds=seconds, peak_GB=peak, edges=int(total - triples), triples=int(triples)
        )


@case
def classic3_workers(scratch):
    """Target: 1.7 times as fast on two."""
    X, seconds, tables = abstracts(), [], []
    for count in (1, 2):
        with local_cluster(count, threads=1):
            GeneralizedRootGraphicalModel().fit(X[:, :200])
            taken, model = timed(lambda: GeneralizedRootGraphicalModel().fit(X), 1)
        seconds.append(taken)
        tables.append(model.interactions())
    one, two = seconds
    report("fit", one_worker=one, two=two, speed_up=one / two, same=tables[0].equals(tables[1]))


@case
def classic3_words(scratch):
    words = np.array(real_data("classic3_words.txt").read_text(encoding="utf-8").split())
    table = GeneralizedRootGraphicalModel().fit(abstracts()).interactions().query("order == 3")
    for found in table.head(10).itertuples():
        name = " ".join(words[list(found.members)])
        report(name, strength=found.strength, weight=found.weight, q=found.q_value)


@case
def classic3_held_out(scratch):
    """The pseudo-likelihood per abstract, on a fifth of them.

    The orders also differ in how they make one joint. The last two differ in the triples alone.
    """
    X = abstracts()
    test, train = X[: X.shape[0] // 5], X[X.shape[0] // 5 :]

    def show(name, estimator):
        model = estimator.fit(train)
        triples = len(model._graphs()[0].higher_sets)
        score = f"{model.pseudo_score(test):.2f}"
        report(name, score=score, edges=len(model.edges()), triples=triples)

    show("order 2", GeneralizedRootGraphicalModel(2))
    show("order 2, refit=False", SquareRootGraphicalModel("poisson", refit=False))
    show("order 3", GeneralizedRootGraphicalModel(3))
    show("order 3, stabilize=False", GeneralizedRootGraphicalModel(3, stabilize=False))
    with mock.patch.object(search, "MOST_SCANS", 0):
        show("the same with no scan", GeneralizedRootGraphicalModel(3, stabilize=False))


@case
def pairwise_nulls(scratch):
    """False triples in three tables each of 2,000 × 40. Target: a couple at most."""
    draws = {name: (row[0], partial(sets.pairwise, name)) for name, row in sets.REGIMES.items()}
    draws["Poisson log-normal chain"] = "poisson", sets.latent_chain
    for name, (family, draw) in draws.items():
        models = [
            GeneralizedRootGraphicalModel(3, family).fit(draw(2000, 40, s)) for s in (1, 2, 3)
        ]
        false = [len(sets.larger_sets(model)) for model in models]
        report(name, false_triples=false, edges=[len(model.edges()) for model in models])


@case
def shuffled_nulls(scratch):
    """Real tables, with each column in an order of its own."""
    tables = {
        "classic3, 500 words": ("poisson", abstracts()[:, ::2].toarray()),
        "crime": ("poisson", pd.read_csv(real_data("crime_lapd.csv")).select_dtypes("number")),
        "amgut": ("exponential", pd.read_csv(real_data("amgut.csv")).select_dtypes("number")),
        "brca, 100 genes": (
            "exponential",
            pd.read_csv(real_data("brca_raw.csv.gz")).iloc[:, -100:],
        ),
    }
    for name, (family, X) in tables.items():
        models = [GeneralizedRootGraphicalModel(3, family).fit(sets.shuffled(X, s)) for s in (1, 2)]
        report(name, false_triples=[len(sets.larger_sets(model)) for model in models])


@case
def planted(scratch):
    """Four positive and four negative triples among 30 columns."""
    for regime, (family, *_) in sets.REGIMES.items():
        n = 5000 if regime == "small counts" else 20_000
        X, truth = sets.planted(regime, n, 30, seed=1, count=8)
        found = sets.larger_sets(GeneralizedRootGraphicalModel(3, family).fit(X))
        ratios = [found[members] / weight for members, weight in truth.items() if members in found]
        report(
            f"{regime}, {n:,} rows",
            found=len(ratios),
            false=len(found) - len(ratios),
            weight_over_truth=f"{min(ratios, default=0):.2f} to {max(ratios, default=0):.2f}",
        )
