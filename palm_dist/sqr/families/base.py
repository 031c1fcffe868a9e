"""What a family supplies: the law exp(η₁ T(x) + η₂ z + B(x) − A(η₁, η₂)), with T(x) = z²."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import numba
import numpy as np
import scipy.sparse as sp

from palm_dist.arrays import Array
from palm_dist.kernels import callback, kernel

Cumulants = tuple[float, float, float, float, float]
MomentsFunction = Callable[[float, float, float], Cumulants]
DrawFunction = Callable[[float, float, float, np.random.Generator], float]


class Moments(NamedTuple):
    """The log-partition, and the mean and central moments of z."""

    log_partition: Array
    mean: Array
    variance: Array
    third: Array
    fourth: Array


class Family(ABC):
    """One kind of variable.

    Kernels receive `scalar_moments` and `scalar_draw` as compiled arguments, so that they are
    compiled once for all families.

    Attributes
    ----------
    support : str
        The values that x takes, in words.
    difficulty : str
        What usually lies behind a regression that does not converge.
    largest_std : float
        The standard deviation of z beyond which the family fits poorly.
    discrete : bool
        Whether x is a whole number.
    binary : bool
        Whether x is only ever 0 or 1.
    always_normalisable : bool
        Whether any parameters give a distribution. If not, η₁ must be negative, and so must zᵀΦz.
    curved : bool
        Whether η₁ is a parameter. If not, it is zero.
    signed : bool
        Whether z can be negative.
    exact_draws : bool
        Whether `scalar_draw` forgets the current value.
    may_run_away : bool
        Whether a normalisable joint can put its mass in a mode far above the data.
    """

    name: ClassVar[str]
    support: ClassVar[str]
    difficulty: ClassVar[str] = "Other columns may predict them exactly."
    largest_std: ClassVar[float] = np.inf
    discrete: ClassVar[bool]
    binary: ClassVar[bool] = False
    always_normalisable: ClassVar[bool] = False
    curved: ClassVar[bool] = True
    signed: ClassVar[bool] = False
    exact_draws: ClassVar[bool] = True
    may_run_away: ClassVar[bool] = False

    @staticmethod
    @abstractmethod
    def scalar_moments(eta1: float, slope: float, centre: float) -> Cumulants:
        """`Moments` of d = z − centre under exp(η₁ d² + slope · d + B); inf where none exist."""

    @staticmethod
    @abstractmethod
    def scalar_draw(eta1: float, eta2: float, z: float, rng: np.random.Generator) -> float:
        """The next z of a Markov step that leaves the law unchanged; exact draws ignore `z`."""

    @abstractmethod
    def allows(self, x: Array) -> Array:
        """Which of the finite values `x` lie in the support."""

    @abstractmethod
    def guess(self, mean: Array, std: Array) -> tuple[Array, Array]:
        """η₁ and the slope at `mean` of a law whose z has about that `mean` and `std`."""

    @abstractmethod
    def point_mass(self, z: Array) -> tuple[Array, Array]:
        """Finite η₁ and η₂ that put nearly all the mass at `z`, for constant columns."""

    @abstractmethod
    def cdf(self, eta1: Array, eta2: Array, x: Array) -> Array:
        """Pr(X ≤ x); the arguments have one shape."""

    @abstractmethod
    def quantile(self, eta1: Array, eta2: Array, level: Array) -> Array:
        """The least x with Pr(X ≤ x) ≥ level, for 0 < level < 1; the arguments have one shape."""

    def root(self, x: Array) -> Array:
        """z as a function of x."""
        return np.asarray(np.sqrt(x))

    def unroot(self, z: Array) -> Array:
        """x as a function of z."""
        return np.rint(z * z).astype(np.int64) if self.discrete else z * z

    def log_base(self, x: Array) -> Array:
        """B(x), which is zero at x = 0."""
        return np.zeros(np.shape(x))

    def mean(self, moments: Moments) -> Array:
        """E[x], from the moments of z."""
        return np.asarray(moments.variance + moments.mean**2)

    def joint_log_partition(self, phi: sp.csr_array, theta: Array) -> float | None:
        """A(θ, Φ) of the joint, if it has a closed form that holds about any centre."""
        return None

    def moments(
        self, eta1: Array | float, eta2: Array | float, centre: Array | float = 0.0
    ) -> Moments:
        """A(η₁, η₂) and the moments of z, elementwise; with a `centre`, see `scalar_moments`."""
        shape = np.broadcast_shapes(np.shape(eta1), np.shape(eta2))
        laws = np.empty((3, *shape))
        laws[0], laws[1], laws[2] = eta1, eta2, centre
        result = np.empty((5, laws.size // 3))
        _map_moments(self.compiled_moments(), laws.reshape(3, -1), result)
        return Moments(*result.reshape(5, *shape))

    @classmethod
    @functools.cache
    def compiled_moments(cls) -> MomentsFunction:
        real = numba.float64
        compiled: MomentsFunction = callback(
            cls.scalar_moments, numba.types.UniTuple(real, 5)(real, real, real)
        )
        return compiled

    @classmethod
    @functools.cache
    def compiled_draw(cls) -> DrawFunction:
        real, generator = numba.float64, numba.typeof(np.random.default_rng(0))
        compiled: DrawFunction = callback(cls.scalar_draw, real(real, real, real, generator))
        return compiled


@kernel
def _map_moments(moments: MomentsFunction, laws: Array, result: Array) -> None:
    last, values = (np.nan, np.nan, np.nan), (0.0, 0.0, 0.0, 0.0, 0.0)
    for i in range(laws.shape[1]):
        law = laws[0, i], laws[1, i], laws[2, i]
        if law != last:  # many quantiles of one law come in a run
            last, values = law, moments(law[0], law[1], law[2])
        for k in range(5):
            result[k, i] = values[k]
