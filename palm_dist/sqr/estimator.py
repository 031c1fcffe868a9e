"""`SquareRootGraphicalModel`."""

import math
import warnings
from dataclasses import replace
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy.sparse as sp
import xarray as xr
from sklearn.exceptions import ConvergenceWarning

from palm_dist.arrays import Array
from palm_dist.engine.runner import Runner
from palm_dist.engine.subsets import Split
from palm_dist.errors import InputError
from palm_dist.io.paths import PathLike
from palm_dist.io.source import Axis, Source
from palm_dist.io.store.checkpoint import Checkpoint
from palm_dist.penalties import penalty_named
from palm_dist.sqr.design.margins import Margins
from palm_dist.sqr.distribution.joint import Joint
from palm_dist.sqr.families import FAMILIES, Family, family_named
from palm_dist.sqr.fit.default_alpha import HANDFUL, Isolation, PenaltyRule, too_rare
from palm_dist.sqr.fit.fitter import Fitter
from palm_dist.sqr.fit.path import SquareRootPath, WarmStart
from palm_dist.sqr.fit.symmetrise import Remedy, in_data_units, symmetrise
from palm_dist.sqr.fit.validation import open_table, passes_over
from palm_dist.sqr.parameters import Parameters, edge_table
from palm_dist.sqr.queries import SquareRootDistribution
from palm_dist.sqr.schedule.snapshots import format_1_start
from palm_dist.sqr.schedule.task_graph import PassBudget
from palm_dist.sqr.solver.penalty import SlopePenalty
from palm_dist.sqr.solver.state import Solution, TraceEntry

DENSE_UP_TO = 2000  # variables; beyond, `phi_` and `node_phi_` are sparse


