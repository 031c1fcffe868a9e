"""A column's margin as a small table: cells of values, each an interval of the latent variable.

A tie is one cell, and so a wide interval. Continuous values fall into many narrow ones. A gap is
the whole line.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xarray as xr
from scipy.special import ndtr, ndtri

from palm_dist.arrays import Array
from palm_dist.kernels import kernel
from palm_dist.sqr.copula.normal import ENDLESS
from palm_dist.sqr.copula.tally import Tally
from palm_dist.sqr.table.rows import band_height
from palm_dist.sqr.table.tiles import Table, canonical

COPULA = "copula"
WIDTH = 1 / 16  # of a cell of untied values: rounding to it loses 0.03% of the latent variance
FEW_VALUES = 32  # a column with no more than these has a cell for each
GAP = -1  # the cell of a missing value: the last entry of `lower`, `upper` and `scores`


@dataclass(frozen=True, eq=False)
class Cells:
    """The cells of column s are `starts[s]:starts[s + 1]`, in rising order.

    Attributes
    ----------
    first, last, counts : (cells,)
        The least and greatest training value, and how many there were. A column with no value at
        all has one cell, of NaN.
    whole : (p,)
        Whether the column holds whole numbers.
    """

    starts: Array
    first: Array
    last: Array
    counts: Array
    whole: Array

    @classmethod
    def of(cls, tally: Tally) -> "Cells":
        sizes = np.diff(tally.starts)
        places, starts = tally.starts[:-1][sizes == 0], np.append(0, sizes.clip(1).cumsum())
        first, last = (np.insert(ends, places, np.nan) for ends in (tally.first, tally.last))
        counts = np.insert(tally.counts, places, 1)
        bins = cls(starts, first, last, counts, tally.whole)
        alone = (bins.upper - bins.lower)[:GAP] > WIDTH
        alone |= (first == 0) | (np.diff(bins.starts) <= FEW_VALUES)[bins.columns]
        changes = np.diff(np.floor(bins.scores[:GAP] / WIDTH)) != 0
        heads = np.flatnonzero(np.append(True, changes | alone[1:] | alone[:-1]))
        return cls(
            np.searchsorted(heads, bins.starts),
            first[heads],
            np.maximum.reduceat(last, heads),
            np.add.reduceat(counts, heads),
            tally.whole,
        )

    def __len__(self) -> int:
        return len(self.whole)

    @property
    def are_integers(self) -> bool:
        """Whether every value fits an int64."""
        return bool(self.whole.all() and (np.abs([self.first, self.last]) < 2**53).all())

    def to_dataset(self) -> xr.Dataset:
        arrays = {name: ("cell", getattr(self, name)) for name in ("first", "last", "counts")}
        arrays |= {"sizes": ("variable", np.diff(self.starts)), "whole": ("variable", self.whole)}
        return xr.Dataset({f"cell_{name}": array for name, array in arrays.items()})

    @classmethod
    def from_dataset(cls, content: xr.Dataset) -> "Cells | None":
        if "cell_sizes" not in content:
            return None
        starts = np.append(0, content["cell_sizes"].values.cumsum())
        return cls(
            starts, *(content[f"cell_{k}"].values for k in ("first", "last", "counts", "whole"))
        )

    def of_column(self, column: int) -> slice:
        return slice(*self.starts[column : column + 2])

    @cached_property
    def columns(self) -> Array:
        return np.repeat(np.arange(len(self)), np.diff(self.starts))

    @cached_property
    def n_observed(self) -> Array:
        return np.asarray(np.add.reduceat(self.counts, self.starts[:-1]))

    @cached_property
    def shares(self) -> Array:
        return np.asarray(self.counts / self.n_observed[self.columns])

    @cached_property
    def upper(self) -> Array:
        """Each cell's upper bound, for a standard normal latent variable."""
        before = np.cumsum(self.n_observed) - self.n_observed
        levels = (np.cumsum(self.counts) - before[self.columns]) / self.n_observed[self.columns]
        return np.append(np.minimum(ndtri(levels), ENDLESS), ENDLESS)

    @cached_property
    def lower(self) -> Array:
        return lower_bounds(self.upper)

    @cached_property
    def scores(self) -> Array:
        """The latent variable's mean in each cell. They average zero over a column's values."""
        density = np.exp(-(self.lower**2) / 2) - np.exp(-(self.upper**2) / 2)
        return np.asarray(density / np.sqrt(2 * np.pi) / np.append(self.shares, 1.0))

    @cached_property
    def information(self) -> Array:
        """The variance of each column's scores: the share of the latent variance that is seen."""
        return np.bincount(self.columns, self.shares * self.scores[:GAP] ** 2)

    @cached_property
    def borders(self) -> Array:
        """Each cell takes the values above the border before it, up to its own."""
        borders = np.append(self.last[:-1] / 2 + self.first[1:] / 2, np.inf)
        borders = np.where(borders < np.append(self.first[1:], np.inf), borders, self.last)
        borders = np.where(self.whole[self.columns], np.floor(borders), borders)
        borders[self.starts[1:] - 1] = np.inf
        return borders

    def find(self, x: Array, columns: Array | int | None = None) -> Array:
        """The cell of each value. `columns` broadcasts against `x`; by default `x` is (n, p)."""
        return self.search(self.borders, x, columns)

    @cached_property
    def of_zero(self) -> Array:
        """Each column's cell for the value 0."""
        return self.find(np.zeros(len(self)))

    def looked_up(self, by_cell: Array, x: Table) -> Array:
        """The entry of `by_cell` for each value of a table, as a dense array."""
        n, p = x.shape
        if isinstance(x, np.ndarray):
            result = np.empty((n, p), by_cell.dtype)
            for start in range(0, n, height := band_height(p)):
                band = slice(start, start + height)
                np.take(by_cell, self.find(x[band]), out=result[band], mode="wrap")
            return result
        x, result = canonical(x), np.tile(by_cell[self.of_zero], n)
        places = np.repeat(p * np.arange(n), np.diff(x.indptr)) + x.indices
        result[places] = by_cell[self.find(x.data, x.indices)]
        return result.reshape(n, p)

    def search(self, ends: Array, x: Array, columns: Array | int | None = None) -> Array:
        """The first cell of each value's column that `ends` at or above it."""
        found = np.empty(np.shape(x), np.int64)
        owners = np.arange(len(self)) if columns is None else columns
        spread = np.array(np.broadcast_to(owners, found.shape), np.uint32, order="C")
        values = np.require(x, np.float64, ["C", "W"])
        _search(self.starts, ends, spread.ravel(), values.ravel(), found.ravel())
        return found

    def values(self, cells: Array, positions: Array) -> Array:
        """The values that lie at `positions`, from 0 to 1, within `cells`."""
        first, last, whole = self.first[cells], self.last[cells], self.whole[self.columns[cells]]
        offsets = positions * (last - first + whole)
        return np.asarray(np.minimum(first + np.where(whole, np.floor(offsets), offsets), last))

    def within(self, cells: Array, x: Array) -> tuple[Array, Array]:
        """Given the cell of each `x`: the share of it up to x, and x's probability or density.

        A tie keeps one observation's worth of its cell for values that were never seen. That part
        is even between the borders; in the outer cells it falls off as 1/distance².
        """
        column = self.columns[cells]
        first, last, whole = self.first[cells], self.last[cells], self.whole[column]
        is_bottom, is_top = cells == self.starts[column], cells == self.starts[column + 1] - 1
        left = np.where(is_bottom, first - whole, self.borders[cells - 1])
        right = np.where(is_top, last, self.borders[cells])
        extent = np.where(right > left, right - left, 1.0)
        tails = [is_bottom * (first != 0) / 4, is_top / 4]  # a least value of zero is a floor
        inner = 1 - tails[0] - tails[1]
        # A whole number stands for the unit interval below it, and any other for a point.
        end = np.where(whole, np.floor(x), x)
        ends = np.array([end - whole, end])
        under, over = (extent / (extent + np.maximum(d, 0)) for d in (left - ends, ends - right))
        level = tails[0] * under[1] + inner * np.clip((end - left) / extent, 0, 1)
        level += tails[1] * (1 - over[1])
        # The rise in level over that interval, as a product: a difference would cancel.
        in_tails = [tails[0] * under.prod(axis=0), tails[1] * over.prod(axis=0)]
        density = np.select([ends[0] < left, end > right], in_tails, inner) / extent * (x == end)
        counts = self.counts[cells]
        tied = np.where((first == last) & (counts > 1), counts / (counts + 1), 0.0)
        at_tie = (x == first) & (tied > 0)
        mass = np.where(at_tie, tied + whole * (1 - tied) * density, (1 - tied) * density)
        return tied * (x >= first) + (1 - tied) * level, mass


