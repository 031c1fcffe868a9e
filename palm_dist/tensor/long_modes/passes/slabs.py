"""What tasks compute from one slab of samples that are too large to hold."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from palm_dist.arrays import Array
from palm_dist.engine.boxes import (
    Box,
    box_shape,
    computed_here,
    narrowed,
    ranges,
    read_box,
    whole_box,
)
from palm_dist.engine.digest import box_digest
from palm_dist.engine.finite import find_bad_values
from palm_dist.engine.store_probes import StoreProbe
from palm_dist.engine.subsets import Subset
from palm_dist.errors import InputError
from palm_dist.io.source import Source
from palm_dist.tensor.algebra.machine import OUTER_CACHE
from palm_dist.tensor.algebra.modes import unfolded
from palm_dist.tensor.data.noise import Cut
from palm_dist.tensor.data.series import SAMPLES, probed_entries
from palm_dist.tensor.long_modes.passes.plan import WORKING_BYTES, Plan, Term
from palm_dist.tensor.long_modes.passes.slices import Factors, Slices
from palm_dist.tensor.long_modes.working_set import Entries

NO_ENTRIES = Entries(np.empty(0, int), np.empty(0, int))


@dataclass(frozen=True)
class Stored:
    """Y / √n = (X[`rows`] − `mean`) · `gain` / `scales`, read as it is needed.

    A slab is a `box` of all the samples, whose first side runs along them.

    Attributes
    ----------
    mean
        A number; an array of a sample's shape; or the samples over which each entry's is taken.
    """

    source: Source
    stores: tuple[StoreProbe, ...]
    plan: Plan
    rows: Subset | None = None
    mean: Any = 0.0
    gain: float = 1.0
    scales: Sequence[Array] = ()

    @property
    def count(self) -> int:
        return len(self.source) if self.rows is None else self.rows.size

    def box(self, cut: int, part: slice) -> Box:
        return narrowed(whole_box(self.source.shape), cut + 1, part)

    def order(self, cut: int) -> tuple[int, ...]:
        """Of the axes of a piece. The few slices along `cut` are like more samples."""
        others = [k + 1 for k in range(len(self.plan.sizes)) if k != cut]
        others.remove(longest := max(others, key=self.source.shape.__getitem__))
        return (longest, 0, cut + 1, *others)

    def raw_pieces(self, cut: int, box: Box, entries: int) -> Iterator[tuple[Box, Array]]:
        """The box, a few slices along `cut` at a time: about so many `entries`."""
        raw, side = read_box(self.source, box, self.stores, cut + 1), box[cut + 1]
        entries = min(entries, self.plan.room // WORKING_BYTES)
        step = max(1, entries * raw.shape[cut + 1] // raw.size)
        for part in ranges(side.stop, step, side.start):
            yield narrowed(box, cut + 1, part), raw[_along(cut + 1, part, side.start)]

    def pieces(
        self, cut: int, box: Box, entries: int = OUTER_CACHE
    ) -> Iterator[tuple[slice, Slices]]:
        """Like `raw_pieces`, but standardised, each with its range along `cut`."""
        order, count = self.order(cut), len(self.source)
        for piece, raw in self.raw_pieces(cut, box, entries):
            values = np.array(raw.transpose(order), np.float64, order="C")
            samples = values.transpose(np.argsort(order))
            if isinstance(self.mean, Subset):
                samples -= samples[:1].copy()  # so that a constant deviates by exactly 0
                samples -= samples[self.mean.within(0, count)].mean(axis=0)
            else:
                samples -= computed_here(self.mean[piece[1:]]) if np.ndim(self.mean) else self.mean
            values *= self.gain
            for axis, scales in enumerate(self.scales, 1):
                if (scales != 1).any():
                    np.moveaxis(samples, axis, -1)[...] /= scales[piece[axis]]
            if self.rows is not None:
                values = values.take(self.rows.within(0, count), axis=1)
            yield piece[cut + 1], Slices(values, order)

    def gathered(self, factor: Any, cut: int, box: Box) -> Array:
        """Y ×_cut `factor` in `box`, with that mode first. Only neighbours' slabs are read."""
        block, shape = sp.csc_array(factor[box[cut + 1]]), (self.count, *box_shape(box)[1:])
        sides = [shape[axis] for axis in self.order(cut)]
        total, used = np.zeros((sides.pop(2), *sides)), np.flatnonzero(np.diff(block.indptr))
        for slab in self.plan.slabs[cut]:
            if len(needed := used[slice(*np.searchsorted(used, [slab.start, slab.stop]))]):
                span = narrowed(box, cut + 1, slice(int(needed[0]), int(needed[-1]) + 1))
                for part, piece in self.pieces(cut, span):
                    rows = np.unique(block[:, part].indices)
                    image = block[:, part][rows] @ unfolded(piece.values, 2)
                    total[rows] += image.reshape(len(rows), *sides)
        return total

    def with_terms(
        self, terms: list[Term], part: slice, factors: Factors
    ) -> Iterator[tuple[slice, Slices, Term, Factors]]:
        """Each piece of a slab with each of `terms`, which share their cut, and their factors."""
        cut = terms[0].cut
        box, limited = self.box(cut, part), [_limited(factors, term) for term in terms]
        is_gathered = factors is not None and cut in terms[0].factors
        outside = self.gathered(factors[cut], cut, box) if factors and is_gathered else None
        for where, piece in self.pieces(cut, box):
            if outside is not None:
                ours = outside[_along(0, where, part.start)]
                piece = replace(piece, outside=np.moveaxis(ours, 0, 2))
            for term, own in zip(terms, limited, strict=True):
                yield where, piece, term, own


