"""One design for all of a table's drivers: the user's covariates, then dates and depth."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from palm_dist.arrays import Array
from palm_dist.engine.slabs import Slab
from palm_dist.errors import InputError
from palm_dist.io.source import Source
from palm_dist.sqr.design.rows import Rows, with_constant
from palm_dist.sqr.design.tiles import nonzeros_by_row
from palm_dist.sqr.drivers.bends import Bends
from palm_dist.sqr.drivers.calendar import Calendar
from palm_dist.sqr.drivers.curvature import curves, natural_spline, normal_scores, strong_directions
from palm_dist.sqr.drivers.depth import Depth, shows_depth
from palm_dist.sqr.drivers.relevance import residuals_of
from palm_dist.sqr.drivers.rhythm import Rhythm
from palm_dist.stats.covariates import LazyDesign

ROWS_PER_KNOT = (0, 0, 60, 200, 3000)  # the spline in a row's size gets a knot at each
KNOT_MARGIN = 0.03  # the share of the rows beyond each outer knot, where the spline is straight
ROWS_PER_CROSSED_COLUMN = 20
TYPICAL_ROWS = 512
COLLINEAR = 1e-10  # of a column's mean square


class KnownCycles(NamedTuple):
    """Periods that the rows are known to have: in days or, with a `rhythm`, in rows."""

    periods: tuple[float, ...] = ()
    rhythm: Rhythm | None = None


@dataclass(frozen=True)
class Adjustment:
    """The map from a row to its design w, by which θ becomes θ + Γw.

    A row's size is the root of its exposure over `exposure_unit`, or else comes from `depth`.

    Attributes
    ----------
    typical : (m, k + 2)
        Some training rows' inputs: the k columns of the user's design, the day and the size.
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
    rhythm
        If given, the rows have no dates, and the calendar's days are their positions.
    """

    typical: Array
    calendar: Calendar | None = None
    depth: Depth | None = None
    exposure_unit: float | None = None
    knots: tuple[float, ...] = ()
    crosses: bool = False
    mixing: Array | None = None
    skips_empty: bool = False
    directions: Array | None = None
    bends: Bends | None = None
    rhythm: Rhythm | None = None

    @classmethod
    def none(cls) -> "Adjustment":
        return cls(np.zeros((1, 2)))

    @classmethod
    def learn(
        cls,
        source: Source,
        positions: Array,
        roots: Array,
        depth: bool | str,
        cycles: KnownCycles,
        skips_empty: bool = False,
        is_curved: bool = False,
    ) -> "Adjustment":
        """From the z of the rows of `source` at `positions`; `depth` is False but for counts.

        Its aligned `design`, `days` and `exposure` are used, where it has them.
        """
        if skips_empty and (filled := roots.any(axis=1)).any():
            positions, roots = positions[filled], roots[filled]
        aligned = {name: np.asarray(values[positions]) for name, values in source.aligned.items()}
        design = aligned.get("design", np.empty((len(roots), 0)))
        found = cls(np.empty((0, design.shape[1] + 2)), skips_empty=skips_empty)
        inputs = np.column_stack(
            [design, aligned.get("days", np.zeros(len(roots))), np.ones(len(roots))]
        )
        if is_curved:
            found = replace(found, directions=strong_directions(design, roots, len(source)))
        if isinstance(given := source.aligned.get("design"), LazyDesign):
            numbers, residuals = given[positions].straight_numbers, residuals_of(roots, design)
            found = replace(found, bends=Bends.of(numbers, design, residuals, len(source)))
        calendar = None
        if "days" in aligned and cycles.rhythm is None:
            calendar = Calendar.of(aligned["days"], residuals_of(roots, design), len(source))
        if cycles.periods:
            calendar = calendar or Calendar()
            calendar = replace(calendar, periods=calendar.periods + cycles.periods)
        found = replace(found, calendar=calendar, rhythm=cycles.rhythm)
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
    def changes_rows(self) -> bool:
        return self.mixing is not None or self.skips_empty or self.has_size

    @property
    def has_size(self) -> bool:
        return self.depth is not None or self.exposure_unit is not None

    def attach(self, slab: Slab) -> Slab:
        """A training slab with its whole `design`, and with `kept` and `depth` if they apply."""
        inputs, extra = self._inputs(slab, None), dict[str, Array]()
        if self.has_size:
            extra["depth"] = inputs[:, -1] ** self._power
        if self.depth is not None:
            inputs[:, -1] += self.depth.jitter(slab.start, len(inputs))
        if self.skips_empty:
            extra["kept"] = nonzeros_by_row(slab.values) > 0
        return slab._replace(aligned={**slab.aligned, **extra, "design": self._design(inputs)})

    def attach_new(self, slab: Slab, without: int | None = None) -> Slab:
        """A new slab with its whole `design`, which owes nothing to the column `without`.

        With a `rhythm`, the slab must come with its `waves`.
        """
        with np.errstate(invalid="ignore"):  # an infinite value is named when it is checked
            design = self._design(self._inputs(slab, without), slab.aligned.get("waves"))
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
        """Arrays and numbers, under the keys that saved models and checkpoints use."""
        plain: dict[str, Any] = {
            "typical": self.typical,
            "mixing": self.mixing,
            "directions": self.directions,
            "knots": list(self.knots),
        }
        plain |= {
            "exposure_unit": self.exposure_unit,
            "crosses": self.crosses,
            "skips_empty": self.skips_empty,
        }
        if self.calendar is not None:
            plain |= {"span": list(self.calendar.span), "periods": list(self.calendar.periods)}
        if self.bends is not None:
            plain |= {"bend_axes": self.bends.axes, "bend_knots": self.bends.knots}
        if self.rhythm is not None:
            plain |= dict(zip(_RHYTHM_KEYS, self.rhythm, strict=True))
        if self.depth is not None:
            plain |= {key: getattr(self.depth, key) for key in _DEPTH_KEYS}
        return plain

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> "Adjustment":
        return cls(
            plain["typical"],
            Calendar(tuple(plain["span"]), tuple(plain["periods"])) if "span" in plain else None,
            Depth(*(plain[key] for key in _DEPTH_KEYS)) if "weights" in plain else None,
            plain["exposure_unit"],
            tuple(plain["knots"]),
            plain["crosses"],
            plain["mixing"],
            plain["skips_empty"],
            plain["directions"],
            Bends(plain["bend_axes"], plain["bend_knots"]) if "bend_axes" in plain else None,
            Rhythm(*(plain[key] for key in _RHYTHM_KEYS)) if "rhythm_means" in plain else None,
        )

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
        variances, directions = np.linalg.eigh(free.T @ free / len(free))
        kept = variances > COLLINEAR
        return replace(shaped, mixing=freeing @ directions[:, kept] / np.sqrt(variances[kept]))

    def _inputs(self, slab: Slab, without: int | None) -> Array:
        design = Rows.of(slab).design
        days = slab.aligned.get("days", np.full(len(design), np.nan))
        return np.column_stack([design, days, self._sizes(slab.values, slab.aligned, without)])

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

    def _features(self, inputs: Array, waves: Array | None = None) -> Array:
        features, days, sizes = inputs[:, :-2], inputs[:, -2], inputs[:, -1:]
        if self.bends is not None:
            features = np.hstack([features, self.bends.columns(features)])
        if waves is not None:
            features = np.hstack([features, waves])
        elif self.calendar is not None:
            dated = self.calendar.columns(days)
            if (undated := np.isnan(days)).any():  # they are like the average day
                dated[undated] = self.calendar.columns(self.typical[:, -2]).mean(axis=0)
            features = np.hstack([features, dated])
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

    def _design(self, inputs: Array, waves: Array | None = None) -> Array:
        if self.mixing is None:
            return inputs[:, :-2]
        features = with_constant(self._features(inputs, waves))
        return np.hstack([inputs[:, :-2], features @ self.mixing])


_RHYTHM_KEYS = tuple(f"rhythm_{name}" for name in Rhythm._fields)
_DEPTH_KEYS = ("weights", "shares", "error", "power")
