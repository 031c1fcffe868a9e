"""Ways to judge the fits on a path. Each says which rows it needs fits to, and scores them."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri

from palm_dist.arrays import Array
from palm_dist.engine.subsets import Split, Subset
from palm_dist.errors import InputError
from palm_dist.io.source import Source
from palm_dist.model.path import PathFit
from palm_dist.stats.fdr import false_edges

PAIR = ["mode", "source", "target"]
# Subsamples are drawn as whole blocks of neighbouring rows, which keeps their description small.
MOST_BLOCKS = 1000
# EBIC and StARS allow this share of false edges. That costs known graphs no edge, and on
# pure noise lets about half an edge through; twice as much lets overdispersed nulls through.
LOOSEST_FDR = 0.25


class Evidence(NamedTuple):
    """The data, and how far their noise exceeds that of independent samples, by mode.

    `above_noise` counts the first fits, in which each pair's level is at least the default's.
    """

    source: Source
    inflation: Array
    above_noise: int = 0

    @property
    def pairs(self) -> int:
        return sum(math.comb(size, 2) for size in self.source.shape[1:])

    def false_share(self, fit: PathFit) -> float:
        """A bound on the expected share of a refitted graph's edges that are false."""
        if fit.edges is None or fit.edges.empty:
            return 0.0
        p_values = fit.edges.reindex(columns=["p_value"]).to_numpy(float).ravel()
        return false_edges(p_values, self.pairs) / len(p_values)


class Criterion(ABC):
    refits = False  # whether it needs `PathFit.refit_loss`, or the edges' p-values
    reach = 4.0  # each extension of the path ends this many times lower

    @property
    @abstractmethod
    def measure(self) -> str:
        """What the score is."""

    @abstractmethod
    def __str__(self) -> str:
        """The subject of a sentence that says what it chose."""

    def splits(self, source: Source) -> list[Split]:
        """The splits that it needs, besides all the rows."""
        return []

    def lowest_multiple(self, evidence: Evidence) -> float:
        """Where the path first ends, over the default α."""
        return 0.5

    @abstractmethod
    def score(self, evidence: Evidence, whole: PathFit, others: list[PathFit]) -> float:
        """Of one α, from its fit to all the rows and to each of `splits`. Lower is better."""

    def choose(self, evidence: Evidence, scores: Array, fits: list[PathFit]) -> int:
        """The position of the best of the fits to all the rows, which are in order of falling α."""
        return int(np.nanargmin(scores))


@dataclass(frozen=True)
class ExtendedBIC(Criterion):
    """−2 log-likelihood of the refit, plus log(observations) + 4γ log(nodes) for each edge.

    A mode of a tensor is observed once per fibre of each sample. Overlapping windows count for
    their new part only, and the mean takes one sample. Noise that is τ times that of independent
    samples gains τ times as much likelihood by chance, so an edge then costs τ times as much.
    A few rows or a shared cycle gain more still, so below the default's levels most of the edges
    must also pass for real. Above, that test would only cut the collinear edges of smooth data.
    """

    gamma: float
    measure = "extended BIC"
    refits = True

    def __str__(self) -> str:
        return "The extended BIC"

    def score(self, evidence: Evidence, whole: PathFit, others: list[PathFit]) -> float:
        assert whole.edges is not None
        source = evidence.source
        samples, sizes = max(1.0, source.distinct_samples - 1), np.array(source.shape[1:])
        costs = np.log(samples * sizes.prod() / sizes) + 4 * self.gamma * np.log(sizes)
        price = (costs * evidence.inflation)[whole.edges["mode"].to_numpy(int)].sum()
        return float(2 * samples * whole.refit_loss + price)

    def choose(self, evidence: Evidence, scores: Array, fits: list[PathFit]) -> int:
        is_real = np.array([evidence.false_share(fit) for fit in fits]) <= LOOSEST_FDR
        is_real[: evidence.above_noise] = is_real[np.flatnonzero(~np.isnan(scores))[0]] = True
        best = int(np.nanargmin(np.where(is_real, scores, np.nan)))
        # One graph has one refit. Its smallest α shrinks the weights least.
        if not (graph := _graph(fits[best])):
            return best
        size = _sizes(fits)
        return max(
            k for k in np.flatnonzero(size == size[best]).tolist() if _graph(fits[k]) == graph
        )


@dataclass(frozen=True)
class CrossValidation(Criterion):
    """The loss on held-out blocks of neighbouring rows. No training window overlaps a test one."""

    folds: int
    measure = "held-out loss"

    def __str__(self) -> str:
        return "Cross-validation"

    def splits(self, source: Source) -> list[Split]:
        n, gap = len(source), source.window.overlap if source.window else 0
        ends = np.linspace(0, n, self.folds + 1).round().astype(int)
        splits = []
        for start, stop in itertools.pairwise(ends):
            train = _rows([(0, start - gap), (stop + gap, n)])
            if start == stop or train.size < 2:
                overlap = f" that each overlap {gap} others on either side" if gap else ""
                raise InputError(
                    f"{n} samples{overlap} are too few for {self.folds}-fold cross-validation. "
                    "Choose α by the extended BIC (ebic) instead."
                )
            splits.append(Split(train, _rows([(start, stop)])))
        return splits

    def score(self, evidence: Evidence, whole: PathFit, others: list[PathFit]) -> float:
        return float(np.mean([fit.test_loss for fit in others]))


