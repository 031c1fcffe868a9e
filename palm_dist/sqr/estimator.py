"""`SquareRootGraphicalModel`."""

from typing import Any, Self

from palm_dist.errors import InputError, require_choice
from palm_dist.io.paths import PathLike
from palm_dist.io.source import Source
from palm_dist.model.settings import NoiseMultiple
from palm_dist.sqr.copula.cells import COPULA
from palm_dist.sqr.families import FAMILIES, family_named
from palm_dist.sqr.model import TableModel
from palm_dist.sqr.parameters import Parameters


class SquareRootGraphicalModel(TableModel):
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
    alpha : float, "auto" or NoiseMultiple
        The penalty's strength. "auto" gives each pair a threshold a little above the correlation
        that chance can give it, as measured on the data.
    cycles : "auto", False, or terms
        What to take out along the rows, as in `SylvesterGraphicalModel`.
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
        The solver's effort: its most reads of the data, and its most rounds on rows in memory.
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

    See `GraphicalModel` for the attributes that all models have, and `TableModel` for the methods.

    References
    ----------
    .. [1] Inouye, D. I., Ravikumar, P. and Dhillon, I. S. (2016). Square root graphical models:
       multivariate generalizations of univariate exponential families that permit positive
       dependencies. ICML 33, 2445–2453.
    .. [2] Hoff, P. D. (2007). Extending the rank likelihood for semiparametric copula estimation.
       Annals of Applied Statistics 1, 265–283.
    """

    _job = "SQR fit"

    def __init__(
        self,
        family: str = "auto",
        alpha: float | str | NoiseMultiple = "auto",
        *,
        cycles: Any = "auto",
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
        self.cycles = cycles
        self.depth = depth
        self.penalty = penalty
        self.standardize = standardize
        self.stabilize = stabilize
        self.refit = refit
        self.tol = tol
        self.max_passes = max_passes
        self.checkpoint = checkpoint

    @classmethod
    def from_parameters(cls, phi: Any, theta: Any, family: str = "poisson") -> Self:
        """The model with these parameters, which is refused if it cannot be normalised.

        Parameters
        ----------
        phi : (p, p) array, sparse matrix or DataFrame
            Symmetric. A DataFrame's columns name the variables.
        theta : (p,)
        """
        return cls(family=family)._adopt_given(Parameters.given(family_named(family), phi, theta))

    def _open_source(self, X: Any) -> Source:
        require_choice("family", self.family, ["auto", COPULA, *FAMILIES])
        if self.refit not in (True, False) or (self.family == COPULA and not self.refit):
            raise InputError(
                f"refit must be True or, except for the copula, False; got {self.refit!r}."
            )
        if self.standardize not in (True, False):
            raise InputError(f"standardize must be True or False; got {self.standardize!r}.")
        return super()._open_source(X)
