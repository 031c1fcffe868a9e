"""What a solver asks of the data, and what it offers to the loop that drives it."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

from palm_dist.arrays import Array
from palm_dist.tensor.solvers.objective import Objective

Result = TypeVar("Result")
State = TypeVar("State")


class Data(Protocol):
    """Standardised samples, wherever they are."""

    grams: list[Array]

    def surrogate(self) -> Any:
        """Q̃, in a form that `run` takes as an argument. The first call makes a pass."""

    def product(
        self,
        label: str,
        factors: Sequence[Array | None],
        modes: Sequence[int],
        error: float,
        then: Callable[..., Any] | None = None,
        *arguments: Any,
    ) -> Any:
        """One pass: Q(`factors`)_k for each of `modes`, to within `error` · m_k. None is zero.

        With `then`, the pass ends with the task `then(products, *arguments)`.
        """

    def run(self, label: str, function: Callable[..., Result], *arguments: Any) -> Result:
        """Work that touches no data, on a worker if there are any."""


class Standing(NamedTuple):
    """Where a solver is."""

    point: Array
    value: float
    residual: float


class Solver(Protocol[State]):
    """States are plain data with a `standing`, so that a checkpoint can hold them."""

    def begin(self, data: Data, objective: Objective, tol: float, warm: State | None) -> State:
        """Start from the identity, or from a state that has converged on another objective."""

    def step(self, data: Data, objective: Objective, tol: float, state: State) -> State:
        """Make one pass."""

    def is_done(self, state: State, tol: float) -> bool:
        """Whether the exact residual is within `tol`, or no further pass would help."""
