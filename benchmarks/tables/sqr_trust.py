"""How far a table's default graph can be trusted, on the battery of nulls and known graphs."""

import functools
import warnings

import numpy as np

from benchmarks.battery import tables
from benchmarks.harness import Skip, case, report
from palm_dist import AlphaSearch

SEARCHES = {
    "EBIC": AlphaSearch,
    "StARS": functools.partial(AlphaSearch, criterion="stars"),
    "fdr": functools.partial(AlphaSearch, fdr=0.1),
}


def graphs(draw, seeds, **settings):
    """Each seed's table, with the pairs that a fit finds."""
    with warnings.catch_warnings(action="ignore"):
        return [(t, tables.pairs(t.fit(**settings))) for t in map(draw, range(seeds))]


def false_edges(draw, seeds, **settings):
    return float(np.mean([len(found - t.edges) for t, found in graphs(draw, seeds, **settings)]))


@case
def nulls(scratch):
    for group, seeds, most in (
        (tables.WHITE_NOISE, 100, 0.2),
        (tables.SYNTHETIC_NULLS, 10, 2),
        (tables.REAL_NULLS, 4, 5),
    ):
        for name, draw in group.items():
            try:
                report(name, false_edges=false_edges(draw, seeds), at_most=most)
            except Skip as reason:
                report(name, skipped=reason)


@case
def searches_on_nulls(scratch):
    """At most 5 false edges each."""
    for name, draw in (tables.WHITE_NOISE | tables.SYNTHETIC_NULLS).items():
        report(name, **{k: false_edges(draw, 1, search=search) for k, search in SEARCHES.items()})


@case
def power(scratch):
    for name, draw in (tables.CHAINS | tables.DENSE_GRAPHS | tables.CONFOUNDED_GRAPHS).items():
        fits = graphs(draw, 10)
        report(name, MCC=float(np.mean([tables.mcc(found, t) for t, found in fits])))


@case
def false_discoveries(scratch):
    """At fdr=0.1: a false share of at most 0.15, and more true edges than the default."""
    for name, draw in (tables.CHAINS | tables.CONFOUNDED_GRAPHS).items():
        default, found = graphs(draw, 6), graphs(draw, 6, search=SEARCHES["fdr"])
        report(
            name,
            false_share=float(np.mean([len(f - t.edges) / max(len(f), 1) for t, f in found])),
            true_edges=float(np.mean([len(f & t.edges) for t, f in found])),
            by_default=float(np.mean([len(f & t.edges) for t, f in default])),
        )


@case
def coverage(scratch):
    """Of strength ± 1.645 stderr, which should be 0.85 to 0.95. A ring's edges are all alike."""
    for name, draw in tables.CLEAR_RINGS.items():
        truth = draw(30_000)(99).fit(penalty="mcp").edges().head(30).strength.mean()
        edges = [draw(3000)(seed).fit().edges().head(30) for seed in range(8)]
        covered = [abs(e.strength - truth) < 1.645 * e.stderr for e in edges]
        report(name, coverage=float(np.mean(np.concatenate(covered))), strength=float(truth))
    tides = [tables.ring_in_a_tide(np.random.default_rng(seed)).fit().edges() for seed in range(8)]
    covered = [abs(e.strength - 0.35) < 1.645 * e.stderr for e in tides]
    report("in a cycle that has no dates", coverage=float(np.mean(np.concatenate(covered))))
