"""The fit of a table, stage by stage."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from palm_dist.engine.passes import Passes
from palm_dist.engine.runner import Runner
from palm_dist.io.source import Source
from palm_dist.io.store.checkpoint import Checkpoint
from palm_dist.model.settings import noise_multiple
from palm_dist.penalties import PENALTIES
from palm_dist.sqr.adjustment.design import Adjustment
from palm_dist.sqr.copula.cells import COPULA
from palm_dist.sqr.copula.correlations import ScoreMoments
from palm_dist.sqr.copula.joint import CopulaRefit
from palm_dist.sqr.distribution.joint import Joint
from palm_dist.sqr.families import FAMILIES
from palm_dist.sqr.fit import diagnostics
from palm_dist.sqr.fit.design import choose_design, clock_of, remaining_peaks
from palm_dist.sqr.fit.fitter import Fitter
from palm_dist.sqr.fit.inference import refits
from palm_dist.sqr.fit.preparation import Preparation
from palm_dist.sqr.fit.redundancy import redundancy_notes
from palm_dist.sqr.fit.scores import GAUSSIAN, graph_for_samples, latent_scores
from palm_dist.sqr.fit.stability import Remedy, averaged, in_data_units, symmetrise
from palm_dist.sqr.fit.summary import Summary, summarise
from palm_dist.sqr.noise.thresholds import PenaltyRule
from palm_dist.sqr.parameters import Parameters, unshrunk, upper_pairs
from palm_dist.sqr.refit.moments import root_moments
from palm_dist.sqr.refit.pending import Refit
from palm_dist.sqr.refit.stochastic import MOST_LINKED, is_too_wide
from palm_dist.sqr.solver.state import Solution

BYTES_PER_COLUMN = 4000  # the least that a task needs: a tile of rows, and a block's gradients


@dataclass(frozen=True)
class TableSettings:
    """Those of `SquareRootGraphicalModel`, and the names of the covariates."""

    family: str
    alpha: Any
    cycles: Any
    depth: bool | str
    penalty: str
    stabilize: bool | str
    tol: float
    max_passes: int
    covariates: list[str]
    standardize: bool = True
    refit: bool = True

    @property
    def remedy(self) -> Remedy:
        """The edges of an α that the user chose are shrunk only on request."""
        if self.stabilize == "auto" and noise_multiple(self.alpha) is None:
            return "diagonal"
        return "any" if self.stabilize else "none"


class PreparedTable(NamedTuple):
    """The stages up to the noise, which a search shares. `observed` are the rows as given."""

    summary: Summary
    adjustment: Adjustment
    observed: Passes
    fitter: Fitter

    def rule(self, settings: TableSettings) -> PenaltyRule:
        shape = PENALTIES[penalty_name(settings.penalty, self.summary.family)]
        return PenaltyRule(shape, settings.standardize, noise_multiple(settings.alpha) is not None)

    def alpha(self, settings: TableSettings) -> float:
        if (multiple := noise_multiple(settings.alpha)) is None:
            return float(settings.alpha)
        return multiple * self.rule(settings).noise_alpha(self.fitter.preparation.levels)

    def notes(self, settings: TableSettings) -> list[str]:
        family, reason, n_rows = self.summary.family, self.summary.reason, len(self.observed.source)
        chosen = [f"Chose the {family} family: {reason}."] if reason else []
        return chosen + self.fitter.preparation.notes(self.adjustment, n_rows, settings.covariates)


class TableResult(NamedTuple):
    parameters: Parameters
    history: pd.DataFrame
    converged: bool
    n_passes: int
    notes: list[str]


def prepare_table(
    source: Source, runner: Runner, checkpoint: Checkpoint, settings: TableSettings
) -> PreparedTable:
    """Summarise the table, choose its design, find the copula's scores, and measure the noise."""
    p, clock = source.shape[1], clock_of(source.axes[0])
    runner.require_memory(
        BYTES_PER_COLUMN * p, f"A fit to {p:,} columns", "Drop columns, or use larger workers."
    )
    dated = source.aligning(time=clock.times if clock.calendar else None)
    passes = Passes(dated, runner, checkpoint=checkpoint)

    summary = summarise(passes, settings.family, settings.depth, clock.times)
    adjustment = choose_design(passes, summary, clock, settings.cycles, settings.depth)
    observed, peaks = (
        adjustment.training_passes(passes),
        remaining_peaks(summary, clock, adjustment),
    )
    if summary.cells is None:
        family, fitted, margins = FAMILIES[summary.family], observed, summary.margins
    else:
        family, margins = GAUSSIAN, None
        fitted = latent_scores(observed, summary.cells, adjustment, peaks)
    noise = partial(Preparation.of, fitted, family, adjustment, margins, peaks)
    preparation = fitted.cached("noise", Preparation, noise)

    diagnostics.warn_if_too_spread(family, preparation.residual_margins)
    fitter = Fitter.of(fitted, preparation, family, settings.tol, settings.max_passes)
    return PreparedTable(summary, adjustment, observed, fitter)


