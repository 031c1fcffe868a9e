"""The values of α that a search tries, and their scores."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from palm_dist.arrays import Array
from palm_dist.engine.runner import Runner
from palm_dist.engine.subsets import Split
from palm_dist.errors import InputError
from palm_dist.io.source import Source
from palm_dist.model.base import GraphicalModel
from palm_dist.model.path import PATH_TOL, PathFit
from palm_dist.progress.timeline import stage
from palm_dist.selection.criteria import Criterion, EdgeCount, Evidence, FalseDiscoveryRate

EXTENSION, MOST_EXTENSIONS = 5, 4  # the values that each adds, and their number
MOST_REFINEMENTS = 3
# Of the time that a search has left: the usual parts of the pilot fits, the path and an extension.
OPENING_PORTION, FIRST_PORTION, LATER_PORTION = 0.3, 0.6, 0.35


@dataclass(frozen=True, eq=False)
class Point:
    """One α: its fit to all the rows, its fits to the other splits, and its score."""

    alpha: float
    whole: PathFit
    others: list[PathFit]
    score: float

    @property
    def edges(self) -> int:
        return self.whole.size


class Grid:
    """`points` are in order of falling α."""

    def __init__(
        self, estimator: GraphicalModel, source: Source, runner: Runner, criterion: Criterion
    ) -> None:
        with stage(OPENING_PORTION):
            self.path = estimator._open_path(source, runner, [Split(), *criterion.splits(source)])
        self._criterion, self._evidence = criterion, Evidence(source, self.path.inflation)
        has_levels = isinstance(estimator.get_params()["alpha"], str)
        self._default_alpha = self.path.noise_alpha if has_levels else np.inf
        self.points: list[Point] = []

    def explore(self, count: int) -> None:
        """Start with `count` values, and add more where the best lies."""
        top = (1 + PATH_TOL) * self.path.empty_alpha or self.path.noise_alpha or 1.0
        bottom = (self.path.noise_alpha or top) * self._criterion.lowest_multiple(self._evidence)
        self.add(np.geomspace(top, min(top / 2, bottom), count))
        for _ in range(MOST_EXTENSIONS):
            if not self.is_cut_short():
                break
            last = self.points[-1].alpha
            self.add(np.geomspace(last, last / self._criterion.reach, EXTENSION + 1)[1:])
        for _ in range(MOST_REFINEMENTS):
            if (ends := self._bracket()) is None:
                break
            self.add(np.geomspace(ends[0].alpha, ends[1].alpha, EXTENSION + 2)[1:-1])

    def add(self, alphas: Array) -> None:
        with stage(LATER_PORTION if self.points else FIRST_PORTION):
            by_split = self.path.trace(alphas.tolist(), self._criterion.refits)
        for alpha, (whole, *others) in zip(alphas, zip(*by_split, strict=True), strict=True):
            has_failed = any(_failure(fit, alpha) for fit in (whole, *others))
            score = np.nan if has_failed else self._criterion.score(self._evidence, whole, others)
            self.points.append(Point(float(alpha), whole, others, score))
        self.points.sort(key=lambda point: -point.alpha)

    def best(self) -> Point:
        scores = np.array([point.score for point in self.points])
        if np.isnan(scores).all():
            reasons = {reason for reason in self.table()["error"] if reason}
            raise InputError(
                f"No α could be scored on {len(self._evidence.source)} sample(s). "
                + " ".join(sorted(reasons))
            )
        fits = [point.whole for point in self.points]
        above_noise = sum(point.alpha >= self._default_alpha for point in self.points)
        evidence = self._evidence._replace(above_noise=above_noise)
        return self.points[self._criterion.choose(evidence, scores, fits)]

    def is_cut_short(self) -> bool:
        """Whether a smaller α than any so far might be better."""
        last = self.points[-1]
        if isinstance(self._criterion, EdgeCount):
            return (
                last.edges < min(self._criterion.wanted, self._evidence.pairs)
                and not last.whole.error
            )
        return self.best() is last and last.edges < self._evidence.pairs

    def table(self) -> pd.DataFrame:
        rows = []
        for point in self.points:
            fits = [point.whole, *point.others]
            failures = (_failure(fit, point.alpha) for fit in fits)
            unscored = "The refit did not converge." if np.isnan(point.score) else ""
            rows.append(
                {
                    "alpha": point.alpha,
                    "edges": point.edges,
                    "score": point.score,
                    "converged": all(fit.converged for fit in fits),
                    "residual": float(np.max([fit.residual for fit in fits])),
                    "error": next(filter(None, failures), unscored),
                }
            )
        return pd.DataFrame(rows)

    def _bracket(self) -> tuple[Point, Point] | None:
        """Two neighbours between which a better graph may lie, for a criterion that has a goal."""
        fitted, best = (
            [point for point in self.points if point.whole.edges is not None],
            self.best(),
        )
        match self._criterion:
            case EdgeCount(wanted) if best.score > wanted / 100:
                beyond = [k for k, point in enumerate(fitted) if point.edges > wanted]
            case FalseDiscoveryRate():
                beyond = [k for k, point in enumerate(fitted) if point.edges > best.edges]
                beyond = (
                    beyond if beyond and fitted[beyond[0]].edges > 1.01 * best.edges + 1 else []
                )
            case _:
                return None
        return (fitted[beyond[0] - 1], fitted[beyond[0]]) if beyond and beyond[0] else None


def _failure(fit: PathFit, alpha: float) -> str:
    """Why the fit cannot be scored, if it cannot. One that is nearly converged can."""
    if fit.edges is None or fit.converged or fit.residual <= 10 * PATH_TOL * alpha:
        return fit.error
    return "The fit is far from converged."