def lower_bounds(upper: Array) -> Array:
    """Each cell begins where the one before it ends, unless that one ends its column."""
    lower = np.roll(upper, 1)
    return np.where(lower == ENDLESS, -ENDLESS, lower)


def position(lower: Array, upper: Array, z: Array) -> Array:
    """The share of a standard normal variable's mass on an interval that lies below `z`."""
    below, mass = ndtr(lower), ndtr(upper) - ndtr(lower)
    return np.asarray(np.clip((ndtr(z) - below) / np.maximum(mass, 1e-300), 0, 1))


@kernel
def _search(starts: Array, ends: Array, owners: Array, x: Array, found: Array) -> None:
    """Many bisections go in step, so that none waits for the memory that its last step read."""
    lows, counts = np.empty(256, np.uint64), np.empty(256, np.uint64)
    for head in range(0, len(x), len(lows)):
        some, columns, results = x[head : head + len(lows)], owners[head:], found[head:]
        most = 0
        for i in range(len(some)):
            low, stop = starts[columns[i]], starts[columns[i] + np.uint32(1)]
            lows[i], counts[i], most = low, stop - low, max(most, stop - low)
        while most > 1:
            for i in range(len(some)):
                half = counts[i] >> np.uint64(1)
                is_above = ends[lows[i] + half - np.uint64(half > 0)] < some[i]
                lows[i] += half * np.uint64(is_above)
                counts[i] -= half
            most -= most // 2
        for i in range(len(some)):
            results[i] = GAP if np.isnan(some[i]) else np.int64(lows[i])
