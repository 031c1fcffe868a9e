"""`SquareRootGraphicalModel`."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy.sparse as sp
import xarray as xr

from palm_dist.arrays import Array
from palm_dist.engine.passes import Passes
from palm_dist.engine.runner import Runner
from palm_dist.engine.subsets import Split
from palm_dist.errors import InputError, require_choice
from palm_dist.io.axes.dates import local_days
from palm_dist.io.open import open_source
from palm_dist.io.paths import PathLike
from palm_dist.io.source import Axis, Source
from palm_dist.io.store.checkpoint import Checkpoint
from palm_dist.penalties import PENALTIES
from palm_dist.progress import timeline
from palm_dist.sqr.completion import SquareRootCompletion
from palm_dist.sqr.copula.cells import COPULA
from palm_dist.sqr.copula.fit import open_fitter, pending_refit
from palm_dist.sqr.distribution.joint import Joint
from palm_dist.sqr.drivers.adjustment import KnownCycles
from palm_dist.sqr.families import FAMILIES, family_named
from palm_dist.sqr.fit import diagnostics
from palm_dist.sqr.fit.cycles import without_cycles
from palm_dist.sqr.fit.fitter import Fitter
from palm_dist.sqr.fit.inference import refits
from palm_dist.sqr.fit.path import SquareRootPath, WarmStart
from palm_dist.sqr.fit.redundancy import redundancy_notes
from palm_dist.sqr.fit.symmetrise import Remedy, averaged, in_data_units, symmetrise
from palm_dist.sqr.fit.validation import open_table
from palm_dist.sqr.noise.levels import PenaltyRule
from palm_dist.sqr.parameters import Parameters, edge_table
from palm_dist.sqr.refit.stochastic import MOST_LINKED, is_too_wide
from palm_dist.sqr.schedule.snapshots import format_1_start
from palm_dist.sqr.schedule.task_graph import PassBudget
from palm_dist.sqr.solver.state import Solution, TraceEntry

DENSE_UP_TO = 2000  # variables; beyond, `phi_` and `node_phi_` are sparse


class SquareRootGraphicalModel(SquareRootCompletion):
    """A graph over the columns of a table: counts, amounts, ratings, yes or no, or a mixture.

    With z = √x (z = x for the Gaussian), log Pr(x) = θᵀz + zᵀΦz + Σ_s B(x_s) − A(θ, Φ). Each
    variable s is regressed on the rest, by minimising

        mean[A(η₁, η₂) − η₁ z_s² − η₂ z_s] + Σ_{t≠s} P(w_st |Φ_st|; α)

    with η₁ = Φ_ss and η₂ = θ_s + 2 Σ_{t≠s} Φ_st z_t. The regressions are then joined.

    Parameters
    ----------
    family : {"auto", "copula", "poisson", "exponential", "gaussian", "bernoulli"}
        The copula is the Gaussian family on latent variables, and takes any columns, with gaps.
        "auto" takes one of the other four where it fits the data, and otherwise the copula.
    alpha : float or "auto"
        The penalty's strength. "auto" gives each pair a level a little above what chance can give
        it, as measured on the data, and takes out cycles, and a trend if the rows are dated.
    depth : bool or "auto"
        Adjust counts for a factor that all the columns of a row share. "auto" does so where the
        data show one. Unless it is False, empty rows that are unlike the rest are left out.
    penalty : {"auto", "l1", "scad", "mcp"}
        "auto" is MCP for the copula, and otherwise ℓ1.
    standardize : bool
        If true, w_st = 2 σ_s σ_t with σ the standard deviations of z, and α reads as a
        correlation. If false, w = 1.
    stabilize : bool or "auto"
        Remove any mode of a Poisson joint that lies far from the data: by lowering the diagonal
        of `phi_`, and failing that by shrinking the rest. "auto" never shrinks the edges of an
        `alpha` that you chose.
    refit : bool
        Sample, score and predict under a joint that is refitted on the chosen edges when first
        needed, and not under `phi_`, which the penalty has shrunk. The copula always does.
    tol : float
        The optimality residual at which a regression stops. It has no unit.
    max_passes : int
        The most reads of the data, and the most rounds of a regression on rows that are in memory.
    checkpoint : path or URL, optional
        Where progress is saved, and a repeated call resumes from.

    Attributes
    ----------
    family_, penalty_ : str
    phi_ : (p, p)
        Symmetric and normalisable. An ndarray up to 2,000 variables, and a CSR array beyond.
    theta_ : (p,)
    node_phi_, node_theta_ : (p, p) and (p,)
        The separate regressions; row s is node s.
    alpha_ : float
        For "auto", the level of a pair of normal columns with the table's average noise.
    depth_ : (n,) or None
        Each training row's depth or exposure, near 1 on average; None if there was no adjustment.
    effective_samples_ : float or None
        How many independent rows would give correlations as precise; None without training data.
    shrinkage_ : float
        Off the diagonal, `phi_` is this factor times the regressions' average; usually 1.
        The positive entries of heavy-tailed exponential columns may be weakened besides.

    See `GraphicalModel` for the attributes that both models have.
    """

    def __init__(
        self,
        family: str = "auto",
        alpha: float | str = "auto",
        *,
        depth: bool | str = "auto",
        penalty: str = "auto",
        standardize: bool = True,
        stabilize: bool | str = "auto",
        refit: bool = True,
        tol: float = 1e-6,
        max_passes: int = 200,
        checkpoint: PathLike | None = None,
    ) -> None:
        self.family = family
        self.alpha = alpha
        self.depth = depth
        self.penalty = penalty
        self.standardize = standardize
        self.stabilize = stabilize
        self.refit = refit
        self.tol = tol
        self.max_passes = max_passes
        self.checkpoint = checkpoint

    def fit(self, X: Any, y: None = None, *, covariates: Any = None, exposure: Any = None) -> Self:
        """Fit to a table (n, p): anything that `open_source` takes.

        Parameters
        ----------
        covariates
            Numbers, categories or dates that drive the columns, and get no node: values aligned
            with the rows, or names of columns, of `obs` or of coordinates.
        exposure
            Each row's known depth, size or duration, given likewise.
        """
        source = self._open_source(open_source(X, covariates=covariates, exposure=exposure))
        checkpoint = self._open_checkpoint(source)
        with timeline.job("SQR fit"), Runner() as runner:
            fitter = self._fitter(source, runner, checkpoint, self.max_passes)
            start = format_1_start(checkpoint, fitter.problem, fitter.edgeless)
            return self._fit(fitter, self._rule(fitter), start)

    @classmethod
    def from_parameters(cls, phi: Any, theta: Any, family: str = "poisson") -> Self:
        """The model with these parameters, which is refused if it cannot be normalised.

        Parameters
        ----------
        phi : (p, p) array, sparse matrix or DataFrame
            Symmetric. A DataFrame's columns name the variables.
        theta : (p,)
        """
        model = cls(family=family)
        model._adopt(Parameters.given(family_named(family), phi, theta))
        model.converged_, model.n_passes_ = True, 0
        model.history_ = diagnostics.history_table([], [])
        return model

    def factors(self) -> dict[str | int, pd.DataFrame]:
        """`phi_` as a labelled table, under the name of the columns' axis, or 0."""
        phi, (axis,) = self._joint().phi, self.axes_
        labels = axis.labels_or_positions()
        if isinstance(self.phi_, np.ndarray):
            return {axis.name or 0: pd.DataFrame(self.phi_, labels, labels)}
        table = pd.DataFrame.sparse.from_spmatrix(phi, labels, labels)
        return {axis.name or 0: table.fillna(0.0)}

    def joint_parameters(self) -> tuple[Array | sp.csr_array, Array]:
        """The Φ and θ under which rows are sampled, scored and predicted; see `refit`."""
        law = self._law()
        return _matrix(law), law.theta

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self.family not in FAMILIES
        tags.input_tags.positive_only = self.family in FAMILIES and not FAMILIES[self.family].signed
        return tags

    def _edge_table(self) -> pd.DataFrame:
        fitted = self._parameters
        couplings = self._joint().coupling, fitted.regressions.coupling
        return edge_table(*couplings, fitted.conditional_std, fitted.statistics, fitted.cyclic)

    def _open_source(self, X: Any) -> Source:
        require_choice("family", self.family, ["auto", COPULA, *FAMILIES])
        if self.refit not in (True, False) or (self.family == COPULA and not self.refit):
            raise InputError(
                f"refit must be True or, except for the copula, False; got {self.refit!r}."
            )
        require_choice("penalty", self.penalty, ["auto", *PENALTIES])
        number = isinstance(self.alpha, Real) and 0 <= self.alpha < np.inf
        if not (number or (isinstance(self.alpha, str) and self.alpha == "auto")):
            raise InputError(f"alpha must be 'auto' or one number from 0 up; got {self.alpha!r}.")
        if self.standardize not in (True, False):
            raise InputError(f"standardize must be True or False; got {self.standardize!r}.")
        if self.stabilize not in (True, False, "auto"):
            raise InputError(f"stabilize must be True, False or 'auto'; got {self.stabilize!r}.")
        if self.depth not in (True, False, "auto"):
            raise InputError(f"depth must be True, False or 'auto'; got {self.depth!r}.")
        return self._learn_covariates(open_table(X))

    def _require_codes_suit(self, levels: Mapping[str, Sequence[str]]) -> None:
        if self.family not in FAMILIES:
            return
        is_binary = family_named(self.family).binary
        unsuited = {
            name: texts for name, texts in levels.items() if not is_binary or len(texts) > 2
        }
        super()._require_codes_suit(unsuited)

    def _open_path(self, source: Source, runner: Runner, splits: list[Split]) -> SquareRootPath:
        fitter = self._fitter(source, runner, self._open_checkpoint(source), math.inf)
        return SquareRootPath(fitter, self._rule(fitter), splits)

    def _finish_search(self, start: WarmStart) -> None:
        rule = self._rule(start.fitter)
        # This α is no more the user's own than "auto" is.
        self.alpha, self.stabilize = start.alpha, bool(self.stabilize)
        start.fitter.budget.allow(self.max_passes)
        self._fit(start.fitter, rule, start.solution)

    def _rule(self, fitter: Fitter) -> PenaltyRule:
        shape = PENALTIES[self._penalty_name(fitter.origin.cells is not None)]
        return PenaltyRule(shape, bool(self.standardize), self.alpha == "auto")

    def _penalty_name(self, is_copula: bool) -> str:
        # What ℓ1 takes off a strong edge, it gives to the neighbour's neighbours as false edges.
        return self.penalty if self.penalty != "auto" else "mcp" if is_copula else "l1"

    def _fitter(
        self, source: Source, runner: Runner, checkpoint: Checkpoint, most_passes: float
    ) -> Fitter:
        if is_auto := self.alpha == "auto":  # a number asks for the stated objective, and no other
            source = source.aligning(days=local_days(source.axes[0].labels))
        budget = PassBudget(Passes(source, runner, checkpoint=checkpoint), most_passes)
        depth = "auto" if self.depth == "auto" else bool(self.depth)
        opener = partial(open_fitter, self.family, depth, self.tol, self.max_passes)
        if is_auto:
            return without_cycles(opener, budget, checkpoint)
        return opener(budget, checkpoint, KnownCycles())

    def _fit(self, fitter: Fitter, rule: PenaltyRule, start: Solution) -> Self:
        passes, problem, table = fitter.passes, fitter.problem, fitter.preparation
        alpha = self._level(fitter, rule)
        nodes, rounds = fitter.regress(rule.at(alpha, problem.margins, table.levels), start)
        regressed, axis = passes.count, passes.source.axes[1]
        works = (
            averaged(fitter, nodes),
            fitter.independent(nodes),
            refits(fitter, [nodes], [slice(1)]),
        )
        average, independent, [refit] = fitter.run("refit", *works)
        remedy: Remedy = "any" if self.stabilize else "none"
        if self.stabilize == "auto" and self.alpha != "auto":
            remedy = "diagonal"
        joined = symmetrise(fitter, average, independent, remedy)
        passes.verify()
        joint, origin = joined.joint, fitter.origin
        pending = pending_refit(fitter, nodes, joint, bool(self.refit), rule.by_pair)
        parameters = Parameters(
            axis,
            joint,
            in_data_units(problem, nodes),
            in_data_units(problem, independent),
            problem.margins.std * np.sqrt(average.variance),
            alpha,
            joined.shrinkage,
            joined.runaway if pending is None else joined.runaway[:0],
            problem.margins.largest_total,
            refit.of_edges(joint.coupling, table.levels, problem.family.signed),
            table.levels.effective_samples,
            table.adjustment,
            table.depths,
            pending,
            origin.cells,
            table.noise.cyclic_roots,
        )
        self._adopt(parameters)
        self._note_decisions(fitter)
        self.notes_ += redundancy_notes(passes, joint.coupling, refit.solution.variance)
        if self.refit and is_too_wide(joint):
            self.notes_.append(
                f"Over {MOST_LINKED:,} columns have edges, so samples and scores use the penalised "
                "weights, with no refit. The copula family refits at any width."
            )
        if not parameters.has_exact_draws:
            diagnostics.warn_if_weakened(nodes, joined.solution)
        self._report(axis, nodes, joined.solution, rounds, regressed, passes.count)
        if self.converged_ and not joint.coupling.nnz:
            self.notes_.append(table.why_empty(None if rule.by_pair else alpha))
        return self

    def _level(self, fitter: Fitter, rule: PenaltyRule) -> float:
        """The α to fit with. It warns first of columns that the family will not suit at any."""
        diagnostics.warn_if_too_spread(fitter.problem.family, fitter.problem.margins)
        levels = fitter.preparation.levels
        return rule.noise_alpha(levels) if self.alpha == "auto" else float(self.alpha)

    def _note_decisions(self, fitter: Fitter) -> None:
        names = self._covariates.names if self._covariates else []
        self.notes_ += fitter.origin.notes
        self.notes_ += fitter.preparation.notes(len(fitter.passes.source), names)

    def _adopt(self, parameters: Parameters) -> None:
        self._parameters = parameters
        self._set_axes((parameters.axis,))
        joint, regressions = parameters.joint, parameters.regressions
        self.phi_, self.theta_ = _matrix(joint), joint.theta
        self.node_phi_, self.node_theta_ = _matrix(regressions), regressions.theta
        self.family_ = parameters.family_name
        self.penalty_ = self._penalty_name(self.family_ == COPULA)
        self.alpha_, self.shrinkage_ = parameters.alpha, parameters.shrinkage
        self.depth_, self.effective_samples_ = parameters.depths, parameters.effective_samples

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
        self.n_passes_ = n_passes
        self.history_ = diagnostics.history(nodes, symmetric, rounds, regressed, n_passes)
        self.converged_ = bool(np.all(nodes.converged & symmetric.converged))
        if not self.converged_:
            diagnostics.warn_of_unfinished(axis, nodes, symmetric, self._joint().family, self.tol)

    def _to_dataset(self) -> xr.Dataset:
        return self._parameters.to_dataset()

    def _read_dataset(self, content: xr.Dataset) -> None:
        self._adopt(Parameters.from_dataset(content))


def _matrix(joint: Joint) -> Array | sp.csr_array:
    return joint.phi if len(joint.theta) > DENSE_UP_TO else joint.phi.toarray()
