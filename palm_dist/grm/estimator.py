"""`GeneralizedRootGraphicalModel`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from palm_dist.engine.runner import Runner
from palm_dist.engine.subsets import Split
from palm_dist.errors import InputError, require_choice
from palm_dist.graphs.mode_graph import ModeGraph
from palm_dist.graphs.tables import labelled_interactions
from palm_dist.grm.distribution.joint import RootJoint
from palm_dist.grm.fit.assembly import fit_roots
from palm_dist.grm.fit.opening import require_narrow
from palm_dist.grm.given import with_sets
from palm_dist.grm.likelihood import RootDistribution
from palm_dist.grm.parameters import RootParameters
from palm_dist.io.paths import PathLike
from palm_dist.io.source import Source
from palm_dist.model.settings import NoiseMultiple
from palm_dist.sqr.families import family_named
from palm_dist.sqr.fit.pipeline import PreparedTable, TableResult, TableSettings
from palm_dist.sqr.model import TableModel
from palm_dist.sqr.parameters import Parameters
from palm_dist.sqr.queries.distribution import Distribution
from palm_dist.sqr.search.path import SquareRootPath

FAMILIES, ORDERS = ("poisson", "exponential"), (2, 3, 4)


class GeneralizedRootGraphicalModel(TableModel):
    """Dependencies among up to four columns of a table of counts or amounts.

    With r_j = x^(1/j), and A running over the sets of 2 up to `order` columns,

        log Pr(x) = Σ_j θ_jᵀ r_j + Σ_A φ_A Π_{s∈A} r_|A|[s] + Σ_s B(x_s) − A(θ, φ)

    This is the simplified model of Inouye, Ravikumar and Dhillon, "Generalized Root Models" (2016).
    Order 2 is `SquareRootGraphicalModel`, which describes the other settings and the methods.

    Parameters
    ----------
    order : {2, 3, 4}
        All triples are scanned. A set of four must extend a triple that was found.
    family : {"poisson", "exponential"}
    alpha : float or "auto"
        What a pair or a larger set must pass, as a correlation. "auto" gives each the level that
        a tenth of one set of its size is expected to pass by chance.
    penalty : {"auto", "l1", "scad", "mcp"}
        Of the pairwise regressions, from which the search for larger sets starts.
    stabilize : bool or "auto"
        Unless it is False, modes of a Poisson joint that lie far from the data are removed.

    Attributes
    ----------
    phi_, theta_ : (p, p) and (p,)
        The terms of order 1 and 2: θ₁ on the diagonal and φ_st / 2 off it, and θ₂.
    higher_theta_ : (p, order − 2)
        θ₃, and for order 4 also θ₄.
    node_phi_, node_theta_
        The pairwise regressions.
    shrinkage_ : float
        The share of the regressions' weights that the joint keeps; usually 1.

    References
    ----------
    .. [1] Inouye, D. I., Ravikumar, P. and Dhillon, I. S. (2016). Generalized root models: beyond
       pairwise graphical models for univariate exponential families. arXiv:1606.00813.
    """

    _job = "Generalized root fit"

    def __init__(
        self,
        order: int = 3,
        family: str = "poisson",
        alpha: float | str | NoiseMultiple = "auto",
        *,
        cycles: Any = "auto",
        depth: bool | str = "auto",
        penalty: str = "auto",
        stabilize: bool | str = "auto",
        tol: float = 1e-6,
        max_passes: int = 200,
        checkpoint: PathLike | None = None,
    ) -> None:
        self.order = order
        self.family = family
        self.alpha = alpha
        self.cycles = cycles
        self.depth = depth
        self.penalty = penalty
        self.stabilize = stabilize
        self.tol = tol
        self.max_passes = max_passes
        self.checkpoint = checkpoint

    @classmethod
    def from_parameters(
        cls,
        phi: Any,
        theta: Any,
        family: str = "poisson",
        *,
        interactions: Mapping[Sequence[Any], float] | None = None,
        higher_theta: ArrayLike | None = None,
    ) -> Self:
        """The model with these parameters, which is refused if it cannot be normalised.

        Parameters
        ----------
        phi, theta
            As `phi_` and `theta_`. A DataFrame's columns name the variables.
        interactions
            From tuples of three or four labels or positions to their φ.
        higher_theta : (p, 1) or (p, 2), optional
        """
        require_choice("family", family, FAMILIES)
        model = cls(2, family)._adopt_given(Parameters.given(family_named(family), phi, theta))
        if not interactions and higher_theta is None:
            return model
        parameters = with_sets(model._parameters, interactions or {}, higher_theta, model._position)
        return cls(parameters.joint.order, family)._adopt_given(parameters)

    def interactions(self) -> pd.DataFrame:
        """One row per set: those of the highest order first, and among those the strongest.

        Columns
        -------
        order, members
            The number of its columns, and a tuple of their labels or positions.
        weight
            φ_A, in the data's units. For a pair, that is twice its weight in `edges`.
        strength
            Its effect while the other columns are at their means, with no unit. A triple's is
            positive if any two members go together more strongly where the third is high.
        stderr, q_value
            As in `edges`. A set that is only there as a part of a larger one has a q-value of 1.
        """
        check_is_fitted(self)
        return labelled_interactions(self._graphs()[0])

    def _fit(self, table: PreparedTable, settings: TableSettings) -> TableResult:
        if self.order == 2:
            return super()._fit(table, settings)
        return fit_roots(table, settings, int(self.order))

    def _distribution_of(self, parameters: Parameters) -> Distribution:
        if isinstance(parameters, RootParameters):
            return RootDistribution(parameters)
        return super()._distribution_of(parameters)

    def _graphs(self, table: pd.DataFrame | None = None) -> list[ModeGraph]:
        graphs = super()._graphs(table)
        if isinstance(fitted := self._parameters, RootParameters):
            return [replace(graphs[0], higher_sets=fitted.higher_sets())]
        return graphs

    def _open_source(self, X: Any) -> Source:
        if not isinstance(self.order, Integral) or self.order not in ORDERS:
            raise InputError(f"order must be 2, 3 or 4; got {self.order!r}.")
        require_choice("family", self.family, FAMILIES)
        if self.order > 2 and isinstance(self.alpha, NoiseMultiple):
            raise InputError(f"A NoiseMultiple needs order 2, not {self.order}. Give a number.")
        source = super()._open_source(X)
        if self.order > 2:
            require_narrow(source.name, source.shape[1])
        return source

    def _open_path(self, source: Source, runner: Runner, splits: list[Split]) -> SquareRootPath:
        if self.order > 2:
            raise InputError(
                f"A search for alpha needs order 2, not {self.order}: larger sets are chosen by "
                "tests, not along a path. Keep the default alpha, or give a number."
            )
        return super()._open_path(source, runner, splits)

    def _set_parameters(self, parameters: Parameters) -> None:
        super()._set_parameters(parameters)
        joint = parameters.joint
        none = joint.theta[:, None][:, :0]
        self.higher_theta_ = joint.higher_theta if isinstance(joint, RootJoint) else none

    def _read_dataset(self, content: xr.Dataset) -> None:
        kind = RootParameters if "higher_theta" in content else Parameters
        self._set_parameters(kind.from_dataset(content))
