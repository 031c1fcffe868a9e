"""Open a fit in any family. The copula's is the Gaussian fit of scores that pilot fits refine."""

from dataclasses import replace
from functools import partial

import numpy as np
import scipy.sparse as sp

from palm_dist.arrays import Array
from palm_dist.engine.finite import is_in_range
from palm_dist.engine.passes import Passes
from palm_dist.engine.slabs import Slab
from palm_dist.errors import InputError
from palm_dist.io.store.checkpoint import Checkpoint
from palm_dist.penalties import L1
from palm_dist.progress import timeline
from palm_dist.progress.events import Event, emit
from palm_dist.sqr.copula.cells import COPULA, Cells
from palm_dist.sqr.copula.choice import choose_family
from palm_dist.sqr.copula.correlations import ScoreMoments
from palm_dist.sqr.copula.joint import CopulaRefit
from palm_dist.sqr.copula.latent import LatentTable, Pilot
from palm_dist.sqr.copula.tally import Tally, tally_of
from palm_dist.sqr.distribution.joint import Joint
from palm_dist.sqr.drivers.adjustment import Adjustment, KnownCycles
from palm_dist.sqr.drivers.survey import survey
from palm_dist.sqr.families import FAMILIES
from palm_dist.sqr.fit.fitter import Fitter, Origin
from palm_dist.sqr.fit.inference import refits
from palm_dist.sqr.fit.preparation import NOTEWORTHY, Preparation, adjusted, learn_drivers
from palm_dist.sqr.fit.symmetrise import in_data_units
from palm_dist.sqr.gaps import require_allowed
from palm_dist.sqr.noise.levels import Levels, PenaltyRule
from palm_dist.sqr.noise.measure import Noise
from palm_dist.sqr.parameters import upper_pairs
from palm_dist.sqr.refit.moments import root_moments
from palm_dist.sqr.refit.pending import Refit
from palm_dist.sqr.refit.stochastic import is_too_wide
from palm_dist.sqr.schedule.task_graph import PassBudget
from palm_dist.sqr.solver.problem import Regressions, SolverCoroutine
from palm_dist.sqr.solver.prox_newton import NodeSolver
from palm_dist.sqr.solver.state import Solution, SolverState

GAUSSIAN = FAMILIES["gaussian"]
ROUNDS = 3  # a fourth changed neither the ranking of edges nor their strengths
PILOT_TOL = 0.05  # of α: a pilot only has to find the graph
LEAST_PASSES = 5  # the cells, the drivers, their effects, the scores' margins, the edges' moments
# Counts thin out towards their largest value, and answers on a scale do not. If this share of the
# columns have this share of their values at the top, the table has no depth.
SCALE_COLUMNS, SCALE_TOP = 0.2, 0.05


def open_fitter(
    name: str,
    depth: bool | str,
    tol: float,
    max_rounds: int,
    budget: PassBudget,
    checkpoint: Checkpoint,
    cycles: KnownCycles,
) -> Fitter:
    """For the family of that name, which may be "auto" or "copula"."""
    notes: tuple[str, ...] = ()
    if name not in FAMILIES:
        cells = _tallied(budget.passes)
        if name == "auto":
            name, reason = choose_family(cells, budget.passes.source)
            notes = (f"Chose the {name} family: {reason}.",)
        if name == COPULA:
            fitter, observed = _latent_fitter(
                budget, cells, depth, cycles, tol, max_rounds, checkpoint
            )
            return replace(fitter, origin=Origin(notes, cells, observed))
    fitter = Fitter.open(budget, FAMILIES[name], depth, cycles, tol, max_rounds, checkpoint)
    return replace(fitter, origin=Origin(notes))


def pending_refit(
    fitter: Fitter, nodes: Solution, joint: Joint, is_wanted: bool, is_default_alpha: bool
) -> Refit | CopulaRefit | None:
    """What a refit of `joint`, made of `nodes`, will need. The copula has no joint without it."""
    graph, (_, cells, observed) = joint.coupling, fitter.origin
    if cells is not None and observed is not None:
        levels = fitter.preparation.levels
        drifts = levels.inflation > NOTEWORTHY or levels.noise.cyclic.size
        if is_default_alpha and drifts and not fitter.budget.is_spent:
            # Columns that only drift together get no edge, but samples should still show them so.
            lenient = replace(levels, noise=Noise.assumed(len(cells)))
            more = abs(_rough_fit(fitter, lenient, nodes).slopes)
            graph = abs(graph) + more + more.T
        return CopulaRefit(ScoreMoments.of(observed, cells, _pairs_of(graph)))
    pairs = _pairs_of(graph)
    if not (is_wanted and pairs.size) or fitter.budget.is_spent or is_too_wide(joint):
        return None
    margins, has_design = fitter.preparation.margins, joint.effects is not None
    return Refit(margins, root_moments(fitter.passes, joint.family, margins, pairs, has_design))


