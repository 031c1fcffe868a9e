"""Functions of a sparse symmetric matrix B, as series in the Chebyshev polynomials T_j(B).

The recurrence T_{j+1} = 2B T_j − T_{j−1} runs on a few columns of the identity at a time, so
columns are independent work, and nothing of size d × d is held. The traces of the T_j are a
quadrature rule for B's spectrum (Weiße, Wellein, Alvermann and Fehske 2006).
"""

import math
from typing import Any, NamedTuple

import numpy as np
import scipy.fft
import scipy.sparse as sp

from palm_dist.arrays import Array
from palm_dist.kernels import vector_kernel

# The columns that advance together, in bytes of a row: four cache lines, which prefetch well.
LANE_BYTES = 256
LANES = LANE_BYTES // 4
# Each row's entries are padded to a multiple of this, so that one vector loop serves them all.
GROUP = 4


class Interval(NamedTuple):
    """It holds a spectrum, and the polynomials map it to [−1, 1]."""

    low: float
    high: float

    def degree(self, margin: float, error: float) -> int:
        """For a function whose singularity is `margin` below `low`, to the relative `error`."""
        rate = math.acosh(1 + 2 * margin / (self.high - self.low))
        return max(2, math.ceil(math.log(1 / error) / rate))

    def nodes(self, degree: int) -> Array:
        angles = np.pi * (np.arange(degree + 1) + 0.5) / (degree + 1)
        return np.asarray((self.high + self.low + (self.high - self.low) * np.cos(angles)) / 2)

    def mapped(self, points: Array) -> Array:
        return np.asarray(2 * (points - self.low) / (self.high - self.low) - 1)

    def condensed(self, points: Array, weights: Array, degree: int) -> Array:
        """Weights at the `nodes` that sum polynomials of that degree as the given rule does."""
        mapped, traces = self.mapped(points), []
        previous, current = weights * mapped, weights
        for _ in range(degree + 1):
            traces.append(current.sum())
            previous, current = current, 2 * mapped * current - previous
        return quadrature_weights(np.array(traces))


def coefficients(values: Array) -> Array:
    """Of the series that takes `values` at the `nodes`."""
    series: Array = scipy.fft.dct(values) / len(values)
    series[0] /= 2
    return series


def quadrature_weights(traces: Array) -> Array:
    """w such that tr f(B) = Σ w f(nodes), from the traces of the T_j along the last axis."""
    return np.asarray(scipy.fft.dct(traces, type=3) / traces.shape[-1])


