"""Passes that put a joint to a table: its weights, its conditionals and its pseudo-likelihood."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp

from palm_dist.arrays import Array
from palm_dist.engine.passes import Passes
from palm_dist.sqr.design.margins import Margins
from palm_dist.sqr.design.matrix import standardised
from palm_dist.sqr.design.tiles import Table, entrywise
from palm_dist.sqr.distribution.joint import Joint
from palm_dist.sqr.fit.validation import checked
from palm_dist.sqr.solver.problem import Problem, Regressions


def log_weights(passes: Passes, joint: Joint) -> Array:
    """log Pr(x) + A for each row."""
    return _per_row(passes, "score", joint, _log_weight, None)


def fields(passes: Passes, joint: Joint, node: int) -> Array:
    """η₂ of `node` in each row. Its own column is not read, so it may be missing."""
    return _per_row(passes, "conditional", joint, _field, node)


def mean_pseudo_likelihood(passes: Passes, joint: Joint) -> float:
    shared = passes.runner.share(joint)
    total: float = checked(passes, "pseudo-score", joint.family, pseudo_likelihood, shared)
    return total / len(passes.source)


def pseudo_likelihood(tile: Table, joint: Joint) -> float:
    """Σ_rows Σ_s log Pr(x_s | the rest): the regressions' loss, in the data's own units."""
    n_nonzero = int(np.count_nonzero(tile)) if isinstance(tile, np.ndarray) else tile.nnz
    if joint.centre.any():  # the sparse kernels centre after summing, which would cancel
        n_nonzero = tile.shape[0] * tile.shape[1]
    margins = Margins.unit(tile.shape[0], joint.centre, n_nonzero)
    rows = standardised(Problem(joint.family, margins, 1e-9), tile)
    node_terms, loss = np.column_stack([joint.slope, joint.diagonal]), 0.0
    for nodes in np.array_split(np.arange(len(node_terms)), -(-len(node_terms) // 512)):
        block = Regressions.from_matrix(nodes, node_terms[nodes], joint.coupling)
        loss += rows.evaluate(block, np.zeros_like(nodes), scans=False)[0].loss.sum()
    return float(entrywise(joint.family.log_base, tile).sum() - tile.shape[0] * loss)


def _per_row(
    passes: Passes, label: str, joint: Joint, function: Callable[..., Any], node: int | None
) -> Array:
    shared = passes.runner.share(joint)
    return np.concatenate(checked(passes, label, joint.family, function, shared, node, ignore=node))


def _log_weight(tile: Table, joint: Joint, _: None) -> list[Array]:
    return [joint.log_weight(tile)]


def _field(tile: Table, joint: Joint, node: int) -> list[Array]:
    column = sp.csr_array(joint.coupling[[node]]).toarray()[0]
    return [joint.theta[node] + entrywise(joint.family.root, tile) @ column]
