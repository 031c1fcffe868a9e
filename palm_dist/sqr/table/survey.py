"""The first pass: each column's margins, the empty rows, and a sample of the rows."""

from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from palm_dist.arrays import Array
from palm_dist.engine.finite import LARGEST
from palm_dist.engine.passes import Passes
from palm_dist.engine.slabs import Slab
from palm_dist.engine.subsets import Subset
from palm_dist.engine.sums import add_present
from palm_dist.errors import InputError
from palm_dist.io.source import Axis
from palm_dist.nuisance.probe import spread_positions
from palm_dist.sqr.families import Family
from palm_dist.sqr.table.margins import Margins
from palm_dist.sqr.table.rows import Rows
from palm_dist.sqr.table.tiles import Table, as_dense, entrywise, nonzeros_by_row
from palm_dist.sqr.table.validation import checked

# The sample has a sixteenth of the rows, or the usual number, as far as these limits allow.
SAMPLED_SHARE, USUAL_ROWS, FEWEST_ROWS, MOST_ENTRIES = 1 / 16, 2048, 256, 2**20
CHANCE_SHARE = 0.05  # of the empty rows: if chance would give no more, they are failed samples


def sample_positions(n: int, p: int) -> Array:
    wanted = min(max(USUAL_ROWS, int(n * SAMPLED_SHARE)), MOST_ENTRIES // p)
    return spread_positions(n, max(wanted, FEWEST_ROWS))


@dataclass(frozen=True)
class ColumnSurvey:
    """What a run of rows holds. Surveys add up.

    Attributes
    ----------
    filled
        The margins of the rows that are not all zero, if there are any.
    n_empty, n_single
        The rows with no non-zero, and with one.
    parts
        The rows at the sample's positions.
    """

    filled: Margins | None
    n_empty: int
    n_single: int
    parts: list[Table]

    def __add__(self, other: "ColumnSurvey") -> "ColumnSurvey":
        counts = self.n_empty + other.n_empty, self.n_single + other.n_single
        return ColumnSurvey(
            add_present(self.filled, other.filled), *counts, self.parts + other.parts
        )

    @property
    def margins(self) -> Margins:
        """Of all the rows."""
        empty = replace(Margins.of(np.zeros((1, self.parts[0].shape[1]))), n_rows=self.n_empty)
        return empty if not self.filled else self.filled + empty if self.n_empty else self.filled

    @property
    def sample(self) -> Array:
        return np.vstack([as_dense(part) for part in self.parts])

    def has_failed_rows(self, family: Family) -> bool:
        """Whether the empty rows are of another kind than the rest, and not just their low end."""
        if not (self.filled and self.filled.n_rows > 1 and self.n_single < self.n_empty / 2):
            return False
        shares = self.filled.n_nonzero / self.filled.n_rows
        by_chance = np.prod(1 - shares) * (self.filled.n_rows + self.n_empty)
        # A few yes-or-no columns that agree are all zero together, too.
        is_wide = shares.sum() > (4 if family.binary else 2)
        return bool(is_wide and by_chance < CHANCE_SHARE * self.n_empty)


def survey(passes: Passes, family: Family, positions: Any = ()) -> ColumnSurvey:
    """Check every value against the family, and summarise the table, in one pass."""
    found = checked(passes, "survey", family, _survey_tile, family, np.asarray(positions, int))
    require_no_underflow(found.margins.lowest, found.margins.highest, passes.source.axes[1])
    return found


def require_no_underflow(lowest: Array, highest: Array, columns: Axis) -> None:
    extent = np.maximum(highest, -lowest)
    if (is_tiny := (extent > 0) & (extent < 1 / LARGEST)).any():
        column = columns.describe(int(is_tiny.argmax()))
        raise InputError(f"Column {column} is too small to work with. Rescale it.")


def margins_of(values: Table, family: Family) -> Margins:
    return Margins.of(entrywise(family.root, values))


def fitted_margins(family: Family, slab: Slab, subset: Subset | None = None) -> Margins | None:
    """Those of the slab's rows in `subset` that are fitted, if there are any."""
    parts = (margins_of(tile.values, family) for tile in Rows.fitted(slab, subset).tiles())
    return reduce(add_present, parts, None)


def _survey_tile(tile: Rows, family: Family, positions: Array) -> ColumnSurvey:
    counts = nonzeros_by_row(tile.values)
    filled = tile.values if counts.all() else tile.values[counts > 0]
    first, last = np.searchsorted(positions, [tile.start, tile.start + len(counts)])
    return ColumnSurvey(
        margins_of(filled, family) if counts.any() else None,
        int((counts == 0).sum()),
        int((counts == 1).sum()),
        [tile.values[positions[first:last] - tile.start]],
    )
