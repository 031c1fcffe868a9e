"""Covariates as a design matrix: numbers, categories and dates become centred, whitened columns.

A sample with all zeros in the design is the training data's average one.
"""

from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from palm_dist.arrays import Array
from palm_dist.errors import InputError
from palm_dist.io.axes.row_data import MOST_CODES
from palm_dist.io.options import listing
from palm_dist.io.source import Source
from palm_dist.io.times.dates import local_days, read_dates, year_length
from palm_dist.io.times.zones import UNRECORDED, is_named, on_clock, zone_of
from palm_dist.nuisance.regression import whitening_of

MOST_COLUMNS = 500
# A date's cycles, with their numbers of harmonics. Three span the days of the week.
DATE_CYCLES = {"daily": 2, "weekly": 3, "yearly": 2}
_ROWS_PER_DATE_COLUMN = 10
_CHUNK_ROWS = 2**14


@dataclass(frozen=True)
class Covariate:
    """How one covariate is expanded.

    Attributes
    ----------
    kind : "category", "number" or "date"
    levels
        A category's values, as text.
    knots
        Of a linear spline in the number, or in the date's days. Two knots make a straight line.
    periods
        Those of a date's sines and cosines, in days.
    zone
        That of the dates, as `zone_of` gives it.
    """

    name: str
    kind: str
    levels: tuple[str, ...] = ()
    knots: tuple[float, ...] = ()
    periods: tuple[float, ...] = ()
    zone: str = ""

    @classmethod
    def of(cls, name: str, column: pd.Series) -> "Covariate":
        are_codes = column.nunique() <= min(MOST_CODES, len(column) / 4)
        # A few dates in text each get an effect of their own, however they are spelled.
        is_text = pd.api.types.is_string_dtype(column)
        is_category = isinstance(column.dtype, pd.CategoricalDtype) or (is_text and are_codes)
        dates = None if is_category else read_dates(column, name)
        if is_category or (dates is None and column.dtype.kind not in "iuf"):
            return cls(name, "category", levels=tuple(sorted(set(_texts(column.unique())))))
        term = cls(name, "number") if dates is None else cls(name, "date", zone=zone_of(dates))
        values = np.unique(term.codes(column))
        if are_codes and not (values % 1).any():
            return replace(term, knots=tuple(values.tolist()))
        periods = () if dates is None else _visible_periods(values, len(column), year_length(dates))
        return replace(term, knots=tuple(np.unique(values[[0, -1]]).tolist()), periods=periods)

    @property
    def width(self) -> int:
        return max(len(self.levels), len(self.knots)) + 2 * len(self.periods)

    def codes(self, column: pd.Series) -> Array:
        """One number per row, from which `columns` follow."""
        if self.kind == "category":
            codes, values = pd.factorize(column)
            positions = pd.Index(self.levels).get_indexer(texts := _texts(values))
            if (positions < 0).any():
                raise InputError(
                    f"The covariate {self.name!r} holds {texts[positions.argmin()]!r}, which the "
                    f"model has not seen. It knows {listing(self.levels)}."
                )
            return np.asarray(positions[codes], np.float64)
        if self.kind == "number" and column.dtype.kind in "iufb":
            return np.asarray(column.to_numpy(np.float64))
        if self.kind == "number" or (dates := read_dates(column, self.name)) is None:
            raise InputError(f"The covariate {self.name!r} must hold {self.kind}s, as in the fit.")
        # A stored model that names no zone was fitted to the local clock of a column that has one.
        if not (self.zone == UNRECORDED and is_named(zone_of(dates))):
            dates = on_clock(dates, self.zone, f"the covariate {self.name!r}")
        return np.asarray(local_days(dates))

    def columns(self, codes: Array) -> Array:
        """Shape (n, width)."""
        result, rows = np.zeros((len(codes), self.width)), np.arange(len(codes))
        if self.kind == "category":
            result[rows, codes.astype(int)] = 1.0
        elif len(knots := np.array(self.knots)) > 1:
            left = np.clip(np.searchsorted(knots, codes) - 1, 0, len(knots) - 2)
            share = (codes - knots[left]) / (knots[left + 1] - knots[left])
            result[rows, left], result[rows, left + 1] = 1 - share, share
        if self.periods:
            angles = 2 * np.pi * np.divide.outer(codes, self.periods)
            result[:, len(self.knots) :] = np.hstack([np.cos(angles), np.sin(angles)])
        return result