@dataclass(frozen=True)
class StARS(Criterion):
    """The smallest α at which the subsamples' graphs disagree on at most `limit` of the pairs.

    Liu, Roeder and Wasserman (2010). Each subsample holds min(10√n, 0.8n) of the n rows.
    Subsamples of noise agree as well, on a graph with up to `limit` of the pairs. So a graph must
    also have a false discovery rate within `fdr`.
    """

    subsamples: int
    limit: float
    fdr: float
    random_state: Any
    measure = "instability"
    refits = True
    reach = math.sqrt(2)  # in which the subsamples' chance edges grow about fivefold

    def __str__(self) -> str:
        return "StARS"

    def splits(self, source: Source) -> list[Split]:
        n = len(source)
        # A block is long enough that windows in different blocks share little.
        length = max(math.ceil(n / MOST_BLOCKS), round(n / source.distinct_samples))
        blocks = math.ceil(n / length)
        drawn = max(1, int(blocks * self._share(source)))
        if blocks < 4:
            raise InputError(f"{n} samples are too few for StARS. Use the extended BIC (ebic).")
        generator, splits = np.random.default_rng(self.random_state), []
        for _ in range(self.subsamples):
            starts = np.sort(generator.choice(blocks, drawn, replace=False)) * length
            splits.append(Split(Subset(starts, np.minimum(starts + length, n))))
        return splits

    def lowest_multiple(self, evidence: Evidence) -> float:
        """Where the subsamples' own noise reaches the limit. Below, their graphs are dense."""
        unstable, default = -ndtri([self.limit / 4, 0.05 / max(1, evidence.pairs)])
        noise = math.sqrt(1 / self._share(evidence.source) - 1)
        return max(super().lowest_multiple(evidence), float(noise * unstable / default))

    @staticmethod
    def _share(source: Source) -> float:
        return min(0.8, 10 / math.sqrt(source.distinct_samples))

    def score(self, evidence: Evidence, whole: PathFit, others: list[PathFit]) -> float:
        shares = edge_shares(others).to_numpy()
        return float(np.sum(2 * shares * (1 - shares)) / max(1, evidence.pairs))

    def choose(self, evidence: Evidence, scores: Array, fits: list[PathFit]) -> int:
        # Subsamples agree again once nearly every pair is an edge. The original rule avoids that by
        # stopping at the first unstable α, but in a small graph that is where the true edges enter.
        is_stable = (scores <= self.limit) & (_sizes(fits) <= evidence.pairs / 2)
        is_real = np.array([evidence.false_share(fit) for fit in fits]) <= self.fdr
        return _last(is_stable & is_real, scores)


@dataclass(frozen=True)
class FalseDiscoveryRate(Criterion):
    """The largest graph whose expected share of false edges is within `fdr`."""

    fdr: float
    measure = "false discovery rate"
    refits = True

    def __str__(self) -> str:
        return f"A false discovery rate of {self.fdr:g}"

    def score(self, evidence: Evidence, whole: PathFit, others: list[PathFit]) -> float:
        return evidence.false_share(whole)

    def choose(self, evidence: Evidence, scores: Array, fits: list[PathFit]) -> int:
        sizes = np.where(scores <= self.fdr, _sizes(fits), 0)
        return _last((sizes == sizes.max()) & (sizes > 0), scores)


@dataclass(frozen=True)
class EdgeCount(Criterion):
    """How far the number of edges is from `wanted`."""

    wanted: int

    @property
    def measure(self) -> str:
        return f"distance from {self.wanted} edges"

    def __str__(self) -> str:
        return f"Asking for {self.wanted} edges"

    def score(self, evidence: Evidence, whole: PathFit, others: list[PathFit]) -> float:
        assert whole.edges is not None
        return abs(len(whole.edges) - self.wanted)


# By name, each from the settings of an `AlphaSearch`.
CRITERIA: dict[str, Callable[[Any], Criterion]] = {
    "ebic": lambda search: ExtendedBIC(search.gamma),
    "cv": lambda search: CrossValidation(search.cv),
    "stars": lambda search: StARS(
        search.n_subsamples, search.instability, search.fdr or LOOSEST_FDR, search.random_state
    ),
}


def edge_shares(fits: list[PathFit]) -> "pd.Series[float]":
    """For each pair that any of `fits` has, the share of them that have it."""
    tables = [fit.edges[PAIR] for fit in fits if fit.edges is not None]
    return pd.concat(tables).value_counts(sort=False) / len(tables)


def _sizes(fits: list[PathFit]) -> Array:
    return np.array([fit.size for fit in fits])


def _graph(fit: PathFit) -> bytes:
    """Equal for two fits with the same edges."""
    if fit.edges is None:
        return b""
    pairs = np.array([fit.edges[column] for column in PAIR], np.int64)
    return pairs[:, np.lexsort(pairs)].tobytes()


def _last(is_eligible: Array, scores: Array) -> int:
    """The smallest eligible α, or else the largest that has a score."""
    eligible = np.flatnonzero(is_eligible)
    return int(eligible[-1] if len(eligible) else np.flatnonzero(~np.isnan(scores))[0])


def _rows(ranges: list[tuple[int, int]]) -> Subset:
    kept = np.array([(start, stop) for start, stop in ranges if start < stop], int).reshape(-1, 2)
    return Subset(kept[:, 0], kept[:, 1])
