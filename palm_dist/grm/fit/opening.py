"""From a table that is ready for the pairwise fit to one ready for the scan, or a refusal."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from palm_dist.engine.slabs import Slab
from palm_dist.engine.sums import add, combine_present, pairwise_sum
from palm_dist.errors import InputError
from palm_dist.grm import sets
from palm_dist.grm.distribution.quadrature import nth_root
from palm_dist.grm.fit import design  # noqa: F401 (registers the layout)
from palm_dist.grm.fit.problem import RootProblem
from palm_dist.io.source import Source
from palm_dist.io.store.checkpoint import Checkpoint
from palm_dist.sqr.fit.fitter import Fitter
from palm_dist.sqr.schedule.choice import choose_graph
from palm_dist.sqr.table.margins import Margins
from palm_dist.sqr.table.rows import Rows
from palm_dist.sqr.table.tiles import nonzeros_by_row

MOST_COLUMNS = 5000  # each node holds sums for all pairs, which then take 100 MB
MOST_PRODUCTS = 2e13  # dense ones in a scan: about half an hour of one core
FARTHEST = 1000  # σ from zero to the mean of z; the quadrature's grid grows with it
SPARSE_COST = 12  # of a sparse product, in dense ones
ENTRY_BYTES = 64  # in the matrix of pairs, while it is being built
CENTRING_ENTRIES = 3  # for each pair


def require_narrow(name: str, p: int) -> None:
    if p > MOST_COLUMNS:
        raise InputError(
            f"{name} has {p:,} columns, and so {math.comb(p, 3):,} triples, but the scan takes "
            f"{MOST_COLUMNS:,} columns at most. Keep the commonest ones, or fit order 2."
        )


def root_fitter(pairwise: Fitter, order: int) -> Fitter:
    """With the higher roots' margins, from one pass. It refuses a scan that is too large."""
    problem, passes = pairwise.problem, pairwise.passes
    _require_spread(passes.source, problem.margins)
    [(*margins, meetings)] = passes.reduce(
        "roots", _margins, order, combine=partial(combine_present, add)
    )
    n, p = problem.margins.n_rows, len(problem.margins.mean)
    entries, dense = meetings + CENTRING_ENTRIES * math.comb(p, 2), n * math.comb(p, 2)
    is_sparse = SPARSE_COST * entries < dense
    if (products := p * float(min(SPARSE_COST * entries, dense))) > MOST_PRODUCTS:
        raise InputError(
            f"{passes.source.name} is too dense or too long to scan: its {math.comb(p, 3):,} "
            f"triples over {n:,} rows, {problem.margins.density:.0%} non-zero, take {products:.2g} "
            f"products, and the limit is {MOST_PRODUCTS:.0g}. That falls with the cube of the "
            "number of columns. Keep fewer, or fit order 2."
        )
    passes.runner.require_memory(
        (CENTRING_ENTRIES if is_sparse else 1) * ENTRY_BYTES * math.comb(p, 2),
        f"A scan of the {math.comb(p, 3):,} triples of {p:,} columns",
        "Drop columns, or use larger workers.",
    )
    unexplained = problem.margins.std / margins[1].std
    rooted = RootProblem(
        *(problem.family, problem.margins, problem.tol, problem.max_rounds, problem.loadings),
        mean=np.array([root.mean for root in margins]),
        std=np.array([root.std * unexplained for root in margins]),
        skewness=np.array([root.cubes / n * root.inverse_std**3 for root in margins]),
        scan_bytes=ENTRY_BYTES * float(entries) if is_sparse else None,
    )
    edgeless = replace(
        pairwise.edgeless,
        node_terms=np.pad(pairwise.edgeless.node_terms, ((0, 0), (0, order - 2))),
        slopes=sp.csr_array((p, sets.N_CODES)),
    )
    # The rounds of the search have snapshots of their own, far smaller than a scan's passes.
    graph = choose_graph(pairwise.budget, rooted, Checkpoint())
    return replace(pairwise, problem=rooted, edgeless=edgeless, graph=graph)


def _require_spread(source: Source, margins: Margins) -> None:
    if len(flat := np.flatnonzero(margins.mean * margins.inverse_std > FARTHEST)):
        raise InputError(
            f"In {source.name}, {len(flat):,} column(s), such as "
            f"{source.axes[1].describe(int(flat[0]))}, vary by less than {2 / FARTHEST:.1%} of "
            "their mean, so their roots cannot be told apart. Subtract a baseline, or fit order 2."
        )


def _margins(slab: Slab, order: int) -> list[Any]:
    """Each root's margins, and how often two columns occur in one row; None without rows."""

    def summed(rows: Rows) -> list[Any]:
        counts = nonzeros_by_row(rows.values)
        margins = [Margins.of(nth_root(rows.values, j)) for j in range(1, order + 1)]
        return [*margins, (counts * (counts - 1.0) / 2).sum()]

    parts = [summed(tile) for tile in Rows.fitted(slab).tiles()]
    return [pairwise_sum(add, parts) if parts else None]
