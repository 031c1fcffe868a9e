"""The copula and `family="auto"`: graphs beside the field's methods, gaps, samples and speed.

RSCRIPT names an Rscript that has the package huge; without it, scikit-learn stands in. PLN_PYTHON
names a Python that has pyPLNmodels, and a setuptools below 80 for its `pkg_resources`.
"""

import os
import subprocess
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.covariance import graphical_lasso
from sklearn.linear_model import lasso_path

from benchmarks.battery import tables as battery
from benchmarks.harness import PEER_SCRIPTS, case, real_data, report, timed
from benchmarks.tables.sqr_scale import fit_in_new_process
from palm_dist import AlphaSearch, SquareRootGraphicalModel, datasets
from palm_dist.model.check import agreement, comparison
from palm_dist.sqr.families import FAMILIES
from tests.oracles import copula as oracle
from tests.oracles.sqr import ring

ALPHAS = np.geomspace(0.8, 0.08, 25)
HUGE = """
a <- commandArgs(TRUE); x <- as.matrix(read.table(a[1]))
path <- huge::huge(x, lambda = scan(a[2], quiet = TRUE), method = a[3], verbose = FALSE)$path
write(sapply(path, function(g) as.vector(as.matrix(g))), a[4])
"""


def table(name):
    if name == "airports":
        return datasets.airport_delays()
    if name.endswith(".npz"):
        return sp.csr_array(sp.load_npz(real_data(name)))
    return pd.read_csv(real_data(name), sep=";" if name == "bfi.csv" else ",").select_dtypes(
        "number"
    )


def simulations(kind, seeds):
    """Tables of 289 × 127, with their graphs: band, cluster and scale-free in turn."""
    margins = (
        oracle.zero_inflated_margins(table("amgut.csv").to_numpy()) if kind == "reads" else None
    )
    for seed in range(seeds):
        rng = np.random.default_rng(seed)
        linked = oracle.graph(oracle.GRAPHS[seed % 3], 127, rng)
        z = oracle.latent(linked, 289, rng)
        yield (
            oracle.sequenced(z, margins, rng) if margins else oracle.poisson_log_normal(z, rng),
            linked,
        )


def our_path(X, **settings):
    model = SquareRootGraphicalModel(**settings)
    search = AlphaSearch(model, n_edges=X.shape[1], alphas=ALPHAS).fit(X)
    return [oracle.adjacency(search.edges(k), range(X.shape[1])) for k in range(len(ALPHAS))]


def log_ratio_path(X, method, scratch):
    """Centred log-ratios, then neighbourhood selection ("mb") or the graphical lasso."""
    logs, p = np.log1p(X), X.shape[1]
    ratios = logs - logs.mean(axis=1, keepdims=True)
    ratios = (ratios - ratios.mean(axis=0)) / ratios.std(axis=0)
    if rscript := os.environ.get("RSCRIPT"):
        np.savetxt(scratch / "x", ratios)
        np.savetxt(scratch / "alphas", ALPHAS)
        (scratch / "huge.R").write_text(HUGE)
        subprocess.run([rscript, "huge.R", "x", "alphas", method, "path"], cwd=scratch, check=True)
        found = np.array((scratch / "path").read_text().split(), float).reshape(-1, p, p)
    elif method == "mb":
        paths = [
            lasso_path(ratios * (np.arange(p) != s), ratios[:, s], alphas=ALPHAS)[1]
            for s in range(p)
        ]
        found = np.transpose(paths, (2, 0, 1))
    else:
        found = np.array([graphical_lasso(np.corrcoef(ratios.T), a, tol=1e-2)[1] for a in ALPHAS])
    return ((found != 0) | (found.transpose(0, 2, 1) != 0)) & ~np.eye(p, dtype=bool)


