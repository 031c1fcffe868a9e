"""Models of counts, judged by how near their samples come to held-out rows.

The two measures are those of Inouye, Yang, Allen and Ravikumar, "A review of multivariate
distributions for count data derived from the Poisson distribution" (2017); lower is better. The
training rows, judged like a sample, show how much of each is the held-out rows' own noise.
PLN_PYTHON names a Python that has pyPLNmodels. Times are CPU seconds.
"""

import os
import subprocess
import time
import warnings
from functools import partial

import numpy as np
import scipy.sparse as sp
from scipy.special import softmax
from scipy.stats import rankdata
from sklearn.cluster import KMeans

from benchmarks.harness import PEER_SCRIPTS, Skip, case, report
from benchmarks.tables.copula import table
from palm_dist import GeneralizedRootGraphicalModel, InputError, SquareRootGraphicalModel

DATA = {"crime": "crime_lapd.csv", "classic3": "classic3.npz", "brca": "brca_raw.csv.gz"}
# The root family that suits each. Poisson chains over counts in the millions take minutes.
FAMILIES = {"crime": "poisson", "classic3": "poisson", "brca": "exponential"}
DRAWS = 4000
COMPONENTS, EM_STEPS = 10, 50
BANDWIDTHS = np.geomspace(0.1, 10, 64)  # in standard deviations; each gets one random frequency
MMD_COLUMNS = 100  # evenly spaced


def split(name, width, seed=0):
    """The columns with the largest totals; a third of the rows, at random, are held out."""
    X = table(DATA[name])
    X = X.toarray() if sp.issparse(X) else X.to_numpy()
    X = X[:, np.argsort(-X.sum(axis=0), kind="stable")[:width]].astype(np.int64)
    is_held_out = np.random.default_rng(seed).permutation(len(X)) % 3 == 0
    X = X[:, X[~is_held_out].any(axis=0)]
    return X[~is_held_out], X[is_held_out]


def pairwise_mmd(test, drawn):
    """The mean, over pairs of columns, of the maximum mean discrepancy under Gaussian kernels.

    That is the distance between the two characteristic functions, at random frequencies.
    """
    kept = np.flatnonzero(test.std(axis=0))[:: -(-test.shape[1] // MMD_COLUMNS)]
    tables = [(X[:, kept] / test[:, kept].std(axis=0)).astype(np.float32) for X in (test, drawn)]
    frequencies = np.random.default_rng(0).standard_normal((len(BANDWIDTHS), 2)).T / BANDWIDTHS

    def characteristic(X, pair):
        one, other = (np.cos(w * X) + 1j * np.sin(w * X) for w in pair)
        return one.T @ other / len(X)

    squares = [
        np.abs(np.subtract(*(characteristic(X, pair) for X in tables))) ** 2
        for pair in frequencies.T.astype(np.float32)
    ]
    return float(np.sqrt(np.mean(squares, axis=0))[~np.eye(len(kept), dtype=bool)].mean())


def spearman_error(test, drawn):
    """The mean absolute difference over all pairs. A constant column correlates with none."""
    ranks = (rankdata(X, axis=0) - (len(X) + 1) / 2 for X in (test, drawn))
    one, other = (r / np.maximum(np.linalg.norm(r, axis=0), 1e-300) for r in ranks)
    return float(np.abs(one.T @ one - other.T @ other)[np.triu_indices(test.shape[1], 1)].mean())


# Each model is a function of the training rows, and returns one that draws rows from a generator.


def independent_poisson(X):
    return lambda rng: rng.poisson(X.mean(axis=0), (DRAWS, X.shape[1]))


def negative_binomial(X):
    """Independent columns, each with its mean and variance."""
    mean = X.mean(axis=0)
    size = mean**2 / np.maximum(X.var(axis=0) - mean, 1e-6 * mean)
    return lambda rng: rng.negative_binomial(size, size / (size + mean), (DRAWS, len(mean)))


def poisson_mixture(X):
    """By expectation maximisation, from k-means."""
    shares = np.eye(COMPONENTS)[KMeans(COMPONENTS, random_state=0).fit_predict(np.sqrt(X))]
    for _ in range(EM_STEPS):
        sizes = shares.sum(axis=0) + 1e-9
        rates = (shares.T @ X + 1e-9) / sizes[:, None]
        shares = softmax(X @ np.log(rates).T - rates.sum(axis=1) + np.log(sizes), axis=1)
    return lambda rng: rng.poisson(rates[rng.choice(COMPONENTS, DRAWS, p=sizes / sizes.sum())])


def poisson_log_normal(scratch, X):
    if "PLN_PYTHON" not in os.environ:
        raise Skip("PLN_PYTHON is not set")
    np.save(scratch / "x.npy", X)
    script = PEER_SCRIPTS / "pln_samples.py"
    command = [os.environ["PLN_PYTHON"], script, scratch / "x.npy", scratch / "pln.npz"]
    subprocess.run(command, check=True, capture_output=True)
    fitted = dict(np.load(scratch / "pln.npz"))

    def draw(rng):
        logs = rng.multivariate_normal(fitted["mean"], fitted["covariance"], DRAWS, method="eigh")
        return rng.poisson(np.exp(np.minimum(logs, 40)))

    draw.seconds = float(fitted["seconds"])
    return draw


def ours(model, X):
    """The first draw refits the joint. The exponential family's are rounded to counts."""
    model.fit(X)
    return lambda rng: np.rint(model.sample(DRAWS, rng))


def models(family, scratch):
    return {
        "the training rows": lambda X: lambda _: X,
        "independent Poisson": independent_poisson,
        "independent negative binomial": negative_binomial,
        f"mixture of {COMPONENTS} Poissons": poisson_mixture,
        "Poisson log-normal": partial(poisson_log_normal, scratch),
        "default": partial(ours, SquareRootGraphicalModel()),
        f"{family} SQR": partial(ours, SquareRootGraphicalModel(family)),
        f"{family}, order 3": partial(ours, GeneralizedRootGraphicalModel(3, family)),
    }


def compare(name, width, fits):
    train, test = split(name, width)
    for label, fit in fits.items():
        row, start = f"{name}, {width}: {label}", time.process_time()
        try:
            with warnings.catch_warnings(action="ignore"):
                draw, fitted = fit(train), time.process_time()
                drawn, end = draw(np.random.default_rng(0)), time.process_time()
        except (InputError, Skip) as reason:
            report(row, skipped=reason)
            continue
        errors = {"MMD": pairwise_mmd(test, drawn), "Spearman": spearman_error(test, drawn)}
        report(row, **errors, fit=getattr(draw, "seconds", fitted - start), draw=end - fitted)


def compare_at(width, names, scratch):
    few = split("crime", 3)[0]
    for family in ("auto", *set(FAMILIES.values())):  # load the kernels
        SquareRootGraphicalModel(family).fit(few).sample()
    for name in names:
        fits = models(FAMILIES[name], scratch)
        if width > (100 if name == "classic3" else 10):  # more triples take minutes
            del fits[f"{FAMILIES[name]}, order 3"]
        compare(name, width, fits)


@case
def narrow(scratch):
    compare_at(10, DATA, scratch)


@case
def medium(scratch):
    compare_at(100, DATA, scratch)


@case
def wide(scratch):
    """The crimes have only 100 columns."""
    compare_at(1000, ("classic3", "brca"), scratch)
