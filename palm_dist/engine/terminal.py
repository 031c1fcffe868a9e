"""A progress bar for the terminal."""

import contextlib
import math
import sys
from collections.abc import Iterator

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TaskID, TextColumn, TimeElapsedColumn

from palm_dist.engine.events import Event, listening


@contextlib.contextmanager
def progress_bar() -> Iterator[None]:
    """Show the progress of the work inside the `with` block, if standard error is a terminal."""
    if not sys.stderr.isatty():
        yield
        return
    display = Progress(
        SpinnerColumn(),
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=16),
        TextColumn("{task.fields[status]}", markup=False),
        TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    row: TaskID = display.add_task("Starting", total=None, status="")

    def show(event: Event) -> None:
        share = share_done(event)
        total = None if share is None else 1.0
        display.update(
            row, description=event.job, completed=share, total=total, status=_status(event)
        )

    with display, listening(show):
        yield


def share_done(event: Event) -> float | None:
    """From 0 to 1. Residuals fall geometrically from about 1, so their log is a fair clock."""
    if event.total:
        return event.done / event.total
    if event.residual is None or not event.tol or event.tol >= 1:
        return None
    return max(0.0, math.log(max(event.residual, event.tol)) / math.log(event.tol))


def _status(event: Event) -> str:
    parts = [f"{event.unit} {event.done}" + (f"/{event.total}" if event.total else "")]
    if event.residual is not None:
        parts.append(f"residual {event.residual:.1e}")
    if event.edges:
        parts.append(f"edges {' + '.join(map(str, event.edges))}")
    return "  ".join(parts)
