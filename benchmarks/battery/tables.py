"""Tables whose graph is known, each a function of a seed. Most are nulls, with no true edge.

Those in `REAL_NULLS` keep the margins of data sets in ../shared/data.
"""

import functools
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.signal import lfilter
from scipy.stats import nbinom, norm

from benchmarks.harness import real_data
from palm_dist import SquareRootGraphicalModel


@dataclass
class Table:
    """`given` are the other arguments of `fit`, and `edges` the true pairs of positions."""

    X: object
    family: str
    given: dict = field(default_factory=dict)
    edges: frozenset = frozenset()

    def fit(self, search=lambda model: model, **settings):
        return search(SquareRootGraphicalModel(self.family, **settings)).fit(self.X, **self.given)


def pairs(fitted):
    edges = fitted.edges()
    return set(zip(edges.source, edges.target, strict=True))


def mcc(found, table):
    total = table.X.shape[1] * (table.X.shape[1] - 1) / 2
    hits, chosen, true = len(found & table.edges), len(found), len(table.edges)
    scale = np.sqrt(chosen * true * (total - chosen) * (total - true))
    return (hits * total - chosen * true) / scale if scale else 0.0


def seeded(draw, *arguments, **settings):
    return lambda seed: draw(np.random.default_rng(seed), *arguments, **settings)


def plain(family, draw):
    return seeded(lambda rng: Table(draw(rng), family))


def autoregressive(rng, n, p, rho):
    """Independent stationary series of variance 1; `rho` may differ by column."""
    rhos, noise = np.broadcast_to(rho, p), rng.standard_normal((p, n + 300))
    series = [lfilter([np.sqrt(1 - r * r)], [1, -r], e) for r, e in zip(rhos, noise, strict=True)]
    return np.array(series).T[300:]


def depths(rng, n, std):
    return rng.lognormal(-(std**2) / 2, std, (n, 1))


def at_depth(rng, n, means, std):
    return Table(rng.poisson(depths(rng, n, std) * means), "poisson")


def overdispersed_at_depth(rng, family):
    rates = np.geomspace(2, 200, 50) * rng.gamma(2, 0.5, (400, 50))
    return Table(rng.poisson(depths(rng, 400, 0.7) * rates), family)


def log_normal_at_depth(rng):
    """The rates vary more than the depth does, and a batch moves them too."""
    batch = rng.integers(0, 2, 400)
    logs = (
        rng.normal(1, 1, 40)
        + rng.normal(0, 1.4, (400, 40))
        + np.outer(batch, rng.normal(0, 1.2, 40))
    )
    return Table(rng.poisson(depths(rng, 400, 0.8) * np.exp(logs)), "copula", {"covariates": batch})


def with_exposure(rng):
    hours = rng.uniform(1, 24, 400)
    return Table(rng.poisson(np.outer(hours, [0.2, 0.5, 1, 2, 4])), "poisson", {"exposure": hours})


def with_batches(rng, family):
    batch, age = rng.integers(0, 4, 600), rng.standard_normal(600)
    logs = rng.standard_normal((4, 30))[batch] + 0.3 * np.outer(age, rng.standard_normal(30))
    X = {
        "gaussian": lambda: logs + rng.standard_normal(logs.shape) * (0.5 + (batch[:, None] == 0)),
        "poisson": lambda: rng.poisson(np.exp(logs)),
        "exponential": lambda: rng.exponential(np.exp(logs)),
        "bernoulli": lambda: rng.logistic(size=logs.shape) < 1.5 * logs - 1,
    }[family]()
    covariates = pd.DataFrame({"batch": pd.Categorical(batch), "age": age})
    return Table(X, family, {"covariates": covariates})


def with_curved_effect(rng, family, n, curve):
    """Of a skewed covariate, such as a dose."""
    dose = rng.lognormal(0, 0.7, n)
    logs = np.outer(curve(dose), rng.uniform(0.3, 1, 20) * rng.choice([-1, 1], 20))
    X = (
        logs + rng.standard_normal(logs.shape)
        if family == "gaussian"
        else rng.poisson(np.exp(logs / 2 + 1))
    )
    return Table(X, family, {"covariates": dose})


def with_empty_rows(rng):
    X = rng.poisson(20, (100, 12))
    X[rng.choice(100, 3)] = 0
    return Table(X, "poisson")