def pln_network(X, penalty, scratch):
    """Its seconds, and its graphs as the partial correlations pass a falling threshold."""
    np.save(scratch / "x.npy", X)
    script = PEER_SCRIPTS / "pln_network.py"
    command = [
        os.environ["PLN_PYTHON"],
        script,
        scratch / "x.npy",
        str(penalty),
        scratch / "pln.npz",
    ]
    subprocess.run(command, check=True, capture_output=True)
    with np.load(scratch / "pln.npz") as result:
        seconds, precision = float(result["seconds"]), result["precision"]
    sizes = np.abs(precision) / np.sqrt(np.outer(precision.diagonal(), precision.diagonal()))
    np.fill_diagonal(sizes, 0)
    counts = np.geomspace(2, 40 * len(sizes), 40).astype(int)
    return seconds, [sizes > level for level in np.sort(sizes.ravel())[::-1][counts]]


def beside_peers(kind, scratch):
    """The area under the precision-recall curve along each method's path."""
    warnings.simplefilter("ignore")
    methods = {
        "palm_dist, defaults": our_path,
        "palm_dist, with ℓ1 as the peers have": lambda X: our_path(X, penalty="l1"),
        "log-ratios, neighbourhood selection": lambda X: log_ratio_path(X, "mb", scratch),
        "log-ratios, graphical lasso": lambda X: log_ratio_path(X, "glasso", scratch),
    }
    if "PLN_PYTHON" in os.environ:
        methods["PlnNetwork, penalty 20"] = lambda X: pln_network(X, 20, scratch)[1]
    tables = list(simulations(kind, 6))
    for name, path in methods.items():
        areas = [oracle.path_precision(path(X), linked) for X, linked in tables]
        report(name, AUPR=float(np.mean(areas)))


@case
def graph_from_reads(scratch):
    beside_peers("reads", scratch)


@case
def graph_from_poisson_log_normal(scratch):
    beside_peers("poisson log-normal", scratch)


@case
def nulls(scratch):
    """False edges on the battery of tables with no true one; "auto" and the copula."""
    warnings.simplefilter("ignore")
    for group, seeds, most in (
        (battery.WHITE_NOISE, 20, 0.2),
        (battery.SYNTHETIC_NULLS, 3, 2),
        (battery.REAL_NULLS, 2, 5),
    ):
        for name, draw in group.items():
            drawn = [draw(seed) for seed in range(seeds)]
            counts = {
                family: float(
                    np.mean([len(replace(t, family=family).fit().edges()) for t in drawn])
                )
                for family in ("auto", "copula")
            }
            report(name, **counts, at_most=most)


@case
def auto_on_sqr_data(scratch):
    """Rings of 30, from each family: what "auto" picks in six tables, and its loss of MCC."""
    for name, family in FAMILIES.items():
        for k, n in ((1, 400), (2, 1600), (1, 10_000)):
            phi = ring(30, k)
            if family.discrete:
                phi = (phi - np.diag(phi.diagonal())) * (1 + family.binary)
            theta = -phi.sum(axis=1) * family.binary
            truth, linked = (
                SquareRootGraphicalModel.from_parameters(phi, theta, name),
                (phi != 0) & ~np.eye(30, dtype=bool),
            )
            picks, scores = 0, np.zeros(2)
            for seed in range(6):
                X = truth.sample(n, seed)
                models = [SquareRootGraphicalModel(choice).fit(X) for choice in (name, "auto")]
                picks += models[1].family_ == name
                scores += [
                    oracle.matthews(oracle.adjacency(m.edges(), range(30)), linked) / 6
                    for m in models
                ]
            report(
                f"{name}, {2 * k} neighbours, n = {n}",
                picked=f"{picks}/6",
                MCC=scores[0],
                with_auto=scores[1],
            )


@case
def mixed(scratch):
    """3,000 × 32 with 12% missing, beside the same rows' latent values."""
    for condition in (10, 100):
        scores = []
        for seed in range(6):
            rng = np.random.default_rng(seed)
            linked = oracle.graph(oracle.GRAPHS[seed % 3], 32, rng)
            z = oracle.latent(linked, 3000, rng, condition)
            tables = oracle.mixed(z, rng).to_numpy(), z
            found = (SquareRootGraphicalModel().fit(X).edges() for X in tables)
            scores.append(
                [oracle.matthews(oracle.adjacency(edges, range(32)), linked) for edges in found]
            )
        (ours, latent), least = np.mean(scores, axis=0), np.min(scores, axis=0)[0]
        report(f"condition number {condition}", MCC=ours, least=least, of_latent_values=latent)


