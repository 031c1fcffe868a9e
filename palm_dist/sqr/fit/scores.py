"""The copula's stage of a fit: latent scores for the Gaussian family, refined by pilot fits."""

from dataclasses import replace
from functools import partial

import numpy as np
import scipy.sparse as sp

from palm_dist.engine.passes import Passes
from palm_dist.io.store.checkpoint import Checkpoint
from palm_dist.nuisance.probe import spread_positions
from palm_dist.penalties import L1
from palm_dist.progress import timeline
from palm_dist.progress.events import Event, emit
from palm_dist.sqr.adjustment.design import Adjustment
from palm_dist.sqr.copula.cells import Cells
from palm_dist.sqr.copula.latent import LatentTable
from palm_dist.sqr.copula.refinement import Pilot
from palm_dist.sqr.families import FAMILIES
from palm_dist.sqr.fit.fitter import Fitter
from palm_dist.sqr.fit.inference import refits
from palm_dist.sqr.fit.preparation import NOTEWORTHY, Preparation
from palm_dist.sqr.fit.stability import in_data_units
from palm_dist.sqr.noise.measure import Noise, Peaks
from palm_dist.sqr.noise.thresholds import PenaltyRule, Thresholds
from palm_dist.sqr.solver.problem import Problem, Regressions, SolverCoroutine
from palm_dist.sqr.solver.prox_newton import NodeSolver
from palm_dist.sqr.solver.state import Solution, SolverState

GAUSSIAN = FAMILIES["gaussian"]
ROUNDS = 3  # a fourth changed neither the ranking of edges nor their strengths
PILOT_TOL = 0.05  # of α: a pilot only has to find the graph
PILOT_SHARE, PILOT_ROWS = 1 / 8, (2**14, 2**18)  # of the rows, and the range of that number


def latent_scores(
    observed: Passes, cells: Cells, adjustment: Adjustment, peaks: Peaks | None
) -> Passes:
    """Passes over the refined scores.

    Pilots use the default α, so the scores depend on no setting of the solver's.
    """

    def scored(rows: Passes, table: LatentTable) -> Passes:
        return rows.derived(table, table.nbytes(rows.source), is_costly=True)

    def pilot_of(table: LatentTable) -> Pilot:
        scores = scored(sample, table).saving_to(Checkpoint())
        in_time = peaks if sample is observed else None
        preparation = Preparation.of(scores, GAUSSIAN, adjustment, None, in_time)
        tol = PILOT_TOL * preparation.levels.alpha
        return _pilot(Fitter.of(scores, preparation, GAUSSIAN, tol))

    n = len(observed.source)
    positions = spread_positions(n, int(np.clip(n * PILOT_SHARE, *PILOT_ROWS)))
    is_whole = len(positions) == n or not LatentTable.plain(cells, n).can_move
    sample = observed if is_whole else observed.sampled(positions)
    first = partial(LatentTable.of, sample, cells, n, adjustment.width)
    table = observed.cached("scores", LatentTable, first)
    for number in range(ROUNDS * table.can_move):
        emit(Event("Copula pilot", "round", number, ROUNDS))
        with timeline.stage(1 / (ROUNDS + 1 - number)), observed.runner.scope():
            pilot = observed.cached(f"pilot-{number}", Pilot, partial(pilot_of, table))
        if not pilot.slopes.nnz:
            break
        table = replace(table, rounds=(*table.rounds, pilot))
    return scored(observed, table)


def graph_for_samples(fitter: Fitter, nodes: Solution, graph: sp.csr_array) -> sp.csr_array:
    """Columns that only drift together get no edge, but samples should still show them so."""
    if (levels := fitter.preparation.levels).inflation <= NOTEWORTHY:
        return graph
    lenient = replace(levels, noise=Noise.assumed(graph.shape[0]))
    more = abs(_rough_fit(fitter, lenient, nodes).slopes)
    return sp.csr_array(abs(graph) + more + more.T)


def _rough_fit(fitter: Fitter, levels: Thresholds, start: Solution) -> Solution:
    """The regressions at the default α of these `levels`, just close enough to show the graph."""
    problem = fitter.problem
    penalty = PenaltyRule(L1(), standardize=True, by_pair=True).at(
        levels.alpha, problem.margins, levels
    )
    rough = NodeSolver(
        replace(problem, tol=PILOT_TOL * levels.alpha, max_rounds=Problem.max_rounds), penalty
    )
    blocks = fitter.graph.blocks(np.flatnonzero(problem.margins.varies))
    jobs = [partial(_solve_with, rough, start.block(nodes)) for nodes in blocks]
    return start.updated(fitter.graph.run("pilot", jobs))


def _solve_with(
    rough: NodeSolver, block: Regressions, _: NodeSolver
) -> SolverCoroutine[SolverState]:
    return (yield from rough.solve(block)).polished


def _pilot(fitter: Fitter) -> Pilot:
    """The regressions on the default graph, without their penalty."""
    problem, nodes = fitter.problem, _rough_fit(fitter, fitter.preparation.levels, fitter.edgeless)
    [[refit]] = fitter.run("refit", refits(fitter, [nodes], [slice(1)], with_statistics=False))
    regressions = in_data_units(problem, refit.solution)
    variances = -0.5 / regressions.diagonal
    slopes = sp.csr_array(sp.diags_array(variances) @ regressions.coupling)
    return Pilot(slopes, np.maximum(problem.margins.std**2 - variances, 0) * regressions.linked)
