"""Cross-validation's loss: the regressions' negative pseudo-likelihood on held-out rows."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from palm_dist.arrays import Array
from palm_dist.engine.slabs import Slab
from palm_dist.engine.subsets import Subset
from palm_dist.sqr.distribution.joint import Joint
from palm_dist.sqr.distribution.likelihood import pseudo_likelihood
from palm_dist.sqr.fit.fitter import Fitter
from palm_dist.sqr.fit.stability import in_data_units
from palm_dist.sqr.schedule.by_gram import GramTiles
from palm_dist.sqr.solver.problem import DerivativeRequest, Regressions, SolverCoroutine
from palm_dist.sqr.solver.prox_newton import NodeSolver
from palm_dist.sqr.solver.state import Solution
from palm_dist.sqr.table.rows import Rows


class Fold(NamedTuple):
    """The `solutions` that `fitter` found on all the rows but the `test` ones."""

    fitter: Fitter
    test: Any
    solutions: list[Solution]


def held_out_losses(whole: Fitter, folds: list[Fold]) -> list[Array]:
    """For each fold, the mean loss of each solution."""
    if not folds or isinstance(whole.graph, GramTiles):
        return [_from_gram(whole, fold) for fold in folds]
    joints = [(test, [in_data_units(f.problem, s) for s in found]) for f, test, found in folds]
    totals = whole.passes.reduce("held-out", _from_rows, joints)
    return [-total / fold.test.size for fold, total in zip(folds, totals, strict=True)]


def _from_gram(whole: Fitter, fold: Fold) -> Array:
    """One matrix of the test rows, in the training rows' units, serves every solution."""
    problem, margins = fold.fitter.problem, fold.fitter.problem.margins
    if not (n := whole.problem.margins.n_rows - margins.n_rows):
        return np.zeros(len(fold.solutions))
    alike = replace(margins, n_rows=n, squares=margins.squares * n / margins.n_rows)
    graph = whole.graph.on_subset(replace(problem, margins=alike), fold.test)
    blocks = graph.blocks(np.flatnonzero(margins.varies))
    jobs = [partial(_losses, [s.block(nodes) for s in fold.solutions]) for nodes in blocks]
    return np.asarray(sum(graph.run("held-out", jobs), np.zeros(len(fold.solutions))))


def _losses(blocks: list[Regressions], _: NodeSolver) -> SolverCoroutine[Array]:
    losses = []
    for block in blocks:
        answer = yield DerivativeRequest(block, np.zeros_like(block.nodes), False)
        assert answer is not None  # a path has no budget of passes
        losses.append(answer[0].loss.sum())
    return np.array(losses)


def _from_rows(slab: Slab, folds: list[tuple[Subset, list[Joint]]]) -> list[Array]:
    totals = [np.zeros(len(joints)) for _, joints in folds]
    for total, (test, joints) in zip(totals, folds, strict=True):
        for tile in Rows.fitted(slab, test).tiles():
            total += [pseudo_likelihood(tile, joint) for joint in joints]
    return totals
