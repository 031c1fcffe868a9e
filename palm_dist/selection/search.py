"""`AlphaSearch`."""

import warnings
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted

from palm_dist.arrays import Array
from palm_dist.display.summary import Summary, search_summary
from palm_dist.engine.runner import Runner
from palm_dist.errors import InputError, SearchWarning, require_choice, require_count, require_rate
from palm_dist.graphs.mode_graph import ModeGraph
from palm_dist.graphs.tables import labelled_edges
from palm_dist.io.open import open_source
from palm_dist.io.paths import PathLike
from palm_dist.model.base import GraphicalModel
from palm_dist.model.graph_estimator import GraphEstimator
from palm_dist.progress.timeline import job
from palm_dist.selection.criteria import (
    CRITERIA,
    PAIR,
    Criterion,
    EdgeCount,
    FalseDiscoveryRate,
    StARS,
    edge_shares,
)
from palm_dist.selection.grid import Grid
from palm_dist.selection.storage import settings_of, write_search

MOST_FITS = 10_000  # along a path, or for one α: a hundred times what a careful search takes


class AlphaSearch(GraphEstimator):
    """Choose α for any model, from one warm-started path of fits.

    The path falls from the smallest α that gives an empty graph to half the noise level, and goes
    on if the best α is its last. For tensors, each mode's α keeps a fixed ratio to it: the ratios
    of the estimator's own `alpha`.

    Parameters
    ----------
    estimator
        Any palm_dist model. It is not changed.
    criterion : "ebic", "cv" or "stars"
        Extended BIC on refitted supports; cross-validation in blocks; or stability selection.
    n_edges : int, optional
        Instead of a criterion: look for a graph with about this many edges.
    fdr : float, optional
        Instead of a criterion: the largest graph with this false discovery rate. With "stars", the
        most that it accepts, which is 0.25 by default; 1 leaves the choice to stability alone.
    alphas : int or sequence of float
        How many values the path starts with; or the values themselves, and then no others.
    gamma : float
        The extended BIC's weight on the number of nodes. 0 is the ordinary BIC.
    cv : int
        The number of folds.
    n_subsamples, instability, random_state
        For StARS: how many subsamples, the largest share of pairs on which two may disagree, and
        their seed.

    Attributes
    ----------
    best_estimator_
        The fit to all the data at `best_alpha_`.
    best_alpha_ : float
    best_index_ : int
        Its row in `results_`.
    results_ : DataFrame
        By falling `alpha`: `edges`, `score` (lower is better), `converged`, `residual`, and the
        `error` of any fit that failed.
    explanation_ : str
        What was chosen, and why.
    n_passes_ : int
    """

    best_estimator_: GraphicalModel

    def __init__(
        self,
        estimator: GraphicalModel,
        criterion: str = "ebic",
        *,
        n_edges: int | None = None,
        fdr: float | None = None,
        alphas: int | Sequence[float] = 20,
        gamma: float = 0.5,
        cv: int = 5,
        n_subsamples: int = 20,
        instability: float = 0.05,
        random_state: Any = 0,
    ) -> None:
        self.estimator = estimator
        self.criterion = criterion
        self.n_edges = n_edges
        self.fdr = fdr
        self.alphas = alphas
        self.gamma = gamma
        self.cv = cv
        self.n_subsamples = n_subsamples
        self.instability = instability
        self.random_state = random_state

    def fit(self, X: Any, y: None = None, *, covariates: Any = None, exposure: Any = None) -> Self:
        """Search on `X`, `covariates` and `exposure`: anything that the estimator takes."""
        criterion, given = self._criterion(), self._given_alphas()
        model = clone(self.estimator)
        source = model._open_source(open_source(X, covariates=covariates, exposure=exposure))
        with job("α search"), Runner() as runner:
            grid = Grid(model, source, runner, criterion)
            if given is None:
                grid.explore(int(self.alphas))  # type: ignore[arg-type]
            else:
                grid.add(given)
            best = grid.best()
            chosen, result = grid.path.fit(best.alpha)
            self.best_estimator_ = model.set_params(**chosen)._adopt(result)
            self.n_passes_ = grid.path.n_passes
        if isinstance(criterion, StARS):
            pairs = pd.MultiIndex.from_frame(model._edge_table()[PAIR])
            model._stability = edge_shares(best.others).reindex(pairs, fill_value=0.0).to_numpy()
        self.results_, self.best_alpha_ = grid.table(), best.alpha
        self.best_index_ = grid.points.index(best)
        self._settings = settings_of(self)
        self._tables = [point.whole.edges for point in grid.points]
        # An edge or two may come or go on the way from the path's tolerance to the estimator's.
        self.results_.loc[self.best_index_, "edges"] = found = len(model._edge_table())
        self.explanation_, self._score_name = (
            self._explain(criterion, grid, found),
            criterion.measure,
        )
        if (failed := self.results_["error"].astype(bool)).any():
            warnings.warn(
                f"{failed.sum()} of {len(failed)} values of α could not be scored. "
                f"{self.results_['error'][failed].iloc[0]} See the table of results.",
                ConvergenceWarning,
                stacklevel=2,
            )
        if self.n_edges is None and (not found or grid.is_cut_short()):
            warnings.warn(self.explanation_, SearchWarning, stacklevel=2)
        return self

    def edges(self, index: int | None = None) -> pd.DataFrame:
        """The edges of the best fit, or of the fit in row `index` of `results_`."""
        check_is_fitted(self)
        if index is None or index == self.best_index_:
            return self.best_estimator_.edges()
        if not -len(self._tables) <= index < len(self._tables):
            raise InputError(f"results_ has {len(self._tables)} rows, and no row {index}.")
        if (table := self._tables[index]) is None:
            raise InputError(f"The fit in row {index} failed: {self.results_['error'].iloc[index]}")
        return labelled_edges(self.best_estimator_._graphs(table))

    def score(self, X: Any, y: None = None, **given: Any) -> float:
        """The best estimator's mean log-likelihood. `given` may be `covariates` and `exposure`."""
        check_is_fitted(self)
        return self.best_estimator_.score(X, **given)

    def save(self, path: PathLike, overwrite: bool = False) -> None:
        """Write the best model as its own `save` does, and the path with it.

        `palm_dist.load` returns that model, with this search as its `search_`.
        """
        check_is_fitted(self)
        write_search(self, path, overwrite)

    @property
    def n_features_in_(self) -> int:
        return self.best_estimator_.n_features_in_

    @property
    def feature_names_in_(self) -> Array:
        return self.best_estimator_.feature_names_in_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags = get_tags(self.estimator).input_tags
        return tags

    def _graphs(self) -> list[ModeGraph]:
        return self.best_estimator_._graphs()

    def _summary(self) -> Summary:
        best, name = self.best_estimator_._summary(), self._score_name
        return search_summary(best, self.results_, name, self.best_alpha_, self.explanation_)

    def _explain(self, who: Criterion, grid: Grid, found: int) -> str:
        best, path = grid.best(), grid.path
        text = f"{who} chose α = {best.alpha:.3g} of {len(grid.points)} values: {found} edges."
        if self.results_["error"].astype(bool).any():
            text += " Some values could not be scored, so it may not be the best."
        elif not found and self.n_edges != 0:
            text += (
                f" The graph is empty: the first edge enters at α = {path.empty_alpha:.3g}, noise "
                f"alone can reach {path.noise_alpha:.3g}, and no edge earned its place. The "
                "variables may be independent, or the samples too few. To see the likeliest edges "
                "all the same, give n_edges (--edges)."
            )
        elif grid.is_cut_short():
            text += " That is the smallest α tried, so a denser graph may suit the data better."
        return text

    def _criterion(self) -> Criterion:
        if not isinstance(self.estimator, GraphicalModel):
            raise InputError(f"estimator must be a palm_dist model; got {self.estimator!r}.")
        if self.estimator.checkpoint is not None:
            raise InputError("A search for α cannot be resumed, so it takes no checkpoint.")
        require_count("n_edges", 0 if self.n_edges is None else self.n_edges, least=0)
        require_count("cv", self.cv, least=2, most=MOST_FITS)
        require_count("n_subsamples", self.n_subsamples, least=2, most=MOST_FITS)
        for name, value, most in (("gamma", self.gamma, 1), ("instability", self.instability, 0.5)):
            if not (isinstance(value, Real) and 0 <= value <= most):
                raise InputError(f"{name} must be from 0 to {most}; got {value!r}.")
        if (fdr := self.fdr) is not None:
            require_rate("fdr", fdr)
        require_choice("criterion", self.criterion, CRITERIA)
        if self.n_edges is not None and self.criterion != "ebic":
            raise InputError(f"Give n_edges or criterion={self.criterion!r}, not both.")
        if fdr is not None and (self.n_edges is not None or self.criterion == "cv"):
            raise InputError("Give fdr by itself, or with criterion='stars'.")
        if self.n_edges is not None:
            return EdgeCount(self.n_edges)
        if fdr is not None and self.criterion == "ebic":
            return FalseDiscoveryRate(fdr)
        return CRITERIA[self.criterion](self)

    def _given_alphas(self) -> Array | None:
        if isinstance(self.alphas, Integral) and int(self.alphas) >= 2:
            require_count("alphas", self.alphas, most=MOST_FITS)
            return None
        values = np.asarray(self.alphas)
        is_list = values.dtype.kind in "iuf" and values.ndim == 1 and values.size
        if not (is_list and np.all((values > 0) & (values < np.inf))):
            raise InputError(
                f"alphas must be a count from 2, or positive numbers; got {self.alphas!r}."
            )
        require_count("The number of alphas", values.size, most=MOST_FITS)
        return np.unique(values.astype(float))[::-1]