def _pairs_of(graph: sp.csr_array) -> Array:
    return np.array(upper_pairs(graph)[:2], np.int64)


def _tallied(passes: Passes) -> Cells:
    """The columns' cells, from one pass."""
    tally: Tally = passes.reduce("cells", tally_of)
    if not is_in_range(np.append(tally.first, tally.last)).all():
        require_allowed(passes, GAUSSIAN)
    return Cells.of(tally)


def _latent_fitter(
    budget: PassBudget,
    cells: Cells,
    depth: bool | str,
    cycles: KnownCycles,
    tol: float,
    max_rounds: int,
    checkpoint: Checkpoint,
) -> tuple[Fitter, Passes]:
    """The fitter of the refined scores, and the passes over the observations with their design.

    Pilots use the default α, so the scores do not depend on the user's, and a search shares them.
    """
    if budget.limit < LEAST_PASSES:
        raise InputError(f"The copula family needs max_passes to be {LEAST_PASSES} or more.")
    budget = replace(budget, limit=budget.limit - 1)  # the edges' moments take the last
    adjustment = _drivers(budget.passes, cells, depth, cycles)
    observed = adjusted(budget.passes, adjustment)
    table = LatentTable.of(observed, cells, adjustment.width > 0)

    def fitter(table: LatentTable, checkpoint: Checkpoint) -> Fitter:
        scores = replace(budget, passes=observed.derived(table, table.nbytes(observed.source)))
        found = survey(scores.passes, GAUSSIAN)
        margins = found.filled if adjustment.skips_empty and found.filled else found.margins
        preparation = Preparation.measured(scores, GAUSSIAN, adjustment, margins)
        return Fitter.of(scores, preparation, GAUSSIAN, tol, max_rounds, checkpoint)

    rounds = [Pilot.from_snapshot(saved) for saved in checkpoint.load("pilots") or []]
    is_done = bool(rounds) and not rounds[-1].slopes.nnz
    while table.can_move and not is_done and len(rounds) < ROUNDS:
        if observed.count > budget.limit / 2:  # the rest is for the fit itself
            break
        emit(Event("Copula pilot", "round", len(rounds), ROUNDS))
        with timeline.stage(1 / (ROUNDS + 1 - len(rounds))), observed.runner.scope():
            rounds.append(
                _pilot(fitter(replace(table, rounds=tuple(rounds)), Checkpoint(None, {})))
            )
        if not budget.is_spent:
            checkpoint.save("pilots", [found.to_snapshot() for found in rounds])
        is_done = not rounds[-1].slopes.nnz
    used = tuple(found for found in rounds if found.slopes.nnz)
    return fitter(replace(table, rounds=used, is_final=True), checkpoint), observed


def _rough_fit(fitter: Fitter, levels: Levels, start: Solution) -> Solution:
    """The regressions at the default α of these `levels`, just close enough to show the graph."""
    problem = fitter.problem
    penalty = PenaltyRule(L1(), standardize=True, by_pair=True).at(
        levels.alpha, problem.margins, levels
    )
    rough = NodeSolver(replace(problem, tol=PILOT_TOL * levels.alpha), penalty)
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


def _drivers(passes: Passes, cells: Cells, depth: bool | str, cycles: KnownCycles) -> Adjustment:
    """Depth and empty rows show in amounts as they are, and dates in any column's scores."""
    tops = cells.starts[1:] - 1
    is_scale = (
        (cells.shares[tops] > SCALE_TOP) & (cells.counts[tops] > 2) & (cells.shares[tops] < 1)
    )
    if np.isin(np.nan_to_num([cells.first, cells.last]), (0, 1)).all():
        family = FAMILIES["bernoulli"]
    elif (cells.first < 0).any() or (is_scale.mean() >= SCALE_COLUMNS and depth is not True):
        scores = passes.derived(LatentTable.plain(cells, len(passes.source)))
        return learn_drivers(scores, GAUSSIAN, depth is True, cycles, is_curved=True)[0]
    else:
        family = FAMILIES["exponential"]
    if (cells.n_observed < len(passes.source)).any() or np.isnan(cells.first).any():
        medians = np.nan_to_num(cells.first[cells.search(cells.upper, np.zeros(len(cells)))])
        passes = passes.derived(partial(_without_gaps, medians))
    return learn_drivers(passes, family, depth, cycles, is_curved=True)[0]


def _without_gaps(medians: Array, slab: Slab) -> Slab:
    if isinstance(values := slab.values, np.ndarray):
        return slab._replace(values=np.where(np.isnan(values), medians, values))
    data = np.where(np.isnan(values.data), medians[values.indices], values.data)
    return slab._replace(values=sp.csr_array((data, values.indices, values.indptr), values.shape))
