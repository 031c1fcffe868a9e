"""Ways to judge the fits on a path. Each says which rows it needs fits to, and scores them."""

import itertools
import math
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pandas as pd

from palm_dist.arrays import Array
from palm_dist.engine.subsets import Split, Subset
from palm_dist.errors import InputError
from palm_dist.io.source import Source
from palm_dist.model.path import PathFit

PAIR = ["mode", "source", "target"]
# Subsamples are drawn as whole blocks of neighbouring rows, which keeps their description small.
MOST_BLOCKS = 1000


class Criterion(Protocol):
    @property
    def refits(self) -> bool:
        """Whether it needs `PathFit.refit_loss`."""

    def splits(self, source: Source) -> list[Split]:
        """The splits that it needs, besides all the rows."""

    def score(self, source: Source, whole: PathFit, others: list[PathFit]) -> float:
        """Of one α, from its fit to all the rows and to each of `splits`. Lower is better."""

    def choose(self, scores: Array, densities: Array) -> int:
        """The position of the best score, in order of falling α, given each graph's density."""


class LowestScore:
    def choose(self, scores: Array, densities: Array) -> int:
        return int(np.nanargmin(scores))


@dataclass(frozen=True)
class ExtendedBIC(LowestScore):
    """−2 log-likelihood of the refit, plus log(observations) + 4γ log(nodes) for each edge.

    A mode of a tensor is observed once per fibre of each sample. Overlapping windows count for
    their new part only, and the mean takes one sample.
    """

    gamma: float
    refits = True

    def splits(self, source: Source) -> list[Split]:
        return []

    def score(self, source: Source, whole: PathFit, others: list[PathFit]) -> float:
        assert whole.edges is not None
        samples, sizes = max(1.0, source.distinct_samples - 1), np.array(source.shape[1:])
        costs = np.log(samples * sizes.prod() / sizes) + 4 * self.gamma * np.log(sizes)
        return float(
            2 * samples * whole.refit_loss + costs[whole.edges["mode"].to_numpy(int)].sum()
        )


@dataclass(frozen=True)
class CrossValidation(LowestScore):
    """The loss on held-out blocks of neighbouring rows. No training window overlaps a test one."""

    folds: int
    refits = False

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

    def score(self, source: Source, whole: PathFit, others: list[PathFit]) -> float:
        return float(np.mean([fit.test_loss for fit in others]))


@dataclass(frozen=True)
class StARS:
    """The smallest α at which the subsamples' graphs disagree on at most `limit` of the pairs.

    Liu, Roeder and Wasserman (2010). Each subsample holds min(10√n, 0.8n) of the n rows.
    """

    subsamples: int
    limit: float
    random_state: Any
    refits = False

    def splits(self, source: Source) -> list[Split]:
        n = len(source)
        # A block is long enough that windows in different blocks share little.
        length = max(math.ceil(n / MOST_BLOCKS), round(n / source.distinct_samples))
        blocks = math.ceil(n / length)
        drawn = max(1, int(blocks * min(0.8, 10 / math.sqrt(source.distinct_samples))))
        if blocks < 4:
            raise InputError(f"{n} samples are too few for StARS. Use the extended BIC (ebic).")
        generator, splits = np.random.default_rng(self.random_state), []
        for _ in range(self.subsamples):
            starts = np.sort(generator.choice(blocks, drawn, replace=False)) * length
            splits.append(Split(Subset(starts, np.minimum(starts + length, n))))
        return splits

    def score(self, source: Source, whole: PathFit, others: list[PathFit]) -> float:
        shares = edge_shares(others).to_numpy()
        pairs = sum(math.comb(size, 2) for size in source.shape[1:])
        return float(np.sum(2 * shares * (1 - shares)) / max(1, pairs))

    def choose(self, scores: Array, densities: Array) -> int:
        # Subsamples agree again once nearly every pair is an edge. The original rule avoids that by
        # stopping at the first unstable α, but in a small graph that is where the true edges enter.
        stable = np.flatnonzero((scores <= self.limit) & (densities <= 0.5))
        return int(stable[-1] if len(stable) else np.flatnonzero(~np.isnan(scores))[0])


@dataclass(frozen=True)
class EdgeCount(LowestScore):
    """How far the number of edges is from `wanted`."""

    wanted: int
    refits = False

    def splits(self, source: Source) -> list[Split]:
        return []

    def score(self, source: Source, whole: PathFit, others: list[PathFit]) -> float:
        assert whole.edges is not None
        return abs(len(whole.edges) - self.wanted)


def edge_shares(fits: list[PathFit]) -> "pd.Series[float]":
    """For each pair that any of `fits` has, the share of them that have it."""
    tables = [fit.edges[PAIR] for fit in fits if fit.edges is not None]
    return pd.concat(tables).value_counts(sort=False) / len(tables)


def _rows(ranges: list[tuple[int, int]]) -> Subset:
    kept = np.array([(start, stop) for start, stop in ranges if start < stop], int).reshape(-1, 2)
    return Subset(kept[:, 0], kept[:, 1])
