"""One design for all that is taken out of a table: covariates, then terms in time, then depth."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from palm_dist.arrays import Array
from palm_dist.engine.passes import Passes
from palm_dist.engine.slabs import Slab
from palm_dist.errors import InputError
from palm_dist.io.source import Source
from palm_dist.nuisance.cycles import Cycles
from palm_dist.nuisance.regression import residuals_of, whitening_of, with_constant
from palm_dist.nuisance.terms import natural_spline
from palm_dist.sqr.adjustment.curvature import curves, normal_scores, strong_directions
from palm_dist.sqr.adjustment.phase import Phases
from palm_dist.sqr.adjustment.size_factors import Depth, shows_depth
from palm_dist.sqr.adjustment.splines import Splines
from palm_dist.sqr.table.rows import Rows
from palm_dist.sqr.table.tiles import nonzeros_by_row

ROWS_PER_KNOT = (0, 0, 60, 200, 3000)  # the spline in a row's size gets a knot at each
KNOT_MARGIN = 0.03  # the share of the rows beyond each outer knot, where the spline is straight
ROWS_PER_CROSSED_COLUMN = 20
TYPICAL_ROWS = 512


@dataclass(frozen=True)
class Adjustment:
    """The map from a row to its design w, by which θ becomes θ + Γw.

    A row's size is the root of its exposure over `exposure_unit`, or else comes from `depth`.

    Attributes
    ----------
    typical : (m, k + 2)
        Some training rows' inputs: the k columns of the user's design, the time and the size.
    knots
        Of a natural cubic spline in the size.
    crosses
        Whether the size also multiplies the other columns, as a depth multiplies a group's means.
    mixing
        Takes a constant and the features to the columns that follow the user's: centred, whitened
        and free of those.
    skips_empty
        Whether rows of nothing but zeros are left out of the fit.
    directions : (k, r) or None
        For a design that explains normal scores: those of the user's columns in which it gets
        `curves`. It then holds the size's own normal score too.
    phases
        For `cycles` in rows that have no dates, whose times are their positions.
    """

    typical: Array
    cycles: Cycles | None = None
    splines: Splines | None = None
    depth: Depth | None = None
    exposure_unit: float | None = None
    knots: tuple[float, ...] = ()
    crosses: bool = False
    mixing: Array | None = None
    skips_empty: bool = False
    directions: Array | None = None
    phases: Phases | None = None

    @classmethod
    def none(cls) -> "Adjustment":
        return cls(np.zeros((1, 2)))

    def completed(
        self, source: Source, positions: Array, roots: Array, depth: bool | str, for_scores: bool
    ) -> "Adjustment":
        """With the sizes, from the z of the rows at `positions`. `depth` is False but for counts.

        The aligned `design`, `time` and `exposure` of `source` are used, where it has them.
        """
        if self.skips_empty and (filled := roots.any(axis=1)).any():
            positions, roots = positions[filled], roots[filled]
        aligned = {name: np.asarray(values[positions]) for name, values in source.aligned.items()}
        design, found = aligned.get("design", np.empty((len(roots), 0))), self
        inputs = np.column_stack([design, aligned.get("time", positions), np.ones(len(roots))])
        if for_scores:
            found = replace(found, directions=strong_directions(design, roots, len(source)))
        if "exposure" in aligned:
            found = replace(found, exposure_unit=float(np.mean(source.aligned["exposure"])))
            inputs[:, -1] = found._sizes(None, aligned)
        elif depth:
            counts, others = roots**2, found._features(inputs)
            if (depth is True or shows_depth(counts, others)) and (
                model := Depth.of(counts, residuals_of(roots, others))
            ):
                found = replace(found, depth=model)
                inputs[:, -1] = model.sizes(counts) + model.jitter(0, len(counts))
        return found._shaped_to(inputs, len(source))

    @property
    def width(self) -> int:
        """q."""
        return int(self.typical.shape[1] - 2 + (0 if self.mixing is None else self.mixing.shape[1]))

    @property
    def has_size(self) -> bool:
        return self.depth is not None or self.exposure_unit is not None

    def training_passes(self, passes: Passes) -> Passes:
        """Their slabs carry the whole `design`, and `kept` and `depth` if those apply."""
        if self.mixing is None and not self.skips_empty and not self.has_size:
            return passes
        return passes.derived(self._attach, passes.nbytes + 8 * len(passes.source) * self.width)

    def new_passes(self, passes: Passes, without: int | None = None) -> Passes:
        """Over new rows, with a `design` that owes nothing to the column `without`."""
        if self.mixing is None:
            return passes
        if self.phases is not None and self.cycles is not None:
            passes = self.phases.attached(passes, self.cycles, without)
        return passes.derived(partial(self._attach_new, without))

    def _attach(self, slab: Slab) -> Slab:
        positions = slab.start + np.arange(slab.values.shape[0])
        inputs, extra = self._inputs(slab, positions), dict[str, Array]()
        if self.has_size:
            extra["depth"] = inputs[:, -1] ** self._power
        if self.depth is not None:
            inputs[:, -1] += self.depth.jitter(slab.start, len(inputs))
        if self.skips_empty:
            extra["kept"] = nonzeros_by_row(slab.values) > 0
        return slab._replace(aligned={**slab.aligned, **extra, "design": self._design(inputs)})

    def _attach_new(self, without: int | None, slab: Slab) -> Slab:
        with np.errstate(invalid="ignore"):  # an infinite value is named when it is checked
            inputs = self._inputs(slab, np.full(slab.values.shape[0], np.nan), without)
            design = self._design(inputs, slab.aligned.get("cycles"))
        return slab._replace(aligned={**slab.aligned, "design": design})

    def typical_design(
        self,
        count: int,
        rng: np.random.Generator,
        design: Array | None = None,
        exposure: Any = None,
    ) -> Array:
        """For rows to draw, (count, q). What is not given is like the training rows'."""
        picks = rng.permutation(np.resize(rng.permutation(len(self.typical)), count))
        inputs = self.typical[picks]
        if design is not None:
            inputs[:, :-2] = design
        if exposure is not None:
            inputs[:, -1] = self._given_sizes(exposure, count)
        return self._design(inputs)

    def to_plain(self) -> dict[str, Any]:
        """Arrays and numbers, under the keys that saved models use."""
        plain = {name: getattr(self, name) for name in _PLAIN} | {"knots": list(self.knots)}
        for name, (prefix, _, keys) in _PARTS.items():
            if (part := getattr(self, name)) is not None:
                plain |= {prefix + key: getattr(part, key) for key in keys}
        return plain | {"cycles": self.cycles and self.cycles.to_plain()}

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> "Adjustment":
        fields = {name: plain[name] for name in _PLAIN}
        fields["knots"] = tuple(plain["knots"])
        for name, (prefix, kind, keys) in _PARTS.items():
            if prefix + keys[0] in plain:
                fields[name] = kind(*(plain[prefix + key] for key in keys))
        return cls(cycles=Cycles.from_plain(plain["cycles"]), **fields)

    @property
    def _power(self) -> float:
        return 2.0 if self.depth is None else self.depth.power

    def _shaped_to(self, inputs: Array, n_rows: int) -> "Adjustment":
        """With the spline, the mixing and the typical rows that suit a sample's `inputs`."""
        step = -(-len(inputs) // TYPICAL_ROWS)
        by_size = np.argsort(inputs[:, -1], kind="stable")  # so that the few have the sizes' law
        shaped = replace(self, typical=inputs[by_size[step // 2 :: step]])
        if self.has_size:
            count = sum(n_rows >= rows for rows in ROWS_PER_KNOT)
            knots = np.quantile(inputs[:, -1], np.linspace(KNOT_MARGIN, 1 - KNOT_MARGIN, count))
            crosses = self._features(inputs).shape[1] * ROWS_PER_CROSSED_COLUMN <= n_rows
            shaped = replace(shaped, knots=tuple(np.unique(knots).tolist()), crosses=crosses)
        features, k = with_constant(shaped._features(inputs)), inputs.shape[1] - 1
        known, added = features[:, :k], features[:, k:]
        if not added.size:
            return shaped
        freeing = np.vstack([-np.linalg.lstsq(known, added)[0], np.eye(added.shape[1])])
        freeing /= np.sqrt(np.mean(added**2, axis=0)) + 1e-300
        free = features @ freeing
        return replace(shaped, mixing=freeing @ whitening_of(free.T @ free / len(free)))

    def _inputs(self, slab: Slab, undated: Array, without: int | None = None) -> Array:
        sizes = self._sizes(slab.values, slab.aligned, without)
        return np.column_stack([Rows.of(slab).design, slab.aligned.get("time", undated), sizes])

    def _sizes(self, values: Any, aligned: Any, without: int | None = None) -> Array:
        if self.exposure_unit is not None:
            return np.asarray(np.sqrt(aligned["exposure"] / self.exposure_unit))
        return np.ones(values.shape[0]) if self.depth is None else self.depth.sizes(values, without)

    def _given_sizes(self, exposure: Any, count: int) -> Array:
        if not self.has_size:
            raise InputError("The model was fitted without depth or exposure, so it takes none.")
        values = np.ravel(exposure)
        is_numbers = values.dtype.kind in "iuf" and len(values) in (1, count)
        if not (is_numbers and ((values > 0) & (values < np.inf)).all()):
            raise InputError(f"The exposure must be 1 or {count} numbers above 0.")
        return np.asarray((values / (self.exposure_unit or 1.0)) ** (1 / self._power))

    def _features(self, inputs: Array, cycles: Array | None = None) -> Array:
        """`cycles` are those columns, where they were estimated for want of times."""
        features, times, sizes = inputs[:, :-2], inputs[:, -2], inputs[:, -1:]
        if self.splines is not None:
            features = np.hstack([features, self.splines.columns(features)])
        if cycles is None and self.cycles is not None:
            cycles = self.cycles.columns(times)
            if (undated := np.isnan(times)).any():  # they are like the average day
                cycles[undated] = self.cycles.columns(self.typical[:, -2]).mean(axis=0)
        features = features if cycles is None else np.hstack([features, cycles])
        parts = [features]
        if self.knots:
            parts.append(natural_spline(sizes, np.array(self.knots)))
        if self.crosses:
            parts.append(sizes * features)
        if self.directions is not None:
            parts.append(curves(inputs[:, :-2] @ self.directions))
        if self.directions is not None and self.knots:
            parts.append(normal_scores(sizes, self.typical[:, -1]))
        return np.hstack(parts)

    def _design(self, inputs: Array, cycles: Array | None = None) -> Array:
        if self.mixing is None:
            return inputs[:, :-2]
        features = with_constant(self._features(inputs, cycles))
        return np.hstack([inputs[:, :-2], features @ self.mixing])


_PLAIN = ("typical", "mixing", "directions", "exposure_unit", "crosses", "skips_empty")
# For each part: what its keys start with, its class, and its fields.
_PARTS: dict[str, tuple[str, Any, tuple[str, ...]]] = {
    "depth": ("", Depth, ("weights", "shares", "error", "power")),
    "splines": ("bend_", Splines, ("axes", "knots")),
    "phases": ("phase_", Phases, Phases._fields),
}
