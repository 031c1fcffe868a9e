"""The penalty on the regressions' slopes, in standard units."""

from dataclasses import dataclass, field

import numpy as np

from palm_dist.arrays import Array
from palm_dist.penalties import L1, Penalty
from palm_dist.sqr.design.margins import Margins
from palm_dist.sqr.fit.default_alpha import chance_correlation, too_rare
from palm_dist.sqr.solver.problem import OWN, Regressions


@dataclass(frozen=True)
class SlopePenalty:
    """Σ_t P(w |β_t|; α), where w = 1, or 1 / (2 σ_s σ_t) if the penalty is on Φ itself.

    Attributes
    ----------
    spread : (p,) or None
        σ if the penalty is on Φ (`standardize=False`), otherwise None.
    barred : int array
        Columns that enter no regression, and get none.
    """

    alpha: float
    shape: Penalty = L1()  # noqa: RUF009 (immutable)
    spread: Array | None = None
    barred: Array = field(default_factory=lambda: np.empty(0, np.int64))

    def value(self, block: Regressions) -> float:
        sizes = self._unit(block) * np.abs(block.values[:, OWN:])
        return float(self.shape.value(sizes, self.alpha).sum())

    def weights(self, block: Regressions, slopes: Array) -> Array:
        """The ℓ1 weights (b, k) that touch the penalty at `slopes`."""
        unit = self._unit(block)
        return np.asarray(unit * self.shape.slope(unit * np.abs(slopes), self.alpha))

    def thresholds(self, nodes: Array) -> Array | float:
        """The gradient at which a column enters a regression; it broadcasts to (b, p)."""
        if self.spread is None:
            return self.alpha
        return np.outer(0.5 * self.alpha / self.spread[nodes], 1 / self.spread)

    @property
    def least_threshold(self) -> float:
        return self.alpha if self.spread is None else 0.5 * self.alpha / self.spread.max() ** 2

    def _unit(self, block: Regressions) -> Array | float:
        if self.spread is None:
            return 1.0
        return np.asarray(0.5 / (self.spread[block.nodes, None] * self.spread[block.members]))


@dataclass(frozen=True)
class PenaltyRule:
    """The user's choice of penalty, for any α and any rows."""

    shape: Penalty
    standardize: bool

    def at(self, alpha: float, margins: Margins) -> SlopePenalty:
        return SlopePenalty(alpha, self.shape, None if self.standardize else margins.spread)

    def noise_alpha(self, margins: Margins) -> float:
        # Without standardising, the pair of widest columns sets the level of the noise.
        unit = 1.0 if self.standardize else 2 * np.sort(margins.spread * margins.varies)[-2:].prod()
        return float(unit * chance_correlation(margins, too_rare(margins)))