def dated(rng, family, n, step, trend=0.0, **cycles):
    """Cycles in days, by amplitude; each column has its own share of them."""
    dates = pd.date_range("2020-01-01", periods=n, freq=step)
    days = np.asarray((dates - dates[0]) / pd.Timedelta(days=1))
    shapes = {
        "yearly": np.exp(np.cos(2 * np.pi * days / 365.25)),
        "weekly": 2.0 * (dates.dayofweek >= 5),
        "daily": np.abs(np.sin(np.pi * days)) * 3,
    }
    driver = trend * days / days[-1] + sum(size * shapes[name] for name, size in cycles.items())
    latent = np.outer(driver, rng.uniform(0.3, 1, 20)) + autoregressive(rng, n, 20, 0.3)
    X = latent if family == "gaussian" else rng.poisson(np.exp(0.4 * latent + 0.5))
    return Table(pd.DataFrame(X, dates), family)


def undated(rng, *arguments, **settings):
    table = dated(rng, *arguments, **settings)
    return replace(table, X=table.X.to_numpy())


def tide(rng, n, p, period, size):
    """One wave, which reaches each column at its own phase and with its own strength."""
    phases = 2 * np.pi * (np.arange(n)[:, None] / period + rng.random(p))
    return size * rng.uniform(0.3, 1, p) * np.cos(phases)


def volatile(rng):
    """Returns whose variance clusters in time, and is shared."""
    return np.exp(0.7 * autoregressive(rng, 1000, 1, 0.97)) * rng.standard_normal((1000, 30))


WHITE_NOISE = {
    "normal, 200 × 30": plain("gaussian", lambda rng: rng.standard_normal((200, 30))),
    "normal, 30 × 100": plain("gaussian", lambda rng: rng.standard_normal((30, 100))),
    "Poisson, 500 × 30": plain("poisson", lambda rng: rng.poisson(3, (500, 30))),
    "exponential, 300 × 30": plain("exponential", lambda rng: rng.exponential(size=(300, 30))),
    "Bernoulli, 500 × 30": plain("bernoulli", lambda rng: rng.random((500, 30)) < 0.2),
}

SYNTHETIC_NULLS = {
    "depth": seeded(at_depth, 500, np.full(30, 5.0), 0.5),
    "weak depth": seeded(at_depth, 1000, np.full(30, 2.0), 0.2),
    "depth, few columns and many rows": seeded(at_depth, 10_000, np.geomspace(1, 20, 12), 0.5),
    "depth, small and large counts": seeded(at_depth, 500, np.geomspace(0.1, 1000, 30), 0.7),
    "depth, sparse": seeded(at_depth, 1000, np.geomspace(0.005, 0.5, 200), 0.7),
    "depth, overdispersed": seeded(overdispersed_at_depth, "poisson"),
    "depth, exponential family": seeded(overdispersed_at_depth, "exponential"),
    "depth, under log-normal rates": seeded(log_normal_at_depth),
    "exposure": seeded(with_exposure),
    "empty rows": seeded(with_empty_rows),
    "rare columns": plain(
        "poisson", lambda rng: rng.poisson(np.geomspace(0.002, 3, 300), (300, 300))
    ),
    "five rows": plain("poisson", lambda rng: rng.poisson(3, (5, 300))),
    "twelve rows of yes or no": plain("bernoulli", lambda rng: rng.random((12, 200)) < 0.5),
    "AR(1), ρ = 0.95": plain("gaussian", lambda rng: autoregressive(rng, 500, 20, 0.95)),
    "AR(1), ρ = 0.5, long": plain("gaussian", lambda rng: autoregressive(rng, 8000, 20, 0.5)),
    "AR(1) in some columns": plain(
        "gaussian", lambda rng: autoregressive(rng, 1000, 40, np.repeat([0.97, 0], [8, 32]))
    ),
    "random walks": plain("gaussian", lambda rng: rng.standard_normal((400, 20)).cumsum(axis=0)),
    "counts with drifting rates": plain(
        "poisson", lambda rng: rng.poisson(np.exp(autoregressive(rng, 1000, 20, 0.95)))
    ),
    "sticky yes or no": plain("bernoulli", lambda rng: autoregressive(rng, 1000, 20, 0.95) > 1),
    "one t(3) scale per row": plain(
        "gaussian",
        lambda rng: rng.standard_normal((200, 20)) / np.sqrt(rng.chisquare(3, (200, 1)) / 3),
    ),
    "shared volatility": plain("gaussian", volatile),
    "log-normal": plain("exponential", lambda rng: rng.lognormal(0, 2, (300, 40))),
    **{
        f"batch and age, {family}": seeded(with_batches, family)
        for family in ("gaussian", "poisson", "exponential", "bernoulli")
    },
    "a covariate's logarithm": seeded(with_curved_effect, "gaussian", 5000, np.log),
    "a covariate's optimum": seeded(with_curved_effect, "poisson", 800, lambda x: np.log(x) ** 2),
    "dated, trend": seeded(dated, "gaussian", 300, "D", trend=4),
    "dated, seasons": seeded(dated, "gaussian", 1100, "D", yearly=2),
    "dated, monthly with trend": seeded(dated, "gaussian", 120, "MS", trend=3, yearly=2),
    "dated counts, weekends": seeded(dated, "poisson", 400, "D", weekly=1),
    "dated counts, hourly": seeded(dated, "poisson", 3000, "h", daily=1, weekly=0.5),
    "undated, seasons": seeded(undated, "gaussian", 1100, "D", yearly=2),
    "undated, monthly": seeded(undated, "gaussian", 120, "MS", yearly=2),
    "undated counts, weekends": seeded(undated, "poisson", 400, "D", weekly=1),
    "undated counts, hourly": seeded(undated, "poisson", 3000, "h", daily=1, weekly=0.5),
    "undated, a tide": plain(
        "gaussian", lambda rng: tide(rng, 2000, 30, 12.42, 1) + rng.standard_normal((2000, 30))
    ),
}


