"""Ω_MM from the rows of ⊕Ψ at the gaps alone, so that a product costs nothing where data are."""

import math

import numpy as np
import scipy.sparse as sp

from palm_dist.arrays import Array
from palm_dist.kernels import kernel
from palm_dist.tensor.distribution.normal import TensorNormal


class Stencils:
    """The rows of ⊕Ψ. Each holds an entry and its neighbours along every mode.

    Attributes
    ----------
    mean_length
        The number of non-zeros in a row.
    """

    def __init__(self, normal: TensorNormal) -> None:
        self._shape, self._power = np.array(normal.shape), normal.power
        stacked = sp.block_diag([sp.csr_array(f) for f in normal.factors], format="csr")
        self._diagonal = stacked.diagonal()
        self._edges = edges = sp.csr_array(stacked - sp.diags_array(self._diagonal))
        self._degrees = np.diff(edges.indptr)
        strides = np.repeat(math.prod(normal.shape) // np.cumprod(self._shape), self._shape)
        nodes = np.repeat(np.arange(len(strides)), self._degrees)
        self._offsets = (edges.indices - nodes) * strides[nodes]
        self.mean_length = 1 + float(self._degrees @ np.repeat(1 / self._shape, self._shape))

    def at(self, gaps: Array) -> "GapProduct":
        """For the samples of `gaps`."""
        places, counts = np.flatnonzero(gaps), gaps.reshape(len(gaps), -1).sum(axis=1)
        is_used = np.arange(counts.max()) < counts[:, np.newaxis]
        nodes, lengths = _nodes(places, self._shape, self._degrees)
        starts = np.zeros(is_used.size + 1, np.int64)
        starts[1:][is_used.ravel()] = lengths
        graph = self._edges.indptr, self._offsets, self._edges.data, self._diagonal
        weights, columns = _rows(places, nodes, np.cumsum(starts, out=starts)[-1], *graph)
        rows = sp.csr_array((weights, columns, starts), (is_used.size, gaps.size))
        return GapProduct(rows, places, is_used, self._power)


class GapProduct:
    """Ω_MM, on vectors with a row for each sample: its gaps where `is_used`, and then zeros."""

    def __init__(self, rows: sp.csr_array, places: Array, is_used: Array, power: int) -> None:
        self._rows, self._columns, self._power = rows, rows.T, power
        self._places, self.is_used = places, is_used

    def __call__(self, vectors: Array) -> Array:
        spread = self._columns @ vectors.ravel() if self._power == 2 else self.scattered(vectors)
        return np.asarray(self._rows @ spread).reshape(vectors.shape)

    def gathered(self, samples: Array) -> Array:
        """The values of `samples` at the gaps. One sample stands for all."""
        vectors = np.zeros(self.is_used.shape, samples.dtype)
        vectors[self.is_used] = samples.take(self._places, mode="wrap")
        return vectors

    def scattered(self, vectors: Array) -> Array:
        """All the samples' entries in a line, with zeros where they were observed."""
        entries = np.zeros(self._rows.shape[1], vectors.dtype)
        entries[self._places] = vectors[self.is_used]
        return entries


@kernel
def _nodes(places: Array, shape: Array, degrees: Array) -> tuple[Array, Array]:
    """Each place's node in each mode, counted on through the modes; and the length of its row."""
    nodes, lengths = np.empty((len(places), len(shape)), np.int64), np.ones(len(places), np.int64)
    for i in range(len(places)):
        rest, first = np.uint64(places[i]), len(degrees)
        for k in range(len(shape) - 1, -1, -1):
            size, first = np.uint64(shape[k]), first - shape[k]
            nodes[i, k], rest = first + np.int64(rest % size), rest // size
            lengths[i] += degrees[nodes[i, k]]
    return nodes, lengths


@kernel
def _rows(
    places: Array,
    nodes: Array,
    count: int,
    starts: Array,
    offsets: Array,
    edges: Array,
    diagonal: Array,
) -> tuple[Array, Array]:
    weights, columns, end = np.empty(count, edges.dtype), np.empty(count, np.int64), 0
    for i in range(len(places)):
        own, end = end, end + 1
        weights[own], columns[own] = 0, places[i]
        for k in range(nodes.shape[1]):
            weights[own] += diagonal[nodes[i, k]]
            for edge in range(starts[nodes[i, k]], starts[nodes[i, k] + 1]):
                weights[end], columns[end] = edges[edge], places[i] + offsets[edge]
                end += 1
    return weights, columns