class SquareRootGraphicalModel(SquareRootDistribution):
    """A graph over counts, skewed positive data, real numbers or yes-or-no data.

    With z = √x (z = x for the Gaussian), log Pr(x) = θᵀz + zᵀΦz + Σ_s B(x_s) − A(θ, Φ). Each
    variable s is regressed on the rest, by minimising

        mean[A(η₁, η₂) − η₁ z_s² − η₂ z_s] + Σ_{t≠s} P(w_st |Φ_st|; α)

    with η₁ = Φ_ss and η₂ = θ_s + 2 Σ_{t≠s} Φ_st z_t. The regressions are then joined.

    Parameters
    ----------
    family : {"poisson", "exponential", "gaussian", "bernoulli"}
    alpha : float or "auto"
        The penalty's strength. "auto" is a little above the largest chance correlation.
    penalty : {"l1", "scad", "mcp"}
    standardize : bool
        If true, w_st = 2 σ_s σ_t with σ the standard deviations of z, and α reads as a
        correlation. If false, w = 1.
    stabilize : bool or "auto"
        Remove any mode of a Poisson joint that lies far from the data: by lowering the diagonal
        of `phi_`, and failing that by shrinking the rest. "auto" never shrinks the edges of an
        `alpha` that you chose; `sample` and `score` warn if a mode is left.
    tol : float
        The optimality residual at which a regression stops. It has no unit.
    max_passes : int
        The most reads of the data, and the most rounds of a regression on rows that are in memory.
    checkpoint : path or URL, optional
        Where progress is saved, and a repeated call resumes from.

    Attributes
    ----------
    phi_ : (p, p)
        Symmetric and normalisable. An ndarray up to 2,000 variables, and a CSR array beyond.
    theta_ : (p,)
    node_phi_, node_theta_ : (p, p) and (p,)
        The separate regressions; row s is node s.
    alpha_ : float
    shrinkage_ : float
        Off the diagonal, `phi_` is this factor times the regressions' average; usually 1.
        The positive entries of heavy-tailed exponential columns may be weakened besides.

    See `GraphicalModel` for the attributes that both models have.
    """

    def __init__(
        self,
        family: str = "poisson",
        alpha: float | str = "auto",
        *,
        penalty: str = "l1",
        standardize: bool = True,
        stabilize: bool | str = "auto",
        tol: float = 1e-6,
        max_passes: int = 200,
        checkpoint: PathLike | None = None,
    ) -> None:
        self.family = family
        self.alpha = alpha
        self.penalty = penalty
        self.standardize = standardize
        self.stabilize = stabilize
        self.tol = tol
        self.max_passes = max_passes
        self.checkpoint = checkpoint

    def fit(self, X: Any, y: None = None) -> Self:
        """Fit to a table (n, p): anything that `open_source` takes."""
        source = self._open_source(X)
        checkpoint = self._open_checkpoint(source)
        with Runner() as runner:
            fitter = self._fitter(source, runner, checkpoint, self.max_passes)
            return self._fit(fitter, format_1_start(checkpoint, fitter.problem, fitter.independent))

    @classmethod
    def from_parameters(cls, phi: Any, theta: Any, family: str = "poisson") -> Self:
        """The model with these parameters, which is refused if it cannot be normalised.

        Parameters
        ----------
        phi : (p, p) array, sparse matrix or DataFrame
            Symmetric. A DataFrame's columns name the variables.
        theta : (p,)
        """
        model = cls(family)
        model._adopt(Parameters.given(family_named(family), phi, theta))
        model.converged_, model.n_passes_, model.history_ = True, 0, _history([], [])
        return model

    def factors(self) -> dict[str | int, pd.DataFrame]:
        """`phi_` as a labelled table, under the name of the columns' axis, or 0."""
        phi, (axis,) = self._joint().phi, self.axes_
        labels = axis.labels_or_positions()
        if isinstance(self.phi_, np.ndarray):
            return {axis.name or 0: pd.DataFrame(self.phi_, labels, labels)}
        table = pd.DataFrame.sparse.from_spmatrix(phi, labels, labels)
        return {axis.name or 0: table.fillna(0.0)}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.positive_only = self.family in FAMILIES and not FAMILIES[self.family].signed
        return tags

    def _edge_table(self) -> pd.DataFrame:
        regressions, std = self._parameters.regressions, self._parameters.conditional_std
        return edge_table(self._joint().coupling, regressions.coupling, std)

    def _open_source(self, X: Any) -> Source:
        family_named(self.family)
        penalty_named(self.penalty)
        number = isinstance(self.alpha, Real) and 0 <= self.alpha < np.inf
        if not (number or (isinstance(self.alpha, str) and self.alpha == "auto")):
            raise InputError(f"alpha must be 'auto' or one number from 0 up; got {self.alpha!r}.")
        if self.standardize not in (True, False):
            raise InputError(f"standardize must be True or False; got {self.standardize!r}.")
        if self.stabilize not in (True, False, "auto"):
            raise InputError(f"stabilize must be True, False or 'auto'; got {self.stabilize!r}.")
        return open_table(X)

    def _open_path(self, source: Source, runner: Runner, splits: list[Split]) -> SquareRootPath:
        fitter = self._fitter(source, runner, self._open_checkpoint(source), math.inf)
        return SquareRootPath(fitter, self._rule, splits)

    def _finish_search(self, start: WarmStart) -> None:
        # This α is no more the user's own than "auto" is.
        self.alpha, self.stabilize = start.alpha, bool(self.stabilize)
        start.fitter.budget.allow(self.max_passes)
        self._fit(start.fitter, start.solution)

    @property
    def _rule(self) -> PenaltyRule:
        return PenaltyRule(penalty_named(self.penalty), bool(self.standardize))

    def _fitter(
        self, source: Source, runner: Runner, checkpoint: Checkpoint, most_passes: float
    ) -> Fitter:
        family = family_named(self.family)
        budget = PassBudget(passes_over(source, family, runner, checkpoint), most_passes)
        return Fitter.open(budget, family, self.tol, self.max_passes, checkpoint)

    def _fit(self, fitter: Fitter, start: Solution) -> Self:
        passes, problem = fitter.passes, fitter.problem
        _warn_if_too_spread(problem.family, problem.margins)
        penalty = self._penalty(problem.margins)
        nodes, rounds = fitter.regress(penalty, start)
        regressed, axis = passes.count, passes.source.axes[1]
        remedy: Remedy = "any" if self.stabilize else "none"
        if self.stabilize == "auto" and self.alpha != "auto":
            remedy = "diagonal"
        joined = symmetrise(fitter, nodes, remedy)
        passes.verify()
        parameters = Parameters(
            axis,
            joined.joint,
            in_data_units(problem, nodes),
            in_data_units(problem, fitter.independent),
            problem.margins.std * np.sqrt(joined.unmended_variance),
            penalty.alpha,
            joined.shrinkage,
            joined.runaway,
            problem.margins.largest_total,
        )
        self._adopt(parameters)
        _warn_if_weakened(nodes, joined.solution)
        self._report(axis, nodes, joined.solution, rounds, regressed, passes.count)
        return self

    def _penalty(self, margins: Margins) -> SlopePenalty:
        if self.alpha != "auto":
            return self._rule.at(float(self.alpha), margins)
        if len(rare := np.flatnonzero(too_rare(margins))):
            warnings.warn(
                f"{len(rare):,} columns have under {HANDFUL} non-zeros, too few to tell an edge "
                "from chance, and are left isolated. Give alpha as a number to include them.",
                stacklevel=4,
            )
        isolation = Isolation(too_rare(margins)) if len(rare) else None
        return replace(
            self._rule.at(self._rule.noise_alpha(margins), margins), pair_weights=isolation
        )

    def _adopt(self, parameters: Parameters) -> None:
        self._parameters = parameters
        self._set_axes((parameters.axis,))
        joint, regressions = parameters.joint, parameters.regressions
        self.phi_, self.theta_ = _matrix(joint), joint.theta
        self.node_phi_, self.node_theta_ = _matrix(regressions), regressions.theta
        self.alpha_, self.shrinkage_ = parameters.alpha, parameters.shrinkage

    def _report(
        self,
        axis: Axis,
        nodes: Solution,
        symmetric: Solution,
        rounds: list[TraceEntry],
        regressed: int,
        n_passes: int,
    ) -> None:
        """Set the history, whose last row is the joined model's, and warn of unfinished nodes."""
        residual = float(max(nodes.residual.max(), symmetric.residual.max()))
        last = TraceEntry(rounds[-1].objective if rounds else 0.0, residual, symmetric.slopes.nnz)
        first = regressed - len(rounds) + 1
        counts = np.arange(first, regressed + 1) if first > 1 else [regressed] * len(rounds)
        self.n_passes_, self.history_ = n_passes, _history([*counts, n_passes], [*rounds, last])
        unfinished = np.flatnonzero(~(nodes.converged & symmetric.converged))
        self.converged_ = not len(unfinished)
        if not self.converged_:
            names = ", ".join(axis.describe(int(s)) for s in unfinished[:3])
            warnings.warn(
                f"The regressions of {len(unfinished)} of {axis.size} columns are unfinished, such "
                f"as {names}: the residual is {residual:.2e}, short of tol={self.tol:g}. The "
                f"others are sound. {self._joint().family.difficulty} A larger alpha or "
                "max_passes may help.",
                ConvergenceWarning,
                stacklevel=4,
            )

    def _to_dataset(self) -> xr.Dataset:
        return self._parameters.to_dataset()

    def _read_dataset(self, content: xr.Dataset) -> None:
        self._adopt(Parameters.from_dataset(content))