@functools.cache
def _read(name, **options):
    table = pd.read_csv(real_data(name), sep="\t" if name.endswith("tsv") else ",", **options)
    return table.select_dtypes("number").to_numpy()


def shuffled(rng, X, family):
    return Table(rng.permuted(X, axis=0), family)


def shares_permuted(rng, X, family, groups=None):
    """Each row keeps its total, and each column its shares within each group."""
    totals = X.sum(axis=1, keepdims=True)
    shares, labels = X / np.maximum(totals, 1), np.zeros(len(X)) if groups is None else groups
    for label in np.unique(labels):
        shares[labels == label] = rng.permuted(shares[labels == label], axis=0)
    counts = np.floor(shares * totals + rng.random(X.shape))
    return Table(counts, family, {} if groups is None else {"covariates": groups})


def single_cells(rng, family):
    lines = pd.read_csv(real_data("scrna_cells.csv"))["cell_line"].to_numpy(str)
    return shares_permuted(rng, _read("scrna_counts.csv.gz")[:, :200], family, lines)


def documents(rng):
    """Each keeps its length, and draws its words from the whole collection's."""
    X = sp.csr_array(sp.load_npz(real_data("classic3.npz")))[:, :400]
    counts = rng.multinomial(X.sum(axis=1).astype(int), X.sum(axis=0) / X.sum())
    return Table(sp.csr_array(counts), "poisson")


def rotated(rng, X, family):
    """Each series is turned by its own number of rows, and so keeps its autocorrelation."""
    shifts = rng.permutation(np.linspace(0, len(X), X.shape[1], endpoint=False).astype(int))
    return Table(np.array([np.roll(x, k) for x, k in zip(X.T, shifts, strict=True)]).T, family)


def daily_crimes(rng):
    """The columns still share a weekly cycle, which the dates explain."""
    X = rotated(rng, _read("crime_lapd.csv")[:, :40], "poisson").X
    return Table(pd.DataFrame(X, pd.date_range("2012-01-01", periods=len(X))), "poisson")


def temperatures(rng):
    """25 sites, each with random Fourier phases."""
    import xarray as xr

    sites = xr.open_zarr(real_data("era5_uk.zarr")).t2m[:, ::7, ::10].to_numpy().reshape(744, -1)
    spectrum = np.fft.rfft(sites - sites.mean(axis=0), axis=0)
    turned = spectrum * np.exp(2j * np.pi * rng.random(spectrum.shape))
    return Table(np.fft.irfft(turned, axis=0), "gaussian")


REAL_NULLS = {
    "single cells, shares permuted": seeded(single_cells, "poisson"),
    "single cells, exponential family": seeded(single_cells, "exponential"),
    "fungi, shuffled": seeded(lambda rng: shuffled(rng, _read("dada2_asvs.tsv").T, "poisson")),
    "gut, shuffled": seeded(lambda rng: shuffled(rng, _read("amgut.csv"), "exponential")),
    "gut, shares permuted": seeded(
        lambda rng: shares_permuted(rng, _read("amgut.csv"), "exponential")
    ),
    "tumours, shares permuted": seeded(
        lambda rng: shares_permuted(rng, _read("brca_raw.csv.gz")[:, :150], "exponential")
    ),
    "documents": seeded(documents),
    "crimes, rotated": seeded(daily_crimes),
    "crimes, rotated and undated": seeded(
        lambda rng: rotated(rng, _read("crime_lapd.csv")[:, :40], "poisson")
    ),
    "delays, rotated": seeded(lambda rng: rotated(rng, _read("airport_delays.csv"), "exponential")),
    "temperatures, random phases": seeded(temperatures),
}


