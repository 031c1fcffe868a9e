"""Default fits to the second battery: false edges on its nulls, and MCC on its known graphs."""

import warnings

import numpy as np

from benchmarks.battery import tables, untuned
from benchmarks.harness import case, report
from palm_dist import SylvesterGraphicalModel
from tests.oracles.sylvester import matthews

SEEDS = 6


def report_means(group, **measures):
    with warnings.catch_warnings(action="ignore"):
        for name, draw in group.items():
            draws = [draw(seed) for seed in range(SEEDS)]
            report(name, **{key: np.mean(list(map(f, draws))) for key, f in measures.items()})


@case
def table_nulls(scratch):
    report_means(untuned.TABLE_NULLS, false_edges=lambda table: len(table.fit().edges()))


@case
def table_graphs(scratch):
    report_means(untuned.TABLE_GRAPHS, mcc=lambda t: tables.mcc(tables.pairs(t.fit()), t))


@case
def tensor_nulls(scratch):
    fit = SylvesterGraphicalModel().fit
    report_means(untuned.TENSOR_NULLS, false_edges=lambda X: len(fit(X).edges()))


@case
def tensor_graphs(scratch):
    fit = SylvesterGraphicalModel().fit
    report_means(untuned.TENSOR_GRAPHS, mcc=lambda known: matthews(fit(known[0]).psi_, known[1]))