def _warn_if_too_spread(family: Family, margins: Margins) -> None:
    count, p = (
        np.count_nonzero(margins.varies & (margins.std > family.largest_std)),
        len(margins.mean),
    )
    if count > p / 2:
        message = f"{count:,} of {p:,} columns are too spread out for the {family.name} family."
        warnings.warn(f"{message} {family.difficulty}", stacklevel=4)


def _warn_if_weakened(nodes: Solution, joined: Solution) -> None:
    if (kept := abs(joined.slopes).sum()) < (total := abs(nodes.slopes).sum()) / 2:
        warnings.warn(
            f"To make a sound distribution, phi_ keeps only {kept / total:.0%} of the "
            "regressions' weights, so samples and likelihoods understate the dependencies. "
            "node_phi_, and the edges and their strengths, are not affected.",
            stacklevel=4,
        )


def _matrix(joint: Joint) -> Array | sp.csr_array:
    return joint.phi if len(joint.theta) > DENSE_UP_TO else joint.phi.toarray()


def _history(passes: list[int], rounds: list[TraceEntry]) -> pd.DataFrame:
    objective, residual, n_slopes = np.array(rounds, float).reshape(-1, 3).T
    edges = (n_slopes.astype(int) + 1) // 2
    columns = {"passes": np.array(passes, int), "objective": objective, "residual": residual}
    return pd.DataFrame(columns | {"edges": edges})
