"""The rows as the regressions see them, and each node's loss with its derivatives."""

from collections.abc import Iterable
from typing import Any, NamedTuple, Protocol

import numpy as np
import scipy.sparse as sp

from palm_dist.arrays import Array
from palm_dist.grm import sets
from palm_dist.grm.distribution.quadrature import Moments, moments, roots
from palm_dist.grm.fit.problem import RootProblem
from palm_dist.grm.fit.products import StandardRoots
from palm_dist.sqr.design.matrix import Design, lay_out
from palm_dist.sqr.solver.problem import NODE_TERMS, Derivatives, Regressions, Scan, Screen
from palm_dist.sqr.table.rows import Rows
from palm_dist.sqr.table.tiles import Table, as_dense, as_sparse

REMEMBERED_BYTES = 2**28  # of the nodes' latest tables, in equal shares


class Probe(Protocol):
    """What a scan sums over the rows."""

    @property
    def order(self) -> int: ...

    def __call__(self, columns: StandardRoots, residuals: Array, variances: Array) -> Array:
        """From each node's u − E[u] and var(u), (b, n), in the root of that order."""


class NodeTable(NamedTuple):
    """One node's regression, with the rows that agree on all its neighbours counted together.

    Attributes
    ----------
    features : (w, m)
        What each natural parameter multiplies, in each of those patterns.
    root : (w,)
        The η that it adds to.
    observed : (w,)
        Its statistic, summed over the rows.
    counts, patterns : (m,) and (n,)
    to_natural : (w, w)
        From standard units.
    """

    features: Array
    root: Array
    observed: Array
    counts: Array
    patterns: Array
    to_natural: Array

    def derivatives(self, natural: Array, law: Moments, size: int) -> tuple[float, Array, Array]:
        """The summed loss, and its gradient and Hessian in the first `size` values."""
        features, root = self.features[:size], self.root[:size]
        weighted, hessian = features * self.counts, np.empty((size, size))
        covariance = law.covariance.T
        for j, is_own in enumerate(root == np.arange(len(covariance))[:, None]):
            hessian[is_own] = weighted[is_own] @ (features * covariance[j, root]).T
        gradient = np.vecdot(weighted, law.mean.T[root]) - self.observed[:size]
        loss = self.counts @ law.log_partition - natural @ self.observed
        units = self.to_natural[:size, :size]
        return loss, gradient @ units, units.T @ hessian @ units


class RootDesign(Design):
    problem: RootProblem

    def __init__(self, problem: RootProblem, columns: Table, design: Array) -> None:
        """`columns` is (p, n), and `design` (n, q)."""
        self.problem, self._columns, self._design = problem, columns, design
        self._roots = {j: StandardRoots(problem, columns, j) for j in range(3, problem.order + 1)}
        self._latest: dict[int, tuple[bytes, NodeTable]] = {}
        is_reused = len(design) == problem.margins.n_rows  # a tile is laid out anew in each pass
        self._share = is_reused * REMEMBERED_BYTES / columns.shape[0]

    def evaluate(
        self, block: Regressions, free: Array, scans: Probe | bool
    ) -> tuple[Derivatives, Scan]:
        problem, result = self.problem, Derivatives.zeros(block, free)
        probe = None if isinstance(scans, bool) else scans
        residuals, variances = np.zeros((2, len(free), len(self._design) if probe else 0))
        for b, table in enumerate(self._tables(block)):
            natural = table.to_natural @ block.values[b, : len(table.root)]
            eta = table.features.T @ (natural[:, None] * np.eye(problem.order)[table.root])
            if (law := moments(problem.family, eta)) is None:
                result.loss[b] = np.inf
                continue
            size, start = NODE_TERMS + free[b], result.starts[b]
            result.loss[b], result.gradient[b, :size], hessian = table.derivatives(
                natural, law, size
            )
            result.hessians[start : start + size**2] = hessian.ravel()
            if probe:
                j, node = probe.order - 1, block.nodes[b]
                expected = (law.mean[:, j] - problem.mean[j, node]) / problem.std[j, node]
                residuals[b] = -expected[table.patterns]
                variances[b] = law.covariance[table.patterns, j, j] / problem.std[j, node] ** 2
        for total in (result.loss, result.gradient, result.hessians):
            total /= problem.margins.n_rows

        def scan(which: Array, screen: Screen) -> list[Any]:
            assert probe is not None
            columns = self._roots[probe.order]
            own = columns.centred(block.nodes[which])
            return [screen(probe(columns, own + residuals[which], variances[which]), 0)]

        return result, scan

    def _tables(self, block: Regressions) -> Iterable[NodeTable]:
        for node, members in zip(block.nodes.tolist(), block.neighbours, strict=True):
            codes, latest = members[members != node], self._latest.get(node)
            if latest is None or latest[0] != codes.tobytes():
                latest = codes.tobytes(), self._table(node, codes)
                if sum(part.nbytes for part in latest[1]) <= self._share:
                    self._latest[node] = latest
            yield latest[1]

    def _table(self, node: int, codes: Array) -> NodeTable:
        problem, orders = self.problem, sets.orders(codes)
        needed, others = sets.neighbourhood(sets.others(codes, node))
        values = as_dense(self._columns[np.append(needed, node)])
        own, values, design = values[-1], values[:-1], self._design.T
        patterns = np.arange(len(own))
        if problem.family.discrete:
            inputs = np.vstack([values, design])
            keys = np.random.default_rng(0).random(len(inputs)) @ inputs
            _, first, patterns = np.unique(keys, return_index=True, return_inverse=True)
            values, design = values[:, first], design[:, first]
        counts = np.bincount(patterns).astype(float)
        root = np.append(problem.node_roots, orders) - 1
        features = np.ones((len(root), len(counts)))
        features[NODE_TERMS:][: len(design)] = design
        if len(codes):
            features[-len(codes) :] = sets.products(roots(values, problem.order), orders, others)
        seen = np.flatnonzero(own)
        observed = (features[:, patterns[seen]] * roots(own[seen], problem.order)[root]).sum(axis=1)
        entries, places = problem.standardising(np.array([node]), codes)
        to_standard = np.zeros((len(root), len(root)))
        to_standard[places] = entries
        return NodeTable(features, root, observed, counts, patterns, np.linalg.inv(to_standard))


def by_column(values: Table) -> Table:
    """The transpose, in which a column is quick to take."""
    return sp.csr_array(values.T) if sp.issparse(values) else np.ascontiguousarray(values.T)


@lay_out.register(RootProblem)
def _lay_out(problem: RootProblem, pieces: Iterable[Rows], n_rows: int, is_sparse: bool) -> Design:
    is_sparse = problem.scan_bytes is not None
    form, stack = (as_sparse, sp.vstack) if is_sparse else (as_dense, np.vstack)
    values, designs = zip(*((form(x), w) for x, w, _ in pieces), strict=True)
    return RootDesign(problem, by_column(stack(values)), np.vstack(designs))
