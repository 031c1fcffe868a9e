"""The one loop that drives a solver, for a single fit and for all the fits of a path."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeVar

from palm_dist.arrays import Array
from palm_dist.tensor.solvers.objective import Iterate, Objective

Result = TypeVar("Result")

# A pass or a sweep may err by this share of the residual that it shows, if a closer one follows.
ACCURACY = 0.1
# A clear fall: of the residual to this share, or of F by this much per entry of a sample.
RESIDUAL_FALL, VALUE_FALL = 0.9, 1e-6


class Progress(NamedTuple):
    """Where a solver is."""

    point: Array
    value: float
    residual: float


class Goal(NamedTuple):
    objective: Objective
    tol: float


class Step(NamedTuple):
    """A request for Q(`vector`) on the samples of set `number`, to within `error` · m_k."""

    number: int
    vector: Array
    error: float


@dataclass
class Run:
    """One fit to the samples of set `number`, which meets its `goals` in turn.

    Attributes
    ----------
    state
        The solver's: plain data with a `progress` and its `product`. Until the run `has_begun` on
        its goal, it is where to start from; None stands for the identity.
    error
        Why the fit failed, if it did.
    """

    number: int
    goals: list[Goal]
    state: Any = None
    stage: int = 0
    has_begun: bool = False
    is_finished: bool = False
    error: str = ""

    @property
    def goal(self) -> Goal:
        return self.goals[self.stage]

    @property
    def point(self) -> Array:
        point: Array = self.state.progress.point
        return point

    @property
    def has_converged(self) -> bool:
        return self.is_finished and bool(self.state.progress.residual <= self.goal.tol)


class Data(Protocol):
    """Sets of standardised samples, wherever they are. Set 0 is all of them."""

    def products(self, steps: list[Step]) -> list[Array]:
        """It takes one pass at most."""

    def each(self, function: Callable[..., Result], jobs: Sequence[Any]) -> list[Result]:
        """For each job (number, *arguments), the task `function(*arguments, that set's Q̃)`."""


class Solver(Protocol):
    """`begin` and `step` replace the `state` of each run, or set its `error`."""

    def begin(self, data: Any, runs: list[Run]) -> None: ...

    def step(self, data: Any, runs: list[Run]) -> None:
        """Make one pass at most."""

    def is_done(self, run: Run) -> bool:
        """Whether the exact residual is within `tol`, or no further pass would help."""


def is_idle(reached: Iterate, last_value: float, lowest_residual: float) -> bool:
    """Whether a step has lowered neither the residual nor F clearly. Solvers give up on these."""
    has_fallen = reached.value < last_value - VALUE_FALL * reached.objective.packing.entries
    return reached.residual > RESIDUAL_FALL * lowest_residual and not has_fallen


def drive(
    solver: Solver,
    data: Any,
    runs: list[Run],
    may_step: Callable[[int], bool],
    report: Callable[[], None],
) -> None:
    """Advance `runs` together until they end, or `may_step(steps so far)` forbids another step."""
    steps = 0
    while True:
        for run in runs:
            if run.has_begun and not run.error and solver.is_done(run):
                run.is_finished = run.stage == len(run.goals) - 1
                if not run.is_finished:
                    run.stage, run.has_begun = run.stage + 1, False
        live = [run for run in runs if not (run.is_finished or run.error)]
        if starting := [run for run in live if not run.has_begun]:
            solver.begin(data, starting)
            for run in starting:
                run.has_begun = True
        elif live and may_step(steps):
            solver.step(data, live)
            steps += 1
        else:
            return
        report()
