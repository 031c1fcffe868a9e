"""The data's statistics beside those of a model's samples."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
import scipy.stats

from palm_dist.arrays import Array
from palm_dist.engine.passes import Passes
from palm_dist.engine.slabs import Slab

LEVEL = 0.9  # of the intervals whose coverage is checked
STRONGEST_PAIRS = 50
MOST_VALUES = 2**23  # of the data, or of samples, that are held at once: 64 MiB
LEAST_SAMPLES, MOST_SAMPLES = 500, 20_000
MOST_PAIRED = 2000  # variables among which the strongest pairs are sought
MEAN_WITHIN = 0.1


def affordable(size: int) -> int:
    """How many samples of `size` values to check with."""
    return min(max(MOST_VALUES // size, LEAST_SAMPLES), MOST_SAMPLES)


def checked_rows(passes: Passes) -> Slab:
    """All the samples as dense floats or, if they are too many, evenly spaced ones."""
    n, *shape = passes.source.shape
    parts = passes.map("check", _spaced, n, min(n, affordable(math.prod(shape))))
    aligned = {name: np.concatenate([p.aligned[name] for p in parts]) for name in parts[0].aligned}
    return Slab(0, 0, np.concatenate([part.values for part in parts]), aligned)


def comparison(
    data: Array, draws: Array, labels: Sequence[Any] | Array, covered: Array | None = None
) -> pd.DataFrame:
    """The table that `check` returns.

    Parameters
    ----------
    data, draws : (n, p) and (m, p)
        Gaps in `data` are passed over.
    covered : (p,)
        The share of each variable's values that lay within the model's `LEVEL` interval.
    """
    seen = np.flatnonzero(~np.isnan(data).all(axis=0) & ~np.isnan(draws).all(axis=0))
    names = pd.Index(labels, dtype=object, tupleize_cols=False).to_numpy()[seen]
    data, draws = data[:, seen], draws[:, seen]
    statistics = {
        "mean": [np.nanmean(x, axis=0) for x in (data, draws)],
        "variance": [np.nanvar(x, axis=0) for x in (data, draws)],
        "zeros": [(x == 0).sum(axis=0) / (x == x).sum(axis=0) for x in (data, draws)],
    }
    if covered is not None:
        statistics["coverage"] = [covered[seen], np.full(len(seen), LEVEL)]
    parts = [_rows(name, names, None, *values) for name, values in statistics.items()]
    one, other, theirs = _strongest_pairs(data)
    ours = np.einsum("ij,ij->j", _unit_ranks(draws[:, one]), _unit_ranks(draws[:, other]))
    parts.insert(3, _rows("correlation", names[one], names[other], theirs, ours))
    return pd.concat([part for part in parts if len(part)] or parts[:1], ignore_index=True)


def agreement(table: pd.DataFrame) -> dict[str, float]:
    """One figure for each statistic of a `comparison` but the variance; see `verdict`."""
    figures = {}
    for name, part in table.groupby("statistic", sort=False):
        data, model = part["data"].to_numpy(), part["model"].to_numpy()
        if name == "mean":
            # A mean that lies near zero is held against the spread.
            spread = np.sqrt(table.loc[table["statistic"] == "variance", "data"].to_numpy())
            is_signed = (data < 0).any()
            scale = np.maximum(np.abs(data), is_signed * spread)
            figures["mean"] = np.mean(np.abs(model - data) <= MEAN_WITHIN * scale)
        elif name == "zeros":
            figures["zeros"] = np.mean(model - data)
        elif name == "correlation":
            figures["correlation"] = np.sign(data) @ model / np.abs(data).sum()
        elif name == "coverage":
            figures["coverage"] = np.mean(data)
    return {name: float(value) for name, value in figures.items()}


def verdict(table: pd.DataFrame) -> list[str]:
    """A `comparison` in a few sentences."""
    sentences = {
        "mean": f"{{:.0%}} of the model's means are within {MEAN_WITHIN:.0%} of the data's.",
        "zeros": "Its share of zeros differs from the data's by {:+.1%} of all values.",
        "correlation": "It keeps {:.0%} of the rank correlation of the data's strongest pairs.",
        "coverage": f"Its {LEVEL:.0%} intervals cover {{:.0%}} of the values.",
    }
    return [sentences[name].format(value) for name, value in agreement(table).items()]


def _spaced(slab: Slab, n: int, wanted: int) -> Slab:
    positions = slab.start + np.arange(slab.values.shape[0])
    rows = np.flatnonzero(positions * wanted % n < wanted)
    values = slab.values[rows].toarray() if sp.issparse(slab.values) else slab.values[rows]
    aligned = {name: array[rows] for name, array in slab.aligned.items()}
    return slab._replace(values=values.astype(np.float64, copy=False), aligned=aligned)


def _rows(
    name: str, variable: Array, other: Array | None, data: Array, model: Array
) -> pd.DataFrame:
    labels = {"variable": variable, "other": np.full(len(data), None) if other is None else other}
    columns = {key: pd.Series(values, dtype=object) for key, values in labels.items()}
    return pd.DataFrame({"statistic": name, **columns, "data": data, "model": model})


def _strongest_pairs(data: Array) -> tuple[Array, Array, Array]:
    """By Spearman's correlation, among the variables with the most non-zero values."""
    chosen = np.sort(np.argsort(-(np.abs(data) > 0).sum(axis=0), kind="stable")[:MOST_PAIRED])
    ranks, present = _unit_ranks(data[:, chosen]), ~np.isnan(data[:, chosen])
    correlations = ranks.T @ ranks
    if not present.all():  # each pair's sums of squares are over the rows that hold both
        squares = (ranks**2).T @ present
        correlations /= np.sqrt(np.maximum(squares * squares.T, 1e-300))
    one, other = np.nonzero(np.triu(correlations, 1))
    top = np.argsort(-np.abs(correlations[one, other]), kind="stable")[:STRONGEST_PAIRS]
    return chosen[one[top]], chosen[other[top]], correlations[one[top], other[top]]


def _unit_ranks(x: Array) -> Array:
    """Ranks, centred and of norm 1 in each column; gaps and constant columns get zeros."""
    ranks = scipy.stats.rankdata(x, axis=0, nan_policy="omit") if x.size else x
    ranks = np.nan_to_num(ranks - ((x == x).sum(axis=0) + 1) / 2)
    return np.asarray(ranks / np.maximum(np.linalg.norm(ranks, axis=0), 1e-300))
