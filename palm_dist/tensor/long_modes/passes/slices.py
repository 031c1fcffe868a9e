"""What tasks compute from the standardised samples, a few slices of the longest mode at a time.

R = Σ_k Y ×_k B_k is never held: with sparse factors, each task can afford to form what it needs.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from palm_dist.arrays import Array
from palm_dist.kernels import vector_kernel
from palm_dist.tensor.algebra.machine import INNER_CACHE, OUTER_CACHE
from palm_dist.tensor.algebra.modes import (
    SHORT_MODE,
    marginal,
    mode_gram,
    mode_product,
    symmetric,
    unfolded,
)
from palm_dist.tensor.data.noise import Cut
from palm_dist.tensor.data.series import SAMPLES
from palm_dist.tensor.long_modes.chebyshev import Interval, Recurrence
from palm_dist.tensor.long_modes.working_set import Entries

# Vector loops need so many slices to reach their rate, and BLAS tiles of so many.
FEWEST_SLICES, TILE_SLICES = 16, 512
# Beyond this share of a matrix's entries, BLAS finds all of them sooner.
DENSE_SHARE = 0.1

# On this interval, the matrix of a `Recurrence` is the factor itself.
UNMAPPED = Interval(-2.0, 2.0)

Factors = Sequence[Any] | None
Operators = dict[int, Any] | None


@dataclass(frozen=True)
class Slices:
    """Y / √n, or some slices of it along one mode. Wherever `factors` is None, R is Y.

    Attributes
    ----------
    order
        Which axis of the samples each axis of `values` is: a long mode, the samples, the others.
    outside
        The part of R that comes from the other slices.
    """

    values: Array
    order: tuple[int, ...]
    outside: Array | None = None

    @property
    def longest(self) -> int:
        return self.order[0] - 1

    def axis(self, mode: int) -> int:
        """Where a mode lies in `values`. The samples are mode −1."""
        return self.order.index(mode + 1)

    def squares(self) -> list[Array]:
        """The Gram matrices' diagonals."""
        axes, values = range(self.values.ndim), self.values
        return [np.einsum(values, axes, values, axes, [self.axis(k)]) for k in axes[:-1]]

    def residual(self, operators: Operators, part: slice) -> tuple[Array, dict[int, Array]]:
        """Some slices of R; and of Y, unfolded along those axes for which that took a copy."""
        chunk, unfoldings = self.values[part], {}
        if operators is None:
            return chunk, {}
        # Terms are subtracted, for the kernel that adds the last one turns the sign.
        total = np.zeros(chunk.shape) if self.outside is None else -self.outside[part]
        for k, operator in operators.items():
            axis = self.axis(k)
            if not isinstance(operator, Recurrence):
                total -= mode_product(chunk, operator, axis)
            elif axis:
                unfoldings[axis], shape = unfolded(chunk, axis), np.moveaxis(chunk, axis, 0).shape
                image = np.zeros(unfoldings[axis].shape)
                operator.advance(unfoldings[axis], image, slice(0, len(image)))
                total -= np.moveaxis(image.reshape(shape), 0, axis)
        total = np.ascontiguousarray(total)
        if self.longest in operators:
            rows = unfolded(self.values, 0)
            operators[self.longest].advance(rows, total.reshape(len(total), -1), part)
            return total, unfoldings
        return np.negative(total, out=total), unfoldings

    def _operators(self, factors: Factors) -> Operators:
        """The factors that are not zero, in the form that multiplies fastest."""
        if factors is None:
            return None
        return {
            k: factor.toarray()
            if factor.shape[0] <= SHORT_MODE and k != self.longest
            else Recurrence.of(factor, UNMAPPED, np.float64)
            for k, factor in enumerate(factors)
            if factor.nnz
        }

    def series(self, factors: Factors, index: Array) -> Array:
        """For `Probes`, at the entries of a sample that the columns of `index` give."""
        series, operators = [], self._operators(factors)
        for row, *rest in index[[axis - 1 for axis in self.order if axis]].T:
            pair = self.values[row], self.residual(operators, slice(row, row + 1))[0][0]
            series.append([tensor[(slice(SAMPLES), *rest)] for tensor in pair])
        return np.moveaxis(np.array(series), 0, -1)

    def chunks(self, start: int, stop: int) -> Iterator[slice]:
        step = max(FEWEST_SLICES, INNER_CACHE // (2 * self.values[0].size))  # of Y and R
        return (slice(first, min(first + step, stop)) for first in range(start, stop, step))

    def products(
        self,
        factors: Factors,
        entries: Sequence[Entries],
        cuts: Sequence[Cut] | None,
        start: int,
        stop: int,
    ) -> list[tuple[Array, Array]]:
        """By mode, what the slices from `start` to `stop` add to the `entries` of R_(k) Y_(k)ᵀ.

        The entries of the longest mode must lie in those rows. With `cuts`, each batch has a row
        of its own, and the slices' sums of R² come beside them.
        """
        counts = [len(cut.bounds) - 1 for cut in cuts] if cuts else [1] * len(entries)
        sums = [np.zeros((n, len(rows))) for n, (rows, _) in zip(counts, entries, strict=True)]
        squares = [
            np.zeros(self.values.shape[self.axis(k)] if cuts else 0) for k in range(len(sums))
        ]
        operators = self._operators(factors)
        for part in self.chunks(start, stop):
            residual, unfoldings = self.residual(operators, part)
            for k, total in enumerate(sums):
                cut, known = cuts[k] if cuts else None, unfoldings.get(self.axis(k))
                self._add_product(residual, known, part, k, entries[k], cut, total)
                if cuts:
                    where = part if k == self.longest else ...
                    squares[k][where] += marginal(residual**2, self.axis(k))
        return list(zip(sums, squares, strict=True))

    def _add_product(
        self,
        residual: Array,
        unfolding: Array | None,
        part: slice,
        mode: int,
        entries: Entries,
        cut: Cut | None,
        total: Array,
    ) -> None:
        (rows, columns), axis, chunk = entries, self.axis(mode), self.values[part]
        fibres = chunk.size // chunk.shape[axis]
        bounds = np.array([0, fibres]) if cut is None else self._stretches(cut, axis, part)
        if axis == 0:
            ours = slice(*np.searchsorted(rows, [part.start, part.stop]))
            left, right = unfolded(residual, 0), unfolded(self.values, 0)
            rows, columns = rows[ours] - part.start, columns[ours]
            if cut is None and len(rows) > DENSE_SHARE * len(left) * len(right):
                total[:, ours] = (left @ right.T)[rows, columns]
            else:
                total[:, ours] = _dots(left, right, rows, columns, bounds, total)
        elif cut is None and len(rows) > DENSE_SHARE * chunk.shape[axis] ** 2:
            total += mode_gram(residual, chunk, axis)[rows, columns]
        elif len(rows):
            right = unfolded(chunk, axis) if unfolding is None else unfolding
            left = right if np.may_share_memory(residual, chunk) else unfolded(residual, axis)
            total += _dots(left, right, rows, columns, bounds, total)

    def _stretches(self, cut: Cut, axis: int, part: slice) -> Array:
        """Where, in a row of a chunk that is unfolded along `axis`, the batches take turns."""
        shape, along = list(self.values[part].shape), self.axis(cut.axis - 1)
        shape[axis] = 1
        bounds = np.clip(cut.bounds - (part.start if along == 0 else 0), 0, shape[along])
        before, after = math.prod(shape[:along]), math.prod(shape[along + 1 :])
        starts = np.add.outer(np.arange(before) * shape[along], bounds[:-1]).ravel()
        return np.asarray(np.append(starts, before * shape[along]) * after)

    def product_columns(self, factors: Factors, mode: int, start: int, stop: int) -> Array:
        """Those columns of sym(R_(k) Y_(k)ᵀ) from row `start` down, in single precision."""
        axis, length, width = self.axis(mode), len(self.values), stop - start
        size = self.values.shape[axis]
        found = np.zeros((size - start, width), np.float32)
        square, below, operators = found[:width], found[width:], self._operators(factors)

        def add(target: Array, left: Array, right: Array) -> None:
            for ours, theirs in zip(left, right[::-1], strict=True):
                target += ours @ theirs.T / len(left)

        if axis == 0:
            block = self._tile(operators, slice(start, stop), 0)
            square += block[-1] @ block[0].T
            for first in range(stop, length, TILE_SLICES):
                tile = self._tile(operators, slice(first, min(first + TILE_SLICES, length)), 0)
                add(below[first - stop :][:TILE_SLICES], tile, block)
        else:
            step = math.ceil(max(TILE_SLICES * size, OUTER_CACHE // 2) / self.values[0].size)
            for first in range(0, length, step):
                tile = self._tile(operators, slice(first, min(first + step, length)), axis)
                square += tile[-1, start:stop] @ tile[0, start:stop].T
                add(below, tile[:, stop:], tile[:, start:stop])
        square[...] = symmetric(square)
        return found

    def _tile(self, operators: Operators, part: slice, axis: int) -> Array:
        """Y and, if it differs, R: some slices of them, unfolded along `axis`."""
        shape = np.moveaxis(self.values[part], axis, 0).shape
        tile = np.empty((1 if operators is None else 2, *shape), np.float32)
        views = np.moveaxis(tile, 1, axis + 1)
        for chunk in self.chunks(part.start, part.stop):
            where = slice(chunk.start - part.start, chunk.stop - part.start)
            views[0, where] = self.values[chunk]
            if operators is not None:
                views[1, where] = self.residual(operators, chunk)[0]
        return tile.reshape(len(tile), shape[0], -1)


@vector_kernel
def _dots(
    left: Array, right: Array, rows: Array, columns: Array, bounds: Array, like: Array
) -> Array:
    """left[rows] · right[columns]. The stretches between `bounds` go to `like`'s rows in turn."""
    found = np.zeros((len(like), len(rows)))
    for stretch in range(len(bounds) - 1):
        start, stop, total = bounds[stretch], bounds[stretch + 1], found[stretch % len(like)]
        for entry in range(len(rows) if start < stop else 0):
            ours, theirs, dot = (
                left[rows[entry], start:stop],
                right[columns[entry], start:stop],
                0.0,
            )
            for i in range(len(ours)):
                dot += ours[i] * theirs[i]
            total[entry] += dot
    return found