def upper_pairs(matrix):
    return frozenset(zip(*np.nonzero(np.triu(matrix, 1)), strict=True))


def ring(p, reach=1):
    gaps = np.abs(np.subtract.outer(np.arange(p), np.arange(p)))
    return (np.minimum(gaps, p - gaps) <= reach) & (gaps > 0)


def drawn(rng, family, links, n, coupling, diagonal, theta=0.0):
    """From the Square Root model with `coupling` as 2Φ on its `links`."""
    phi = links * coupling / 2 + diagonal * np.eye(len(links))
    model = SquareRootGraphicalModel.from_parameters(phi, np.full(len(links), theta), family)
    X = model.sample(n, int(rng.integers(2**31)), burn_in=300, thinning=10)
    return Table(X, family, edges=upper_pairs(links))


def dense_positive(rng, density, p=30, n=2000):
    links = np.triu(rng.random((p, p)) < density, 1)
    links |= links.T
    return drawn(rng, "poisson", links, n, 3.0 / links.sum(axis=1).mean(), 0.0)


def latent_ring(rng, n, p, partial, rho=0.0):
    """Normal columns of variance 1, with this partial correlation along a ring."""
    covariance = np.linalg.inv(np.eye(p) - partial * ring(p))
    return autoregressive(rng, n, p, rho) @ np.linalg.cholesky(covariance / covariance[0, 0]).T


def ring_at_depth(rng):
    rates = nbinom.ppf(norm.cdf(latent_ring(rng, 800, 40, 0.4)), 3, 0.1)
    return Table(rng.poisson(rates * depths(rng, 800, 0.6)), "poisson", edges=upper_pairs(ring(40)))


def normal_ring(rng, n, partial, rho=0.0):
    return Table(latent_ring(rng, n, 30, partial, rho), "gaussian", edges=upper_pairs(ring(30)))


def ring_in_a_tide(rng, size=1.0):
    table = normal_ring(rng, 2000, 0.35)
    return replace(table, X=table.X + tide(rng, 2000, 30, 12.42, size))


# The sizes put many edges near the noise, where a change in the level costs most.
CHAINS = {
    "Gaussian chain": seeded(normal_ring, 300, 0.25),
    "Poisson chain": seeded(drawn, "poisson", ring(30), 400, 0.8, 0.3),
    "chain of rare counts": seeded(drawn, "poisson", ring(30), 1500, 1.2, -0.5, -2.0),
    "exponential chain": seeded(drawn, "exponential", ring(30), 200, 0.9, -1.0),
    "Bernoulli chain": seeded(drawn, "bernoulli", ring(30), 400, 1.0, 0.0, -1.5),
}

# `depth="auto"` must leave these alone.
DENSE_GRAPHS = {
    "four neighbours on each side": seeded(drawn, "poisson", ring(30, 4), 2000, 0.4, 0.0),
    "a third of all pairs": seeded(dense_positive, 0.33),
    "all pairs": seeded(dense_positive, 1.0, p=12),
}

CONFOUNDED_GRAPHS = {
    "chain at depth": seeded(ring_at_depth),
    "chain of AR(1) series": seeded(normal_ring, 3000, 0.35, 0.9),
    "chain in a tide": seeded(ring_in_a_tide),
}

# Functions of the number of rows. From 3,000, their edges are far above the noise.
CLEAR_RINGS = {
    "Gaussian": lambda n: seeded(normal_ring, n, 0.4),
    "Gaussian, AR(1) rows": lambda n: seeded(normal_ring, n, 0.4, 0.7),
    "Poisson": lambda n: seeded(drawn, "poisson", ring(30), n, 1.2, 0.0),
    "rare counts": lambda n: seeded(drawn, "poisson", ring(30), n, 1.2, -0.5, -2.0),
    "exponential": lambda n: seeded(drawn, "exponential", ring(30), n, 0.9, -1.0),
    "Bernoulli": lambda n: seeded(drawn, "bernoulli", ring(30), n, 1.0, 0.0, -1.5),
}

NULLS = WHITE_NOISE | SYNTHETIC_NULLS | REAL_NULLS
TABLES = NULLS | CHAINS | DENSE_GRAPHS | CONFOUNDED_GRAPHS
