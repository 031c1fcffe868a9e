"""Exact collinearity: a column that is a copy, a total or another linear function of others."""

from collections.abc import Iterator

import numpy as np
import scipy.sparse as sp

from palm_dist.arrays import Array
from palm_dist.engine.passes import Passes
from palm_dist.engine.slabs import Slab
from palm_dist.io.options import listing
from palm_dist.sqr.table.tiles import as_dense

# The probe's cost: it is read only if a variance inflation factor is this high, and is this large.
SUSPECT_INFLATION, MOST_SUSPECTS, PROBED_ROWS = 5, 32, 2048
ROUNDING = 1e-5  # of a column's standard deviation: what single precision leaves of a sum


def redundancy_notes(passes: Passes, graph: sp.csr_array, unexplained: Array) -> Iterator[str]:
    """A line for each column that its neighbours in `graph` determine. Of a set, the last is named.

    `unexplained` (p,) is the share of each column's variance that its regression leaves. A fit
    stops short of 0, which lies at infinity, so only the rows themselves can tell.
    """
    suspects = np.flatnonzero((unexplained < 1 / SUSPECT_INFLATION) & (np.diff(graph.indptr) > 0))
    suspects = suspects[np.argsort(unexplained[suspects], kind="stable")[:MOST_SUSPECTS]]
    if not len(suspects):
        return
    source, columns = passes.source, np.union1d(suspects, graph[suspects].indices)
    probe = Passes(source.select(0, min(len(source), PROBED_ROWS)), passes.runner)
    rows = np.vstack(probe.map("redundancy", _columns, columns))
    labels, named = source.axes[1].labels_or_positions(), list[int]()
    where = f" in the first {len(rows):,} rows" if len(rows) < len(source) else ""
    for node in np.sort(suspects)[::-1]:
        others = np.setdiff1d(graph[[node]].indices, named)
        terms = others[_terms(rows[:, np.searchsorted(columns, [node, *others])])]
        if len(terms):
            named.append(node)
            yield (
                f"Column {source.axes[1].describe(int(node))} is redundant: it is a linear "
                f"function of {listing(labels[terms].tolist())}{where}. Their edges show that and "
                "hide others, so leave it out with --drop (drop=)."
            )


def _columns(slab: Slab, columns: Array) -> Array:
    return np.asarray(as_dense(slab.values[:, columns]), np.float64)


def _terms(table: Array) -> Array:
    """Which of the later columns make up the first one exactly; none, if they cannot."""
    table, none = table[~np.isnan(table).any(axis=1)], np.zeros(table.shape[1] - 1, bool)
    if len(table) <= table.shape[1]:  # so few rows are fitted exactly by anything
        return none
    table = table - table.mean(axis=0)
    norms = np.linalg.norm(table, axis=0)
    y, X = np.split(table / np.where(norms > 0, norms, 1.0), [1], axis=1)
    slopes = np.linalg.pinv(X.T @ X, hermitian=True) @ (X.T @ y)
    return np.abs(slopes[:, 0]) > ROUNDING if np.linalg.norm(y - X @ slopes) < ROUNDING else none
