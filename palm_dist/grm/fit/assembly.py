"""A whole fit of order 3 or 4: the pairwise regressions, the search, and one joint."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from palm_dist.arrays import Array
from palm_dist.grm import sets
from palm_dist.grm.fit.opening import root_fitter
from palm_dist.grm.fit.problem import mean_over_ends, slopes_at_ends
from palm_dist.grm.fit.search import MOST_SCANS, Search
from palm_dist.grm.fit.stabilise import RootSymmetriser
from palm_dist.grm.parameters import RootParameters
from palm_dist.io.store.checkpoint import Checkpoint
from palm_dist.progress import timeline
from palm_dist.sqr.fit.fitter import Fitter
from palm_dist.sqr.fit.inference import refits
from palm_dist.sqr.fit.symmetrise import in_data_units
from palm_dist.sqr.noise.levels import PenaltyRule
from palm_dist.sqr.parameters import EdgeStatistics, upper_pairs
from palm_dist.sqr.solver.state import Solution, TraceEntry

PAIRWISE_PORTION = 0.1  # of the time
NOTEWORTHY_WEAKENING = 0.01


class RootFit(NamedTuple):
    """`rounds` are those of the pairwise regressions, which ended at pass `regressed`."""

    parameters: RootParameters
    regressions: Solution
    joined: Solution
    rounds: list[TraceEntry]
    regressed: int
    notes: list[str]


def fit_roots(
    pairwise: Fitter,
    order: int,
    rule: PenaltyRule,
    alpha: float,
    stabilize: bool,
    checkpoint: Checkpoint,
) -> RootFit:
    table, problem = pairwise.preparation, pairwise.problem
    with timeline.stage(PAIRWISE_PORTION):
        fitter = root_fitter(pairwise, order)
        penalty = rule.at(alpha, problem.margins, table.levels)
        nodes, rounds = pairwise.regress(penalty, pairwise.edgeless)
        regressed = pairwise.passes.count
        works = pairwise.independent(nodes), refits(pairwise, [nodes], [slice(1)])
        independent, [refit] = pairwise.run("refit", *works)
    search = Search.begin(fitter, nodes)
    with timeline.stage(0.8):
        search.run(order, None if rule.by_pair else alpha, checkpoint)
    average, errors, codes = search.averaged(), search.standard_errors(), search.support
    model = RootSymmetriser(fitter, average, np.full(len(average.node_terms), np.inf))
    if problem.family.may_run_away:
        model.hold_near_data(stabilize)
    else:
        model.make_normalisable()
    pairwise.passes.verify()

    graph = sp.csr_array(abs(nodes.slopes) + abs(nodes.slopes.T))
    edges = _pair_codes(graph)
    tested = np.append(edges, search.tried)
    p_values = np.append(refit.of_edges(graph, table.levels, False).p_value, search.p_values)
    spreads = np.sqrt(search.solution.variance)
    units = np.append(spreads, 1.0)[sets.decode(codes)].prod(axis=1)
    statistics = np.array(
        [
            units * mean_over_ends(codes, slopes_at_ends(average.slopes, codes)),
            units * errors,
            sets.lookup(np.sort(tested), p_values[np.argsort(tested)], codes, 1.0),
        ]
    )
    joint = model.joint
    of_edges, of_sets = (
        EdgeStatistics(*statistics[:, np.searchsorted(codes, part)])
        for part in (_pair_codes(joint.coupling), joint.codes)
    )
    total = np.abs(average.slopes.data).sum()
    kept = float(np.abs(model.solution.slopes.data).sum() / total) if total else 1.0
    parameters = RootParameters(
        pairwise.passes.source.axes[1],
        joint,
        in_data_units(problem, nodes),
        in_data_units(problem, independent),
        problem.margins.std * spreads,
        alpha,
        kept,
        model.runaway,
        problem.margins.largest_total,
        of_edges,
        table.levels.effective_samples,
        table.adjustment,
        table.depths,
        set_statistics=of_sets,
    )
    notes = [
        f"The last of {MOST_SCANS} scans still found sets of {size} columns, so weaker ones remain."
        for size in search.unfinished
    ]
    if kept < 1 - NOTEWORTHY_WEAKENING:
        notes.append(
            f"To make a sound distribution, the joint keeps {kept:.0%} of the regressions' "
            "weights. The strengths are not affected."
        )
    return RootFit(parameters, search.solution, model.solution, rounds, regressed, notes)


def _pair_codes(matrix: sp.csr_array) -> Array:
    return sets.encode(np.column_stack(upper_pairs(matrix)[:2]))
