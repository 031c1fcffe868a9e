"""Eigenvectors of a sparse factor, found one connected component at a time."""

from typing import Any

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import connected_components

from palm_dist.arrays import Array

# Below this size, neither sparsity nor BLAS threads repay their overhead. Nor does sparsity above
# this share of non-zeros.
LARGE, SPARSE = 200, 0.02


def cheapest_form(factor: Array) -> Any:
    """`factor` as a CSR matrix if it is large and sparse, and otherwise as it is."""
    if scipy.sparse.issparse(factor):
        return factor
    if len(factor) < LARGE or np.count_nonzero(used := factor != 0) > SPARSE * factor.size:
        return factor
    places = np.divmod(np.flatnonzero(used), len(factor))
    return scipy.sparse.csr_array((factor[places], places), factor.shape)


def dense(matrix: Any) -> Array:
    return np.asarray(matrix.toarray() if scipy.sparse.issparse(matrix) else matrix)


class Eigensystem:
    """factor = basis · diag(eigenvalues) · basisᵀ, with the eigenvalues in no particular order."""

    def __init__(self, factor: Array) -> None:
        self.eigenvalues = np.empty(len(factor))
        self._blocks = []
        for nodes, cells in _blocks(factor):
            self.eigenvalues[nodes], vectors = np.linalg.eigh(factor[cells])
            self._blocks.append((nodes, cells, vectors))

    @property
    def basis(self) -> Array:
        basis = np.zeros((len(self.eigenvalues),) * 2)
        for _, cells, vectors in self._blocks:
            basis[cells] = vectors
        return basis

    def with_eigenvalues(self, values: Array) -> Array:
        """basis · diag(values) · basisᵀ, for positive `values`. It is exactly symmetric."""
        matrix = np.zeros((len(values),) * 2)
        for nodes, cells, vectors in self._blocks:
            half = vectors * np.sqrt(values[nodes])[..., np.newaxis, :]
            matrix[cells] = half @ half.mT
        return matrix


def _blocks(factor: Array) -> list[tuple[Any, Any]]:
    """Indices of the nodes and of the cells of the components, those of one size stacked."""
    graph = cheapest_form(factor)
    if graph is factor:
        return [(..., ...)]
    components = connected_components(graph, directed=False)[1]
    order = np.argsort(components, kind="stable")
    sizes = np.bincount(components)[components[order]]
    stacks = (order[sizes == size].reshape(-1, size) for size in np.unique(sizes))
    return [(nodes, (nodes[:, :, np.newaxis], nodes[:, np.newaxis, :])) for nodes in stacks]
