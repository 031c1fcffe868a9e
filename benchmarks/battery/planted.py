"""Tables of any size with one planted graph: chains of five neighbouring columns."""

import numpy as np
import scipy.sparse as sp
from scipy.optimize import brentq
from scipy.special import log_ndtr

CHAIN = 5


def latent(n, p, rng, correlation=0.5):
    """Standard normal columns, each of which follows the one before it in its chain."""
    z = rng.standard_normal((n, p), np.float32)
    for k in range(1, CHAIN):
        later = z[:, k::CHAIN]
        later *= np.sqrt(1 - correlation**2)
        later += correlation * z[:, k - 1 :: CHAIN][:, : later.shape[1]]
    return z


def gaussian(n, p, seed=0):
    return latent(n, p, np.random.default_rng(seed)).astype(float)


def skewed(n, p, seed=0):
    return np.exp(gaussian(n, p, seed))


def ratings(n, p, seed=0, missing=0.05):
    rng = np.random.default_rng(seed)
    answers = np.clip(np.rint(1.2 * latent(n, p, rng) + rng.uniform(2.5, 3.5, p)), 1, 5)
    return np.where(rng.random((n, p), np.float32) < missing, np.nan, answers)


def binary(n, p, seed=0):
    rng = np.random.default_rng(seed)
    return (latent(n, p, rng) > rng.uniform(0, 1.5, p)).astype(np.int8)


def amounts(n, p, seed=0):
    """Exponential columns, as of delays."""
    return -log_ndtr(gaussian(n, p, seed))


def mixed(n, p, seed=0):
    """Real, skewed, ordinal and binary columns in turn."""
    x = gaussian(n, p, seed)
    x[:, 1::4], x[:, 2::4], x[:, 3::4] = np.exp(x[:, 1::4]), np.rint(x[:, 2::4]), x[:, 3::4] > 0.5
    return x


def count_blocks(n, p, density=0.12, seed=0):
    """Poisson-lognormal counts as of single cells: rows differ in depth, and genes in level."""
    rng = np.random.default_rng(seed)
    levels, spread = rng.standard_normal(p), 0.9 * rng.standard_normal((64, p))

    def excess(shift):
        return np.mean(-np.expm1(-np.exp(shift + levels + spread))) - density

    levels = (levels + brentq(excess, -20, 20)).astype(np.float32)
    for start in range(0, n, height := max(1, 2**23 // p)):
        rows = min(height, n - start)
        logs = (
            0.8 * latent(rows, p, rng) + levels + 0.4 * rng.standard_normal((rows, 1), np.float32)
        )
        yield sp.csr_array(rng.poisson(np.exp(logs)).astype(np.float32))


def counts(n, p, density=0.12, seed=0):
    return sp.vstack(list(count_blocks(n, p, density, seed)), format="csr")


def score(edges, p):
    """Counting noise makes all of a chain depend on each other, but never two chains."""
    low, high = np.sort(edges[["source", "target"]].to_numpy().astype(int), axis=1).T
    is_within = low // CHAIN == high // CHAIN
    return {
        "planted": p - -(-p // CHAIN),
        "found": int((is_within & (high == low + 1)).sum()),
        "others_within_a_chain": int((is_within & (high > low + 1)).sum()),
        "between_chains": int((~is_within).sum()),
    }
