"""Passes that put a joint to a table: its weights, its conditionals and its pseudo-likelihood."""

import numpy as np
import scipy.sparse as sp

from palm_dist.arrays import Array
from palm_dist.engine.passes import Passes
from palm_dist.sqr.design.matrix import standardised
from palm_dist.sqr.distribution.joint import Joint
from palm_dist.sqr.distribution.row_partitions import RowPartitions
from palm_dist.sqr.solver.problem import Problem, Regressions
from palm_dist.sqr.table.margins import Margins
from palm_dist.sqr.table.rows import Rows
from palm_dist.sqr.table.tiles import entrywise
from palm_dist.sqr.table.validation import checked


def log_likelihoods(passes: Passes, joint: Joint, log_partition: float | RowPartitions) -> Array:
    """log Pr(x) for each row."""
    shared = map(passes.runner.share, (joint, log_partition))
    return np.concatenate(checked(passes, "score", joint.family, _log_likelihood, *shared))


def fields(passes: Passes, joint: Joint, node: int) -> Array:
    """η₂ of `node` in each row. Its own column is not read, so it may be missing."""
    shared = passes.runner.share(joint)
    return np.concatenate(
        checked(passes, "conditional", joint.family, _field, shared, node, ignore=node)
    )


def mean_pseudo_likelihood(passes: Passes, joint: Joint) -> float:
    shared = passes.runner.share(joint)
    total: float = checked(passes, "pseudo-score", joint.family, pseudo_likelihood, shared)
    return total / len(passes.source)


def pseudo_likelihood(rows: Rows, joint: Joint) -> float:
    """Σ_rows Σ_s log Pr(x_s | the rest): the regressions' loss, in the data's own units."""
    tile = rows.values
    n_nonzero = int(np.count_nonzero(tile)) if isinstance(tile, np.ndarray) else tile.nnz
    if joint.centre.any():  # the sparse kernels centre after summing, which would cancel
        n_nonzero = tile.shape[0] * tile.shape[1]
    margins = Margins.unit(tile.shape[0], joint.centre, n_nonzero)
    effects = np.empty((len(joint.theta), 0)) if joint.effects is None else joint.effects
    design = standardised(Problem(joint.family, margins, 1e-9, loadings=0 * effects), rows)
    node_terms, loss = np.column_stack([joint.slope, joint.diagonal, effects]), 0.0
    for nodes in np.array_split(np.arange(len(node_terms)), -(-len(node_terms) // 512)):
        block = Regressions.from_matrix(nodes, node_terms[nodes], joint.coupling)
        loss += design.evaluate(block, np.zeros_like(nodes), scans=False)[0].loss.sum()
    return float(entrywise(joint.family.log_base, tile).sum() - tile.shape[0] * loss)


def _log_likelihood(rows: Rows, joint: Joint, log_partition: float | RowPartitions) -> list[Array]:
    weights = joint.log_weight(rows.values)
    if not isinstance(log_partition, RowPartitions):
        return [weights - log_partition]
    z = entrywise(joint.family.root, rows.values)
    shifted = z - joint.centre if joint.centre.any() else z
    weights += (shifted @ joint.effects * rows.design).sum(axis=1)
    return [weights - log_partition.at(rows.design)]


def _field(rows: Rows, joint: Joint, node: int) -> list[Array]:
    column = sp.csr_array(joint.coupling[[node]]).toarray()[0]
    field = joint.theta[node] + entrywise(joint.family.root, rows.values) @ column
    return [field if joint.effects is None else field + rows.design @ joint.effects[node]]