def survey(stored: Stored, terms: list[Term], part: slice, with_digest: bool) -> tuple[float, int]:
    """The sum of the values less the first, and their digest. They must be finite."""
    source, cut, total, digest = stored.source, terms[0].cut, 0.0, 0
    for box, raw in stored.raw_pieces(cut, stored.box(cut, part), OUTER_CACHE):
        if bad := find_bad_values(raw):
            sample, *index = (i + side.start for i, side in zip(bad.place, box, strict=True))
            remedy = "Gaps are filled only in samples that fit a worker. " * math.isnan(bad.first)
            raise InputError(
                f"{source.name} holds {bad.first}, in sample {sample} at index {tuple(index)}. "
                f"{remedy}Replace such values."
            )
        with np.errstate(over="ignore", invalid="ignore"):  # the squares will show it
            total += float(np.subtract(raw, stored.mean, dtype=np.float64).sum())
        digest += box_digest(raw, box, source.shape) if with_digest else 0
    return total, digest


def squares(stored: Stored, terms: list[Term], part: slice) -> list[Array]:
    """For each mode, the slices' sums of Y²."""
    cut, sums = terms[0].cut, list(map(np.zeros, stored.plan.sizes))
    with np.errstate(over="ignore", invalid="ignore"):  # the caller looks for NaN
        for where, piece in stored.pieces(cut, stored.box(cut, part)):
            for k, found in enumerate(piece.squares()):
                sums[k][where if k == cut else ...] += found
    return sums


def products(
    stored: Stored,
    terms: list[Term],
    part: slice,
    factors: Factors,
    entries: list[Entries],
    cuts: list[Cut] | None,
) -> list[tuple[Array, Array]]:
    """What these terms, on one slab, add to `Samples.batch_sums`."""
    counts = [len(cut.bounds) - 1 for cut in cuts] if cuts else [1] * len(entries)
    totals = [
        (np.zeros((count, len(rows))), np.zeros(size if cuts else 0))
        for count, (rows, _), size in zip(counts, entries, stored.plan.sizes, strict=True)
    ]
    for where, piece, term, own in stored.with_terms(terms, part, factors):
        wanted = [found if k in term.modes else NO_ENTRIES for k, found in enumerate(entries)]
        shifted = cuts and [
            Cut(axis, bounds - where.start * (axis == term.cut + 1)) for axis, bounds in cuts
        ]
        found = piece.products(own, wanted, shifted, 0, len(piece.values))
        for k, ((sums, power), (total, total_power)) in enumerate(zip(found, totals, strict=True)):
            if k in term.modes:
                total += term.sign * sums
            if cuts:
                total_power[where if k == term.cut else ...] += term.common * power
    return totals


def probes(stored: Stored, terms: list[Term], part: slice, factors: Factors) -> Array:
    """What they add to the series of `Probes`."""
    index = np.array(probed_entries(stored.plan.sizes))
    total = np.zeros((2, min(stored.count, SAMPLES), index.shape[1]))
    for where, piece, term, own in stored.with_terms(terms, part, factors):
        if (inside := (where.start <= index[term.cut]) & (index[term.cut] < where.stop)).any():
            within = index[:, inside]
            within[term.cut] -= where.start
            total[..., inside] += term.common * piece.series(own, within)
    return total


def tiles(
    stored: Stored, terms: list[Term], part: slice, factors: Factors, blocks: list[slice | None]
) -> list[Any]:
    """What they add to `Slices.product_columns`, for each mode's block of columns if it has one."""
    cut, totals = terms[0].cut, list[Any]([0.0] * len(blocks))
    box, wanted = stored.box(cut, part), {k: b for k, b in enumerate(blocks) if b is not None}
    # The term (k, cut) is symmetric, so only the block's own slices need be gathered.
    outside = {
        k: stored.gathered(factors[cut], cut, narrowed(box, k + 1, block))
        for k, block in wanted.items()
        if factors is not None and cut in terms[0].factors and k in terms[0].modes
    }
    for where, piece in stored.pieces(cut, box, stored.plan.room):
        for term in terms:
            for k in sorted(term.modes & wanted.keys()):
                block, own = wanted[k], _limited(factors, term)
                totals[k] += piece.product_columns(own, k, block.start, block.stop)
                if k in outside:
                    image = np.moveaxis(outside[k][_along(0, where, part.start)], 0, 2)
                    left, right = (
                        unfolded(tensor.astype(np.float32), piece.axis(k))
                        for tensor in (piece.values, image)
                    )
                    totals[k] += left[block.start :] @ right.T
    return totals


def _limited(factors: Factors, term: Term) -> Factors:
    """With zero for those that are not the term's, and for that of its cut."""
    kept = term.factors - {term.cut}
    return factors and [f if k in kept else sp.csr_array(f.shape) for k, f in enumerate(factors)]


def _along(axis: int, part: slice, origin: int) -> tuple[slice, ...]:
    return (*[slice(None)] * axis, slice(part.start - origin, part.stop - origin))
