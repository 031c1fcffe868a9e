"""What long work reports as it goes. The terminal and the notebook draw from the same events."""

import contextlib
import math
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

    @property
    def share_done(self) -> float | None:
        """From 0 to 1. Residuals fall geometrically from about 1, so their log is a fair clock."""
        if self.total:
            return self.done / self.total
        if self.residual is None or not self.tol or self.tol >= 1:
            return None
        return max(0.0, math.log(max(self.residual, self.tol)) / math.log(self.tol))

    @property
    def status(self) -> str:
        """The figures in one line: `pass 7, residual 2.1e-04, edges 6 + 41`."""
        parts = [f"{self.unit} {self.done}" + (f"/{self.total}" if self.total else "")]
        if self.residual is not None:
            parts.append(f"residual {self.residual:.1e}")
        if self.edges:
            parts.append(f"edges {' + '.join(map(str, self.edges))}")
        return ", ".join(parts)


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


def counting(job: str, unit: str, total: int) -> Callable[..., None]:
    """A callback that tells, each time that it is called, of one more `unit` done."""
    done = iter(range(1, total + 1))
    return lambda *_: emit(Event(job, unit, next(done), total))