@dataclass(frozen=True, eq=False)
class Covariates:
    """The map from covariates to a design whose training columns are orthogonal, of variance 1."""

    terms: tuple[Covariate, ...]
    mean: Array
    whitening: Array

    @classmethod
    def of(cls, source: Source) -> Self | None:
        """Learn the map from the covariates of `source`, if it has any."""
        table = source.aligned.get("covariates")
        if table is None:
            return None
        terms = tuple(Covariate.of(name, column) for name, column in table.items())
        widest, n = max(terms, key=lambda term: term.width), len(table)
        if sum(term.width - 1 for term in terms) > min(MOST_COLUMNS, n - 3):
            raise InputError(
                f"The covariates have too many effects to estimate from {n} samples, or more than "
                f"{MOST_COLUMNS}: {widest.name!r} alone has {widest.width - 1}."
            )
        codes, width = _codes(terms, table), sum(term.width for term in terms)
        total, products = np.zeros(width), np.zeros((width, width))
        for start in range(0, n, _CHUNK_ROWS):
            columns = _columns(terms, codes[start : start + _CHUNK_ROWS])
            total, products = total + columns.sum(axis=0), products + columns.T @ columns
        mean = total / n
        # Columns lie within ±1, so the smallest real variance, of one odd row, is about 1/n.
        return cls(terms, mean, whitening_of(products / n - np.outer(mean, mean), 1e-3 / n))

    @property
    def names(self) -> list[str]:
        return [term.name for term in self.terms]

    @property
    def width(self) -> int:
        """The design's number of columns, q: 0 if no covariate varies."""
        return int(self.whitening.shape[1])

    def design(self, table: pd.DataFrame) -> "LazyDesign":
        """Shape (n, q). The columns of `table` go by name, or by position if either has none."""
        is_nameless = any(str(name).startswith("#") for name in (*self.names, *table.columns))
        if is_nameless and table.shape[1] == len(self.terms):
            table = table.set_axis(self.names, axis=1)
        if absent := [name for name in self.names if name not in table]:
            raise InputError(f"The model was fitted with the covariate(s) {listing(absent)} too.")
        return LazyDesign(self, _codes(self.terms, table))

    def attach(self, source: Source) -> Source:
        """Replace the aligned table `covariates` by `design`, which slabs hold as (rows, q)."""
        return source.aligning(covariates=None, design=self.design(source.aligned["covariates"]))

    def to_dataset(self) -> xr.Dataset:
        arrays = {
            "covariate_mean": ("covariate_term", self.mean),
            "covariate_whitening": (("covariate_term", "covariate_column"), self.whitening),
        }
        return xr.Dataset(arrays, attrs={"covariates": [asdict(term) for term in self.terms]})

    @classmethod
    def from_dataset(cls, content: xr.Dataset) -> Self | None:
        if "covariates" not in content.attrs:
            return None
        stored: list[Any] = [
            {"zone": UNRECORDED} | term | {key: tuple(term[key]) for key in _TERM_LISTS}
            for term in content.attrs["covariates"]
        ]
        terms = tuple(Covariate(**term) for term in stored)
        return cls(terms, content["covariate_mean"].values, content["covariate_whitening"].values)


_TERM_LISTS = ("levels", "knots", "periods")


@dataclass(frozen=True, eq=False)
class LazyDesign:
    """One number per row and covariate travels; a task expands its own rows."""

    covariates: Covariates
    codes: Array

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Any) -> "LazyDesign":
        return replace(self, codes=self.codes[rows])

    @property
    def straight_numbers(self) -> Array:
        """The values (n, j) of the numbers that enter as a straight line."""
        terms = self.covariates.terms
        return self.codes[:, [term.kind == "number" and len(term.knots) == 2 for term in terms]]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        columns = _columns(self.covariates.terms, self.codes) - self.covariates.mean
        return np.asarray(columns @ self.covariates.whitening, dtype)


def _codes(terms: tuple[Covariate, ...], table: pd.DataFrame) -> Array:
    return np.column_stack([term.codes(table[term.name]) for term in terms])


def _columns(terms: tuple[Covariate, ...], codes: Array) -> Array:
    return np.hstack([term.columns(column) for term, column in zip(terms, codes.T, strict=True)])


def _texts(values: Any) -> list[str]:
    """A level is the same whether a file gave it as 2 or as 2.0."""
    return [f"{value:.15g}" if isinstance(value, float) else str(value) for value in values]


def _visible_periods(days: Array, rows: int, year: float) -> tuple[float, ...]:
    """The harmonics of the cycles that the dates span, and sample finely enough."""
    step, span = np.median(np.diff(days)) if len(days) > 1 else np.inf, days[-1] - days[0]
    cycles = dict(zip((1.0, 7.0, year), DATE_CYCLES.values(), strict=True))
    periods = [
        period / k
        for k in range(1, max(DATE_CYCLES.values()) + 1)
        for period, harmonics in cycles.items()
        if k <= harmonics and period / k > 2 * step and span + step >= 0.9 * period
    ]
    return tuple(periods[: rows // (2 * _ROWS_PER_DATE_COLUMN)])
