"""What a model offers to `AlphaSearch`: fits along a falling sequence of α, on subsets of rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pandas as pd

from palm_dist.arrays import Array

# Fits on the path stop at a residual of this share of their α, or at the estimator's `tol` if that
# is larger. Only the chosen fit is taken all the way.
PATH_TOL = 0.01


@dataclass(frozen=True)
class PathFit:
    """The fit to one split at one α.

    Attributes
    ----------
    edges
        Integer `mode`, `source` and `target` (positions, source < target), then `weight` and
        `strength`. After a refit, also `stderr` and `p_value`. None if the fit failed.
    test_loss
        The mean over the split's test rows of the model's loss, without the penalty.
    refit_loss
        The mean loss over the training rows after an unpenalised refit on `edges`, scaled as a
        negative log-likelihood in which each edge counts once. Constants may be left out.
    error
        Why the fit failed, if it did.
    """

    edges: pd.DataFrame | None
    converged: bool = False
    residual: float = np.nan
    test_loss: float = np.nan
    refit_loss: float = np.nan
    error: str = ""

    @property
    def size(self) -> int:
        """The number of edges."""
        return 0 if self.edges is None else len(self.edges)


class Path(Protocol):
    """Made by `estimator._open_path(source, runner, splits)`. The first split is all the rows.

    Each split is standardised by its own training rows.
    """

    @property
    def empty_alpha(self) -> float:
        """The smallest α at which all the rows give no edge."""

    @property
    def noise_alpha(self) -> float:
        """What `alpha="auto"` would be."""

    @property
    def inflation(self) -> Array:
        """For each mode, τ ≥ 1: the noise's measured variance over that of independent samples."""

    @property
    def n_passes(self) -> int:
        """Reads of the data so far."""

    def trace(self, alphas: Sequence[float], refit: bool) -> list[list[PathFit]]:
        """For each split, the fit at each of the falling `alphas`. `refit` is for the first split.

        It may be called again with other values. A failure at one α must not lose the others.
        """

    def fit(self, alpha: float) -> tuple[dict[str, Any], Any]:
        """The settings that stand for a traced α, and the result of a whole fit with them."""
