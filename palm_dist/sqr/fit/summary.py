"""The first stage of a table's fit: its family, its margins, a sample of its rows, and a probe."""

from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from palm_dist.arrays import Array
from palm_dist.engine.finite import is_in_range
from palm_dist.engine.passes import Passes
from palm_dist.engine.slabs import Slab
from palm_dist.nuisance.probe import Probe, Series
from palm_dist.sqr.copula.cells import COPULA, Cells
from palm_dist.sqr.copula.latent import LatentTable
from palm_dist.sqr.copula.tally import Tally, tally_of
from palm_dist.sqr.families import FAMILIES, Family
from palm_dist.sqr.fit.family_choice import choose_family
from palm_dist.sqr.noise.measure import column_groups
from palm_dist.sqr.table.gaps import require_allowed
from palm_dist.sqr.table.margins import Margins
from palm_dist.sqr.table.survey import ColumnSurvey, sample_positions, survey
from palm_dist.sqr.table.tiles import as_dense, entrywise, nonzeros_by_row, tiles

# Counts thin out towards their largest value, and answers on a scale do not. If this share of the
# columns have this share of their values at the top, the table has no depth.
SCALE_COLUMNS, SCALE_TOP = 0.2, 0.05


class Summary(NamedTuple):
    """What the design is chosen from.

    Attributes
    ----------
    family, reason
        The family's name; and why, if it was "auto".
    cells
        The copula's margins; None in the other families.
    surveyed
        The family whose z the rest describes. The copula borrows one that suits its values.
    margins
        Of the rows that are fitted: all but the empty ones, if it `skips_empty`.
    sample : (m, p)
        The rows at `positions`.
    is_sorted
        Whether the rows are in the order of their totals, or of one of their columns.
    """

    family: str
    reason: str
    cells: Cells | None
    surveyed: str
    margins: Margins
    skips_empty: bool
    positions: Array
    sample: Array
    is_sorted: bool
    probe: Probe


def summarise(passes: Passes, name: str, depth: bool | str, times: Array) -> Summary:
    """In two passes; in three if the family is "auto" or the copula."""
    cells, reason, (n, p) = None, "", passes.source.shape
    positions = sample_positions(n, p)
    totals = partial(
        passes.cached, "totals", Series, passes.alongside("totals", partial(_totals, positions))
    )
    if name not in FAMILIES:
        cells = passes.cached("cells", Cells, partial(_tallied, passes))
        name, reason = choose_family(cells, passes.source) if name == "auto" else (name, "")
        cells = cells if name == COPULA else None
    passes, family = (passes, FAMILIES[name]) if cells is None else _stand_in(passes, cells, depth)
    found = passes.cached("survey", ColumnSurvey, partial(survey, passes, family, positions))
    skips_empty = bool(depth) and found.has_failed_rows(family)
    margins = found.filled if skips_empty and found.filled else found.margins
    probe = Probe.planned(times)
    weights = column_groups(margins, probe.width) * margins.inverse_std[:, np.newaxis]
    arguments = _group_sums, family, probe.positions, weights, skips_empty
    sums = passes.cached("probe", Series, partial(passes.reduce, "probe", *arguments))
    probe = probe.filled(sums.values, passes.source.aligned.get("design"))
    sample = positions, found.sample, _is_sorted(np.hstack([found.sample, totals().values]))
    return Summary(name, reason, cells, family.name, margins, skips_empty, *sample, probe)


def _totals(positions: Array, slab: Slab) -> Series:
    first, last = np.searchsorted(positions, [slab.start, slab.start + slab.values.shape[0]])
    rows = as_dense(slab.values[positions[first:last] - slab.start])
    return Series(np.sum(rows, axis=1, keepdims=True, dtype=float, where=is_in_range(rows)))


def _is_sorted(columns: Array) -> bool:
    steps = np.diff(columns, axis=0)
    is_monotone = (steps >= 0).all(axis=0) | (steps <= 0).all(axis=0)
    return bool((np.count_nonzero(steps[:, is_monotone], axis=0) > 1).any())


def _tallied(passes: Passes) -> Cells:
    tally: Tally = passes.reduce("cells", tally_of)
    if not is_in_range(np.append(tally.first, tally.last)).all():
        require_allowed(passes, FAMILIES["gaussian"])
    return Cells.of(tally)


def _stand_in(passes: Passes, cells: Cells, depth: bool | str) -> tuple[Passes, Family]:
    """Depth and empty rows show in amounts as they are; all else shows in any column's scores."""
    tops = cells.starts[1:] - 1
    is_scale = (
        (cells.shares[tops] > SCALE_TOP) & (cells.counts[tops] > 2) & (cells.shares[tops] < 1)
    )
    is_binary = np.isin(np.nan_to_num([cells.first, cells.last]), (0, 1)).all()
    are_ratings = is_scale.mean() >= SCALE_COLUMNS and depth is not True
    if not is_binary and (are_ratings or (cells.first < 0).any()):
        return passes.derived(LatentTable.plain(cells, len(passes.source))), FAMILIES["gaussian"]
    if (cells.n_observed < len(passes.source)).any() or np.isnan(cells.first).any():
        medians = np.nan_to_num(cells.first[cells.search(cells.upper, np.zeros(len(cells)))])
        passes = passes.derived(partial(_without_gaps, medians))
    return passes, FAMILIES["bernoulli" if is_binary else "exponential"]


def _without_gaps(medians: Array, slab: Slab) -> Slab:
    if isinstance(values := slab.values, np.ndarray):
        return slab._replace(values=np.where(np.isnan(values), medians, values))
    data = np.where(np.isnan(values.data), medians[values.indices], values.data)
    return slab._replace(values=sp.csr_array((data, values.indices, values.indptr), values.shape))


def _group_sums(
    slab: Slab, family: Family, positions: Array, weights: Array, skips_empty: bool
) -> Series:
    """Of the standardised z in the probe's rows; NaN in those that are left out."""
    first, last = np.searchsorted(positions, [slab.start, slab.start + slab.values.shape[0]])
    is_whole = last - first == slab.values.shape[0]
    parts = [np.empty((0, weights.shape[1]))]
    for tile in tiles(slab.values if is_whole else slab.values[positions[first:last] - slab.start]):
        parts.append(entrywise(family.root, tile) @ weights)
        if skips_empty:
            parts[-1][nonzeros_by_row(tile) == 0] = np.nan
    return Series(np.vstack(parts))
