"""A trend and daily, weekly and yearly cycles, for rows that are labelled by dates."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import chdtri

from palm_dist.arrays import Array
from palm_dist.io.source import Axis
from palm_dist.stats.covariates import DATE_CYCLES, Term

FEWEST_ROWS = 20
# A share of the variance that two columns have in common is their correlation. Below this many of
# its standard errors it gives no edge.
HARMLESS = 1.0
SIGNIFICANCE = 0.01
_CYCLE_NAMES = dict(zip(DATE_CYCLES, ("a daily", "a weekly", "a yearly"), strict=True))


def days_of(rows: Axis) -> Array | None:
    """The rows' labels in days, if all are dates."""
    labels = None if rows.labels is None else pd.Series(pd.Index(rows.labels, tupleize_cols=False))
    if labels is None or labels.dtype.kind != "M" or labels.isna().any():
        return None
    return Term("", "date").codes(labels)


@dataclass(frozen=True)
class Calendar:
    """A straight trend between the days in `span`, if it holds any, and cycles of these periods."""

    span: tuple[float, ...] = ()
    periods: tuple[float, ...] = ()

    @classmethod
    def of(cls, days: Array, residuals: Array, n_rows: int) -> "Calendar | None":
        """The parts that would join some columns, from a sample of the `n_rows` rows."""
        if len(days) < FEWEST_ROWS or not np.ptp(days):
            return None
        visible = Term.of("", pd.Series(pd.to_datetime(days, unit="D"))).periods
        candidates = [cls(span=(days.min(), days.max()))]
        candidates += [cls(periods=_harmonics(cycle, visible)) for cycle in DATE_CYCLES]
        variances = np.maximum(np.einsum("ij,ij->j", residuals, residuals), 1e-300)
        known, kept = np.ones((len(days), 1)), cls()
        for part in (part for part in candidates if part != cls()):
            columns = part.columns(days)
            basis = np.linalg.qr(np.hstack([known, columns]))[0][:, known.shape[1] :]
            shares = ((basis.T @ residuals) ** 2).sum(axis=0) / variances
            by_chance = columns.shape[1] / len(days)
            one_column = chdtri(columns.shape[1], SIGNIFICANCE / len(shares)) / len(days)
            harmless = HARMLESS / np.sqrt(n_rows)
            in_two = np.sort(shares)[-2:][0] > max(one_column, harmless)
            if in_two or np.median(shares) > 2 * by_chance + harmless:
                known = np.hstack([known, columns])
                kept = cls(kept.span + part.span, kept.periods + part.periods)
        return None if kept == cls() else kept

    def columns(self, days: Array) -> Array:
        """Shape (n, k). The trend does not go on beyond the days that it was fitted to."""
        angles = 2 * np.pi * np.divide.outer(days, self.periods)
        trend = [np.interp(days, self.span, (0, 1))[:, None]] if self.span else []
        return np.hstack([*trend, np.cos(angles), np.sin(angles)])

    def describe(self) -> str:
        cycles = [f"{name} cycle" for cycle, name in _CYCLE_NAMES.items() if cycle in self.periods]
        return " and ".join(["a trend"] * bool(self.span) + cycles)


def _harmonics(cycle: float, periods: tuple[float, ...]) -> tuple[float, ...]:
    return tuple(cycle / k for k in range(1, DATE_CYCLES[cycle] + 1) if cycle / k in periods)
