"""A trend and cycles, for rows that are labelled by dates or else are counted."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from palm_dist.arrays import Array
from palm_dist.sqr.drivers.relevance import would_join
from palm_dist.stats.covariates import DATE_CYCLES, Term
from palm_dist.stats.series import PERIODS, sinusoids

FEWEST_ROWS = 20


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
        known, kept = np.ones((len(days), 1)), cls()
        for part in (part for part in candidates if part != cls()):
            if would_join(columns := part.columns(days), known, residuals, n_rows):
                known = np.hstack([known, columns])
                kept = cls(kept.span + part.span, kept.periods + part.periods)
        return None if kept == cls() else kept

    def columns(self, days: Array) -> Array:
        """Shape (n, k). The trend does not go on beyond the days that it was fitted to."""
        trend = [np.interp(days, self.span, (0, 1))[:, None]] if self.span else []
        return np.hstack([*trend, sinusoids(days, self.periods)])

    def describe(self) -> str:
        """In terms of dates."""
        named = {name: cycle for name, cycle in PERIODS.items() if cycle in self.periods}
        known = {period for cycle in named.values() for period in _harmonics(cycle, self.periods)}
        parts = ["a trend"] * bool(self.span) + [f"a {name} cycle" for name in named]
        parts += [f"a cycle of {period:.3g} days" for period in self.periods if period not in known]
        return " and ".join(parts)


def _harmonics(cycle: float, periods: tuple[float, ...]) -> tuple[float, ...]:
    return tuple(cycle / k for k in range(1, DATE_CYCLES[cycle] + 1) if cycle / k in periods)