@case
def surveys(scratch):
    top = SquareRootGraphicalModel().fit(real_data("bfi.csv")).edges().head(40)
    dense = SquareRootGraphicalModel(alpha=0).fit(real_data("bfi.csv")).edges().head(40)
    ours, unpenalised = (int((e.source.str[0] == e.target.str[0]).sum()) for e in (top, dense))
    report("bfi", top_40_within_a_trait=ours, with_no_penalty=unpenalised)
    whole = table("autism.csv")
    gaps = np.random.default_rng(0).random(whole.shape) < 0.1
    models = [SquareRootGraphicalModel().fit(X) for X in (whole, whole.mask(gaps))]
    tops = [oracle.adjacency(model.edges().head(50), whole.columns) for model in models]
    fills = models[1].impute(whole.mask(gaps)), whole.mask(gaps).fillna(whole.mask(gaps).median())
    ours, median = (
        float(np.sqrt((((X - whole) / whole.std()).to_numpy()[gaps] ** 2).mean())) for X in fills
    )
    kept = (tops[0] & tops[1]).sum() / 100
    report("autism, 10% removed", top_50_kept=float(kept), impute_error=ours, median_error=median)


def resemblance(name, X, model, n):
    seconds, rows = timed(lambda: model.sample(n, 0), 1)
    data = np.asarray(X.toarray() if sp.issparse(X) else X, float)
    figures = agreement(comparison(data, rows, range(X.shape[1])))
    report(f"{name}: {model.family_}", **figures, seconds=seconds)


@case
def samples(scratch):
    """Means within 10%, the difference in zeros, and the share of the top 50 correlations."""
    for name in ("airports", "crime_lapd.csv", "classic3.npz", "amgut.csv", "brca_raw.csv.gz"):
        resemblance(name, X := table(name), SquareRootGraphicalModel().fit(X), 50_000)


@case
def samples_of_sqr_families(scratch):
    """The same with a family given, before and after the refit."""
    warnings.simplefilter("ignore")
    for name, family, alpha in (
        ("airports", "exponential", "auto"),
        ("crime_lapd.csv", "poisson", "auto"),
        ("classic3.npz", "poisson", 0.05),
    ):
        X = table(name)[:, :300] if name.endswith("npz") else table(name)
        for refit in (False, True):
            model = SquareRootGraphicalModel(family, alpha, refit=refit).fit(X)
            resemblance(f"{name}, refit={refit}", X, model, 4000)


@case
def speed(scratch):
    gut = table("amgut.csv").to_numpy()
    seconds, _ = timed(lambda: SquareRootGraphicalModel("copula").fit(gut))
    report("amgut", seconds=seconds)
    if "PLN_PYTHON" in os.environ:
        theirs = pln_network(gut, 20, scratch)[0]
        report("amgut, PlnNetwork", seconds=theirs, ratio=theirs / seconds)
    genes, lines = (
        table("scrna_counts.csv.gz"),
        pd.read_csv(real_data("scrna_cells.csv"))["cell_line"],
    )
    seconds, model = timed(lambda: SquareRootGraphicalModel("copula").fit(genes, covariates=lines))
    report("scrna_counts, with cell lines and depth", seconds=seconds, edges=len(model.edges()))


@case
def wide_sparse(scratch):
    """5,000 × 20,000 bursty counts, in groups of five columns that share a topic."""
    rng, blocks = np.random.default_rng(0), []
    for _ in range(20):
        topics = np.repeat(rng.random((5000, 200)) < 0.02, 5, axis=1)
        blocks.append(
            sp.csr_array(rng.poisson((0.02 + 2 * topics) * rng.gamma(0.5, 2, topics.shape)))
        )
    X = sp.hstack(blocks, format="csr")
    sp.save_npz(scratch / "x.npz", X)
    figures = fit_in_new_process(scratch / "x.npz", family="copula")
    report("fit", non_zero=X.nnz / 1e8, true_edges=40_000, **figures)
