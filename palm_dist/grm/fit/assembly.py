"""A whole fit of order 3 or 4: the pairwise regressions, the search, and one joint."""

import math

import numpy as np
import scipy.sparse as sp

from palm_dist.arrays import Array
from palm_dist.grm import sets
from palm_dist.grm.fit.opening import root_fitter
from palm_dist.grm.fit.search import MOST_SCANS, Search
from palm_dist.grm.fit.stabilise import RootSymmetriser
from palm_dist.grm.parameters import RootParameters
from palm_dist.progress import timeline
from palm_dist.sqr.fit import diagnostics
from palm_dist.sqr.fit.fitter import POISSON_VARIANCE
from palm_dist.sqr.fit.inference import refits
from palm_dist.sqr.fit.pipeline import PreparedTable, TableResult, TableSettings
from palm_dist.sqr.fit.stability import in_data_units
from palm_dist.sqr.parameters import EdgeStatistics, unshrunk, upper_pairs
from palm_dist.sqr.schedule.snapshots import warm_start

PAIRWISE_PORTION = 0.1  # of the time


def fit_roots(prepared: PreparedTable, settings: TableSettings, order: int) -> TableResult:
    pairwise, rule, alpha = prepared.fitter, prepared.rule(settings), prepared.alpha(settings)
    table, problem, passes = pairwise.preparation, pairwise.problem, pairwise.passes
    pairwise.budget.allow(settings.max_passes)
    with timeline.stage(PAIRWISE_PORTION):
        fitter = root_fitter(pairwise, order)
        penalty = rule.at(alpha, problem.margins, table.levels)
        nodes, rounds = pairwise.regress(
            penalty, warm_start(passes.checkpoint, problem, pairwise.edgeless)
        )
        regressed = pairwise.passes.count
        [[refit]] = pairwise.run("refit", refits(pairwise, [nodes], [slice(1)]))
    search = Search.begin(fitter, nodes)
    with timeline.stage(0.8):
        search.run(order, None if rule.by_pair else alpha, passes.checkpoint)
    average, errors = search.averaged(), search.standard_errors(search.support)
    model = RootSymmetriser(
        fitter, average, np.full(len(average.node_terms), np.inf), adjustment=prepared.adjustment
    )
    model.stabilise(bool(settings.stabilize))
    pairwise.passes.verify()

    graph = sp.csr_array(abs(nodes.slopes) + abs(nodes.slopes.T))
    pair_p_values = refit.of_edges(graph, table.levels, is_normal=False).p_value
    statistics = _statistics(search, errors, _pair_codes(graph), pair_p_values)
    joint, total = model.joint, np.abs(average.slopes.data).sum()
    of_edges, of_sets = (
        EdgeStatistics(*statistics[:, np.searchsorted(search.support, codes)])
        for codes in (_pair_codes(joint.coupling), joint.codes)
    )
    regressions = in_data_units(problem, nodes)
    conditional_std = problem.margins.std * np.sqrt(search.solution.variance)
    parameters = RootParameters(
        pairwise.passes.source.axes[1],
        joint,
        regressions=regressions,
        independent=in_data_units(problem, pairwise.edgeless),
        conditional_std=conditional_std,
        alpha=alpha,
        shrinkage=float(np.abs(model.solution.slopes.data).sum() / total) if total else 1.0,
        runaway=model.runaway,
        largest_total=problem.margins.largest_total,
        statistics=unshrunk(
            of_edges,
            joint.coupling,
            regressions.coupling,
            conditional_std,
            table.levels.noise.cyclic,
        ),
        effective_samples=table.levels.effective_samples,
        adjustment=prepared.adjustment,
        depths=table.depths,
        set_statistics=of_sets,
    )
    ends, notes = (search.solution, model.solution), prepared.notes(settings)
    converged = diagnostics.check_convergence(passes, *ends, problem)
    history = diagnostics.history(*ends, rounds, regressed, passes.count)
    return TableResult(
        parameters, history, converged, passes.count, notes + _notes(search, parameters)
    )


def _statistics(search: Search, errors: Array, pairs: Array, pair_p_values: Array) -> Array:
    """The `EdgeStatistics` of the search's support, (3, m), in the conditional units."""
    problem, codes = search.fitter.problem, search.support
    # Counts that their neighbours fix exactly have no variance left, and so no unit.
    least = problem.family.discrete * np.minimum(POISSON_VARIANCE / problem.margins.std**2, 1) / 4
    spreads = np.sqrt(np.maximum(search.solution.variance, least))
    errors = errors * np.sqrt(search.fitter.preparation.levels.inflation)
    units = np.append(spreads, 1.0)[sets.decode(codes)].prod(axis=1)
    tested, first = np.unique(np.append(pairs, search.tried), return_index=True)
    p_values = sets.lookup(tested, np.append(pair_p_values, search.p_values)[first], codes, 1.0)
    return np.array([units * search.mean_slopes(codes), units * errors, p_values])


def _notes(search: Search, fitted: RootParameters) -> list[str]:
    notes = [
        f"The last of {MOST_SCANS} scans still found sets of {size} columns, so weaker ones remain."
        for size in search.unfinished
    ]
    if not len(fitted.joint.codes) and search.solution.converged.all():
        count = math.comb(fitted.axis.size, 3)
        notes.append(f"None of the {count:,} triples shows more than its pairs and chance explain.")
    if round(fitted.shrinkage, 2) < 1:
        notes.append(
            f"To make a sound distribution, the joint keeps {fitted.shrinkage:.0%} of the "
            "regressions' weights. The strengths are not affected."
        )
    return notes


def _pair_codes(matrix: sp.csr_array) -> Array:
    return sets.encode(np.column_stack(upper_pairs(matrix)[:2]))