def fit_table(table: PreparedTable, settings: TableSettings, start: Solution) -> TableResult:
    """Regress each column on the rest, test the edges, and join the regressions into one model."""
    fitter, alpha, rule = table.fitter, table.alpha(settings), table.rule(settings)
    problem, preparation, passes = fitter.problem, fitter.preparation, fitter.passes
    fitter.budget.allow(settings.max_passes)

    nodes, rounds = fitter.regress(rule.at(alpha, problem.margins, preparation.levels), start)
    regressed = passes.count
    works = averaged(fitter, nodes), refits(fitter, [nodes], [slice(1)])
    average, [refit] = fitter.run("refit", *works)
    joined = symmetrise(fitter, average, fitter.edgeless, settings.remedy)
    passes.verify()
    fitter.budget.allow(math.inf)

    joint, regressions = joined.joint, in_data_units(problem, nodes)
    pending = _pending_refit(table, nodes, joint, settings)
    statistics = refit.of_edges(joint.coupling, preparation.levels, problem.family.signed)
    conditional_std = problem.margins.std * np.sqrt(average.variance)
    parameters = Parameters(
        axis=passes.source.axes[1],
        joint=joint,
        regressions=regressions,
        independent=in_data_units(problem, fitter.edgeless),
        conditional_std=conditional_std,
        alpha=alpha,
        shrinkage=joined.shrinkage,
        runaway=joined.runaway if pending is None else joined.runaway[:0],
        largest_total=problem.margins.largest_total,
        statistics=unshrunk(
            statistics,
            joint.coupling,
            regressions.coupling,
            conditional_std,
            preparation.levels.noise.cyclic,
        ),
        effective_samples=preparation.levels.effective_samples,
        adjustment=table.adjustment,
        depths=preparation.depths,
        refit=pending,
        cells=table.summary.cells,
    )
    if not parameters.has_exact_draws:
        diagnostics.warn_if_weakened(nodes, joined.solution)
    converged = diagnostics.check_convergence(passes, nodes, joined.solution, problem)
    notes = [
        *table.notes(settings),
        *redundancy_notes(passes, joint.coupling, refit.solution.variance),
    ]
    if settings.refit and is_too_wide(joint):
        notes.append(
            f"Over {MOST_LINKED:,} columns have edges, so samples and scores use the penalised "
            "weights, with no refit. The copula family refits at any width."
        )
    if converged and not joint.coupling.nnz:
        notes.append(preparation.why_empty(None if settings.alpha == "auto" else alpha))
    history = diagnostics.history(nodes, joined.solution, rounds, regressed, passes.count)
    return TableResult(parameters, history, converged, passes.count, notes)


def penalty_name(setting: str, family: str) -> str:
    # What ℓ1 takes off a strong edge, it gives to the neighbour's neighbours as false edges.
    return setting if setting != "auto" else "mcp" if family == COPULA else "l1"


def _pending_refit(
    table: PreparedTable, nodes: Solution, joint: Joint, settings: TableSettings
) -> Refit | CopulaRefit | None:
    """What a refit of `joint`, made of `nodes`, will need. The copula has no joint without it."""
    graph, fitter, cells = joint.coupling, table.fitter, table.summary.cells
    if cells is not None and noise_multiple(settings.alpha) is not None:
        graph = graph_for_samples(fitter, nodes, graph)
    pairs = np.array(upper_pairs(graph)[:2], np.int64)
    if cells is not None:
        return CopulaRefit(ScoreMoments.of(table.observed, cells, pairs))
    if not (settings.refit and pairs.size) or is_too_wide(joint):
        return None
    margins, has_design = fitter.preparation.margins, joint.effects is not None
    return Refit(margins, root_moments(fitter.passes, joint.family, margins, pairs, has_design))
