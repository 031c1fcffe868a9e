"""The values of α that a search tries, and their scores."""

import functools
import math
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
from palm_dist.selection.criteria import PAIR, Criterion, EdgeCount

# Each extension adds this many values, and ends this many times lower.
EXTENSION, REACH, MOST_EXTENSIONS = 5, 4.0, 4
MOST_REFINEMENTS = 3
# Of the time that a search has left: the usual parts of the pilot fits, the path and an extension.
OPENING_PORTION, FIRST_PORTION, LATER_PORTION = 0.15, 0.75, 0.4


@dataclass(frozen=True, eq=False)
class Point:
    """One α: its fit to all the rows, its fits to the other splits, and its score."""

    alpha: float
    whole: PathFit
    others: list[PathFit]
    score: float

    @property
    def edges(self) -> int:
        return 0 if self.whole.edges is None else len(self.whole.edges)

    @functools.cached_property
    def graph(self) -> bytes | None:
        """Equal for two points whose fits have the same edges."""
        if self.whole.edges is None:
            return None
        pairs = np.array([self.whole.edges[column] for column in PAIR], np.int64)
        return pairs[:, np.lexsort(pairs)].tobytes()


class Grid:
    """`points` are in order of falling α."""

    def __init__(
        self, estimator: GraphicalModel, source: Source, runner: Runner, criterion: Criterion
    ) -> None:
        self._source, self._criterion = source, criterion
        self._pairs = sum(math.comb(size, 2) for size in source.shape[1:])
        with stage(OPENING_PORTION):
            self.path = estimator._open_path(source, runner, [Split(), *criterion.splits(source)])
        self.points: list[Point] = []

    def explore(self, count: int) -> None:
        """Start with `count` values, and add more where the best lies."""
        top = (1 + PATH_TOL) * self.path.empty_alpha or self.path.noise_alpha or 1.0
        self.add(np.geomspace(top, min(top, self.path.noise_alpha or top) / 2, count))
        for _ in range(MOST_EXTENSIONS):
            if not self.is_cut_short():
                break
            last = self.points[-1].alpha
            self.add(np.geomspace(last, last / REACH, EXTENSION + 1)[1:])
        if isinstance(self._criterion, EdgeCount):
            self._refine(self._criterion.wanted)

    def add(self, alphas: Array) -> None:
        with stage(LATER_PORTION if self.points else FIRST_PORTION):
            by_split = self.path.trace(alphas.tolist(), self._criterion.refits)
        for alpha, (whole, *others) in zip(alphas, zip(*by_split, strict=True), strict=True):
            has_failed = any(_failure(fit, alpha) for fit in (whole, *others))
            score = np.nan if has_failed else self._criterion.score(self._source, whole, others)
            self.points.append(Point(float(alpha), whole, others, score))
        self.points.sort(key=lambda point: -point.alpha)

    def best(self) -> Point:
        scores = np.array([point.score for point in self.points])
        if np.isnan(scores).all():
            reasons = {reason for reason in self.table()["error"] if reason}
            raise InputError(f"No α could be scored. {' '.join(sorted(reasons))}")
        densities = np.array([point.edges for point in self.points]) / max(1, self._pairs)
        best = self.points[self._criterion.choose(scores, densities)]
        if self._criterion.refits and best.edges:
            # One graph has one refit. Its smallest α shrinks the weights least.
            best = [
                point
                for point in self.points
                if point.edges == best.edges and point.graph == best.graph
            ][-1]
        return best

    def is_cut_short(self) -> bool:
        """Whether a smaller α than any so far might be better."""
        last = self.points[-1]
        if isinstance(self._criterion, EdgeCount):
            return last.edges < min(self._criterion.wanted, self._pairs) and not last.whole.error
        return self.best() is last and last.edges < self._pairs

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

    def _refine(self, wanted: int) -> None:
        for _ in range(MOST_REFINEMENTS):
            fitted = [point for point in self.points if point.whole.edges is not None]
            above = next((i for i, point in enumerate(fitted) if point.edges > wanted), 0)
            if above == 0 or self.best().score <= wanted / 100:
                return
            between = np.geomspace(fitted[above - 1].alpha, fitted[above].alpha, EXTENSION + 2)
            self.add(between[1:-1])


def _failure(fit: PathFit, alpha: float) -> str:
    """Why the fit cannot be scored, if it cannot. One that is nearly converged can."""
    if fit.edges is None or fit.converged or fit.residual <= 10 * PATH_TOL * alpha:
        return fit.error
    return "The fit is far from converged."