class Recurrence(NamedTuple):
    """Twice the matrix that `Interval` maps, with the entries of each row in groups."""

    starts: Array
    columns: Array
    values: Array

    @classmethod
    def of(cls, matrix: Any, interval: Interval, dtype: Any) -> "Recurrence":
        size, (low, high), counts = matrix.shape[0], interval, np.diff(matrix.indptr)
        is_diagonal = matrix.indices == np.repeat(np.arange(size), counts)
        if np.count_nonzero(is_diagonal) < size:  # the shift needs a place in each row
            shift = np.finfo(float).tiny * sp.eye_array(size, format="csr")
            return cls.of(matrix + shift, interval, dtype)
        starts = np.concatenate([[0], np.cumsum(-(-counts // GROUP))])
        places = np.arange(matrix.nnz) + np.repeat(GROUP * starts[:-1] - matrix.indptr[:-1], counts)
        columns = np.repeat(np.arange(size, dtype=np.uint32), GROUP * np.diff(starts))
        values = np.zeros(len(columns), dtype)
        columns[places] = matrix.indices
        values[places] = (matrix.data - (high + low) / 2 * is_diagonal) * (4 / (high - low))
        return cls(starts, columns.reshape(-1, GROUP), values.reshape(-1, GROUP))

    def moments(self, degree: int, rows: Array, columns: Array) -> Array:
        """T_j(B)[rows, columns], of shape (degree + 1, entries). `columns` must not fall."""
        found = np.empty((degree + 1, len(rows)), self.values.dtype)
        for first, buffers in self._blocks(columns[0], columns[-1] + 1):
            part = slice(*np.searchsorted(columns, [first, first + buffers.shape[2]]))
            places = rows[part] * buffers.shape[2] + columns[part] - first
            found[:, part] = _moments(*self, buffers, first, degree, places)
        return found

    def series(self, series: Array, start: int, stop: int) -> Array:
        """Columns `start` to `stop` of Σ series[j] T_j(B), from row `start` down."""
        found = np.empty((len(self.starts) - 1 - start, stop - start), self.values.dtype)
        for first, buffers in self._blocks(start, stop):
            block = _clenshaw(*self, buffers, first, series.astype(found.dtype))
            part = found[:, first - start : first - start + block.shape[1]]
            part[...] = block[start:, : part.shape[1]]
        return found

    def applied(self, degree: int, vectors: Array) -> Array:
        """T_`degree`(B) `vectors`."""
        previous, current = vectors.copy(), np.zeros(vectors.shape)
        _advance(*self, previous / 2, current)
        for _ in range(degree - 1):
            _advance(*self, current, previous)
            previous, current = current, previous
        return current

    def advance(self, current: Array, previous: Array, rows: slice) -> None:
        """`previous` becomes those `rows` of this matrix times `current`, less itself."""
        _advance(self.starts[rows.start : rows.stop + 1], *self[1:], current, previous)

    def _blocks(self, start: int, stop: int) -> Any:
        lanes, size = LANE_BYTES // self.values.itemsize, len(self.starts) - 1
        memory = np.empty((2 * size + 1) * LANE_BYTES, np.uint8)
        aligned = memory[-memory.ctypes.data % LANE_BYTES :][: 2 * size * LANE_BYTES]
        buffers = aligned.view(self.values.dtype).reshape(2, size, lanes)
        for first in range(start, stop, lanes):
            buffers.fill(0)
            yield first, buffers


@vector_kernel
def _advance(starts: Array, columns: Array, values: Array, current: Array, previous: Array) -> None:
    """`previous` becomes 2B `current` − `previous`."""
    for row in range(len(previous)):
        sign = values.dtype.type(-1)
        for group in range(starts[row], starts[row + 1]):
            a, b, c, d = columns[group, 0], columns[group, 1], columns[group, 2], columns[group, 3]
            p, q, r, s = values[group, 0], values[group, 1], values[group, 2], values[group, 3]
            for lane in range(previous.shape[1]):
                previous[row, lane] = (
                    sign * previous[row, lane]
                    + p * current[a, lane]
                    + q * current[b, lane]
                    + r * current[c, lane]
                    + s * current[d, lane]
                )
            sign = values.dtype.type(1)


@vector_kernel
def _moments(
    starts: Array,
    columns: Array,
    values: Array,
    buffers: Array,
    first: int,
    degree: int,
    places: Array,
) -> Array:
    found = np.empty((degree + 1, len(places)), values.dtype)
    current, previous = buffers[0], buffers[1]
    lanes = min(current.shape[1], len(current) - first)
    for lane in range(lanes):  # T_1 is half of a step from T_0 and zero
        current[first + lane, lane] = 0.5
    for j in range(degree + 1):
        if j > 0:
            _advance(starts, columns, values, current, previous)
            current, previous = previous, current
        for lane in range(lanes if j == 1 else 0):
            previous[first + lane, lane] = 1
        flat = current.reshape(-1)
        for entry in range(len(places)):
            found[j, entry] = flat[places[entry]] * (1 if j else 2)
    return found


@vector_kernel
def _clenshaw(
    starts: Array, columns: Array, values: Array, buffers: Array, first: int, series: Array
) -> Array:
    current: Array = buffers[0]
    previous: Array = buffers[1]
    for j in range(len(series) - 1, -1, -1):
        if j == 0:  # the last step takes B, not 2B
            for row in range(len(current)):
                for lane in range(current.shape[1]):
                    current[row, lane] *= 0.5
        if j < len(series) - 1:
            _advance(starts, columns, values, current, previous)
        current, previous = previous, current
        for lane in range(min(current.shape[1], len(current) - first)):
            current[first + lane, lane] += series[j]
    return current
