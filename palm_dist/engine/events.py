"""What long work reports as it goes. The terminal and the notebook draw from the same events."""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass(frozen=True)
class Event:
    """The state of a job after one of its steps.

    Attributes
    ----------
    job
        What is running, such as "Sylvester fit".
    unit, done, total
        What is counted ("pass", "node", "α", ...), how many are done, and of how many, if known.
    residual, tol
        The optimality residual, and the value at which the job stops.
    edges
        The number of edges so far: one per mode, or just one.
    """

    job: str
    unit: str
    done: int
    total: int | None = None
    residual: float | None = None
    tol: float | None = None
    objective: float | None = None
    edges: tuple[int, ...] = ()


Listener = Callable[[Event], None]
_listeners: ContextVar[tuple[Listener, ...]] = ContextVar("listeners", default=())


@contextlib.contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Call `listener(event)` for every event of the work done inside the `with` block."""
    token = _listeners.set((*_listeners.get(), listener))
    try:
        yield
    finally:
        _listeners.reset(token)


def emit(event: Event) -> None:
    for listener in _listeners.get():
        listener(event)
