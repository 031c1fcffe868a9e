"""The questions about gaps and about fit that every family of the Square Root model answers."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from palm_dist.engine.runner import Runner
from palm_dist.io.source import Source
from palm_dist.model.base import root_seed
from palm_dist.model.check import affordable, checked_rows, comparison
from palm_dist.model.residuals import Residuals
from palm_dist.sqr import gaps
from palm_dist.sqr.design.rows import Rows
from palm_dist.sqr.distribution.completion import JointImputer
from palm_dist.sqr.queries import SquareRootDistribution
from palm_dist.sqr.residuals import latent_residuals, root_residuals

GIBBS_ROWS = 4000  # the most that a check draws where each costs sweeps


class SquareRootCompletion(SquareRootDistribution):
    def impute(self, X: Any, *, covariates: Any = None, exposure: Any = None) -> Any:
        """The model's columns of `X`, with each gap's mean given the rest of its row.

        The result is sparse if `X` is, and otherwise a DataFrame if `X` is one or has labels. A gap
        in a column of text gets the level nearest to its mean.
        """
        family = self._joint().family
        with Runner() as runner:
            passes = self._passes(runner, X, covariates, exposure)
            values = gaps.imputed(passes, family, self._predictor())
        axes = passes.source.axes
        is_labelled = isinstance(X, pd.DataFrame) or any(a.labels is not None for a in axes)
        if sp.issparse(values) or not is_labelled:
            return values
        index, columns = (pd.Index(a.labels_or_positions(), name=a.name) for a in axes)
        if isinstance(X, pd.DataFrame) and len(X) == len(index) and axes[0].name == X.index.name:
            index = X.index
        return gaps.with_levels(pd.DataFrame(values, index, columns), self._levels)

    def check(
        self, X: Any, *, covariates: Any = None, exposure: Any = None, random_state: Any = 0
    ) -> pd.DataFrame:
        """The statistics of `X` beside those of rows drawn with its covariates and depths.

        Columns
        -------
        statistic
            "mean", "variance", "zeros" (their share), "correlation" (Spearman's, of the data's 50
            strongest pairs) or "coverage" (of the 90% intervals, given the rest of each row).
        variable, other
            The column's label, and for a correlation the second one's.
        data, model
        """
        family, predictor = self._joint().family, self._predictor()
        with Runner() as runner:
            passes = self._passes(runner, X, covariates, exposure)
            gaps.require_allowed(passes, family)
            rows, count = checked_rows(passes), affordable(self.n_features_in_)
            count = count if self._parameters.has_exact_draws else min(count, GIBBS_ROWS)
            design = Rows.of(rows).design
            order = np.random.default_rng(0).permutation(len(design))
            draws = self._draw(runner, design[np.resize(order, count)], root_seed(random_state))
        labels = self.axes_[0].labels_or_positions()
        return comparison(rows.values, draws, labels, gaps.coverage(predictor, rows))

    def _residuals(self, source: Source, runner: Runner) -> Residuals:
        passes, fitted = self._passes(runner, source, None, None), self._parameters
        if fitted.copula is not None:
            return Residuals(passes, partial(latent_residuals, fitted.copula), 1.0)
        return Residuals(passes, partial(root_residuals, fitted.regressions), 1.0)

    def _predictor(self) -> gaps.Imputer:
        fitted = self._parameters
        if fitted.copula is not None:
            return fitted.copula
        base = fitted.base
        return JointImputer(fitted.law, base.family.moments(base.diagonal, base.theta).mean)
