"""Fits along a falling sequence of α, for `AlphaSearch`.

One job takes a block of nodes down a stretch of the path, each fit starting from the one before.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from palm_dist.arrays import Array, true_places
from palm_dist.engine.slabs import Slab
from palm_dist.engine.subsets import Split, Subset
from palm_dist.engine.sums import add, combine_present
from palm_dist.errors import InputError
from palm_dist.model.path import PATH_TOL, PathFit
from palm_dist.model.settings import NoiseMultiple
from palm_dist.sqr.families import Family
from palm_dist.sqr.fit.fitter import Fitter, regress
from palm_dist.sqr.fit.inference import SupportFit, refits
from palm_dist.sqr.fit.pipeline import PreparedTable, TableResult, TableSettings, fit_table
from palm_dist.sqr.fit.stability import in_data_units
from palm_dist.sqr.parameters import edge_table, unshrunk
from palm_dist.sqr.search.held_out import Fold, held_out_losses
from palm_dist.sqr.solver.penalty import SlopePenalty
from palm_dist.sqr.solver.problem import DerivativeRequest, Regressions, SolverCoroutine
from palm_dist.sqr.solver.prox_newton import NodeSolver
from palm_dist.sqr.solver.screening import outside
from palm_dist.sqr.solver.state import Solution, SolverState
from palm_dist.sqr.table.margins import Margins
from palm_dist.sqr.table.survey import fitted_margins

# Where each round is a pass, this many stretches go side by side. Each costs a cold start.
STRETCHES = 4
LONGEST_EXTRAPOLATION = 3  # in lengths of the last step; beyond, the path has bent


class SquareRootPath:
    """Implements `model.path.Path`."""

    def __init__(self, table: PreparedTable, settings: TableSettings, splits: list[Split]) -> None:
        whole, rule = table.fitter, table.rule(settings)
        self._table, self._settings = table, settings
        self._whole, self._rule, self._splits = whole, rule, splits
        self._solutions: dict[float, Solution] = {}
        self._passes, self._levels = whole.passes, whole.preparation.levels
        self._fitters = [whole]
        if subsets := [split.train for split in splits if split.train is not None]:
            arguments, merge = (whole.problem.family, subsets), partial(combine_present, add)
            found = self._passes.reduce("margins", _margins, *arguments, combine=merge)
            if not all(found):
                raise InputError("Too many rows are empty to split the table. Use ebic instead.")
            self._fitters += map(whole.on_subset, subsets, found)
        self.noise_alpha = rule.noise_alpha(self._levels)
        self.inflation = np.array([self._levels.inflation])
        self._entries = self._entry_alphas(whole)
        self.empty_alpha = float(self._entries.max())

    @property
    def n_passes(self) -> int:
        return self._passes.count

    def trace(self, alphas: Sequence[float], refit: bool) -> list[list[PathFit]]:
        fits, by_split = [], list(self._descend(alphas))
        self._solutions.update(zip(alphas, by_split[0], strict=True))
        for fitter, solutions in zip(self._fitters, by_split, strict=True):
            found: list[SupportFit | None] = [None] * len(alphas)
            if refit and fitter is self._whole:
                work = refits(fitter, solutions, self._stretches(len(alphas), splits=1))
                [found] = fitter.run("path-refit", work)
            fits.append(list(map(partial(self._summary, fitter), solutions, found)))
        tested = [k for k, split in enumerate(self._splits) if split.test is not None]
        folds = [Fold(self._fitters[k], self._splits[k].test, by_split[k]) for k in tested]
        for k, losses in zip(tested, held_out_losses(self._whole, folds), strict=True):
            fits[k] = [replace(fit, test_loss=x) for fit, x in zip(fits[k], losses, strict=True)]
        return fits

    def fit(self, alpha: float) -> tuple[dict[str, Any], TableResult]:
        setting = NoiseMultiple(alpha / self.noise_alpha) if self._rule.by_pair else alpha
        # This α is no more the user's own than "auto" is.
        chosen: dict[str, Any] = {"alpha": setting, "stabilize": bool(self._settings.stabilize)}
        settings = replace(self._settings, **chosen)
        return chosen, fit_table(self._table, settings, self._solutions[alpha])

    def _entry_alphas(self, fitter: Fitter) -> Array:
        """For each node, the α below which it has a neighbour."""
        margins = fitter.problem.margins
        blocks = fitter.graph.blocks(np.flatnonzero(margins.varies))
        penalty, entries = self._penalty(1.0, fitter), np.zeros(len(margins.mean))
        jobs = [partial(_entry, fitter.edgeless.block(nodes), penalty) for nodes in blocks]
        for nodes, found in zip(blocks, fitter.graph.run("entry", jobs), strict=True):
            entries[nodes] = found
        return entries

    def _stretches(self, count: int, splits: int) -> list[slice]:
        is_by_pass = self._whole.graph.reads_each_round
        length = math.ceil(count / max(1, STRETCHES // splits)) if is_by_pass else count
        return [slice(start, start + length) for start in range(0, count, length)]

    def _descend(self, alphas: Sequence[float]) -> Iterator[list[Solution]]:
        """For each split, the solution at each α."""
        stretches, work = self._stretches(len(alphas), len(self._fitters)), []
        for fitter in self._fitters:
            margins = fitter.problem.margins
            # Only for all the rows is it known when each node gets its first neighbour.
            entries = (
                self._entries if fitter is self._whole else np.where(margins.varies, np.inf, 0)
            )
            penalties = [self._penalty(alpha, fitter) for alpha in alphas]
            jobs = [
                partial(_descend, fitter.edgeless.block(nodes), entries[nodes], penalties[part])
                for nodes in fitter.graph.blocks(np.flatnonzero(entries > min(alphas)))
                for part in stretches
            ]
            work.append((fitter.graph, jobs))
        for fitter, results in zip(
            self._fitters, self._whole.graph.run_together("path", work), strict=True
        ):
            states = [state for result in results for state in result]  # by block, then by α
            yield [fitter.edgeless.updated(states[i :: len(alphas)]) for i in range(len(alphas))]

    def _penalty(self, alpha: float, fitter: Fitter) -> SlopePenalty:
        return self._rule.at(alpha, fitter.problem.margins, self._levels)

    def _summary(self, fitter: Fitter, solution: Solution, refit: SupportFit | None) -> PathFit:
        regressions = in_data_units(fitter.problem, solution)
        average = sp.csr_array((regressions.coupling + regressions.coupling.T) / 2)
        statistics, loss = None, np.nan
        std = fitter.problem.margins.std * np.sqrt(solution.variance)
        if refit is not None:
            statistics = refit.of_edges(average, self._levels, fitter.problem.family.signed)
            statistics = unshrunk(
                statistics, average, regressions.coupling, std, self._levels.noise.cyclic
            )
            # A column that varies more than its family can has its gain divided by that dispersion
            # (Wedderburn, 1974). The sum is halved, since each edge is in two regressions.
            alone = fitter.edgeless
            loss = float((refit.solution.loss - alone.loss) @ np.minimum(alone.variance, 1) / 2)
        edges = edge_table(average, regressions.coupling, std, statistics)
        converged, residual = bool(solution.converged.all()), float(solution.residual.max())
        return PathFit(edges, converged, residual, refit_loss=loss)


def _loosened(solver: NodeSolver, penalty: SlopePenalty) -> NodeSolver:
    tol = max(solver.problem.tol, PATH_TOL * penalty.least_threshold)
    return replace(solver, problem=replace(solver.problem, tol=tol))


def _entry(block: Regressions, penalty: SlopePenalty, _: NodeSolver) -> SolverCoroutine[Array]:
    answer = yield DerivativeRequest(block, block.sizes, True)
    assert answer is not None  # a path has no budget of passes
    by_tile = answer[1](np.arange(len(block.nodes)), partial(_largest_ratios, block, penalty))
    return np.asarray(np.max(by_tile, axis=0))


def _largest_ratios(
    block: Regressions, penalty: SlopePenalty, gradient: Array, first: int
) -> Array:
    sizes = outside(np.abs(gradient), first, block)
    # The largest gradient gives a first answer, which few others could beat at any threshold.
    entries = sizes.max(axis=1) / penalty.thresholds(block.nodes, first + sizes.argmax(axis=1))
    rows, columns = true_places(sizes > entries[:, None] * penalty.least_threshold)
    ratios = sizes[rows, columns] / penalty.thresholds(block.nodes[rows], first + columns)
    np.maximum.at(entries, rows, ratios)
    return np.asarray(entries)


def _descend(
    block: Regressions, entries: Array, penalties: list[SlopePenalty], solver: NodeSolver
) -> SolverCoroutine[list[SolverState]]:
    results, before, alphas = [], block, (penalties[0].alpha,) * 2
    for penalty in penalties:
        entered = np.flatnonzero(entries > penalty.alpha)
        # Carried on in a straight line, the last two fits often pass the test as they are.
        span = np.minimum(alphas[0], entries[entered]) - alphas[1]
        ratios = np.where(span > 0, (alphas[1] - penalty.alpha) / np.maximum(span, 1e-300), 0.0)
        start = _extrapolated(
            before[entered], block[entered], np.where(ratios < LONGEST_EXTRAPOLATION, ratios, 0.0)
        )
        states = yield from regress(start, penalty, _loosened(solver, penalty))
        before, block = block, block.overwritten(entered, states[0].polished.block)
        alphas = alphas[1], penalty.alpha
        results.append(states[-1])
    return results


def _extrapolated(before: Regressions, last: Regressions, ratios: Array) -> Regressions:
    values = last.values + ratios[:, None] * (last.values - before.values_at(last.members))
    block = replace(last, values=values)
    block.slopes[block.slopes * last.slopes <= 0] = 0.0
    return block


def _margins(slab: Slab, family: Family, subsets: list[Subset]) -> list[Margins | None]:
    return [fitted_margins(family, slab, rows) for rows in subsets]
